"""The meaning of ONNX ops. Importing this package registers those that have a decomposition.

Each is a plain function over NumPy and `jit.nn`, named as the op is. It takes the node's inputs by position and its
attributes as keywords; where a later opset made an input of an attribute, one parameter serves both. The executors
compile it and specialize it for the node, so a branch on an attribute, a dtype or a rank costs nothing at run time.
Every other op, and a node that its function does not cover, is delegated.
"""

from __future__ import annotations

import re

from jitscope.dialects.onnx import rules  # noqa: F401
from jitscope.dialects.onnx.delegate import delegate, onnxruntime_ops
from jitscope.dialects.onnx.inference import by_schema
from jitscope.dialects.onnx.ops import (  # noqa: F401
    attention,
    elementwise,
    indexing,
    layers,
    layout,
    microsoft,
    quantized,
    random,
    recurrent,
    reductions,
    resize,
    sequences,
)
from jitscope.dialects.onnx.protos import default_attributes, find_schema, readable_attributes
from jitscope.ops.record import Effect, Op, Trait

_QUANTIZED = re.compile(r"::Q[A-Z]|[Qq]uantize|Integer|NBits|Bnb4")
_RANDOM_IN_ONNXRUNTIME = ("Dropout", "Sampling")


def find_op(name: str) -> Op | None:
    """A record for an op that only another library can run, or None if none here can."""
    if (schema := find_schema(name)) is not None:
        summary = " ".join((schema.doc or "").split()).partition(". ")[0].rstrip(".")
        help = f"{summary}." if 0 < len(summary) < 120 else f"ONNX's {schema.name}."
        draws = getattr(getattr(schema, "node_determinism", None), "name", "") == "NonDeterministic"
    elif not name.startswith(("aten::", "prim::")) and name in onnxruntime_ops():
        help, draws = "An op of onnxruntime's.", name.endswith(_RANDOM_IN_ONNXRUNTIME)
    else:
        return None
    # The other library draws from a generator of its own, so such a node has to stay where it is.
    traits = Trait.QUANTIZES if _QUANTIZED.search(name) else Trait.NONE
    return Op(
        name,
        "nn",
        help,
        infer=by_schema,
        effect=Effect.VISIBLE if draws else Effect.NONE,
        delegate=delegate,
        defaults=default_attributes,
        readable=readable_attributes,
        traits=traits,
    )
