"""Compiles a call whose target is known: an op, a method, a function written in Python, or a finished graph.

`callables` chooses among these. The arguments have been compiled already, and arrive as entries.
"""

from __future__ import annotations

import ast
import functools
import inspect
from dataclasses import dataclass
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from jitscope.compiler import prelude
from jitscope.compiler.emitter import RESULT, RETURNED, SKIPPING, STOPPED, Emitter
from jitscope.compiler.entries import (
    FALSE,
    Closure,
    Conflict,
    Entry,
    Frame,
    Pack,
    Static,
    has_value,
    is_data,
    literal,
    own_nodes,
)
from jitscope.compiler.objects import package_of
from jitscope.compiler.source import Definition
from jitscope.errors import CompileError, suggest
from jitscope.ir.builder import Builder
from jitscope.ir.graph import Block, Graph, Value, free_values
from jitscope.ir.literals import UNDEFINED, is_literal
from jitscope.ir.types import ARRAY, Tensor
from jitscope.ops.host import host_attributes
from jitscope.ops.python import can_apply
from jitscope.ops.record import METHODS, OPS, SPELLINGS, Op

_KIND = inspect.Parameter
_LIBRARIES = (
    "numpy",
    "scipy",
    "torch",
    "cupy",
    *(f"jitscope.{name}" for name in ("runtime", "diffing", "stepping", "profiling", "checks")),
    "random",
    "os",
    "logging",
)


@dataclass(frozen=True)
class Spread:
    """`*items` in a call, a tuple or a list, where only the run knows how many there are."""

    items: Value


Args = list[Entry | Spread]
Keywords = dict[str, Entry]
SPREAD = "**"
"""The keyword under which goes a dict whose keys only the run knows."""


def signature_of(tree: Definition, defaults: dict[str, Any]) -> inspect.Signature:
    spec = tree.args
    kinds = [
        (spec.posonlyargs, _KIND.POSITIONAL_ONLY),
        (spec.args, _KIND.POSITIONAL_OR_KEYWORD),
        ([spec.vararg] if spec.vararg else [], _KIND.VAR_POSITIONAL),
        (spec.kwonlyargs, _KIND.KEYWORD_ONLY),
        ([spec.kwarg] if spec.kwarg else [], _KIND.VAR_KEYWORD),
    ]
    return inspect.Signature(
        [_KIND(arg.arg, kind, default=defaults.get(arg.arg, _KIND.empty)) for args, kind in kinds for arg in args]
    )


def defaults_of(function: FunctionType) -> dict[str, Any]:
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    given = function.__defaults__ or ()
    return dict(zip(names[len(names) - len(given) :], given, strict=True)) | (function.__kwdefaults__ or {})


def unwrap(target: Any) -> tuple[Any, list[Any], dict[str, Any]]:
    """The function behind a scripted function, method, partial or callable object, and the arguments it is given."""
    args: list[Any] = []
    keywords: dict[str, Any] = {}
    while True:
        if hasattr(type(target), "__jit_source__") and target.__jit_source__ is not None:
            target = target.__jit_source__
        elif hasattr(target, "cache_info") and hasattr(target, "__wrapped__"):
            target = target.__wrapped__
        elif isinstance(target, functools.partial):
            target, args, keywords = target.func, [*target.args, *args], {**target.keywords, **keywords}
        elif isinstance(target, MethodType) and target not in SPELLINGS:
            target, args = target.__func__, [target.__self__, *args]
        elif not isinstance(target, type | FunctionType) and isinstance(type(target).__call__, FunctionType):
            target, args = type(target).__call__, [target, *args]
        else:
            return target, args, keywords


def binding_of(target: Any) -> tuple[Any, ...]:
    """What `unwrap` finds, as tuples that a guard can compare."""
    function, args, keywords = unwrap(target)
    return function, tuple(args), tuple(keywords.items())


