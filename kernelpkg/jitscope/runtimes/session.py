"""One model, opened in one runtime."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from jitscope.errors import Error
from jitscope.ir.graph import Graph, Node, Value, split_inputs
from jitscope.numerics.rounding import Format
from jitscope.ops.record import Kernel
from jitscope.passes.history import Kernel as Generated
from jitscope.runtime.arguments import bind_inputs
from jitscope.runtime.failure import ExecutionError
from jitscope.runtimes.backward import Backward


class RunFailed(Error):
    """A model does not run on some inputs. `node` names where, if the runtime says so."""

    def __init__(self, message: str, node: str = "") -> None:
        super().__init__(message)
        self.node = node


class Options(NamedTuple):
    """How a model is to be opened. `inputs` are the user's, and may be None."""

    inputs: Any = None
    device: Any = None
    seed: int = 0
    optimizes: bool = True  # if not, the runtime's own optimizer is switched off
    beside: Graph | None = None  # the graph that the model is to be compared with
    backward: bool = False  # a run also gives the gradients


class Tap(NamedTuple):
    """Asks a run for its values. `wanted` has their names, each with about how many bytes it takes."""

    wanted: Mapping[str, int]
    hear: Callable[[str, Any], None]


@dataclass
class Run:
    """How a run ended. Only the simple executor tells more than the `outputs`."""

    outputs: list[Any] = field(default_factory=list)
    inputs: list[Any] = field(default_factory=list)  # as they are afterwards
    captures: dict[int, Any] = field(default_factory=dict)  # the same, by the id of the user's object
    printed: list[Any] = field(default_factory=list)
    error: ExecutionError | None = None
    cut_off: bool = False  # it had not ended at the limit on its ops
    steps: int = 0
    refusal: str = ""  # why the graph does not take the inputs
    flags: set[str] = field(default_factory=set)  # "overflow", "underflow" and "divide by zero", if NumPy met them
    dtypes: dict[np.dtype, Value] = field(default_factory=dict)  # those of the run's arrays, each with its first value

    @property
    def failed(self) -> bool:
        return self.error is not None or self.cut_off or bool(self.refusal)


class Control(NamedTuple):
    """The same model run another way. If a difference goes away with the `setting`, the `culprit` makes it."""

    setting: str  # as in "With its optimizations off, …"
    culprit: str  # as in "…, so its optimizer makes the difference"
    run: Callable[[Sequence[Any]], list[Any]]
    finer: Callable[[], list[Control]] = list  # to be tried if it helps, for a narrower culprit
    nodes: Sequence[Node] = ()  # the only ones that it has computed another way, if it is for a few


class Timing(NamedTuple):
    """One run of one kernel, which does the work of the nodes that have these names."""

    nodes: Sequence[str]
    seconds: float
    nbytes: int


class Session:
    """A subclass sets `name` and `graph`, and has `run`. All else is optional, and sharpens what checks can say.

    Inputs, outputs and names are those of `graph`. Its ops may be ones that jitscope cannot run.
    """

    name: str  # as in "onnxruntime ran the second graph"
    graph: Graph
    has_graph = True  # if not, `graph` is only an `outline` of named values
    is_eager = False  # the graph is that of one run, so other inputs may have any size, and take another graph
    takes_other_inputs = True  # than those that it was made for
    names_outputs = False  # it has only those outputs of the other side that it has by the same names
    is_foreign = True  # its kernels are not jitscope's
    flushes_subnormals = False
    is_stale = False  # it was found to run another model than `graph`
    gaps: frozenset[str] = frozenset()  # constants of the graph that stand for work which it does not show

    is_compiled = False  # it is eager, and yet a compiler stands between the code and the kernels that run
    generated: Mapping[str, Generated] = {}  # by the name of a node: the generated kernel that computes it
    gives_gradients = False  # with `Options.backward`, as further outputs. Its graph then has the backward ops too
    backward = Backward()  # what it knows of those
    vanishing: frozenset[str] = frozenset()  # the outputs that are gradients of zero but for rounding

    def run(self, inputs: Sequence[Any], tap: Tap | None = None) -> Run:
        """Run the model as its user would, and leave the inputs as they are. Raises `RunFailed` if the model fails.

        With a `tap`, give it those of the wanted values that can be had, and the outputs of that same run.
        """
        raise NotImplementedError

    def bind(self, inputs: Any) -> list[Any]:
        """A value for each input of the graph, from inputs as a user gives them."""
        return bind_inputs(self.graph, *split_inputs(inputs))

    def on(self, inputs: Sequence[Any]) -> Session:
        """Itself, unless other inputs take another graph."""
        return self

    def without_compiler(self, inputs: Sequence[Any], error: float) -> Session:
        """Itself, or its uncompiled form if compiling makes little of the `error` on some inputs."""
        return self

    def kernel(self, node: Node) -> Kernel | None:
        """The runtime's own way to compute one node on given operands. With None, jitscope's kernel does it."""
        return None

    def precision(self) -> Format | None:
        """The format in which it really computes, if that is coarser than the graph's dtypes say."""
        return None

    def widened(self) -> int:
        """How many float16 values it was seen to compute in float32."""
        return 0

    def controls(self) -> list[Control]:
        return []

    def controls_at(self, nodes: Sequence[Node]) -> list[Control]:
        """Those that are worth trying for a fault among some nodes, of which the likeliest come first."""
        return self.controls()

    def numbers(self) -> dict[str, Any]:
        """The arguments that are plain numbers, by name. The graph has them baked in, and an export may not."""
        return {}

    def unread_weights(self) -> dict[str, Any]:
        """The model's weights that the graph lacks, since its run did not read them."""
        return {}

    def timings(self, inputs: Sequence[Any]) -> list[Timing]:
        """The kernels of one run, in order, after another to warm up."""
        raise Error(f"{self.name} gives no times.")

    def remarks(self) -> list[str]:
        """What a user should know about its results."""
        return []

    def close(self) -> None:
        """Give back its processes and files."""
