"""A user's rewrite rules, each made from a pattern and a replacement."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from jitscope.analysis.aliases import effect
from jitscope.analysis.inference import infer_types, rule_types
from jitscope.errors import ArgumentError, RewriteError
from jitscope.ir.attributes import options
from jitscope.ir.builder import Builder, clone
from jitscope.ir.graph import Graph, Node, Value, as_graph
from jitscope.ir.literals import format_literal, is_literal, literal_key
from jitscope.ir.types import refine
from jitscope.ops.record import Effect, kernel_of
from jitscope.passes.context import Context, nodes_in_place
from jitscope.passes.dce import dead_code
from jitscope.passes.decompose import flat_graph, specialize
from jitscope.passes.registry import decomposition_for


class _Mismatch(Exception):
    """Why a rule does not fire at a node."""


class Rule:
    """A rewrite rule. `jit.rule` makes one, and `jit.optimize` applies it."""

    def __init__(
        self, pattern: Callable[..., Any], replacement: Callable[..., Any], name: str, when: Callable[..., Any] | None
    ) -> None:
        self.name = name
        self.pattern = pattern
        self.replacement = replacement
        self.when = when
        self._pattern, self._replacement = _tidy_graph(pattern), _tidy_graph(replacement)
        self._parameters = [value.name for value in self._pattern.inputs]
        self._check()

    def _check(self) -> None:
        def refuse(problem: str) -> None:
            raise ArgumentError(f"The rule {self.name!r} cannot be made: {problem}.")

        given = self._replacement.inputs
        if len(given) != len(self._parameters) or self._pattern.stars:
            taken = ", ".join(value.name for value in given)
            refuse(f"its pattern takes ({', '.join(self._parameters)}) and its replacement ({taken})")
        if {value.name for value in given} == set(self._parameters):
            given.sort(key=lambda value: self._parameters.index(value.name))
        root = self._pattern.outputs[0]
        if root.node is None or root.is_constant or len(root.node.outputs) != 1:
            refuse("its pattern must end in an op with one result")
        for node in self._pattern.nodes():
            if node.blocks or effect(node) is not Effect.NONE or not node.outputs:
                refuse(f"a pattern is one expression with no effects, and this one has `{node.op}`")
        for ours, theirs in zip(self._pattern.inputs, given, strict=True):
            if theirs.uses and not ours.uses:
                refuse(f"its replacement uses {theirs.name!r}, which its pattern does not")
        if self.when is not None and not callable(self.when):
            refuse("`when` must be a function of the matched values")

    def __repr__(self) -> str:
        return f"<Rule {self.name}({', '.join(self._parameters)})>"

    def why_not(self, graph: Any, node: Node | str) -> str:
        """Why the rule does not fire at a node, which is the last one of the expression that should match."""
        context = Context(clone(as_graph(graph)))
        target = context.graph.node(node.name if isinstance(node, Node) else node)
        context.analyse()
        try:
            _Match(self, context, target)
        except _Mismatch as reason:
            return f"{self.name} does not fire at {target.name}: {reason}."
        return f"{self.name} does fire at {target.name}."

    def __call__(self, context: Context) -> None:
        """One sweep over a graph."""
        context.analyse()
        root = self._pattern.outputs[0].node
        assert root is not None
        for node in nodes_in_place(context.graph):
            if node.op != root.op and "::" not in node.op:
                continue
            try:
                match = _Match(self, context, node)
            except _Mismatch:
                continue
            with context.rule(self.name, self) as rewrite:
                self._replace(context, node, match, rewrite.added)
                for added in rewrite.added:
                    added.source = node.source

    def _replace(self, context: Context, node: Node, match: _Match, made: list[Node]) -> None:
        builder, aliases = context.builder(node, match.nodes), context.aliases
        args = [match.value(parameter) for parameter in self._pattern.inputs]
        args = [builder.constant(arg.constant) if arg.node and arg.node.block is None else arg for arg in args]
        (result,) = builder.splice(self._replacement.body, args, random_key=(node.id,))
        old = node.outputs[0]
        shared = not aliases.roots(result).isdisjoint(root for value in args for root in aliases.roots(value))
        must_copy = shared and aliases.roots(old) == {old} and not aliases.can_share(old, result)
        if must_copy or not context.can_substitute(node, [result]):
            result = builder.copy(result)  # the pattern gave new storage, and someone could tell
        for added in made:
            for value, kind in zip(added.outputs, rule_types(added, context.graph), strict=True):
                value.type = refine(value.type, kind)
        if result.type != old.type:  # a rule may change a dtype or a shape, and nothing may rest on the old ones
            context.forget_types(old)
        context.substitute(node, [result], match.nodes)
        context.release(args)


def _tidy_graph(function: Callable[..., Any]) -> Graph:
    if not callable(function):
        raise ArgumentError(f"A rule is made from two functions, and {function!r} is not one.")
    context = Context(flat_graph(function), embedded=True)
    dead_code(context)
    infer_types(context.graph)
    return context.graph


class _Match:
    """A pattern laid over the nodes that lead to one node. Making it raises _Mismatch if the rule does not fire."""

    def __init__(self, rule: Rule, context: Context, node: Node) -> None:
        self.context = context
        self.nodes: list[Node] = []
        self.bound: dict[Value, Value] = {}
        if len(node.outputs) != 1:
            raise _Mismatch(f"this {node.op} does not have exactly one result")
        self.match(rule._pattern.outputs[0], node.outputs[0], "the node")
        aliases = context.aliases
        for inner in self.nodes:
            changing = [value for value in inner.inputs if inner is not node or value.node in self.nodes]
            if written := [value for value in changing if aliases.is_written(value)]:
                raise _Mismatch(f"it matches, but %{written[0].name} may be written in place, so its reads cannot move")
        if rule.when is not None:
            self.ask(rule, node)

    def value(self, parameter: Value) -> Value:
        return self.bound.get(parameter) or _loose_constant(None)

    def ask(self, rule: Rule, node: Node) -> None:
        assert rule.when is not None
        values = {parameter.name: self.value(parameter) for parameter in rule._pattern.inputs}
        names = list(inspect.signature(rule.when).parameters)
        try:
            agreed = bool(rule.when(*(map(values.get, names) if values.keys() >= set(names) else values.values())))
        except Exception as error:
            raise RewriteError(
                f"The condition of the rule {rule.name!r} raised {error!r} at the node {node.name!r}."
            ) from error
        if not agreed:
            shown = ", ".join(f"{name} = {_show(value)}" for name, value in values.items())
            raise _Mismatch(f"the pattern matches, but the condition `when` refused {shown}")

    def match(self, wanted: Value, found: Value, role: str) -> None:
        if wanted in self.bound:
            self.same(wanted, found, role)
        elif wanted.node is None:
            self.bound[wanted] = found
        elif wanted.is_constant:
            if not found.is_constant or not _equal(wanted.constant, found.constant):
                raise _Mismatch(f"{role} is {_show(found)}, and the pattern has {_show(wanted)}")
        else:
            self.match_node(wanted, found, role)
            self.bound[wanted] = found

    def same(self, wanted: Value, second: Value, role: str) -> None:
        first = self.bound[wanted]
        if first is not second and not (
            first.is_constant and second.is_constant and _equal(first.constant, second.constant)
        ):
            raise _Mismatch(f"{role} is {_show(second)}, but {wanted.name} already stands for {_show(first)}")

    def match_node(self, wanted: Value, found: Value, role: str) -> None:
        pattern = wanted.node
        assert pattern is not None
        if found.node is None or found.is_constant:
            raise _Mismatch(f"{role} is {_show(found)}, and the pattern has {_a(pattern.op)} there")
        node = self.as_core(found.node)
        if node.op != pattern.op or pattern.outputs.index(wanted) != found.node.outputs.index(found):
            raise _Mismatch(f"{role} is {_a(found.node.op)}, and the pattern has {_a(pattern.op)} there")
        if len(node.operands) != len(pattern.operands) or not self.context.is_pure(found.node):
            raise _Mismatch(f"{found.node.name} has other inputs or effects than the pattern's {pattern.op}")
        self.nodes.append(found.node)
        for at, pair in enumerate(zip(pattern.operands, node.operands, strict=True), 1):
            self.match(*pair, f"input {at} of {found.node.name}")
        theirs, ours = _options(pattern), _options(node)
        for name in {**theirs, **ours}:
            option, where = theirs.get(name), f"the option {name} of {found.node.name}"
            if option is None or name not in ours:
                raise _Mismatch(f"{where} is set in the {'graph' if option is None else 'pattern'} only")
            self.match(option, ours[name], where)

    def as_core(self, node: Node) -> Node:
        """An imported node as the one op that it decomposes into, so that a NumPy pattern matches `onnx::Add` too."""
        meta = self.context.graph.meta
        decomposition = decomposition_for(node, meta) if "::" in node.op and kernel_of(node) is None else None
        if decomposition is None or len(node.outputs) != 1:
            return node
        graph = specialize(decomposition, node, meta)
        inner = graph.outputs[0].node
        if inner is None or any(each is not inner and each.op != "constant" for each in graph.nodes()):
            return node
        outer = dict(zip(graph.inputs, node.inputs, strict=True))
        twin = Node(inner.op, node.name, [outer.get(value) or _own(value, node) for value in inner.inputs], inner.attrs)
        twin.keywords = inner.keywords
        return twin


def _own(constant: Value, node: Node) -> Value:
    """The node's own input for a constant that specializing copied, and else a loose one."""
    same = (
        value
        for value in node.inputs
        if value.is_constant and literal_key(value.constant) == literal_key(constant.constant)
    )
    return next(same, None) or _loose_constant(constant.constant)


