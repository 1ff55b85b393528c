"""A graph of tasks that is built once, frozen, and then reset and run any number of times."""

from __future__ import annotations

import threading
from collections.abc import Iterable

from jitscope.errors import Error


class TaskGraph:
    """The wiring. Tasks are numbered as they are added, and each follows tasks that were added before it."""

    def __init__(self) -> None:
        self.parents: list[tuple[int, ...]] = []
        self.children: list[list[int]] = []
        self.frozen = False

    def add(self, parents: Iterable[int] = ()) -> int:
        if self.frozen:
            raise Error("A task graph cannot change once it is frozen.")
        number, before = len(self.parents), tuple(dict.fromkeys(parents))
        if not all(0 <= parent < number for parent in before):
            raise Error(f"Task {number} can follow only earlier tasks, not {before}.")
        self.parents.append(before)
        self.children.append([])
        for parent in before:
            self.children[parent].append(number)
        return number

    def freeze(self) -> TaskGraph:
        self.frozen = True
        return self

    def reset(self) -> Progress:
        """The state of a new run. Each run has its own, so runs may overlap."""
        if not self.frozen:
            raise Error("A task graph must be frozen before it runs.")
        return Progress(self)


class Progress:
    """How far one run of a task graph has come."""

    def __init__(self, graph: TaskGraph) -> None:
        self.roots = [number for number, parents in enumerate(graph.parents) if not parents]
        self.errors: dict[int, BaseException] = {}
        self._children = graph.children
        self._waiting = list(map(len, graph.parents))
        self._doomed: set[int] = set()
        self._left = len(graph.parents)
        self._lock = threading.Lock()

    def finish(self, number: int, error: BaseException | None) -> tuple[list[int], list[int], bool]:
        """Record a task's end. Gives the tasks that can now start, those that are skipped, and whether all is over."""
        ready: list[int] = []
        settled = [number]
        with self._lock:
            if error is not None:
                self.errors[number] = error
                self._doomed.add(number)
            for ended in settled:
                for child in self._children[ended]:
                    if ended in self._doomed:
                        self._doomed.add(child)
                    self._waiting[child] -= 1
                    if not self._waiting[child]:
                        (settled if child in self._doomed else ready).append(child)
            self._left -= len(settled)
            return ready, settled[1:], not self._left
