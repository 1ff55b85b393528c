"""The records of LiteRT's ops, and the delegate that has LiteRT run one node as a model of its own.

A quantized value is held as the real numbers that it stands for, and the nodes at its ends say how it is stored. An op
that computes on such values has their dtype after its name, as in `litert::CONV_2D_int8`.
"""

from __future__ import annotations

import functools
import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jitscope.base.dtypes import is_float
from jitscope.ir.graph import Node, Value
from jitscope.ops.record import Alias, Kernel, Op, Trait, record
from jitscope.runtimes import delegated
from jitscope.runtimes.delegated import Kind, kinds, record_of
from jitscope.runtimes.litert import engine
from jitscope.runtimes.litert.quantization import Storage

SCHEMA, OPERANDS, RESULTS = "schema", "operands", "results"
"""The attributes that are no options. The first has the op's version and the name of its table of options, unless the
node cannot run alone. The others have a `Storage` as a plain tuple, or None, for each operand and each result."""

_KINDS = kinds(
    {
        delegated.ELEMENTWISE: """
            ABS ADD ADD_N ATAN2 CEIL COS DIV ELU EQUAL EXP FLOOR FLOOR_DIV FLOOR_MOD GELU GREATER GREATER_EQUAL
            HARD_SWISH LEAKY_RELU LESS LESS_EQUAL LOG LOGICAL_AND LOGICAL_NOT LOGICAL_OR LOGISTIC MAXIMUM MINIMUM
            MUL NEG NOT_EQUAL POW PRELU QUANTIZE RELU RELU6 RELU_0_TO_1 RELU_N1_TO_1 ROUND RSQRT SIGN SIN SQRT
            SQUARE SQUARED_DIFFERENCE TANH""",
        delegated.SUBTRACTION: "SUB",
        delegated.CAST: "CAST DEQUANTIZE",
        delegated.SELECTION: "SELECT SELECT_V2",
        delegated.PRODUCT: "BATCH_MATMUL CONV_2D CONV_3D DEPTHWISE_CONV_2D FULLY_CONNECTED TRANSPOSE_CONV",
        delegated.REDUCTION: """
            ARG_MAX ARG_MIN CUMSUM MEAN REDUCE_ALL REDUCE_ANY REDUCE_MAX REDUCE_MIN REDUCE_PROD SUM TOPK_V2""",
        delegated.VIEW: "BROADCAST_TO EXPAND_DIMS RESHAPE SQUEEZE TRANSPOSE",
        delegated.SLICE: "SLICE STRIDED_SLICE",
        delegated.MOVE: """
            CONCATENATION DENSIFY DEPTH_TO_SPACE DYNAMIC_UPDATE_SLICE MIRROR_PAD PACK PAD PADV2 REVERSE_V2
            SPACE_TO_DEPTH SPLIT SPLIT_V TILE UNPACK""",
        delegated.GATHER: "GATHER GATHER_ND",
        Kind("shape", "indices, data"): "EMBEDDING_LOOKUP",
        delegated.SIZES: "SHAPE RANK",
        delegated.CREATION: "FILL RANGE ZEROS_LIKE",
    }
)
_CODES = {
    "fused_activation_function": ("none", "relu", "relu_n1_to_1", "relu6", "tanh", "sign_bit"),
    "padding": ("same", "valid"),
}


def op_name(name: str, storages: Sequence[Storage | None]) -> str:
    """An op that only moves quantized numbers rounds none, so it keeps its plain name."""
    kind = _KINDS.get(name, Kind())
    dtypes = [each.dtype for each in storages if each is not None and each.is_quantized]
    is_exact = kind.alias is Alias.VIEW or kind is delegated.SIZES
    return f"litert::{name}" if is_exact or not dtypes else f"litert::{name}_{dtypes[0]}"


def _builtin(op: str) -> str:
    return re.sub(r"_u?int\d+$", "", op.partition("::")[2])


def _storages(node: Node, attribute: str) -> list[Storage | None]:
    count = len(node.inputs if attribute == OPERANDS else node.outputs)
    return [each and Storage(*each) for each in node.attrs.get(attribute, [None] * count)]


def _stored_as(node: Node, value: Value) -> tuple[np.dtype, str] | None:
    values, storages = [*node.outputs, *node.inputs], [*_storages(node, RESULTS), *_storages(node, OPERANDS)]
    storage = storages[values.index(value)]
    return storage and (storage.dtype, str(storage))


def _delegate(node: Node, meta: Mapping[str, Any]) -> Kernel | None:
    return functools.partial(_run, node) if SCHEMA in node.attrs and engine.is_installed() else None


