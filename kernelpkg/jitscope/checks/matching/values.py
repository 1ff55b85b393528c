"""The values inside one run, kept for comparing with those of another."""

from __future__ import annotations

import concurrent.futures
import contextlib
import functools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from jitscope.analysis.inference import infer_types
from jitscope.base.process import release_freed_memory
from jitscope.checks.matching.side import Side
from jitscope.devices.copies import snapshot
from jitscope.errors import CannotRun, Error
from jitscope.ir.builder import clone
from jitscope.ir.graph import SOURCE_OPS, Block, Graph, Node, Value
from jitscope.ir.types import type_of
from jitscope.numerics.sketches import sketch
from jitscope.numerics.tolerance import has_numbers
from jitscope.runtime.failure import ExecutionError
from jitscope.runtimes.session import Run, Tap
from jitscope.runtimes.simple import step_limit
from jitscope.runtimes.store import Store
from jitscope.stepping.run import TURNS

_WEIGHT = 1 << 16  # elements, from which a weight in another form is computed again and not kept
_GIANT, _TIMES_USUAL = 32 << 20, 8  # a value over both is not kept, such as attention's scores for a long text


class Entry:
    """What a value held at one time. `order` counts the run's entries. `shape` is None for what is no array."""

    __slots__ = ("_sketch", "dtype", "load", "order", "shape")

    def __init__(self, item: Any, load: Callable[[], Any] | None = None, order: int = 0) -> None:
        is_array = isinstance(item, np.ndarray | np.generic)
        self.dtype: np.dtype | None = item.dtype if is_array else None
        self.shape: tuple[int, ...] | None = item.shape if is_array else None
        self.load, self.order = load or (lambda: item), order
        self._sketch: np.ndarray | None = None

    @property
    def size(self) -> int:
        return 0 if self.shape is None else math.prod(self.shape)

    @property
    def sketch(self) -> np.ndarray:
        if self._sketch is None:
            self._sketch = sketch(np.asarray(self.load()))
        return self._sketch


class RunValues:
    """Each value of a graph, with an entry for each time that one run defined it. `run` is how that run ended.

    If the runtime gives no values, they are those of the simple executor, and `is_stand_in` is true.
    """

    def __init__(self, side: Side, inputs: Sequence[Any], limit: int | None = None, *, keeps_all: bool = False) -> None:
        """It runs for up to `limit` ops. Unless it `keeps_all`, it leaves out values far larger than the rest."""
        self.side, self.inputs = side, inputs
        self.is_stand_in = self.is_full = False
        wanted = _wanted(side, inputs, keeps_all)
        self._store, self._count = Store(sum(wanted.values())), 0
        # Another runtime may write where our kernels would have made a copy.
        self._may_change = side.session.is_foreign and side.has_graph and bool(side.aliases.written)
        self._nodes: set[Node | None] = set()
        self._blocks: set[Block | None] = set()
        self._entries = {value: [Entry(item)] for value, item in zip(side.graph.inputs, inputs, strict=True)}
        self._named = {value.name: value for value in side.graph.values()}
        tap = Tap(wanted, self._hear)
        self.run = side.run(inputs, limit, tap)
        if not self._count and side.has_graph and not side.is_simple:
            with contextlib.suppress(CannotRun, ExecutionError):
                self.run = side.simple.run(inputs, tap, step_limit(self.run.steps))
                self.is_stand_in = True
        for value, item in zip(side.graph.outputs, self.run.outputs, strict=False):
            if value not in self._entries and not is_source(value) and not side.writers(value):
                self._entries[value] = [Entry(item, order=self._count + 1)]

    def share_outputs(self, plain: Run) -> None:
        """Keep the outputs of a plain run in place of equal ones, since logits can be as large as the weights."""
        for at, (value, item) in enumerate(zip(self.side.graph.outputs, plain.outputs, strict=False)):
            own = self.run.outputs[at] if at < len(self.run.outputs) else None
            if isinstance(item, np.ndarray) and item.nbytes > _GIANT and np.array_equal(own, item):  # type: ignore[arg-type]
                self.run.outputs[at] = item
                release_freed_memory()
                if (entry := self.entry(value)) is not None and not self.side.writers(value):
                    entry.load = functools.partial(np.asarray, item)

    def _hear(self, name: str, item: Any) -> None:
        value = self._named[name]
        self._blocks.add(value.node.block if value.node else None)
        self._nodes.add(value.node)
        if isinstance(item, concurrent.futures.Future) or len(self._entries.get(value, ())) >= TURNS:
            return
        self._count += 1
        is_written = self._may_change or self.side.is_written(value)
        if not isinstance(item, np.ndarray):
            entry = Entry(snapshot(item) if is_written else item, order=self._count)
        else:
            stays = self._store.has_room(item)
            if (load := self._store.put(item, copy=is_written)) is None:
                self.is_full = True
                return
            entry = Entry(item, load, self._count)
            if not stays and has_numbers(item) and item.dtype.kind != "c":
                entry._sketch = sketch(item)
        self._entries.setdefault(value, []).append(entry)

    def has_run(self, node: Node) -> bool:
        """One that gives no value is taken to have run if its block has."""
        if node in self._nodes or node.outputs:
            return node in self._nodes
        is_silent = not any(x.outputs for x in node.block or () if x.op not in SOURCE_OPS)
        return node.block in self._blocks or (is_silent and node.parent in self._nodes)

    def entries(self, value: Value) -> list[Entry]:
        """A constant has one, and a value that the run did not reach has none."""
        if value not in self._entries and is_source(value):
            self._entries[value] = [Entry(value.constant)]
        return self._entries.get(value, [])

    def order(self, made: Value | Node) -> float:
        """That of a value's first entry. A node has none, so it gets a number between those of the values around it."""
        if isinstance(made, Value):
            return self.entries(made)[0].order
        for distance, earlier in enumerate(_values_before(made), 1):
            if latest := max((x.order for value in earlier for x in self.entries(value)[:1]), default=0):
                return latest + distance / (distance + 1)
        return 0.5

    def entry(self, value: Value) -> Entry | None:
        """That of a value which was defined just once."""
        entries = self.entries(value)
        return entries[0] if len(entries) == 1 else None

    def only(self, value: Value) -> Any:
        """What a value held, if it was defined just once, and else None."""
        entry = self.entry(value)
        return None if entry is None else entry.load()


