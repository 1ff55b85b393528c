"""The arrays that stand in for a run's while a graph is translated, and the adding of ONNX nodes that make them."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

import numpy as np
from onnx import TensorProto

from jitscope.analysis.inference import rule_types
from jitscope.base.trees import map_leaves
from jitscope.dialects.onnx.protos import code_of, find_schema
from jitscope.ir.builder import Builder
from jitscope.ir.graph import Graph, Names, Value
from jitscope.ir.types import Dim, Tensor

OPSET = 18
"""The oldest in which the table's forms hold."""
UNROLLED = 128
"""A loop of up to this many known turns is unrolled."""
INT64, INT32, FLOAT64, BOOL = np.dtype(np.int64), np.dtype(np.int32), np.dtype(np.float64), np.dtype(bool)
_serials = itertools.count()


class NoForm(Exception):
    """Why a node cannot be written. The translator adds which node that is."""


class Raises(NoForm):
    """The run always ends in an exception here. A branch or a loop that depends on the inputs makes that a check."""

    def __init__(self, why: str) -> None:
        super().__init__(f"it always fails, with {why}")
        self.why = why


class Array:
    """An array of the run: an ONNX `value`, or a `constant`. A `weak` one is a Python number that the run computes.

    A write gives it another value. A view has the `parent` that it was taken from, and can be taken `again`.
    """

    def __init__(self, value: Value | None = None, constant: Any = None, *, weak: bool = False, name: str = "") -> None:
        self.value, self.constant, self.weak, self.name = value, constant, weak, name
        self.serial, self.version = next(_serials), 0
        self.parent: Array | None = None
        self.again: Callable[[Array], Array] = lambda parent: parent
        self.is_strided = False  # a view whose elements may not lie in order
        self.may_be_copy = False  # a reshape of such a view, which NumPy copies if it must
        self.frozen = ""  # why it cannot be written to

    @property
    def root(self) -> Array:
        return self if self.parent is None else self.parent.root

    @property
    def dtype(self) -> np.dtype:
        dtype = self.constant.dtype if self.value is None else self.value.dtype
        if dtype is None:
            raise NoForm("the dtype of an operand is not known")
        return dtype

    @property
    def dims(self) -> tuple[Dim, ...]:
        shape = self.constant.shape if self.value is None else self.value.shape
        if shape is None:
            raise NoForm("the number of axes of an operand is not known")
        return tuple(shape)

    @property
    def ndim(self) -> int:
        return len(self.dims)

    def like(self, number: float) -> np.ndarray:
        """A number in this array's dtype."""
        return np.asarray(number).astype(self.dtype)

    def _refuse(self, *others: Any) -> NoReturn:
        raise NoForm("it needs a value that is known only when the model runs")

    __bool__ = __index__ = __int__ = __float__ = __iter__ = __eq__ = __ne__ = __lt__ = __array__ = _refuse
    __hash__ = object.__hash__


def next_serial() -> int:
    """Arrays with a lower serial were made before now."""
    return next(_serials)


def example(item: Any) -> Any:
    """Something that NumPy promotes as it would the real thing."""
    if not isinstance(item, Array):
        return item
    return np.ones((), item.dtype).item() if item.weak else np.ones((), item.dtype)


def promoted(*items: Any) -> np.dtype:
    return np.result_type(
        *(x if np.isscalar(x) or isinstance(x, np.ndarray) else np.asarray(x) for x in map(example, items))
    )


@functools.cache
def _takes(op: str, opset: int, dtype: np.dtype) -> bool:
    schema = find_schema(f"onnx::{op}", opset)
    return (
        schema is not None and f"tensor({TensorProto.DataType.Name(code_of(dtype)).lower()})" in schema.inputs[0].types
    )


