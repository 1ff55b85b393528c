"""The table of objects: all that a graph holds and that text cannot spell, or that is held in more than one place."""

from __future__ import annotations

import collections
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from jitscope.base.words import a_kind
from jitscope.errors import Error
from jitscope.ir.graph import Graph
from jitscope.ir.literals import ForeignObject, Table, format_literal
from jitscope.ir.saving.memory import Layout, view
from jitscope.ir.text.parser import read_dtype, read_literal
from jitscope.ir.types import AbsentArray, dtype_name

Entry = dict[str, Any]
_BIT_GENERATORS = ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")


class SaveError(Error):
    """A graph cannot be saved."""


def _is_named_tuple(value: Any) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_fields")


def _is_raw(value: Any) -> bool:
    """Whether this is an array whose bytes are all there is to it."""
    return isinstance(value, np.ndarray) and not value.dtype.hasobject


def _held(graph: Graph) -> Iterator[Any]:
    yield from graph.meta.values()
    yield from graph.defaults.values()
    for node in graph.nodes():
        yield from node.attrs.values()


def _shared_containers(values: Iterable[Any]) -> set[int]:
    """The ids of the lists and dicts that are reached more than once."""
    counts: Counter[int] = Counter()
    pending = list(values)
    for value in pending:
        if isinstance(value, list | dict):
            counts[id(value)] += 1
            if counts[id(value)] == 1:
                pending.extend(value.values() if isinstance(value, dict) else value)
        elif isinstance(value, tuple):
            pending.extend(value)
        elif isinstance(value, np.ndarray) and value.dtype == object:
            counts[id(value)] += 1
            pending.extend(value.flat if counts[id(value)] == 1 else ())
    return {key for key, count in counts.items() if count > 1}


class Writer(Table):
    """Gives out keys while the text is printed, and then describes what it gave them to."""

    def __init__(self, graphs: Iterable[Graph]) -> None:
        self.shared = _shared_containers(value for graph in graphs for value in _held(graph))
        self.keys: dict[int, str] = {}
        self.objects: list[Any] = []

    def claims(self, value: Any) -> bool:
        special = isinstance(value, np.ndarray | AbsentArray | ForeignObject) or _is_named_tuple(value)
        return special or id(value) in self.shared

    def __call__(self, value: Any) -> str:
        if id(value) not in self.keys:
            self.keys[id(value)] = f"#{len(self.objects)}"
            self.objects.append(value)
        return self.keys[id(value)]

    def finish(self) -> tuple[dict[str, Entry], Layout]:
        """The entry of each key, and the bytes that they point into."""
        entries = {self(value): self._describe(value) for value in self.objects}  # describing one may add more
        arrays = list(filter(_is_raw, self.objects))
        layout = Layout(arrays)
        for array in arrays:
            extent = layout.extents[id(array)]
            entries[self(array)] |= {"offset": extent.offset, "strides": extent.strides}
        return entries, layout

    def _items(self, items: Iterable[Any]) -> str:
        return format_literal(list(items), self)

    def _describe(self, value: Any) -> Entry:
        if isinstance(value, np.ndarray):
            if (
                value.dtype.names
                or isinstance(value, np.ma.MaskedArray | np.matrix)
                or hasattr(value.dtype, "na_object")
            ):
                raise SaveError(f"it holds {a_kind(value)} of {value.dtype}. Use plain arrays.")
            entry = {"kind": "array", **_form(value), "writeable": value.flags.writeable}
            return entry if _is_raw(value) else entry | {"items": self._items(value.flat)}
        if isinstance(value, AbsentArray):
            return {"kind": "absent", **_form(value), "key": value.key, "reason": value.reason}
        if isinstance(value, ForeignObject):
            return {"kind": "foreign", "key": value.key, "reason": value.reason}
        if isinstance(value, type) and issubclass(value, BaseException):
            return self._describe(ForeignObject(value.__name__))  # `raise` makes a RuntimeError of it
        if _is_named_tuple(value):
            name, fields = type(value).__name__, value._fields
            return {"kind": "namedtuple", "name": name, "fields": fields, "items": self._items(value)}
        if isinstance(value, dict):
            return {"kind": "dict", "items": self._items(value.items())}
        for kind in (list, set, frozenset):
            if isinstance(value, kind):
                return {"kind": kind.__name__, "items": self._items(value)}
        if isinstance(value, np.random.Generator | np.random.RandomState):
            state = value.get_state(legacy=False) if hasattr(value, "get_state") else value.bit_generator.state
            kind_name = "random_state" if isinstance(value, np.random.RandomState) else "generator"
            return {"kind": kind_name, "state": json.dumps(state, default=lambda array: array.tolist())}
        if hasattr(value, "__array_function__") and hasattr(value, "device"):
            raise SaveError(f'it holds {a_kind(value)} that lies on a device. Capture jit.to(x, "cpu") in its place.')
        raise SaveError(f"it holds {a_kind(value)}, which only pickle could store. Make that an input of the graph.")


