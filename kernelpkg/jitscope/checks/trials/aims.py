"""Trials that aim at what the diff says has changed, where random and edge values would miss it.

- A changed row of a table is reached by an index of that row.
- A branch behind `rate == 16000`, or a limit of 6, is reached by inputs at that number and on both sides of it.
- A cast to int32 is reached by integers at the end of its range.
- A cut at 8, or a changed row of a table of positions, is reached by inputs that are longer than that.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from jitscope.base.dtypes import is_float
from jitscope.checks.matching.sides import Sides
from jitscope.checks.trials.generate import Slot, Trial
from jitscope.diffing.changes import Change
from jitscope.ir.graph import SOURCE_OPS, Node, Value
from jitscope.numerics.error import as_doubles
from jitscope.numerics.rounding import is_converted
from jitscope.numerics.tolerance import has_numbers
from jitscope.ops.record import Trait, has_trait, record

_MOST = 12  # trials of each kind
_TO_THE_END = 1 << 30  # exporters write a number above this for a slice that has no end
_STANDS_OUT = 10


class Aims:
    def __init__(self, sides: Sides) -> None:
        self._sides, ports, a, b = sides, sides.ports, sides.a.graph, sides.b.graph
        self._changes = [] if sides.diff is None else sides.diff.changes
        self._inputs = {value: at for at, value in enumerate(a.inputs)} | {
            b.inputs[j]: i for i, j in ports.inputs.items()
        }

    @functools.cached_property
    def _shapes(self) -> set[Node]:
        return self._sides.a.shape_nodes | self._sides.b.shape_nodes

    def _change_of(self, node: Node) -> Change | None:
        return None if self._sides.diff is None else self._sides.diff.change_of(node)

    @functools.cached_property
    def _other_constants(self) -> dict[Value, Value]:
        """The paired constants that hold other numbers, and not only the same in another dtype."""
        pairs = {} if self._sides.diff is None else self._sides.diff.values
        changed = (
            (x, y) for x, y in pairs.items() if x.is_constant and y.is_constant and x.node and self._change_of(x.node)
        )
        return {old: new for old, new in changed if not is_converted(old.constant, new.constant)}

    @property
    def altered(self) -> list[Change]:
        """The changes of a constant's numbers, and those of a real number among a node's attributes."""
        found = {
            self._change_of(value.node) for value in self._other_constants if value.node and has_numbers(value.constant)
        }
        if self._sides.diff is not None:
            for old, new in self._sides.diff.nodes.items():
                if old.op not in SOURCE_OPS and any(
                    isinstance(x, float) and new.attrs.get(name) != x for name, x in old.attrs.items()
                ):
                    found.add(self._change_of(old))
        return [change for change in self._changes if change in found and change.kind == "modified"]

    @functools.cached_property
    def rows(self) -> dict[Value, np.ndarray]:
        """For each table of either graph of which only some rows have changed much: those rows, the worst first."""
        found = {}
        for old, new in self._other_constants.items():
            is_picked = any(_picks_from(user, slot) for value in (old, new) for user, slot in value.uses)
            is_stack = np.ndim(old.constant) == 3 and not self._sides.ports.are_unlike  # such as of experts
            if (is_picked or is_stack) and (rows := _changed_rows(old.constant, new.constant)) is not None:
                found[old] = found[new] = rows
        tables = [
            [x for change in self._changes for node in getattr(change, side) for x in node.outputs if x.is_constant]
            for side in ("before", "after")
        ]
        quantized = [x for x in tables[1] if x.dtype is not None and x.dtype.name in ("int8", "uint8")]
        if not quantized:
            return found
        for old in tables[0]:
            if old.dtype is not None and is_float(old.dtype) and any(_picks_from(*use) for use in old.uses):
                for new in (each for each in quantized if each.shape == old.shape):
                    if (rows := _changed_quantized_rows(old.constant, new.constant)) is not None:
                        found[old] = found[new] = rows
        return found

    def trials(self, base: Trial, slots: Sequence[Slot], conditions: Sequence[Value]) -> Iterator[Trial]:
        """Trials with the shapes of `base`. `conditions` are those that have kept a change from being reached."""
        for at, slot in enumerate(slots):
            data = base.values[at]
            tables = {id(rows): rows for table, rows in self.rows.items() if len(table.constant) in slot.role.bounds}
            if isinstance(data, np.ndarray) and data.size:
                for rows in tables.values():
                    for start in range(0, min(len(rows), _MOST * data.size), data.size):
                        indices = np.resize(rows[start : start + data.size], data.shape).astype(data.dtype)
                        yield _with(base, {at: indices}, "the indices of changed rows", slot.name)
        for limit in self._integer_limits():
            large = {
                at: np.full_like(data, limit)
                for at, (slot, data) in enumerate(zip(slots, base.values, strict=True))
                if slot.role.kind == "data" and isinstance(data, np.ndarray) and data.dtype.kind in "iu"
                if np.iinfo(data.dtype).max >= limit and self._second_holds(at, limit)
            }
            if large:
                yield _with(base, large, f"the integer {limit:,}", "")
        guards = self._guards(conditions)
        changed = [node for change in self._changes if not change.quiet for node in _with_readers(change)]
        marks = [mark for node in (*guards, *changed) for mark in self._marks(node, is_guard=node in guards)]
        marks = [(at, number) for at, number in dict.fromkeys(marks) if slots[at].role.kind not in ("index", "mask")]
        for at, number in marks[:_MOST]:
            for value in _around(number, base.values[at]):
                yield _with(base, {at: value}, f"the value {np.asarray(value).flat[0]}", slots[at].name)
        if len(together := dict(marks[::-1])) < 2:
            return
        for side in range(3):  # for conditions inside conditions
            around = {at: _around(number, base.values[at]) for at, number in together.items()}
            yield _with(
                base, {at: each[side] for at, each in around.items() if each}, "the values that branches test", ""
            )

    def _integer_limits(self) -> list[int]:
        """For each narrower integer that the second graph casts data to, its largest number and the next."""
        nodes = (node for change in self._changes for node in change.after if has_trait(node, Trait.CAST))
        casts = [(x.inputs[0].dtype, x.outputs[0].dtype) for x in nodes if x not in self._shapes]
        narrow = {
            new
            for old, new in casts
            if new is not None
            and new.kind in "iu"
            and (old is None or (old.kind in "iu" and old.itemsize > new.itemsize))
        }
        return (
            []
            if self._sides.ports.are_unlike
            else sorted(int(np.iinfo(x).max) + more for x in narrow if x.itemsize < 8 for more in (0, 1))
        )

    def _second_holds(self, at: int, number: int) -> bool:
        """Whether the second graph's input has a dtype that holds a number."""
        ports = self._sides.ports
        dtype = ports.b.inputs[ports.inputs[at]].dtype if at in ports.inputs else None
        return dtype is None or dtype.kind not in "iu" or np.iinfo(dtype).max >= number

    def lengths(self, conditions: Sequence[Value]) -> dict[int, Change | None]:
        """The lengths of inputs that would reach a cut or a row, the longest first, each with its change."""
        found: dict[int, Change | None] = {}
        for node in self._guards(conditions):
            if node in self._shapes:
                numbers = [number for value in node.inputs for number in _whole_numbers(value)]
                found.update((number + more, None) for number in numbers for more in (0, 1))
        for table, rows in self.rows.items():
            if table.node is not None and not any(self._reads_input(user) for user in table.users()):
                found[int(rows.max()) + 1] = self._change_of(table.node)
        for change in self._changes:
            if change.quiet or change.kind == "fused":
                continue
            for node in _with_readers(change):
                if has_trait(node, Trait.LIMITS) and (record(node).family == "shape" or node in self._shapes):
                    numbers = [x for value in (*node.inputs[1:], *node.attrs.values()) for x in _whole_numbers(value)]
                    found.update((number + 1, change) for number in numbers if number > 3)
        return {length: found[length] for length in sorted(found, reverse=True) if 0 < length < _TO_THE_END}

    def _reads_input(self, node: Node) -> bool:
        return any(self._input_behind(value) is not None for value in node.inputs)

    def _guards(self, conditions: Sequence[Value]) -> dict[Node, None]:
        """The few nodes from which some conditions are computed."""
        found: dict[Node, None] = {}
        pending = [(value, 0) for value in conditions]
        for value, depth in pending:
            if value.node is not None and value.node not in found and depth < 6:
                found[value.node] = None
                pending += [(each, depth + 1) for each in value.node.inputs]
        return found

    def _marks(self, node: Node, *, is_guard: bool) -> Iterator[tuple[int, Any]]:
        """The numbers that a node holds an input against, each with the position of that input."""
        compares = any(value.dtype == bool for value in node.outputs) or has_trait(node, Trait.LIMITS)
        if is_guard or (compares and record(node).family == "elementwise"):
            positions = {at for value in node.inputs if (at := self._input_behind(value)) is not None}
            numbers = (x.constant for x in map(_source_of, node.inputs) if x.is_constant and has_numbers(x.constant))
            scalars = [np.asarray(x).item() for x in numbers if np.size(x) == 1 and np.isrealobj(x)]
            yield from ((at, number) for at in positions for number in scalars if np.isfinite(number))

    def _input_behind(self, value: Value) -> int | None:
        return self._inputs.get(_source_of(value))


