"""Compiles a Python function to a graph. Each function that it calls gets a graph of its own."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from jitscope.analysis.deadcode import remove_dead
from jitscope.analysis.inference import infer_types
from jitscope.base.process import paused_gc
from jitscope.compiler.calls import binding_of, compile_body, defaults_of, is_library, signature_of, unwrap
from jitscope.compiler.emitter import Emitter
from jitscope.compiler.entries import Entry, Frame, Static, is_data
from jitscope.compiler.objects import Findings, package_of
from jitscope.compiler.source import SourceText
from jitscope.compiler.statements import compile_statements
from jitscope.errors import CompileError, point_at
from jitscope.ir.attributes import RANDOM_KEY
from jitscope.ir.builder import stem
from jitscope.ir.graph import SOURCE_OPS, Graph, Names, Node, Value, callees
from jitscope.ir.rewriter import Rewriter
from jitscope.ir.types import ANY, ARRAY, BOOL, INT, NUMBER, Type
from jitscope.ops.record import SPELLINGS

_STARS = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
_ANNOTATED: dict[Any, Type] = {np.ndarray: ARRAY, int: INT, bool: BOOL, float: NUMBER, complex: NUMBER}
_MAX_VARIANTS = 10_000


@paused_gc()
def compile_function(
    target: Callable[..., Any], fixed: Mapping[str, Any] | None = None, *, typed: bool = False
) -> Graph:
    """The graph of a function, method, partial or callable object.

    The parameters in `fixed` are bound now and are no inputs. With `typed`, annotations give the inputs their
    types, which the executors then check.
    """
    function, leading, keywords = unwrap(target)
    if not isinstance(function, FunctionType) or is_library(function) or function in SPELLINGS:
        name = getattr(target, "__name__", type(target).__name__)
        raise CompileError(f"{name} is not a function written in Python.\nHint: wrap it, as in lambda x: {name}(x).")
    if function.__code__.co_flags & (inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR):
        raise CompileError(f"{function.__name__} is async, which has no graph form.\nHint: use jit.fork and jit.wait.")
    names = function.__code__.co_varnames[: function.__code__.co_argcount]
    bound = {**dict(zip(names, leading, strict=False)), **(fixed or {})}
    defaults = {**defaults_of(function), **keywords}
    bound |= {name: value for name, value in defaults.items() if name not in bound and not is_data(value)}

    findings, known = Findings(), -1
    while known != (known := findings.count):
        compilation = _Compilation(findings, package_of(function))
        graph = compilation.graph(function, bound)
        try:
            compilation.run()
        except RecursionError:
            raise CompileError(
                f"{graph.name} is nested too deeply to compile.\nHint: split it into functions."
            ) from None
        except CompileError:
            if findings.count == known:
                raise
    if leading or keywords:
        compilation.emitters[graph].read(binding_of, target)
    guards = {key: guard for each in compilation.emitters.values() for key, guard in each.guards.items()}
    graph.guards = tuple(guards.values())
    graph.defaults = {name: value for name, value in defaults.items() if name not in bound}
    if typed:
        _annotate(graph, function)
    compilation.finish(graph)
    return graph


def _annotate(graph: Graph, function: FunctionType) -> None:
    for value in graph.inputs:
        annotation = function.__annotations__.get(value.name)
        if isinstance(annotation, str):
            try:
                annotation = eval(annotation, function.__globals__)  # the user's own annotation, as `typing` reads it
            except Exception:
                continue
        kind = getattr(annotation, "__origin__", annotation)
        optional = graph.defaults.get(value.name, ...) is None or value.name in graph.stars
        value.type = _ANNOTATED.get(kind, ANY) if isinstance(kind, type) and not optional else ANY


class _Compilation:
    """Compiles functions one after another, so that the depth of calls costs no Python stack."""

    def __init__(self, findings: Findings, package: str | None) -> None:
        self.findings, self.package = findings, package  # that of the scripted function counts as the user's own
        self.entrances: dict[Graph, FunctionType | None] = {}  # the library's function through which each was reached
        self.emitter: Emitter | None = None
        self.graphs: dict[tuple[Any, ...], Graph] = {}
        self.pending: list[tuple[Graph, FunctionType, dict[str, Any]]] = []
        self.emitters: dict[Graph, Emitter] = {}
        self.text = functools.cache(SourceText)

    def graph(self, function: FunctionType, fixed: dict[str, Any]) -> Graph:
        key = (function, *((name, _identity(value)) for name, value in fixed.items()))
        if key not in self.graphs:
            if len(self.graphs) > _MAX_VARIANTS and fixed:
                raise CompileError(
                    f"{function.__name__} seems to call itself with ever new objects.\nHint: use a loop."
                )
            self.graphs[key] = Graph(self.text(function).name)
            self.entrances[self.graphs[key]] = self.entrance(function)
            self.pending.append((self.graphs[key], function, fixed))
        return self.graphs[key]

    def entrance(self, *more: FunctionType) -> FunctionType | None:
        """The outermost function of an installed library on the way to the code at hand."""
        if self.emitter is None:
            return None
        functions = (
            each
            for each in (*(frame.function for frame in self.emitter.expanding), *more)
            if package_of(each) not in (None, self.package)
        )
        return self.entrances[self.emitter.graph] or next(functions, None)

    def run(self) -> None:
        try:
            self.compile_pending()
        except CompileError:
            self.findings.hosted.update(filter(None, [self.entrance()]))
            raise

    def compile_pending(self) -> None:
        for graph, function, fixed in self.pending:
            text = self.text(function)
            emitter = Emitter(graph, self.graph, self.text, compile_statements, self.findings)
            self.emitter = self.emitters[graph] = emitter
            entries: dict[str, Entry] = {}
            for name, parameter in signature_of(text.tree, {}).parameters.items():
                entries[name] = Static(fixed[name]) if name in fixed else emitter.builder.add_input(name)
                if parameter.kind in _STARS and name not in fixed:
                    graph.stars[name] = _STARS[parameter.kind]
            emitter.frame = Frame(function, text, text.tree)
            emitter.move_to(text.tree)
            graph.body.end.set_inputs([emitter.value(compile_body(emitter, emitter.frame, entries))])

    def finish(self, top: Graph) -> None:
        """Tidy each graph, callees first."""
        with_random_ops: set[Graph] = set()
        finished: set[Graph] = set()
        graphs = (*callees(top), top)
        opsets = _common_opsets(graphs)
        for graph in graphs:
            if graph not in self.emitters:  # a graph that was called, and is not ours to change
                finished.add(graph)
                with_random_ops.update([graph] if any(RANDOM_KEY in node.attrs for node in graph.nodes()) else ())
                continue
            emitter = self.emitters[graph]
            graph.meta |= {"opsets": opsets} if opsets else {}
            for node in graph.nodes():
                if node.op == "call" and node.attrs["callee"] not in finished:
                    raise _recursion_error(graph, node)
                if node.op == "call" and node.attrs["callee"] in with_random_ops:
                    node.attrs[RANDOM_KEY] = emitter.new_random_key()
            remove_dead(Rewriter(graph), lambda node: node.op not in SOURCE_OPS and node.op != "tuple")
            name_values(graph, emitter.variables)
            infer_types(graph)
            finished.add(graph)
            if emitter.random_keys:
                with_random_ops.add(graph)


def _common_opsets(graphs: Sequence[Graph]) -> dict[str, int]:
    """The versions of the ONNX domains that the called models use. One graph can have only one of each."""
    opsets: dict[str, int] = {}
    for graph in graphs:
        for domain, version in graph.meta.get("opsets", {}).items():
            if opsets.setdefault(domain, version) != version:
                raise CompileError(
                    f"{graph.name} uses version {version} of the {domain} ops, and another model {opsets[domain]}.\n"
                    "Hint: Convert one with onnx.version_converter."
                )
    return opsets


def _identity(value: Any) -> Any:
    return (value.__func__, id(value.__self__)) if inspect.ismethod(value) else id(value)


def _recursion_error(graph: Graph, call: Node) -> CompileError:
    callee, source = call.attrs["callee"], call.source
    assert source is not None
    cycle = f"{graph.name} calls itself" if callee is graph else f"{graph.name} and {callee.name} call each other"
    start = max(0, source.text.find(f"{callee.name}("))
    place = f"  {source}, in {graph.name}\n{point_at(source.text, start, start + len(callee.name))}"
    return CompileError(f"{cycle}: recursion has no graph form.\n{place}\nHint: Write the recursive part as a loop.")


def name_values(graph: Graph, variables: Mapping[Value, str]) -> None:
    """Name values after their variables, or else their ops, and nodes after their outputs, counting in order."""
    graph.value_names, graph.node_names = Names(), Names()
    values = list(graph.values())
    inputs = set(graph.inputs)
    for value in sorted(values, key=lambda value: value not in inputs and value not in variables):
        value.name = graph.value_names.claim(
            value.name if value in inputs else variables.get(value) or stem(value.name)
        )
    for node in sorted(graph.nodes(), key=lambda node: not node.outputs):
        node.name = graph.node_names.claim(node.outputs[0].name if node.outputs else node.op.rpartition(".")[2])
