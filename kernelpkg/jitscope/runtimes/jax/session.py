"""A JAX function. Its outputs come from calling it, and its inner values from running its equations one by one."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Sequence
from typing import Any

import jax

from jitscope.errors import DeviceError
from jitscope.numerics.rounding import BFLOAT16, TF32, Format
from jitscope.runtimes.jax.ops import to_numpy
from jitscope.runtimes.jax.tracing import Call, Untraceable, first_lines
from jitscope.runtimes.session import Control, Options, Run, RunFailed, Session, Tap
from jitscope.runtimes.simple import SimpleSession
from jitscope.runtimes.unrolling import unrolled


class JaxSession(Session):
    name = "JAX"
    flushes_subnormals = True

    def __init__(self, source: Any, options: Options) -> None:
        self._device = _device(options.device)
        self._call = Call(source, options.inputs, len(options.beside.inputs) if options.beside else None)
        self.is_eager = self._call.jaxpr is None  # a function is traced anew for other shapes
        self.graph = self._traced = self._call.trace()

    def bind(self, inputs: Any) -> list[Any]:
        return self._call.arrays_of(inputs)

    def run(self, inputs: Sequence[Any], tap: Tap | None = None) -> Run:
        with jax.default_device(self._device):
            if tap is not None:
                return Run(self._op_by_op(inputs, tap))
            try:
                return Run(list(map(to_numpy, jax.tree.leaves(self._call.apply(self._call.on_device(inputs))))))
            except Exception as error:
                raise RunFailed(first_lines(error)) from error

    def _op_by_op(self, inputs: Sequence[Any], tap: Tap | None = None) -> list[Any]:
        run = SimpleSession(self.graph if tap is not None else self.on(inputs).graph).run(inputs, tap)
        if run.error is not None:
            raise RunFailed(str(run.error.__cause__), run.error.node.name) from run.error
        return list(map(to_numpy, run.outputs))

    def on(self, inputs: Sequence[Any]) -> Session:
        """With the graph for the shapes of these inputs. Each turn of a loop has its own nodes there."""
        graph = self._traced
        if [(x.dtype, x.shape) for x in graph.inputs] != [(x.dtype, x.shape) for x in inputs]:
            with contextlib.suppress(Untraceable):
                graph = self._call.trace(inputs)
        graph = unrolled(SimpleSession(graph), inputs) or graph
        if graph is self.graph:
            return self
        other = copy.copy(self)
        other.graph = graph
        return other

    def controls(self) -> list[Control]:
        return [Control("its equations run op by op", "jit's compiler, XLA,", self._op_by_op)]

    def numbers(self) -> dict[str, Any]:
        return self._call.numbers

    def precision(self) -> Format | None:
        """Accelerators multiply float32 matrices with fewer digits, unless they are asked not to."""
        if jax.config.jax_default_matmul_precision in ("highest", "float32"):
            return None
        return {"gpu": TF32, "tpu": BFLOAT16}.get((self._device or jax.devices()[0]).platform)


def _device(name: Any) -> Any:
    """JAX's device for a name such as "cuda:1". With none, JAX chooses."""
    if name is None:
        return jax.config.jax_default_device and _device(jax.config.jax_default_device)
    if isinstance(name, jax.Device):
        return name
    kind, _, number = str(name).partition(":")
    try:
        return jax.devices(kind)[int(number or 0)]
    except (RuntimeError, IndexError, ValueError) as error:
        raise DeviceError(f"JAX has no device {name!r}. It has {', '.join(map(str, jax.devices()))}.") from error
