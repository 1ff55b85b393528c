"""Brings the tensors of any library to NumPy."""

from __future__ import annotations

from typing import Any

from jitscope.base.trees import map_leaves
from jitscope.devices.cpu import CPU
from jitscope.devices.transfers import adopt, transfer
from jitscope.importers.formats import is_from_torch


def on_host(value: Any) -> Any:
    """The same structure with a NumPy array for each tensor. Those that lie in host memory share it."""
    return map_leaves(value, _leaf_on_host)


def _leaf_on_host(leaf: Any) -> Any:
    if not is_from_torch(leaf):
        return transfer(adopt(leaf), CPU)
    from jitscope.dialects.aten.tensors import to_numpy

    return to_numpy(leaf)
