"""Resizing by nearest neighbour, linear or cubic interpolation, one axis at a time."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from jitscope.dialects.onnx import inference
from jitscope.dialects.onnx.ops.common import Array, Ints, defines, like, wide
from jitscope.dialects.onnx.protos import opset_of
from jitscope.dialects.onnx.sizes import items_of
from jitscope.ir.graph import Node
from jitscope.ir.types import Dim, Shape, Type
from jitscope.ops import shapes
from jitscope.ops.nn.resampling import interpolate, take_clamped
from jitscope.ops.shapes import Site

_MODES = ("half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric")


def scaled_size(size: int, scale: Any) -> int:
    return math.floor(np.float32(size) * np.float32(scale))


def source_positions(size: int, count: int, scale: Any, mode: str) -> Array:
    """Where each element of the result lies in the input. Float32 decides the ties, as in onnxruntime."""
    places = np.arange(count, dtype=np.float32)
    if mode == "asymmetric":
        return places / scale
    if count == 1 and mode in ("align_corners", "pytorch_half_pixel"):
        return places
    if mode == "align_corners":
        return places * (size - 1) / (count - 1)
    shift = size / 2 * (1 - count / (scale * size)) if mode == "half_pixel_symmetric" else 0
    return shift + (places + 0.5) / scale - 0.5


def nearest_index(positions: Array, rounding: str) -> Array:
    if rounding in ("floor", "ceil"):
        return np.floor(positions) if rounding == "floor" else np.ceil(positions)
    return np.ceil(positions - 0.5) if rounding == "round_prefer_floor" else np.floor(positions + 0.5)


def _resized(site: Site) -> Type:
    def scaled(size: Dim, scale: Any) -> Dim:
        return scaled_size(size, scale) if isinstance(size, int) else size if scale == 1 else None

    def shape() -> Shape:
        dims, inputs = list(site.shape(0)), site.node.inputs
        axes = site.option("axes") or range(len(dims))
        at = 1 if site.node.op == "onnx::Upsample" or opset_of(site.node.op, site.meta) < 11 else 2
        sizes = items_of(inputs[3]) if len(inputs) > 3 else None
        if len(inputs) <= 3 and (len(inputs) <= at or inputs[at].is_constant):
            scales = site.constant(at) if len(inputs) > at else site.option("scales")
            sizes = tuple(scaled(dims[axis], scale) for axis, scale in zip(axes, scales, strict=True))
        if not sizes or site.option("keep_aspect_ratio_policy", "stretch") != "stretch":
            sizes = (None,) * len(axes)
        for axis, size in zip(axes, sizes, strict=True):
            dims[axis] = size
        return tuple(dims)

    return shapes.tensor(inference.dtype_at(site, 0), shape)


def _is_plain(node: Node) -> bool:
    attrs = node.attrs
    plain = not attrs.get("antialias") and attrs.get("keep_aspect_ratio_policy", "stretch") == "stretch"
    return plain and attrs.get("coordinate_transformation_mode", "half_pixel") in _MODES


@defines("nn", _resized, when=_is_plain)
def Resize(
    x: Array,
    roi: Array = None,
    scales: Any = None,
    sizes: Array = None,
    *,
    antialias: int = 0,
    axes: Ints = None,
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
    opset: int = 19,
) -> Array:
    """The tensor at other sizes, given as such or as factors."""
    if opset < 11:  # the factors were then the second input
        scales, coordinate_transformation_mode = roi, "asymmetric"
    result = x if mode == "nearest" else wide(x)
    changed = False
    for at, axis in enumerate(axes or range(x.ndim)):
        size = x.shape[axis]
        if sizes is None or sizes.size == 0:
            count, scale = scaled_size(size, scales[at]), np.float32(scales[at])
        else:
            count, scale = int(sizes[at]), np.float32(sizes[at]) / np.float32(max(size, 1))
        if count != size or (scale != 1 and size):
            changed = True
            positions = source_positions(size, count, scale, coordinate_transformation_mode)
            if mode == "nearest":
                index = nearest_index(positions, nearest_mode if opset >= 11 else "ceil" if scale < 1 else "floor")
                result = take_clamped(result, axis, index)
            else:
                result = interpolate(result, axis, positions, mode, cubic_coeff_a, exclude_outside)
    return like(result, x) if changed else x.copy()


@defines("nn", _resized)
def Upsample(x: Array, scales: Any, *, mode: str = "nearest") -> Array:
    """The older name of Resize."""
    return Resize(x, scales, mode=mode, opset=10)
