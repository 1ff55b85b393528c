"""Records for ops that only their own runtime computes. They say what kind each is, and nothing of its meaning."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from jitscope.ops.record import Alias, Op, Trait


class Kind(NamedTuple):
    """What checks and views need to know of an op. `Op` describes the fields."""

    family: str = "nn"
    signature: str = "*inputs"
    alias: Alias = Alias.FRESH
    traits: Trait = Trait.NONE


ELEMENTWISE = Kind("elementwise")
SUBTRACTION = Kind("elementwise", traits=Trait.SUBTRACTS)
CAST = Kind("elementwise", traits=Trait.CAST)
SELECTION = Kind("elementwise", "condition, *choices", traits=Trait.SELECTS)
LIMIT = Kind("elementwise", traits=Trait.LIMITS)
PRODUCT = Kind("linear")
REDUCTION = Kind("reduction")
VIEW = Kind("shape", alias=Alias.VIEW)
SLICE = Kind("shape", alias=Alias.VIEW, traits=Trait.LIMITS)
MOVE = Kind("shape")
GATHER = Kind("shape", "data, indices, *others")
SIZES = Kind("shape", traits=Trait.READS_SHAPE)
CREATION = Kind("creation")


def kinds(groups: Mapping[Kind, str]) -> dict[str, Kind]:
    """The kind of each op by its name, from the names of each kind with spaces between them."""
    return {name: kind for kind, names in groups.items() for name in names.split()}


def record_of(name: str, kind: Kind | None, library: str, **fields: Any) -> Op:
    """An op of no known `kind` counts as a layer. The `fields` are those of `Op`, with the `delegate` among them."""
    kind = kind or Kind()
    signature = f"{kind.signature}; **"
    return Op(name, kind.family, f"An op of {library}.", signature, alias=kind.alias, traits=kind.traits, **fields)
