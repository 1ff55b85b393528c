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
from onnx import helper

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
    shapes = [value.shape if value.is_constant else None for value in node.inputs]
    return _Delegated(node.op, node.attrs, opset, dtypes, shapes)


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
    """An engine is built on first use, for each combination of input dtypes."""

    def __init__(
        self, op: str, attrs: dict[str, Any], opset: int, dtypes: list[np.dtype | None], shapes: list[Shape | None]
    ) -> None:
        self.op, self.attrs, self.opset, self.dtypes = op, attrs, opset, dtypes
        self.shapes = shapes  # of the operands that are constants, which some of onnxruntime's ops must know ahead
        self.engines: dict[tuple[Any, ...], Engine] = {}

    def __call__(self, *inputs: Any) -> Any:
        arrays = list(map(_as_input, inputs))
        key = tuple(x.dtype if isinstance(x, np.ndarray) else x is None or str(_type_proto(x)) for x in arrays)
        if key not in self.engines:
            self.engines[key] = self._engine(arrays)
        results = self.engines[key]({f"in{at}": x for at, x in enumerate(arrays) if x is not None})
        outputs = [_as_output(result, dtype, arrays) for result, dtype in zip(results, self.dtypes, strict=True)]
        return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def _engine(self, arrays: list[Any]) -> Engine:
        schema = find_schema(self.op, self.opset)
        node = write_node(self.op, self.attrs, [x is not None for x in arrays], len(self.dtypes), schema)
        inputs = [
            helper.make_value_info(f"in{at}", _type_proto(x, self.shapes[at]))
            for at, x in enumerate(arrays)
            if x is not None
        ]
        outputs = [onnx.ValueInfoProto(name=name) for name in node.output]
        # The oldest opset with this meaning, since onnxruntime refuses one that is newer than itself.
        opsets = {"": 21, split_op(self.op)[0]: schema.since_version if schema else min(self.opset, 21)}
        imports = [helper.make_opsetid(*each) for each in opsets.items()]
        model = helper.make_model(helper.make_graph([node], "node", inputs, outputs), opset_imports=imports)
        model.ir_version = 10
        native = all(map(_is_native, [*self.dtypes, *(getattr(x, "dtype", None) for x in arrays)]))
        if schema is None or (native and self.op not in _BETTER_IN_REFERENCE and self.op in onnxruntime_ops()):
            try:
                return _onnxruntime_engine(model)
            except (
                Exception
            ) as error:  # it has no kernel for this version or these dtypes, and says so in its own class
                if schema is None:
                    raise CannotRun(f"jitscope has no kernel for it, and onnxruntime refuses it. {error}") from error
        try:
            return _reference_engine(model)
        except NotImplementedError as error:
            raise CannotRun(f"neither jitscope, onnxruntime nor onnx.reference has a kernel for it. {error}") from error


def _onnxruntime_engine(model: onnx.ModelProto) -> Engine:
    ort = _onnxruntime()
    options = ort.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = 1  # a model may have hundreds of these sessions, and each would start a pool
    options.enable_cpu_mem_arena = False
    session = ort.InferenceSession(model.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return functools.partial(session.run, None)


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
