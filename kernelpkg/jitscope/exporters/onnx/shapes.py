"""The table's entries for the ops that make arrays, tell their sizes, or move and pick their elements."""

from __future__ import annotations

import itertools
import operator
from typing import Any

import numpy as np

from jitscope.dialects.onnx.protos import STACK
from jitscope.exporters.onnx.arrays import (
    BOOL,
    INT64,
    Array,
    Emitter,
    Gathered,
    NoForm,
    example,
    is_static,
    promoted,
    static,
)
from jitscope.exporters.onnx.numbers import items_of
from jitscope.exporters.onnx.reductions import along, axes_of, nonzero
from jitscope.exporters.onnx.table import TABLE, call, where, writes

_END = np.iinfo(np.int64).max

TABLE.update(
    {
        "shape": lambda e, a: e.shape(e.array(a)),
        "ndim": lambda e, a: e.array(a).ndim,
        "dtype": lambda e, a: e.array(a).dtype,
        "len": lambda e, x: e.size(x, 0),
        "np.result_type": lambda e, *items: np.result_type(*map(example, items)),
        "np.iscomplexobj": lambda e, x: np.iscomplexobj(example(x)),
        "np.isscalar": lambda e, x: isinstance(x, Array) and x.weak,
        "real": lambda e, x: x,
        "matrix_transpose": lambda e, x: call(e, "swapaxes", x, -1, -2),
        "atleast_1d": lambda e, x: e.unsqueeze(x := e.array(x), range(1 - x.ndim)),
        "atleast_2d": lambda e, x: e.unsqueeze(x := e.array(x), range(2 - x.ndim)),
        "vstack": lambda e, parts: call(e, "concatenate", [call(e, "atleast_2d", x) for x in parts]),
    }
)


@writes("size")
def _size(e: Emitter, a: Array, axis: Any = None) -> Any:
    return call(e, "math.prod", e.shape(a)) if axis is None else e.size(a, axis)


# Making arrays


@writes("array", "asarray", "ascontiguousarray", "copy", "scalar")
def _array(e: Emitter, x: Any, dtype: Any = None, order: Any = None, copy: Any = None, ndmin: int = 0) -> Array:
    made = e.array(_stack(e, x) if _is_gathered(x) else x, None if dtype is None else np.dtype(dtype))
    return e.unsqueeze(Array(made.value, made.constant), range(ndmin - made.ndim) if ndmin else ())


@writes("full")
def full(e: Emitter, shape: Any, fill_value: Any, dtype: Any = None, order: Any = None) -> Array:
    return e.expand(e.array(fill_value, None if dtype is None else np.dtype(dtype)), shape)


@writes("full_like")
def _full_like(e: Emitter, a: Any, fill_value: Any, dtype: Any = None, order: Any = None, shape: Any = None) -> Array:
    x = e.array(a)
    made = full(e, e.shape(x) if shape is None else shape, fill_value, x.dtype if dtype is None else dtype)
    return e.typed(made, made.dtype, x.dims) if shape is None else made


for _name, _fill in (("zeros", 0), ("ones", 1), ("empty", 0)):
    TABLE[_name] = lambda e, shape, dtype=None, order=None, *, _x=_fill: full(e, shape, _x, np.dtype(dtype))
    TABLE[f"{_name}_like"] = lambda e, a, dtype=None, order=None, shape=None, *, _x=_fill: _full_like(
        e, a, _x, dtype, None, shape
    )


@writes("arange")
def arange(e: Emitter, start: Any, stop: Any = None, step: Any = 1, dtype: Any = None) -> Array:
    ends = (0, start, step) if stop is None else (start, stop, 1 if step is None else step)
    if is_static(ends):
        return Array(constant=np.arange(*static(ends), dtype=dtype))
    wide = np.dtype(np.float64) if promoted(*ends).kind == "f" else INT64
    made = e.typed(e.op("Range", *(e.array(each, wide) for each in ends)), wide, 1)
    return e.array(made, None if dtype is None else np.dtype(dtype))


