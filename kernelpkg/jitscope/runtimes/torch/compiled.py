"""A module or function that calls `torch.compile`, as a whole or in parts, with any backend.

Its outputs come from the user's own compiled code. Its graph and its values come from a `Look`, which compiles the
same code once more.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

from jitscope.errors import CannotRun
from jitscope.ir.graph import Node
from jitscope.runtimes.session import Control, RunFailed, Timing
from jitscope.runtimes.torch import settings
from jitscope.runtimes.torch.dynamo import Region, Uncompiled
from jitscope.runtimes.torch.graphs import Calls
from jitscope.runtimes.torch.inductor import Look, are_close
from jitscope.runtimes.torch.recorder import Listener, run_plain, run_recorded
from jitscope.runtimes.torch.session import EagerSession


class CompiledSession(EagerSession):
    """It takes over an eager session, which has found the model's modules and tensors, and seen what it writes."""

    name = "torch.compile"
    is_compiled = True

    def __init__(self, eager: EagerSession) -> None:
        vars(self).update(vars(eager))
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
        """Where a kernel strays, unfused kernels show each node's value. They serve if they give the same outputs."""
        run = self._record_in(self._fused, inputs)
        self._in_kernel = any(graph.strays for graph in self._fused.graphs)
        with contextlib.suppress(RunFailed):
            if self._in_kernel:
                outputs = [self._run_in(look.region, inputs) for look in (self._fused, self._unfused)]
                if all(map(are_close, *outputs)):
                    run = self._record_in(self._unfused, inputs)
        kernels = {x.module.graph: y.kernels for x, y in zip(self._look.graphs, self._fused.graphs, strict=False)}
        origins = {name: call.place.node for name, call in zip(self._nodes, run.calls, strict=True) if call.place.node}
        found = {name: kernels.get(node.graph, {}).get(node.name) for name, node in origins.items()}
        self.generated = {name: kernel for name, kernel in found.items() if kernel is not None}
        self._operators = {name: node.target for name, node in origins.items()}
        return run

    def _record_in(self, look: Look, inputs: Sequence[Any]) -> Calls:
        """A graph's first call has some operators more than later ones, so it is not the one that is recorded."""
        self._look = look
        self._run_in(look.region, inputs)
        for graph in look.graphs:
            graph.strays = False
        return super()._record(inputs)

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
        operators = [self._operators.get(node.name) for node in reversed(nodes)]
        is_random = any(op.startswith("prims::inductor_") for op, _ in self._results)
        of_inductor = settings.of_inductor(self._run_in, operators, in_kernel=self._in_kernel, is_random=is_random)
        return [anew, *settings.stages(self._run_in, of_inductor if self._fused.graphs else None)]

    def timings(self, inputs: Sequence[Any]) -> list[Timing]:
        raise CannotRun("jitscope does not time compiled kernels. Give it the uncompiled model, or use torch.profiler.")

    def remarks(self) -> list[str]:
        idle = [] if self._fused.count else ["Dynamo captured no graph, so the compiled model ran eagerly."]
        return idle + super().remarks()
