"""The ops of `torch.jit.optimize_for_inference`, as the plain ops that they stand for.

They work on tensors in oneDNN's own layout, and most exist only inside TorchScript's interpreter. The layout changes no
value, so here the tensors stay dense.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

_PLAIN = {
    "prim::mkldnn_convolution": ("conv2d", ""),
    "prim::MKLDNNHardSwish": ("hardswish", ""),
    "prim::MKLDNNHardSigmoid": ("hardsigmoid", ""),
    "prim::MKLDNNHardTanh": ("hardtanh", ""),
    "prim::MKLDNNClamp": ("clamp", ""),
    "prim::MKLDNNScalarMul": ("mul", "Scalar"),
    "prim::MKLDNNLayerNorm": ("layer_norm", ""),
    "aten::to_mkldnn": ("clone", ""),
}
PASSES_ON = "prim::BroadcastMKLDNNTensors"


def plain_call(kind: str, args: Sequence[Any], attrs: Mapping[str, Any]) -> tuple[str, str, list[Any]] | None:
    """The op, the overload and the arguments that do the same, if this is such an op."""
    if (found := _PLAIN.get(kind.removesuffix("_"))) is None:
        return None
    name, overload = found
    if name == "conv2d" and isinstance(args[3], tuple):
        name = f"conv{len(args[3])}d"
    if kind.endswith("_") and name != "layer_norm":  # nothing reads a layer norm's operand afterwards
        name += "_"
    bounds = [attrs[each] for each in ("min_val", "max_val") if each in attrs]
    return f"aten::{name}", overload, [*args[: 1 if name == "clone" else None], *bounds]
