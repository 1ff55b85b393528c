"""What runs a graph and gives its values by name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitscope.errors import Error
from jitscope.ir.graph import Graph, split_inputs
from jitscope.runtime.arguments import bind_inputs


class RunFailed(Error):
    """A model does not run on some inputs. `node` names where, if the runtime says so."""

    def __init__(self, message: str, node: str = "") -> None:
        super().__init__(message)
        self.node = node


class Timing(NamedTuple):
    """One run of one kernel, which does the work of the nodes that have these names."""

    nodes: Sequence[str]
    seconds: float
    nbytes: int


class Runtime:
    """`graph` is the model as jitscope reads it. Its inputs, outputs and names are those that the methods speak of."""

    name: str  # as in "onnxruntime ran the second graph"
    graph: Graph
    is_foreign = True  # its kernels are not jitscope's, so every op may round otherwise
    takes_any_size = False  # whatever the types of the graph's inputs say
    takes_other_inputs = True  # than those that it was made for
    flushes_subnormals = False
    is_stale = False  # it was found to run another model than `graph`
    has_gaps = False  # some work is missing from the graph, whose results stand in it as constants

    def bind(self, inputs: Any) -> list[Any]:
        """A value for each input of the graph."""
        return bind_inputs(self.graph, *split_inputs(inputs))

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        """The outputs. It leaves the inputs as they are, and raises `RunFailed`."""
        raise NotImplementedError

    def values(self, inputs: Sequence[Any], names: Sequence[str]) -> Mapping[str, Any] | None:
        """Those of some values that a run has, or None if it cannot be looked into."""
        return None

    def on(self, inputs: Sequence[Any]) -> Runtime:
        """Itself, unless other inputs take another graph."""
        return self

    def unoptimized(self, inputs: Sequence[Any]) -> list[Any] | None:
        """The outputs with the runtime's own optimizer off, if it has one and that is on."""
        return None

    def widened(self) -> frozenset[str]:
        """The values that it computes in a wider float than the graph says."""
        return frozenset()

    def numbers(self) -> dict[str, Any]:
        """The arguments that are plain numbers, by name. The graph has them baked in, and an export may not."""
        return {}

    def dtypes(self) -> dict[np.dtype, str]:
        """Those that it works in beside the graph's own, each with the name of a value."""
        return {}

    def timings(self, inputs: Sequence[Any]) -> list[Timing]:
        """The kernels of one run, in order, after another to warm up."""
        raise Error(f"{self.name} gives no times.")

    def remarks(self) -> list[str]:
        """What a user should know about its results."""
        return []

    def close(self) -> None:
        """Give back its processes and files."""
