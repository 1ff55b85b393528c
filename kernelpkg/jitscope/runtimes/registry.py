"""The runtimes by name, and the choice of one for a model.

Another package adds a runtime with an entry point in the group `jitscope.runtimes`. Its name is the `executor`, and it
points at a `Runtime`. The built-in ones are entry points too, which are listed here.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping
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


Stages = list[tuple[str, Graph]]
"""A model as it was given, and then as each pass of a compiler left it, with the name of that pass."""
Compiler = Callable[[Any, Any, Mapping[str, Any]], Stages]
"""Of a model, its inputs and the user's options."""


class Runtime(NamedTuple):
    """`open` gives a session, which its caller closes. The runtime is the default for the models that it `claims`.

    If those are in a format of its own, it has `read`, which gives `jit.load` the graph of a model and its inputs.
    `find_op` gives the records of that graph's ops, whose names begin with the runtime's, or a compiler's, and `::`.
    `compilers` are for `jit.optimize`, by the names that its `by` takes.
    """

    open: Callable[[Any, Options], Session]
    claims: Callable[[Any], bool] = lambda source: False
    read: Callable[[Any, Any], Graph] | None = None
    find_op: Callable[[str], Op | None] = lambda name: None
    adapts: bool = False  # it fits its ports to the graph `beside` it, so it is opened after the other side
    compilers: Mapping[str, Compiler] = {}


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


def _runtimes() -> Iterator[tuple[str, Runtime]]:
    """Those that load, with their names."""
    return ((name, runtime) for name, point in _points().items() if isinstance(runtime := _load(point), Runtime))


def default_executor(source: Any) -> str:
    """The name of the runtime that claims a model, or else "simple"."""
    return next((name for name, runtime in _runtimes() if runtime.claims(source)), "simple")


def compilers() -> dict[str, Compiler]:
    return {name: compiler for _, runtime in _runtimes() for name, compiler in runtime.compilers.items()}


def adapts(executor: Any) -> bool:
    return any(name == executor and runtime.adapts for name, runtime in _runtimes())


def read(source: Any, inputs: Any) -> Graph | None:
    """The graph of a model that is in the format of some runtime, or None."""
    runtime = _load(_points()[default_executor(source)])
    return runtime.read(source, inputs) if isinstance(runtime, Runtime) and runtime.read else None


def find_op(name: str) -> Op | None:
    """The record of an op such as `jax::add`, from the runtime that it is named after."""
    runtime = _owner(name.partition("::")[0])
    return runtime and runtime.find_op(name)


@functools.cache
def _owner(domain: str) -> Runtime | None:
    return next((runtime for name, runtime in _runtimes() if domain == name or domain in runtime.compilers), None)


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