def is_library(function: Any) -> bool:
    module = str(getattr(function, "__module__", ""))
    return any(module == name or module.startswith(f"{name}.") for name in _LIBRARIES)


def make_tuple(emitter: Emitter, args: Args) -> Entry:
    """The tuple of these items."""
    runs: list[Value | list[Entry]] = [[]]
    for arg in args:
        if isinstance(arg, Spread):
            runs += [arg.items, []]
        elif isinstance(runs[-1], list):
            runs[-1].append(arg)
    parts = [_fixed_tuple(emitter, run) if isinstance(run, list) else run for run in runs if run or len(runs) == 1]
    return functools.reduce(lambda left, right: emitter.op("add", left, right), parts)


def _fixed_tuple(emitter: Emitter, items: list[Entry]) -> Entry:
    if all(isinstance(item, Static) and is_literal(item.value) for item in items):
        return Static(tuple(item.value for item in items))  # type: ignore[union-attr]
    return emitter.op("tuple", *items) if all(map(has_value, items)) else Pack(tuple(items))


def flatten_arguments(emitter: Emitter, args: Args, count: int) -> list[Entry]:
    """The arguments one by one. Where some are spread, there are `count` in all."""
    if any(isinstance(arg, Spread) for arg in args):
        return list(emitter.node(OPS["unpack"], [make_tuple(emitter, args)], {}, outputs=count).outputs)
    return args  # type: ignore[return-value]


def call_method(emitter: Emitter, receiver: Entry, name: str, args: Args, keywords: Keywords) -> Entry:
    if name == "sort" and "key" in keywords:
        return call_prelude(emitter, prelude.sort, [receiver, *args], keywords)
    if name in ("wait", "result"):
        return call_op(emitter, OPS["wait"], {}, [receiver, *args], keywords)
    if name == "type":
        return call_op(emitter, OPS["convert"], {}, [emitter.op("getattr", receiver, name=name), *args], keywords)
    if isinstance(receiver, Pack) and receiver.keys is not None and name in ("items", "keys", "values"):
        pairs = zip(map(Static, receiver.keys), receiver.items, strict=True)
        return Pack(tuple(Pack(pair) if name == "items" else pair[name == "values"] for pair in pairs))
    if name not in METHODS:
        emitter.fail(
            f"The method {name!r} has no graph form.{suggest(name, METHODS)}",
            "Use the NumPy function that does the same, or call it outside the scripted function.",
        )
    if name in ("reshape", "transpose") and (len(args) > 1 or any(isinstance(arg, Spread) for arg in args)):
        args = [make_tuple(emitter, args)]
    return call_op(emitter, *METHODS[name], [receiver, *args], keywords)


def without_spread(emitter: Emitter, keywords: Keywords) -> Keywords:
    """Keywords for a target that must know them now. What a decorator passes on as `**kwargs` is mostly empty."""
    if (spread := keywords.get(SPREAD)) is None:
        return keywords
    if not isinstance(spread, Value) or emitter.graph.stars.get(spread.name) != "**":
        emitter.fail("The keys of this dict are known only at run time.", "Pass each keyword by name.")
    emitter.node(OPS["expect"], [emitter.op("len", spread)], {}, 0, value=0, name=f"len({spread.name})")
    return {name: entry for name, entry in keywords.items() if name != SPREAD}


def call_host(emitter: Emitter, target: Any, args: Args, keywords: Keywords) -> Entry:
    """One node that calls a library's function as it is. It may be given functions and objects too."""

    def given(entry: Any) -> Any:
        return emitter.capture(entry.value) if isinstance(entry, Static) and not has_value(entry) else entry

    args, keywords = list(map(given, args)), {name: given(x) for name, x in without_spread(emitter, keywords).items()}
    attrs = host_attributes(target, getattr(target, "__name__", type(target).__name__))
    is_pure = isinstance(target, np.ufunc) and len(args) == target.nin and "out" not in keywords
    if any(isinstance(arg, Spread) for arg in args):
        args, attrs, is_pure = [make_tuple(emitter, args)], {**attrs, "host_spread": True}, False
    node = emitter.node(
        OPS["host::ufunc" if is_pure else "host::call"], flatten_arguments(emitter, args, 0), keywords, **attrs
    )
    node.output.name = attrs["host_name"]
    return node.output


