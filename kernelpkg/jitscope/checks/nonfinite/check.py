"""`jit.first_nonfinite`: the node at which the NaN or inf in an output began, or one that decides a finite output."""

from __future__ import annotations

import bisect
import contextlib
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jitscope.base.dtypes import float_info, is_float, widened
from jitscope.base.progress import Progress, silent
from jitscope.base.trees import leaves
from jitscope.base.words import plural
from jitscope.checks.finding import Finding, Stop
from jitscope.checks.matching.side import Side, open_side
from jitscope.checks.matching.values import RunValues, is_source
from jitscope.checks.nonfinite import gradients
from jitscope.checks.nonfinite.origins import WORDS, Origin, Tracker, resolved
from jitscope.checks.report import wording
from jitscope.checks.report.reproducer import Case, excerpt
from jitscope.devices.copies import has_nonfinite, snapshot
from jitscope.errors import CannotRun
from jitscope.ir.graph import SOURCE_OPS, Node, Value
from jitscope.ir.types import type_of
from jitscope.numerics.summary import summarize
from jitscope.numerics.tolerance import Tolerance, difference, error_of, paired_leaves
from jitscope.ops.record import Kernel, Trait, has_trait, record
from jitscope.runtime.failure import ExecutionError
from jitscope.runtime.program.instructions import Instruction
from jitscope.runtimes.session import Options, Run
from jitscope.runtimes.simple import SimpleRun, SimpleSession, as_arguments, step_limit

_ALIKE = 1e-2
_OPERANDS = 4  # whose ranges the sentence gives


def first_nonfinite(
    graph: Any,
    inputs: Any,
    *,
    backward: bool = False,
    executor: str | None = None,
    device: str | None = None,
    seed: int = 0,
    progress: Progress | None = None,
) -> Finding:
    """Whether the outputs are finite for these inputs. If not, `.node` is where their NaN or inf began.

    An overflow or a NaN that leaves the outputs finite and yet decides them, as in `x / inf`, is a finding too. With
    `backward`, a torch model's gradients count as outputs, and `.node` is the forward op whose backward is at fault.
    `executor` and `device` are as for `jit.compare`.

    >>> finding = jit.first_nonfinite(jit.script(lambda x: 1 / np.sqrt(x)), (np.array([4.0, -1.0]),))
    >>> finding.node.op, str(finding.operands[0])
    ('sqrt', 'x lies in [-1, 4]')
    """
    with open_side(graph, executor, Options(inputs, device, seed, backward=backward)) as side:
        values, by_name = side.session.bind(inputs), isinstance(inputs, Mapping)
        if side.is_simple:
            finding = _on_simple_executor(side.simple, values, progress or silent, by_name)
        else:
            outcome = side.run(values)
            finding = _in_runtime(side, values, outcome, progress or silent, by_name)
            if backward:
                gradients.add_gradients(finding, side, outcome.outputs)
            elif finding.ok and finding.remarks and side.session.gives_gradients:
                finding.explanation += f"\n{gradients.HINT}"
        finding.executors = (side.name,)
        return finding


def _in_runtime(runner: Side, values: list[Any], outcome: Run, progress: Progress, by_name: bool) -> Finding:
    """Where the simple executor gives the same outputs, its search serves, which follows each element."""
    ran = f"It ran on {runner.name}." if runner.name.startswith("the") else f"It ran in {runner.name}."
    if outcome.error is not None:
        raise outcome.error
    own = None
    with contextlib.suppress(CannotRun, ExecutionError):
        own = _on_simple_executor(runner.simple, values, progress, by_name)
        outputs = zip(runner.graph.outputs, outcome.outputs, runner.simple.run(values).outputs, strict=False)
        alike = [error_of(old, new) < _ALIKE for x, old, new in outputs if x.name not in runner.session.vanishing]
        if alike and all(alike):
            own.explanation += f" {ran}"
            return own
    arguments = as_arguments(runner.graph, values, by_name=by_name)
    finding = Finding(
        "first_nonfinite", "agree", "All outputs are finite.", ran, runner.graph, arguments, seed=runner.seed
    )
    finding.stops = {"": Stop(runner.graph, arguments)}
    for output in [
        value for value, item in zip(runner.graph.outputs, outcome.outputs, strict=True) if has_nonfinite(item)
    ][:1]:
        held = RunValues(runner, values, outcome.steps)
        finding.verdict, finding.headline = "differ", f"The output {output.name!r} is not finite."
        finding.make_case = functools.partial(Case.of_graph, runner.graph, values)
        if held.is_stand_in or (node := _trace_back(output, held)) is None:
            finding.explanation = f"{ran} Where it began cannot be told from the values that it gave."
        else:
            position = functools.partial(runner.simple.position_after, values, node)
            finding.node, finding.stops = node, {"": Stop(runner.graph, arguments, position)}
            finding.operands = [summarize(x.name, held.only(x)) for x in dict.fromkeys(node.inputs) if held.entries(x)]
            at = f"{wording.named(node)}{wording.place(node)}"
            finding.explanation = f"The first result on the way to it that is not finite is that of {at}. {ran}"
    if own is not None and (own.ok != finding.ok or own.node is not finding.node):
        finding.explanation += f" On the CPU, the simple executor finds otherwise: {own}"
    return finding


