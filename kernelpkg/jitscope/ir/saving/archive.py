"""Writes and reads the zip archive: a manifest, the text form, and the bytes of the arrays."""

from __future__ import annotations

import base64
import json
import os
import struct
import sys
import zipfile
import zlib
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from jitscope.base.files import replacing
from jitscope.base.snapshots import NO_ROOM, snapshot
from jitscope.errors import ArgumentError, InvalidGraph, LoadError, ParseError
from jitscope.ir.graph import Graph, Leeway, Source, callees
from jitscope.ir.saving.memory import ALIGNMENT, Layout
from jitscope.ir.saving.objects import Reader, SaveError, Writer
from jitscope.ir.text.parser import read_text
from jitscope.ir.text.printer import format_graph, text_names
from jitscope.ir.verify import verify_structure

VERSION = 1
MANIFEST, TEXT, DATA = "jitscope.json", "graph.txt", "data.bin"
MAX_TEXT_BYTES = 1 << 28
"""The size of the manifest, and of the text, once unpacked."""
MAX_READ_BYTES = 1 << 28
"""Data up to this size is kept in memory. More is kept on disk, where a weight takes memory only once it is used."""

_HEADER = struct.Struct("<26xHH")  # a member's local header, which ends with the lengths of its name and its extras
_ZIP64_EXTRA = 20
_PADDING_EXTRA = 0xD935
_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, struct.error, RuntimeError, OverflowError)
_BAD_CONTENT = (ValueError, TypeError, LookupError, AttributeError, InvalidGraph)


def save(graph: Graph, path: str | os.PathLike[str]) -> None:
    """Write a graph. Whatever goes wrong, the path holds either what it held before or the whole new file."""
    if not isinstance(path, str | os.PathLike):
        raise ArgumentError(f"graph.save takes a path, and got {type(path).__name__}.")
    try:
        names = text_names(graph)
        writer = Writer(names)
        text = format_graph(graph, writer).encode() + b"\n"
        objects, layout = writer.finish()
        head = {"format": "jitscope graph", "version": VERSION, "byteorder": sys.byteorder}
        manifest = json.dumps(head | _describe(names) | _of_model(graph) | {"objects": objects}).encode()
        if max(len(text), len(manifest)) > MAX_TEXT_BYTES:
            raise SaveError(f"its text is over the limit of {MAX_TEXT_BYTES:,} bytes.")
        read_text(text.decode(), {writer(value): value for value in writer.objects})
        if (target := Path(path).expanduser()).exists() and not target.is_file():
            what = "a folder" if target.is_dir() else "not a regular file"
            raise SaveError(f"{target} is {what}. Give the path of a file.")
        with replacing(target) as file:
            _write(file, manifest, text, layout)
    except ParseError as error:
        raise SaveError(
            f"The graph {graph.name!r} cannot be saved, since it could not be read back. {error}"
        ) from error
    except SaveError as error:
        raise SaveError(f"The graph {graph.name!r} cannot be saved: {error}") from None
    except OSError as error:
        raise SaveError(f"{os.fspath(path)} cannot be written: {error.strerror or error}.") from error


def _describe(names: dict[Graph, str]) -> dict[str, Any]:
    """What the text form leaves out: each graph's own name, and the source of each node."""
    contexts: dict[tuple[str, ...], int] = {}
    sources: dict[tuple[Any, ...], int] = {}

    def number(source: Source) -> int:
        context = contexts.setdefault(source.context, len(contexts))
        fields = source.file, source.line, source.text, source.function, context, source.context_line
        return sources.setdefault(fields, len(sources))

    graphs = {
        name: {"name": each.name, "sources": {node.name: number(node.source) for node in each.nodes() if node.source}}
        for each, name in names.items()
    }
    return {"graphs": graphs, "sources": list(sources), "contexts": list(contexts)}


def _of_model(graph: Graph) -> dict[str, Any]:
    """What the file of an ONNX model said beside its graph."""
    if not graph.header:
        return {}
    leeway = {name: sorted(names) for name, names in graph.leeway._asdict().items()}
    return {"header": base64.b64encode(graph.header).decode(), "leeway": leeway}


def _member(name: str) -> zipfile.ZipInfo:
    """A member with no date, so that one graph always gives the same bytes."""
    member = zipfile.ZipInfo(name)
    member.external_attr = 0o644 << 16
    return member


