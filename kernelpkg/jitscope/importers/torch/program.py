"""An exported program as the fx converter takes it, whether it is live or was read from a `.pt2` file."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeAlias

import sympy
import torch
from torch import fx

from jitscope.importers.torch.conditions import Range, conditions_on


@dataclass(eq=False)
class BareModule:
    """An fx graph alone. A `GraphModule` would generate Python code from its names, and run that."""

    graph: fx.Graph


AnyModule: TypeAlias = fx.GraphModule | BareModule


class Port(NamedTuple):
    """An input or an output of a program's graph. `target` names the weight or the input that it stands for."""

    kind: str  # torch's word in lower case, such as "user_input", "parameter" or "buffer_mutation"
    target: str = ""


class Program(NamedTuple):
    """A node's `meta["val"]` is torch's example of its result, or the type of that."""

    module: AnyModule
    inputs: Sequence[Port]
    outputs: Sequence[Port]
    held: Mapping[str, Any]  # the weights, buffers and constants, by target
    conditions: Sequence[str]  # on the sizes of the inputs, in the form that `conditions.py` reads
    notices: Sequence[str] = ()


def live_program(program: torch.export.ExportedProgram) -> Program:
    signature = program.graph_signature
    return Program(
        program.graph_module,
        [Port(spec.kind.name.lower(), spec.target or "") for spec in signature.input_specs],
        [Port(spec.kind.name.lower(), spec.target or "") for spec in signature.output_specs],
        {**program.state_dict, **program.constants},
        live_conditions(program),
    )


def live_conditions(source: torch.export.ExportedProgram | fx.GraphModule) -> list[str]:
    """What an exported program, or its `module()`, asks of the sizes of its inputs."""
    ranges = {
        str(symbol): Range(_bound(each.lower), _bound(each.upper))
        for symbol, each in getattr(source, "range_constraints", {}).items()
    }
    sizes: dict[tuple[str, int | None], str] = {}
    for node in source.graph.find_nodes(op="placeholder"):
        example = node.meta.get("val")
        axes = enumerate(example.shape) if isinstance(example, torch.Tensor) else [(None, example)]
        for axis, size in axes:
            if isinstance(size, torch.SymInt):
                sizes[node.name, axis] = sympy.srepr(size.node.expr)
    return [*conditions_on(sizes, ranges), *getattr(source, "_guards_code", ())]


def _bound(number: Any) -> int | None:
    return int(number) if isinstance(number, sympy.Integer) else None
