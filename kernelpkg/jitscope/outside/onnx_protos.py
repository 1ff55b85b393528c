"""Copies of a user's `ModelProto` for other libraries, whose own functions change the one that they are given."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from pathlib import Path
from typing import Any


def _tensors(message: Any) -> Iterator[Any]:
    """Every `TensorProto` in a model, at any depth."""
    for field, value in message.ListFields():
        kind = field.message_type and field.message_type.name
        if kind in (None, "ValueInfoProto"):
            continue
        for item in [value] if hasattr(value, "ListFields") else value:
            if kind == "TensorProto":
                yield item
            else:
                yield from _tensors(item)


def unmarked_copy(model: Any) -> Any:
    """A copy in which no tensor that holds its data is marked as external. `onnx.save` would move that data out."""
    model = copy.deepcopy(model)
    for tensor in _tensors(model):
        if tensor.data_location == tensor.EXTERNAL and tensor.HasField("raw_data"):
            tensor.ClearField("data_location")
            tensor.ClearField("external_data")
    return model


def save_copy(model: Any, path: Path) -> None:
    """Save a model, and leave it as it is. Weights that one file cannot hold go to another beside it."""
    import onnx

    from jitscope.exporters.onnx.model import ONE_FILE

    model = unmarked_copy(model)
    is_large = sum(len(tensor.raw_data) for tensor in _tensors(model)) > ONE_FILE
    onnx.save(model, path, save_as_external_data=is_large, convert_attribute=True)
