"""The statistics of an array, computed where it lies, so that only a few numbers leave a device."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from jitscope.base.dtypes import as_real
from jitscope.devices import device_of
from jitscope.devices.base import Accelerator, Array
from jitscope.devices.cpu import CPU
from jitscope.devices.transfers import move

_CHUNK = 1 << 14  # elements at a time on the CPU, so that their float64 copies stay in its cache


class Statistics(NamedTuple):
    """All but the counts are of the finite elements, and are None if there are none. Complex ones count by size."""

    low: Any
    high: Any
    mean: float | None
    nans: int
    infinities: int
    histogram: list[int]  # of equal bins from `low` to `high`


def statistics(array: Array, bins: int = 24) -> Statistics:
    """The range, mean and histogram of an array of numbers on any device.

    >>> statistics(jit.to(np.array([1.0, 2.0, 6.0, np.nan]), "sim:0"), bins=2)
    Statistics(low=np.float64(1.0), high=np.float64(6.0), mean=3.0, nans=1, infinities=0, histogram=[2, 1])
    """
    device = device_of(array)
    if not isinstance(device, Accelerator):
        with np.errstate(all="ignore"):
            return _statistics(np.asarray(array), bins, _CHUNK)
    with device.current_stream().current():
        return _statistics(array, bins, array.size)


def _statistics(array: Array, bins: int, chunk: int) -> Statistics:
    real = as_real(array).reshape(-1)
    is_finite = np.isfinite(real)
    finite = real if is_finite.all() else real[is_finite]
    nans = int(np.isnan(real).sum()) if finite.size < real.size else 0
    counts = nans, real.size - finite.size - nans
    if not finite.size:
        return Statistics(None, None, None, *counts, [0] * bins)
    low, high = move(finite.min(), CPU), move(finite.max(), CPU)
    scale = max(abs(float(low)), abs(float(high))) or 1.0
    start, width = float(low) / scale, float(high) / scale - float(low) / scale
    total: Any = 0.0
    histogram: Any = 0
    for at in range(0, finite.size, chunk):
        unit = finite[at : at + chunk].astype(np.float64) / scale  # in [-1, 1], where no sum and no range overflows
        places = (unit - start) * (bins / width) if width else np.full_like(unit, bins // 2)
        histogram = histogram + np.bincount(places.astype(np.intp).clip(0, bins - 1), minlength=bins)
        total = total + unit.sum()
    return Statistics(low, high, float(total) / finite.size * scale, *counts, histogram.tolist())
