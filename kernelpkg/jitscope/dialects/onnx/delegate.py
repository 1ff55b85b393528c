"""Runs one node in another library: onnxruntime where it is installed and has a kernel, and else onnx.reference."""

from __future__ import annotations

import functools
import importlib.util
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from jitscope.base.dtypes import is_numpys
from jitscope.dialects.onnx.protos import code_of, find_schema, opset_of, prefix_of, split_op, write_node
from jitscope.errors import CannotRun
from jitscope.ir.builder import frozen
from jitscope.ir.graph import Node
from jitscope.ir.types import Shape, Tensor
from jitscope.ops.record import Kernel

Engine = Callable[[dict[str, Any]], Sequence[Any]]

_BETTER_IN_REFERENCE = ("onnx::DFT", "onnx::STFT", "onnx::MaxUnpool")
"""NumPy's Fourier transform is more exact than onnxruntime's, whose MaxUnpool refuses some valid shapes."""
_MOST_ENGINES = 16


@functools.cache
def _onnxruntime() -> Any:
    if importlib.util.find_spec("onnxruntime") is None:
        return None
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    return importlib.import_module("onnxruntime")


@functools.cache
def onnxruntime_ops() -> frozenset[str]:
    """The ops for which onnxruntime has a CPU kernel, by our names."""
    if (ort := _onnxruntime()) is None:
        return frozenset()
    kernels = ort.capi.onnxruntime_pybind11_state.get_all_opkernel_def()
    on_cpu = (each for each in kernels if each.provider == "CPUExecutionProvider")
    return frozenset(f"{prefix_of(each.domain)}::{each.op_name}" for each in on_cpu)


def delegate(node: Node, meta: Mapping[str, Any]) -> Kernel | None:
    """A function of the node's inputs, or None if no library here knows the op."""
    opset = opset_of(node.op, meta)
    if node.blocks or (find_schema(node.op, opset) is None and node.op not in onnxruntime_ops()):
        return None
    dtypes = [value.type.dtype if isinstance(value.type, Tensor) else None for value in node.outputs]
    constants = [value.is_constant and isinstance(value.constant, np.ndarray) for value in node.inputs]
    return _Delegated(node.op, node.attrs, opset, dtypes, constants)


def _is_native(dtype: np.dtype | None) -> bool:
    return dtype is None or is_numpys(dtype)


def _as_input(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_as_input, value))
    if value is None or isinstance(value, dict):
        return value
    array = np.asarray(value, order="C")
    return frozen(array.astype(object) if array.dtype.kind in "UST" else array)


def _type_proto(value: Any, shape: Shape | None = None) -> onnx.TypeProto:
    if isinstance(value, list):
        return helper.make_sequence_type_proto(_type_proto(value[0] if value else np.float32(0)))
    if isinstance(value, dict):
        key, item = map(_as_input, next(iter(value.items()), (0, 0.0)))
        item_type = _type_proto(item.astype(np.float32) if item.dtype == np.float64 else item)
        return helper.make_map_type_proto(code_of(key.dtype), item_type)
    return helper.make_tensor_type_proto(code_of(value.dtype), shape)


