"""Reads a `.tflite` file into a graph. No native code runs."""

from __future__ import annotations

import math
import os
import re
import struct
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jitscope.base.dtypes import is_float
from jitscope.base.words import a_kind
from jitscope.errors import ArgumentError, LoadError
from jitscope.ir.builder import Builder
from jitscope.ir.graph import Graph, Value, split_inputs
from jitscope.ir.types import AbsentArray, Tensor, dtype_from_name
from jitscope.runtimes.arrays import on_host
from jitscope.runtimes.litert import engine
from jitscope.runtimes.litert.ops import OPERANDS, RESULTS, SCHEMA, op_name
from jitscope.runtimes.litert.quantization import Storage

_DTYPES = {"INT4": "int8", "UINT4": "uint8", "INT2": "int8", "STRING": "S", "RESOURCE": "O", "VARIANT": "O"}
_NOT_ALONE = re.compile(r"CUSTOM|WHILE|IF|CALL.*|.*VARIABLE|VAR_HANDLE|HASHTABLE.*|RANDOM.*|MULTINOMIAL|STABLEHLO.*")
_REAL = np.dtype(np.float32)


class Model(NamedTuple):
    """`tensors` has the index and the storage of each value, by its name. `feeds` has the storage of each input."""

    graph: Graph
    content: str | bytes  # a path, or the file's bytes
    tensors: dict[str, tuple[int, Storage]]
    feeds: list[Storage]


def read_model(source: Any, inputs: Any = None, *, reals: bool = False, names: Sequence[str] = ()) -> Model:
    """Quantized ports take and give real numbers if the `inputs` for them are such, or with no inputs, if `reals`.

    Ports have the names of their tensors, or those of the model's signature if `names` or `inputs` use one of those.
    """
    if not engine.is_flatbuffer(source):
        raise ArgumentError(f"LiteRT's graph is read from a .tflite file or its bytes, and not from {a_kind(source)}.")
    fb, is_path = engine.schema(), isinstance(source, str | os.PathLike)
    name, path = (os.fspath(source), Path(source).expanduser().absolute()) if is_path else ("The content", None)
    args, kwargs = on_host(split_inputs(inputs))
    try:
        content = path.read_bytes() if path else bytes(source)
        reader = _Reader(fb, content, path.stem if path else "model", [*names, *kwargs])
        reader.add_all(reals if inputs is None else not reader.takes_integers(args, kwargs))
    except OSError as error:
        raise LoadError(f"{name} cannot be read: {error.strerror or error}.") from error
    except (struct.error, ValueError, TypeError, LookupError, AttributeError, OverflowError, MemoryError) as error:
        raise LoadError(f"{name} is a LiteRT model that is cut off or damaged: {error}.") from error
    return Model(reader.graph, str(path) if path else content, reader.tensors, reader.feeds)


