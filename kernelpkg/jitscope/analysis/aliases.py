"""Finds which values may share storage, which storage is written, and which the caller can see.

A pass may move, merge or drop a node only if no write could tell the difference, and NumPy's views let a write reach
values that it does not name. So each value gets the set of *roots* that it may refer to. A root stands for the storage
that one op makes, and is named by that op's output. All that the caller owns (inputs and captured objects) is the
single root `OUTSIDE`, because any two inputs may overlap. A root that is a container *holds* other roots.

    def f(x):           # x: {OUTSIDE}
        a = x + 1       # a: {a}
        v = a.T         # v: {a}, since a transpose is a view
        items = [v]     # items: {items}, which holds a
        v[0] = 0        # a is written, so `a`, `v` and `items` may all change
        return items    # items and a escape to the caller

Each op's record says how its results relate to its inputs (`Alias`). The graph is visited until no set grows any more,
which takes care of loops. The analysis ignores order, so its answers are true at every point of a run, whatever the
schedule of forks. Every answer errs toward "may".
"""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from typing import Any, NamedTuple

from jitscope.ir.attributes import VARIANT
from jitscope.ir.graph import CONSTANT_OPS, Block, Graph, Node, Value, callees
from jitscope.ir.literals import UNDEFINED, is_literal
from jitscope.ir.types import Tensor, is_immutable
from jitscope.ops.record import Alias, Effect, Trait, has_trait, record

Root = Value
OUTSIDE: Root = Value("outside")
_NONE: frozenset[Root] = frozenset()
_CALLERS: frozenset[Root] = frozenset({OUTSIDE})
_OF_STORAGE = ("base", "flags", "ctypes", "data", "strides")
_MOST_ROOTS = 64
"""A value that may be any of more roots than this makes them all count as `OUTSIDE`, which keeps the work linear."""


class _Summary(NamedTuple):
    """What a caller needs to know of a callee."""

    effect: Effect
    writes: bool  # to its arguments or to captured objects
    shares: bool  # its result may reach them


_summaries: weakref.WeakKeyDictionary[Graph, _Summary] = weakref.WeakKeyDictionary()


def _summary(callee: Graph) -> _Summary:
    if callee not in _summaries:
        for each in (*callees(callee), callee):
            if each not in _summaries:
                aliases = Aliases(each)
                shares = any(OUTSIDE in aliases.reach(value) for value in each.outputs)
                shares = shares or any(root.is_constant for value in each.outputs for root in aliases.reach(value))
                _summaries[each] = _Summary(_strongest(map(effect, each.body)), OUTSIDE in aliases.written, shares)
    return _summaries[callee]


def _strongest(effects: Iterable[Effect]) -> Effect:
    found = set(effects)
    return next((kind for kind in (Effect.VISIBLE, Effect.RANDOM) if kind in found), Effect.NONE)


def effect(node: Node) -> Effect:
    """The strongest effect of a node and all inside it. A fork is visible: its failure fails the run."""
    if node.op == "call":
        return _summary(node.attrs["callee"]).effect
    if node.op == "fork":
        return Effect.VISIBLE
    if node.blocks:
        return _strongest([record(node).effect, *(effect(inner) for block in node.blocks for inner in block)])
    return record(node).effect


def acts_on_the_world(node: Node) -> bool:
    """Whether a node, or any inside it, prints, raises or runs unknown code. Forking and waiting alone do not count."""
    ops = (inner for inner in node.subtree() if not inner.blocks and inner.op not in ("wait", "return"))
    return any(effect(inner) is Effect.VISIBLE for inner in ops)


def runs_unknown_code(node: Node) -> bool:
    """Whether a node has effects that could not be held back if a run were repeated unseen."""
    op = record(node)
    return op.effect is Effect.VISIBLE and Trait.REPEATABLE not in op.traits and node.op not in ("print", "wait")


def alias_of(node: Node) -> Alias:
    """How a node's results relate to its inputs, given its options."""
    op = record(node)
    alias = (op.alias_for and op.alias_for(node)) or op.alias
    if alias is Alias.FRESH and ("copy" in node.keywords or node.attrs.get("copy", True) is not True):
        return Alias.VIEW
    return alias