def _source_of(value: Value) -> Value:
    """The value whose numbers this one holds: before any casts, moves of its elements, or the pick of an extreme."""
    while (node := value.node) is not None and node.inputs and not record(node).reads_shape:
        if (
            record(node).family not in ("shape", "reduction")
            and not has_trait(node, Trait.CAST)
            and node.op != "method.item"
        ):
            break
        value = node.inputs[0]
    return value


def _with_readers(change: Change) -> list[Node]:
    """The nodes of a change that compute, and those that read its constants."""
    nodes = change.before + change.after
    readers = [user for node in nodes if node.op in SOURCE_OPS for user in node.output.users()]
    return [node for node in dict.fromkeys(nodes + readers) if node.op not in SOURCE_OPS]


def _whole_numbers(item: Any) -> list[int]:
    """The sizes of the few integers in a constant operand or in an attribute."""
    if isinstance(item, Value):
        source = _source_of(item)
        return _whole_numbers(source.constant) if source.is_constant else []
    if isinstance(item, slice | tuple):
        parts = (item.start, item.stop) if isinstance(item, slice) else item
        return [number for part in parts for number in _whole_numbers(part)]
    is_few = has_numbers(item) and np.asarray(item).dtype.kind in "iu" and np.size(item) <= 8
    return [abs(int(number)) for number in np.ravel(item)] if is_few else []


