"""Compiling calls: to ops, to other Python functions, and to `fork` and `wait`."""

from __future__ import annotations

import ast
import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType, MethodType
from typing import Any

import numpy as np

from jitscope.compiler import forks, prelude
from jitscope.compiler.emitter import RESULT, RETURNED, SKIPPING, STOPPED, Emitter, describe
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
    known_items,
    literal,
    own_nodes,
)
from jitscope.compiler.source import Definition, SourceText
from jitscope.errors import CompileError, suggest
from jitscope.ir.builder import Builder
from jitscope.ir.graph import Block, Graph, Value, free_values
from jitscope.ir.literals import UNDEFINED, is_literal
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
_HINTS: dict[Any, str] = {
    np.random.seed: "Give the executor a seed instead, as in jit.SimpleExecutor(f, seed=0).",
    np.vectorize: "Write it with np.where and array operations, or as a loop.",
    type: "Use isinstance, or the array's dtype.",
}


@dataclass(frozen=True)
class Spread:
    """`*items` in a call or a display, where only the run knows how many there are."""

    items: Value


Args = list[Entry | Spread]
Keywords = dict[str, Entry]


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


def is_library(function: Any) -> bool:
    module = str(getattr(function, "__module__", ""))
    return any(module == name or module.startswith(f"{name}.") for name in _LIBRARIES)


