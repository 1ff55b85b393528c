"""Writes and views, which ONNX lacks. A write gives its array a new value, and the views of it are taken again."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from jitscope.base.trees import map_leaves
from jitscope.exporters.onnx.arrays import Array, Emitter, NoForm, is_static, next_serial, static
from jitscope.exporters.onnx.shapes import arange, getitem
from jitscope.exporters.onnx.table import call


class Storage:
    def __init__(self, e: Emitter) -> None:
        self._e = e
        self._journal: list[tuple[Array, Array, int]] = []  # each array that was written, as it was, and its version

    def now(self, item: Any) -> Any:
        """The same structure, with what each array holds now in a form that no write can reach."""
        return map_leaves(item, self._now, fresh=True)

    def _now(self, x: Any) -> Any:
        if isinstance(x, slice):
            return slice(*self.now((x.start, x.stop, x.step)))
        if not isinstance(x, Array):
            return x
        if x.parent is not None and x.version != x.root.version and self._is_view(x):
            return x.again(self._now(x.parent))
        return Array(x.value, x.constant, weak=x.weak, name=x.name)

    def view(self, made: Array, parent: Array, again: Callable[[Array], Array], *, reshapes: bool) -> None:
        made.parent, made.again, made.version = parent, again, parent.root.version
        made.is_strided = parent.is_strided or not reshapes
        made.may_be_copy = parent.may_be_copy or (reshapes and parent.is_strided)

    def _through(self, view: Array, whole: Array) -> Array:
        """The view of another array in the place of its root."""
        return whole if view.parent is None else view.again(self._through(view.parent, whole))

    def _is_view(self, x: Array) -> bool:
        """NumPy itself is asked whether a reshape has copied."""
        if not x.may_be_copy:
            return True
        if not is_static(sizes := self._e.shape(self._now(x.root))):
            raise NoForm("whether a reshape on the way is a view or a copy depends on sizes that are open")
        whole = np.empty(sizes, x.root.dtype)
        found = self._through(x, Array(constant=whole))
        return found.value is None and np.may_share_memory(found.constant, whole)

    def write(self, target: Array, index: Any, value: Any) -> None:
        """As `target[index] = value`."""
        e = self._e
        if target.parent is not None and not self._is_view(target):
            if target.parent.may_be_copy and not self._is_view(target.parent):
                raise NoForm("it writes to a view of a reshape that NumPy has copied")
            target.parent, target.may_be_copy = None, False
        root = target.root
        if root.frozen:
            raise NoForm(f"it writes to {root.frozen}")
        old, new = self._now(root), e.array(self.now(value), root.dtype)
        if target is root and index is ...:
            same = new.dims == old.dims and None not in old.dims
            self.replace(
                root,
                new if same else e.typed(e.reshape(e.expand(new, e.shape(old)), e.shape(old)), old.dtype, old.dims),
            )
            return
        count = call(e, "size", old)
        numbers = arange(e, count)
        numbered = (
            Array(constant=numbers.constant.reshape(old.dims))
            if numbers.value is None
            else e.reshape(numbers, e.shape(old))
        )
        places, index = self._through(target, numbered), self.now(index)
        places = (
            Array(constant=np.asarray(places.constant[static(index)]))
            if is_static((places, index))
            else getitem(e, places, index)
        )
        updates = e.reshape(e.expand(new, e.shape(places)), [-1])
        made = e.op("ScatterND", e.reshape(old, [-1]), e.reshape(places, [-1, 1]), updates)
        self.replace(root, e.typed(e.reshape(made, e.shape(old)), old.dtype, old.dims))

    def replace(self, root: Array, new: Array) -> None:
        self._journal.append((root, Array(root.value, root.constant, name=root.name), root.version))
        root.value, root.constant, root.name, root.version = new.value, new.constant, "", next_serial()

    def mark(self) -> tuple[int, int]:
        return len(self._journal), next_serial()

    def undo(self, mark: tuple[int, int]) -> dict[Array, Array]:
        """Take back the writes since a mark. Gives what they had left in the arrays that are older than it."""
        found: dict[Array, Array] = {}
        while len(self._journal) > mark[0]:
            root, old, version = self._journal.pop()
            if root.serial < mark[1]:
                found.setdefault(root, self._now(root))
                root.value, root.constant, root.name, root.version = old.value, old.constant, old.name, version
        return found
