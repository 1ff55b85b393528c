"""Finds out what kind of thing a call's target is, and hands the call to `calls` or `library`, or makes a fork."""

from __future__ import annotations

from types import FunctionType
from typing import Any

import numpy as np

from jitscope.compiler import forks
from jitscope.compiler.calls import (
    Args,
    Keywords,
    Spread,
    bind_parameters,
    binding_of,
    call_function,
    call_graph,
    call_host,
    call_op,
    close_fork,
    expand_in_place,
    is_library,
    unwrap,
)
from jitscope.compiler.emitter import Emitter, describe
from jitscope.compiler.entries import (
    Closure,
    Entry,
    Frame,
    Static,
    literal,
)
from jitscope.compiler.library import call_library
from jitscope.compiler.objects import package_of
from jitscope.ir.graph import Block, Graph, Value
from jitscope.ops.record import OPS

_HINTS: dict[Any, str] = {
    np.random.seed: "Give the executor a seed instead, as in jit.SimpleExecutor(f, seed=0).",
    np.vectorize: "Write it with np.where and array operations, or as a loop.",
    type: "Use isinstance, or the array's dtype.",
}


def call_entry(emitter: Emitter, target: Entry, args: Args, keywords: Keywords) -> Entry:
    """Compile a call of whatever `target` stands for, and give its result."""
    if isinstance(target, Closure):
        frame = Frame(target.frame.function, target.frame.text, target.tree, target.frame)
        return expand_in_place(emitter, frame, bind_parameters(emitter, target.tree, target.defaults, args, keywords))
    target = literal(target) or target
    if isinstance(target, Value):
        return call_op(emitter, OPS["convert"], {}, [target, *args], keywords)
    if not isinstance(target, Static) or not callable(target.value):
        emitter.fail(f"{describe(target)} cannot be called.", "Only functions can be called or forked.")
    if isinstance(target.value, Graph):
        return call_graph(emitter, target.value, args, keywords)
    function, leading, fixed = unwrap(target.value)
    if leading or fixed:
        emitter.read(binding_of, target.value)
    given = dict(keywords)
    args = [*map(Static, leading), *args]
    keywords = {**{name: Static(value) for name, value in fixed.items()}, **keywords}
    if function is forks.fork:
        return _fork(emitter, args, keywords)
    if function is forks.wait:
        return call_op(emitter, OPS["wait"], {}, args, keywords)
    if (known := call_library(emitter, function, args, keywords)) is not None:
        return known
    if isinstance(function, FunctionType) and not is_library(function) and function not in emitter.findings.hosted:
        return call_function(emitter, function, args, keywords)
    is_ufunc = isinstance(function, np.ufunc) and "(vectorized)" not in function.__name__  # or it is the user's code
    if function not in _HINTS and function is not np.vectorize.__call__ and (is_ufunc or package_of(function)):
        return call_host(emitter, target.value, args[len(leading) :], given)
    emitter.fail(
        f"{describe(target)} has no graph form.",
        _HINTS.get(function, "Write it with NumPy's functions, or call it outside and pass its result."),
    )


def _fork(emitter: Emitter, args: Args, keywords: Keywords) -> Entry:
    if not args or isinstance(args[0], Spread | Value):
        emitter.fail(
            "jit.fork needs a function as its first argument, and this is not callable.",
            "Write jit.fork(f, x), not jit.fork(f(x)).",
        )
    device = literal(keywords.pop("device", Static(None)))
    if device is None or not isinstance(device.value, str | None):
        emitter.fail("The device of a fork must be a string that is known at compile time.", 'Write device="cpu".')
    body = Block()
    with emitter.builder.inside(body):
        body.end.set_inputs([emitter.value(call_entry(emitter, args[0], args[1:], keywords))])
    given = [arg for arg in (*args, *keywords.values()) if isinstance(arg, Value)]
    return close_fork(emitter.builder, body, given, device.value, emitter.variables)