def call_op(emitter: Emitter, op: Op, attrs: dict[str, Any], args: Args, keywords: Keywords) -> Entry:
    keywords = without_spread(emitter, keywords)
    least, most = op.arity
    if any(isinstance(arg, Spread) for arg in args):
        if op.name in ("random.rand", "random.randn"):
            sized = OPS["random.random" if op.name == "random.rand" else "random.standard_normal"]
            return emitter.node(sized, [], {"size": make_tuple(emitter, args)}).output
        if op.name == "print":
            return emitter.node(op, [make_tuple(emitter, args)], keywords, spread=True).output
        if least != most and can_apply(op) and "out" not in keywords:
            return emitter.node(OPS["apply"], [make_tuple(emitter, args)], keywords, function=op.name).output
    try:
        operands, options = op.arrange(flatten_arguments(emitter, args, max(least, len(args))), keywords)
    except TypeError as error:
        names = ", ".join(name.rstrip("?") for name in (*op.operands, *op.options) if name.strip("*"))
        emitter.fail(f"{error}.", f"In a graph, {op.name} takes: {names}.")
    return emitter.node(op, operands, options, **attrs).output


# Python functions


def bind_parameters(emitter: Emitter, tree: Definition, defaults: Keywords, args: Args, keywords: Keywords) -> Keywords:
    """The entry of each parameter in a call."""
    signature = signature_of(tree, defaults)
    positional = [each for each in signature.parameters.values() if each.kind < _KIND.VAR_POSITIONAL]
    rest: Entry | None = None
    spread = [at for at, arg in enumerate(args) if isinstance(arg, Spread)]
    keywords = without_spread(emitter, keywords) if spread else keywords
    if SPREAD in keywords:
        keywords = _spread_keywords(emitter, tree, signature, len(args), keywords)
    gathered = keywords.pop(SPREAD, None)
    if spread and tree.args.vararg and spread[0] >= len(positional):
        args, rest = args[: len(positional)], make_tuple(emitter, args[len(positional) :])
    elif spread and (
        tree.args.vararg or any(each.name in defaults and each.name not in keywords for each in positional)
    ):
        emitter.fail(
            "Only the run knows which parameters `*` fills here.", "Unpack the arguments into variables first."
        )
    try:
        bound = signature.bind(
            *flatten_arguments(emitter, args, sum(each.name not in keywords for each in positional)), **keywords
        )
    except TypeError as error:
        name = getattr(tree, "name", "lambda")
        emitter.fail(f"This call does not fit {name}: {error}.", f"It takes ({', '.join(signature.parameters)}).")
    bound.apply_defaults()
    entries = dict(bound.arguments)
    if tree.args.vararg:
        entries[tree.args.vararg.arg] = rest or Pack(entries[tree.args.vararg.arg])
    if tree.args.kwarg:
        given = entries[tree.args.kwarg.arg]
        entries[tree.args.kwarg.arg] = Pack(tuple(given.values()), tuple(given))
        if gathered is not None:
            entries[tree.args.kwarg.arg] = emitter.op("keywords", entries[tree.args.kwarg.arg], gathered)
    return entries


