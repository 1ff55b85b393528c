"""What a session knows of the backward ops in its graph. Nodes and values go by their names."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from jitscope.ir.graph import Source


class OwnCode(NamedTuple):
    """One call of the model's own code during the backward. All other backward ops are the framework's."""

    kind: Literal["function", "hook", "checkpoint"]
    name: str
    call: int  # tells its calls apart
    applied: Source | None = None  # where the forward calls a function

    def __str__(self) -> str:
        if self.kind == "checkpoint":
            return "the recomputation of a checkpoint"
        return f"the backward of {self.name}" if self.kind == "function" else f"the gradient hook {self.name}"


class Cut(NamedTuple):
    """The node `reader` uses a `value` that needs a gradient, and none comes back that way."""

    value: str
    reader: str
    by: str  # such as "a detach"
    scope: str
    source: Source | None


@dataclass
class Backward:
    """A value's gradient is the sum of its `parts`, one from each op that reads the value."""

    forward_of: dict[str, str] = field(default_factory=dict)  # for each backward op, its forward op or ""
    own_code: dict[str, OwnCode] = field(default_factory=dict)  # for the backward ops that such code calls
    gradients: dict[str, str] = field(default_factory=dict)  # by forward value. Compiled code shows none
    parts: dict[str, list[str]] = field(default_factory=dict)  # by gradient
    sums: set[str] = field(default_factory=set)  # the ops that add up parts
    cuts: list[Cut] = field(default_factory=list)
