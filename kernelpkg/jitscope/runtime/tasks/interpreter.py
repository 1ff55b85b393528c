"""The one interpreter that all executors share: control flow, fork, wait and events.

A task is a generator. It yields a future when it must wait, and in an observed program an event after each node.
It never blocks, so one worker can serve any number of tasks. Who resumes it is up to the run: a thread pool, or the
debugger. Where results are stored is up to the run's storage.
"""

from __future__ import annotations

import concurrent.futures
import contextvars
import dataclasses
import itertools
from collections.abc import Callable, Collection, Generator, Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from typing import Any, NamedTuple, Protocol

from jitscope.devices import is_device_array
from jitscope.devices.base import Accelerator
from jitscope.devices.transfers import accelerators_in
from jitscope.errors import ArgumentError, DeviceError, Error
from jitscope.ir.graph import Block, Node, Value
from jitscope.ops.futures import Future
from jitscope.ops.numpy.portable import as_element
from jitscope.ops.numpy.random import generator
from jitscope.ops.record import Kernel
from jitscope.runtime.failure import ExecutionError, failure
from jitscope.runtime.program.instructions import Body, Instruction, Kind, Program
from jitscope.runtime.tasks.interrupts import deliver
from jitscope.runtime.tasks.streams import Streams

_BINARY, _UNARY, _GENERAL, _OTHER = range(4)
Assembled = tuple[int, Any, Any, Any, Any, tuple[int, ...], Instruction]
"""(form, kernel or nested code, operand slot(s), second operand slot, result slot, slots to free, instruction)"""
Code = list[Assembled]


class Ran(NamedTuple):
    """A visible node has run."""

    instruction: Instruction
    outputs: tuple[Any, ...]

    @property
    def defined(self) -> tuple[Sequence[Value], Sequence[Any]]:
        return self.instruction.node.outputs, self.outputs


class Entered(NamedTuple):
    """A block's inputs have their values."""

    block: Block
    inputs: Sequence[Any]
    program: Program | None = None  # where the block is a whole task's, with that task's slots
    slots: list[Any] | None = None

    @property
    def defined(self) -> tuple[Sequence[Value], Sequence[Any]]:
        return self.block.inputs, self.inputs


class Waiting(NamedTuple):
    """The task cannot go on until this future is done."""

    future: concurrent.futures.Future[Any]
    node: Node | None


Routine = Generator[Ran | Entered | Waiting, None, Any]


class Cancelled(Error):
    """The run was interrupted."""


class Shortcut(Protocol):
    def __call__(self, slots: list[Any], task: Task) -> bool:
        """Do the work of some code at once, or else do nothing and give False."""


def shortcut_step(instruction: Instruction, shortcut: Shortcut, code: Code) -> Assembled:
    frees = instruction.frees if instruction.kind is Kind.SHORTCUT else ()
    return _OTHER, (shortcut, code), None, None, None, frees, dataclasses.replace(instruction, kind=Kind.SHORTCUT)


def assemble(instructions: Iterable[Instruction], kernel_for: Callable[[Instruction], Kernel | None]) -> Code:
    """Instructions in the form that `execute` reads fastest. An op whose kernel is given as None is left out."""
    code: Code = []
    for each in instructions:
        if each.kind is Kind.ASYNC:
            code.append((_OTHER, kernel_for(each), None, None, None, each.frees, each))
        elif each.kind is Kind.SHORTCUT:
            shortcut: Any = kernel_for(each)
            code.append(shortcut_step(each, shortcut, assemble(each.bodies[0].instructions, kernel_for)))
        elif each.kind is not Kind.OP:
            nested = [assemble(body.instructions, kernel_for) for body in each.bodies]
            code.append((_OTHER, nested, None, None, None, each.frees, each))
        elif (kernel := kernel_for(each)) is not None:
            out, args = each.outs[0] if each.outs else 0, each.args
            if len(each.outs) <= 1 and len(args) in (1, 2):
                code.append((_UNARY if len(args) == 1 else _BINARY, kernel, args[0], args[-1], out, each.frees, each))
            else:
                code.append((_GENERAL, kernel, args, None, out, each.frees, each))
    return code


