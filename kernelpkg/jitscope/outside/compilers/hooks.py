"""What the recorders share: finding a library, and noting the graph after each pass."""

from __future__ import annotations

import importlib
from collections.abc import Collection, Hashable
from typing import Any

import numpy as np

from jitscope.base.process import caught_warnings
from jitscope.errors import ArgumentError, CannotRun, Error, how_to_install, suggest
from jitscope.ir.graph import CONSTANT_OPS, Graph, as_graph
from jitscope.ir.literals import literal_key


class Broken(Error):
    """A pass has left a graph that cannot run, which ends the recording."""


class Notes:
    """`passes` are the names and results so far, and `running` is the pass that has begun and not ended."""

    def __init__(self) -> None:
        self.passes: list[tuple[str, Graph]] = []
        self.running = ""
        self._weights: dict[Hashable, np.ndarray] = {}

    def add(self, name: str, model: Any) -> None:
        self.running = name
        with caught_warnings():
            self.passes.append((name, graph := as_graph(model, strict=False)))
        for node in (each for each in graph.nodes() if each.op == "invalid"):
            raise Broken(f"It left a broken graph. {node.attrs['problem']}")
        self._share_weights(graph)
        self.running = ""

    def _share_weights(self, graph: Graph) -> None:
        """Each pass gives a copy of every weight. Keep one of those that are equal."""
        for node in graph.nodes():
            if node.op in CONSTANT_OPS and isinstance(value := node.attrs["value"], np.ndarray):
                node.attrs = {**node.attrs, "value": self._weights.setdefault(literal_key(value), value)}


def library(module: str, package: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        version = f", in a version that has {module}" if module != package else ""
        how = how_to_install("torch") if package == "torch" else f"Run `pip install -U {package}`."
        raise CannotRun(f"That needs {package}{version}. {how}") from error


def check_names(names: Any, known: Collection[str], where: str) -> None:
    """Refuse a name that a compiler does not know. It would ignore that name in silence."""
    if isinstance(names, str) or not isinstance(names, Collection):
        raise ArgumentError(f"{where} must be a list of names, not {names!r}.")
    for name in names:
        if name not in known:
            hint = suggest(str(name), known) or f" It knows: {', '.join(sorted(known))}."
            raise ArgumentError(f"{where} has {name!r}, which the compiler does not know.{hint}")