def _diagonals(e: Emitter, name: str, rows: Any, columns: Any, k: Any, dtype: Any) -> Array:
    down = call(e, "add", e.unsqueeze(arange(e, rows), [1]), k)
    return e.array(call(e, name, arange(e, rows if columns is None else columns), down), np.dtype(dtype))


TABLE["eye"] = lambda e, n, m=None, k=0, dtype=None: _diagonals(e, "equal", n, m, k, dtype)
TABLE["tri"] = lambda e, n, m=None, k=0, dtype=None: _diagonals(e, "less_equal", n, m, k, dtype)
TABLE["tril"] = lambda e, m, k=0: _triangle(e, "less_equal", m, k)
TABLE["triu"] = lambda e, m, k=0: _triangle(e, "greater_equal", m, k)


def _triangle(e: Emitter, name: str, x: Array, k: Any) -> Array:
    kept = _diagonals(e, name, e.size(x, max(-2, -x.ndim)), e.size(x, -1), k, bool)
    return where(e, kept, x, np.zeros((), x.dtype))


# Moving elements


@writes("broadcast_to")
def _broadcast_to(e: Emitter, array: Any, shape: Any) -> Array:
    """`Expand` would also keep an axis that is longer than the size 1 that is asked for."""
    x, wanted = e.array(array), shape if isinstance(shape, tuple | list) else items_of(e, e.ints(shape))
    misfits = [
        call(e, "logical_and", call(e, "equal", size, 1), call(e, "not_equal", e.size(x, at), 1))
        for at, size in zip(range(-x.ndim, 0), wanted[len(wanted) - x.ndim :], strict=True)
        if x.dims[at] != 1 and (not is_static(size) or static(size) == 1)
    ]
    for misfit in misfits:
        x = e.checked(x, misfit, "the array cannot be broadcast to the shape")
    return e.expand(x, shape)


@writes("reshape")
def _reshape(e: Emitter, a: Any, shape: Any, order: str = "C") -> Array:
    if order != "C":
        raise NoForm(f"ONNX has no order {order!r}")
    return e.reshape(e.array(a), shape)


@writes("ravel", "flatten")
def _ravel(e: Emitter, a: Any, order: str = "C") -> Array:
    return _reshape(e, a, [-1], order)


@writes("transpose")
def _transpose(e: Emitter, a: Array, axes: Any = None) -> Array:
    return e.transpose(a, range(a.ndim)[::-1] if axes is None else static(axes))


@writes("swapaxes")
def _swapaxes(e: Emitter, a: Array, axis1: int, axis2: int) -> Array:
    order = list(range(a.ndim))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return e.transpose(a, order)


@writes("moveaxis")
def _moveaxis(e: Emitter, a: Array, source: Any, destination: Any) -> Array:
    marked = np.broadcast_to(0, tuple(range(a.ndim)))  # each axis has its number for a size
    return e.transpose(a, np.moveaxis(marked, static(source), static(destination)).shape)


@writes("squeeze")
def _squeeze(e: Emitter, a: Array, axis: Any = None) -> Array:
    if axis is None and not all(isinstance(size, int) for size in a.dims):
        raise NoForm("which axes it drops depends on sizes that are open; give it an axis")
    axes = [at for at, size in enumerate(a.dims) if size == 1] if axis is None else axes_of(a, axis)
    return e.op("Squeeze", a, e.ints(axes)) if axes else a


@writes("expand_dims")
def _expand_dims(e: Emitter, a: Any, axis: Any) -> Array:
    return e.unsqueeze(e.array(a), np.ravel(static(axis)).tolist())


@writes("flip")
def _flip(e: Emitter, m: Array, axis: Any = None) -> Array:
    return getitem(e, m, tuple(slice(None, None, -1 if at in axes_of(m, axis) else 1) for at in range(m.ndim)))


def _is_gathered(parts: Any) -> bool:
    return isinstance(parts, list | tuple) and any(isinstance(each, Gathered) for each in parts)


