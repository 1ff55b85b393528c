"""The shape and dtype rules that op records share.

Dtypes are never restated here: a rule learns them by running the op's own kernel on tiny stand-ins, so they follow
the installed NumPy. A rule may raise `Undecided`, and then its outputs stay unknown.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from jitscope.base.process import caught_warnings
from jitscope.ir import types
from jitscope.ir.attributes import VARIANT
from jitscope.ir.graph import Node
from jitscope.ir.types import ANY, ARRAY, NUMBER, AbsentArray, Dim, Scalar, Shape, Tensor, Tuple, Type
from jitscope.ops.record import bind, kernel_of

_PYTHON_STAND_INS = {"int": 1, "float": 1.0, "bool": True, "complex": 1j}
_EXAMPLE_ELEMENTS = 1 << 18
Rule = Callable[["Site"], Type | Sequence[Type]]


class Undecided(Exception):
    """A rule needs something that is not known before the run."""


class Site:
    """A node as a rule sees it: the types of its operands, and whatever is constant."""

    def __init__(self, node: Node, meta: Mapping[str, Any]) -> None:
        self.node = node
        self.meta = meta
        self.types = [value.type for value in node.operands]

    def constant(self, position: int) -> Any:
        value = self.node.inputs[position]
        if not value.is_constant or isinstance(value.constant, AbsentArray):
            raise Undecided
        return value.constant

    def option(self, name: str, default: Any = None) -> Any:
        if name in self.node.keywords:
            return self.constant(len(self.types) + self.node.keywords.index(name))
        return self.node.attrs.get(name, default)

    def shape(self, position: int) -> Shape:
        return shape_of(self.types[position])

    def run(self, *args: Any, **options: Any) -> Any:
        """The result of the node's kernel on these arguments alone."""
        kernel = kernel_of(self.node)
        assert kernel is not None
        return _quietly(kernel, *args, **options)

    def dtype(self, *options: str) -> np.dtype | None:
        """The dtype that the kernel gives for one-element operands of these types, with the named options."""
        given = [name for name in options if name in self.node.attrs or name in self.node.keywords]
        try:
            return self.run(*map(stand_in, self.types), **{name: self.option(name) for name in given}).dtype
        except (Undecided, AttributeError):
            return None


