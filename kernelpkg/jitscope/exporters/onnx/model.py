"""A graph as a `ModelProto`, or as an ONNX file."""

from __future__ import annotations

import contextlib
from pathlib import Path
from typing import BinaryIO

import onnx

from jitscope.base.files import replacing
from jitscope.base.process import paused_gc
from jitscope.exporters.onnx.translate import translate
from jitscope.exporters.onnx.write import NotOnnx, write_model
from jitscope.ir.graph import Graph

__all__ = ["NotOnnx", "in_onnx_ops", "save_onnx", "to_onnx"]

ONE_FILE = 2_000_000_000
"""Bytes of weights. protobuf holds 2 GiB in all."""


@paused_gc()
def in_onnx_ops(graph: Graph) -> Graph:
    """A graph of ONNX's ops is written as it is. Trying that costs little, with no weights."""
    if graph.meta.get("format") == "onnx":
        with contextlib.suppress(NotOnnx):
            write_model(graph, weights=False)
            return graph
    return translate(graph)


def to_onnx(graph: Graph) -> onnx.ModelProto:
    """Raises `NotOnnx`, which names the nodes that ONNX cannot express."""
    return write_model(in_onnx_ops(graph))


def save_onnx(graph: Graph, path: Path) -> None:
    """Weights that one file cannot hold go to `<name>.data` beside it. After an error the old files are intact."""
    graph = in_onnx_ops(graph)
    is_large = sum(getattr(node.attrs.get("value"), "nbytes", 0) for node in graph.nodes()) > ONE_FILE
    with replacing(path) as file, contextlib.ExitStack() as stack:
        data: tuple[BinaryIO, str] | None = None
        if is_large:
            data = stack.enter_context(replacing(path.with_name(name := f"{path.name}.data"))), name
        file.write(write_model(graph, data).SerializeToString())
        file.flush()