def _form(array: np.ndarray | AbsentArray) -> Entry:
    return {"dtype": dtype_name(array.dtype), "shape": array.shape}


class Reader(Mapping[str, Any]):
    """Makes each object when it is first asked for. A container is made before its items, which may hold it."""

    def __init__(self, entries: Mapping[str, Entry], data: np.ndarray) -> None:
        self.entries, self.data = entries, data
        self.made: dict[str, Any] = {}

    def __iter__(self) -> Iterator[str]:
        return iter(self.entries)

    def __len__(self) -> int:
        return len(self.entries)

    def __contains__(self, key: object) -> bool:
        return key in self.entries

    def __getitem__(self, key: str) -> Any:
        if key not in self.made:
            self.made[key] = self._make(key, self.entries[key])
        return self.made[key]

    def _items(self, entry: Entry) -> list[Any]:
        return list(read_literal(entry["items"], self))

    def _make(self, key: str, entry: Entry) -> Any:
        kind = entry["kind"]
        if kind == "array":
            return self._array(key, entry)
        if kind == "absent":
            return AbsentArray(read_dtype(entry["dtype"]), tuple(entry["shape"]), entry["key"], entry["reason"])
        if kind == "foreign":
            return ForeignObject(entry["key"], entry["reason"])
        if kind == "namedtuple":
            return collections.namedtuple(entry["name"], entry["fields"], rename=True)(*self._items(entry))
        if kind == "frozenset":
            return frozenset(self._items(entry))
        if kind in ("generator", "random_state"):
            return _generator(kind, json.loads(entry["state"]))
        containers: dict[str, Callable[[], Any]] = {"list": list, "dict": dict, "set": set}
        if kind not in containers:
            raise ValueError(f"the object {key} is of the unknown kind {kind!r}")
        self.made[key] = container = containers[kind]()
        (container.extend if kind == "list" else container.update)(self._items(entry))
        return container

    def _array(self, key: str, entry: Entry) -> np.ndarray:
        dtype, shape = read_dtype(entry["dtype"]), entry["shape"]
        if "items" in entry:
            if np.prod(shape, dtype=object) > len(entry["items"]):
                raise ValueError(f"the array {key} has too few items for the shape {shape}")
            self.made[key] = array = np.empty(shape, dtype)
            for index, item in zip(np.ndindex(array.shape), self._items(entry), strict=True):
                array[index] = item
        else:
            array = view(self.data, dtype, shape, entry["offset"], entry["strides"])
        array.flags.writeable = entry["writeable"]
        return array


def _generator(kind: str, state: dict[str, Any]) -> Any:
    if state["bit_generator"] not in _BIT_GENERATORS:
        raise ValueError(f"NumPy has no bit generator {state['bit_generator']!r}")
    bits = getattr(np.random, state["bit_generator"])()
    if kind == "generator":
        bits.state = state
        return np.random.Generator(bits)
    legacy = np.random.RandomState(bits)
    legacy.set_state(state)
    return legacy
