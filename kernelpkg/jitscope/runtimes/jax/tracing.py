"""A call of a JAX function as one over a flat list of NumPy arrays, and its graph."""

from __future__ import annotations

import contextlib
import inspect
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from types import FrameType
from typing import Any

import jax
import numpy as np
from jax.extend import core

from jitscope.errors import ArgumentError
from jitscope.ir.graph import Graph, Names, split_inputs
from jitscope.runtimes.arrays import on_host
from jitscope.runtimes.jax import equations
from jitscope.runtimes.jax.ops import is_key, to_numpy
from jitscope.runtimes.jax.references import references
from jitscope.runtimes.signatures import fitted_call


class Untraceable(ArgumentError):
    """JAX cannot trace a function on some inputs."""


class Call:
    """`arrays` are the leaves of the inputs that are arrays, by name. All other leaves are fixed, as `numbers` are.

    If just `count` of the arguments are arrays themselves, those inside the others are fixed too: they are weights.
    """

    def __init__(self, source: Any, inputs: Any, count: int | None = None) -> None:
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
        self._places = [at for at, leaf in enumerate(self._leaves) if _is_array(leaf)]
        if len(bare := [at for at in self._places if len(paths[at][0]) == 2]) == count:
            self._places = bare
        positional, names = self._positional_names(len(args)), Names()
        labels = [names.claim(_path(path[2:], _head(path, positional))) for path, _ in paths]
        self.arrays = {labels[at]: _as_numpy(self._leaves[at]) for at in self._places}
        named = dict(zip(positional, args, strict=True)) | kwargs
        self.numbers = {name: item for name, item in named.items() if isinstance(item, int | float)}
        self._references = list(references({"": source, **named}))
        nnx = sys.modules.get("flax.nnx")
        self._modules = {id(x): path for path, x in self._references if nnx and isinstance(x, nnx.Module)}
        self._is_module = id(source) in self._modules

    def _positional_names(self, count: int) -> list[str]:
        names: list[str] = []
        if self.jaxpr is not None:
            names = list(self.jaxpr.jaxpr.debug_info.arg_names or ())
        else:
            with contextlib.suppress(ValueError):  # it has no signature
                parameters = inspect.signature(self.function).parameters.values()
                names = [each.name for each in parameters if each.kind < each.VAR_POSITIONAL]
        return [names[at] if at < len(names) and names[at] else f"arg{at}" for at in range(count)]

    def arrays_of(self, inputs: Any) -> list[np.ndarray]:
        """The arrays of other inputs, which must be nested as the first are."""
        args, kwargs = split_inputs(inputs)
        if not args and kwargs.keys() == self.arrays.keys():
            return [_as_numpy(kwargs[name]) for name in self.arrays]
        if self.jaxpr is not None:
            inputs = _for_jaxpr(self.jaxpr, inputs)
        leaves = jax.tree.leaves(fitted_call(self.function, self.title, inputs))
        if list(map(_is_array, leaves)) != list(map(_is_array, self._leaves)):
            raise ArgumentError(f"{self.title} was traced on the arrays ({', '.join(self.arrays)}), and got others.")
        for at in sorted(set(range(len(leaves))).difference(self._places)):
            old, new = self._leaves[at], leaves[at]
            if old is not new and not np.array_equal(old, new):
                what = "other weights" if _is_array(old) else f"{old!r} where it now gets {new!r}"
                raise ArgumentError(f"{self.title} was traced with {what}. Only its arrays may change.")
        return [_as_numpy(leaves[at]) for at in self._places]

    def _adapted(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any] | None:
        """The graph's `adapter`. Arguments that are not nested as the first ones may be the graph's own inputs."""
        if len(args) == len(self.arrays) and all(map(_is_array, args)) and not kwargs:
            return list(map(_as_numpy, args))
        if (args and kwargs) or len(jax.tree.leaves((args, kwargs))) != len(self._leaves):
            return None
        return self.arrays_of(tuple(args) or kwargs)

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
        graph.meta["format"], graph.adapter = "JAX", self._adapted
        weights = {id(item): _weight_name(path) for path, item in reversed(self._references) if _is_array(item)}
        importer = equations.Importer(graph, weights)
        operands = [
            importer.build.add_input(name, equations.type_of(x))
            for name, x in zip(self.arrays, closed.in_avals, strict=True)
        ]
        graph.body.end.set_inputs(importer.call(closed, operands))
        for value, (path, _) in zip(graph.outputs, jax.tree_util.tree_leaves_with_path(results), strict=True):
            if value.node and not value.is_constant and graph.outputs.count(value) == 1:
                has_name = bool(path) and not hasattr(path[0], "idx")
                value.name = graph.value_names.claim(_path(path, "" if has_name else "result"))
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
    """An input as JAX takes it: in 32 bits, unless 64 are switched on."""
    array = to_numpy(item) if isinstance(item, jax.Array) else np.asarray(on_host(item))
    return array.astype(jax.dtypes.canonicalize_dtype(array.dtype), copy=False)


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