class Storage:
    """Gives a task its code and its slots. This one lets every kernel make fresh arrays."""

    def __init__(self, wrap: Callable[[Instruction, Kernel], Kernel] = lambda instruction, kernel: kernel) -> None:
        self.wrap = wrap  # lets a debugger keep an op from acting twice
        self._codes: dict[Program, Code] = {}

    def kernel(self, instruction: Instruction) -> Kernel:
        assert instruction.kernel is not None
        return self.wrap(instruction, instruction.kernel)

    def open(self, program: Program, args: Sequence[Any]) -> AbstractContextManager[tuple[Code, list[Any]]]:
        if program not in self._codes:
            self._codes[program] = assemble(program.body.instructions, self.kernel)
        return nullcontext((self._codes[program], program.slots.copy()))


class Run:
    """One run of a program. A subclass decides when and where tasks go on."""

    observed = False  # whether it wants to hear of each turn of a loop
    stepped = False  # whether the devices are to finish each op before the next

    def __init__(self, storage: Storage, seed: int) -> None:
        self.storage = storage
        self.seed = seed
        self.cancelled = False
        self.stand_ins: dict[int, Any] = {}  # objects to use in place of captured ones, by their ids
        self.on_devices: dict[Task, None] = {}  # the forks with streams that have not ended

    def spawn(self, task: Task) -> None:
        raise NotImplementedError


class Task:
    """A generator with its future. `path` names it whatever the schedule: "main/1" is the second fork of the run."""

    __slots__ = (
        "awaited",
        "children",
        "context",
        "fork",
        "future",
        "iterations",
        "last",
        "parent",
        "path",
        "pool",
        "routine",
        "run",
        "streams",
    )

    def __init__(self, run: Run, parent: Task | None = None, fork: Node | None = None, label: str = "") -> None:
        self.run = run
        self.parent = parent
        self.fork = fork
        self.path: str = "main" if parent is None else f"{parent.path}/{label or parent.children}"
        self.children: int = 0
        self.awaited: Any = None  # the future of its latest wait
        self.last: Instruction | None = None  # the instruction after which it ends
        self.iterations: tuple[int, ...] = parent.iterations if parent else ()  # of the loops that it is in now
        self.context: contextvars.Context = (
            parent.context.copy() if parent else contextvars.copy_context()
        )  # np.errstate
        self.pool: Any = parent.pool if parent else None  # where it would like to run
        self.future = Future()
        self.future.set_running_or_notify_cancel()
        self.streams: Streams | None = None
        self.routine: Routine

    def forks(self) -> list[Node]:
        """The forks that led to this task, innermost first."""
        found, task = [], self
        while task.parent is not None:
            found += [task.fork] if task.fork else []
            task = task.parent
        return found


def call(program: Program, args: Sequence[Any], task: Task) -> Routine:
    """Run a program. The result is its one result, or a tuple of them."""
    task.last = program.body.instructions[-1] if program.body.instructions else None
    return _call(program, args, task)


def _call(program: Program, args: Sequence[Any], task: Task) -> Routine:
    with task.run.storage.open(program, args) as (code, slots):
        yield from enter(program, args, slots, task)
        yield from execute(code, slots, task)
        if task.streams is not None:
            yield from drain_at_end(task)  # before the arena goes back
        return leave(program, slots)


def drain(task: Task, only: Collection[Accelerator] | None = None) -> Routine:
    """Suspend a task until what it has queued on its streams has run."""
    try:
        if task.streams is not None and not task.run.stepped:
            for future in task.streams.drain(only):
                yield Waiting(future, None)
    except Exception as error:
        raise DeviceError(f"it or an earlier kernel on its stream raised {error!r}. jit.debug finds which.") from error