def _picks_from(user: Node, slot: int) -> bool:
    op = record(user)
    takes_indices = any(op.takes_indices(user, other) for other in range(len(user.inputs)) if other != slot)
    return takes_indices or (slot == 0 and op.family == "shape" and has_trait(user, Trait.LIMITS))


def _changed_rows(old: Any, new: Any) -> np.ndarray | None:
    """None if there are none, or if all rows have changed alike, as a conversion does: then any row will show it."""
    if not (isinstance(old, np.ndarray) and has_numbers(old) and has_numbers(new)) or old.shape != new.shape:
        return None
    old, new = np.squeeze(old), np.squeeze(new)
    if not old.ndim or not old.size:
        return None
    errors = np.empty(len(old))
    for start in range(0, len(old), 1024):  # in parts, since a table in doubles could fill the memory
        x, y = (as_doubles(each[start : start + 1024]).reshape(-1, old[0].size) for each in (old, new))
        with np.errstate(all="ignore"):
            distance = np.where((x == y) | (np.isnan(x) & np.isnan(y)), 0, np.abs(x - y)).max(axis=1)
            errors[start : start + 1024] = np.nan_to_num(
                np.where(distance == 0, 0, distance / np.abs(x).max(axis=1)), nan=np.inf
            )
    floor = _STANDS_OUT * float(np.median(errors))
    if old.dtype != new.dtype and is_float(old.dtype):
        floor = max(floor, 1e-2)
    rows = np.flatnonzero(errors > floor)
    return rows[np.argsort(-errors[rows], kind="stable")] if rows.size else None


def _changed_quantized_rows(old: np.ndarray, new: np.ndarray) -> np.ndarray | None:
    """The rows that are off by more than rounding, if most rows of `new` are those of `old` under one scale."""
    if old.ndim < 2 or not old.size:
        return None
    x, q = (each.reshape(len(each), -1) for each in (old, new))
    sample = slice(None, None, len(x) // 256 + 1)
    with np.errstate(all="ignore"):
        scale = np.nanmedian(np.nan_to_num(x[sample].std(axis=1) / q[sample].std(axis=1), posinf=0))
        shift = np.median(x[sample] - scale * q[sample])
        parts = (slice(start, start + 1024) for start in range(0, len(x), 1024))
        steps = np.concatenate([np.abs((x[part] - shift) / scale - q[part]).max(axis=1) for part in parts])
    rows = np.flatnonzero(steps > 3)
    return rows[np.argsort(-steps[rows], kind="stable")] if 0 < len(rows) <= len(x) // 2 else None


def _around(number: Any, like: Any) -> list[Any]:
    """Inputs in the form of `like`, at a number, just above it and just below it."""
    if not has_numbers(like) or not np.size(like):
        return []
    base = np.asarray(like)
    step = max(abs(number) / 8, 0.125) if is_float(base.dtype) else 1
    with np.errstate(all="ignore"):
        made = [np.full(base.shape, np.asarray(x).astype(base.dtype)) for x in (number, number + step, number - step)]
    return [x if isinstance(like, np.ndarray) else x[()] if isinstance(like, np.generic) else x.item() for x in made]


def _with(base: Trial, values: dict[int, Any], label: str, of: str) -> Trial:
    return Trial(label, [values.get(at, value) for at, value in enumerate(base.values)], of, "aimed")
