"""`jit.load`: finds out what it was given, and hands that to the reader of its format."""

from __future__ import annotations

import contextlib
import importlib
import io
import os
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from types import FunctionType
from typing import Any, BinaryIO

from jitscope.analysis.check import parse, verify
from jitscope.analysis.inference import with_input_types
from jitscope.base.process import paused_gc
from jitscope.errors import ArgumentError, InvalidGraph, LoadError, ParseError, suggest
from jitscope.importers import formats
from jitscope.importers.formats import Format
from jitscope.importers.limits import MAX_PROTOBUF_BYTES, MAX_TEXT_BYTES
from jitscope.ir.graph import Graph, as_graph
from jitscope.ir.saving import archive

_MODEL_SUFFIXES = (".onnx", ".onnxtxt", ".pt", ".pt2", ".tflite", ".xml", ".jitscope")
_runtimes: list[str] = []


def set_runtimes(module: str) -> None:
    """Name the module, rows above this one, whose `read` knows the formats of runtimes. It is imported on first use."""
    _runtimes[:] = [module]


@paused_gc()
def load(source: Any, inputs: Any = None, *, strict: bool = True, trust: bool = False) -> Graph:
    """The graph of a model: a path, an `onnx.ModelProto`, a live model, or a file's content as bytes or text.

    The format is told by content, so the extension does not matter. `inputs` are examples for a source that has to be
    run to be read, and they give a scripted function or a graph its shapes and dtypes; other sources ignore them.
    What is odd about a model that still loads is given as a warning, and kept in `graph.meta["notices"]`.
    With `strict=False`, a malformed ONNX model loads too, with its bad places marked. It draws and diffs.
    Nothing in a file is run, so a TorchScript file is refused. With `trust=True`, torch's own loaders read it, or a
    `.pt2` file, and they run any code that it holds.

    >>> graph = jit.load('''
    ...     <ir_version: 10, opset_import: ["" : 21]>
    ...     twice (float[N] x) => (float[N] y) { y = Add(x, x) }''')
    >>> [node.op for node in graph.nodes()]
    ['onnx::Add']
    """
    if isinstance(source, Graph) or hasattr(type(source), "__jit_graph__"):
        return with_input_types(as_graph(source), inputs)
    if (found := importlib.import_module(_runtimes[0]).read(source, inputs)) is not None:
        graph = found
    elif isinstance(source, bytes | bytearray):
        graph = _read_file(strict, io.BytesIO(source), "The content", None, inputs, trust)
    elif isinstance(source, str) and ("{" in source or "graph(" in source) and not os.path.exists(source):
        graph = _read_text(strict, source.encode(errors="replace").decode("utf-8-sig"), "The text", None)
    elif isinstance(source, str | os.PathLike):
        graph = _read_path(strict, source, inputs, trust)
    else:
        graph = _read_object(strict, source, inputs)
    for notice in graph.meta.get("notices", ()):
        warnings.warn(notice, stacklevel=2)
    return graph


def _read_object(strict: bool, source: Any, inputs: Any) -> Graph:
    """A library whose object this could be has been imported already, so none is imported to find out."""
    onnx = sys.modules.get("onnx")
    if onnx is not None and isinstance(source, onnx.ModelProto):
        from jitscope.importers.onnx.convert import convert

        return convert(source, "The model", None, strict=strict)
    if formats.is_session(source):
        return load(formats.model_of(source), strict=strict)
    if formats.is_from_torch(source):
        from jitscope.importers.torch.read import read_object

        return read_object(source, inputs)
    if isinstance(source, FunctionType):
        raise ArgumentError("Expected a graph or a scripted function, got function. Wrap it in jit.script first.")
    hint = " Use jit.script for a Python function." if callable(source) else ""
    raise ArgumentError(
        f"jit.load takes a path, an onnx.ModelProto or a torch model, and got {type(source).__name__}.{hint}"
    )


def _read_path(strict: bool, given: str | os.PathLike[str], inputs: Any, trust: bool) -> Graph:
    name = os.fspath(given)
    if name.startswith(("http://", "https://")):
        raise LoadError(f"{name} is a URL. Download the file, and load its path.")
    path = Path(os.path.expanduser(name))
    try:
        if path.is_dir():
            nearby = (*path.glob("*"), *path.glob("*/*"))
            models = sorted(str(each) for each in nearby if each.suffix.lower() in _MODEL_SUFFIXES)
            hint = f", such as {models[0]}" if models else ", such as an .onnx file; this folder has none"
            raise LoadError(f"{name} is a folder. Give the path of a model file{hint}.")
        if not path.exists():
            neighbours = os.listdir(path.parent) if path.parent.is_dir() else []
            raise LoadError(f"There is no file {name}.{suggest(path.name, neighbours)}")
        if not path.is_file():
            raise LoadError(f"{name} is not a regular file. Save the model to one, or give jit.load its bytes.")
        with path.open("rb") as file:
            return _read_file(strict, file, name, path, inputs, trust)
    except OSError as error:
        raise LoadError(f"{name} cannot be read: {error.strerror or error}.") from error


def _read_file(strict: bool, file: BinaryIO, name: str, path: Path | None, inputs: Any, trust: bool) -> Graph:
    if (kind := formats.binary_format(file, name)) is None:
        return _read_text(strict, formats.decode(_read_all(file, MAX_TEXT_BYTES, name), name), name, path)
    if kind is Format.ONNX:
        return _read_onnx(strict, _read_all(file, MAX_PROTOBUF_BYTES, name), kind, name, path)
    if kind is Format.SAVED:
        with _faults_of(kind, name):
            verify(graph := archive.read(file, name))
        return graph
    from jitscope.importers.torch.read import read_file

    return read_file(file, kind, name, path.stem if path else "program", inputs, trust=trust)


def _read_text(strict: bool, text: str, name: str, path: Path | None) -> Graph:
    kind, text = formats.text_format(text, name)
    if kind is Format.TEXT:
        with _faults_of(kind, name):
            return parse(text)
    if kind is Format.TORCHSCRIPT_TEXT:
        from jitscope.importers.torch.read import read_text

        return read_text(text, name)
    return _read_onnx(strict, text, kind, name, path)


def _read_onnx(strict: bool, content: str | bytes, kind: Format, name: str, path: Path | None) -> Graph:
    from jitscope.importers.onnx.convert import convert
    from jitscope.importers.onnx.files import parse_model

    model, content = parse_model(content, kind, name), b""  # the model holds a copy of every weight
    return convert(model, name, path, strict=strict)


@contextlib.contextmanager
def _faults_of(kind: Format, name: str) -> Iterator[None]:
    try:
        yield
    except (ParseError, InvalidGraph) as error:
        raise LoadError(f"{name} is {kind.value}, with a fault. {error}") from error


def _read_all(file: BinaryIO, limit: int, name: str) -> bytes:
    size = file.seek(0, os.SEEK_END)
    if size > limit:
        raise LoadError(
            f"{name} has {size:,} bytes, and the limit for its kind of file is {limit:,}. "
            "A larger ONNX model keeps its weights as external data: load the small .onnx file beside them."
        )
    file.seek(0)
    return file.read()