def _trace_back(output: Value, held: RunValues) -> Node | None:
    """The earliest node on a way back from an output along values that are not finite, or that the runtime lacks."""
    found, pending = [], [output]
    for value in pending:
        if (
            value.node is not None
            and not is_source(value)
            and (not held.entries(value) or has_nonfinite(held.only(value)))
        ):
            found += [(held.side.position[value.node], value.node)] if held.entries(value) else []
            pending += [each for each in value.node.inputs if each not in pending]
    return min(found, key=lambda each: each[0])[1] if found else None


def _on_simple_executor(runner: SimpleSession, values: list[Any], progress: Progress, by_name: bool) -> Finding:
    tracker = Tracker(runner, values, progress)
    outcome = tracker.execution.finish()
    if outcome.error is not None:
        raise outcome.error
    arguments = as_arguments(runner.graph, values, by_name=by_name)
    finding = Finding(
        "first_nonfinite", "agree", "All outputs are finite.", "", runner.graph, arguments, seed=runner.seed
    )
    finding.stops = {"": Stop(runner.graph, arguments)}
    traced = [
        (origin, value)
        for value, result in zip(runner.graph.outputs, outcome.outputs, strict=True)
        for origin in tracker.origins_in(result, value)
    ]
    if traced:
        origin, output = min(traced, key=lambda item: (item[0].is_meant, item[0].position))
        finding.headline = f"The output {output.name!r} is not finite."
    elif (deciding := _deciding_overflow(runner, values, outcome, tracker.origins)) is not None:
        origin, output = deciding
        finding.headline = f"The output {output.name!r} is finite, but an overflow decides it."
    elif (deciding := _deciding_nan(runner, values, outcome, tracker.origins)) is not None:
        origin, output = deciding
        finding.headline = f"The output {output.name!r} is finite, but a NaN decides it."
    else:
        made = dict.fromkeys(wording.named(x.node) for x in tracker.origins if x.node is not None and not x.holder)
        finding.remarks = [
            f"The NaN or inf from {name} reaches no output." for name in (*made, *_holders(runner, values))
        ]
        finding.explanation = next(iter(finding.remarks), f"No NaN or inf arose in {plural(outcome.steps, 'op')}.")
        return finding

    node, word = origin.node, WORDS[origin.kind]
    finding.verdict, finding.node = "differ", node
    finding.stops = {"": Stop(runner.graph, arguments, origin.position)}
    finding.make_case = functools.partial(Case.of_graph, runner.graph, values)
    if node is None:
        finding.explanation = f"Its {word} comes straight from {origin.holder}."
        return finding
    operands = list(dict.fromkeys(node.inputs))
    data = runner.values_at(values, operands, origin.position)
    finding.operands = [summarize(value.name, item) for value, item in zip(operands, data, strict=True)]
    ranges = [str(each) for each in finding.operands if each.low is not None or each.nans or each.infs][:_OPERANDS]
    where = f"{wording.named(node)}{wording.place(node)}{', where ' * bool(ranges)}{' and '.join(ranges)}"
    finding.explanation = (
        f"The {word} comes from {origin.holder} and enters at {where}."
        if origin.holder
        else f"The {word} began at {where}."
    )
    if (
        traced
        and node.outputs
        and not node.blocks
        and all(value.is_constant or _is_plain(x) for value, x in zip(operands, data, strict=True))
    ):
        finding.make_case = functools.partial(_one_node, runner, node, dict(zip(operands, data, strict=True)))
    return finding


def _holders(runner: SimpleSession, values: Sequence[Any]) -> Iterator[str]:
    """The inputs and the constants that hold a NaN or an infinity."""
    yield from (
        f"the input {x.name!r}" for x, item in zip(runner.graph.inputs, values, strict=True) if has_nonfinite(item)
    )
    sources = (node for node in runner.graph.nodes() if node.op in SOURCE_OPS and node.output.uses)
    yield from (f"the constant {node.output.name!r}" for node in sources if has_nonfinite(node.attrs["value"]))


