"""Follows each NaN and infinity through a run, from the node or the input at which it began.

Each element that is not finite carries the number of its origin. So one that is absorbed or dropped on the way, as a
mask's -inf is by a softmax, is never blamed.
"""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from jitscope.analysis.aliases import alias_of
from jitscope.base.dtypes import is_float, widened
from jitscope.base.progress import Progress
from jitscope.base.trees import map_leaves
from jitscope.devices.copies import arrays_in, has_nonfinite, snapshot
from jitscope.ir.graph import Node, Value
from jitscope.numerics.tolerance import has_result
from jitscope.ops.record import Alias, Effect, Kernel, Trait, has_trait, record
from jitscope.runtime.program.instructions import Instruction
from jitscope.runtimes.simple import SimpleRun, SimpleSession

_NAN, _PLUS, _MINUS = 1, 2, 3
WORDS = {_NAN: "NaN", _PLUS: "inf", _MINUS: "-inf"}


_ONLY_HANDING_ON = (Alias.METADATA, Alias.ITEM, Alias.UPDATE, Alias.WRITE)  # on a list, these make no array
_PROBES = 8  # the most origins that are told apart through one product


def resolved(value: Any) -> Any:
    """A value with the result of each finished future in its place."""
    return map_leaves(value, lambda leaf: resolved(leaf.result()) if has_result(leaf) else leaf)


class Origin(NamedTuple):
    """A node that made elements of one kind, or the first to read them from their `holder`: an input or a constant."""

    node: Node | None
    position: int
    kind: int
    holder: str = ""
    was_given: bool = False
    is_overflow: bool = False  # an infinity that stands for a finite number too large for its dtype

    @property
    def is_nan(self) -> bool:
        return self.kind == _NAN

    @property
    def is_meant(self) -> bool:
        """Whether this is an infinity that somebody wrote down, as in a mask."""
        return self.was_given and self.kind != _NAN


class _Taint(NamedTuple):
    """For each element of an array, its kind and the number of its origin, or zeros where it is finite."""

    kinds: np.ndarray
    labels: np.ndarray


def _kinds(item: Any) -> np.ndarray | None:
    if isinstance(item, int) or not is_float((array := np.asarray(item)).dtype):
        return None
    array = widened(array)
    finite = np.isfinite(array)
    if finite.all():
        return None
    return np.select([finite, np.isnan(array), array.real < 0], [0, _NAN, _MINUS], _PLUS).astype(np.int8)