def drain_at_end(task: Task) -> Routine:
    try:
        yield from drain(task)
    except DeviceError as error:
        if task.last is None:
            raise
        raise failure(task.last.node, error, task.forks()) from error


def on_streams(routine: Routine, task: Task, streams: Streams) -> Routine:
    """A task's routine, with its streams current whenever it goes on. If it fails, its kernels still end first."""
    task.streams = streams
    return _on_streams(routine, task, streams)


def _on_streams(routine: Routine, task: Task, streams: Streams) -> Routine:
    try:
        streams.open()
        while True:
            with streams.current():
                event = next(routine)
            if task.run.stepped:
                try:
                    streams.synchronize()
                except Exception as error:
                    if not isinstance(event, Ran):
                        raise
                    raise failure(event.instruction.node, error, task.forks()) from error
            yield event
            del event
    except StopIteration as stop:
        return stop.value
    except Exception:
        with suppress(Exception):
            yield from drain(task)
        raise
    except BaseException:  # an interrupt, or the end of a run that was given up
        with suppress(Exception):
            streams.synchronize()
        raise
    finally:
        routine.close()
        streams.close()


def enter(program: Program, args: Sequence[Any], slots: list[Any], task: Task) -> Routine:
    _store(slots, program.body.inputs, args)
    if stand_ins := task.run.stand_ins:
        _store(slots, program.captures, [stand_ins.get(id(value), value) for value in program.captures.values()])
    if program.observed:
        yield Entered(program.body.block, args, program, slots)


def leave(program: Program, slots: list[Any]) -> Any:
    results = [slots[slot] for slot in program.body.results]
    return results[0] if len(results) == 1 else tuple(results)


def _store(slots: list[Any], where: Iterable[int], values: Iterable[Any]) -> None:
    for slot, value in zip(where, values, strict=True):
        slots[slot] = value


def execute(code: Code, slots: list[Any], task: Task) -> Routine:
    try:
        for form, kernel, first, second, out, frees, instruction in code:
            if form == 0:  # _BINARY; these two are literals because a global costs as much as the rest of the test
                slots[out] = kernel(slots[first], slots[second])
            elif form == 1:  # _UNARY
                slots[out] = kernel(slots[first])
            elif form == _GENERAL:
                result = kernel(*[slots[slot] for slot in first])
                if len(instruction.outs) > 1:
                    _store(slots, instruction.outs, result)
                else:
                    slots[out] = result
                del result
            else:
                yield from _CONTROL[instruction.kind](instruction, kernel, slots, task)
                if instruction.kind is not Kind.MARK:
                    deliver()
            for slot in frees:
                slots[slot] = None
    except Cancelled:
        raise
    except Exception as error:
        if isinstance(error, ExecutionError) and instruction.kind not in (Kind.OP, Kind.ASYNC):
            raise
        raise failure(instruction.node, error, task.forks()) from error


def _if(instruction: Instruction, codes: list[Code], slots: list[Any], task: Task) -> Routine:
    side = 0 if slots[instruction.args[0]] else 1
    yield from execute(codes[side], slots, task)
    _store(slots, instruction.outs, [slots[slot] for slot in instruction.bodies[side].results])


def _loop(instruction: Instruction, codes: list[Code], slots: list[Any], task: Task) -> Routine:
    body: Body = instruction.bodies[0]
    items, go, *carried = (slots[slot] for slot in instruction.args)
    if task.streams is not None and is_device_array(items):
        items = map(as_element, items)
    outer, shown = task.iterations, bool(body.block.inputs) and task.run.observed
    if go:
        for turn, item in enumerate(itertools.count() if items is None else items):
            deliver()
            if task.run.cancelled:
                raise Cancelled
            task.iterations = (*outer, turn)
            _store(slots, body.inputs, (item, *carried))
            if shown:
                yield Entered(body.block, (item, *carried))
            yield from execute(codes[0], slots, task)
            go, *carried = (slots[slot] for slot in body.results)
            if not go:
                break
    task.iterations = outer
    _store(slots, instruction.outs, carried)


