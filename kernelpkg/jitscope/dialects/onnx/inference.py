"""Shape and dtype rules for ONNX ops: onnx's own inference, and rules that keep named sizes where it loses them."""

from __future__ import annotations

import functools
import math
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper, shape_inference

from jitscope.dialects.onnx import protos
from jitscope.dialects.onnx.delegate import model_of, session_of
from jitscope.dialects.onnx.sizes import MAX_ITEMS, Items, items_of, numbers
from jitscope.ir.graph import Value
from jitscope.ir.literals import attrs_key
from jitscope.ir.types import ANY, ARRAY, NONE, Dim, Shape, Tensor, Type, same_dtype
from jitscope.ops import shapes
from jitscope.ops.shapes import Site, Undecided

_inferred: dict[Any, list[Type]] = {}
"""Layers repeat, and asking onnx costs far more than a lookup."""


def _data(value: Value) -> np.ndarray | None:
    """The content of a small input, which may decide a shape."""
    if value.is_constant:
        array = value.constant
        return np.asarray(array) if isinstance(array, np.ndarray | np.generic) and array.size <= MAX_ITEMS else None
    kind, items = value.type, numbers(items_of(value))
    return np.array(items, kind.dtype).reshape(kind.shape) if items and isinstance(kind, Tensor) else None  # type: ignore[arg-type]


def by_schema(site: Site, standard: str | None = None, inputs: int | None = None) -> list[Type]:
    """What onnx infers for the node, or for the `standard` op on the node's first `inputs`."""
    node, op = site.node, standard or site.node.op
    opset, kinds = protos.opset_of(op, site.meta), site.types[:inputs]
    data = [_data(value) for value in node.inputs[:inputs]]
    content = tuple(None if array is None else array.tobytes() for array in data)
    key = op, opset, attrs_key(node.attrs), tuple(kinds), content, len(node.outputs)
    if (found := _inferred.get(key)) is None:
        schema = protos.find_schema(op, opset)
        if len(_inferred) > 10_000:
            _inferred.clear()
        if schema is None:
            return _inferred.setdefault(key, _ask_onnxruntime(op, node.attrs, opset, kinds, data, len(node.outputs)))
        attrs = {name: value for name, value in node.attrs.items() if not standard or name in schema.attributes}
        found = _inferred[key] = _ask_onnx(schema, op, attrs, kinds, data, len(node.outputs))
    return found


def _ask_onnx(
    schema: onnx.defs.OpSchema, op: str, attrs: dict[str, Any], kinds: Sequence[Type], data: Sequence[Any], count: int
) -> list[Type]:
    try:
        proto = protos.write_node(op, attrs, [kind != NONE for kind in kinds], count, schema)
        given = {f"in{at}": protos.write_type(kind) for at, kind in enumerate(kinds) if kind != NONE}
        tensors = {f"in{at}": numpy_helper.from_array(array) for at, array in enumerate(data) if array is not None}
        imports = [helper.make_opsetid(schema.domain, schema.since_version)]
        found = shape_inference.infer_node_outputs(schema, proto, given, tensors, opset_imports=imports)
    except Exception:  # onnx raises classes of its own; a node that it rejects fails when it runs, with a fuller error
        found = {}
    arrays_only = all(name.startswith("tensor") for output in schema.outputs for name in output.types)
    kinds = [protos.read_type(found[name]) if (name := f"out{at}") in found else ANY for at in range(count)]
    return [ARRAY if kind == ANY and arrays_only else kind for kind in kinds]


def _ask_onnxruntime(
    op: str, attrs: dict[str, Any], opset: int, kinds: Sequence[Type], data: Sequence[Any], count: int
) -> list[Type]:
    """The schemas of onnxruntime's own ops are out of reach, but a session tells the types of its outputs."""
    try:
        types = {at: protos.write_type(kind) for at, kind in enumerate(kinds) if kind != NONE}
        weights = {at: array for at, array in enumerate(data) if array is not None}
        outputs = session_of(model_of(op, attrs, opset, types, weights, len(kinds), count)).get_outputs()
        names = {size for kind in kinds if isinstance(kind, Tensor) for size in kind.shape or ()}
        return [
            Tensor(
                protos.dtype_of(onnx.TensorProto.DataType.Value(each.type[len("tensor(") : -1].upper())),
                tuple(size if isinstance(size, int) or size in names else None for size in each.shape) or None,
            )
            for each in outputs
        ]
    except Exception:  # as for onnx
        return [ANY] * count


def dtype_at(site: Site, position: int) -> np.dtype | None:
    kind = site.types[position]
    return kind.dtype if isinstance(kind, Tensor) else None


def _capped(name: str, limit: int) -> str:
    return f"min({name}, {limit})"


def _broadcast(*all_shapes: Shape) -> Shape:
    """A size that is cut to a limit broadcasts against the uncut size only if they are equal, or it is 1."""

    def uncapped(dim: Dim, axis: int) -> Dim:
        if isinstance(dim, str) and dim.startswith("min("):
            others = (shape[axis] for shape in all_shapes if len(shape) >= -axis)
            return next((other for other in others if dim.startswith(f"min({other}, ")), dim)
        return dim

    return shapes.broadcast(*(tuple(map(uncapped, shape, range(-len(shape), 0))) for shape in all_shapes))


