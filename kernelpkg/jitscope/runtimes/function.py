"""A plain Python callable as a model.

One that works on tensors runs in torch, which records its graph. One that works on arrays has no graph, and gives
the values of its variables.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import inspect
import linecache
import sys
import warnings
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from types import FrameType, ModuleType
from typing import Any

import numpy as np

from jitscope.base.trees import children, leaves, map_leaves, zip_leaves
from jitscope.base.words import a_kind
from jitscope.compiler.source import file_label
from jitscope.devices.copies import joint_copy
from jitscope.errors import ArgumentError
from jitscope.importers.formats import is_from_torch
from jitscope.ir.graph import Graph, Names, Source
from jitscope.ir.types import type_of
from jitscope.numerics.rounding import Format, coarsest, format_held, format_of
from jitscope.numerics.tolerance import has_numbers
from jitscope.runtimes.arrays import on_host
from jitscope.runtimes.outline import Outlined, outline
from jitscope.runtimes.registry import Runtime, open_session
from jitscope.runtimes.session import Options, Run, RunFailed, Session, Tap
from jitscope.runtimes.signatures import arguments_by_name, fitted_call
from jitscope.runtimes.variables import Hear, fingerprint, watching

_DEPTH = 3  # of the helpers and containers through which a function's library is sought


class FunctionSession(Session):
    """Its outline has the arrays that its variables hold, each with its line."""

    name = "Python"
    is_eager = True
    has_graph = False

    def __init__(self, function: Callable[..., Any], inputs: Any, convert: Callable[[Any], Any]) -> None:
        """`convert` makes what the function takes out of an array."""
        self._function, self._convert, self._title = function, convert, _title(function)
        self._call = on_host(fitted_call(function, self._title, inputs))
        self._names = list(self._arrays(self._call))
        try:
            self._record(self.bind(inputs))
        except RunFailed as error:
            raise ArgumentError(f"{self._title} does not run on these inputs. {error}") from error.__cause__

    def _arrays(self, call: Any) -> dict[str, np.ndarray]:
        named = arguments_by_name(self._function, *call)
        found = (item for name, value in named.items() for item in zip_leaves(name, value, spell=str))
        given = {id(each) for each in leaves(call)}
        return {name: item for name, item in found if isinstance(item, np.ndarray) and id(item) in given}

    def bind(self, inputs: Any) -> list[Any]:
        arrays = self._arrays(on_host(fitted_call(self._function, self._title, inputs)))
        if list(arrays) != self._names:
            raise ArgumentError(f"Each set of inputs needs the arrays {', '.join(self._names)}.")
        return list(arrays.values())

    def _outputs(self, inputs: Sequence[Any], hear: Hear | None = None) -> dict[str, Any]:
        """The function's results by name."""
        fresh = map(self._convert, joint_copy(inputs))
        stand_ins = dict(zip(map(id, self._arrays(self._call).values()), fresh, strict=True))
        args, kwargs = map_leaves(self._call, lambda leaf: stand_ins.get(id(leaf), leaf), fresh=True)
        file = getattr(getattr(self._function, "__code__", None), "co_filename", "")
        try:
            with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"), _same_generator():
                with watching(hear, file) if hear else contextlib.nullcontext():
                    result = self._function(*args, **kwargs)
                parts = dict(result) if isinstance(result, Mapping) else {"output": result}
                found = (item for name, value in parts.items() for item in zip_leaves(str(name), value, spell=str))
                arrays = {name: np.array(on_host(item)) for name, item in found}
        except Exception as error:
            raise RunFailed(f"{type(error).__name__}: {error}") from error
        return {name: item for name, item in arrays.items() if has_numbers(item)}

    def _record(self, inputs: Sequence[Any]) -> None:
        """An array that outlives the call is a weight, and no value of the run."""
        events: list[tuple[Outlined, Any]] = []
        names, last = Names(self._names), dict[int, Any]()

        def hear(name: str, item: np.ndarray, frame: FrameType, line: int) -> None:
            code, owner, mark = frame.f_code, item, fingerprint(item)
            while isinstance(owner.base, np.ndarray):
                owner = owner.base
            is_new = id(item) not in last or last[id(item)][0]() is not item or last[id(item)][1] != mark
            last[id(item)] = weakref.ref(item), mark
            text = linecache.getline(code.co_filename, line).strip()
            source = Source(file_label(code.co_filename), line, text, code.co_name)
            is_value = is_new and item.size > 1 and has_numbers(item)
            events.append(
                (Outlined(name, type_of(item), source=source, op=name), weakref.ref(owner) if is_value else None)
            )

        outputs, self._inputs = self._outputs(inputs, hear), inputs
        if not outputs:
            raise ArgumentError(f"{self._title} gives no array.")
        names.taken.update(outputs)
        self._events = [x._replace(name=names.claim(x.name)) if ref and ref() is None else None for x, ref in events]
        held = coarsest(map(format_held, outputs.values()))
        self._precision = held if held != coarsest(format_of(x.dtype) for x in outputs.values()) else None
        types = dict(zip(self._names, map(type_of, inputs), strict=True))
        results = (Outlined(name, type_of(item), op="return") for name, item in outputs.items())
        self.graph = outline(self._title, types, [*filter(None, self._events), *results], outputs)

    def run(self, inputs: Sequence[Any], tap: Tap | None = None) -> Run:
        events = iter(self._events)

        def hear(name: str, item: np.ndarray, frame: FrameType, line: int) -> None:
            assert tap is not None
            if (event := next(events, None)) and event.op == name and event.name in tap.wanted:
                tap.hear(event.name, item.copy(order="K"))

        outputs = list(self._outputs(inputs, tap and hear).values())
        if len(outputs) != len(self.graph.outputs):
            raise RunFailed(f"It gives {len(outputs)} arrays, and {len(self.graph.outputs)} on the first inputs.")
        return Run(outputs)

    def on(self, inputs: Sequence[Any]) -> Session:
        if all(map(np.array_equal, inputs, self._inputs)):
            return self
        other = copy.copy(self)
        with contextlib.suppress(RunFailed):
            other._record(inputs)
            return other
        return self

    def precision(self) -> Format | None:
        return self._precision