def _deciding_overflow(
    runner: SimpleSession, values: Sequence[Any], outcome: Run, origins: Sequence[Origin]
) -> tuple[Origin, Value] | None:
    """The first overflow on whose being infinite an output depends, and that output.

    The run is repeated with the largest finite number in place of the infinities of the first k nodes that overflow,
    and of what they make overflow in turn. A sigmoid gives the same either way. `x / sqrt(inf)` does not, and so it
    would not for the true number either.
    """
    overflows = [origin for origin in origins if origin.is_overflow and origin.node is not None]
    firsts = list({origin.node: origin for origin in reversed(overflows)}.values())
    firsts.sort(key=lambda origin: origin.position)

    @functools.cache
    def moved_output(count: int) -> Value | None:
        spared = {origin.node for origin in firsts[count:]}

        def wrap(instruction: Instruction, kernel: Kernel) -> Kernel:
            return kernel if instruction.node in spared else functools.partial(_capped, kernel)

        other = runner.run(values, limit=step_limit(outcome.steps), wrap=wrap)
        pairs = () if other.failed else zip(runner.graph.outputs, outcome.outputs, other.outputs, strict=True)
        return next((output for output, old, new in pairs if _has_moved(resolved(old), resolved(new))), None)

    if not firsts or moved_output(len(firsts)) is None:
        return None
    count = 1 + bisect.bisect_left(range(1, len(firsts)), True, key=lambda count: moved_output(count) is not None)
    output = moved_output(count)
    return None if output is None else (firsts[count - 1], output)


def _deciding_nan(
    runner: SimpleSession, values: Sequence[Any], outcome: Run, origins: Sequence[Origin]
) -> tuple[Origin, Value] | None:
    """The first NaN that decides an output through an op which ranks or compares, such as an argmax, and that output.

    The run is repeated with the NaNs that such ops read made very large, and then very small. A test for NaN, such
    as `isnan` or `x != x`, handles them on purpose, and gets them as they are.
    """
    nans = [origin for origin in origins if origin.is_nan]
    if not nans:
        return None
    for sign in (1, -1):
        other, readers = _run_without_nans(runner, values, sign, step_limit(outcome.steps))
        pairs = () if other.failed else zip(runner.graph.outputs, outcome.outputs, other.outputs, strict=True)
        if output := next((x for x, old, new in pairs if _has_moved(resolved(old), resolved(new))), None):
            earlier = [origin for origin in nans if origin.position <= readers[0]] or nans
            return earlier[0], output
    return None


def _run_without_nans(runner: SimpleSession, values: Sequence[Any], sign: int, limit: int) -> tuple[Run, list[int]]:
    """A run in which ops that rank read the largest number of one sign for a NaN, and the positions of those ops."""
    readers: list[int] = []

    def wrap(instruction: Instruction, kernel: Kernel) -> Kernel:
        def run(*args: Any) -> Any:
            result = kernel(*args)
            if not _has_nan(args) or not _ranks(instruction.lowered, args, result):
                return result
            readers.append(execution.run.position)
            return kernel(*snapshot(args, lambda x: _without_nan(x, sign)))

        return run

    execution = SimpleRun(runner, values, wrap=wrap)
    return execution.finish(limit), readers


def _has_nan(items: Any) -> bool:
    return any(
        isinstance(x, np.ndarray | np.generic) and is_float(x.dtype) and np.isnan(x).any() for x in leaves(items)
    )


def _ranks(node: Node, args: Sequence[Any], result: Any) -> bool:
    """Whether an op has made indices or flags from the sizes of floats."""
    gives_flags = any(isinstance(x, np.ndarray | np.generic) and x.dtype.kind in "biu" for x in leaves(result))
    is_test = record(node).family == "elementwise" and len(set(map(id, args))) == 1 and not has_trait(node, Trait.CAST)
    return gives_flags and not is_test and not record(node).reads_shape


def _without_nan(array: np.ndarray, sign: int) -> np.ndarray:
    return (
        np.where(np.isnan(array), sign * float_info(array.dtype).max, array).astype(array.dtype)
        if _has_nan(array)
        else array
    )


def _capped(kernel: Kernel, *args: Any) -> Any:
    """A kernel's result, with the largest finite number where finite operands have overflowed."""
    flags: set[str] = set()
    with np.errstate(divide="call", call=lambda kind, _: flags.add(kind)):
        result = kernel(*args)
    if not isinstance(result, np.ndarray | np.generic) or not is_float(result.dtype) or result.dtype.kind == "c":
        return result
    if "divide by zero" in flags or not np.isinf(widened(np.asarray(result))).any() or has_nonfinite(args):
        return result
    largest = float_info(result.dtype).max
    return np.clip(result, -largest, largest).astype(result.dtype)


def _has_moved(old: Any, new: Any) -> bool:
    """Whether two results differ by more than the tolerance, and by more than one over the largest number."""
    for _, mine, theirs in paired_leaves("", old, new):
        dtype = getattr(mine, "dtype", np.dtype(float))
        tolerance = Tolerance(atol=4 * float(float_info(dtype).tiny) if is_float(dtype) else 0)
        if difference("", mine, theirs, tolerance).count and not has_nonfinite(theirs):
            return True
    return False


def _is_plain(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic | int | float)


def _one_node(runner: SimpleSession, node: Node, operands: dict[Value, Any]) -> Case:
    ports = {value: Value(value.name, type_of(data)) for value, data in operands.items() if not value.is_constant}
    nodes = {node, *(value.node for value in operands if value.node and value.is_constant)}
    graph = excerpt(runner.graph, nodes, ports.values(), ports, node.outputs)
    return Case.of_graph(graph, [operands[value] for value in ports])
