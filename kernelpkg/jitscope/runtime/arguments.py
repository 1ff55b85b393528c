"""Matching a call's arguments to a graph's inputs, and checking them against the inputs' types."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np

from jitscope.base.words import a_kind, plural
from jitscope.devices import is_device_array
from jitscope.devices.cpu import CPU
from jitscope.devices.transfers import adopt, transfer
from jitscope.errors import ArgumentError, Error, suggest
from jitscope.ir import types
from jitscope.ir.graph import Graph, Value
from jitscope.ir.types import ANY, Scalar, Tensor, Type, type_of
from jitscope.runtime.nesting import flatten_arguments

_MISSING = object()
_CONVERTIBLE: dict[str, tuple[type, Any]] = {
    "int": (int, int | np.integer),
    "bool": (bool, bool | np.bool_),
    "float": (float, int | float | np.integer | np.floating),
}


def bind_inputs(graph: Graph, args: Sequence[Any], kwargs: Mapping[str, Any], *, on_devices: bool = False) -> list[Any]:
    """A checked value for each input of the graph, in order. Unless they may lie `on_devices`, all are on the host."""
    for guard in graph.guards:
        if not guard.holds():
            raise Error(
                f"{guard.words} has changed since {graph.name} was compiled. "
                "Take a new graph or executor from the scripted function, which compiles again by itself."
            )
    inputs = graph.inputs
    if graph.adapter is not None and len(adapted := graph.adapter(args, kwargs) or ()) == len(inputs):
        args, kwargs = adapted, {}
    elif (flat := flatten_arguments(graph, args, kwargs)) is not None:
        args, kwargs = (), flat
    values = list(args) if len(args) == len(inputs) and not kwargs and not graph.stars else _match(graph, args, kwargs)
    sizes: dict[str, tuple[int, str]] = {}
    for at, value in enumerate(inputs):
        if type(values[at]) is not np.ndarray:
            values[at] = adopt(values[at]) if on_devices else transfer(adopt(values[at]), CPU)
        if value.type is not ANY:
            values[at] = _check(graph, value, value.type, values[at], sizes)
    return values


def check_seed(seed: Any) -> int:
    if not isinstance(seed, int | np.integer) or seed < 0:
        raise ArgumentError(f"A seed is None or a whole number from 0 up, not {seed!r}.")
    return int(seed)


def _match(graph: Graph, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    names = [value.name for value in graph.inputs]
    plain = [name for name in names if name not in graph.stars]
    gathers = {star: name for name, star in graph.stars.items()}
    positional = names[: names.index(gathers["*"])] if "*" in gathers else plain

    def refuse(problem: str) -> NoReturn:
        raise ArgumentError(f"{graph.name} {problem} Its inputs are ({', '.join(names)}).")

    given = dict(zip(positional, args, strict=False))
    if "*" in gathers:
        given[gathers["*"]] = tuple(args[len(positional) :])
    elif len(args) > len(positional):
        refuse(f"takes {plural(len(positional), 'input')} and was given {len(args)}.")
    others = {name: value for name, value in kwargs.items() if name not in plain}
    if "**" in gathers:
        given[gathers["**"]] = others
    elif others:
        unknown = next(iter(others))
        refuse(f"has no input named {unknown!r}.{suggest(str(unknown), plain)}")
    for name in plain:
        if name in given and name in kwargs:
            refuse(f"was given {name!r} twice.")
        if given.setdefault(name, kwargs.get(name, graph.defaults.get(name, _MISSING))) is _MISSING:
            by_name = len(args) == 1 and isinstance(args[0], Mapping) and name in args[0]
            hint = " Pass a dict as **inputs." if by_name else ""
            refuse(f"is missing its input {name!r}.{hint}")
    return [given[name] for name in names]


def _check(graph: Graph, value: Value, kind: Type, given: Any, sizes: dict[str, tuple[int, str]]) -> Any:
    def refuse(why: str = "") -> NoReturn:
        shown = Tensor(given.dtype, given.shape) if _is_array(given) else f"{a_kind(given)}"
        raise ArgumentError(f"The input {value.name!r} of {graph.name} must be {_words(kind)}, and is {shown}.{why}")

    if isinstance(kind, Tensor):
        array = _as_array(given, kind)
        if array is None or not _same_dtype(kind.dtype, array.dtype):
            refuse(f" Convert it with np.asarray(x, {str(kind.dtype)!r})." if kind.dtype is not None else "")
        if kind.dtype is not None and isinstance(array, np.ndarray) and type(array) not in (np.ndarray, np.memmap):
            refuse(f" It is {a_kind(array)}, and a graph with types is for plain arrays.")
        if kind.shape is not None and kind.shape != array.shape:
            if len(kind.shape) != array.ndim:
                refuse()
            for wanted, size in zip(kind.shape, array.shape, strict=True):
                if isinstance(wanted, int) and wanted != size:
                    refuse()
                if isinstance(wanted, str) and sizes.setdefault(wanted, (size, value.name))[0] != size:
                    refuse(f" The input {sizes[wanted][1]!r} has already set {wanted} to {sizes[wanted][0]}.")
        return array
    if isinstance(kind, Scalar):
        if kind == types.NUMBER:
            return given if isinstance(given, int | float | complex | np.number | np.bool_) else refuse()
        convert, accepted = _CONVERTIBLE.get(kind.kind, (type(given), ()))
        return given if type_of(given) == kind else convert(given) if isinstance(given, accepted) else refuse()
    if isinstance(kind, types.Tuple):
        if not isinstance(given, tuple) or len(given) != len(kind.items):
            refuse()
        items = [_check(graph, value, item, each, sizes) for item, each in zip(kind.items, given, strict=True)]
        return given._make(items) if hasattr(given, "_make") else tuple(items)
    if isinstance(kind, types.List) and not isinstance(given, list):
        return list(given) if isinstance(given, tuple) else refuse()
    return given


def _is_array(given: Any) -> bool:
    return isinstance(given, np.ndarray | np.generic) or is_device_array(given)


def _words(kind: Type) -> str:
    if kind == types.ARRAY or isinstance(kind, Scalar | types.List):
        return f"{'an' if str(kind)[0] in 'ai' else 'a'} {kind}"
    return str(kind)


def _same_dtype(wanted: np.dtype | None, given: np.dtype) -> bool:
    return wanted is None or wanted == given or (wanted.kind in "OUS" and given.kind in "OUS")


def _as_array(given: Any, kind: Tensor) -> Any:
    """An array for a typed input. Python numbers and lists take the input's dtype, if they are of its kind."""
    if _is_array(given):
        return given
    if kind.dtype is None:
        return None
    try:
        array = np.asarray(given)
        plain = isinstance(given, int | float | complex | list | tuple)
        fits = np.can_cast(array.dtype, kind.dtype, "same_kind") or array.dtype.kind + kind.dtype.kind == "iu"
        return np.asarray(given, kind.dtype) if plain and fits else array
    except (TypeError, ValueError, OverflowError, RuntimeError):
        return None
