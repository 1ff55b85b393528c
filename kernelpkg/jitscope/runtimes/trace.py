"""A recorded run, its file, and the session that plays it. docs/internals/file-format.md describes the file."""

from __future__ import annotations

import json
import os
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from jitscope.base.dtypes import bits, is_numpys
from jitscope.base.files import check_target, replacing
from jitscope.base.words import a_kind, plural
from jitscope.diffing.modules import module_name, module_results
from jitscope.errors import ArgumentError, LoadError, Trouble
from jitscope.importers.formats import TRACE_MANIFEST
from jitscope.ir.graph import Graph, Source, split_inputs
from jitscope.ir.types import type_of
from jitscope.numerics.rounding import FORMATS, Format
from jitscope.runtimes.arrays import on_host
from jitscope.runtimes.dump import is_same_input
from jitscope.runtimes.outline import Outlined, outline
from jitscope.runtimes.registry import Runtime
from jitscope.runtimes.session import Options, Run, Session, Tap
from jitscope.runtimes.store import Load, Store

VERSION = 1
_MOST_MANIFEST = 1 << 28  # bytes
_FAULTS = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, TypeError, LookupError, AttributeError, RuntimeError)


class Recorded(NamedTuple):
    """What a trace holds beside its values."""

    title: str
    executor: str  # who ran it
    precision: Format | None  # the coarsest format that it computed in
    inputs: Any  # as they were given, or None if they hold objects that are not stored
    feeds: dict[str, Any]  # the arrays among them, by the names of the graph's inputs
    outputs: list[str]


class Trace(Mapping[str, np.ndarray]):
    """The values of one run by name, in the order of the run. A module's path gives that module's last result.

    `modules` has the module of each value, `outputs` the names of the results, and `inputs` what the run was given.
    """

    def __init__(self, about: Recorded, values: Sequence[tuple[Outlined, Load]]) -> None:
        self._about, self._values = about, {each.name: (each, load) for each, load in values}
        self.inputs, self.outputs, self.executor = about.inputs, about.outputs, about.executor
        types = {name: type_of(item) for name, item in about.feeds.items()}
        self._graph = outline(about.title, types, (each for each, _ in values), about.outputs)
        self.modules = {node.output.name: module_name(node) for node in self._graph.body}
        self._results = {path: found[-1].name for path, found in module_results(self._graph).items()}

    def __getitem__(self, name: str) -> np.ndarray:
        array = self._values[name if name in self._values else self._results[name]][1]().view()
        array.flags.writeable = False
        return array

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    __eq__, __hash__ = object.__eq__, object.__hash__

    def __jit_graph__(self) -> Graph:
        return self._graph

    def __repr__(self) -> str:
        return f"<Trace of {self._about.title} in {self.executor}: {plural(len(self), 'value')}>"

    def save(self, path: str | os.PathLike[str]) -> Path:
        """Write one file, which `jit.compare` takes and `jit.record` reads. It holds no weights and no code."""
        path, about = check_target(path), self._about
        try:
            with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
                manifest = {
                    "format": "jitscope trace",
                    "version": VERSION,
                    "title": about.title,
                    "executor": about.executor,
                    "precision": about.precision and about.precision.name,
                    "inputs": _encode(about.inputs, archive),
                    "feeds": _encode(about.feeds, archive),
                    "outputs": about.outputs,
                    "values": [_row(each) | _encode(load(), archive) for each, load in self._values.values()],
                }
                archive.writestr(TRACE_MANIFEST, json.dumps(manifest), zipfile.ZIP_DEFLATED)
        except OSError as error:
            raise ArgumentError(f"Cannot write {path}: {error.strerror}.") from error
        return path


def _row(each: Outlined) -> dict[str, Any]:
    source = each.source and [Path(each.source.file).name, each.source.line, each.source.text]
    return {"name": each.name, "op": each.op, "scope": each.scope, "operands": each.operands, "source": source}


def _encode(item: Any, archive: zipfile.ZipFile) -> Any:
    if isinstance(item, dict):
        return {"dict": {key: _encode(part, archive) for key, part in item.items()}}
    if isinstance(item, tuple | list):
        return {"list" if isinstance(item, list) else "tuple": [_encode(part, archive) for part in item]}
    if not isinstance(item, np.ndarray | np.generic):
        return item
    array, member = np.asarray(item), f"{len(archive.filelist)}.npy"
    with archive.open(member, "w", force_zip64=True) as file:
        np.lib.format.write_array(file, array if is_numpys(array.dtype) else bits(array), allow_pickle=False)
    return {"array": member} | ({} if is_numpys(array.dtype) else {"dtype": array.dtype.name})


