"""Reads a `.pt2` archive from its JSON and its raw weights, and evaluates nothing in it.

torch's own loader unpickles sample inputs and weights, evaluates sizes and guards, imports what tree specs name, and
loads compiled libraries. None of those members is opened here.
"""

from __future__ import annotations

import json
import math
import sys
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np
import torch

from jitscope.base.words import plural
from jitscope.errors import LoadError
from jitscope.importers.limits import MAX_TEXT_BYTES
from jitscope.importers.torch.conditions import Range, conditions_on
from jitscope.importers.torch.program import Port, Program
from jitscope.importers.torch.pt2_graph import DTYPES, GraphReader, Json, tensor_type, variant
from jitscope.ir.types import AbsentArray

SCHEMA = 8
"""The major version of torch's JSON. Minor versions only add to it."""
_OLD_PROGRAM = "serialized_exported_program.json"
_TARGETS = ("parameter_name", "buffer_name", "tensor_constant_name", "custom_obj_name", "user_input_name")
_PICKLED = "is a pickle, which can run code. If you trust the file, load it with trust=True, or give --trust."
_CHUNK = 1 << 24


def read_program(file: BinaryIO) -> Program:
    """The program in an archive. One that is malformed raises `LoadError`, or what a bad key or value raises."""
    try:
        with zipfile.ZipFile(file) as archive:
            return _Archive(archive).program()
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise LoadError(f"it is cut off or damaged. {error}") from error