class Tracker:
    """Labels follow the arrays themselves, so they pass through containers, loops and futures at no cost."""

    def __init__(self, session: SimpleSession, inputs: Sequence[Any], progress: Progress) -> None:
        self.origins: list[Origin] = []
        self.execution = SimpleRun(session, inputs, wrap=lambda *what: functools.partial(self._run, *what))
        self._progress, self._total = progress, sum(1 for node in session.graph.nodes() if node.inputs)
        self._labels: dict[int, tuple[Any, np.ndarray]] = {}  # by id, with what keeps the id from being reused
        self._written: list[tuple[np.ndarray, np.ndarray]] = []
        self._known: dict[tuple[Any, ...], int] = {}

    def origins_in(self, result: Any, value: Value) -> list[Origin]:
        taints = filter(None, (self._taint(item, value, None) for item in arrays_in(resolved(result))))
        return [self.origins[label - 1] for taint in taints for label in np.unique(taint.labels) if label]

    def _origin(self, node: Node | None, kind: int, holder: str = "", was_given: bool = False) -> int:
        position = self.execution.run.position if node else 0
        key = (holder, kind) if holder else (node, position, kind)
        if key not in self._known:
            is_overflow = kind != _NAN and not was_given and "divide by zero" not in self.execution.outcome.flags
            self.origins.append(Origin(node, position, kind, holder, was_given, is_overflow))
            self._known[key] = len(self.origins)
        return self._known[key]

    def _remember(self, item: Any, labels: np.ndarray) -> None:
        key = id(item)
        keeper = weakref.ref(item, lambda _: self._labels.pop(key, None)) if isinstance(item, np.ndarray) else item
        self._labels[key] = keeper, labels

    def _taint(self, item: Any, value: Value, reader: Node | None) -> _Taint | None:
        """Elements with no label were written through another view, or else did not come from an op."""
        if (kinds := _kinds(item)) is None:
            return None
        labels = np.where(kinds > 0, self._labels[id(item)][1] if id(item) in self._labels else 0, 0).astype(np.int32)
        for kind in np.unique(kinds[(labels == 0) & (kinds > 0)]).tolist():
            writes = (marks for target, marks in reversed(self._written) if np.may_share_memory(target, item))
            label = next((int(marks.max()) for marks in writes), 0)
            labels[(labels == 0) & (kinds == kind)] = label or self._origin(
                reader, kind, self._holder(item, value), True
            )
        return _Taint(kinds, labels)

    def _holder(self, item: Any, value: Value) -> str:
        for port, given in zip(self.execution.session.graph.inputs, self.execution.outcome.inputs, strict=True):
            if any(item is each for each in arrays_in(given)):
                return f"the input {port.name!r}"
        return f"the {'constant' if value.is_constant else 'value'} {value.name!r}"

    def _run(self, instruction: Instruction, kernel: Kernel, *args: Any) -> Any:
        node, lowered = instruction.node, instruction.lowered
        if args and isinstance(args[0], list | dict) and alias_of(lowered) in _ONLY_HANDING_ON:
            return kernel(*args)
        if self.execution.run.position % 64 == 1:
            self._progress("Running", min(self.execution.run.position, self._total), self._total)
        targets = self.execution.session.program.aliases.writes(lowered) and [
            x for x in args if isinstance(x, np.ndarray)
        ]

        def read() -> dict[int, _Taint]:
            items = ((item, value) for arg, value in zip(args, lowered.inputs, strict=True) for item in arrays_in(arg))
            return {id(item): taint for item, value in items if (taint := self._taint(item, value, node))}

        taints = read() if targets else None  # what it overwrites cannot be read afterwards
        self.execution.outcome.flags.clear()
        result = kernel(*args)
        for target in targets or ():
            if (kinds := _kinds(target)) is not None and taints is not None:
                was = taints.get(id(target))
                if was is None or not np.array_equal(was.kinds, kinds):
                    others = {key: taint for key, taint in taints.items() if taint is not was}
                    elementwise = record(lowered).family == "elementwise"
                    labels = self._derive(instruction, kinds, list((taints if elementwise else others).values()))
                    labels = labels if was is None else np.where(was.kinds == kinds, was.labels, labels)
                    self._remember(target, labels)
                    self._written = [*(each for each in self._written if each[0] is not target), (target, labels)]
        given = {id(item) for item in arrays_in(args)}
        for at, item in enumerate(arrays_in(result)):
            if id(item) not in given and (kinds := _kinds(item)) is not None:
                taints = read() if taints is None else taints
                moved = self._moved(instruction, kernel, args, taints, kinds, at)
                moved = (
                    self._probed(instruction, kernel, args, taints, kinds, at)
                    if moved is None and not targets
                    else moved
                )
                self._remember(
                    item, self._derive(instruction, kinds, list(taints.values())) if moved is None else moved
                )
        return result

    def _moved(
        self, instruction: Instruction, kernel: Kernel, args: Any, taints: dict[int, _Taint], kinds: np.ndarray, at: int
    ) -> np.ndarray | None:
        """For an op that only moves or picks elements, what it does to their labels."""
        lowered = instruction.lowered
        picks = record(lowered).family == "shape" or has_trait(lowered, Trait.SELECTS)
        if not picks or "out" in lowered.keywords or len(self.origins) < 2:
            return None

        def as_labels(array: np.ndarray) -> np.ndarray:
            if not is_float(array.dtype):
                return array
            return (
                taints[id(array)].labels.astype(np.float32)
                if id(array) in taints
                else np.zeros(array.shape, np.float32)
            )

        with contextlib.suppress(Exception):  # an op that cannot take labels is treated as any other
            labels = np.asarray(list(arrays_in(kernel(*snapshot(args, as_labels))))[at])
            if labels.shape == kinds.shape and np.isin(labels[kinds > 0], range(1, len(self.origins) + 1)).all():
                return np.where(kinds > 0, labels, 0).astype(np.int32)
        return None

    def _probed(
        self, instruction: Instruction, kernel: Kernel, args: Any, taints: dict[int, _Taint], kinds: np.ndarray, at: int
    ) -> np.ndarray | None:
        """For a product or a reduction, which origin reaches which element: the op is run with one origin at a time."""
        op = record(instruction.lowered)
        present = sorted({int(label) for taint in taints.values() for label in np.unique(taint.labels) if label})
        if (
            op.family not in ("linear", "nn", "reduction")
            or op.effect is not Effect.NONE
            or not 0 < len(present) <= _PROBES
        ):
            return None

        def reached_by(label: int) -> np.ndarray:
            def only(array: np.ndarray) -> np.ndarray:
                labels = taints[id(array)].labels if id(array) in taints else None
                return (
                    array
                    if labels is None
                    else np.where((labels > 0) & (labels != label), 1, array).astype(array.dtype)
                )

            with np.errstate(all="ignore"):
                found = _kinds(list(arrays_in(kernel(*snapshot(args, only))))[at])
            return np.zeros(kinds.shape, bool) if found is None else (found > 0) & (kinds > 0)

        labels, own = np.zeros(kinds.shape, np.int32), reached_by(0)
        for label in sorted(present, key=lambda label: self.origins[label - 1].is_meant):
            mine = [
                _Taint(np.where(x.labels == label, x.kinds, 0), np.where(x.labels == label, label, 0))
                for x in taints.values()
            ]
            reached = reached_by(label) & ~own & (labels == 0)
            labels += self._derive(instruction, np.where(reached, kinds, 0), mine)
        labels += self._derive(instruction, np.where(own, kinds, 0), [])
        return labels + self._derive(instruction, np.where(labels == 0, kinds, 0), list(taints.values()))

    def _derive(self, instruction: Instruction, kinds: np.ndarray, taints: list[_Taint]) -> np.ndarray:
        """An element takes the origin of an operand of its kind, or else of an infinite one, or else begins here.

        A NaN does not take that of an infinity that was meant: the op that could not absorb it is to blame.
        """
        elementwise = record(instruction.lowered).family == "elementwise"
        meant = np.array([False, *(origin.is_meant for origin in self.origins)])
        labels = np.zeros(kinds.shape, np.int32)
        for kind in np.unique(kinds[kinds > 0]).tolist():
            for source in dict.fromkeys((kind, _PLUS, _MINUS)):
                for taint in sorted(taints, key=lambda taint: (meant[taint.labels.max()], taint.labels.max())):
                    usable = (taint.kinds == source) & ~(meant[taint.labels] & (kind == _NAN))
                    offered = np.where(usable, taint.labels, 0)
                    if not (elementwise and _fits(offered.shape, kinds.shape)):
                        offered = offered[usable].min() if usable.any() else offered.max()
                    labels = np.where((kinds == kind) & (labels == 0), offered, labels)
            if (fresh := (kinds == kind) & (labels == 0)).any():
                spelt_out = has_nonfinite(list(instruction.lowered.attrs.values()))
                labels = np.where(fresh, self._origin(instruction.node, kind, was_given=spelt_out), labels)
        return labels.astype(np.int32)


def _fits(shape: tuple[int, ...], target: tuple[int, ...]) -> bool:
    return len(shape) <= len(target) and all(x in (1, y) for x, y in zip(shape[::-1], target[::-1], strict=False))
