"""The meaning of torch's ops. Importing this package registers those that jitscope runs itself, and needs no torch.

Each is a plain function over NumPy and `jit.nn`. It takes the node's leading tensors by position, and all else under
the names and with the defaults of torch's schema; one function serves all the overloads of an op. The executors
compile it and specialize it for the node, so a branch on an attribute, a dtype or a rank costs nothing at run time.
Every other op, and a node with an argument that its function does not take, is delegated.
"""

from __future__ import annotations

from jitscope.dialects.aten import (
    rules,  # noqa: F401
    schemas,
    strides,  # noqa: F401
)
from jitscope.dialects.aten.delegate import delegate
from jitscope.dialects.aten.ops import (  # noqa: F401
    creation,
    elementwise,
    indexing,
    layers,
    layout,
    norms,
    python,
    random,
    recurrent,
    reductions,
    resize,
)
from jitscope.ops.record import Effect, Op


def find_op(name: str) -> Op | None:
    """A record for an op that only torch can run, or None if torch is absent or does not know it."""
    overloads = list(schemas.schemas_of(name).values())
    if not overloads:
        return None
    alias = schemas.common_alias(overloads)
    effect = Effect.VISIBLE if Effect.VISIBLE in map(schemas.effect_of, overloads) else Effect.NONE
    family = "write" if alias in schemas.WRITING else "python" if all(map(schemas.is_plain, overloads)) else "nn"
    return Op(name, family, f"torch's {name.partition('::')[2]}.", alias=alias, effect=effect, delegate=delegate)