@writes("concatenate")
def _concatenate(e: Emitter, arrays: Any, axis: Any = 0, dtype: Any = None) -> Array:
    if _is_gathered(arrays):
        stacked = _stack(e, arrays, at := axis % (arrays[0].stacked.ndim - 1))
        sizes = e.shape(stacked)
        return e.reshape(stacked, (*sizes[:at], call(e, "multiply", sizes[at], sizes[at + 1]), *sizes[at + 2 :]))
    parts = [along(e, each, axis) for each in items_of(e, arrays)]
    common = promoted(*(x for x, _ in parts)) if dtype is None else np.dtype(dtype)
    return e.op("Concat", *(e.array(Array(x.value, x.constant), common) for x, _ in parts), axis=parts[0][1])


@writes("stack", STACK)
def _stack(e: Emitter, arrays: Any, axis: int = 0, dtype: Any = None, **described: Any) -> Array:
    if described.get("reverse"):
        return _flip(e, _stack(e, arrays, axis), axis)
    if _is_gathered(arrays):
        if len(arrays) > 1:
            raise NoForm("its list is filled both by a loop and outside it")
        return _moveaxis(e, arrays[0].stacked, 0, axis)
    return _concatenate(e, [_expand_dims(e, each, axis) for each in items_of(e, arrays)], axis, dtype)


@writes("unstack")
def _unstack(e: Emitter, x: Array, axis: int = 0) -> tuple[Array, ...]:
    return tuple(items_of(e, _moveaxis(e, x, axis, 0)))


@writes("hstack")
def _hstack(e: Emitter, parts: Any) -> Array:
    arrays = [call(e, "atleast_1d", each) for each in parts]
    return _concatenate(e, arrays, min(1, arrays[0].ndim - 1))


def _part(e: Emitter, x: Array, axis: int, start: Any, stop: Any) -> Array:
    return getitem(e, x, (*[slice(None)] * (axis % x.ndim), slice(start, stop)))


