"""When two constants or attributes are the same, decided without reading more of a weight than is needed."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from jitscope.base.dtypes import bits
from jitscope.ir.attributes import without_random_key
from jitscope.ir.graph import Graph, Node
from jitscope.ir.literals import INLINE_ELEMENTS, ForeignObject, digest, literal_key
from jitscope.ir.types import AbsentArray
from jitscope.ops.record import record


class Contents:
    """Numbers values, so that two get one number only if their type, shape and bits agree.

    Of a large array only a sample is read at first. All of it is read when another array, in other storage, has the
    same sample, and it is hashed only if the two then differ.
    """

    def __init__(self) -> None:
        self._numbers: dict[Hashable, int] = {}
        self._by_storage: dict[Hashable, Hashable] = {}
        self._by_sample: dict[Hashable, np.ndarray] = {}

    def intern(self, key: Hashable) -> int:
        """A positive number that stands for `key`."""
        return self._numbers.setdefault(key, len(self._numbers) + 1)

    def of_source(self, node: Node) -> int:
        """The number of what a constant or a capture holds."""
        value = node.attrs["value"]
        if node.op != "capture":
            return self.intern(self.key(value))
        return self.intern(("capture", id(value) if isinstance(value, list | dict) else self.key(value)))

    def key(self, value: Any) -> Hashable:
        if isinstance(value, np.ndarray):
            return self._array_key(value)
        if type(value) in (tuple, list):
            return type(value), *map(self.key, value)
        if type(value) is dict:
            return dict, *((self.key(name), self.key(item)) for name, item in value.items())
        if isinstance(value, AbsentArray):
            return AbsentArray, value.dtype, value.shape, value.key
        if isinstance(value, ForeignObject):
            return ForeignObject, value.key
        return Graph if isinstance(value, Graph) else literal_key(value)  # callees are compared as graphs

    def attributes(self, node: Node, meta: Mapping[str, Any]) -> dict[str, Hashable]:
        """The keys of a node's attributes, less those that only spell out a default."""
        if not node.attrs:
            return {}
        defaults = default_attributes(node, meta)
        keys = {name: self.key(value) for name, value in without_random_key(node.attrs).items()}
        return {name: key for name, key in keys.items() if name not in defaults or key != self.key(defaults[name])}

    def _array_key(self, array: np.ndarray) -> Hashable:
        form = array.dtype, array.shape
        if array.dtype.hasobject or array.dtype.kind == "T":
            return form, repr(array.tolist())
        if array.size <= INLINE_ELEMENTS:
            return form, array.tobytes()
        storage = form, array.__array_interface__["data"][0], array.strides
        if storage not in self._by_storage:
            sample = form, array.flat[:: array.size // 16].tobytes()
            first = self._by_sample.setdefault(sample, array)
            same = first is array or np.array_equal(bits(first), bits(array))
            self._by_storage[storage] = sample if same else digest(array)
        return self._by_storage[storage]


def default_attributes(node: Node, meta: Mapping[str, Any]) -> Mapping[str, Any]:
    """What is assumed for the attributes that a node leaves out. Some optimizers write these out."""
    defaults = record(node).defaults
    return {} if defaults is None else defaults(node, meta)
