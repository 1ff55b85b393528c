"""The records of JAX's primitives, and the delegate that has JAX run one equation.

A node's attributes are its equation's parameters. One that is no literal, such as an enum, is written as `<its text>`,
and only the process that traced it has the object. A random key is held as its integers.
"""

from __future__ import annotations

import functools
import importlib.util
import math
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jitscope.ir.graph import Node
from jitscope.ir.literals import is_literal
from jitscope.ops.record import Kernel, Op
from jitscope.runtimes import delegated
from jitscope.runtimes.delegated import kinds, record_of

KEYS = "random_keys"
"""The attribute that lists the operands which are random keys, each as its position and the name of its generator."""

_KINDS = kinds(
    {
        delegated.ELEMENTWISE: """
            abs acos acosh add add_any and asin asinh atan atan2 atanh cbrt ceil cos cosh digamma div eq erf
            erf_inv erfc exp exp2 expm1 floor ge gt integer_pow is_finite le lgamma log log1p logistic lt max min
            mul ne neg nextafter not or pow reduce_precision rem round rsqrt shift_left shift_right_arithmetic
            shift_right_logical sign sin sinh sqrt square tan tanh xor bitcast_convert_type real imag complex conj""",
        delegated.SUBTRACTION: "sub",
        delegated.CAST: "convert_element_type",
        delegated.SELECTION: "select_n",
        delegated.LIMIT: "clamp",
        delegated.PRODUCT: "dot_general conv_general_dilated ragged_dot_general",
        delegated.REDUCTION: """
            argmax argmin cumlogsumexp cummax cummin cumprod cumsum reduce reduce_and reduce_max reduce_min
            reduce_or reduce_prod reduce_sum reduce_xor sort top_k""",
        delegated.VIEW: """
            broadcast_in_dim copy device_put name reshape sharding_constraint squeeze stop_gradient transpose""",
        delegated.SLICE: "slice dynamic_slice",
        delegated.MOVE: "concatenate dynamic_update_slice pad rev split stack tile unstack",
        delegated.GATHER: "gather",
        delegated.CREATION: "iota",
    }
)
_HLO_KINDS = kinds(
    {
        delegated.ELEMENTWISE: """
            compare convert cosine divide exponential maximum minimum multiply negate power select sine subtract""",
        delegated.PRODUCT: "dot convolution",
        delegated.MOVE: "bitcast broadcast dynamic-slice dynamic-update-slice get-tuple-element reverse tuple",
        delegated.Kind("control"): "while conditional",
    }
)
_PRIMITIVES: dict[str, Any] = {}  # those that were traced in this process
_OBJECTS: dict[str, Any] = {}  # the parameters that are no literals, by their text
_LONGEST = 200  # characters of such a text


def op_and_attributes(equation: Any) -> tuple[str, dict[str, Any]]:
    name = equation.primitive.name
    while _PRIMITIVES.setdefault(name, equation.primitive) is not equation.primitive:
        name += "_"
    return f"jax::{name}", {key: _as_literal(item) for key, item in equation.params.items()}


def _as_literal(item: Any) -> Any:
    if isinstance(item, np.integer):
        return int(item)
    if type(item) is tuple:
        return tuple(map(_as_literal, item))
    if is_literal(item):
        return item
    text = f"<{' '.join(str(item).split())[:_LONGEST]}>"
    if not _is_same(_OBJECTS.setdefault(text, item), item):
        text = f"{text[:-1]} {uuid.uuid4().hex[:8]}>"
        _OBJECTS[text] = item
    return text


def _is_same(one: Any, other: Any) -> bool:
    return one is other or (type(one) is type(other) and (one == other) is True)


def _as_parameter(item: Any) -> Any:
    """Raises `KeyError` for an object that another process traced."""
    if type(item) is tuple:
        return tuple(map(_as_parameter, item))
    return _OBJECTS[item] if isinstance(item, str) and item.startswith("<") and item.endswith(">") else item


def is_key(item: Any) -> bool:
    """Whether an array, or its abstract value, holds random keys."""
    import jax

    dtype = getattr(item, "dtype", None)
    return type(dtype).__module__.startswith("jax") and jax.dtypes.issubdtype(dtype, jax.dtypes.prng_key)


def to_numpy(item: Any) -> np.ndarray:
    import jax

    if is_key(item):
        return np.array(jax.random.key_data(item))
    return np.zeros(item.shape, bool) if getattr(item, "dtype", None) == jax.dtypes.float0 else np.array(item)


def _delegate(node: Node, meta: Mapping[str, Any]) -> Kernel | None:
    if importlib.util.find_spec("jax") is None:
        return None
    from jax.extend.core import primitives

    name = node.op.partition("::")[2]
    primitive = _PRIMITIVES.get(name) or getattr(primitives, f"{name}_p", None)
    try:
        parameters = {key: _as_parameter(item) for key, item in node.attrs.items() if key != KEYS}
    except KeyError:
        return None
    if primitive is None:
        return None
    return functools.partial(_bind, primitive, parameters, dict(node.attrs.get(KEYS, ())))


def _bind(primitive: Any, parameters: dict[str, Any], keys: dict[int, str], *operands: Any) -> Any:
    """JAX would cut 64-bit operands short unless that is switched on, and would raise at the NaN that is looked for."""
    import jax

    is_wide = any(np.asarray(each).dtype.name in ("float64", "int64", "uint64", "complex128") for each in operands)
    is_wide = is_wide or any(isinstance(each, np.dtype) and each.name.endswith("64") for each in parameters.values())
    with jax.enable_x64(is_wide or jax.config.jax_enable_x64), jax.debug_nans(False), jax.debug_infs(False):
        given = [jax.random.wrap_key_data(x, impl=keys[at]) if at in keys else x for at, x in enumerate(operands)]
        result = primitive.bind(*given, **primitive.get_bind_params(parameters))
        results = list(map(to_numpy, result if primitive.multiple_results else [result]))
    return results[0] if len(results) == 1 else tuple(results)


def _readable(attrs: Mapping[str, Any]) -> dict[str, Any]:
    return {key: item for key, item in attrs.items() if item is not None and not (key == "weak_type" and not item)}


def _dot_macs(node: Node, operands: Sequence[Any], result: Any) -> int:
    (summed, _), _ = node.attrs["dimension_numbers"]
    return math.prod(result) * math.prod(operands[0][axis] for axis in summed)


def _convolution_macs(node: Node, operands: Sequence[Any], result: Any) -> int:
    """A transposed convolution spreads its operand out with zeros, whose products are not counted."""
    features = int(node.attrs["dimension_numbers"].partition("rhs_spec=(")[2].partition(",")[0])
    return math.prod(result) * math.prod(operands[1]) // operands[1][features] // math.prod(node.attrs["lhs_dilation"])


def find_op(name: str) -> Op:
    domain, _, short = name.partition("::")
    if domain == "xla":
        return record_of(name, _HLO_KINDS.get(short) or _KINDS.get(short), "XLA, which only draws and diffs here")
    macs = {"dot_general": _dot_macs, "conv_general_dilated": _convolution_macs}.get(short)
    return record_of(name, _KINDS.get(short), "JAX", delegate=_delegate, readable=_readable, macs=macs)
