"""The parallel executor: Caffe2's ParallelNet."""

from __future__ import annotations

import weakref
from collections.abc import Iterable, Sequence
from typing import Any

from jitscope.analysis.chains import Asynchronous, Chains, DeviceOption, device_option_of
from jitscope.errors import ArgumentError
from jitscope.ir.graph import as_graph
from jitscope.runtime.executors import Executor, Holdable
from jitscope.runtime.parallel.engines import Observer, Setup, make_engine
from jitscope.runtime.parallel.pools import SHARED_POOLS, BlasShare, Pools, check_device_option
from jitscope.runtime.program.instructions import Program
from jitscope.runtime.tasks.interpreter import Routine, Storage, Task
from jitscope.runtime.tasks.launchers import Launcher, Pool, core_count, current_pool, run_inline
from jitscope.runtime.tasks.threads import ThreadedRun


class _PooledRun(ThreadedRun):
    """Sends each task to its own pool. With `depth_first`, a worker of that pool takes the next chain itself."""

    def __init__(self, storage: Storage, seed: int, pool: Pool, depth_first: bool) -> None:
        super().__init__(storage, seed, pool)
        self.main.pool = pool
        self.depth_first = depth_first

    def launcher_for(self, task: Task) -> Launcher:
        is_chain = task.fork is None and task.parent is not None
        return run_inline if self.depth_first and is_chain and task.pool is current_pool() else task.pool


class ParallelExecutor(Executor):
    """Cuts a graph into chains, and runs each as soon as those that it depends on have ended.

    `workers` is the size of each pool, by default the number of cores. `strategy` and `asynchronous` are as for
    `jit.chains`. There is a pool for each device and NUMA node, shared by all executors, unless `single_pool` or
    `private_pools` says otherwise. With `depth_first`, a worker goes on to a chain that it has made ready. Each of
    the `observers` is called as a chain starts, finishes, fails or is skipped, with an event that has `.kind`,
    `.chain`, `.time` and `.thread`. With `engine="dask"`, the chains run on the cluster of `client`.

    >>> parallel = jit.ParallelExecutor(jit.script(lambda x: np.sin(x) ** 2 + np.cos(x) ** 2), workers=2)
    >>> len(parallel.chains), parallel(np.zeros(2))
    (3, array([1., 1.]))
    """

    name = "parallel"

    def __init__(
        self,
        graph: Any,
        device: str = "cpu",
        seed: int | None = None,
        workers: int | None = None,
        *,
        engine: str = "futures",
        client: Any = None,
        strategy: str = "maximal",
        asynchronous: Asynchronous = (),
        single_pool: bool = False,
        private_pools: bool = False,
        depth_first: bool = False,
        observers: Iterable[Observer] = (),
    ) -> None:
        if workers is not None and (not hasattr(workers, "__index__") or workers < 1):
            raise ArgumentError(f"`workers` must be a whole number from 1 up, not {workers!r}.")
        observers = list(observers) if isinstance(observers, Iterable) else [observers]
        if not all(map(callable, observers)):
            raise ArgumentError("Each observer is a function that takes one event.")
        for node in as_graph(graph).body:
            check_device_option(device_option_of(node))
        super().__init__(graph, device, seed)
        self._settings.update(
            workers=workers,
            engine=engine,
            client=client,
            strategy=strategy,
            asynchronous=asynchronous,
            single_pool=single_pool,
            private_pools=private_pools,
            depth_first=depth_first,
            observers=observers,
        )
        if engine == "dask" and self._program.devices:
            raise ArgumentError(
                f'engine="dask" runs on CPUs only, and this graph uses {self._program.devices[0].name}.'
            )
        self.workers = core_count() if workers is None else int(workers)
        self.chains = Chains(self.graph, strategy, asynchronous, self.device)
        if not self.chains and not self.graph.outputs:
            raise ArgumentError(
                f"{self.graph.name} is empty: it has no ops and no outputs, so there is nothing to run."
            )
        pools = Pools() if private_pools else SHARED_POOLS
        if private_pools:
            weakref.finalize(self, pools.close)
        self._host_pool = pools.get(DeviceOption("cpu"), self.workers)
        chain_pools = [
            self._host_pool if single_pool else pools.get(chain.device_option, self.workers) for chain in self.chains
        ]
        self._engine = make_engine(engine, Setup(self.chains, chain_pools, observers, client))
        self._depth_first = depth_first
        self._held: list[Holdable] = [*dict.fromkeys([self._host_pool, *chain_pools])]
        in_a_row = all(chain.number - 1 in chain.parents for chain in self.chains[1:])
        if not in_a_row or any(node.op == "fork" for node in self.graph.nodes()):
            self._held.append(BlasShare(self.workers * len(self._held)))

    def _pools(self) -> Sequence[Holdable]:
        return self._held

    def _new_run(self, launcher: Launcher | None) -> ThreadedRun:
        if launcher is not None:
            return super()._new_run(launcher)
        return _PooledRun(self._storage, self.run_seed(), self._host_pool, self._depth_first)

    def _call(self, program: Program, values: Sequence[Any], task: Task) -> Routine:
        return self._engine.call(program, values, task)
