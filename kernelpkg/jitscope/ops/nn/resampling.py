"""Reads an array at fractional positions along one axis, which is the arithmetic of resizing an image.

ONNX and torch differ in where they put the positions, so each dialect computes its own. These functions are parts of
decompositions, and must stay within what `jit.script` compiles.
"""

from __future__ import annotations

import numpy as np

from jitscope.ops.nn.storage import Array


def take_clamped(x: Array, axis: int, positions: Array) -> Array:
    """The elements at some positions, whose fractions are cut off. One beyond an edge reads that edge."""
    return np.take(x, np.clip(positions.astype(np.int64), 0, x.shape[axis] - 1), axis)


def interpolate(x: Array, axis: int, positions: Array, mode: str, a: float = -0.75, exclude_outside: int = 0) -> Array:
    """A weighted sum of the elements around each position, its taps: four if `mode` is "cubic", and else two.

    `a` is the coefficient of cubic convolution. A tap beyond an edge reads that edge, or with `exclude_outside` is left
    out, and the other weights are scaled to add up to 1.
    """
    size = x.shape[axis]
    taps = np.floor(positions) + (np.arange(-1, 3) if mode == "cubic" else np.arange(2))[:, None]
    gap = np.abs(positions - taps)
    if mode == "cubic":
        weights = np.where(gap <= 1, ((a + 2) * gap - (a + 3)) * gap * gap + 1, a * (((gap - 5) * gap + 8) * gap - 4))
    else:
        weights = 1 - gap
    if exclude_outside:
        weights = weights * ((taps >= 0) & (taps < size))
        weights = weights / np.sum(weights, axis=0)
    indices, weights = np.clip(taps, 0, size - 1).astype(np.int64), weights.astype(np.result_type(x, 1.0))
    along_axis = (-1,) + (1,) * (x.ndim - 1 - axis % x.ndim)
    result = np.take(x, indices[0], axis) * np.reshape(weights[0], along_axis)
    for tap in range(1, len(taps)):
        result = result + np.take(x, indices[tap], axis) * np.reshape(weights[tap], along_axis)
    return result
