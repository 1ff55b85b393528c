"""Values that some other runtime gave for one set of inputs, standing in for that runtime."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jitscope.base.dtypes import is_float
from jitscope.base.files import read_arrays
from jitscope.base.words import plural
from jitscope.devices.cpu import CPU
from jitscope.devices.transfers import adopt, transfer
from jitscope.errors import ArgumentError, suggest
from jitscope.ir.builder import clone
from jitscope.ir.graph import SOURCE_OPS, Graph, Value
from jitscope.outside.runtime import Runtime


def is_dump(source: Any) -> bool:
    return isinstance(source, Mapping) or (
        isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(".npz")
    )


class Dump(Runtime):
    """`reference` is the graph whose names the dump has, cut to the outputs that the dump holds."""

    name = "the dump's runtime"
    takes_other_inputs = False

    def __init__(self, source: Any, graph: Graph) -> None:
        given = source if isinstance(source, Mapping) else read_arrays(source)
        known = {value.name: value for value in graph.values()}
        self._values = {name: _fitted(item, known[name]) for name, item in given.items() if name in known}
        computed = [
            x for node in graph.body if node.op not in SOURCE_OPS for x in node.outputs if x.name in self._values
        ]
        unknown = [str(name) for name in given if name not in known]
        if not computed:
            hint = f" It has {unknown[0]!r}.{suggest(unknown[0], known)}" if unknown else ""
            named = ", ".join(repr(value.name) for value in graph.outputs[:5])
            raise ArgumentError(
                f"The dump has none of the values of {graph.name}, by name.{hint} Its outputs are {named}."
            )
        outputs = [value for value in graph.outputs if value.name in self._values]
        self._remarks = [
            f"The dump has {plural(len(unknown), 'name')} that the graph lacks, such as {x!r}." for x in unknown[:1]
        ]
        self.reference = graph
        if absent := [value.name for value in graph.outputs if value not in outputs]:
            last = [value.name for value in _last(computed) if value not in outputs]
            instead = f" Its last values were compared in its place, such as {last[-1]!r}." if last else ""
            self._remarks.insert(0, f"The dump lacks the output {absent[0]!r}.{instead}")
            self.reference = clone(graph)
            copies = {value.name: value for value in self.reference.values()}
            self.reference.body.end.set_inputs([copies[name] for name in (*(x.name for x in outputs), *last)])
        self.graph = clone(self.reference)

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        for value, item in zip(self.graph.inputs, inputs, strict=True):
            held = self._values.get(value.name)
            if held is not None and (held.shape != np.shape(item) or not _are_close(held, item)):
                raise ArgumentError(f"The dump was made with another {value.name!r} than the one in `inputs`.")
        return [_as_declared(self._values[value.name], value) for value in self.graph.outputs]

    def values(self, inputs: Sequence[Any], names: Sequence[str]) -> Mapping[str, Any]:
        return self._values

    def dtypes(self) -> dict[np.dtype, str]:
        return {item.dtype: name for name, item in reversed(self._values.items())}

    def remarks(self) -> list[str]:
        return self._remarks


def _are_close(held: np.ndarray, item: Any) -> bool:
    with np.errstate(all="ignore"):
        return np.array_equal(held, np.asarray(item).astype(held.dtype), equal_nan=held.dtype.kind == "f")


def _fitted(item: Any, value: Value) -> np.ndarray:
    """Runtimes dump a value flat, or without its batch of 1."""
    array, shape = np.asarray(transfer(adopt(item), CPU)), value.shape
    if shape is None or array.ndim == len(shape):
        return array
    sizes = [size if isinstance(size, int) else -1 for size in shape]
    rest = int(np.prod([size for size in sizes if size >= 0]))
    fits = (array.size == rest) if -1 not in sizes else (sizes.count(-1) == 1 and rest and array.size % rest == 0)
    keeps_order = array.ndim == 1 or [x for x in array.shape if x != 1] == [x for x in sizes if abs(x) != 1]
    return array.reshape(sizes) if fits and keeps_order else array


def _as_declared(item: np.ndarray, value: Value) -> np.ndarray:
    """The dtype in which a dump stores its floats is no result of the model's."""
    both_float = value.dtype is not None and is_float(value.dtype) and is_float(item.dtype)
    return item.astype(value.dtype, copy=False) if both_float else item


def _last(values: Sequence[Value]) -> list[Value]:
    """Those from which none of the others is computed."""
    behind: set[Value] = set()
    pending = [x for value in values if value.node for x in value.node.inputs]
    for value in pending:
        if value not in behind:
            behind.add(value)
            pending += value.node.inputs if value.node else ()
    return [value for value in values if value not in behind]