def _quietly(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    try:
        with np.errstate(all="ignore"), caught_warnings():
            return function(*args, **kwargs)
    except Exception as error:
        raise Undecided from error


def shape_of(kind: Type) -> Shape:
    if types.is_number(kind):
        return ()
    if not isinstance(kind, Tensor) or kind.shape is None:
        raise Undecided
    return kind.shape


def stand_in(kind: Type) -> Any:
    """A value of this type that holds a single 1."""
    if isinstance(kind, Scalar) and kind.kind in _PYTHON_STAND_INS:
        return _PYTHON_STAND_INS[kind.kind]
    if isinstance(kind, Tuple):
        return tuple(map(stand_in, kind.items))
    if not isinstance(kind, Tensor) or kind.dtype is None or kind.dtype.kind in "OUS":
        raise Undecided
    return np.ones((1,) * (1 if kind.shape is None else len(kind.shape)), kind.dtype)


def broadcast(*shapes: Shape) -> Shape:
    """The shape that these broadcast to, given that they do."""

    def merge(dims: list[Dim]) -> Dim:
        others = {dim for dim in dims if dim != 1}
        fixed = [dim for dim in others if isinstance(dim, int)]
        return fixed[0] if fixed else 1 if not others else others.pop() if len(others) == 1 else None

    rank = max(map(len, shapes), default=0)
    return tuple(merge([shape[axis] for shape in shapes if len(shape) >= -axis]) for axis in range(-rank, 0))


def tensor(dtype: np.dtype | None, shape: Callable[[], Shape]) -> Tensor:
    """A tensor type with the shape that `shape` gives, or with none if it cannot tell."""
    try:
        return Tensor(dtype, shape())
    except (Undecided, ValueError, IndexError, TypeError):
        return Tensor(dtype)


def gives(kind: Type) -> Rule:
    return lambda site: kind


def like_first(site: Site) -> Type:
    """The dtype and shape of the first operand."""
    return site.types[0] if isinstance(site.types[0], Tensor) else ARRAY


def elementwise(site: Site) -> Type:
    if "where" in site.node.keywords:
        return ARRAY
    return tensor(site.dtype("dtype"), lambda: broadcast(*map(shape_of, site.types)))


def arithmetic(site: Site) -> Type:
    """An op that is a Python operator too, and then gives Python's result on Python's values."""
    if site.node.attrs.get(VARIANT) == "numpy":
        return elementwise(site)
    op, kinds = site.node.op, site.types
    if all(map(types.is_number, kinds)):
        if NUMBER in kinds or op.endswith("power"):  # the type of 2 ** -1 depends on the values
            return NUMBER
        return types.type_of(site.run(*map(stand_in, kinds)))
    arrays = [kind for kind in kinds if isinstance(kind, Tensor)]
    if not arrays:
        return ANY
    plain = all(isinstance(kind, Tensor) or types.is_number(kind) for kind in kinds)
    if not plain and op.endswith(("multiply", "remainder")) and not any(kind.shape for kind in arrays):
        return ANY  # a list times a NumPy integer is a list, and a string modulo one is a string
    if kinds[0] == Scalar("complex") and not arrays[0].shape:
        return ANY  # np.float64 is a Python float, which Python's complex takes for its own
    if op.endswith("power") and arrays[0].dtype == np.bool_:
        return tensor(None, lambda: broadcast(*map(shape_of, kinds)))  # `x ** 2` has a dtype of its own
    return elementwise(site)


def reduction(site: Site) -> Type:
    def shape() -> Shape:
        dims, axis, keep = site.shape(0), site.option("axis"), site.option("keepdims", False)
        axes = range(len(dims)) if axis is None else normalize_axis_tuple(axis, len(dims))
        return tuple(1 if at in axes else dim for at, dim in enumerate(dims) if keep or at not in axes)

    return tensor(site.dtype("dtype"), shape)


def matmul(site: Site) -> Type:
    def shape() -> Shape:
        a, b = site.shape(0), site.shape(1)
        return (*broadcast(a[:-2], b[:-2]), *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))

    return tensor(site.dtype("dtype"), shape)


def getitem(site: Site) -> Type:
    base = site.types[0]
    if isinstance(base, Tuple):
        picked = site.run(base.items, site.constant(1))
        return Tuple(picked) if isinstance(picked, tuple) else picked
    if not isinstance(base, Tensor) or (base.dtype is not None and base.dtype.kind in "OV"):
        return ANY

    def shape() -> Shape:
        dims = list(site.shape(0))
        if site.types[1] == types.INT:
            return tuple(dims[1:])
        index = site.constant(1)
        parts = index if isinstance(index, tuple) else (index,)
        if not all(part is None or part is Ellipsis or type(part) in (int, slice) for part in parts):
            raise Undecided
        result: list[Dim] = []
        for part in parts:
            if part is None:
                result.append(1)
            elif part is Ellipsis:
                skipped = len(site.shape(0)) - sum(type(each) in (int, slice) for each in parts)
                result, dims = result + dims[:skipped], dims[skipped:]
            elif isinstance(size := dims.pop(0), int) and isinstance(part, slice):
                result.append(len(range(size)[part]))
            elif isinstance(part, slice):
                result.append(size if part in (slice(None), slice(None, None, -1)) else None)
        return (*result, *dims)

    return tensor(base.dtype, shape)


