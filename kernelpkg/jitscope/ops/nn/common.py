"""What the ops of this package share: their forms of `define`, and their shape rules."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from typing import Any, cast

import numpy as np

from jitscope.ir.graph import Node
from jitscope.ir.types import NONE, Shape, Tensor, Type
from jitscope.ops import shapes
from jitscope.ops.define import F, define
from jitscope.ops.nn.storage import float_dtype
from jitscope.ops.record import OPS, Kernel, plain_function
from jitscope.ops.samples import Sample
from jitscope.ops.shapes import Site


def core(signature: str, infer: shapes.Rule, *samples: Sample, **more: Any) -> Callable[[F], F]:
    """Register the decorated kernel under its own name. The first line of its docstring is the op's help."""

    def decorate(kernel: F) -> F:
        fields = {"family": "nn", "takes_out": "out" in inspect.signature(kernel).parameters, **more}
        define(name=kernel.__name__, signature=signature, kernel=kernel, infer=infer, samples=samples, **fields)(kernel)
        return cast(F, plain_function(OPS[kernel.__name__]))

    return decorate


def composite(
    signature: str, infer: shapes.Rule, *samples: Sample, formula: Kernel | None = None, **more: Any
) -> Callable[[F], F]:
    """Register a kernel that has a decomposition: `formula`, or else the kernel's own source."""

    def decorate(kernel: F) -> F:
        fields = {"decomposes": _unless_out if formula is None else formula_holds, **more}
        return core(signature, infer, *samples, decomposition=formula or kernel, **fields)(kernel)

    return decorate


def _unless_out(node: Node, meta: Mapping[str, Any]) -> bool:
    return "out" not in node.keywords and "out" not in node.attrs


def _dtypes(node: Node) -> list[np.dtype]:
    kinds = (value.type for value in node.inputs)
    return [kind.dtype for kind in kinds if isinstance(kind, Tensor) and kind.dtype is not None]


def formula_holds(node: Node, meta: Mapping[str, Any]) -> bool:
    """A tuned kernel reads small and unsigned integers as float64, where a formula would wrap round or narrow."""
    narrow = any(dtype.kind in "ub" or (dtype.kind == "i" and dtype.itemsize < 4) for dtype in _dtypes(node))
    return _unless_out(node, meta) and not narrow


def formula_has_range(node: Node, meta: Mapping[str, Any]) -> bool:
    """A kernel takes the statistics of half-precision input in float32, where a formula would overflow."""
    return formula_holds(node, meta) and all(dtype.itemsize >= 4 for dtype in _dtypes(node))


def operand_types(site: Site) -> list[Type]:
    """The type of each operand in the signature, however it is passed; NONE for one that is left out."""
    named = site.node.named_inputs
    rest = [name.rstrip("?") for name in OPS[site.node.op].operands[len(site.types) :]]
    if any(site.node.attrs.get(name) is not None for name in rest):
        raise shapes.Undecided
    return [*site.types, *(named[name].type if name in named else NONE for name in rest)]


def floating(*kinds: Type) -> np.dtype | None:
    """The floating dtype that operands of these types promote to, if that is known."""
    try:
        return float_dtype(*(shapes.stand_in(kind) for kind in kinds if kind != NONE))
    except (shapes.Undecided, TypeError):
        return None


def floats_shaped(shape: Callable[[Site], Shape]) -> shapes.Rule:
    """A rule for an op that gives the floating dtype of all its operands."""
    return lambda site: shapes.tensor(floating(*operand_types(site)), lambda: shape(site))


def broadcast_shape(site: Site) -> Shape:
    return shapes.broadcast(*(shapes.shape_of(kind) for kind in operand_types(site) if kind != NONE))


pointwise = floats_shaped(broadcast_shape)
like_input = floats_shaped(lambda site: site.shape(0))
