"""`jit.net`: makes a graph from a list of ops in the style of Caffe2.

Such an op reads and writes named buffers, called blobs, and a later op may overwrite one. The order that this implies
is worked out here, and kept on the nodes.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, NoReturn

from jitscope.analysis.dependencies import Hazards
from jitscope.base.words import a_kind
from jitscope.errors import ArgumentError, suggest
from jitscope.ir.builder import Builder
from jitscope.ir.graph import Graph, Value

_BLOBS = ("inputs", "outputs", "control_inputs")
_OPTIONS: dict[str, tuple[str, type, Any]] = {  # key: attribute, class, default
    "device": ("device", str, None),
    "numa_node": ("numa_node", int, None),
    "host": ("host", str, None),
    "async": ("asynchronous", bool, False),
    "supports_async_scheduling": ("supports_async_scheduling", bool, False),
}


def _read(op: Any, at: int) -> tuple[list[list[str]], dict[str, Any]]:
    def refuse(problem: str) -> NoReturn:
        raise ArgumentError(f"Op {at} of the net {problem}")

    keys = (*_BLOBS, *_OPTIONS, "fn")
    if not isinstance(op, Mapping):
        refuse(f"must be a dict with 'inputs' and 'outputs', and is {a_kind(op)}.")
    for key in op.keys() - set(keys):
        refuse(f"has the unknown key {key!r}.{suggest(str(key), keys)} The keys are: {', '.join(keys)}.")
    for key in _BLOBS:
        if not isinstance(op.get(key, ()), list | tuple) or not all(isinstance(name, str) for name in op.get(key, ())):
            refuse(f"must have a list of blob names as its {key}, not {op[key]!r}.")
    attrs = {}
    for key, (name, kind, default) in _OPTIONS.items():
        if op.get(key, default) not in (None, default):
            attrs[name] = op[key] if isinstance(op[key], kind) else refuse(f"needs a {kind.__name__} as its {key}.")
    if attrs.get("device") == "cuda":
        attrs["device"] = "cuda:0"
    if op.get("fn") is not None:
        attrs["fn"] = op["fn"] if callable(op["fn"]) else refuse("has an fn that cannot be called.")
    return [list(op.get(key, ())) for key in _BLOBS], attrs


def net(ops: Iterable[Mapping[str, Any]]) -> Graph:
    """A graph of ops over named blobs, in which op `i` is the node `op{i}`.

    Each op is a dict with `inputs` and `outputs`, and optionally `fn`, `control_inputs`, `device`, `numa_node`,
    `host`, `async` and `supports_async_scheduling`. `fn(*inputs)` gives a value for each output, or a future of
    them. The graph's inputs are the blobs read before any write, and its outputs those unread after their last write.

    >>> graph = jit.net([
    ...     {"inputs": ["x"], "outputs": ["h"], "fn": lambda x: x + 1},
    ...     {"inputs": ["h", "x"], "outputs": ["x"], "fn": lambda h, x: h * x},
    ... ])
    >>> jit.ParallelExecutor(graph)(3)
    12
    """
    if not isinstance(ops, Iterable) or isinstance(ops, str | Mapping):
        raise ArgumentError(f"jit.net takes a list of ops, each a dict, and got {type(ops).__name__}.")
    specs = [_read(op, at) for at, op in enumerate(ops)]
    graph = Graph("net")
    builder, hazards = Builder(graph), Hazards()
    mentioned = dict.fromkeys(name for (inputs, outputs, control), _ in specs for name in (*inputs, *control, *outputs))
    current: dict[str, Value] = {}
    external: dict[str, Value] = {}
    unread: set[str] = set()
    written: set[str] = set()
    for (inputs, outputs, control), _ in specs:  # inputs take their names first
        external.update(
            (name, Value(name)) for name in (*inputs, *control) if name not in written and name not in external
        )
        written.update(outputs)
    graph.value_names.taken.update(external)
    current.update(external)
    for at, ((inputs, outputs, control), attrs) in enumerate(specs):
        values = [current[name] for name in inputs]
        fed = {value.node.name for value in values if value.node}
        controls = {current[name].node.name for name in control if current[name].node}  # type: ignore[union-attr]
        edges = sorted(hazards.add(at, {*inputs, *control}, {*outputs}).items())
        after = [(f"op{parent}", "a control input" if f"op{parent}" in controls else why) for parent, why in edges]
        if after := [edge for edge in after if edge[0] not in fed]:
            attrs["after"] = tuple(after)
        node = builder.node("net.op", values, attrs, outputs=outputs, name=f"op{at}")
        current.update(zip(outputs, node.outputs, strict=True))
        unread.difference_update(inputs, control)
        unread.update(outputs)
    graph.body.inputs = [external[name] for name in mentioned if name in external]
    graph.defaults = {value.name: None for value in graph.inputs if not value.uses}  # only ever a control input
    graph.body.end.set_inputs([current[name] for name in mentioned if name in unread])
    return graph