class _Delegated:
    """Engines are built on first use, for each combination of input dtypes. If one fails, the next is tried."""

    def __init__(
        self, op: str, attrs: dict[str, Any], opset: int, dtypes: list[np.dtype | None], constants: list[bool]
    ) -> None:
        self.op, self.attrs, self.opset, self.dtypes = op, attrs, opset, dtypes
        self.constants = constants  # onnxruntime gets these as weights, since some kernels treat those differently
        self.engines: dict[tuple[Any, ...], Engine] = {}

    def __call__(self, *inputs: Any) -> Any:
        arrays = list(map(_as_input, inputs))
        kinds = tuple(x.dtype if isinstance(x, np.ndarray) else x is None or str(_type_proto(x)) for x in arrays)
        feeds = {f"in{at}": x for at, x in enumerate(arrays) if x is not None}
        shapes, failures = tuple(getattr(x, "shape", None) for x in arrays), []
        for way in sorted(
            self._ways(arrays), key=lambda way: (way, kinds, shapes * (way == "sized")) not in self.engines
        ):
            key = way, kinds, shapes * (way == "sized")
            try:
                engine = self.engines.get(key) or self._engine(way, arrays)
                results = engine(feeds)
            except Exception as error:  # each library has classes of its own
                failures.append(error)
                if way == "open" and "INVALID_ARGUMENT" in str(error) and not isinstance(error, CannotRun):
                    break  # the inputs are wrong, and onnx.reference checks less
                continue
            if key not in self.engines and len(self.engines) >= _MOST_ENGINES:
                self.engines.clear()
            self.engines[key] = engine
            outputs = [_as_output(result, dtype, arrays) for result, dtype in zip(results, self.dtypes, strict=True)]
            return outputs[0] if len(outputs) == 1 else tuple(outputs)
        raise next((each for each in failures if not isinstance(each, CannotRun)), failures[-1])

    def _ways(self, arrays: list[Any]) -> list[str]:
        """onnxruntime with open sizes or with these, which some of its ops must know ahead, and onnx.reference."""
        if find_schema(self.op, self.opset) is None:
            return ["open", "sized"]
        native = all(map(_is_native, [*self.dtypes, *(getattr(x, "dtype", None) for x in arrays)]))
        if not native or self.op not in onnxruntime_ops():
            return ["reference"]
        return ["reference", "open"] if self.op in _BETTER_IN_REFERENCE else ["open", "reference"]

    def _engine(self, way: str, arrays: list[Any]) -> Engine:
        given = {at: x for at, x in enumerate(arrays) if x is not None}
        weights = {at: x for at, x in given.items() if self.constants[at] and way != "reference"}
        types = {at: _type_proto(x, getattr(x, "shape", None) if way == "sized" else None) for at, x in given.items()}
        model = model_of(self.op, self.attrs, self.opset, types, weights, len(arrays), len(self.dtypes))
        if way == "reference":
            try:
                return _reference_engine(model)
            except NotImplementedError as error:
                raise CannotRun(
                    f"neither jitscope, onnxruntime nor onnx.reference has a kernel for it. {error}"
                ) from error
        try:
            session = session_of(model)
        except Exception as error:
            raise CannotRun(f"jitscope has no kernel for it, and onnxruntime refuses it. {error}") from error
        names = [each.name for each in model.graph.input]
        return lambda feeds: session.run(None, {name: feeds[name] for name in names})


def model_of(
    op: str,
    attrs: Mapping[str, Any],
    opset: int,
    types: Mapping[int, onnx.TypeProto],
    weights: Mapping[int, np.ndarray],
    inputs: int,
    outputs: int,
) -> onnx.ModelProto:
    """A model of one node. `types` has the inputs that are given, by position, and `weights` those that are fixed."""
    schema = find_schema(op, opset)
    node = write_node(op, attrs, [at in types for at in range(inputs)], outputs, schema)
    ports = [helper.make_value_info(f"in{at}", kind) for at, kind in types.items() if at not in weights]
    tensors = [numpy_helper.from_array(array, f"in{at}") for at, array in weights.items()]
    graph = helper.make_graph([node], "node", ports, [onnx.ValueInfoProto(name=name) for name in node.output], tensors)
    # The oldest opset with this meaning, since onnxruntime refuses one that is newer than itself.
    opsets = {"": 21, split_op(op)[0]: schema.since_version if schema else min(opset, 21)}
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid(*each) for each in opsets.items()], ir_version=10
    )


def session_of(model: onnx.ModelProto) -> Any:
    ort = _onnxruntime()
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1  # a model may have hundreds of these sessions, and each would start a pool
    options.enable_cpu_mem_arena = False
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    return ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])


def _reference_engine(model: onnx.ModelProto) -> Engine:
    from onnx.reference import ReferenceEvaluator

    evaluator, lock = ReferenceEvaluator(model), threading.Lock()

    def run(feeds: dict[str, Any]) -> Any:
        with lock:  # some of its ops keep their state on themselves
            return evaluator.run(None, feeds)

    return run


def _as_output(result: Any, dtype: np.dtype | None, inputs: list[Any]) -> Any:
    """A result in its declared dtype and in storage of its own, as the op's record promises."""
    if isinstance(result, list):
        return [_as_output(item, None, inputs) for item in result]
    if not isinstance(result, np.ndarray | np.generic):
        return result
    array = np.asarray(result, object if result.dtype.kind in "US" else dtype)
    shared = any(isinstance(x, np.ndarray) and np.may_share_memory(array, x) for x in inputs)
    return array.copy() if shared or not array.flags.writeable else array