class _Archive:
    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.archive = archive
        names = archive.namelist()
        marks = (name for name in names if name.rpartition("/")[2] in ("archive_format", _OLD_PROGRAM))
        folder, slash, _ = min(marks, key=len).rpartition("/")
        root = folder + slash
        self.members = {name.removeprefix(root): archive.getinfo(name) for name in names if name.startswith(root)}
        self.storages: dict[str, torch.UntypedStorage] = {}  # one for each member, so that tied weights stay tied

    def json(self, member: str) -> Json:
        if self.members[member].file_size > MAX_TEXT_BYTES:
            raise LoadError(f"its {member} has more than {MAX_TEXT_BYTES:,} bytes.")
        return json.loads(self.archive.read(self.members[member]))

    def model_name(self) -> str:
        models = (name for name in self.members if name.startswith("models/") and name.endswith(".json"))
        names = [name.removeprefix("models/").removesuffix(".json") for name in models]
        if not names:
            raise LoadError("it holds no graph. A package from AOTInductor has only compiled code.")
        if "model" not in names and len(names) > 1:
            raise LoadError(f"it holds several programs, {', '.join(names)}. Save one with torch.export.save.")
        return "model" if "model" in names else names[0]

    def program(self) -> Program:
        name = "" if _OLD_PROGRAM in self.members else self.model_name()
        whole = self.json(f"models/{name}.json" if name else _OLD_PROGRAM)
        if (version := whole["schema_version"]["major"]) != SCHEMA:
            raise LoadError(f"it has version {version} of torch's schema, and jitscope reads version {SCHEMA}.")
        graph, signature = whole["graph_module"]["graph"], whole["graph_module"]["signature"]
        specs = [variant(spec) for spec in signature["input_specs"]]
        unknown: dict[str, None] = {}
        module = GraphReader(graph, unknown).read([spec.get("name", "") for _, spec in specs])
        inputs = [_port(*spec) for spec in specs]
        payloads, held = dict(self.payloads(name)), {}
        for port, node in zip(inputs, module.graph.find_nodes(op="placeholder"), strict=True):
            if port.target:
                meta = graph["tensor_values"].get(node.name)
                held[port.target] = self.weight(port.target, meta, payloads.get(port.target))
        notices = []
        if absent := [each for each in held.values() if isinstance(each, AbsentArray)]:
            notices.append(f"The model cannot run without {plural(len(absent), 'weight')}. {absent[0].reason}")
        if unknown:
            notices.append(
                f"torch does not know {', '.join(unknown)}. Import the op's library before loading the file."
            )
        outputs = [_port(*variant(spec)) for spec in signature["output_specs"]]
        return Program(module, inputs, outputs, held, _conditions(whole), notices)

    def payloads(self, model: str) -> Iterator[tuple[str, Json]]:
        """What the archive says of each weight and constant. An older one says nothing, and has all in one pickle."""
        for kind in ("weights", "constants"):
            if (member := f"data/{kind}/{model}_{kind}_config.json") in self.members:
                for target, payload in self.json(member)["config"].items():
                    yield target, {**payload, "member": f"data/{kind}/{payload['path_name']}"}

    def weight(self, name: str, meta: Json | None, payload: Json | None) -> torch.Tensor | AbsentArray:
        """`meta` is what the graph says of it, and None for an object that is no tensor."""
        if payload is None or payload["use_pickle"]:
            return _absent(name, meta, _PICKLED)
        if payload["member"] not in self.members:
            return _absent(name, meta, "is missing from the archive.")
        stored = payload["tensor_meta"]
        sizes, strides = ([each["as_int"] for each in stored[key]] for key in ("sizes", "strides"))
        tensor = torch.empty(0, dtype=DTYPES[stored["dtype"]], device="cpu")
        if not math.prod(sizes):
            return tensor.reshape(sizes)
        if not self.members[payload["member"]].file_size:
            return _absent(name, meta, "has no numbers: the model was built on the meta device, or from fake tensors.")
        storage, offset = self.storage(payload["member"]), stored["storage_offset"]["as_int"]
        last = offset + sum((size - 1) * stride for size, stride in zip(sizes, strides, strict=True))
        if min([offset, *sizes, *strides]) < 0 or (last + 1) * tensor.itemsize > storage.nbytes():
            raise LoadError(f"the weight {name} does not lie within the {storage.nbytes():,} bytes that it has.")
        tensor.set_(storage, offset, sizes, strides)
        if meta is not None and tensor_type(meta) != tensor_type(stored):
            raise LoadError(f"the weight {name} is {tensor_type(stored)}, and the graph takes {tensor_type(meta)}.")
        return tensor

    def storage(self, member: str) -> torch.UntypedStorage:
        if member not in self.storages:
            if "byteorder" in self.members:
                with self.archive.open(self.members["byteorder"]) as file:
                    if file.read(16) != sys.byteorder.encode():
                        raise LoadError("its weights are in the byte order of another kind of machine.")
            content = bytearray()
            with self.archive.open(self.members[member]) as file:
                while chunk := file.read(_CHUNK):
                    content += chunk
            self.storages[member] = torch.frombuffer(content, dtype=torch.uint8).untyped_storage()
        return self.storages[member]


def _port(kind: str, spec: Json) -> Port:
    target = next((spec[key] for key in _TARGETS if key in spec), "")
    return Port("user_input" if kind == "constant_input" else kind, target)


def _absent(name: str, meta: Json | None, why: str) -> AbsentArray:
    kind = None if meta is None else tensor_type(meta)
    dtype, shape = getattr(kind, "dtype", np.dtype(object)), getattr(kind, "shape", ())
    return AbsentArray(dtype, shape, name, f"The weight {name} {why}")


def _conditions(whole: Json) -> list[str]:
    graph = whole["graph_module"]["graph"]
    sizes: dict[tuple[str, int | None], Json] = {}
    for kind, argument in map(variant, graph["inputs"]):
        if kind == "as_tensor":
            for axis, size in enumerate(graph["tensor_values"][argument["name"]]["sizes"]):
                sizes[argument["name"], axis] = size
        elif kind == "as_sym_int" and "as_name" in argument:
            sizes[argument["as_name"], None] = graph["sym_int_values"][argument["as_name"]]
    dynamic = {place: size["as_expr"]["expr_str"] for place, size in sizes.items() if "as_expr" in size}
    bounds: dict[str, Any] = whole["range_constraints"]
    ranges = {symbol: Range(each["min_val"], each["max_val"]) for symbol, each in bounds.items()}
    return [*conditions_on(dynamic, ranges), *whole.get("guards_code", ())]
