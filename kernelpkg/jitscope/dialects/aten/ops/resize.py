"""`interpolate`: images are resampled one axis at a time, at positions that torch computes in float32."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitscope.dialects.aten import inference
from jitscope.dialects.aten.ops.common import Array, Ints, defines, like, wide
from jitscope.ir.types import Shape
from jitscope.ops import shapes
from jitscope.ops.nn.resampling import interpolate, take_clamped


def ratio(size: int, count: int, scale: float | None) -> float:
    return 1 / scale if scale else size / count


def nearest(x: Array, axis: int, count: int, scale: float | None, align_corners: bool) -> Array:
    size = x.shape[axis]
    step = np.float32(ratio(size, count, None if count in (size, 2 * size) else scale))
    return take_clamped(x, axis, np.arange(count, dtype=np.float32) * step)


def nearest_exact(x: Array, axis: int, count: int, scale: float | None, align_corners: bool) -> Array:
    centers = (np.arange(count, dtype=np.float32) + 0.5) * np.float32(ratio(x.shape[axis], count, scale))
    return take_clamped(x, axis, centers)


def sources(x: Array, axis: int, count: int, scale: float | None, align_corners: bool) -> Array:
    """Where on the input's axis each position of the output lies."""
    places = np.arange(count, dtype=x.dtype)
    if align_corners:
        return places * ((x.shape[axis] - 1) / max(count - 1, 1))
    return (places + 0.5) * ratio(x.shape[axis], count, scale) - 0.5


def linear(x: Array, axis: int, count: int, scale: float | None, align_corners: bool) -> Array:
    places = np.maximum(sources(x, axis, count, None if count == x.shape[axis] else scale, align_corners), 0)
    return interpolate(x, axis, places, "linear")


def cubic(x: Array, axis: int, count: int, scale: float | None, align_corners: bool) -> Array:
    return interpolate(x, axis, sources(x, axis, count, scale, align_corners), "cubic")


def _resized_shape(site: shapes.Site) -> Shape:
    had, factors = site.shape(0), site.option("scale_factors")
    if factors is None:
        return (*had[:2], *inference.sizes(site, "output_size"))
    pairs = zip(had[2:], factors, strict=True)
    return (*had[:2], *(int(size * factor) if isinstance(size, int) else None for size, factor in pairs))


def _has_floats(node: Any) -> bool:
    """torch blends uint8 images in fixed point."""
    return node.inputs[0].dtype != np.uint8


def _resampler(names: str, help: str, along: Any, **more: Any) -> None:
    @defines("nn", names, help=help, infer=inference.shaped(_resized_shape), **more)
    def resample(
        x: Array,
        *,
        output_size: Ints = None,
        align_corners: bool = False,
        scale_factors: Any = None,
        scales: float | None = None,
        scales_d: float | None = None,
        scales_h: float | None = None,
        scales_w: float | None = None,
    ) -> Array:
        given = (scales_d, scales_h, scales_w if scales is None else scales)
        factors = given[5 - x.ndim :] if scale_factors is None else scale_factors
        result = wide(x)
        for at in range(x.ndim - 2):
            count = int(x.shape[at + 2] * factors[at]) if output_size is None else output_size[at]
            result = along(result, at + 2, count, factors[at], align_corners)
        return like(result, x)


_resampler(" ".join(f"upsample_nearest{rank}d" for rank in "123"), "Resized by repeating pixels.", nearest)
_resampler(
    " ".join(f"_upsample_nearest_exact{rank}d" for rank in "123"), "Resized by the nearest pixels.", nearest_exact
)
_resampler("upsample_linear1d upsample_bilinear2d upsample_trilinear3d", "Resized linearly.", linear, when=_has_floats)
_resampler("upsample_bicubic2d", "Resized by cubic convolution.", cubic, when=_has_floats)
