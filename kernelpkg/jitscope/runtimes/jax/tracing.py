"""A call of a JAX function as one over a flat list of NumPy arrays, and its graph."""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Iterator, Sequence
from types import FrameType
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jitscope.errors import ArgumentError
from jitscope.ir.graph import Graph, Names, split_inputs
from jitscope.ir.types import type_of
from jitscope.runtimes.arrays import on_host
from jitscope.runtimes.jax import equations
from jitscope.runtimes.jax.ops import is_key, to_numpy
from jitscope.runtimes.jax.references import references
from jitscope.runtimes.signatures import arguments_by_name, fitted_call


class Untraceable(ArgumentError):
    """JAX cannot trace a function on some inputs."""


class Call:
    """`arrays` are the leaves of the inputs that are arrays, by name. All other leaves are fixed, as `numbers` are."""

    def __init__(self, source: Any, inputs: Any) -> None:
        self.jaxpr = _closed(source) if isinstance(source, core.Jaxpr | core.ClosedJaxpr) else None
        self.function = source if self.jaxpr is None else jax.jit(core.jaxpr_as_fun(self.jaxpr))
        self.title = _title(source)
        if self.jaxpr is not None:
            inputs = _for_jaxpr(self.jaxpr, inputs)
        elif inputs is None:
            raise ArgumentError(
                f"{self.title} has to be traced to be read. Give it inputs, as in jit.load(function, inputs)."
            )
        args, kwargs = fitted_call(self.function, self.title, inputs)
        paths, self._tree = jax.tree_util.tree_flatten_with_path((args, kwargs))
        self._leaves = [leaf for _, leaf in paths]
        named = arguments_by_name(self.function, args, kwargs)
        names = Names()
        positional = self._positional_names(list(named), args)
        labels = [names.claim(_path(path[2:], _head(path, positional))) for path, _ in paths]
        self._places = [at for at, leaf in enumerate(self._leaves) if _is_array(leaf)]
        self.arrays = {labels[at]: _as_numpy(self._leaves[at]) for at in self._places}
        self.numbers = {name: item for name, item in named.items() if isinstance(item, int | float)}
        self._references = list(references({"": source, **named}))
        nnx = sys.modules.get("flax.nnx")
        self._modules = {id(x): path for path, x in self._references if nnx and isinstance(x, nnx.Module)}
        self._is_module = id(source) in self._modules

    def _positional_names(self, names: list[str], args: Sequence[Any]) -> list[str]:
        if self.jaxpr is not None:
            given = self.jaxpr.jaxpr.debug_info.arg_names or ()
            names = list(given) if len(given) == len(args) and all(given) else []
        is_starred = len(names) < len(args) or "args" in names[: len(args)]
        return [f"arg{at}" for at in range(len(args))] if is_starred else names

    def arrays_of(self, inputs: Any) -> list[np.ndarray]:
        """The arrays of other inputs, which must be nested as the first are."""
        if self.jaxpr is not None:
            inputs = _for_jaxpr(self.jaxpr, inputs)
        args, kwargs = split_inputs(inputs)
        if not args and kwargs.keys() == self.arrays.keys():
            return [_as_numpy(kwargs[name]) for name in self.arrays]
        leaves = jax.tree.leaves(fitted_call(self.function, self.title, inputs))
        if [at for at, leaf in enumerate(leaves) if _is_array(leaf)] != self._places:
            raise ArgumentError(f"{self.title} was traced on the arrays ({', '.join(self.arrays)}), and got others.")
        for old, new in zip(self._leaves, leaves, strict=False):
            if not _is_array(old) and old is not new and old != new:
                raise ArgumentError(f"{self.title} was traced with the argument {old!r}, and got {new!r} in its place.")
        return [_as_numpy(leaves[at]) for at in self._places]

    def on_device(self, arrays: Sequence[Any]) -> list[Any]:
        """Copies, since a function may donate its arguments."""
        copies = map(jax.numpy.array, arrays)
        return [
            jax.random.wrap_key_data(copy, impl=jax.random.key_impl(like)) if is_key(like) else copy
            for copy, like in zip(copies, (self._leaves[at] for at in self._places), strict=True)
        ]

    def apply(self, arrays: Sequence[Any], function: Any = None) -> Any:
        """Call the function. A module of NNX may update its state, so a copy of it is called."""
        leaves = list(self._leaves)
        for at, array in zip(self._places, arrays, strict=True):
            leaves[at] = array
        args, kwargs = jax.tree.unflatten(self._tree, leaves)
        function = sys.modules["flax.nnx"].clone(self.function) if self._is_module else function or self.function
        return function(*args, **kwargs)

    def trace(self, arrays: Sequence[Any] | None = None) -> Graph:
        arrays = list(self.arrays.values()) if arrays is None else arrays
        closed, results = self._jaxpr(arrays)
        graph = Graph(self.title)
        graph.meta["format"] = "JAX"
        weights = {id(item): _weight_name(path) for path, item in reversed(self._references) if _is_array(item)}
        importer = equations.Importer(graph, weights)
        operands = [importer.build.add_input(name, type_of(x)) for name, x in zip(self.arrays, arrays, strict=True)]
        for at, aval in enumerate(closed.in_avals):
            if not is_key(aval) and aval.dtype != operands[at].dtype:
                operands[at] = importer.cast(operands[at], np.dtype(aval.dtype))
        graph.body.end.set_inputs(importer.call(closed, operands))
        for value, (path, _) in zip(graph.outputs, jax.tree_util.tree_leaves_with_path(results), strict=True):
            if value.node and not value.is_constant and any(not hasattr(key, "idx") for key in path):
                value.name = graph.value_names.claim(_path(path))
        return graph

    def _jaxpr(self, arrays: Sequence[Any]) -> tuple[Any, Any]:
        """The jaxpr, and the shapes of the results as they are nested."""
        function = self.function
        if self._modules and not self._is_module:  # a trace that `jit` has kept has no scopes
            is_plain = isinstance(function, jax.stages.Wrapped) and len(self._places) == len(self._leaves)
            function = getattr(function, "__wrapped__", function) if is_plain else function
        try:
            with _module_scopes() if self._modules else contextlib.nullcontext():
                return jax.make_jaxpr(lambda *x: self.apply(x, function), return_shape=True)(*self.on_device(arrays))
        except Exception as error:
            raise Untraceable(f"JAX cannot trace {self.title} on these inputs. {first_lines(error)}") from error


