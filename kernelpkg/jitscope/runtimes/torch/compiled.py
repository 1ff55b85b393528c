"""A module or function that calls `torch.compile`, as a whole or in parts, with any backend.

Its outputs come from the user's own compiled code. Its graph and its values come from a `Look`, which compiles the
same code once more.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

from jitscope.base.dtypes import is_float
from jitscope.errors import CannotRun, Error
from jitscope.ir.graph import Node
from jitscope.numerics.tolerance import Tolerance, error_of
from jitscope.runtimes.backward import Backward
from jitscope.runtimes.session import Control, RunFailed, Session, Timing
from jitscope.runtimes.simple import SimpleSession
from jitscope.runtimes.torch import settings
from jitscope.runtimes.torch.dynamo import Region, Uncompiled
from jitscope.runtimes.torch.graphs import Calls
from jitscope.runtimes.torch.inductor import Look
from jitscope.runtimes.torch.recorder import Listener, run_plain, run_recorded
from jitscope.runtimes.torch.session import EagerSession

_LITTLE = 0.1  # of an error


class _UncompiledLook(EagerSession):
    """A compiled model's eager session, which shows more of a fault that is in the model itself."""

    name = "torch.compile"

    def __init__(self, eager: Session) -> None:
        vars(self).update(vars(eager))

    def remarks(self) -> list[str]:
        return [*super().remarks(), "The compiled model gives the same uncompiled, and was looked into that way."]


class CompiledSession(EagerSession):
    """It takes over an eager session, which has found the model's modules and tensors, and seen what it writes."""

    name = "torch.compile"
    is_compiled = True

    def __init__(self, eager: EagerSession) -> None:
        vars(self).update(vars(eager))
        self._eager = eager
        self._title = f"compiled {self._title}"
        self._look = self._fused = Look()
        self._unfused = Look(unfused=True)
        self._regions += [Region(), self._fused.region, self._unfused.region]
        try:
            self._record(self._inputs)
        except BaseException as error:
            self.close()
            if isinstance(error, RunFailed):
                raise CannotRun(f"{eager.graph.name} fails under torch.compile. {error}") from error.__cause__
            raise

    def _run_recorded(self, call: Callable[[], Any], listener: Listener) -> Any:
        with self._look.region.entered():
            return run_recorded(call, self._state, self._seed, listener, whole=False)

    def _run_in(self, way: Region | Uncompiled, inputs: Sequence[Any]) -> list[Any]:
        def run(call: Callable[[], Any]) -> Any:
            with way.entered():
                return run_plain(call, self._state, self._seed)

        return self._outputs(run, inputs)

    def _record(self, inputs: Sequence[Any]) -> Calls:
        """Where compiling changes the outputs, unfused kernels show each node's value, if they give the same ones."""
        run, fused = self._record_in(self._fused, inputs)
        with contextlib.suppress(RunFailed):
            most = self._tolerance()
            is_wrong = self._fused.graphs and self._error(self._run_in(Uncompiled(), inputs), fused) > most
            if is_wrong and self._error(fused, self._run_in(self._unfused.region, inputs)) <= most:
                run = self._record_in(self._unfused, inputs)[0]
        kernels = {x.module.graph: y.kernels for x, y in zip(self._look.graphs, self._fused.graphs, strict=False)}
        origins = {name: call.place.node for name, call in zip(self._nodes, run.calls, strict=True) if call.place.node}
        found = {name: kernels.get(node.graph, {}).get(node.name) for name, node in origins.items()}
        self.generated = {name: kernel for name, kernel in found.items() if kernel is not None}
        self.backward = Backward(self.backward.forward_of, self.backward.own_code)
        self._operators = {name: node.target for name, node in origins.items()}
        return run

    def _record_in(self, look: Look, inputs: Sequence[Any]) -> tuple[Calls, list[Any]]:
        """A graph's first call has some operators more than later ones, so that one only gives the outputs."""
        self._look = look
        outputs = self._run_in(look.region, inputs)
        return super()._record(inputs), outputs

    def _error(self, one: Sequence[Any], other: Sequence[Any]) -> float:
        outputs = zip(self.graph.outputs, one, other, strict=True)
        return max((error_of(x, y) for value, x, y in outputs if value.name not in self.vanishing), default=0.0)

    def _tolerance(self) -> float:
        dtypes = {value.dtype for value in self.graph.values() if value.dtype is not None}
        return max((Tolerance().relative(dtype) for dtype in dtypes if is_float(dtype)), default=0.0)

    def _is_graph_right(self) -> bool:
        """Whether Inductor's last FX graphs, on other kernels than its own, give what the uncompiled model does."""
        try:
            right, wrong = (self._run_in(way, self._inputs) for way in (Uncompiled(), self._fused.region))
            run = SimpleSession(self.graph, self._seed).run(self._inputs)
        except Error:
            return True
        return run.failed or bool(self.gaps) or self._error(right, run.outputs) < self._error(right, wrong) / 4

    def without_compiler(self, inputs: Sequence[Any], error: float) -> Session:
        with contextlib.suppress(RunFailed):
            own = self._error(self._run_in(Uncompiled(), inputs), self.run(inputs).outputs)
            if own <= self._tolerance() and own < _LITTLE * error:
                return _UncompiledLook(self._eager.on(inputs))
        return self

    def controls(self) -> list[Control]:
        return self.controls_at(())

    def controls_at(self, nodes: Sequence[Node]) -> list[Control]:
        run = functools.partial(self._run_in, Uncompiled())
        finer = functools.partial(self._stages, nodes)
        return [Control('torch.compiler.set_stance("force_eager")', "Dynamo", run, finer), *super().controls()]

    def _stages(self, nodes: Sequence[Node]) -> list[Control]:
        anew = Control(
            "torch.compiler.reset() and torch.compiler.config.force_disable_caches",
            "code that was compiled earlier",
            functools.partial(self._run_in, self._fused.region),
        )
        if not self._fused.graphs:
            return [anew, *settings.stages(self._run_in, None)]
        operators: dict[Any, list[Node]] = {}
        for node in nodes:
            operators.setdefault(self._operators.get(node.name), []).append(node)

        def of_inductor() -> list[Control]:
            return settings.of_inductor(self._run_in, operators, in_kernel=self._is_graph_right())

        return [anew, *settings.stages(self._run_in, of_inductor)]

    def timings(self, inputs: Sequence[Any]) -> list[Timing]:
        raise CannotRun("jitscope does not time compiled kernels. Give it the uncompiled model, or use torch.profiler.")

    def remarks(self) -> list[str]:
        found = [] if self._fused.count else ["Dynamo captured no graph, so the compiled model ran eagerly."]
        if any(op.startswith("prims::inductor_seed") for op, _ in self._results):
            found.append(
                'Inductor draws its own random numbers. Call .eval(), or set options={"fallback_random": True}.'
            )
        return found + super().remarks()