def by_example(
    *, symbolic: bool = True, free: bool = False, data: int | None = None, lists: bool = False
) -> Callable[[Site], Type]:
    """A rule that runs the kernel on stand-ins of the operands' shapes, for ops whose shapes ignore the numbers.

    Named sizes are tried with three sets of numbers, and a size of the result keeps a name if it follows it in all
    three; `symbolic=False` is for ops where that proves nothing, such as those that take the lesser of two sizes.
    `free` says that the kernel only makes views, so that any size can be tried. Operands from position `data` on
    decide the shape by their values, so they must be constant. `lists` describes a list as if it were a tuple.
    """

    def rule(site: Site) -> Type:
        try:
            return _try_examples(site, symbolic, free, len(site.types) if data is None else data, lists)
        except Undecided:
            first = site.types[0] if site.types else ANY
            return Tensor(first.dtype) if free and isinstance(first, Tensor) else ARRAY

    return rule


def _try_examples(site: Site, symbolic: bool, free: bool, data: int, lists: bool) -> Type:
    node, kernel = site.node, kernel_of(site.node)
    assert kernel is not None
    names: list[Dim] = []

    def example(kind: Type, trial: int, unnamed: list[int]) -> Any:
        if isinstance(kind, Tuple):
            return tuple(example(item, trial, unnamed) for item in kind.items)
        if not isinstance(kind, Tensor) or kind.shape is None:
            raise Undecided
        shape = []
        for dim in kind.shape:
            if dim is None:
                unnamed.append(len(unnamed))
                dim = f"?{len(unnamed)}"
            if isinstance(dim, str):
                if not symbolic:
                    raise Undecided
                if dim not in names:
                    names.append(dim)
                dim = size(dim, trial)
            shape.append(dim)
        if not free and math.prod(shape) > _EXAMPLE_ELEMENTS:
            raise Undecided
        return np.broadcast_to(stand_in(Tensor(kind.dtype, ())), shape)

    def size(name: Dim, trial: int) -> int:
        return (2 + names.index(name), 5 + 2 * names.index(name), 1)[trial]

    def run(trial: int) -> Any:
        unnamed: list[int] = []
        inputs = [
            example(value.type, trial, unnamed) if at < data and not _small(value) else site.constant(at)
            for at, value in enumerate(node.inputs)
        ]
        return _quietly(bind(kernel, node, site.meta), *inputs)

    def dim_of(sizes: Sequence[int]) -> Dim:
        if len(set(sizes)) == 1:
            return sizes[0]
        follows = [name for name in names if [size(name, trial) for trial in range(3)] == list(sizes)]
        return follows[0] if follows and not str(follows[0]).startswith("?") else None

    def merge(results: Sequence[Any]) -> Type:
        first = results[0]
        if isinstance(first, tuple) or (lists and isinstance(first, list)):
            return Tuple(tuple(map(merge, zip(*results, strict=True))))
        if not isinstance(first, np.ndarray | np.generic):
            return types.List() if isinstance(first, list) else ANY
        if len({result.ndim for result in results}) > 1:
            return Tensor(first.dtype)
        return Tensor(first.dtype, tuple(map(dim_of, zip(*(result.shape for result in results), strict=True))))

    first = run(0)
    return merge([first, run(1), run(2)] if names else [first])


def _small(value: Any) -> bool:
    return value.is_constant and not isinstance(value.constant, np.ndarray | AbsentArray)


def created(site: Site) -> Type:
    """An array whose first operand is its shape."""

    def shape() -> Shape:
        kind = site.types[0]
        if not site.node.inputs[0].is_constant:
            if isinstance(kind, Tuple) or kind == types.INT:
                return (None,) * (len(kind.items) if isinstance(kind, Tuple) else 1)
            raise Undecided
        return tuple(int(size) for size in np.atleast_1d(site.constant(0)))

    try:
        dtype = site.run(0, *map(stand_in, site.types[1:]), dtype=site.option("dtype")).dtype
    except Undecided:
        dtype = None
    return tensor(dtype, shape)
