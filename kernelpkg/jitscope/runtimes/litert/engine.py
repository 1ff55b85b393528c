"""All calls of LiteRT's interpreter. They run in `CHILD`, but for those on a user's own interpreter."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import pickle
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitscope.errors import CannotRun, how_to_install
from jitscope.importers.formats import head_of
from jitscope.runtimes.child import Child
from jitscope.runtimes.litert.quantization import Storage
from jitscope.runtimes.session import RunFailed

CHILD = Child("LiteRT")
_SMALL = 1 << 17  # bytes, up to which the model of one op is kept


class Operator(NamedTuple):
    """One op by the names of LiteRT's schema. `options` is the name of their table, and `fields` are its fields."""

    name: str
    version: int
    options: str
    fields: Mapping[str, Any]


class Operand(NamedTuple):
    array: np.ndarray
    storage: Storage
    is_weight: bool


def is_installed() -> bool:
    return importlib.util.find_spec("ai_edge_litert") is not None


def schema() -> Any:
    """The module that reads and writes `.tflite` files. It is plain Python."""
    if not is_installed():
        raise CannotRun(f"A .tflite model needs LiteRT. {how_to_install('litert')}")
    from ai_edge_litert import schema_py_generated

    return schema_py_generated


def is_flatbuffer(source: Any) -> bool:
    """Whether it is a `.tflite` file, or the content of one."""
    return head_of(source)[4:8] == b"TFL3"


def is_live(source: Any) -> bool:
    """Whether it is an interpreter of LiteRT, or of TensorFlow Lite before it."""
    return any(kind.__name__ == "Interpreter" and "lite" in kind.__module__ for kind in type(source).__mro__)


def _interpreter(model: str | bytes, *, delegates: bool, keeps_all: bool = False) -> Any:
    from ai_edge_litert.interpreter import Interpreter, OpResolverType

    try:
        return Interpreter(
            **{"model_path" if isinstance(model, str) else "model_content": model},
            experimental_op_resolver_type=OpResolverType["AUTO" if delegates else "BUILTIN_WITHOUT_DEFAULT_DELEGATES"],
            experimental_preserve_all_tensors=keeps_all,
        )
    except (ValueError, RuntimeError) as error:
        raise CannotRun(f"LiteRT cannot load the model: {_one_line(error)}") from None


def _one_line(error: Exception) -> str:
    return " ".join(str(error).split())[:600]


def invoke(interpreter: Any, feeds: Sequence[np.ndarray], wanted: Sequence[int]) -> dict[int, np.ndarray]:
    """Run once, and give those of the `wanted` tensors that hold numbers afterwards, by their indices."""
    try:
        details = interpreter.get_input_details()
        for each, array in zip(details, feeds, strict=True):
            if tuple(each["shape"]) != array.shape:
                interpreter.resize_tensor_input(each["index"], array.shape)
        interpreter.allocate_tensors()
        for each, array in zip(details, feeds, strict=True):
            interpreter.set_tensor(each["index"], array)
        interpreter.invoke()
    except (ValueError, RuntimeError) as error:
        is_missing = "custom op" in str(error) or "Select TensorFlow op" in str(error)
        raise (CannotRun if is_missing else RunFailed)(_one_line(error)) from None
    found = {}
    for index in wanted:
        with contextlib.suppress(ValueError):
            found[index] = np.asarray(interpreter.get_tensor(index))
    return found


def run(
    model: str | bytes, feeds: Sequence[np.ndarray], wanted: Sequence[int], delegates: bool, keeps_all: bool
) -> dict[int, np.ndarray]:
    """Each run has a new interpreter, and so starts from the model's first state."""
    return invoke(_interpreter(model, delegates=delegates, keeps_all=keeps_all), feeds, wanted)


def run_one_op(
    operator: Operator, operands: Sequence[Operand | None], results: Sequence[tuple[Storage, Sequence[int]]]
) -> list[np.ndarray]:
    """The results of a model of one op, given how each is stored and a shape that LiteRT corrects."""
    feeds = [each.array for each in operands if each and not each.is_weight]
    forms = [each and (each.storage, each.array.shape, each.array if each.is_weight else None) for each in operands]
    spec = pickle.dumps((operator, forms, results))
    content = (_one_op if len(spec) <= _SMALL else _one_op.__wrapped__)(spec)
    first = sum(each is not None for each in operands)
    return list(run(content, feeds, range(first, first + len(results)), False, False).values())


@functools.lru_cache(maxsize=1024)
def _one_op(spec: bytes) -> bytes:
    """The file of such a model, with its operands as the first tensors. To write it takes longer than to run it."""
    import flatbuffers

    operator, operands, results = pickle.loads(spec)
    fb = schema()
    model, graph, op = fb.ModelT(version=3, buffers=[fb.BufferT()]), fb.SubGraphT(tensors=[], inputs=[]), fb.OperatorT()

    def add(storage: Storage, shape: Sequence[int], weight: np.ndarray | None = None) -> int:
        tensor = fb.TensorT(shape=list(shape), type=getattr(fb.TensorType, storage.dtype.name.upper()))
        tensor.name = f"t{len(graph.tensors)}"
        if storage.scale is not None:
            scale, zero = np.broadcast_arrays(np.atleast_1d(storage.scale), storage.zero_point)
            tensor.quantization = fb.QuantizationParametersT(
                scale=scale.astype(np.float32), zeroPoint=zero.astype(np.int64), quantizedDimension=storage.axis
            )
        if weight is not None:
            tensor.buffer = len(model.buffers)
            model.buffers.append(fb.BufferT(data=weight.reshape(-1).view(np.uint8)))
        graph.tensors.append(tensor)
        return len(graph.tensors) - 1

    op.inputs = [-1 if each is None else add(*each) for each in operands]
    graph.inputs = [index for index in op.inputs if index >= 0 and not graph.tensors[index].buffer]
    graph.outputs = op.outputs = [add(*each) for each in results]
    if operator.options:
        slot = "builtinOptions" if hasattr(fb.BuiltinOptions, operator.options) else "builtinOptions2"
        setattr(op, slot, getattr(fb, f"{operator.options}T")(**operator.fields))
        setattr(op, f"{slot}Type", getattr(getattr(fb, f"B{slot[1:]}"), operator.options))
    code = getattr(fb.BuiltinOperator, operator.name)
    model.operatorCodes = [fb.OperatorCodeT(min(code, 127), None, operator.version, code)]
    model.subgraphs, graph.operators = [graph], [op]
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    return bytes(builder.Output())
