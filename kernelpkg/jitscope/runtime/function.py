"""`jit.script`, and the callable `Function` that it returns, which is modelled on TorchScript's GraphFunction."""

from __future__ import annotations

import functools
import inspect
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import MethodType
from typing import Any

import numpy as np

from jitscope.compiler.forks import tracing
from jitscope.compiler.functions import compile_function
from jitscope.devices.transfers import accelerators_in
from jitscope.errors import ArgumentError, CompileError
from jitscope.ir.graph import Graph
from jitscope.ir.literals import format_literal
from jitscope.ir.types import ANY, Scalar, Tensor, Tuple, Type, type_of
from jitscope.ops.futures import Future
from jitscope.passes.pipeline import preoptimize
from jitscope.runtime.arguments import bind_inputs
from jitscope.runtime.executors import SimpleExecutor, failed_future

_NO_DEFAULT = inspect.Parameter.empty


@dataclass(frozen=True)
class Argument:
    name: str
    type: Type
    default: Any = _NO_DEFAULT

    def __str__(self) -> str:
        kind = "" if self.type == ANY else f": {self.type}"
        return self.name + kind + ("" if self.default is _NO_DEFAULT else f" = {format_literal(self.default, None)}")


@dataclass(frozen=True, repr=False)
class Schema:
    """The name, arguments and result of a function, with types but no shapes."""

    name: str
    arguments: tuple[Argument, ...]
    returns: Type

    def __repr__(self) -> str:
        return f"{self.name}({', '.join(map(str, self.arguments))}) -> {self.returns}"


def _without_shape(kind: Type) -> Type:
    if isinstance(kind, Tuple):
        return Tuple(tuple(map(_without_shape, kind.items)))
    return Tensor(kind.dtype) if isinstance(kind, Tensor) else kind


