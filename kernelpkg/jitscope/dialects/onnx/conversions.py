"""The nodes that take a value from one precision to another, for whoever joins graphs of different precisions."""

from __future__ import annotations

from typing import Any

import numpy as np

QUANTIZE, DEQUANTIZE = "onnx::QuantizeLinear", "onnx::DequantizeLinear"


def cast(dtype: np.dtype, *, in_onnx: bool) -> tuple[str, dict[str, Any]]:
    """An op and its attributes."""
    if not in_onnx:
        return "astype", {"dtype": dtype}
    from jitscope.dialects.onnx.protos import code_of

    return "onnx::Cast", {"to": code_of(dtype)}
