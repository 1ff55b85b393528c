"""The runtimes by name, and the choice of one for a model.

Another package adds a runtime with an entry point in the group `jitscope.runtimes`. Its name is the `executor`, and it
points at a `Runtime`. The built-in ones are entry points too, which are listed here.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from importlib.metadata import EntryPoint, entry_points
from typing import Any, NamedTuple

from jitscope.errors import ArgumentError, CannotRun, suggest
from jitscope.ir.graph import Graph
from jitscope.ops.record import Op
from jitscope.runtimes.session import Options, Session

GROUP = "jitscope.runtimes"
_BUILT_IN = {
    "simple": "executors:SIMPLE",
    "static": "executors:STATIC",
    "parallel": "executors:PARALLEL",
    "torch": "torch:RUNTIME",
    "onnxruntime": "onnxruntime:RUNTIME",
    "trace": "trace:RUNTIME",
    "dump": "dump:RUNTIME",
    "openvino": "openvino:RUNTIME",
    "litert": "litert:RUNTIME",
    "jax": "jax:RUNTIME",
    "function": "function:RUNTIME",
}
"""The first that claims a model is its default. Those of other packages are asked ahead of these."""


class Runtime(NamedTuple):
    """`open` gives a session, which its caller closes. The runtime is the default for the models that it `claims`.

    If those are in a format of its own, it has `read`, which gives `jit.load` the graph of a model and its inputs.
    `find_op` gives the records of that graph's ops, whose names begin with the runtime's and `::`.
    """

    open: Callable[[Any, Options], Session]
    claims: Callable[[Any], bool] = lambda source: False
    read: Callable[[Any, Any], Graph] | None = None
    find_op: Callable[[str], Op | None] = lambda name: None
    adapts: bool = False  # it fits its ports to the graph `beside` it, so it is opened after the other side


@functools.cache
def _points() -> dict[str, EntryPoint]:
    own = {name: EntryPoint(name, f"{__package__}.{place}", GROUP) for name, place in _BUILT_IN.items()}
    return {point.name: point for point in entry_points(group=GROUP) if point.name not in own} | own


@functools.cache
def _load(point: EntryPoint) -> Runtime | Exception:
    try:
        found = point.load()
    except Exception as error:
        return error
    return found if isinstance(found, Runtime) else TypeError(f"{point.value} is no Runtime")


def default_executor(source: Any) -> str:
    """The name of the runtime that claims a model, or else "simple"."""
    for name, point in _points().items():
        if isinstance(runtime := _load(point), Runtime) and runtime.claims(source):
            return name
    return "simple"


def adapts(executor: Any) -> bool:
    point = _points().get(executor) if isinstance(executor, str) else None
    return point is not None and isinstance(runtime := _load(point), Runtime) and runtime.adapts


def read(source: Any, inputs: Any) -> Graph | None:
    """The graph of a model that is in the format of some runtime, or None."""
    runtime = _load(_points()[default_executor(source)])
    return runtime.read(source, inputs) if isinstance(runtime, Runtime) and runtime.read else None


def find_op(name: str) -> Op | None:
    """The record of an op such as `jax::add`, from the runtime that it is named after."""
    point = _points().get(name.partition("::")[0])
    return runtime.find_op(name) if point and isinstance(runtime := _load(point), Runtime) else None


def open_session(source: Any, executor: str | None, options: Options) -> Session:
    executor = executor or default_executor(source)
    if not isinstance(executor, str) or executor not in _points():
        hint = suggest(str(executor), _points()) or f" Choose one of: {', '.join(map(repr, _points()))}."
        raise ArgumentError(f"There is no executor {executor!r}.{hint}")
    if isinstance(runtime := _load(_points()[executor]), Exception):
        raise CannotRun(f"The executor {executor!r} does not load: {runtime}") from runtime
    session = runtime.open(source, options)
    if options.backward and not session.gives_gradients:
        session.close()
        raise ArgumentError(
            f"{session.graph.name} gives no gradients in {session.name}. "
            "`backward` needs a live torch module, or a function that computes with tensors."
        )
    return session
