"""Ops on Python values, questions about tensors, and checks."""

from __future__ import annotations

import operator
import warnings
from typing import Any

import numpy as np

from jitscope.dialects.aten.dtypes import BY_CODE, CODES
from jitscope.dialects.aten.ops.common import Array, defines, is_whole
from jitscope.dialects.aten.ops.plain import any_overload
from jitscope.ir.types import BOOL, FLOAT, INT, List, Scalar, Tensor, Type, type_of
from jitscope.ops.record import Alias, Effect, Kernel, Op, Trait, as_method, register
from jitscope.ops.shapes import Site, gives, stand_in


def _python(names: str, help: str, function: Kernel, kind: Type | None = None, **more: Any) -> None:
    family = "write" if more.get("alias") in (Alias.WRITE, Alias.UPDATE) else "python"
    for name in names.split():
        infer = None if kind is None else gives(kind)
        register(
            Op(
                name if "::" in name else f"aten::{name}",
                family,
                help,
                "*inputs",
                any_overload(function),
                infer,
                **more,
            )
        )


def _number(x: Any) -> Any:
    return x.item() if isinstance(x, np.ndarray | np.generic) else x


def _append(items: list[Any], item: Any) -> list[Any]:
    items.append(item)
    return items


def _set_item(container: Any, key: Any, item: Any) -> Any:
    container[key] = item
    return container


def _sort(items: list[Any], reverse: bool = False) -> None:
    items.sort(reverse=reverse)


def _format(template: str, *args: Any) -> str:
    first, *rest = template.split("{}")
    return first + "".join(f"{arg}{text}" for arg, text in zip(args, rest, strict=False))


def _warn(message: str, stacklevel: int = 2) -> None:
    warnings.warn(message, stacklevel=1)


def _range_length(start: int, stop: int, step: int) -> int:
    return len(range(start, stop, step))


_python("Int IntImplicit", "A number or a tensor of one element, as an integer.", lambda x: int(_number(x)), INT)
_python("Float FloatImplicit", "A number or a tensor of one element, as a float.", lambda x: float(_number(x)), FLOAT)
_python("Bool is_nonzero", "Whether a number or a tensor of one element is true.", bool, BOOL)
_python("item _local_scalar_dense ScalarImplicit", "The one element, as a number.", _number)
_python("str", "The text of a value.", str, Scalar("str"))
_python("format", "A text with each {} filled in.", _format, Scalar("str"))
_python("len", "The length.", len, INT, alias=Alias.METADATA)
_python("__is__", "`a is b`.", operator.is_, BOOL)
_python("__isnot__", "`a is not b`.", operator.is_not, BOOL)
_python("__not__", "`not a`.", operator.not_, BOOL)
_python("__contains__", "`b in a`.", operator.contains, BOOL)
_python("floordiv", "The quotient of two numbers, rounded down.", operator.floordiv)
_python("prim::min", "The least of some numbers.", min, alias=Alias.ANY_VIEW)
_python("prim::max", "The greatest of some numbers.", max, alias=Alias.ANY_VIEW)
_python("prim::abs", "The distance from zero.", abs)
_python("__range_length", "The length of a range.", _range_length, INT)
_python("__derive_index", "An item of a range.", lambda index, start, step: start + index * step, INT)
_python("list", "A new list of the items.", list, List(), alias=Alias.COPY)
_python("dict", "A new dict of the items.", dict, alias=Alias.COPY)
_python("__getitem__", "An item of a list, a dict or a text.", operator.getitem, alias=Alias.ITEM)
_python("get", "An item of a dict, or a default.", as_method("get"), alias=Alias.ANY_VIEW)
_python("keys", "The keys of a dict.", list, List(), alias=Alias.COPY)
_python("items", "The pairs of a dict.", lambda pairs: list(pairs.items()), List(), alias=Alias.ITEM)
_python("append", "Adds an item to a list.", _append, List(), alias=Alias.UPDATE)
_python("_set_item", "Stores an item in a list or a dict.", _set_item, alias=Alias.UPDATE)
_python("Delete", "Removes an item from a list or a dict.", operator.delitem, alias=Alias.WRITE)
for _name in ("extend", "insert", "pop", "remove", "reverse", "clear", "update", "setdefault"):
    _python(_name, f"The method `{_name}` of a list or a dict.", as_method(_name), alias=Alias.WRITE)