@writes("split")
def _split(e: Emitter, ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    if isinstance(indices_or_sections, int):
        is_uneven = call(e, "not_equal", call(e, "remainder", e.size(ary, axis), indices_or_sections), 0)
        ary = e.checked(ary, is_uneven, "the split is not into equal parts")
    return _array_split(e, ary, indices_or_sections, axis)


@writes("array_split")
def _array_split(e: Emitter, ary: Array, indices_or_sections: Any, axis: int = 0) -> list[Array]:
    cuts = indices_or_sections
    if isinstance(cuts, int):
        each, rest = call(e, "py.divmod", e.size(ary, axis), cuts)
        cuts = [call(e, "add", call(e, "multiply", each, at), call(e, "minimum", rest, at)) for at in range(1, cuts)]
    ends = [None, *(np.asarray(static(cuts)).tolist() if is_static(cuts) else items_of(e, cuts)), None]
    return [_part(e, ary, axis, start, stop) for start, stop in itertools.pairwise(ends)]


@writes("diff")
def _diff(e: Emitter, a: Array, n: int = 1, axis: int = -1, prepend: Any = None, append: Any = None) -> Array:
    def edge(item: Any) -> Array:
        sizes = [1 if at == axis % a.ndim else size for at, size in enumerate(e.shape(a))]
        return x if (x := e.array(item)).ndim else e.expand(x, sizes)

    parts = [x if x is a else edge(x) for x in (prepend, a, append) if x is not None]
    x = _concatenate(e, parts, axis) if parts[1:] else a
    for _ in range(n):
        x = call(
            e, "not_equal" if x.dtype == BOOL else "subtract", _part(e, x, axis, 1, None), _part(e, x, axis, 0, -1)
        )
    return x


@writes("tile")
def _tile(e: Emitter, a: Any, reps: Any) -> Array:
    x, counts = e.array(a), items_of(e, reps) if not np.isscalar(reps) else [reps]
    x = e.unsqueeze(x, range(len(counts) - x.ndim))
    return e.typed(e.op("Tile", x, e.ints([*[1] * (x.ndim - len(counts)), *counts])), x.dtype, x.ndim)


@writes("repeat")
def _repeat(e: Emitter, a: Any, repeats: Any, axis: Any = None) -> Array:
    x, at = along(e, a, axis)
    if e.array(repeats).ndim:
        return e.op("Gather", x, np.repeat(np.arange(static(e.size(x, at))), static(repeats)), axis=at)
    places = call(e, "floor_divide", arange(e, call(e, "multiply", e.size(x, at), repeats)), repeats)
    return e.op("Gather", x, places, axis=at)


@writes("roll")
def _roll(e: Emitter, a: Array, shift: Any, axis: Any = None) -> Array:
    if axis is None:
        return e.reshape(_roll(e, _ravel(e, a), shift, 0), e.shape(a))
    for by, at in np.broadcast(static(shift), static(axis)):
        size = e.size(a, int(at))
        a = e.op("Gather", a, call(e, "remainder", call(e, "subtract", arange(e, size), int(by)), size), axis=int(at))
    return a


@writes("pad")
def _pad(e: Emitter, array: Array, pad_width: Any, mode: str = "constant", constant_values: Any = 0) -> Array:
    if mode not in ("constant", "edge", "reflect") or e.array(constant_values).ndim:
        raise NoForm(f"ONNX has no padding of the mode {mode!r} with these values")
    if is_static(pad_width):
        pads = e.ints(np.broadcast_to(static(pad_width), (array.ndim, 2)).T.ravel().tolist())
    else:
        pads = _ravel(e, e.transpose(e.expand(e.array(pad_width, INT64), (array.ndim, 2)), [1, 0]))
    is_negative = pads.constant < 0 if pads.value is None else call(e, "less", pads, 0)
    pads = e.checked(pads, is_negative, "a padding is negative")
    fill = [e.array(constant_values, array.dtype)] if mode == "constant" else []
    return e.typed(e.op("Pad", array, pads, *fill, mode=mode), array.dtype, array.ndim)


# Picking elements


@writes("take")
def _take(e: Emitter, a: Any, indices: Any, axis: Any = None, mode: str = "raise") -> Array:
    (x, at), places = along(e, a, axis), e.array(indices, INT64)
    if mode == "wrap":
        places = call(e, "remainder", places, e.size(x, at))
    elif mode == "clip":
        places = call(e, "clip", places, 0, call(e, "subtract", e.size(x, at), 1))
    return e.op("Gather", x, places, axis=at)


@writes("take_along_axis")
def _take_along_axis(e: Emitter, arr: Any, indices: Any, axis: Any = -1) -> Array:
    (x, at), places = along(e, arr, axis), e.array(indices, INT64)
    others = [[1 if each == at else size for each, size in enumerate(e.shape(array))] for array in (places, x)]
    if x.dims[:at] + x.dims[at + 1 :] != places.dims[:at] + places.dims[at + 1 :] or None in x.dims:
        x, places = e.expand(x, others[0]), e.expand(places, others[1])
    return e.op("GatherElements", x, places, axis=at)


def _entries(e: Emitter, x: Array, index: Any) -> list[Any]:
    """An index with a slice, None or an array of integers in each place, and its Ellipsis spelt out."""
    entries: list[Any] = []
    masks: list[tuple[int, Array]] = []
    for entry in index if isinstance(index, tuple) else (index,):
        if entry is None or entry is ... or isinstance(entry, slice):
            entries.append(entry)
        elif (array := e.array(entry)).dtype != BOOL:
            entries.append(e.array(array, INT64))
        elif not array.ndim:
            raise NoForm("ONNX has no index that is a single truth value")
        else:
            masks.append((len(entries), array))
            entries += map(e.array, np.nonzero(array.constant) if array.value is None else nonzero(e, array))
    rest = [slice(None)] * (x.ndim - sum(entry is not None and entry is not ... for entry in entries))
    for start, mask in masks:
        first = sum(len(rest) if entry is ... else entry is not None for entry in entries[:start])
        for axis, size in enumerate(mask.dims):
            if size is None or size != x.dims[first + axis]:
                length = e.size(mask, axis)  # NumPy takes an empty mask for any axis
                differs = call(e, "logical_and", call(e, "not_equal", length, e.size(x, first + axis)), length)
                entries[start] = e.checked(entries[start], differs, "a mask does not have the size of its axis")
    at = next((at for at, entry in enumerate(entries) if entry is ...), len(entries))
    return [*entries[:at], *rest, *entries[at + 1 :]]


def is_basic(e: Emitter, index: Any) -> bool:
    """Whether NumPy gives a view for an index."""
    entries = index if isinstance(index, tuple) else (index,)
    return all(
        x is None or x is ... or isinstance(x, slice | int) or (isinstance(x, Array) and not x.ndim) for x in entries
    )


@writes("getitem")
def getitem(e: Emitter, x: Any, index: Any) -> Array:
    x = e.array(x)
    entries = _entries(e, x, index)
    x = _sliced(e, e.unsqueeze(x, [at for at, entry in enumerate(entries) if entry is None]), entries)
    picks = {at: entry for at, entry in enumerate(entries) if isinstance(entry, Array)}
    if len(picks) == 1 or not any(each.ndim for each in picks.values()):
        for at, entry in reversed(picks.items()):
            x = e.op("Gather", x, entry, axis=at)
        return x
    zeros = picks[next(iter(picks))]
    for entry in picks.values():
        zeros = e.op("Mul", e.op("Add", zeros, entry), np.int64(0))
    places = e.op("Concat", *(e.unsqueeze(e.op("Add", zeros, entry), [-1]) for entry in picks.values()), axis=-1)
    rest = [at for at in range(x.ndim) if at not in picks]
    found = e.op("GatherND", e.transpose(x, [*picks, *rest]), places)
    found = e.typed(found, x.dtype, (*zeros.dims, *(x.dims[at] for at in rest)))
    first = min(picks) if max(picks) - min(picks) < len(picks) else 0  # neighbours stay where they stood
    return _moveaxis(e, found, tuple(range(zeros.ndim)), tuple(range(first, first + zeros.ndim)))


def _position(e: Emitter, item: Any, otherwise: int) -> Any:
    """A part of a slice, as an int within int64 or as an array of that dtype."""
    if item is None:
        return otherwise
    return max(-_END, min(operator.index(static(item)), _END)) if is_static(item) else e.array(item, INT64)


def _ends(e: Emitter, x: Array, axis: int, cut: slice) -> tuple[Any, Any, int]:
    """The start, stop and step with which ONNX's `Slice` picks what Python's slice does."""
    if not (step := _position(e, static(cut.step), 1)):
        raise ValueError("slice step cannot be zero")
    if step > 0:
        return _position(e, cut.start, 0), _position(e, cut.stop, _END), step
    start, stop = _position(e, cut.start, _END), _position(e, cut.stop, -_END)
    if not isinstance(stop, int) or stop >= np.iinfo(np.int32).max:  # onnxruntime reads the largest ints as "no stop"
        stop = call(e, "minimum", stop, e.size(x, axis))
    if not isinstance(start, int) or start < -1:  # from before the first element Python picks none, and ONNX that one
        is_before = call(e, "less", start, call(e, "negative", e.size(x, axis)))
        stop = call(e, "multiply", stop, call(e, "logical_not", is_before))
    return start, stop, step


def _sliced(e: Emitter, x: Array, entries: list[Any]) -> Array:
    cuts = {at: each for at, each in enumerate(entries) if isinstance(each, slice)}
    cuts = {
        at: each
        for at, each in cuts.items()
        if not is_static(each) or static(each) not in (slice(None), slice(None, None, 1))
    }
    if not cuts:
        return x
    starts, stops, steps = zip(*(_ends(e, x, at, each) for at, each in cuts.items()), strict=True)
    made = e.op("Slice", x, *map(e.ints, (starts, stops, list(cuts), steps)))
    return e.typed(made, x.dtype, [None if at in cuts else size for at, size in enumerate(x.dims)])