class _Reader:
    def __init__(self, fb: Any, content: bytes, title: str, names: Sequence[str]) -> None:
        self._content, self._model = content, fb.ModelT.InitFromPackedBuf(content)
        self._types, self._ops = (_by_number(each) for each in (fb.TensorType, fb.BuiltinOperator))
        self.graph, self.tensors = Graph(title), dict[str, tuple[int, Storage]]()
        self.graph.meta["format"] = "LiteRT"
        self._main, self._build, self._values = self._model.subgraphs[0], Builder(self.graph), dict[int, Value]()
        self._inputs, self._outputs = _indices(self._main.inputs), _indices(self._main.outputs)
        self.feeds = list(map(self._storage, self._inputs))
        self._names = self._port_names(names)
        self._outputs = self._ordered_outputs(names)

    def _port_names(self, used: Collection[str]) -> dict[int, str]:
        own = {index: _text(self._main.tensors[index].name) or f"t{index}" for index in (*self._inputs, *self._outputs)}
        signatures = self._model.signatureDefs or ()
        if len(signatures) > 1:
            keys = ", ".join(_text(each.signatureKey) for each in signatures if each.subgraphIndex)
            self.graph.meta["notices"] = (f"Only the model's main signature is read, and not {keys}.",)
        ports = [x for each in signatures if not each.subgraphIndex for x in (*each.inputs, *each.outputs)]
        signed = {each.tensorIndex: _text(each.name) for each in ports}
        return own | signed if any(name in used for name in signed.values()) else own

    def takes_integers(self, args: Any, kwargs: Mapping[str, Any]) -> bool:
        """Whether the caller has quantized an input."""
        given = dict(zip(self._inputs, args, strict=False))
        given |= {index: kwargs[self._names[index]] for index in self._inputs if self._names[index] in kwargs}
        return any(self._storage(at).is_quantized and not is_float(np.asarray(x).dtype) for at, x in given.items())

    def add_all(self, reals: bool) -> None:
        self._raw = set() if reals else {*self._inputs, *self._outputs}
        for index in self._inputs:
            value, storage = self._build.add_input(self._names[index], self._type(index)), self._storage(index)
            if reals and storage.is_quantized:  # the caller's work, which is shown since it rounds and clips
                attrs = {SCHEMA: (1, ""), RESULTS: (tuple(storage),)}
                name = f"{value.name}_quantized"
                value = self._build.node(op_name("QUANTIZE", [storage]), [value], attrs, outputs=[name]).output
            self._define(index, value)
        for operator in self._main.operators or ():
            self._operator(operator)
        self.graph.body.end.set_inputs(map(self._value, self._outputs))

    def _ordered_outputs(self, names: Sequence[str]) -> list[int]:
        """As some `names` are, or as the converted function's results were: their tensors' names end in positions."""
        if all(self._names[index] in names for index in self._outputs):
            return sorted(self._outputs, key=lambda index: names.index(self._names[index]))
        parts = [_text(self._main.tensors[index].name).rpartition(":") for index in self._outputs]
        if len({head for head, _, _ in parts}) > 1 or not all(number.isdigit() for _, _, number in parts):
            return self._outputs
        return [index for _, index in sorted(zip((int(each[2]) for each in parts), self._outputs, strict=True))]

    def _storage(self, index: int) -> Storage:
        tensor = self._main.tensors[index]
        kind, given = self._types[tensor.type], tensor.quantization
        dtype = dtype_from_name(_DTYPES.get(kind, kind.lower()))
        if given is None or given.scale is None or not len(given.scale) or dtype.kind not in "iu":
            return Storage(dtype)
        zero = given.zeroPoint if given.zeroPoint is not None and len(given.zeroPoint) else np.zeros(1, np.int64)
        if len(given.scale) == 1:
            return Storage(dtype, float(given.scale[0]), int(zero[0]))
        return Storage(dtype, given.scale, zero if len(zero) > 1 else int(zero[0]), int(given.quantizedDimension))

    def _type(self, index: int) -> Tensor:
        tensor, storage = self._main.tensors[index], self._storage(index)
        sizes = _indices(tensor.shape if tensor.shapeSignature is None else tensor.shapeSignature)
        is_real = storage.is_quantized and index not in self._raw
        is_unranked = not sizes and not tensor.hasRank and index not in self._inputs
        shape = None if is_unranked else tuple(None if size < 0 else size for size in sizes)
        return Tensor(_REAL if is_real else storage.dtype, shape)

    def _define(self, index: int, value: Value) -> None:
        value.type, self._values[index] = self._type(index), value
        self.tensors[value.name] = index, self._storage(index)

    def _name(self, index: int) -> str:
        """The name of a fused op's result lists all that was fused."""
        return self._names.get(index) or _text(self._main.tensors[index].name).partition(";")[0] or f"t{index}"

    def _value(self, index: int) -> Value:
        if index < 0:  # an operand that is left out
            return self._build.constant(None)
        if index not in self._values:
            self._values[index] = self._build.constant(self._weight(index), self._name(index))
        return self._values[index]

    def _weight(self, index: int) -> Any:
        tensor, dtype, name = self._main.tensors[index], self._storage(index).dtype, self._name(index)
        shape, kind, buffer = (
            tuple(_indices(tensor.shape)),
            self._types[tensor.type],
            self._model.buffers[tensor.buffer],
        )
        data = buffer.data
        if buffer.offset > 1:  # a large model has its weights after the flatbuffer
            data = np.frombuffer(self._content, np.uint8, buffer.size, buffer.offset)
        if tensor.sparsity is not None or tensor.externalBuffer or kind == "INT2" or dtype.kind in "SO":
            return AbsentArray(dtype, shape, name, f"Only LiteRT reads the weight {name!r}, as it is packed.")
        if data is None or not len(data):
            if math.prod(shape) and not tensor.isVariable:
                raise ValueError(f"nothing gives the tensor {name!r} its numbers")
            return np.zeros(shape, dtype)
        if kind in ("INT4", "UINT4"):
            pairs = data.view(dtype)
            return np.stack([(pairs << 4) >> 4, pairs >> 4], axis=1).reshape(-1)[: math.prod(shape)].reshape(shape)
        if len(data) < math.prod(shape) * dtype.itemsize:
            raise ValueError(f"the weight {name!r} has {len(data):,} bytes, which do not fit its shape {shape}")
        return np.frombuffer(data, dtype, math.prod(shape)).reshape(shape)

    def _operator(self, operator: Any) -> None:
        code, build = self._model.operatorCodes[operator.opcodeIndex], self._build
        number = max(code.builtinCode, code.deprecatedBuiltinCode)
        name, reads, makes = (
            self._ops.get(number, f"OP_{number}"),
            _indices(operator.inputs),
            _indices(operator.outputs),
        )
        options = operator.builtinOptions or operator.builtinOptions2
        attrs = {_snake(key): _plain(item) for key, item in vars(options).items()} if options else {}
        attrs = {key: item for key, item in attrs.items() if item is not None}
        tensors = [self._main.tensors[index] for index in reads if index >= 0]
        has_more = any(x.isVariable or (x.quantization and x.quantization.details) for x in tensors)
        if number in self._ops and not _NOT_ALONE.fullmatch(name) and not has_more:
            attrs[SCHEMA] = int(code.version), type(options).__name__.removesuffix("T") if options else ""
        storages = [None if index < 0 else self._storage(index) for index in (*reads, *makes)]
        scaled = [tuple(each) if each and each.scale is not None else None for each in storages]
        if any(scaled):
            attrs |= {OPERANDS: tuple(scaled[: len(reads)]), RESULTS: tuple(scaled[len(reads) :])}
        names = list(map(self._name, makes))
        build.scope = names[0].rpartition("/")[0] if names else ""
        op = op_name(_text(code.customCode) if name == "CUSTOM" else name, storages)
        node = build.node(op, list(map(self._value, reads)), attrs, outputs=names)
        for index, value in zip(makes, node.outputs, strict=True):
            self._define(index, value)


def _by_number(enum: type) -> dict[int, str]:
    return {number: name for name, number in vars(enum).items() if name.isupper()}


def _indices(vector: Any) -> list[int]:
    return [] if vector is None else list(map(int, vector))


def _text(item: bytes | None) -> str:
    return (item or b"").decode(errors="replace")


def _snake(name: str) -> str:
    return re.sub(r"[A-Z]", lambda match: f"_{match[0].lower()}", name)


def _plain(item: Any) -> Any:
    return tuple(np.asarray(item).tolist()) if isinstance(item, np.ndarray | list) else item