@contextlib.contextmanager
def _same_generator() -> Iterator[None]:
    """Each run draws the same numbers from NumPy's global generator, and leaves that as it was."""
    state = np.random.get_state()
    try:
        yield
    finally:
        np.random.set_state(state)


def _title(function: Any) -> str:
    return str(getattr(function, "__name__", type(function).__name__)).strip("<>")


def _libraries(item: Any, depth: int = _DEPTH) -> Iterator[str]:
    """The packages of all that a callable refers to."""
    yield (item.__name__ if isinstance(item, ModuleType) else type(item).__module__).partition(".")[0]
    parts: Any = ()
    if is_from_torch(item) or (isinstance(item, type) and any(x.__module__.startswith("torch") for x in item.__mro__)):
        yield "torch"
    elif not depth:
        return
    elif isinstance(item, tuple | list | dict):
        parts = list(children(item))[:8]
    elif isinstance(item, functools.partial):
        parts = item.func, item.args, item.keywords
    elif inspect.ismethod(item):
        parts = item.__self__, item.__func__
    elif inspect.isfunction(item):
        with contextlib.suppress(ValueError):  # a cell that is still empty
            scopes = inspect.getclosurevars(item)
            parts = *scopes.nonlocals.values(), *scopes.globals.values(), item.__defaults__
    elif callable(item) and not isinstance(item, type):
        parts = type(item).__call__, getattr(item, "__dict__", None)
    for part in parts:
        yield from _libraries(part, depth - 1)


def _claims(source: Any) -> bool:
    is_ours = isinstance(source, Graph | type) or hasattr(type(source), "__jit_graph__")
    return callable(source) and not is_ours and not (is_from_torch(source) and "Script" in type(source).__name__)


def _open(function: Any, options: Options) -> Session:
    """It gets tensors if it refers to torch, and arrays if it refers to NumPy alone. Otherwise it gets what was given.

    If it fails on one kind, it is tried on the other.
    """
    if not callable(function):
        raise ArgumentError(f'executor="function" runs a callable, not {a_kind(function)}.')
    if options.inputs is None:
        raise ArgumentError(
            f"{_title(function)} has to be run to be read. Give it inputs, as a tuple or a dict by name."
        )
    openers: list[Callable[[], Session]] = [lambda: FunctionSession(function, options.inputs, lambda array: array)]
    if "torch" in sys.modules:
        used = set(_libraries(function)) & {"torch", "numpy"}
        has_tensors = any(map(is_from_torch, leaves(_as_tree(options.inputs))))
        on_tensors: list[Callable[[], Session]] = [
            lambda: open_session(function, "torch", options),
            lambda: FunctionSession(function, options.inputs, _as_tensor),  # it takes tensors and gives arrays
        ]
        takes_tensors = used == {"torch"} or (used != {"numpy"} and has_tensors)
        openers = on_tensors + openers if takes_tensors else openers + on_tensors
        if options.backward and takes_tensors:  # no other way gives gradients, so torch's error is the one to tell
            del openers[1:]
    errors = []
    for opener in openers:
        try:
            return opener()
        except ArgumentError as error:
            errors.append(error)
    raise errors[0]


def _as_tree(inputs: Any) -> Any:
    return dict(inputs) if hasattr(inputs, "keys") else inputs


def _as_tensor(array: Any) -> Any:
    from jitscope.dialects.aten.tensors import to_torch

    return to_torch(array)


RUNTIME = Runtime(_open, _claims)