class Calls(Emitter):
    """`callee` gives the graph of a function, with some of its parameters fixed; it may be compiled later."""

    def __init__(
        self,
        graph: Graph,
        callee: Callable[[FunctionType, dict[str, Any]], Graph],
        text: Callable[[FunctionType], SourceText],
    ) -> None:
        super().__init__(graph)
        self.callee = callee
        self.text = text
        self.expanding: list[Definition] = []

    def arguments(self, nodes: list[ast.expr]) -> Args:
        found: Args = []
        for node in nodes:
            if not isinstance(node, ast.Starred):
                found.append(self.expression(node))
            elif (items := known_items(entry := self.expression(node.value))) is not None:
                found.extend(items)
            else:
                found.append(Spread(self.op("py.tuple", entry)))
        return found

    def sequence(self, args: Args) -> Entry:
        """The tuple of these items."""
        runs: list[Value | list[Entry]] = [[]]
        for arg in args:
            if isinstance(arg, Spread):
                runs += [arg.items, []]
            elif isinstance(runs[-1], list):
                runs[-1].append(arg)
        parts = [self.fixed_tuple(run) if isinstance(run, list) else run for run in runs if run or len(runs) == 1]
        return functools.reduce(lambda left, right: self.op("add", left, right), parts)

    def fixed_tuple(self, items: list[Entry]) -> Entry:
        if all(isinstance(item, Static) and is_literal(item.value) for item in items):
            return Static(tuple(item.value for item in items))  # type: ignore[union-attr]
        return self.op("tuple", *items) if all(map(has_value, items)) else Pack(tuple(items))

    def flatten(self, args: Args, count: int) -> list[Entry]:
        """The arguments one by one. Where some are spread, there are `count` in all."""
        if any(isinstance(arg, Spread) for arg in args):
            return list(self.node(OPS["unpack"], [self.sequence(args)], {}, outputs=count).outputs)
        return args  # type: ignore[return-value]

    def call_syntax(self, node: ast.Call) -> Entry:
        target: Entry
        method = None
        if isinstance(node.func, ast.Attribute):
            target, method = self.expression(node.func.value), node.func.attr
            if isinstance(target, Static) and (not is_data(target.value) or isinstance(target.value, type)):
                target, method = self.attribute(target, node.func), None
        else:
            target = self.expression(node.func)
        takes_arrays = method in METHODS and not METHODS[method][0].name.startswith("method.")
        takes_arrays = takes_arrays or (
            isinstance(target, Static) and is_library(target.value) and target.value is not np.block
        )
        args = self.arguments([_as_tuple(arg) if takes_arrays else arg for arg in node.args])
        keywords: Keywords = {}
        for keyword in node.keywords:
            entry = self.expression(_as_tuple(keyword.value) if takes_arrays else keyword.value)
            keywords |= {keyword.arg: entry} if keyword.arg else self.keyword_items(entry, keyword.value)
        self.move_to(node)
        if method is not None:
            return self.call_method(target, method, args, keywords)
        if isinstance(target, Value) and isinstance(node.func, ast.Name) and literal(target) is None:
            self.fail(
                f"{node.func.id!r} is a run-time value, and a graph cannot call one.",
                "Make the function a global or a closure variable, or fix it with functools.partial.",
            )
        return self.call(target, args, keywords)

    def attribute(self, owner: Entry, node: ast.Attribute) -> Entry:
        raise NotImplementedError

    def keyword_items(self, entry: Entry, at: ast.expr) -> Keywords:
        if isinstance(entry, Pack) and entry.keys is not None:
            return dict(zip(entry.keys, entry.items, strict=True))
        if isinstance(entry, Static) and isinstance(entry.value, dict):
            return {key: Static(value) for key, value in entry.value.items()}
        if (
            isinstance(entry, Value) and self.graph.stars.get(entry.name) == "**"
        ):  # a decorator's, which is mostly empty
            self.node(OPS["expect"], [self.op("len", entry)], {}, 0, value=0, name=f"len({entry.name})")
            return {}
        self.fail("The keys of this dict are known only at run time.", "Pass each keyword by name.", at)

    def call_method(self, receiver: Entry, name: str, args: Args, keywords: Keywords) -> Entry:
        if name == "sort" and "key" in keywords:
            return self.call_prelude(prelude.sort, [receiver, *args], keywords)
        if name in ("wait", "result"):
            return self.call_op(OPS["wait"], {}, [receiver, *args], keywords)
        if name == "type":
            return self.call_op(OPS["convert"], {}, [self.op("getattr", receiver, name=name), *args], keywords)
        if isinstance(receiver, Pack) and receiver.keys is not None and name in ("items", "keys", "values"):
            pairs = zip(map(Static, receiver.keys), receiver.items, strict=True)
            return Pack(tuple(Pack(pair) if name == "items" else pair[name == "values"] for pair in pairs))
        if name not in METHODS:
            self.fail(
                f"The method {name!r} has no graph form.{suggest(name, METHODS)}",
                "Use the NumPy function that does the same, or call it outside the scripted function.",
            )
        if name in ("reshape", "transpose") and (len(args) > 1 or any(isinstance(arg, Spread) for arg in args)):
            args = [self.sequence(args)]
        return self.call_op(*METHODS[name], [receiver, *args], keywords)

    def call_op(self, op: Op, attrs: dict[str, Any], args: Args, keywords: Keywords) -> Entry:
        least, most = op.arity
        if any(isinstance(arg, Spread) for arg in args):
            if op.name in ("random.rand", "random.randn"):
                sized = OPS["random.random" if op.name == "random.rand" else "random.standard_normal"]
                return self.node(sized, [], {"size": self.sequence(args)}).output
            if op.name == "print":
                return self.node(op, [self.sequence(args)], keywords, spread=True).output
            if least != most and can_apply(op) and "out" not in keywords:
                return self.node(OPS["apply"], [self.sequence(args)], keywords, function=op.name).output
        try:
            operands, options = op.arrange(self.flatten(args, max(least, len(args))), keywords)
        except TypeError as error:
            names = ", ".join(name.rstrip("?") for name in (*op.operands, *op.options) if name.strip("*"))
            self.fail(f"{error}.", f"In a graph, {op.name} takes: {names}.")
        return self.node(op, operands, options, **attrs).output

    def call(self, target: Entry, args: Args, keywords: Keywords) -> Entry:
        if isinstance(target, Closure):
            frame = Frame(target.frame.function, target.frame.text, target.tree, target.frame)
            return self.expand(frame, self.parameters(target.tree, target.defaults, args, keywords))
        target = literal(target) or target
        if isinstance(target, Value):
            return self.call_op(OPS["convert"], {}, [target, *args], keywords)
        if not isinstance(target, Static) or not callable(target.value):
            self.fail(f"{describe(target)} cannot be called.", "Only functions can be called or forked.")
        if isinstance(target.value, Graph):
            return self.call_graph(target.value, args, keywords)
        function, leading, fixed = unwrap(target.value)
        args = [*map(Static, leading), *args]
        keywords = {**{name: Static(value) for name, value in fixed.items()}, **keywords}
        if function is forks.fork:
            return self.fork(args, keywords)
        if function is forks.wait:
            return self.call_op(OPS["wait"], {}, args, keywords)
        if (known := self.call_library(function, args, keywords)) is not None:
            return known
        if isinstance(function, FunctionType) and not is_library(function):
            return self.call_function(function, args, keywords)
        self.fail(
            f"{describe(target)} has no graph form.",
            _HINTS.get(function, "Write it with the functions in docs/ops.md, or call it outside and pass its result."),
        )

    def call_library(self, function: Any, args: Args, keywords: Keywords) -> Entry | None:
        raise NotImplementedError

    def evaluate(self, function: Callable[..., Any], *args: Any) -> Any:
        try:
            return function(*args)
        except Exception as error:
            self.fail(f"This raises {type(error).__name__}: {error}", "It is evaluated when the function is compiled.")

    # Python functions

    def parameters(self, tree: Definition, defaults: Keywords, args: Args, keywords: Keywords) -> Keywords:
        """The entry of each parameter in a call."""
        signature = signature_of(tree, defaults)
        positional = [each for each in signature.parameters.values() if each.kind < _KIND.VAR_POSITIONAL]
        rest: Entry | None = None
        spread = [at for at, arg in enumerate(args) if isinstance(arg, Spread)]
        if spread and tree.args.vararg and spread[0] >= len(positional):
            args, rest = args[: len(positional)], self.sequence(args[len(positional) :])
        elif spread and (
            tree.args.vararg or any(each.name in defaults and each.name not in keywords for each in positional)
        ):
            self.fail(
                "Only the run knows which parameters `*` fills here.", "Unpack the arguments into variables first."
            )
        try:
            bound = signature.bind(
                *self.flatten(args, sum(each.name not in keywords for each in positional)), **keywords
            )
        except TypeError as error:
            name = getattr(tree, "name", "lambda")
            self.fail(f"This call does not fit {name}: {error}.", f"It takes ({', '.join(signature.parameters)}).")
        bound.apply_defaults()
        entries = dict(bound.arguments)
        if tree.args.vararg:
            entries[tree.args.vararg.arg] = rest or Pack(entries[tree.args.vararg.arg])
        if tree.args.kwarg:
            given = entries[tree.args.kwarg.arg]
            entries[tree.args.kwarg.arg] = Pack(tuple(given.values()), tuple(given))
        return entries

    def call_function(self, function: FunctionType, args: Args, keywords: Keywords) -> Entry:
        if function.__module__ == prelude.__name__:
            return self.call_prelude(function, args, keywords)
        try:
            text = self.text(function)
        except CompileError:
            self.fail(f"The source of `{function.__qualname__}` cannot be found.", "Use jit.trace, which needs none.")
        defaults: Keywords = {name: Static(value) for name, value in defaults_of(function).items()}
        entries = self.parameters(text.tree, defaults, args, keywords)
        makes_functions = any(
            isinstance(node, ast.Return) and _is_function(node.value, text.tree) for node in own_nodes(_body(text.tree))
        )
        if makes_functions or any(isinstance(entry, Closure | Pack) for entry in entries.values()):
            return self.expand(Frame(function, text, text.tree), entries)
        called = {
            node.func.id
            for node in ast.walk(text.tree)
            if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)
        }
        fixed = {}
        for name, entry in entries.items():
            entry = (literal(entry) or entry) if name in called else entry
            if isinstance(entry, Static) and (name in called or not is_data(entry.value)):
                fixed[name] = entry.value
        inputs = [self.value(entry) for name, entry in entries.items() if name not in fixed]
        return self.builder.node("call", inputs, {"callee": self.callee(function, fixed)}, outputs=[text.name]).output

    def call_graph(self, graph: Graph, args: Args, keywords: Keywords) -> Entry:
        """A call of a finished graph, such as a loaded model."""
        names = [value.name for value in graph.inputs]
        given = dict(zip(names, self.flatten(args, len(names) - len(keywords)), strict=False))
        entries = {name: Static(value) for name, value in graph.defaults.items()} | given | keywords
        if len(args) > len(names) or entries.keys() != set(names) or given.keys() & keywords.keys():
            self.fail(f"This call does not fit the graph {graph.name}.", f"It takes ({', '.join(names)}).")
        inputs, results = [self.value(entries[name]) for name in names], [graph.name] * len(graph.outputs)
        outputs = self.builder.node("call", inputs, {"callee": graph}, outputs=results).outputs
        return outputs[0] if len(outputs) == 1 else self.op("tuple", *outputs)

    def call_prelude(self, function: Any, args: Args, keywords: Keywords) -> Entry:
        """Expand one of our own stand-ins. Its nodes belong to the user's line."""
        text = self.text(function)
        defaults: Keywords = {name: Static(value) for name, value in defaults_of(function).items()}
        frame = Frame(function, text, text.tree)
        frame.shown_as = self.builder.source
        return self.expand(frame, self.parameters(text.tree, defaults, args, keywords))

    def run_body(self, frame: Frame, entries: Keywords) -> Entry:
        """Compile a function's body where the builder stands, and give its result."""
        self.frame = frame
        frame.env = {**entries, RETURNED: FALSE, STOPPED: FALSE, SKIPPING: FALSE}
        self.expanding.append(frame.tree)
        end = ast.copy_location(ast.Return(None), frame.tree)
        self.statements([*_body(frame.tree), end])
        self.expanding.pop()
        result = frame.env.get(RESULT, Static(UNDEFINED))
        if isinstance(result, Conflict):
            self.fail("Which function or object this returns depends on the run.", "Return arrays or numbers.", end)
        return result

    def expand(self, frame: Frame, entries: Keywords) -> Entry:
        if self.expanding.count(frame.tree) > (0 if frame.parent else 8):
            self.fail(
                f"{getattr(frame.tree, 'name', 'This function')} calls itself: recursion has no graph form.",
                "Write it as a loop.",
            )
        outer, place = self.frame, self.place
        result = self.run_body(frame, entries)
        self.frame = outer
        self.move_to(place)
        return result

    def fork(self, args: Args, keywords: Keywords) -> Entry:
        if not args or isinstance(args[0], Spread | Value):
            self.fail(
                "jit.fork needs a function as its first argument, and this is not callable.",
                "Write jit.fork(f, x), not jit.fork(f(x)).",
            )
        device = literal(keywords.pop("device", Static(None)))
        if device is None or not isinstance(device.value, str | None):
            self.fail("The device of a fork must be a string that is known at compile time.", 'Write device="cpu".')
        body = Block()
        with self.builder.inside(body):
            body.end.set_inputs([self.value(self.call(args[0], args[1:], keywords))])
        given = [arg for arg in (*args, *keywords.values()) if isinstance(arg, Value)]
        return close_fork(self.builder, body, given, device.value, self.variables)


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


def _as_tuple(node: ast.expr) -> ast.expr:
    """A list display as a tuple display. NumPy's functions take them alike, and a tuple's items keep their types."""
    if isinstance(node, ast.List):
        return ast.copy_location(ast.Tuple([_as_tuple(item) for item in node.elts], ast.Load()), node)
    return node