def _decode(item: Any, archive: zipfile.ZipFile) -> Any:
    if not isinstance(item, dict):
        return item
    if "array" not in item:
        ((kind, parts),) = item.items()
        if kind == "dict":
            return {key: _decode(part, archive) for key, part in parts.items()}
        return {"list": list, "tuple": tuple}[kind](_decode(part, archive) for part in parts)
    with archive.open(item["array"]) as file:
        array = np.lib.format.read_array(file, allow_pickle=False)
        file.read(1)  # the checksum is tested at the end
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    if "dtype" not in item:
        return array
    import ml_dtypes  # noqa: F401  (it gives NumPy the names of its dtypes)

    if is_numpys(dtype := np.dtype(item["dtype"])):
        raise ValueError(f"{dtype} is not stored as bits")
    return array.view(dtype)


def is_trace_file(source: Any) -> bool:
    if not isinstance(source, str | os.PathLike) or not os.path.isfile(path := os.path.expanduser(source)):
        return False
    try:
        with open(path, "rb") as file:
            return file.read(2) == b"PK" and TRACE_MANIFEST in zipfile.ZipFile(file).namelist()
    except (OSError, *_FAULTS):
        return False


def read_trace(path: str | os.PathLike[str]) -> Trace:
    """It is read and checked whole, so the file may change or go afterwards."""
    try:
        with zipfile.ZipFile(os.path.expanduser(path)) as archive:
            if archive.getinfo(TRACE_MANIFEST).file_size > _MOST_MANIFEST:
                raise LoadError(f"The list of values in {path} is over the limit of {_MOST_MANIFEST:,} bytes.")
            manifest = json.loads(archive.read(TRACE_MANIFEST))
            if manifest["version"] > VERSION:
                raise LoadError(f"{path} is a trace of version {manifest['version']}. Upgrade jitscope to read it.")
            return _trace_in(manifest, archive)
    except OSError as error:
        raise LoadError(f"{path} cannot be read: {error.strerror}.") from error
    except (*_FAULTS, MemoryError) as error:
        raise LoadError(f"{path} is a trace that is cut off or damaged ({error}). Copy or record it again.") from error


def _trace_in(manifest: dict[str, Any], archive: zipfile.ZipFile) -> Trace:
    store, values = Store(), []
    for row in manifest["values"]:
        if (load := store.put(array := _decode(row, archive), copy=False)) is None:
            raise Trouble("The temp folder has no room for the trace. Make room there, or set TMPDIR to another one.")
        source = row["source"] and Source(str(row["source"][0]), int(row["source"][1]), str(row["source"][2]))
        name, scope, op = (str(row[key]) for key in ("name", "scope", "op"))
        values.append((Outlined(name, type_of(array), scope, row["operands"], source, op), load))
    inputs, feeds = (_decode(manifest[key], archive) for key in ("inputs", "feeds"))
    precision = manifest["precision"] and FORMATS[manifest["precision"]]
    about = Recorded(str(manifest["title"]), str(manifest["executor"]), precision, inputs, feeds, manifest["outputs"])
    return Trace(about, values)


class TraceSession(Session):
    has_graph = takes_other_inputs = False

    def __init__(self, source: Any, options: Options) -> None:
        if not _claims(source):
            raise ArgumentError(f"A trace is what jit.record gives, or its file, and not {a_kind(source)}.")
        self.trace = source if isinstance(source, Trace) else read_trace(source)
        self.name, self.graph = f"{self.trace.executor} (recorded)", self.trace.__jit_graph__()

    def bind(self, inputs: Any) -> list[Any]:
        """Only its own inputs fit it."""
        feeds = list(self.trace._about.feeds.values())
        args, kwargs = on_host(split_inputs(inputs))
        for item in (*args, *kwargs.values()):
            if isinstance(item, np.ndarray) and not any(is_same_input(each, item) for each in feeds):
                raise ArgumentError(f"The trace of {self.graph.name} was recorded on other inputs than these.")
        return feeds

    def run(self, inputs: Sequence[Any], tap: Tap | None = None) -> Run:
        feeds = self.trace._about.feeds
        for (name, held), item in zip(feeds.items(), inputs, strict=True):
            if not is_same_input(held, item):
                raise ArgumentError(f"The trace of {self.graph.name} was recorded with another {name!r}.")
        if tap is not None:
            for name in (each for each in self.trace if each in tap.wanted):
                tap.hear(name, self.trace[name])
        return Run([feeds[name] if name in feeds else self.trace[name] for name in self.trace.outputs])

    def precision(self) -> Format | None:
        return self.trace._about.precision


def _claims(source: Any) -> bool:
    return isinstance(source, Trace) or is_trace_file(source)


RUNTIME = Runtime(TraceSession, _claims)
