"""Values that some other runtime gave for one set of inputs, standing in for that runtime."""

from __future__ import annotations

import math
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from jitscope.base.dtypes import is_float
from jitscope.base.files import read_arrays
from jitscope.base.words import a_kind, plural
from jitscope.diffing.modules import module_results
from jitscope.errors import ArgumentError, suggest
from jitscope.ir.graph import Graph, Value
from jitscope.ir.types import type_of
from jitscope.numerics.rounding import Format, coarsest, format_held
from jitscope.numerics.tolerance import has_numbers
from jitscope.runtimes.arrays import on_host
from jitscope.runtimes.outline import Outlined, outline
from jitscope.runtimes.registry import Runtime
from jitscope.runtimes.session import Options, Run, Session, Tap


def is_dump(source: Any) -> bool:
    return isinstance(source, Mapping) or (
        isinstance(source, str | os.PathLike) and os.fspath(source).lower().endswith(".npz")
    )


class Dump(Session):
    """Its names are those of the values or modules of the graph `beside` it. Without one, its last is the output."""

    name = "the dump's runtime"
    has_graph = takes_other_inputs = False
    names_outputs = True

    def __init__(self, source: Any, options: Options) -> None:
        if not is_dump(source):
            raise ArgumentError(f"A dump is a dict or an .npz file, not {a_kind(source)}.")
        given = source if isinstance(source, Mapping) else read_arrays(source)
        self._values = dict(item for name, value in given.items() for item in _arrays(str(name), value))
        if not self._values:
            raise ArgumentError("The dump holds no array of numbers.")
        self._precision = coarsest(map(format_held, self._values.values()))
        self._remarks: list[str] = []
        model = options.beside
        if model is not None and options.inputs is None and model.inputs and model.meta.get("format") != "values":
            raise ArgumentError("A dump holds the values for one set of inputs. Give those as `inputs`.")
        inputs = {value.name: value.type for value in model.inputs} if model else {}
        self._held_inputs = {name: self._values.pop(name) for name in inputs if name in self._values}
        outputs = self._pair_outputs(model) if model else {name: name for name in list(self._values)[-1:]}
        values = [Outlined(name, type_of(x), name.partition("[")[0]) for name, x in self._values.items()]
        values += [
            Outlined(name, type_of(self._values[key]), "", [key]) for name, key in outputs.items() if name != key
        ]
        self.graph = outline("the dump", inputs, values, outputs)
        declared = {value.name: value for value in model.outputs} if model else {}
        self._outputs = [_as_declared(self._values[key], declared.get(name)) for name, key in outputs.items()]

    def _pair_outputs(self, model: Graph) -> dict[str, str]:
        """The dump's name for each output that it holds: the same, that of its module, or one that nothing has."""
        known, modules = {value.name for value in model.values()}, module_results(model)
        strange = [name for name in self._values if name not in known and name.partition("[")[0] not in modules]
        found = {}
        for value in model.outputs:
            fitting = [name for name, item in self._values.items() if _fits(item, value)]
            of_modules = [name for name in fitting if value in modules.get(name.partition("[")[0], ())]
            if names := [value.name] if value.name in self._values else of_modules:
                found[value.name] = names[0]
        for value in (each for each in model.outputs if each.name not in found):
            if len(names := [name for name in strange if _fits(self._values[name], value, as_it_is=True)]) == 1:
                found[value.name] = names[0]
                strange.remove(names[0])
                self._remarks.append(f"The dump's {names[0]!r} was taken for the output {value.name!r}, by its shape.")
        if len(strange) == len(self._values):
            hint = f" It has {strange[0]!r}.{suggest(strange[0], {*known, *modules})}" if strange else ""
            named = ", ".join(repr(value.name) for value in model.outputs[:5])
            raise ArgumentError(
                f"The dump has none of the values of {model.name}, by name.{hint} Its outputs are {named}."
            )
        if strange:
            self._remarks.append(
                f"The dump has {plural(len(strange), 'name')} that the graph lacks, such as {strange[0]!r}."
            )
        return found

    def bind(self, inputs: Any) -> list[Any]:
        return super().bind(inputs) if self.graph.inputs else []

    def run(self, inputs: Sequence[Any], tap: Tap | None = None) -> Run:
        for value, item in zip(self.graph.inputs, inputs, strict=True):
            if value.name in self._held_inputs and not is_same_input(self._held_inputs[value.name], item):
                raise ArgumentError(f"The dump was made with another {value.name!r} than the one in `inputs`.")
        if tap is not None:
            for name in (each for each in self._values if each in tap.wanted):
                tap.hear(name, self._values[name])
        return Run(list(self._outputs))

    def precision(self) -> Format | None:
        return self._precision

    def remarks(self) -> list[str]:
        return self._remarks


def is_same_input(held: Any, item: Any) -> bool:
    """Whether an input that was stored is the given one, perhaps flat or in another float."""
    if not has_numbers(held) or not has_numbers(item):
        return True
    held, item = np.ravel(held), np.ravel(item)
    if held.size != item.size or not (is_float(held.dtype) and is_float(item.dtype)):
        return np.array_equal(held, item)
    with np.errstate(all="ignore"):
        narrow = coarsest(map(format_held, (held, item)))
        return np.allclose(held.astype(float), item.astype(float), narrow.eps, narrow.tiny, True) if narrow else True


def _arrays(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    """A hook may have stored all that a module gave. The first array in that keeps the module's name."""
    if isinstance(value, Mapping) or (isinstance(value, tuple | list) and not all(map(np.isscalar, value))):
        parts = value.values() if isinstance(value, Mapping) else value
        found = (array for part in parts for _, array in _arrays(name, part))
        yield from ((f"{name}[{at}]" if at else name, array) for at, array in enumerate(found))
    elif has_numbers(array := np.asarray(on_host(value))):
        yield name, array


def _shaped(array: np.ndarray, value: Value) -> np.ndarray:
    """Runtimes dump a value flat, or without its batch of 1."""
    if value.shape is None or array.ndim == len(value.shape):
        return array
    sizes = [size if isinstance(size, int) else -1 for size in value.shape]
    rest = math.prod(size for size in sizes if size >= 0)
    fits = (array.size == rest) if -1 not in sizes else (sizes.count(-1) == 1 and rest and array.size % rest == 0)
    keeps_order = array.ndim == 1 or [x for x in array.shape if x != 1] == [x for x in sizes if abs(x) != 1]
    return array.reshape(sizes) if fits and keeps_order else array


def _fits(array: np.ndarray, value: Value, *, as_it_is: bool = False) -> bool:
    """With an open size, nearly any flat array could be given the shape, unless it must have that `as_it_is`."""
    is_open = not all(isinstance(size, int) for size in value.shape or ())
    shape = array.shape if as_it_is and is_open else _shaped(array, value).shape
    if value.dtype is not None and is_float(value.dtype) != is_float(array.dtype):
        return False
    return value.shape is None or (
        len(shape) == len(value.shape)
        and all(x == size or not isinstance(size, int) for x, size in zip(shape, value.shape, strict=True))
    )


def _as_declared(array: np.ndarray, value: Value | None) -> np.ndarray:
    """The shape and the dtype in which a dump stores its floats are no results of the model's."""
    if value is None:
        return array
    are_floats = value.dtype is not None and is_float(value.dtype) and is_float(array.dtype)
    return _shaped(array.astype(value.dtype, copy=False) if are_floats else array, value)


RUNTIME = Runtime(Dump, is_dump)
