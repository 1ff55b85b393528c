"""What `jit.torch_compile` gives."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from jitscope.base.words import plural
from jitscope.ir.graph import Graph, Source


class Break(NamedTuple):
    """A place where Dynamo ended a graph and went back to Python. `details` is all that it said."""

    reason: str
    source: Source | None
    details: str = ""

    def __str__(self) -> str:
        where = f" at {self.source}: {self.source.text}" if self.source else ""
        return f"Graph break{where}\n  {self.reason}"


class Compiled(NamedTuple):
    """A model, the same under `torch.compile`, and how the two are called."""

    model: Any
    compiled: Any
    inputs: Any
    backward: bool


class Compilation:
    """`graphs` are those that Dynamo captured, in order, and then the backward ones. Each has its `.history`.

    `joint_graphs` each hold a forward and a backward graph as one, which is how some passes see them. `sequence` has
    the graphs with the `breaks` between them.
    """

    def __init__(self, name: str, sequence: Sequence[Graph | Break], joint_graphs: Sequence[Graph] = ()) -> None:
        self.name, self.sequence, self.joint_graphs = name, list(sequence), list(joint_graphs)
        self.compiled: Compiled | None = None  # if kernels were asked for, what runs them
        self.graphs = [each for each in sequence if isinstance(each, Graph)]
        self.breaks = [each for each in sequence if isinstance(each, Break)]

    @property
    def counts(self) -> str:
        return f"{plural(len(self.graphs), 'graph')} and {plural(len(self.breaks), 'graph break')}"

    def __repr__(self) -> str:
        return f"<Compilation of {self.name}: {self.counts}>"

    def __str__(self) -> str:
        lines = (f"{x.name}: {x.history!r}" if isinstance(x, Graph) else str(x) for x in self.sequence)
        return "\n".join([repr(self), *lines])