class Aliases:
    """The analysis of one graph. `escaping` holds the roots that the caller can see once the run has ended."""

    def __init__(self, graph: Graph) -> None:
        self.written: set[Root] = set()
        self.escaping: set[Root] = set()
        self._roots: dict[Value, frozenset[Root]] = dict.fromkeys(graph.inputs, _CALLERS)
        self._holds: dict[Root, set[Root]] = {}
        self._writes: dict[Node, set[Root]] = {}
        self._compared: set[Value] = set()
        self._given_up: set[Root] = set()
        self._merged: dict[Root, Root] = {}
        self._has_object_arrays = any(map(_is_of_objects, graph.values()))
        for value in graph.inputs:
            if is_immutable(value.type):
                self._roots[value] = _NONE
        self._unsettled, self._again = True, False
        while self._unsettled:
            self._unsettled = False
            self._visit_block(graph.body)
            self._again = True
        self.escaping = self._closure(
            [OUTSIDE, *self._given_up, *(root for v in (*graph.outputs, *self._compared) for root in self.roots(v))]
        )

    # Questions

    def roots(self, value: Value) -> frozenset[Root]:
        """The storage that a value may be or be a view of."""
        if value not in self._roots:  # made by a rewrite since the analysis ran
            if value.node is None:
                return _CALLERS
            self._visit(value.node)
        return self._roots[value]

    def reach(self, value: Value) -> frozenset[Root] | set[Root]:
        """The roots of a value, and all that they hold at any depth."""
        roots = self.roots(value)
        return roots if not self._holds or self._holds_nothing(value) else self._closure(roots)

    def writes(self, node: Node) -> set[Root]:
        """The roots that a node, or any inside it, may change."""
        return {root for inner in node.subtree() for root in self._writes.get(inner, ())}

    def writers(self) -> dict[Root, set[Node]]:
        """For each root that is written, the nodes that may do it, in whichever task."""
        found: dict[Root, set[Node]] = {}
        for node, roots in self._writes.items():
            for root in roots:
                found.setdefault(root, set()).add(node)
        return found

    def reads(self, node: Node) -> set[Root]:
        """The roots whose content a node, or any inside it, may depend on."""
        found: set[Root] = set()
        for inner in node.subtree():
            if inner.op == "call":
                found |= self._closure(_CALLERS)
            if inner.op != "return":
                for value in inner.inputs:
                    if alias_of(inner) is not Alias.METADATA or not isinstance(value.type, Tensor):
                        found |= self.reach(value)
        return found

    def is_written(self, value: Value) -> bool:
        """Whether anything that a value reaches may change during a run."""
        return bool(self.written) and any(self._leader(root) in self.written for root in self.reach(value))

    def is_changed(self, value: Value) -> bool:
        """Whether the value itself may change; for a list, whether it may gain, lose or swap items."""
        return any(self._leader(root) in self.written for root in self.roots(value))

    def escapes(self, value: Value) -> bool:
        return any(self._leader(root) in self.escaping for root in self.roots(value))

    def can_share(self, old: Value, new: Value) -> bool:
        """Whether nobody could tell if `new` stood for `old`, an equal value in storage of its own."""
        if not self.roots(old) or not self.roots(new):
            return True  # immutable
        if self.is_written(old) or self.is_written(new):
            return False
        if not self.escapes(old):
            return True
        assert old.node is not None
        made_alike = new.node is not None and new.node.block is old.node.block and self.roots(new) == {new}
        return made_alike and not self.escapes(new) and not new.is_constant

    def share(self, old: Value, new: Value) -> None:
        """Keep the answers true after a rewrite has let `new` stand for `old`."""
        leaders = {self._leader(root) for root in self.roots(old) | self.roots(new)}
        if len(leaders) > 1:
            leader = OUTSIDE if OUTSIDE in leaders else next(iter(leaders))
            for flagged in (self.written, self.escaping):
                if not flagged.isdisjoint(leaders):
                    flagged.add(leader)
            if any(root.is_constant for root in leaders):
                self.escaping.add(leader)  # no result may come to share a constant's storage by a later rewrite
            self._merged.update((root, leader) for root in leaders - {leader})

    def _holds_nothing(self, value: Value) -> bool:
        """Whether a value is an array of numbers. In a graph with arrays of objects, any array may be a container."""
        return isinstance(value.type, Tensor) and not self._has_object_arrays

    def _leader(self, root: Root) -> Root:
        while root in self._merged:
            root = self._merged[root]
        return root

    def _closure(self, roots: Iterable[Root]) -> set[Root]:
        found = set(roots)
        pending = [root for root in found if root in self._holds]
        for root in pending:
            new = self._holds[root] - found
            found |= new
            if self._given_up and OUTSIDE not in found and not self._given_up.isdisjoint(new):
                new.add(OUTSIDE)
                found.add(OUTSIDE)
            pending.extend(held for held in new if held in self._holds)
        return found

    # The analysis. One sweep in program order is enough, unless a loop or a store feeds something back.

    def _refer(self, value: Value, roots: Iterable[Root]) -> None:
        if is_immutable(value.type):
            self._roots[value] = _NONE
            return
        old = self._roots.get(value)
        new = frozenset(roots) if old is None else old.union(roots)
        if len(new) > _MOST_ROOTS and not new <= self._given_up:
            self._given_up |= new
            self._unsettled = True
        if self._given_up and not self._given_up.isdisjoint(new):
            self._hold(_CALLERS, {held for root in new for held in self._holds.get(root, ())} - self._given_up)
            new = (new - self._given_up) | _CALLERS
        self._roots[value] = new
        if old is not None and new != old:
            self._unsettled = True

    def _hold(self, containers: Iterable[Root], held: set[Root], *, fresh: bool = False) -> None:
        if not held:
            return
        for root in containers:
            root = OUTSIDE if root in self._given_up else root
            new = held - self._given_up if root is OUTSIDE else held
            if not self._holds_nothing(root) and not new <= self._holds.setdefault(root, set()):
                self._holds[root] |= new
                self._unsettled = self._unsettled or self._again or not fresh
                if root is OUTSIDE and len(self._holds[root]) > _MOST_ROOTS:
                    self._given_up |= self._holds.pop(root) - _CALLERS
                    self._unsettled = True

    def _write(self, node: Node, roots: Iterable[Root]) -> None:
        self._writes.setdefault(node, set()).update(roots)
        self.written.update(roots)

    def _reach_all(self, values: Iterable[Value]) -> set[Root]:
        return {root for value in values for root in self.reach(value)}

    def _contents(self, value: Value) -> set[Root]:
        if self._holds_nothing(value):
            return set()
        roots = self.roots(value)
        return self._closure(held for root in roots for held in self._holds.get(root, ())) | (roots & _CALLERS)

    def _visit_block(self, block: Block) -> None:
        for node in block:
            self._visit(node)

    def _visit(self, node: Node) -> None:
        if node.op in CONSTANT_OPS:
            self._refer(node.outputs[0], _NONE if _is_inert(node.attrs["value"]) else node.outputs)
        elif node.op == "capture":
            self._refer(node.outputs[0], _CALLERS)
        elif node.op in ("if", "loop", "fork"):
            self._visit_control(node)
        elif node.op == "call":
            self._visit_call(node)
        else:
            self._visit_op(node)

    def _visit_control(self, node: Node) -> None:
        body = node.blocks[0]
        if node.op == "if":
            for block in node.blocks:
                self._visit_block(block)
            for output, *results in zip(node.outputs, body.outputs, node.blocks[1].outputs, strict=True):
                self._refer(output, self.roots(results[0]) | self.roots(results[1]))
        elif node.op == "fork":
            for parameter, argument in zip(body.inputs, node.inputs, strict=True):
                self._refer(parameter, self.roots(argument))
            self._visit_block(body)
            self._refer(node.output, node.outputs)
            self._hold(node.outputs, set(self.roots(body.outputs[0])), fresh=True)
        else:
            self._refer(body.inputs[0], self.reach(node.inputs[0]) or body.inputs[:1])
            for parameter, first in zip(body.inputs[1:], node.inputs[2:], strict=True):
                self._refer(parameter, self.roots(first))
            self._visit_block(body)
            for parameter, result, output in zip(body.inputs[1:], body.outputs[1:], node.outputs, strict=True):
                self._refer(parameter, self.roots(result))
                self._refer(output, self.roots(parameter))

    def _visit_call(self, node: Node) -> None:
        _, writes, shares = _summary(node.attrs["callee"])
        shares = shares or writes
        reached = self._reach_all(node.inputs) | self._closure(_CALLERS)
        if writes:
            self._write(node, reached)
            self._hold(reached, reached | {*node.outputs})
        for output in node.outputs:
            self._refer(output, {*node.outputs, *(reached if shares else ())})
        self._hold(node.outputs, {*node.outputs, *(reached if shares else ())}, fresh=True)

    def _visit_op(self, node: Node) -> None:
        alias, inputs = alias_of(node), node.inputs
        for block in node.blocks:  # the subgraphs of an imported op
            for parameter in block.inputs:
                self._refer(parameter, self._reach_all(inputs))
            self._visit_block(block)
            alias, inputs = Alias.ANY_VIEW, [*inputs, *block.outputs]
        is_identity = node.op in ("is", "is_not") and not any(value.is_constant for value in inputs)
        if (
            is_identity
            or has_trait(node, Trait.SEES_STORAGE)
            or (node.op == "getattr" and node.attrs.get("name") in _OF_STORAGE)
        ):
            self._compared.update(inputs)  # identity is as visible as a result
        if alias is Alias.UNKNOWN:
            reached = self._reach_all(inputs) - _CALLERS
            self._unsettled = self._unsettled or not reached <= self._given_up
            self._given_up |= reached
            self._write(node, _CALLERS)
            for output in node.outputs:
                self._refer(output, _CALLERS)
            return
        shared: frozenset[Root] | set[Root] = _NONE
        held: set[Root] = set()
        if alias is Alias.COPY and node.attrs.get(VARIANT) != "numpy":
            held = {root for value in inputs for root in self._contents(value)}
        elif alias is Alias.CONTAINER:
            held = {root for value in inputs for root in self.roots(value)}
        elif alias is Alias.ANY_VIEW:
            shared = self._reach_all(inputs)
        elif inputs and alias in (Alias.VIEW, Alias.UPDATE):
            shared = self.roots(inputs[0])
        elif inputs and node.outputs and alias in (Alias.ITEM, Alias.WRITE):
            shared = self.reach(inputs[0])
        if self._has_object_arrays and alias is not Alias.METADATA and any(map(_may_be_of_objects, node.outputs)):
            # Such a result may hold the operands, or be one of the objects in them, as that of `take` is.
            held = self._reach_all(inputs)
            shared = shared | {*node.outputs} | {root for value in inputs for root in self._contents(value)}
        if alias in (Alias.UPDATE, Alias.WRITE):
            self._write(node, self.roots(inputs[0]))
            if not self._holds_nothing(inputs[0]):
                stored = {root for value in inputs[1:] for root in self.roots(value)}
                self._hold(self.roots(inputs[0]) or node.outputs, stored)
                shared = shared | stored if alias is Alias.WRITE else shared
        if "out" in node.keywords:
            shared = self.reach(node.named_inputs["out"]) | (shared or set(node.outputs))
            self._write(node, shared)
        for output in node.outputs:
            # A result that may be a view takes no root of its own: a copy then counts as a part of its source.
            self._refer(output, _NONE if alias is Alias.METADATA else shared or (output,))
        self._hold(node.outputs, held, fresh=True)


def _is_inert(constant: Any) -> bool:
    return constant is UNDEFINED or is_literal(constant)


def _is_of_objects(value: Value) -> bool:
    """Whether a value is known to be an array of Python objects, or was asked to be one."""
    if value.dtype is not None:
        return value.dtype.hasobject
    asked = value.node.attrs.get("dtype") if value.node is not None else None
    return asked is not None and str(asked) in ("O", "object")


def _may_be_of_objects(value: Value) -> bool:
    return value.dtype is None or value.dtype.hasobject
