"""A value of one side and its partner in the other, and the nodes that leave numbers as they are."""

from __future__ import annotations

import enum
from typing import Any, NamedTuple

from jitscope.base.dtypes import is_float
from jitscope.checks.matching.forms import Form
from jitscope.checks.matching.values import Entry, RunValues
from jitscope.ir.graph import Node, Value
from jitscope.numerics.rounding import format_of
from jitscope.ops.record import OPAQUE, Alias, Trait, has_trait, record


class Basis(enum.Enum):
    """Why two values are taken for each other."""

    PORT = "both are the same input or result"
    NAME = "a dump names the value or its module"
    HINT = "the diff or their modules say so"
    NUMBERS = "each looks more like the other than like any third"
    COPY = "the second is a cast or a quantized form of the first's partner"


class Pair(NamedTuple):
    old: Value
    new: Value
    entries: tuple[Entry, Entry]
    basis: Basis
    form: Form = Form()

    @property
    def values(self) -> tuple[Value, Value]:
        return self.old, self.new

    def read(self) -> Any:
        """What the second side holds, in the layout of the first."""
        return self.form.read(self.entries[1].load())


def passes_on(node: Node, values: RunValues) -> bool:
    """Whether a node gave just the numbers of its first operand, as a view, a cast or an idle dropout does."""
    if not node.inputs or not node.outputs:
        return False
    given, made, op = values.entry(node.inputs[0]), values.entry(node.outputs[0]), record(node)
    is_view = op.family == "shape" and op.alias in (Alias.VIEW, Alias.ITEM)
    if given is None or made is None:  # a weight in another form is not kept
        return (is_view and not has_trait(node, Trait.LIMITS)) or has_trait(node, Trait.CAST)
    if given.dtype is None or made.dtype is None or given.size != made.size:
        return False
    if is_view or has_trait(node, Trait.CAST):
        return is_float(given.dtype) == is_float(made.dtype) and (made.dtype != bool or given.dtype == bool)
    may_copy = op.alias is Alias.VIEW or (op.family in ("creation", "shape") and len(node.inputs) == 1)
    return (
        may_copy
        and made.dtype.kind != "c"
        and format_of(made.dtype) is not None
        and bool((given.sketch == made.sketch).all())
    )


class Roots(dict[Value, Value]):
    """For each value, the earliest one that holds the same numbers, in whatever order and dtype."""

    def __init__(self, values: RunValues) -> None:
        super().__init__()
        for node in values.side.graph.body:
            if values.side.has_graph and passes_on(node, values):
                self[node.outputs[0]] = self[node.inputs[0]]

    def __missing__(self, value: Value) -> Value:
        return value

    def moves_only(self, node: Node) -> bool:
        """Whether a node computes no number: it passes all on, or picks some."""
        if node.outputs and node.outputs[0] in self:
            return True
        op = record(node)
        picks = any(op.takes_indices(node, slot) for slot in range(len(node.inputs)))
        return op.family in ("shape", "python") and not picks and op is not OPAQUE
