"""A user's ONNX model as a `ModelProto` that holds its weights, and that another library may change."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from jitscope.errors import LoadError
from jitscope.ir.types import AbsentArray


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


def _unmark(tensor: Any) -> None:
    tensor.ClearField("data_location")
    tensor.ClearField("external_data")


def unmarked_copy(model: Any) -> Any:
    """A copy in which no tensor that holds its data is marked as external. `onnx.save` would move that data out."""
    model = copy.deepcopy(model)
    for tensor in _tensors(model):
        if tensor.data_location == tensor.EXTERNAL and tensor.HasField("raw_data"):
            _unmark(tensor)
    return model


def with_weights(path: Path) -> Any:
    """The model in a file, with its external data inside it. `onnx.load` refuses the links of a model hub's cache."""
    import onnx

    from jitscope.importers.onnx.tensors import Tensors

    model, reader = onnx.load(path, format="protobuf", load_external_data=False), Tensors(path)
    for tensor in _tensors(model):
        if tensor.data_location == tensor.EXTERNAL:
            if isinstance(array := reader.dense(tensor), AbsentArray):
                raise LoadError(array.reason)
            tensor.raw_data = onnx.numpy_helper.from_array(array).raw_data
            _unmark(tensor)
    return model


def save_copy(model: Any, path: Path) -> None:
    """Save a model, and leave it as it is. Weights that one file cannot hold go to another beside it."""
    import onnx

    from jitscope.exporters.onnx.model import ONE_FILE

    model = unmarked_copy(model)
    is_large = sum(len(tensor.raw_data) for tensor in _tensors(model)) > ONE_FILE
    onnx.save(model, path, save_as_external_data=is_large, convert_attribute=True)