def _broadcasting(dtype: Callable[[Site], np.dtype | None]) -> shapes.Rule:
    def rule(site: Site) -> Type | list[Type]:
        if "broadcast" in site.node.attrs:  # before opset 7 it had another meaning
            return by_schema(site)
        return shapes.tensor(dtype(site), lambda: _broadcast(*map(shapes.shape_of, site.types)))

    return rule


def _shared_dtype(site: Site, start: int = 0) -> np.dtype | None:
    first, *rest = (dtype_at(site, at) for at in range(start, len(site.types)))
    return first if all(same_dtype(first, other) for other in rest) else None


arithmetic = _broadcasting(_shared_dtype)
power = _broadcasting(lambda site: dtype_at(site, 0))
comparison = _broadcasting(lambda site: np.dtype(np.bool_))
selection = _broadcasting(lambda site: _shared_dtype(site, 1))


def _items(site: Site, position: int) -> Items:
    if (items := items_of(site.node.inputs[position])) is None:
        raise Undecided
    return items


def _sizes(items: Items) -> Shape:
    return tuple(None if isinstance(item, int) and item < 0 else item for item in items)


def _left_over(whole: Shape, parts: Shape) -> Dim:
    """The size that makes `parts` hold as many elements as `whole`."""
    names = Counter(dim for dim in whole if isinstance(dim, str))
    names.subtract(dim for dim in parts if isinstance(dim, str))
    total, taken = (math.prod(dim for dim in shape if isinstance(dim, int)) for shape in (whole, parts))
    if None in whole or None in parts or -names or not taken or total % taken:
        return None
    left = list(names.elements())
    return total // taken if not left else left[0] if len(left) == 1 and total == taken else None


def reshaped(site: Site) -> Type:
    def shape() -> Shape:
        source = site.types[0].shape if isinstance(site.types[0], Tensor) else None
        dims = list(_items(site, 1))
        if not site.option("allowzero"):
            dims = [(source[at] if source else None) if dim == 0 else dim for at, dim in enumerate(dims)]
        if -1 in dims and source is not None:
            dims[dims.index(-1)] = _left_over(source, tuple(dim for dim in dims if dim != -1))
        return _sizes(tuple(dims))

    return shapes.tensor(dtype_at(site, 0), shape)


def expanded(site: Site) -> Type:
    return shapes.tensor(dtype_at(site, 0), lambda: _broadcast(site.shape(0), _sizes(_items(site, 1))))


def filled(site: Site) -> Type:
    return shapes.tensor(site.option("value", np.float32(0)).dtype, lambda: _sizes(_items(site, 0)))


def parted(site: Site) -> list[Type]:
    """onnx forgets even the rank where the sizes of the parts are an input that is not constant."""
    if len(site.types) < 2 or site.types[1] == NONE:
        return by_schema(site)

    def part(size: Dim) -> Shape:
        dims = list(site.shape(0))
        dims[site.option("axis", 0)] = size
        return _sizes(tuple(dims))

    sizes = items_of(site.node.inputs[1]) or (None,) * len(site.node.outputs)
    return [shapes.tensor(dtype_at(site, 0), functools.partial(part, size)) for size in sizes]


def counted(site: Site) -> Type:
    start, limit, step = ((items_of(value) or (None,))[0] for value in site.node.inputs)
    if isinstance(start, int) and isinstance(limit, int) and isinstance(step, int):
        return Tensor(dtype_at(site, 0), (len(range(start, limit, step)),))
    return Tensor(dtype_at(site, 0), (limit if (start, step) == (0, 1) else None,))


def window(start: int, end: int, step: int, size: int) -> slice:
    """ONNX clamps bounds as Python does, except that a backward slice never starts before the first element."""
    return slice(max(start, -size) if step < 0 else start, end, step)


def _sliced_size(size: Dim, start: Dim, end: Dim, step: Dim) -> Dim:
    if isinstance(size, int) and isinstance(start, int) and isinstance(end, int) and isinstance(step, int):
        return len(range(size)[window(start, end, step, size)])
    if (start, step) != (0, 1):
        return None
    if end == size or (isinstance(end, int) and end >= 1 << 62):
        return size
    return _capped(end, size) if isinstance(end, str) and isinstance(size, int) and size else None


def sliced(site: Site) -> Type:
    def argument(position: int, name: str) -> Items | None:
        given = position < len(site.types) and site.types[position] != NONE
        return _items(site, position) if given else site.option(name)

    def shape() -> Shape:
        dims, starts, ends = list(site.shape(0)), argument(1, "starts") or (), argument(2, "ends") or ()
        axes = argument(3, "axes") or tuple(range(len(starts)))
        if numbers(axes) is None:
            return (None,) * len(dims)
        for axis, *bounds in zip(numbers(axes), starts, ends, argument(4, "steps") or (1,) * len(axes), strict=True):
            dims[axis] = _sliced_size(dims[axis], *bounds)
        return tuple(dims)

    return shapes.tensor(dtype_at(site, 0), shape)


def without_sizes(site: Site) -> list[Type]:
    """onnx's dtypes and ranks alone, for ops whose sizes it rounds otherwise than implementations do."""
    kinds = by_schema(site)
    return [Tensor(x.dtype, x.shape and (None,) * len(x.shape)) if isinstance(x, Tensor) else x for x in kinds]