def _spread_keywords(
    emitter: Emitter, tree: Definition, signature: inspect.Signature, count: int, keywords: Keywords
) -> Keywords:
    """Let each parameter that is still open take its item of the dict. What is left stays under `SPREAD`."""
    found = dict(keywords)
    named = [
        each for each in signature.parameters.values() if each.kind in (_KIND.POSITIONAL_OR_KEYWORD, _KIND.KEYWORD_ONLY)
    ]
    filled = [name for name, each in list(signature.parameters.items())[:count] if each.kind < _KIND.VAR_POSITIONAL]
    opened = [x for x in named if x.name not in (*filled, *found) and (x.default is x.empty or has_value(x.default))]
    options = {
        "function": getattr(tree, "name", "lambda"),
        "required": tuple(each.name for each in opened if each.default is each.empty),
        "optional": tuple(each.name for each in opened if each.default is not each.empty),
        "taken": tuple(each.name for each in named if each not in opened),
    }
    given = found.pop(SPREAD)
    rest = emitter.node(OPS["check_keywords"], [given], {}, int(tree.args.kwarg is not None), **options)
    for each in opened:
        how: Any = ("getitem",) if each.default is each.empty else ("method.get", each.default)
        found[each.name] = emitter.op(how[0], given, Static(each.name), *how[1:])
    return found | ({SPREAD: rest.output} if rest.outputs else {})


def call_function(emitter: Emitter, function: FunctionType, args: Args, keywords: Keywords) -> Entry:
    """Call a function that is written in Python. As a rule it gets a graph of its own, and the caller a `call` node.

    It is expanded in place if it takes or returns what cannot cross such a node, such as a lambda.
    """
    if function.__module__ == prelude.__name__:
        return call_prelude(emitter, function, args, keywords)
    try:
        text = emitter.text(function)
    except CompileError:
        emitter.findings.hosted.update([function] if package_of(function) else [])
        emitter.fail(f"The source of `{function.__qualname__}` cannot be found.", "Use jit.trace, which needs none.")
    defaults: Keywords = {name: Static(value) for name, value in defaults_of(function).items()}
    entries = bind_parameters(emitter, text.tree, defaults, args, keywords)
    makes_functions = any(
        isinstance(node, ast.Return) and _is_function(node.value, text.tree) for node in own_nodes(_body(text.tree))
    )
    if makes_functions or any(isinstance(entry, Closure | Pack) for entry in entries.values()):
        return expand_in_place(emitter, Frame(function, text, text.tree), entries)
    called = {
        node.func.id for node in ast.walk(text.tree) if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
    }
    fixed = {}
    for name, entry in entries.items():
        entry = (literal(entry) or entry) if name in called else entry
        if isinstance(entry, Static) and (name in called or not is_data(entry.value)):
            fixed[name] = entry.value
    inputs = [emitter.value(entry) for name, entry in entries.items() if name not in fixed]
    return emitter.builder.node("call", inputs, {"callee": emitter.callee(function, fixed)}, outputs=[text.name]).output


def call_graph(emitter: Emitter, graph: Graph, args: Args, keywords: Keywords) -> Entry:
    """A call of a finished graph, such as a loaded model."""
    names = [value.name for value in graph.inputs]
    emitter.guards |= {guard: guard for guard in graph.guards}
    if SPREAD in keywords:
        opened = (name for name in names[len(args) :] if name not in keywords)
        spread, keywords = keywords[SPREAD], {name: entry for name, entry in keywords.items() if name != SPREAD}
        for name in list(opened):
            how: Any = ("method.get", Static(graph.defaults[name])) if name in graph.defaults else ("getitem",)
            keywords[name] = emitter.op(how[0], spread, Static(name), *how[1:])
    given = dict(zip(names, flatten_arguments(emitter, args, len(names) - len(keywords)), strict=False))
    entries = {name: Static(value) for name, value in graph.defaults.items()} | given | keywords
    if len(args) > len(names) or entries.keys() != set(names) or given.keys() & keywords.keys():
        emitter.fail(f"This call does not fit the graph {graph.name}.", f"It takes ({', '.join(names)}).")
    inputs, results = [emitter.value(entries[name]) for name in names], [graph.name] * len(graph.outputs)
    _check_arrays(emitter, graph, inputs)
    outputs = emitter.builder.node("call", inputs, {"callee": graph}, outputs=results).outputs
    return outputs[0] if len(outputs) == 1 else emitter.op("tuple", *outputs)


