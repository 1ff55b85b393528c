"""`jit.debug`: a debugger on one run, or on two in step."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from jitscope.errors import ArgumentError
from jitscope.stepping import debugger
from jitscope.stepping.recording import DEFAULT_BUDGET


def debug(
    graph: Any,
    inputs: Any = None,
    executor: str | tuple[str, str] = "simple",
    device: str | tuple[str, str] = "cpu",
    schedule: int | Sequence[str] | None = None,
    *,
    beside: Any = None,
    inputs_b: Any = None,
    seed: int | None = 0,
    budget: int = DEFAULT_BUDGET,
) -> debugger.Debugger:
    """A debugger on copies of `inputs`, stopped before the first op.

    `schedule` decides which ready task goes next: a seed, or an earlier debugger's `.schedule`. `seed` is for
    random ops. Values are kept up to `budget` bytes, and older ones are computed again when they are asked for.

    >>> debugger = jit.debug(jit.script(lambda x: np.sqrt(x + 1)), (np.array([3.0]),))
    >>> debugger.step()
    >>> debugger.node.op, debugger.outputs
    ('add', (array([4.]),))

    With `beside`, the debugger's `.other` runs that model in step, from one pair of values to the next. `executor` and
    `device` may then be pairs, and `inputs_b` are the second model's inputs, where they are others.

    >>> a, b = jit.script(lambda x: np.sqrt(x + 1) * 2), jit.script(lambda x: np.log(x + 1) * 2)
    >>> debugger = jit.debug(a, (np.arange(8.0),), beside=b)
    >>> debugger.break_on("difference")
    >>> debugger.resume()
    >>> debugger.node.op, debugger.other.node.op
    ('sqrt', 'log')
    """
    if beside is not None:
        from jitscope.checks.debugging.beside import debug_beside  # one run has no need of the comparison

        return debug_beside((graph, beside), (inputs, inputs_b), executor, device, schedule, seed=seed, budget=budget)
    if isinstance(executor, tuple | list) or isinstance(device, tuple | list) or inputs_b is not None:
        raise ArgumentError(
            "`inputs_b` and pairs of executors or devices are for two runs. Give the second model as beside=, "
            "even if it is the same one."
        )
    return debugger.debug(graph, () if inputs is None else inputs, executor, device, schedule, seed=seed, budget=budget)