def _loose_constant(value: Any) -> Value:
    """A constant that stands in no graph, for what a node has as an attribute."""
    output = Builder(Graph()).constant(value)
    assert output.node is not None
    output.node.block = None
    return output


def _options(node: Node) -> dict[str, Value]:
    attrs = {name: _loose_constant(value) for name, value in options(node.attrs).items()}
    return attrs | node.named_inputs


def _equal(wanted: Any, found: Any) -> bool:
    """Literals match only with their type, so 1 is not 1.0. A model's 0-d constant matches a number that it equals."""
    if type(wanted) in (int, float) and isinstance(found, np.ndarray) and found.ndim == 0 and found.dtype.kind in "iuf":
        return bool(found == wanted) and bool(np.signbit(found)) == bool(np.signbit(float(wanted)))
    return literal_key(wanted) == literal_key(found)


def _a(op: str) -> str:
    return f"{'an' if op[0] in 'aeiou' else 'a'} {op}"


def _show(value: Value) -> str:
    if value.is_constant and (is_literal(value.constant) or value.shape == ()):
        return f"the constant {format_literal(value.constant, None)}"
    return repr(value)


def rule(
    pattern: Callable[..., Any],
    replacement: Callable[..., Any],
    name: str | None = None,
    when: Callable[..., Any] | None = None,
) -> Rule:
    """A rule that replaces one NumPy expression by another with the same parameters.

    `when` takes the matched values, each with `.dtype`, `.shape`, `.is_constant` and `.constant`, and can refuse.

    >>> log1p = jit.rule(lambda x: np.log(1 + x), lambda x: np.log1p(x), name="log1p")
    >>> graph = jit.optimize(jit.script(lambda a: np.log(1 + np.exp(a))), passes=[log1p])
    >>> [node.op for node in graph.nodes()]
    ['exp', 'log1p']
    """
    own_name = getattr(pattern, "__name__", "<lambda>")
    made = Rule(pattern, replacement, name or own_name, when)
    if name is None and own_name == "<lambda>":
        ops = [
            [node.op for node in graph.nodes() if node.op != "constant"] for graph in (made._pattern, made._replacement)
        ]
        made.name = f"{', '.join(ops[0])} → {', '.join(ops[1]) or 'nothing'}"
    return made