def _write(file: BinaryIO, manifest: bytes, text: bytes, layout: Layout) -> None:
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr(_member(MANIFEST), manifest, zipfile.ZIP_DEFLATED)
        archive.writestr(_member(TEXT), text, zipfile.ZIP_DEFLATED)
        data = _member(DATA)
        padding = -(file.tell() + _HEADER.size + len(DATA) + _ZIP64_EXTRA + 6) % ALIGNMENT
        data.extra = struct.pack("<HHH", _PADDING_EXTRA, 2 + padding, ALIGNMENT) + bytes(padding)
        with archive.open(data, "w", force_zip64=True) as stream:
            for chunk in layout.chunks():
                stream.write(chunk)


def read(file: BinaryIO, name: str) -> Graph:
    """The graph in an open file, with its structure verified. `name` is what errors call the file."""
    try:
        with zipfile.ZipFile(file) as archive:
            manifest = json.loads(_text(archive, MANIFEST, name))
            _check(manifest, name)
            objects = manifest["objects"]
            writeable = any(entry.get("writeable") and "offset" in entry for entry in objects.values())
            graph = read_text(_text(archive, TEXT, name), Reader(objects, _data(archive, file, name, writeable)))
        verify_structure(graph)
        _restore(graph, manifest)
        return graph
    except _FAULTS as error:
        raise LoadError(f"{name} is a saved graph that is damaged ({error}). Copy or save it again.") from error
    except _BAD_CONTENT as error:
        problem = f"It lacks {error}." if isinstance(error, KeyError) else error
        raise LoadError(f"{name} is a saved graph, with a fault. {problem}") from error


def _check(manifest: dict[str, Any], name: str) -> None:
    version = manifest["version"]
    if type(version) is not int or version < 1:
        raise ValueError(f"Its version is {version!r}.")
    if version > VERSION:
        raise LoadError(
            f"{name} is in version {version} of the file format, and this jitscope reads up to version {VERSION}. "
            "Upgrade jitscope."
        )
    if manifest["byteorder"] != sys.byteorder:
        raise LoadError(f"{name} was saved on a {manifest['byteorder']}-endian machine, and this one is not.")


def _text(archive: zipfile.ZipFile, member: str, name: str) -> str:
    if (size := archive.getinfo(member).file_size) > MAX_TEXT_BYTES:
        raise LoadError(f"{name} has a {member} of {size:,} bytes, and the limit is {MAX_TEXT_BYTES:,}.")
    with archive.open(member) as stream:
        return stream.read(size + 1).decode("utf-8-sig")


def _data(archive: zipfile.ZipFile, file: BinaryIO, name: str, writeable: bool) -> np.ndarray:
    """A private copy of the arrays' bytes. `zipfile` checks them against their CRC as it reads the last one."""
    member = archive.getinfo(DATA)
    size = member.file_size
    if size > MAX_READ_BYTES:
        if member.compress_type != zipfile.ZIP_STORED:
            raise LoadError(f"{name} has over {MAX_READ_BYTES:,} bytes of compressed weights. Zip it again with -0.")
        if member.header_offset + size > file.seek(0, os.SEEK_END):
            raise EOFError("its weights are cut off")
    try:
        return snapshot(lambda: archive.open(member), size, on_disk=size > MAX_READ_BYTES, writeable=writeable)
    except MemoryError:
        raise LoadError(f"{name} has {size:,} bytes of weights. {NO_ROOM}") from None


def _restore(graph: Graph, manifest: dict[str, Any]) -> None:
    graph.header = base64.b64decode(manifest.get("header", ""), validate=True)
    graph.leeway = Leeway(*(frozenset(map(str, manifest.get("leeway", {}).get(name, ()))) for name in Leeway._fields))
    contexts = [tuple(map(str, lines)) for lines in manifest["contexts"]]
    sources = [
        Source(str(file), int(line), str(text), str(function), contexts[context], int(first))
        for file, line, text, function, context, first, *_ in manifest["sources"]
    ]
    for each in (graph, *callees(graph)):
        described = manifest["graphs"].get(each.name, {})
        each.name, numbers = str(described.get("name", each.name)), described.get("sources", {})
        for node in each.nodes():
            if node.name in numbers:
                node.source = sources[numbers[node.name]]