def _check_arrays(emitter: Emitter, graph: Graph, arguments: list[Value]) -> None:
    """Add a check of the dtypes and shapes that a called graph takes, since its rewrites may have relied on them."""
    checked, rows = [], []
    for value, argument in zip(graph.inputs, arguments, strict=True):
        if isinstance(kind := value.type, Tensor) and kind != ARRAY:
            shape = kind.shape and tuple(None if size in graph.leeway.sizes else size for size in kind.shape)
            checked.append(argument)
            rows.append((value.name, kind.dtype, shape))
    if rows:
        emitter.node(OPS["expect"], [emitter.op("tuple", *checked)], {}, 0, name=graph.name, arrays=tuple(rows))


def call_prelude(emitter: Emitter, function: Any, args: Args, keywords: Keywords) -> Entry:
    """Expand one of our own stand-ins. Its nodes belong to the user's line."""
    text = emitter.text(function)
    defaults: Keywords = {name: Static(value) for name, value in defaults_of(function).items()}
    frame = Frame(function, text, text.tree)
    frame.shown_as = emitter.builder.source
    return expand_in_place(emitter, frame, bind_parameters(emitter, text.tree, defaults, args, keywords))


def compile_body(emitter: Emitter, frame: Frame, entries: Keywords) -> Entry:
    """Compile a function's body where the builder stands, and give its result."""
    emitter.frame = frame
    frame.env = {**entries, RETURNED: FALSE, STOPPED: FALSE, SKIPPING: FALSE}
    emitter.expanding.append(frame)
    emitter.guard_definition(frame.function)
    end = ast.copy_location(ast.Return(None), frame.tree)
    emitter.compile_statements(emitter, [*_body(frame.tree), end])
    emitter.expanding.pop()
    result = frame.env.get(RESULT, Static(UNDEFINED))
    if isinstance(result, Conflict):
        emitter.fail("Which function or object this returns depends on the run.", "Return arrays or numbers.", end)
    return result


def expand_in_place(emitter: Emitter, frame: Frame, entries: Keywords) -> Entry:
    """Compile a function's body into its caller's graph, with no `call` node."""
    if sum(each.tree is frame.tree for each in emitter.expanding) > (0 if frame.parent else 8):
        emitter.fail(
            f"{getattr(frame.tree, 'name', 'This function')} calls itself: recursion has no graph form.",
            "Write it as a loop.",
        )
    outer, syntax = emitter.frame, emitter.syntax
    result = compile_body(emitter, frame, entries)
    emitter.frame = outer
    emitter.move_to(syntax)
    return result


def close_fork(builder: Builder, body: Block, given: list[Value], device: str | None, names: dict[Value, str]) -> Value:
    """Add a fork of a block that reads outer values. They become its arguments, those in `given` first."""
    node = builder.node("fork", (), {"device": device} if device else {}, blocks=[body])
    outer = sorted(free_values(node), key=lambda value: given.index(value) if value in given else len(given))
    body.inputs = [builder.value(names.get(value, value.name)) for value in outer]
    inner = dict(zip(outer, body.inputs, strict=True))
    for user in node.subtree()[1:]:
        user.set_inputs([inner.get(value, value) for value in user.inputs])
    node.set_inputs(outer)
    return node.output


def _body(tree: Definition) -> list[ast.stmt]:
    return tree.body if isinstance(tree, ast.FunctionDef) else [ast.copy_location(ast.Return(tree.body), tree.body)]


def _is_function(node: ast.expr | None, tree: Definition) -> bool:
    inner = {each.name for each in _body(tree) if isinstance(each, ast.FunctionDef)}
    return isinstance(node, ast.Lambda) or (isinstance(node, ast.Name) and node.id in inner)
