"""What torch's ops share: their form of `define`, which takes a decomposition, and helpers for writing one."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jitscope.dialects.aten import dtypes
from jitscope.dialects.aten.delegate import DUMP, delegate
from jitscope.dialects.aten.dtypes import HALVES
from jitscope.dialects.aten.inference import by_decomposition
from jitscope.dialects.aten.ops.plain import ON_PLAIN_VALUES, any_overload
from jitscope.ir.attributes import OVERLOAD
from jitscope.ir.graph import Node
from jitscope.ir.types import Scalar, Tensor, Tuple, Type
from jitscope.ops import shapes
from jitscope.ops.define import F, as_decomposition, define
from jitscope.ops.record import Alias, Kernel, Op, plain_function, register
from jitscope.ops.samples import Sample, floats, ints

Array = Any
Ints = Any
"""Integers, as a tuple or a list."""

_NO_EFFECT_ON_VALUES = (OVERLOAD, "memory_format")


class _Meaning:
    """A function that also takes, and ignores, the attributes that change no value. It compiles as the function."""

    __jit_source__: Kernel | None = None

    def __init__(self, function: Kernel) -> None:
        functools.update_wrapper(self, function)
        self.__jit_source__ = self.function = function
        own = inspect.signature(function)
        self.ignored = [name for name in _NO_EFFECT_ON_VALUES if name not in own.parameters]
        more = (inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None) for name in self.ignored)
        self.__signature__ = own.replace(parameters=[*own.parameters.values(), *more])

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.function(*args, **{name: value for name, value in kwargs.items() if name not in self.ignored})


def defines(
    family: str,
    names: str = "",
    *,
    help: str = "",
    infer: shapes.Rule = by_decomposition,
    when: Callable[[Node], bool] | None = None,
    **more: Any,
) -> Callable[[F], F]:
    """`names` are those of the ops, by default the function's own. A node for which `when` is false is delegated."""

    def applies(node: Node, meta: Mapping[str, Any]) -> bool:
        known = meta.get("format") != DUMP and not isinstance(node.attrs.get("dtype"), str)
        return known and (when is None or when(node))

    def decorate(function: F) -> F:
        fields = {"infer": infer, "delegate": delegate, **as_decomposition(_Meaning(function), applies), **more}
        for name in names.split() or [function.__name__]:
            variants = {"python": any_overload(ON_PLAIN_VALUES[name])} if name in ON_PLAIN_VALUES else {}
            define(family, name if "::" in name else f"aten::{name}", help=help, variants=variants, **fields)(function)
        return function

    return decorate


def views(names: str = "", **more: Any) -> Callable[[F], F]:
    """For ops that may give their first operand or a view of it."""
    return defines("shape", names, alias=Alias.VIEW, **more)


def updates(names: str = "", **more: Any) -> Callable[[F], F]:
    """For ops that change their first operand and give it back."""
    return defines("write", names, alias=Alias.UPDATE, infer=shapes.like_first, **more)


result_type = plain_function(
    register(
        Op(
            "torch::result_type",
            "shape",
            "The dtype that torch promotes these tensors and numbers to.",
            "*operands",
            dtypes.result_type,
            shapes.gives(Scalar("dtype")),
            Alias.METADATA,
            samples=[Sample(ints(2), 1.0), Sample(floats(2), floats(dtype="float64"))],
        )
    )
)


def _joinable(tensors: Any) -> tuple[Array, ...]:
    dtype, has_rank = dtypes.result_type(*tensors), any(x.ndim > 1 for x in tensors)
    return tuple(x.astype(dtype, copy=False) for x in tensors if not (has_rank and x.shape == (0,)))


def _joinable_type(site: shapes.Site) -> Type:
    kinds = site.types[0].items if isinstance(site.types[0], Tuple) else ()
    if len({len(shapes.shape_of(kind)) for kind in kinds}) != 1:
        raise shapes.Undecided
    dtype = dtypes.result_type(*map(shapes.stand_in, kinds))
    return Tuple(tuple(Tensor(dtype, shapes.shape_of(kind)) for kind in kinds))


joinable = plain_function(
    register(
        Op(
            "torch::joinable",
            "shape",
            "The tensors in one dtype, less the empty vectors that torch lets stand beside tensors of any rank.",
            "tensors",
            _joinable,
            _joinable_type,
            Alias.ITEM,
            samples=[Sample((ints(2, 3), floats(1, 3)))],
        )
    )
)


def working(dtype: Any) -> Any:
    """Half precision is computed in float32, as torch does."""
    return np.dtype(np.float32) if dtype in HALVES else dtype


def operand(x: Any, dtype: Any) -> Array:
    """A tensor or a number, ready for an op whose result has this dtype."""
    return np.asarray(np.asarray(x), working(dtype))


def wide(x: Array) -> Array:
    return None if x is None else np.asarray(x, working(x.dtype))


def like(result: Array, x: Array) -> Array:
    """A result in the dtype of x, and as an array, where NumPy would give a scalar that nothing can write to."""
    return np.asarray(result, x.dtype)


def is_whole(dtype: Any) -> bool:
    return dtype.kind in "biu"


def same(x: Array) -> Array:
    """x as a value of its own. For x itself, a model's output would be a copy, which misses later writes."""
    return x[...]


def assign(x: Array, value: Any) -> Array:
    np.copyto(x, value, casting="unsafe")
    return same(x)


def store(x: Array, result: Array) -> Array:
    """The end of an in-place op, which torch lets narrow a result but not round it."""
    if is_whole(x.dtype) and not is_whole(result.dtype):
        raise TypeError(f"a result of {result.dtype} cannot be stored in a tensor of {x.dtype}")
    return assign(x, result)


def at(dim: int, part: Any) -> tuple[Any, ...]:
    """The index that picks `part` on one axis. It always gives a view, of no axes if need be."""
    if dim < 0:
        return (..., part) + (slice(None),) * (-1 - dim)
    return (slice(None),) * dim + (part, ...)


def per_channel(vector: Array, x: Array) -> Array:
    """A vector, shaped so that it broadcasts along axis 1 of x."""
    return np.reshape(vector, (-1,) + (1,) * (x.ndim - 2))