_python("sort.int sort.float sort.bool sort.str", "Sorts a list in place.", _sort, alias=Alias.WRITE)
_python("warn", "Gives a warning.", _warn, effect=Effect.VISIBLE)

# Where a graph runs is the executor's to say, and it takes no gradients.
_python("prim::device", "The device, which is always the host here.", lambda x: "cpu", alias=Alias.METADATA)
_python("device prim::type", "A device, by its name.", str, Scalar("str"))
_python("prim::layout", "The layout, which is always the strided one here.", lambda x: 0, INT, alias=Alias.METADATA)
_python("prim::is_cpu", "Always true here.", lambda x: True, BOOL, alias=Alias.METADATA)
_python(
    "prim::is_cuda prim::is_nested prim::is_sparse prim::is_quantized prim::requires_grad",
    "Always false here.",
    lambda x: False,
    BOOL,
    alias=Alias.METADATA,
)
_python("is_grad_enabled is_autocast_enabled", "Always false here.", lambda *device: False, BOOL)
_python(
    "prim::dtype", "The dtype, as TorchScript's number for it.", lambda x: CODES[x.dtype], INT, alias=Alias.METADATA
)
_python(
    "torch::dtype",
    "The dtype that TorchScript's number stands for.",
    lambda code: None if code is None else BY_CODE[code],
)


@defines(
    "shape",
    infer=lambda site: INT if "dim" in (*site.node.attrs, *site.node.keywords) else [],
    traits=Trait.READS_SHAPE,
)
def size(x: Array, *, dim: int | None = None) -> Any:
    """The size of one axis, or a list of them all."""
    return list(x.shape) if dim is None else x.shape[dim]


@defines("shape", alias=Alias.METADATA, infer=gives(INT))
def sym_size(x: Array, *, dim: int) -> int:
    """The size of one axis."""
    return x.shape[dim]


@defines("shape", "dim", alias=Alias.METADATA, infer=gives(INT))
def rank(x: Array) -> int:
    """The number of axes."""
    return x.ndim


@defines("shape", "numel sym_numel", alias=Alias.METADATA, infer=gives(INT))
def numel(x: Array) -> int:
    """The number of elements."""
    return x.size


@defines("shape", alias=Alias.METADATA)
def is_floating_point(x: Array) -> bool:
    """Whether the dtype is a real floating one."""
    return not is_whole(x.dtype) and x.dtype.kind != "c"


def _wrapped_type(site: Site) -> Type:
    kind = site.node.inputs[0].type if site.node.inputs else type_of(site.option("a"))
    return Tensor(np.asarray(stand_in(kind)).dtype if kind in (INT, FLOAT, BOOL) else None, ())


@defines("creation", "prim::NumToTensor", infer=_wrapped_type)
def number_to_tensor(*, a: Any) -> Array:
    """A number as a tensor of no axes."""
    return np.array(a)


@defines("control", "_assert_scalar _assert_async", effect=Effect.VISIBLE)
def check(condition: Any, *, assert_msg: str = "An assertion of the model failed") -> None:
    """Fails unless a condition that the model was exported under holds."""
    if not condition:
        raise RuntimeError(assert_msg)


@defines("control", "sym_constrain_range sym_constrain_range_for_size", effect=Effect.VISIBLE)
def constrain(*, size: int, min: int | None = None, max: int | None = None) -> None:
    """Fails unless a number lies in the range that the model was exported for."""
    if (min is not None and size < min) or (max is not None and size > max):
        raise RuntimeError(f"{size} is outside the range from {min} to {max}")
