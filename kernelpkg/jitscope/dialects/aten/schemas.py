"""What torch's schemas say of an op. Nothing here imports torch until an op of torch's is asked about."""

from __future__ import annotations

import importlib
import sys
from typing import Any

from jitscope.ops.record import Alias, Effect

Schema = Any
"""A `torch.FunctionSchema`."""

_BY_STRENGTH = (Alias.FRESH, Alias.VIEW, Alias.ANY_VIEW, Alias.UPDATE, Alias.WRITE, Alias.UNKNOWN)
WRITING = _BY_STRENGTH[3:]


def schemas_of(op: str) -> dict[str, Schema]:
    """The schemas of `aten::add` by overload, or the one of `aten::add.Tensor`. There are none without torch."""
    domain, _, rest = op.partition("::")
    name, _, overload = rest.partition(".")
    if domain == "prim" and not name[:1].islower():
        return {}  # TorchScript's own structure, such as prim::CallMethod
    if domain not in ("aten", "prim") and sys.modules.get("torch") is None:
        return {}  # a custom op is there only if its library has been imported
    try:
        found = importlib.import_module("torch")._C._jit_get_schemas_for_operator(f"{domain}::{name}")
    except (ImportError, RuntimeError):
        return {}
    return {each.overload_name: each for each in found if overload in ("", each.overload_name or "default")}


def operator_of(schema: Schema) -> Any:
    """The function that runs exactly this overload."""
    domain, _, name = schema.name.partition("::")
    packet = getattr(getattr(sys.modules["torch"].ops, domain), name)
    return getattr(packet, schema.overload_name or "default")


def is_tensor(argument: Any) -> bool:
    """Whether an argument or a result is a tensor, an optional one or a list of them."""
    return "Tensor" in str(argument.type)


def is_plain(schema: Schema) -> bool:
    """Whether this is one of TorchScript's overloads for numbers, strings, lists and dicts."""
    return not any(map(is_tensor, (*schema.arguments, *schema.returns)))


def written(schema: Schema) -> list[Any]:
    """The arguments that an overload changes, other than `out`, which the analyses know by its name."""
    changed = (each for each in schema.arguments if each.alias_info is not None and each.alias_info.is_write)
    return [each for each in changed if not (each.name == "out" and each.kwarg_only)]


def alias_of(schema: Schema) -> Alias:
    arguments = schema.arguments
    if changed := written(schema):
        if [each.name for each in changed] != [arguments[0].name] or "List[Tensor]" in str(changed[0].type):
            return Alias.UNKNOWN
        return Alias.UPDATE if [each.alias_info is not None for each in schema.returns] == [True] else Alias.WRITE
    marked = [at for at, each in enumerate(arguments) if each.alias_info is not None and each.name != "out"]
    return Alias.FRESH if not marked else Alias.VIEW if marked == [0] else Alias.ANY_VIEW


def common_alias(schemas: list[Schema]) -> Alias:
    """What holds for an op's overloads. If only some write, those are left out, and have the overload in their name."""
    aliases = list(map(alias_of, schemas))
    return max([each for each in aliases if each not in WRITING] or aliases, key=_BY_STRENGTH.index)


def effect_of(schema: Schema) -> Effect:
    """torch draws from a generator of its own, so a random op that it runs has to stay where it is."""
    if not schema.returns and not schema.is_mutable:
        return Effect.VISIBLE
    try:
        draws = sys.modules["torch"].Tag.nondeterministic_seeded in operator_of(schema).tags
    except (AttributeError, RuntimeError):
        draws = False
    return Effect.VISIBLE if draws else Effect.NONE