def is_source(value: Value) -> bool:
    return value.node is not None and value.node.op in SOURCE_OPS


def _values_before(node: Node) -> Iterator[Sequence[Value]]:
    """The results of each earlier node, nearest first, then its block's inputs, and so on outwards."""
    assert node.block is not None
    earlier = node.prev
    while earlier is not node.block.end:
        yield earlier.outputs
        earlier = earlier.prev
    yield node.block.inputs
    if node.parent is not None:
        yield from _values_before(node.parent)


def _wanted(side: Side, inputs: Sequence[Any], keeps_all: bool) -> dict[str, int]:
    """The values to keep, each with its bytes as far as its type tells."""
    typed = {value.name: value for value in _with_sizes(side, inputs).values()}
    counts: dict[Value, int] = {}
    found: dict[str, int] = {}
    for value in side.graph.values():
        node, shape, dtype = value.node, typed[value.name].shape, typed[value.name].dtype
        operands = max((counts.get(each, 0) for each in node.inputs), default=0) if node else 0
        known = math.prod(size for size in shape or () if isinstance(size, int))
        is_known = shape is not None and all(isinstance(size, int) for size in shape)
        counts[value] = known if is_known or node is None else max(known, _data_size(node, side, counts))
        is_weight = node in side.constant_nodes and _WEIGHT <= counts[value] <= operands
        if not is_source(value) and not is_weight and value not in side.graph.inputs:
            found[value.name] = counts[value] * (4 if dtype is None else dtype.itemsize)
    if keeps_all or max(found.values(), default=0) <= _GIANT:
        return found
    most = max(_GIANT, _TIMES_USUAL * float(np.median([size for size in found.values() if size > _GIANT >> 10])))
    return {name: size for name, size in found.items() if size <= most}


def _data_size(node: Node, side: Side, counts: dict[Value, int]) -> int:
    if node in side.shape_nodes:
        return 0
    return max((counts.get(x, 0) for x in node.inputs if x.node not in side.constant_nodes), default=0)


def _with_sizes(side: Side, inputs: Sequence[Any]) -> Graph:
    """The graph with the sizes that its values have on these inputs, if those are open and not small."""
    graph = side.graph
    sizes = (
        zip(x.shape or (), getattr(item, "shape", ()), strict=False)
        for x, item in zip(graph.inputs, inputs, strict=True)
    )
    if max((math.prod(n for dim, n in each if not isinstance(dim, int)) for each in sizes), default=0) <= 64:
        return graph
    graph = clone(graph)
    for value, item in zip(graph.inputs, inputs, strict=True):
        value.type = type_of(item)
    with contextlib.suppress(Error):
        infer_types(graph)
    return graph
