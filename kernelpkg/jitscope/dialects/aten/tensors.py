"""Values on their way between torch and NumPy. Both sides see the same memory."""

from __future__ import annotations

from collections.abc import Hashable
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch

from jitscope.base.dtypes import is_numpys
from jitscope.base.trees import map_leaves
from jitscope.dialects.aten.dtypes import BY_NAME
from jitscope.ir.types import AbsentArray


def name_of(constant: Any) -> str:
    """`float32` for `torch.float32`, and the same for layouts and memory formats."""
    return str(constant).removeprefix("torch.")


def dtype_of(tensor: torch.Tensor) -> np.dtype | None:
    """None for what NumPy cannot hold: quantized, sparse and nested tensors."""
    return BY_NAME.get(name_of(tensor.dtype)) if tensor.layout == torch.strided and not tensor.is_nested else None


def to_numpy(value: Any) -> Any:
    """The same structure with arrays for tensors. A tensor that NumPy cannot hold stays, for torch's own ops."""
    return map_leaves(value, _leaf_to_numpy, fresh=True)


def _leaf_to_numpy(value: Any) -> Any:
    if not isinstance(value, torch.Tensor) or (dtype := dtype_of(value)) is None:
        return str(value) if isinstance(value, torch.device) else value
    tensor = value.detach().cpu().resolve_conj().resolve_neg()
    if is_numpys(dtype):
        return tensor.numpy()
    return tensor.view(getattr(torch, f"int{8 * dtype.itemsize}")).numpy().view(dtype)


def to_torch(value: Any) -> Any:
    """The same structure with tensors for arrays."""
    return map_leaves(value, _leaf_to_torch, fresh=True)


def _leaf_to_torch(value: Any) -> Any:
    if isinstance(value, np.dtype):
        return getattr(torch, value.name)
    if not isinstance(value, np.ndarray | np.generic):
        return value
    array = np.asarray(value)
    if min(array.strides, default=0) < 0 or not array.flags.aligned:
        array = array.copy()
    bits = array if is_numpys(array.dtype) else array.view(f"i{array.itemsize}")  # bfloat16 crosses as integers
    if not bits.flags.writeable:  # torch has no read-only tensors, and warns of that. Its schemas say what it writes.
        interface = bits.__array_interface__ | {"data": (bits.ctypes.data, False)}
        bits = np.asarray(SimpleNamespace(__array_interface__=interface, owner=bits))
    return torch.from_numpy(bits).view(getattr(torch, array.dtype.name))


def _has_numbers(value: Any) -> bool:
    return not value.is_meta and not isinstance(value, torch._subclasses.FakeTensor)


def identity(value: Any) -> Hashable:
    """A key that two tensors share if they are the same elements, or None."""
    if not isinstance(value, torch.Tensor) or dtype_of(value) is None or not _has_numbers(value) or not value.numel():
        return None
    return value.device, value.data_ptr(), value.dtype, value.shape, value.stride()


def weight(value: Any, name: str, *, copy: bool) -> Any:
    """What a graph holds for an object of a model's."""
    if isinstance(value, torch.Tensor) and (dtype := dtype_of(value)) is not None and not _has_numbers(value):
        reason = f"The weight {name} has no numbers: the model was built on the meta device, or from fake tensors."
        return AbsentArray(dtype, tuple(map(int, value.shape)), name, reason)
    converted = to_numpy(value)
    return converted.copy(order="K") if copy and isinstance(converted, np.ndarray) else converted
