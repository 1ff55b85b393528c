"""Reads tensors and attributes. External data is copied, so the graph does not depend on its files afterwards."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import AttributeProto, TensorProto, numpy_helper

from jitscope.base.snapshots import NO_ROOM, snapshot
from jitscope.dialects.onnx.protos import dtype_of, read_type, text
from jitscope.errors import LoadError
from jitscope.importers.limits import MAX_DENSE_BYTES
from jitscope.ir.builder import frozen
from jitscope.ir.types import AbsentArray

MAX_READ_BYTES = 1 << 28
"""How much of a model's external data is kept in memory. The rest is kept on disk until it is used."""
_SMALL_FILE_BYTES = 1 << 20  # a copy on disk takes a file descriptor, which is too much for a smaller file
_PACKED_BITS = {
    "int4": 4,
    "uint4": 4,
    "float4_e2m1fn": 4,
    "int2": 2,
    "uint2": 2,
    "float6_e2m3fn": 6,
    "float6_e3m2fn": 6,
}


def _number(value: float) -> float:
    """An attribute is a float32. This is the shortest decimal that is the same float32: 1e-05, not 9.99999974e-06."""
    return float(str(np.float32(value)))


def _string(value: bytes) -> str | bytes:
    try:
        return value.decode()
    except UnicodeDecodeError:
        return value


class Tensors:
    """The tensors of one model. `absent` holds a sentence for each data file that is missing or too short."""

    def __init__(self, model_path: Path | None) -> None:
        self.model_path = model_path
        self.files: dict[str, np.ndarray | str] = {}  # by location: the content, or why there is none
        self.copies: dict[Path, np.ndarray] = {}  # by real path, since many locations can spell one file
        self.bytes_in_memory = 0
        self.absent: dict[str, str] = {}

    def attribute(self, attribute: AttributeProto) -> Any:
        """An attribute other than a graph, as a literal."""
        value = onnx.helper.get_attribute_value(attribute)
        return tuple(map(self._literal, value)) if isinstance(value, list) else self._literal(value)

    def _literal(self, value: Any) -> Any:
        if isinstance(value, TensorProto):
            return self.dense(value)
        if isinstance(value, onnx.SparseTensorProto):
            return self.sparse(value)
        if isinstance(value, onnx.TypeProto):
            return str(read_type(value))
        return _number(value) if isinstance(value, float) else _string(value) if isinstance(value, bytes) else value

    def dense(self, tensor: TensorProto) -> np.ndarray | AbsentArray:
        dtype, shape = dtype_of(tensor.data_type), tuple(tensor.dims[:])
        if dtype is None:
            problem = (
                f"the unknown dtype {tensor.data_type}; a newer onnx may know it" if tensor.data_type else "no dtype"
            )
            raise LoadError(f"the tensor {tensor.name!r} has {problem}.")
        try:
            if min(shape, default=0) < 0:
                raise ValueError("a size is negative")
            if tensor.data_location == TensorProto.EXTERNAL:
                if not tensor.HasField("raw_data"):
                    return frozen(self._external(tensor, dtype, shape))
                tensor = TensorProto(name=tensor.name, data_type=tensor.data_type, dims=shape, raw_data=tensor.raw_data)
            return frozen(numpy_helper.to_array(tensor))
        except (ValueError, TypeError, OverflowError, MemoryError) as error:
            raise LoadError(f"the tensor {tensor.name!r} of shape {list(shape)} is damaged: {error}.") from error

    def sparse(self, tensor: onnx.SparseTensorProto) -> np.ndarray | AbsentArray:
        values, indices, shape = self.dense(tensor.values), self.dense(tensor.indices), tuple(tensor.dims)
        for part in (values, indices):
            if isinstance(part, AbsentArray):
                return AbsentArray(values.dtype, shape, part.key, part.reason)
        if math.prod(shape) * values.dtype.itemsize > MAX_DENSE_BYTES:
            raise LoadError(f"the sparse tensor {tensor.values.name!r} is over {MAX_DENSE_BYTES:,} bytes when dense.")
        try:
            result, places = np.zeros(shape, values.dtype), np.asarray(indices)
            result.reshape(-1)[places if places.ndim == 1 else np.ravel_multi_index(tuple(places.T), shape)] = values
        except (ValueError, IndexError, TypeError) as error:
            raise LoadError(f"the sparse tensor {tensor.values.name!r} is damaged: {error}.") from error
        return frozen(result)

    def _external(self, tensor: TensorProto, dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray | AbsentArray:
        entries = {entry.key: text(entry.value) for entry in tensor.external_data}
        location, offset, count = entries.get("location", ""), int(entries.get("offset") or 0), math.prod(shape)
        size = -(-count * _PACKED_BITS.get(dtype.name, 8 * dtype.itemsize) // 8)
        if not location or offset < 0 or int(entries.get("length") or size) < size or dtype.hasobject:
            raise ValueError(f"it needs {size:,} bytes of numbers, and its external data is given as {entries}")
        if location not in self.files:
            self.files[location] = self._open(location)
        content = self.files[location]
        if not isinstance(content, str) and offset + size > len(content):
            pointer = content[:23].tobytes() == b"version https://git-lfs"
            problem = "is a Git LFS pointer. Run `git lfs pull`" if pointer else "is cut off. Download it again"
            content = f"The weights file {self._path(location)} {problem}."
        if isinstance(content, str):
            self.absent.setdefault(location, content)
            return AbsentArray(dtype, shape, f"{location}@{offset}", content)
        if dtype.name in _PACKED_BITS:
            packed = content[offset : offset + size].tobytes()
            return numpy_helper.to_array(TensorProto(data_type=tensor.data_type, dims=shape, raw_data=packed))
        return np.frombuffer(content, dtype, count, offset).reshape(shape)

    def _path(self, location: str) -> Path:
        assert self.model_path is not None
        return self.model_path.parent / location.replace("\\", "/")

    def _open(self, location: str) -> np.ndarray | str:
        if self.model_path is None:
            return f"The weights are in the file {location}, and the model has no folder. Load it by its path."
        path = self._path(location)
        real, folder = Path(os.path.realpath(path)), self.model_path.parent
        written_inside = Path(os.path.abspath(path)).is_relative_to(os.path.abspath(folder))
        # A model hub's cache keeps a model and its data as links into one folder of blobs.
        really_inside = real.is_relative_to(folder.resolve()) or real.parent == self.model_path.resolve().parent
        if not written_inside or not really_inside:
            raise LoadError(f"its external data {location!r} lies outside the model's folder. Move it in there.")
        try:
            if not real.is_file():
                return f"The weights file {path} is missing. Put it there, and load the model again."
            if real not in self.copies:
                self.copies[real] = self._copy(real)
            return self.copies[real]
        except OSError as error:
            return f"The weights file {path} cannot be read: {error.strerror}."
        except MemoryError:
            return f"The weights file {path} is too large. {NO_ROOM}"

    def _copy(self, path: Path) -> np.ndarray:
        changed = f"its weights file {path} changed while it was read. Load the model again."
        before = path.stat()
        size = before.st_size
        on_disk = size > _SMALL_FILE_BYTES and self.bytes_in_memory + size > MAX_READ_BYTES
        try:
            content = snapshot(lambda: path.open("rb"), size, on_disk=on_disk)
        except EOFError:
            raise LoadError(changed) from None
        after = path.stat()
        if (after.st_size, after.st_mtime_ns) != (size, before.st_mtime_ns):
            raise LoadError(changed)
        if not on_disk:
            self.bytes_in_memory += size
        return content
