"""A failing case as files, for a bug report."""

from __future__ import annotations

import contextlib
import json
import re
import shutil
import tempfile
import zipfile
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from jitscope.analysis.inference import infer_types
from jitscope.base.files import replacing
from jitscope.base.trees import zip_leaves
from jitscope.errors import ArgumentError
from jitscope.ir.builder import clone
from jitscope.ir.extract import subgraph
from jitscope.ir.graph import Graph, Names, Node, Value

_LONGEST_NAME = 65_000
_CASE_FILES = (
    "schedule.json",
    *(f"{stem}{suffix}" for stem in ("before", "after", "graph") for suffix in (".onnx", ".onnx.data", ".jitscope")),
)
"""The files that one case has and another may lack."""


_UNSAFE = re.compile(r"^/|^[A-Za-z]:|[\\\0]|(?<![^/])\.\.(?![^/])")
"""What lets a member of an archive leave the folder that it is unpacked to."""


@dataclass
class Case:
    """Graphs by the stems of their files, and the inputs of the first of them by name."""

    graphs: dict[str, Graph]
    inputs: dict[str, Any]
    schedule: Sequence[str] | None = None

    @classmethod
    def of_graph(cls, graph: Graph, values: Sequence[Any], schedule: Sequence[str] | None = None) -> Case:
        return cls({"graph": graph}, {port.name: x for port, x in zip(graph.inputs, values, strict=True)}, schedule)

    @classmethod
    def of_pair(cls, before: Graph, after: Graph, values: Sequence[Any]) -> Case:
        return cls({"before": before, "after": after}, cls.of_graph(before, values).inputs)


def excerpt(
    graph: Graph, nodes: Container[Node], ports: Iterable[Value], feeds: Mapping[Value, Value], results: Sequence[Value]
) -> Graph:
    """A subgraph in the graph's own order, with the types that follow from those of its `ports`."""
    part = subgraph(graph, (node for node in graph.nodes() if node in nodes), ports, feeds, results)
    infer_types(part)
    return part


def write_case(case: Case, text: str, path: Path) -> Path:
    """Write a case to a folder or a `.zip` file. What is there already is touched only once the new case is whole."""
    try:
        with tempfile.TemporaryDirectory() as scratch:
            _write_files(case, text, draft := Path(scratch) / "case")
            if path.suffix.lower() == ".zip":
                _install([(Path(shutil.make_archive(str(draft), "zip", draft)), path)])
            else:
                path.mkdir(parents=True, exist_ok=True)
                stale = {
                    name for name in _CASE_FILES if (path / "finding.txt").exists() and not (draft / name).exists()
                }
                _install([(each, path / each.name) for each in draft.iterdir()])
                for name in stale:
                    (path / name).unlink(missing_ok=True)
    except OSError as error:
        raise ArgumentError(f"Cannot write {path}: {error.strerror}. Name a folder or a .zip file.") from error
    return path


def _install(files: Iterable[tuple[Path, Path]]) -> None:
    """Copy each file to its target. No target is replaced before all have been copied."""
    with contextlib.ExitStack() as stack:
        for source, target in files:
            with source.open("rb") as file:
                shutil.copyfileobj(file, copy := stack.enter_context(replacing(target)))
                copy.flush()


def _write_files(case: Case, text: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    case = _with_safe_names(case)
    for stem, graph in case.graphs.items():
        if case.schedule is not None or not _write_onnx(graph, folder / f"{stem}.onnx"):
            graph.save(folder / f"{stem}.jitscope")
    _write_arrays(
        folder / "inputs.npz", dict(item for name, value in case.inputs.items() for item in _flat(name, value))
    )
    (folder / "finding.txt").write_text(f"{text}\n", encoding="utf-8")
    if case.schedule is not None:
        (folder / "schedule.json").write_text(json.dumps(case.schedule), encoding="utf-8")


def _with_safe_names(case: Case) -> Case:
    """An input such as `/layer/Add` is renamed, in the graphs too, so that `np.load` gives what they take."""
    if not (unsafe := list(filter(_UNSAFE.search, case.inputs))):
        return case
    graphs = {stem: clone(graph) for stem, graph in case.graphs.items()}
    taken = Names(value.name for graph in graphs.values() for value in graph.values())
    names = {name: taken.claim(re.sub(r"[/\\\0:]", "_", name).strip("_.") or "input") for name in unsafe}
    for value in (each for graph in graphs.values() for each in graph.inputs):
        value.name = names.get(value.name, value.name)
    return Case(graphs, {names.get(name, name): item for name, item in case.inputs.items()}, case.schedule)


def _write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """As `np.savez`, which takes the names as keywords and so refuses an input that is named `file`."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            if len(name.encode()) > _LONGEST_NAME:
                raise ArgumentError(f"The name of the input {name[:40]!r}… is too long for an .npz file.")
            if _UNSAFE.search(name):
                raise ArgumentError(f"The name {name!r} would lead out of the folder that an .npz file is unpacked to.")
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, array, allow_pickle=False)


def _flat(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    for path, leaf in zip_leaves(name, value, spell=str):
        if leaf is not None:
            array = np.asarray(leaf)
            yield path, array.astype(str) if array.dtype.hasobject else array


def _write_onnx(graph: Graph, path: Path) -> bool:
    from jitscope.exporters.onnx.model import NotOnnx, save_onnx

    try:
        save_onnx(graph, path)
    except NotOnnx:
        return False
    return True