def first_lines(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).splitlines()[:2])}"


def _closed(jaxpr: Any) -> Any:
    if isinstance(jaxpr, core.ClosedJaxpr):
        return jaxpr
    if jaxpr.constvars:
        raise ArgumentError("This jaxpr lacks its constants. Give the closed one that jax.make_jaxpr returns.")
    return core.ClosedJaxpr(jaxpr, ())


def _for_jaxpr(closed: Any, inputs: Any) -> tuple[Any, ...]:
    """The flat arguments of a jaxpr. With no inputs, zeros do for tracing."""
    if inputs is None:
        return tuple(jax.numpy.zeros(aval.shape, aval.dtype) for aval in closed.in_avals)
    args, kwargs = split_inputs(inputs)
    leaves = [x if _is_array(x) else np.asarray(x) for x in jax.tree.leaves((*args, *kwargs.values()))]
    shapes, wanted = [tuple(x.shape) for x in leaves], [aval.shape for aval in closed.in_avals]
    if shapes != wanted:
        raise ArgumentError(f"This jaxpr takes arrays of the shapes {wanted}, and got {shapes}.")
    return tuple(
        x if is_key(aval) else _as_numpy(x).astype(aval.dtype) for x, aval in zip(leaves, closed.in_avals, strict=True)
    )


def _title(source: Any) -> str:
    if isinstance(source, core.Jaxpr | core.ClosedJaxpr):
        return str(getattr(source, "jaxpr", source).debug_info.func_name).strip("<>")
    source = getattr(source, "func", source)
    return str(getattr(source, "__name__", type(source).__name__)).strip("<>")


def _is_array(item: Any) -> bool:
    return isinstance(item, np.generic | jax.Array) or hasattr(type(item), "__dlpack__")


def _as_numpy(item: Any) -> np.ndarray:
    return to_numpy(item) if isinstance(item, jax.Array) else np.asarray(on_host(item))


def _head(path: Sequence[Any], positional: Sequence[str]) -> str:
    """The parameter that a leaf of `(args, kwargs)` lies in."""
    return path[1].key if path[0].idx else positional[path[1].idx]


def _path(keys: Sequence[Any], head: str = "") -> str:
    """The name of a leaf, spelled as `runtime.nesting` expects it."""
    rest = re.sub(r"[^a-z0-9]", "_", jax.tree_util.keystr(tuple(keys), simple=True, separator="_").lower())
    return "_".join(filter(None, [head, rest]))


def _weight_name(path: str) -> str:
    """A weight's path below Flax's collection of parameters."""
    return path.rpartition("params.")[2]


@contextlib.contextmanager
def _module_scopes() -> Iterator[None]:
    """Give each call of an NNX module a scope, as Linen does itself. It is named by the caller's path to the module."""
    nnx = sys.modules["flax.nnx"]
    stack: list[tuple[FrameType, dict[int, str], contextlib.ExitStack]] = []

    def watch(frame: FrameType, event: str, argument: Any) -> None:
        if event == "return" and stack and stack[-1][0] is frame:
            stack.pop()[2].close()
        is_call = event == "call" and frame.f_code.co_name == "__call__"
        if is_call and isinstance(module := frame.f_locals.get("self"), nnx.Module):
            paths = {id(each): ".".join(map(str, path)) for path, each in nnx.iter_modules(module)}
            scope = contextlib.ExitStack()
            if stack and (name := stack[-1][1].get(id(module))):
                scope.enter_context(jax.named_scope(name))
            stack.append((frame, paths, scope))

    previous = sys.getprofile()
    sys.setprofile(watch)
    try:
        yield
    finally:
        sys.setprofile(previous)
