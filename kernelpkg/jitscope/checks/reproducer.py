"""A failing case as files, for a bug report."""

from __future__ import annotations

import json
import shutil
import tempfile
import zipfile
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from jitscope.analysis.inference import infer_types
from jitscope.errors import ArgumentError
from jitscope.ir.builder import copy_node
from jitscope.ir.graph import Graph, Names, Node, Value

_ONE_FILE = 1_900_000_000  # bytes of weights, beyond which protobuf needs them in a file of their own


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
    """A graph of some nodes, whose inputs are `ports`. `feeds` says which port stands for each value from outside."""
    part = Graph(graph.name)
    part.meta = {key: value for key, value in graph.meta.items() if key != "notices"}
    part.inputs.extend(ports)
    mapping = dict(feeds)
    for node in graph.nodes():
        if node in nodes:
            copy_node(node, mapping).link(part.body.end)
    part.body.end.set_inputs(mapping[value] for value in results)
    part.node_names = Names(node.name for node in part.nodes())
    for value in part.values():
        value.name = part.value_names.claim(value.name)
    infer_types(part)
    return part


def write_case(case: Case, text: str, path: Path) -> Path:
    try:
        if path.suffix.lower() == ".zip":
            with tempfile.TemporaryDirectory() as folder:
                _write_files(case, text, Path(folder) / "case")
                shutil.copyfile(shutil.make_archive(f"{folder}/case", "zip", f"{folder}/case"), path)
        else:
            _write_files(case, text, path)
    except OSError as error:
        raise ArgumentError(f"Cannot write {path}: {error.strerror}. Name a folder or a .zip file.") from error
    return path


def _write_files(case: Case, text: str, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    for stem, graph in case.graphs.items():
        if graph.meta.get("format") != "onnx" or not _write_onnx(graph, folder / f"{stem}.onnx"):
            graph.save(folder / f"{stem}.jitscope")
    _write_arrays(
        folder / "inputs.npz", dict(item for name, value in case.inputs.items() for item in _flat(name, value))
    )
    (folder / "finding.txt").write_text(f"{text}\n", encoding="utf-8")
    if case.schedule is not None:
        (folder / "schedule.json").write_text(json.dumps(case.schedule), encoding="utf-8")


def _write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    """As `np.savez`, which takes the names as keywords and so refuses an input that is named `file`."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as file:
                np.lib.format.write_array(file, array, allow_pickle=False)


def _flat(name: str, value: Any) -> Iterator[tuple[str, np.ndarray]]:
    if isinstance(value, tuple | list | dict):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from _flat(f"{name}[{key}]", item)
    elif value is not None:
        array = np.asarray(value)
        yield name, array.astype(str) if array.dtype.hasobject else array


def _write_onnx(graph: Graph, path: Path) -> bool:
    import onnx

    from jitscope.exporters.onnx import NotOnnx, to_onnx

    try:
        model = to_onnx(graph)
    except NotOnnx:
        return False
    is_large = sum(getattr(node.attrs.get("value"), "nbytes", 0) for node in graph.nodes()) > _ONE_FILE
    onnx.save(model, path, save_as_external_data=is_large, location=f"{path.name}.data")
    return True
