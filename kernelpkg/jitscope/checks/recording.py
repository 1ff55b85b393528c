"""`jit.record`: the values of one run, to be compared elsewhere or later."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np

from jitscope.base.trees import leaves
from jitscope.checks.matching.side import open_side
from jitscope.checks.matching.values import Entry, RunValues
from jitscope.errors import ArgumentError, Trouble
from jitscope.ir.graph import SOURCE_OPS, free_values
from jitscope.ir.types import Tensor
from jitscope.numerics.rounding import coarsest, format_of
from jitscope.numerics.tolerance import has_numbers
from jitscope.runtimes.arrays import on_host
from jitscope.runtimes.outline import Outlined
from jitscope.runtimes.session import Options
from jitscope.runtimes.trace import Recorded, Trace, TraceSession


def record(
    model: Any, inputs: Any = None, *, executor: str | None = None, device: str | None = None, seed: int = 0
) -> Trace:
    """The values of one run by name, with their order, their modules and the inputs.

    `trace.save(path)` writes one file. `jit.compare` takes a trace or its file as either side, so two machines, or two
    versions of a library, can be compared. Given such a file, `record` reads it. The other arguments are those of
    `jit.compare`.

    >>> trace = jit.record(jit.script(lambda x: np.exp(x) + 1), (np.zeros(2),))
    >>> list(trace), trace["exp"]
    (['exp', 'add'], array([1., 1.]))
    """
    with open_side(model, executor, Options(inputs, device, seed)) as side:
        if isinstance(side.session, TraceSession):
            return side.session.trace
        feeds = side.session.bind(inputs)
        run = side.run(feeds)
        if run.error is not None:
            raise run.error
        values = RunValues(side, feeds, keeps_all=True)
        if values.is_full:
            raise Trouble("The temp folder has no room for the trace. Make room there, or set TMPDIR to another one.")
        results = {
            value: Entry(np.array(item))
            for value, item in zip(side.graph.outputs, run.outputs, strict=True)
            if has_numbers(item)
        }
        if not results:
            raise ArgumentError(f"{side.graph.name} gives no array as an output, so its trace could not be compared.")
        rows, sources = [], {value: [value.name] for value in side.graph.inputs}
        for node in side.graph.body:
            operands = list(dict.fromkeys(name for value in free_values(node) for name in sources.get(value, ())))
            for value in node.outputs:
                entry = None if node.op in SOURCE_OPS or values.is_stand_in else values.entry(value)
                entry = results.get(value, entry)
                is_kept = entry is not None and entry.dtype is not None and entry.dtype.kind not in "OUSTmM"
                sources[value] = [value.name] if is_kept else operands
                if is_kept and entry is not None:
                    kind, op = Tensor(entry.dtype, entry.shape), node.op.rpartition("::")[2]
                    rows.append((Outlined(value.name, kind, node.scope, operands, node.source, op), _loader(entry)))
        named = {value.name: item for value, item in zip(side.graph.inputs, feeds, strict=True) if _can_store(item)}
        given = on_host(dict(inputs) if isinstance(inputs, Mapping) else inputs)
        precision = coarsest((*map(format_of, run.dtypes), side.precision))
        about = Recorded(
            side.graph.name,
            side.name,
            precision,
            copy.deepcopy(given) if _can_store(given) else None,
            copy.deepcopy(named),
            [value.name for value in side.graph.outputs if value in results],
        )
        return Trace(about, rows)


def _loader(entry: Entry) -> Any:
    return lambda: np.asarray(entry.load())


def _can_store(item: Any) -> bool:
    return all(
        each is None or isinstance(each, str) or (has_numbers(each) and type(each) is not complex)
        for each in leaves(item)
    )
