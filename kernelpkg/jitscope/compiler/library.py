"""Compiles calls of NumPy's functions and of Python's built-ins. Most become one op, and a few are evaluated now."""

from __future__ import annotations

import inspect
import sys
from typing import Any

import numpy as np

from jitscope.compiler import prelude
from jitscope.compiler.calls import Args, Keywords, Spread, call_method, call_op, call_prelude, flatten_arguments
from jitscope.compiler.emitter import Emitter
from jitscope.compiler.entries import Entry, Pack, Static, has_value, is_data, is_live, literal
from jitscope.ops.record import OPS, SPELLINGS, Op

_REDUCTIONS = {"add": "sum", "multiply": "prod", "maximum": "max", "minimum": "min"}
_RUNNING = {"add": "cumsum", "multiply": "cumprod"}


def ufunc_method(ufunc: Any, method: str, args: list[Any]) -> tuple[Op, dict[str, Any], list[Any], dict[str, Any]]:
    """The op, attributes, operands and options of a call such as `np.add.reduce(x, 1)`."""
    name = ufunc.__name__
    if method == "at":
        return OPS["np.at"], {"function": name}, args, {}
    own = {"reduce": _REDUCTIONS, "accumulate": _RUNNING}.get(method, {}).get(name)
    if own is None or len(args) > 2:
        return OPS["np.ufunc"], {"function": name, "method": method}, args, {}
    return OPS[own], {}, args[:1], {"axis": args[1] if len(args) > 1 else 0}


def call_library(emitter: Emitter, function: Any, args: Args, keywords: Keywords) -> Entry | None:
    """The result of a call, if the function is one that the compiler knows."""
    if (known := _call_at_compile_time(emitter, function, args, keywords)) is not None:
        return known
    if (key := keywords.get("key")) is not None and (given := literal(key)) is not None and given.value is None:
        del keywords["key"]
    if (stand_in := prelude.stand_in(function, len(args), keywords)) is not None:
        return call_prelude(emitter, stand_in, args, keywords)
    if (
        function is print
        and isinstance(file := keywords.get("file"), Static)
        and file.value in (sys.stdout, sys.stderr)
    ):
        keywords["stderr"] = Static(keywords.pop("file").value is sys.stderr)  # type: ignore[union-attr]
    if function in SPELLINGS:
        return call_op(emitter, *SPELLINGS[function], args, keywords)
    if isinstance(function, type):
        return _construct(emitter, function, args, keywords)
    owner: Any = getattr(function, "__self__", None)
    name = getattr(function, "__name__", "")
    if isinstance(owner, np.ufunc) and getattr(np, owner.__name__, None) is owner:
        op, attrs, operands, options = ufunc_method(owner, name, args)
        options = {name: Static(option) if option == 0 else option for name, option in options.items()}
        return call_op(emitter, op, attrs, operands, options | keywords)
    if owner is not None and is_data(owner) and function is not np.random.seed:
        return call_method(emitter, Static(owner), name, args, keywords)
    return None


def _construct(emitter: Emitter, kind: type, args: Args, keywords: Keywords) -> Entry | None:
    if issubclass(kind, np.number | np.bool_):
        return call_op(emitter, OPS["scalar"], {"dtype": np.dtype(kind)}, args, keywords)
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        bound = emitter.evaluate(
            lambda: inspect.signature(kind).bind(*flatten_arguments(emitter, args, len(kind._fields)), **keywords)
        )
        fields = [bound.arguments.get(name) or Static(kind._field_defaults[name]) for name in kind._fields]  # type: ignore[attr-defined]
        return emitter.op("namedtuple", *fields, kind=kind)
    if kind is super and not args and emitter.frame.tree.args.args:
        instance = emitter.lookup(emitter.frame.tree.args.args[0].arg)
        if isinstance(instance, Static):
            return Static(emitter.evaluate(super, emitter.outer("__class__"), instance.value))
    return None


def _call_at_compile_time(emitter: Emitter, function: Any, args: Args, keywords: Keywords) -> Entry | None:
    """The result of a built-in that works on things that exist only at compile time."""
    entries = [arg for arg in args if not isinstance(arg, Spread)]
    if function in (np.finfo, np.iinfo, np.dtype) and len(entries) == 1 and (kind := literal(entries[0])):
        return Static(emitter.evaluate(function, kind.value))
    if function is getattr and len(entries) == 2 and has_value(entries[0]) and (name := literal(entries[1])):
        return emitter.op("getattr", entries[0], name=name.value)
    if len(entries) < len(args) or all(map(has_value, entries)):
        return None
    if function in (isinstance, callable, hasattr, getattr) and all(isinstance(arg, Static) for arg in entries):
        return Static(emitter.read(function, *(arg.value for arg in entries)))  # type: ignore[union-attr]
    if function not in (zip, enumerate, list, tuple, reversed, len) or all(has_value(x) or is_live(x) for x in entries):
        return None
    items = emitter.items(entries[0])
    if function is zip:
        columns = list(map(emitter.items, entries))
        count = min((len(column) for column in columns if column is not None), default=0)
        rows = [
            column[:count] if column is not None else [emitter.op("getitem", arg, Static(at)) for at in range(count)]
            for column, arg in zip(columns, entries, strict=True)
        ]
        return Pack(tuple(map(Pack, zip(*rows, strict=True))))
    if items is None:
        return None
    if function is enumerate and (start := literal([*entries[1:], *keywords.values(), Static(0)][0])):
        return Pack(tuple(Pack((Static(at), item)) for at, item in enumerate(items, start.value)))
    if function in (list, tuple, reversed):
        return Pack(tuple(items[::-1] if function is reversed else items))
    return Static(len(items)) if function is len else None