def _run(node: Node, *items: Any) -> Any:
    pairs = zip(node.inputs, items, _storages(node, OPERANDS), strict=True)
    given = [storage or Storage(value.dtype or np.asarray(item).dtype) for value, item, storage in pairs]
    made = [
        x or Storage(np.dtype(value.dtype)) for value, x in zip(node.outputs, _storages(node, RESULTS), strict=True)
    ]
    if all(map(Storage.can_hold, given, items)):
        results = list(map(as_held, node.outputs, made, _in_litert(node, items, given, made)))
    else:
        results = _on_exact_operands(node, items, given, made)
    return results[0] if len(results) == 1 else tuple(results)


def _on_exact_operands(node: Node, items: Sequence[Any], given: list[Storage], made: list[Storage]) -> list[Any]:
    """A check may bring operands from a float model. To round those would charge this op with its neighbour's error.

    So the op runs in float32 on its dequantized weights, and only its own results are rounded.
    """
    reals = [x if x is None or is_float(np.asarray(x).dtype) else s.real(x) for s, x in zip(given, items, strict=True)]
    plain = [[each if each.scale is None else Storage(np.dtype(np.float32)) for each in x] for x in (given, made)]
    arrays = reals if _builtin(node.op) in ("QUANTIZE", "DEQUANTIZE") else _in_litert(node, reals, *plain)
    if record(node).alias is Alias.VIEW and node.outputs[0].dtype == np.float32:
        return arrays
    return [as_held(x, each, each.stored(array)) for x, each, array in zip(node.outputs, made, arrays, strict=True)]


def _in_litert(node: Node, items: Sequence[Any], given: list[Storage], made: list[Storage]) -> list[np.ndarray]:
    fields = {
        re.sub(r"_(.)", lambda match: match[1].upper(), key): list(item) if isinstance(item, tuple) else item
        for key, item in node.attrs.items()
        if key not in (SCHEMA, OPERANDS, RESULTS)
    }
    operands = [
        None if item is None else engine.Operand(storage.stored(item), storage, value.is_constant and np.size(item) > 0)
        for value, item, storage in zip(node.inputs, items, given, strict=True)
    ]
    shapes = [[size if isinstance(size, int) else 1 for size in value.shape or ()] for value in node.outputs]
    version, options = node.attrs[SCHEMA]
    operator = engine.Operator(_builtin(node.op), version, options, fields)
    return engine.CHILD.call(engine.run_one_op, operator, operands, list(zip(made, shapes, strict=True)))


def as_held(value: Value, storage: Storage, array: np.ndarray) -> np.ndarray:
    """What a value of the graph holds, given what its tensor does. Only a port may hold the integers themselves."""
    return storage.real(array) if value.dtype is not None and is_float(value.dtype) else array


def _readable(attrs: Mapping[str, Any]) -> dict[str, Any]:
    found = {key: item for key, item in attrs.items() if key not in (SCHEMA, OPERANDS, RESULTS)}
    found |= {key: names[found[key]] for key, names in _CODES.items() if found.get(key) in range(len(names))}
    for key in (each for each in (OPERANDS, RESULTS) if each in attrs):
        found[key] = ", ".join(str(Storage(*each)) if each else "plain" for each in attrs[key])
    return found


def _matmul_macs(node: Node, operands: Sequence[Any], result: Any) -> int:
    return math.prod(result) * operands[0][-2 if node.attrs.get("adj_x") else -1]


_MACS = {
    "BATCH_MATMUL": _matmul_macs,
    "FULLY_CONNECTED": lambda node, operands, result: math.prod(result) * operands[1][-1],
    "CONV_2D": lambda node, operands, result: math.prod(result) * math.prod(operands[1][1:]),
    "CONV_3D": lambda node, operands, result: math.prod(result) * math.prod(operands[1][:-1]),
    "DEPTHWISE_CONV_2D": lambda node, operands, result: math.prod(result) * math.prod(operands[1][1:3]),
    "TRANSPOSE_CONV": lambda node, operands, result: math.prod(operands[2]) * math.prod(operands[1][:-1]),
}


def find_op(name: str) -> Op:
    builtin = _builtin(name)
    kind = _KINDS.get(builtin, Kind())
    if not name.endswith(builtin):
        kind = kind._replace(traits=(kind.traits & ~Trait.CAST) | Trait.QUANTIZES)
    hooks = {"delegate": _delegate, "readable": _readable, "stored_as": _stored_as, "macs": _MACS.get(builtin)}
    return record_of(name, kind, "LiteRT", **hooks)