def _fork(instruction: Instruction, codes: list[Code], slots: list[Any], task: Task) -> Iterable[Any]:
    assert instruction.program is not None
    child = Task(task.run, task, instruction.node)
    program, args = instruction.program, [slots[slot] for slot in instruction.args]
    child.routine = call(program, args, child)
    if program.uses_streams:
        child.routine = on_streams(child.routine, child, Streams(program.devices, held=args))
        task.run.on_devices[child] = None
        child.future.add_done_callback(lambda _: child.run.on_devices.pop(child, None))
    task.children += 1
    slots[instruction.outs[0]] = child.future
    task.run.spawn(child)
    return ()


def _wait(instruction: Instruction, codes: list[Code], slots: list[Any], task: Task) -> Routine:
    future = task.awaited = slots[instruction.args[0]]
    if not isinstance(future, concurrent.futures.Future):
        raise ArgumentError(f"jit.wait needs a future from jit.fork, and got {type(future).__name__}.")
    if not future.done():
        yield Waiting(future, instruction.node)
    if task.streams is not None and accelerators_in(future.result()):
        task.streams.held.append(future)
    _store(slots, instruction.outs, [future.result()][: len(instruction.outs)])


def _async(instruction: Instruction, kernel: Kernel, slots: list[Any], task: Task) -> Routine:
    result = kernel(*(slots[slot] for slot in instruction.args))
    if isinstance(result, concurrent.futures.Future):
        if not result.done():
            yield Waiting(result, instruction.node)
        result = result.result()
    outs = instruction.outs
    _store(slots, outs, result if len(outs) > 1 else [result][: len(outs)])


def _random(instruction: Instruction, codes: list[Code], slots: list[Any], task: Task) -> Iterable[Any]:
    assert instruction.kernel is not None
    rng = generator(task.run.seed, instruction.random_key, task.iterations)
    result = instruction.kernel(*(slots[slot] for slot in instruction.args), rng=rng)
    _store(slots, instruction.outs, [result][: len(instruction.outs)])
    return ()


def _drain(instruction: Instruction, codes: list[Code], slots: list[Any], task: Task) -> Routine:
    if instruction.lowered.op == "write_back":
        return _drain_with_forks(task, instruction.node) if slots[instruction.args[0]].arrays else drain(task, ())
    return drain(task, accelerators_in([slots[slot] for slot in instruction.args]) - {instruction.device})


def _drain_with_forks(task: Task, node: Node) -> Routine:
    """A fork that nobody waits for may still be writing to what the task has lent."""
    lender = task
    while lender.fork is None and lender.parent is not None:  # a chain works for the task that started it
        lender = lender.parent
    below = f"{lender.path}/"
    while forks := [x for x in list(task.run.on_devices) if x.path.startswith(below) and not x.future.done()]:
        yield Waiting(forks[0].future, node)
    yield from drain(task)


def _shortcut(instruction: Instruction, ways: tuple[Shortcut, Code], slots: list[Any], task: Task) -> Iterable[Any]:
    return () if ways[0](slots, task) else execute(ways[1], slots, task)


def _mark(instruction: Instruction, codes: list[Code], slots: list[Any], task: Task) -> Iterable[Ran]:
    return [Ran(instruction, tuple(slots[slot] for slot in instruction.args))]


_CONTROL: dict[Kind, Callable[[Instruction, Any, list[Any], Task], Iterable[Any]]] = {
    Kind.IF: _if,
    Kind.LOOP: _loop,
    Kind.FORK: _fork,
    Kind.WAIT: _wait,
    Kind.ASYNC: _async,
    Kind.RANDOM: _random,
    Kind.MARK: _mark,
    Kind.DRAIN: _drain,
    Kind.SHORTCUT: _shortcut,
}
