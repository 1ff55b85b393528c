"""An engine is what runs the chains of a graph for the parallel executor.

This module has the interface and the engine "futures", which runs each chain as a task of this process.
"""

from __future__ import annotations

import dataclasses
import importlib
import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from jitscope.analysis.chains import Chain, Chains
from jitscope.errors import ArgumentError
from jitscope.ops.futures import Future
from jitscope.runtime.parallel.taskgraph import TaskGraph
from jitscope.runtime.program.instructions import Instruction, Program, uses_streams
from jitscope.runtime.tasks.interpreter import (
    Cancelled,
    Code,
    Routine,
    Storage,
    Task,
    Waiting,
    assemble,
    drain_at_end,
    enter,
    execute,
    leave,
    on_streams,
)
from jitscope.runtime.tasks.launchers import Pool
from jitscope.runtime.tasks.streams import Streams


class ChainEvent(NamedTuple):
    """What an observer hears. `kind` is "started", "finished", "failed" or "skipped"; `time` is `perf_counter`'s."""

    kind: str
    chain: Chain
    time: float
    thread: str
    error: BaseException | None = None


Observer = Callable[[ChainEvent], Any]


@dataclasses.dataclass
class Setup:
    """What an engine is made from."""

    chains: Chains
    pools: Sequence[Pool]  # one for each chain
    observers: Sequence[Observer]
    client: Any

    def tell(self, kind: str, chain: Chain, error: BaseException | None = None) -> None:
        for observer in self.observers:
            observer(ChainEvent(kind, chain, time.perf_counter(), threading.current_thread().name, error))


class Engine(Protocol):
    def call(self, program: Program, args: Sequence[Any], task: Task) -> Routine:
        """The routine of a run's main task."""


ENGINES: dict[str, str | Callable[[Setup], Engine]] = {
    "futures": "jitscope.runtime.parallel.engines:FuturesEngine",
    "dask": "jitscope.runtime.parallel.dask_engine:DaskEngine",
}
"""Each engine's class, or where to import it from when it is first used."""


def make_engine(name: str, setup: Setup) -> Engine:
    if not isinstance(name, str) or name not in ENGINES:
        raise ArgumentError(f"There is no engine {name!r}. Choose one of: {', '.join(map(repr, ENGINES))}.")
    found = ENGINES[name]
    if isinstance(found, str):
        module, _, attribute = found.partition(":")
        return getattr(importlib.import_module(module), attribute)(setup)
    return found(setup)


def _slots_used(instruction: Instruction) -> set[int]:
    used = {*instruction.args, *instruction.outs}
    for body in instruction.bodies:
        used.update(body.results, *map(_slots_used, body.instructions))
    return used


class _Pieces:
    """A program cut along its chains. A slot is freed at its last use, or by the last chain that uses it."""

    def __init__(self, program: Program, chains: Chains, storage: Storage) -> None:
        number = {node: chain.number for chain in chains for node in chain}
        parts: list[list[Instruction]] = [[] for _ in range(len(chains) + 1)]
        for instruction in program.body.instructions:
            parts[number.get(instruction.node, -1)].append(instruction)
        if chains.strategy == "groups":  # a group is not in the graph's order
            order = {node: at for chain in chains for at, node in enumerate(chain)}
            parts = [sorted(part, key=lambda each: order.get(each.node, 0)) for part in parts]
        freeable = {slot for instruction in program.body.instructions for slot in instruction.frees}
        used = [set().union(*map(_slots_used, part)) & freeable for part in parts]
        users = Counter(slot for slots in used for slot in slots)
        self.shared = [[slot for slot in slots if users[slot] > 1] for slots in used]
        self.users = {slot: count for slot, count in users.items() if count > 1}
        self.on_streams = [bool(program.devices) and uses_streams(part) for part in parts]
        self.codes: list[Code] = []
        for part, slots in zip(parts, used, strict=True):
            own, freed = slots - self.users.keys(), []
            for instruction in reversed(part):
                last = own & _slots_used(instruction)
                own -= last
                freed.append(dataclasses.replace(instruction, frees=tuple(last)))
            self.codes.append(assemble(reversed(freed), storage.kernel))


class FuturesEngine:
    """Starts each chain when its parents have succeeded. Only the ends of a chain have futures, never its inner ops."""

    def __init__(self, setup: Setup) -> None:
        if setup.client is not None:
            raise ArgumentError('A client is for engine="dask".')
        self.setup = setup
        self.tasks = TaskGraph()
        for chain in setup.chains:
            self.tasks.add(chain.parents)
        self.tasks.freeze()
        self._pieces: weakref.WeakKeyDictionary[Program, _Pieces] = weakref.WeakKeyDictionary()

    def call(self, program: Program, args: Sequence[Any], task: Task) -> Routine:
        setup, run = self.setup, task.run
        if program not in self._pieces:
            self._pieces[program] = _Pieces(program, setup.chains, run.storage)
        pieces, slots, progress, over = self._pieces[program], program.slots.copy(), self.tasks.reset(), Future()
        users, lock = dict(pieces.users), threading.Lock()
        yield from enter(program, args, slots, task)
        yield from execute(pieces.codes[-1], slots, task)  # weights that turn out to be missing

        def routine(number: int, child: Task) -> Routine:
            chain = setup.chains[number]
            setup.tell("started", chain)
            try:
                yield from execute(pieces.codes[number], slots, child)
                if child.streams is not None:
                    yield from drain_at_end(child)
            except Exception as error:
                setup.tell("failed", chain, error)
                raise
            setup.tell("finished", chain)

        def start(number: int) -> None:
            child, code = Task(run, task, label=f"chain{number}"), pieces.codes[number]
            child.routine, child.pool, child.last = (
                routine(number, child),
                setup.pools[number],
                code[-1][-1] if code else None,
            )
            if pieces.on_streams[number]:  # its parents have drained, so it follows only what came before the call
                assert task.streams is not None
                child.routine = on_streams(child.routine, child, Streams(program.devices, task.streams.after))
            child.future.add_done_callback(lambda done: finish(number, done.exception()))
            run.spawn(child)

        def finish(number: int, error: BaseException | None) -> None:
            with lock:
                for slot in pieces.shared[number]:
                    users[slot] -= 1
                    if not users[slot]:
                        slots[slot] = None
            ready, left_out, all_over = progress.finish(number, error)
            skipped.extend(left_out)
            for child in ready:
                start(child)
            if all_over:
                over.set_result(None)

        skipped: list[int] = []
        for number in progress.roots:
            start(number)
        if progress.roots and not over.done():
            yield Waiting(over, None)
        for number in sorted(skipped):
            setup.tell("skipped", setup.chains[number])
        if progress.errors:  # the one that the graph's own order would have met first, and once only
            raise min(progress.errors.items(), key=lambda pair: (isinstance(pair[1], Cancelled), pair[0]))[1]
        return leave(program, slots)
