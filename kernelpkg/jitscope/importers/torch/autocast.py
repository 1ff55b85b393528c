"""Spells out the casts that torch's autocast makes inside an op, and that an exported graph does not show.

Autocast brings an op's float operands to one dtype, and the op's result then has it. Export records the result's.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from jitscope.base.dtypes import is_float
from jitscope.dialects.aten import schemas
from jitscope.importers.torch.emit import Emitter, Entry, Held
from jitscope.ir.attributes import OVERLOAD
from jitscope.ir.graph import Value
from jitscope.ir.types import Tensor, Type, type_of

_OF_PRODUCTS = {
    "einsum",
    "tensordot",
    "inner",
    "linalg_matmul",
    "linalg_multi_dot",
    "linalg_matrix_power",
    "matrix_power",
}
_OF_PRODUCTS |= {"lstm", "gru", "rnn_tanh", "rnn_relu", "lstm_cell", "gru_cell", "rnn_tanh_cell", "rnn_relu_cell"}
"""The ops that have no rule in autocast, and are made of products, which have one."""


def with_casts(
    emitter: Emitter, schema: schemas.Schema, given: dict[str, Entry], result: Type, device: str, narrow: Any
) -> dict[str, Entry]:
    """The arguments of an op under autocast for a kind of `device`, whose dtype for products is `narrow`."""
    dtype = result.dtype if isinstance(result, Tensor) else None
    if dtype is None or dtype == np.float64:
        return given
    is_product = schema.name.removeprefix("aten::") in _OF_PRODUCTS and dtype == narrow
    if not is_product and not _has_rule(schema, device):
        return given
    target = dtype if is_float(dtype) else np.dtype(np.float32)

    def cast(entry: Entry) -> Entry:
        if isinstance(entry, tuple):
            return tuple(map(cast, entry))
        if not isinstance(entry, Value | Held):
            return entry
        kind = entry.type if isinstance(entry, Value) else type_of(entry.value)
        if not isinstance(kind, Tensor) or kind.dtype is None or not is_float(kind.dtype):
            return entry
        if kind.dtype in (target, np.float64):
            return entry
        value = emitter.node("aten::to", [entry], {OVERLOAD: "dtype", "dtype": target}, ["autocast"]).output
        value.type = Tensor(target, kind.shape)
        return value

    return {name: cast(entry) for name, entry in given.items()}


def _has_rule(schema: schemas.Schema, device: str) -> bool:
    key = getattr(torch._C.DispatchKey, f"Autocast{device.upper()}", None)
    name = f"{schema.name}.{schema.overload_name}".removesuffix(".")
    return (
        key is not None
        and torch._C._dispatch_has_kernel(name)
        and torch._C._dispatch_has_kernel_for_dispatch_key(name, key)
    )
