"""Questions about dtypes that also hold for those of ml_dtypes, such as bfloat16, which NumPy classes as void."""

from __future__ import annotations

from typing import Any

import numpy as np


def is_numpys(dtype: np.dtype) -> bool:
    """Whether NumPy itself has a dtype. Other libraries often cannot take one that it lacks."""
    return dtype.type.__module__ == "numpy"


def is_float(dtype: np.dtype) -> bool:
    """True also for complex numbers, and for the floats that NumPy itself lacks."""
    return dtype.kind in "fc" or "float" in dtype.name


def float_info(dtype: np.dtype) -> np.finfo[Any]:
    if is_numpys(dtype):
        return np.finfo(dtype)
    import ml_dtypes

    return ml_dtypes.finfo(dtype)


def widened(array: np.ndarray) -> np.ndarray:
    """An array in a dtype in which NumPy can subtract it."""
    if array.dtype.kind in "fc" and array.dtype.itemsize >= 4:
        return array
    return array.astype(np.float32 if is_float(array.dtype) else np.float64)


def bits(array: np.ndarray) -> np.ndarray:
    """An array's elements as raw bits, in which NaN equals itself and 0.0 is not -0.0."""
    return array.view(f"u{array.itemsize}" if array.itemsize in (1, 2, 4, 8) else f"V{array.itemsize}")


def as_real(array: Any) -> Any:
    """An array of numbers that can be ordered, with at least 32 bits each."""
    real = np.abs(array) if array.dtype.kind == "c" else array
    return real.astype(np.float32) if real.dtype.kind not in "iuf" or real.dtype.itemsize < 4 else real