class Function:
    """A function with a graph, which is built on first use. Calling it runs the pre-optimized graph.

    >>> @jit.script
    ... def scale(x: np.ndarray, by=2):
    ...     return x * by
    >>> scale(np.ones(2), by=3)
    array([3., 3.])
    >>> scale.schema
    scale(x: array, by = 2) -> any
    """

    def __init__(self, source: Callable[..., Any] | None, define: Callable[[], Graph], name: str) -> None:
        if source is not None:
            functools.update_wrapper(self, source, updated=())
        self.__jit_source__ = source
        self.__name__ = name
        self._define = define
        self._built: dict[str, Any] = {}
        self._building: set[str] = set()
        self._lock = threading.RLock()

    __jit_source__: Callable[..., Any] | None = None

    def _once(self, part: str, build: Callable[[], Any]) -> Any:
        if part not in self._built:
            with self._lock:
                if part in self._building:
                    raise CompileError(f"{self.__name__} is used in its own definition: recursion has no graph form.")
                if part not in self._built:
                    self._building.add(part)
                    try:
                        self._built[part] = build()
                    finally:
                        self._building.discard(part)
        return self._built[part]

    @property
    def graph(self) -> Graph:
        """The graph as it was written. It is compiled again if a variable or attribute that it read is bound anew."""
        known = self._built.get("graph")
        if known is not None and self.__jit_source__ and not all(guard.holds() for guard in known.guards):
            self._built = {}
        return self._once("graph", self._define)

    @property
    def optimized_graph(self) -> Graph:
        """The graph after `jit.preoptimize`."""
        graph = self.graph
        return self._once("optimized", lambda: preoptimize(graph))

    @property
    def schema(self) -> Schema:
        graph = self.graph
        arguments = tuple(
            Argument(
                graph.stars.get(value.name, "") + (value.name or f"argument_{at}"),
                _without_shape(value.type),
                graph.defaults.get(value.name, _NO_DEFAULT),
            )
            for at, value in enumerate(graph.inputs)
        )
        results = tuple(value.type for value in graph.outputs)
        return Schema(self.__name__, arguments, _without_shape(results[0] if len(results) == 1 else Tuple(results)))

    def __jit_graph__(self) -> Graph:
        return self.graph

    def _executor(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> SimpleExecutor:
        source, graph = self.__jit_source__, self.graph
        device = _device_of_inputs((*args, *kwargs.values()))
        if source is not None:
            try:
                signature = self._once("signature", lambda: inspect.signature(source, follow_wrapped=False))
                if kwargs:
                    signature.bind_partial(
                        *args, **kwargs
                    )  # a misspelt keyword matters more than the one it leaves out
                signature.bind(*args, **kwargs)
            except TypeError as error:
                raise ArgumentError(f"This call does not fit {self.schema}: {error}.") from None
            exact = [at for at, value in enumerate(graph.inputs) if value.type in (Scalar("int"), Scalar("bool"))]
            if exact and not _are_python_values(graph, exact, args, kwargs):
                # np.int64 passes for an int, yet promotes arrays differently, so it runs a graph that assumes nothing.
                return self._once(
                    f"loose {device}", lambda: SimpleExecutor(preoptimize(compile_function(source)), device)
                )
        return self._once(f"executor {device}", lambda: SimpleExecutor(self.optimized_graph, device))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if tracing.get() is not None and self.__jit_source__ is not None:
            return self.__jit_source__(*args, **kwargs)
        return self._executor(args, kwargs)(*args, **kwargs)

    def run_async(
        self, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None, launcher: Any = None
    ) -> Future:
        """As `SimpleExecutor.run_async`."""
        try:
            executor = self._executor(args, kwargs or {})
        except Exception as error:
            return failed_future(error)
        return executor.run_async(args, kwargs, launcher)

    def __reduce__(self) -> Any:
        module = sys.modules.get(getattr(self, "__module__", ""))
        return (
            self.__name__
            if getattr(module, self.__name__, None) is self
            else (script, (self.__jit_source__ or self.graph,))
        )

    def __set_name__(self, owner: type, name: str) -> None:
        self._attribute = name

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        """A scripted method is compiled for each object, whose attributes it captures."""
        if instance is None or self.__jit_source__ is None:
            return self
        own, name = getattr(instance, "__dict__", {}), getattr(self, "_attribute", self.__name__)
        method = getattr(own.get(name), "__jit_source__", None)
        is_copied = getattr(method, "__func__", None) is self.__jit_source__ and method.__self__ is not instance  # type: ignore[union-attr]
        if name not in own or is_copied:
            own[name] = script(MethodType(self.__jit_source__, instance))
        return own[name]

    def __set__(self, instance: Any, value: Any) -> None:
        """With this, `__get__` is asked each time, and so sees a method that came along in a `copy.copy`."""
        vars(instance)[getattr(self, "_attribute", self.__name__)] = value

    def __delete__(self, instance: Any) -> None:
        vars(instance).pop(getattr(self, "_attribute", self.__name__), None)

    def __repr__(self) -> str:
        return f"<Function {self.schema if 'graph' in self._built else self.__name__}>"


def _device_of_inputs(inputs: Sequence[Any]) -> str:
    """A plain function runs where its arrays lie, and so does a scripted one."""
    others = [each for each in inputs if type(each) is not np.ndarray]
    return min((device.name for device in accelerators_in(others)), default="cpu") if others else "cpu"


def _are_python_values(graph: Graph, positions: Sequence[int], args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    bind_inputs(graph, args, kwargs, on_devices=True)
    given = {**graph.defaults, **dict(zip((value.name for value in graph.inputs), args, strict=False)), **kwargs}
    return all(type_of(given[graph.inputs[at].name]) == graph.inputs[at].type for at in positions)


def script(fn: Callable[..., Any]) -> Function:
    """A `Function` that is compiled, on first use, from the source of a plain Python and NumPy function.

    It equals `fn` in values, dtypes and effects. It holds a captured array by reference, and compiles again when a
    global or an attribute is bound anew. docs/reference/python.md lists what can be compiled.

    >>> @jit.script
    ... def clamp(x, low=0):
    ...     return np.maximum(x, low)
    >>> [node.op for node in clamp.graph.nodes()]
    ['maximum']
    """
    if isinstance(fn, Function):
        return fn
    if isinstance(fn, Graph):
        return Function(None, lambda: fn, fn.name)
    if not callable(fn) or isinstance(fn, type):
        raise ArgumentError(
            f"jit.script takes a Python function, and got {'a class' if callable(fn) else type(fn).__name__}."
        )
    name = getattr(getattr(fn, "func", fn), "__name__", type(fn).__name__)
    return Function(fn, lambda: compile_function(fn, typed=True), name)
