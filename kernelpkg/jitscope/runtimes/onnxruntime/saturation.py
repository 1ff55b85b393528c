"""Finds out whether onnxruntime's 8-bit products saturate here.

On x86 without VNNI it adds each two products of uint8 and int8 in 16 bits. It moves int8 activations to uint8 first.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from jitscope.ir.graph import Graph
from jitscope.ops.record import Trait, has_trait

_SAFE = 64  # two products of 255 and such a weight fit in 16 bits
_PROBE = """
<ir_version: 8, opset_import: ["": 13]>
probe (uint8[1, 2] a) => (int32[1, 1] y) <int8[2, 1] b = {127, 127}> { y = MatMulInteger(a, b) }
"""


def remarks(graph: Graph, run: Callable[[bytes, dict[str, Any]], list[Any]]) -> list[str]:
    """A sentence, if the graph has products that could saturate, and one that `run` is given does."""
    if not _is_exposed(graph):
        return []
    from onnx import parser

    (result,) = run(parser.parse_model(_PROBE).SerializeToString(), {"a": np.full((1, 2), 255, np.uint8)})
    if (got := result.item()) == (exact := 2 * 255 * 127):
        return []
    return [
        f"On this CPU, onnxruntime's products of 8-bit activations and int8 weights can saturate: a test sum of "
        f"{exact} came out as {got}. Quantizing with reduce_range=True avoids that."
    ]


def _is_exposed(graph: Graph) -> bool:
    """Whether it has 8-bit activations, and an int8 weight that takes more than 7 bits."""
    operands = {value for node in graph.nodes() if has_trait(node, Trait.QUANTIZES) for value in node.inputs}
    weights = (x.constant for x in operands if x.is_constant and x.dtype == np.int8 and x.constant.ndim > 1)
    return any(not x.is_constant and x.dtype in (np.uint8, np.int8) for x in operands) and any(
        x.min(initial=0) < -_SAFE or x.max(initial=0) > _SAFE for x in weights
    )