class Emitter:
    """Builds a graph of ONNX's ops. Each new node is named after `stem`, the node that is being translated."""

    def __init__(self, like: Graph, opsets: dict[str, int]) -> None:
        self.graph = graph = Graph(like.name)
        graph.meta = {"format": "onnx", "opsets": opsets}
        graph.node_names, graph.value_names = Names(like.node_names.taken), Names(like.value_names.taken)
        self._unused = [set(like.node_names.taken), set(like.value_names.taken)]
        self.builder = Builder(graph)
        self._none = self.builder.constant(None, "omitted")
        self._weights = Builder(graph, self._none.node)  # at the top, where every block can read them
        self._constants: dict[Any, tuple[Value, Any]] = {}
        self.stem = ""
        self.small: set[Value | None] = set()  # integers that follow from sizes, and so are far from overflowing

    def own(self, name: str, *, of_value: bool) -> str:
        """Free one of the source's names for the next node or value, the first time that it is asked for."""
        if name in self._unused[of_value]:
            self._unused[of_value].remove(name)
            (self.graph.value_names if of_value else self.graph.node_names).taken.discard(name)
        return name

    def value(self, item: Any) -> Value:
        if item is None:
            return self._none
        if isinstance(item, Array) and item.value is not None:
            return item.value
        data = np.asarray(item.constant if isinstance(item, Array) else item)
        if not code_of(data.dtype):
            raise NoForm(f"ONNX has no dtype {data.dtype}")
        name = item.name if isinstance(item, Array) else ""
        key = (name, data.dtype, data.shape, data.tobytes()) if data.size <= 16 else id(data)
        if key not in self._constants:
            wanted = self.own(name, of_value=True) if name else f"{self.stem}/c"
            self._constants[key] = self._weights.constant(data, wanted), data
        return self._constants[key][0]

    def several(self, op: str, count: int, *inputs: Any, **attrs: Any) -> list[Array]:
        attrs = {name: tuple(x) if isinstance(x, list) else x for name, x in attrs.items() if x is not None}
        values = list(map(self.value, inputs))
        if (
            values
            and (dtype := values[0].dtype) is not None
            and not _takes(op, self.graph.meta["opsets"]["onnx"], dtype)
        ):
            raise NoForm(f"ONNX's {op} does not take {dtype}")
        node = self.builder.node(f"onnx::{op}", values, attrs, outputs=[f"{self.stem}/{op}"] * count)
        for value, kind in zip(node.outputs, rule_types(node, self.graph), strict=True):
            value.type = kind
        return [Array(value) for value in node.outputs]

    def op(self, op: str, *inputs: Any, **attrs: Any) -> Array:
        return self.several(op, 1, *inputs, **attrs)[0]

    def typed(self, array: Array, dtype: np.dtype, dims: Sequence[Dim] | int) -> Array:
        """Say what inference does not know: the dtype, and the sizes or just how many there are."""
        if (value := array.value) is not None:
            sizes = (None,) * dims if isinstance(dims, int) else tuple(dims)
            known = value.shape if value.shape is not None and len(value.shape) == len(sizes) else sizes
            value.type = Tensor(dtype, tuple(y if x is None else x for x, y in zip(known, sizes, strict=True)))
        return array

    def array(self, item: Any, dtype: np.dtype | None = None) -> Array:
        """Anything that NumPy would take for an array, as one of a dtype. A Python number has to fit that dtype."""
        if isinstance(item, tuple | list) and not is_static(item):
            dtype = dtype or promoted(*(self.array(x) if isinstance(x, tuple | list) else x for x in item))
            return self.op("Concat", *(self.unsqueeze(self.array(each, dtype), [0]) for each in item), axis=0)
        if not isinstance(item, Array):
            with np.errstate(all="ignore"):
                return Array(constant=np.array(static(item), dtype or promoted(static(item))))
        if dtype is None or item.dtype == dtype:
            return item
        if item.value is None:
            return self.array(item.constant.item() if item.weak else np.asarray(item.constant), dtype)
        made = self.op("Cast", item, to=code_of(dtype))
        if item.weak and item.dtype == INT64 and dtype.kind in "iu":
            bounds = max(np.iinfo(dtype).min, np.iinfo(INT64).min), min(np.iinfo(dtype).max, np.iinfo(INT64).max)
            is_outside = self.op("Or", *map(self.op, ("Less", "Greater"), (item, item), map(np.int64, bounds)))
            return self.checked(made, is_outside, f"a Python integer is out of bounds for {dtype}")
        return made

    def checked(self, x: Array, fails: Any, why: str) -> Array:
        """The same array, from nodes that stop the run if `fails` is true anywhere.

        ONNX has no op for that, but an index out of range is an error. Runtimes name the node, so its name says `why`.
        """
        if is_static(fails):
            if np.any(static(fails)):
                raise Raises(why)
            return x
        index = self.array(fails, INT64)
        if index.ndim:
            index = self.op("ReduceSum", index, keepdims=0)
        zero = self.op("Gather", np.zeros(1, INT64), index)
        assert zero.value is not None and zero.value.node is not None
        zero.value.node.name = self.graph.node_names.claim(f"{self.stem}: {why}")
        return self.after(x, zero)

    def after(self, x: Array, zero: Array) -> Array:
        """The same array, from nodes that need a `zero` first, so that no optimizer drops what computes it."""
        made = self.op("Gather", self.unsqueeze(x, [0]), zero)
        self.value(made).type = self.value(x).type
        return Array(made.value, weak=x.weak)

    def ints(self, items: Any) -> Array:
        """A shape or some axes as a vector."""
        is_one = not isinstance(items, tuple | list | range) and self.array(items).ndim == 0
        return self.array([items] if is_one else list(items) if isinstance(items, range) else items, INT64)

    def unsqueeze(self, x: Array, axes: Sequence[int]) -> Array:
        if x.value is None:
            return Array(constant=np.expand_dims(x.constant, tuple(axes)))
        return self.op("Unsqueeze", x, self.ints(axes)) if axes else x

    def size(self, x: Array, axis: int) -> Any:
        """An int, or a weak array if the size is open."""
        if isinstance(size := x.dims[axis], int):
            return size
        made = self.op("Gather", self.op("Shape", x), np.int64(axis % x.ndim))
        self.small.add(made.value)
        return weak(made)

    def shape(self, x: Array) -> tuple[Any, ...]:
        return tuple(self.size(x, axis) for axis in range(x.ndim))

    def _sized(self, op: str, x: Array, shape: Any, **attrs: Any) -> Array:
        sizes = self.ints(shape)
        if not isinstance(rank := sizes.dims[0], int):
            return self.op(op, x, sizes, **attrs)
        return self.typed(self.op(op, x, sizes, **attrs), x.dtype, rank if op == "Reshape" else max(rank, x.ndim))

    def reshape(self, x: Array, shape: Any) -> Array:
        """A 0 is a size of 0, as in NumPy. onnxruntime refuses that reading beside a -1, where it cannot occur."""
        has_rest = any(
            is_static(x) and np.ndim(static(x)) == 0 and static(x) == -1
            for x in (shape if isinstance(shape, tuple | list) else [shape])
        )
        return self._sized("Reshape", x, shape, allowzero=None if has_rest else 1)

    def expand(self, x: Array, shape: Any) -> Array:
        return self._sized("Expand", x, shape)

    def transpose(self, x: Array, order: Sequence[int]) -> Array:
        order = [int(axis) % x.ndim for axis in order]
        return x if order == sorted(order) else self.op("Transpose", x, perm=order)


def weak(array: Array) -> Array:
    return Array(array.value, array.constant, weak=True)


def is_static(item: Any) -> bool:
    """Whether all of it is known before the model runs."""
    if isinstance(item, slice):
        return is_static((item.start, item.stop, item.step))
    if isinstance(item, tuple | list | dict):
        return all(map(is_static, item.values() if isinstance(item, dict) else item))
    return not isinstance(item, Dynamic) and (not isinstance(item, Array) or item.value is None)


def static(item: Any) -> Any:
    """The plain value of something that is known before the model runs."""
    if isinstance(item, slice):
        return slice(*static((item.start, item.stop, item.step)))
    if not is_static(item):
        raise NoForm("an option of it is known only when the model runs")
    return map_leaves(item, lambda x: x.constant if isinstance(x, Array) else static(x) if isinstance(x, slice) else x)


class Dynamic:
    """Something other than an array that depends on the run."""


class Range(Dynamic):
    def __init__(self, start: Any, stop: Any, step: Any) -> None:
        self.start, self.stop, self.step = start, stop, step


class Gathered(Dynamic):
    """Stands in a list for all that a loop has appended to it, stacked."""

    def __init__(self, stacked: Array) -> None:
        self.stacked = stacked
