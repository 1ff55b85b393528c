"""Reads the `.xml` and the `.bin` of an OpenVINO model, or of its runtime graph, into a graph. No native code runs."""

from __future__ import annotations

import graphlib
import math
import re
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree import ElementTree

import numpy as np

from jitscope.errors import LoadError
from jitscope.importers.limits import MAX_TEXT_BYTES
from jitscope.ir.builder import Builder
from jitscope.ir.graph import Graph, Value
from jitscope.ir.literals import digest
from jitscope.ir.types import AbsentArray, Tensor, dtype_from_name
from jitscope.runtimes.openvino.ops import VERSION, as_attribute

Element = ElementTree.Element
_DTYPES = {
    **{"boolean": "bool", "u1": "u8", "bin": "u8", "u2": "u8", "u4": "u8", "i4": "i8", "nf4": "u8", "string": "U"},
    **{"f8e4m3": "float8_e4m3fn", "f8e5m2": "float8_e5m2", "f8e8m0": "float8_e8m0fnu", "f4e2m1": "float4_e2m1fn"},
}
_STATEFUL = ("ReadValue", "Assign", "RandomUniform", "Multinomial")
_RUN_FACTS = ("execOrder", "execTimeMcs", "outputPrecisions", "shape", "element_type")  # of a runtime graph's layers


class Network(NamedTuple):
    """`ports` has, for each value that an op makes, the op's name in OpenVINO and the value's position."""

    graph: Graph
    ports: dict[str, tuple[str, int]]


def read_network(path: Path, name: str) -> Network:
    """`name` is what errors call the file."""
    try:
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise LoadError(f"{name} is over the limit of {MAX_TEXT_BYTES:,} bytes for a text.")
        return _Reader(ElementTree.parse(path).getroot(), path, name).network
    except OSError as error:
        raise LoadError(f"{name} cannot be read: {error.strerror or error}.") from error
    except (ElementTree.ParseError, LookupError, ValueError, TypeError, OverflowError) as error:
        problem = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise LoadError(f"{name} is an OpenVINO model that is cut off or damaged: {problem}.") from error


class _Reader:
    def __init__(self, net: Element, path: Path, name: str) -> None:
        if int(net.attrib["version"]) < 10:
            raise LoadError(f"{name} is of OpenVINO's IR version {net.get('version')}, which it no longer reads.")
        self._name, self._bin = name, path.with_suffix(".bin")
        self._weights = self._bin.read_bytes() if self._bin.is_file() else None
        self.network = Network(graph := Graph(path.stem), {})
        graph.meta["format"] = "OpenVINO"
        self._build, self._made = Builder(graph), dict[tuple[str, str], Value]()
        layers = {layer.attrib["id"]: layer for layer in net.iterfind("layers/layer")}
        self._sources = {
            (edge.attrib["to-layer"], edge.attrib["to-port"]): (edge.attrib["from-layer"], edge.attrib["from-port"])
            for edge in net.iterfind("edges/edge")
        }
        for number in self._in_order(layers):
            self._layer(layers[number])
        results = [layer for layer in layers.values() if layer.get("type") in ("Result", "Output")]
        if not results:
            raise ValueError("it has no result")
        graph.body.end.set_inputs(self._result(layer) for layer in results)

    def _in_order(self, layers: dict[str, Element]) -> list[str]:
        """The order of the file, if each layer comes after those that it reads."""
        place = {number: at for at, number in enumerate(layers)}
        edges = [(target, source) for (target, _), (source, _) in self._sources.items()]
        if missing := [each for edge in edges for each in edge if each not in place]:
            raise ValueError(f"an edge names the layer {missing[0]}, and there is none")
        if all(place[source] < place[target] for target, source in edges):
            return list(layers)
        sorter = graphlib.TopologicalSorter(dict.fromkeys(layers, ()))
        for target, source in edges:
            sorter.add(target, source)
        try:
            return list(sorter.static_order())
        except graphlib.CycleError:
            raise ValueError("its layers read each other in a circle") from None

    def _operands(self, layer: Element) -> list[Value]:
        sources = [self._sources.get((layer.attrib["id"], port.attrib["id"])) for port in layer.iterfind("input/port")]
        if not all(each in self._made for each in sources):
            raise ValueError(f"no edge leads to an input of the layer {layer.get('name')!r}")
        return [self._made[each] for each in sources if each]

    def _result(self, layer: Element) -> Value:
        """The value takes the name by which callers know the output."""
        (value,) = self._operands(layer)
        names = _names(layer.get("output_names", ""))
        if names and value.name not in names and value.name in self.network.ports:
            port = self.network.ports.pop(value.name)
            value.name = self.network.graph.value_names.claim(names[0])
            self.network.ports[value.name] = port
        return value

    def _layer(self, layer: Element) -> None:
        build, kind, name = self._build, layer.attrib["type"], layer.attrib["name"]
        data, ports = dict(next((x.attrib for x in layer.iterfind("data")), {})), layer.findall("output/port")
        names = [_name_of(port, name if len(ports) == 1 else f"{name}:{at}") for at, port in enumerate(ports)]
        build.scope = _scope(name)
        if kind in ("Result", "Output"):
            return
        if kind in ("Parameter", "Input"):
            shape = None if data.get("shape") == "..." else _shape(ports[0])
            values = [build.add_input(names[0], Tensor(_port_dtype(ports[0]), shape))]
        elif kind == "Const":
            values = [build.constant(self._constant(name, data, ports[0]), name)]
        else:
            attrs, operands = _attributes(layer, data), self._operands(layer)
            is_static = all(each.shape is not None and None not in each.shape for each in operands)
            values = build.node(f"openvino::{kind}", operands, attrs, outputs=names, name=name).outputs
            for at, (value, port) in enumerate(zip(values, ports, strict=True)):
                shape = _shape(port)  # a port with no sizes is a scalar, or has an unknown rank
                value.type = Tensor(_port_dtype(port), shape if shape or is_static else None)
                self.network.ports[value.name] = name, at
        self._made.update(((layer.attrib["id"], x.attrib["id"]), value) for x, value in zip(ports, values, strict=True))

    def _constant(self, name: str, data: dict[str, str], port: Element) -> Any:
        shape = tuple(size or 0 for size in _shape(port))
        if "offset" not in data:
            return AbsentArray(_port_dtype(port) or np.dtype("f4"), shape, name, "A runtime graph holds no weights.")
        kind, start, size = data["element_type"], int(data["offset"]), int(data["size"])
        dtype, count = dtype_of(kind) or np.dtype("u1"), math.prod(shape)
        if self._weights is None:
            reason = f"The weights of {self._name} are in {self._bin}, and there is no such file."
            self.network.graph.meta["notices"] = (reason,)
            return AbsentArray(dtype, shape, name, reason)
        if start < 0 or size < 0 or start + size > len(self._weights):
            raise LoadError(f"{self._bin} is cut off, or belongs to another model: it ends before the weight {name!r}.")
        if kind in ("u4", "i4"):
            pairs = np.frombuffer(self._weights, dtype, size, start)
            return np.stack([(pairs << 4) >> 4, pairs >> 4], axis=1).reshape(-1)[:count].reshape(shape)
        if kind in ("u1", "u2", "u3", "u6", "nf4", "f4e2m1", "string"):
            return AbsentArray(dtype, shape, name, f"Only OpenVINO reads the weight {name!r}, which is of type {kind}.")
        if size != count * dtype.itemsize:
            raise ValueError(f"the weight {name!r} has {size:,} bytes, which do not fit its shape {shape}")
        return np.frombuffer(self._weights, dtype, count, start).reshape(shape)


def _attributes(layer: Element, data: dict[str, str]) -> dict[str, Any]:
    """A body, as of a `Loop`, is not drawn. Its digest lets a diff see that it has changed."""
    attrs = {key: as_attribute(text) for key, text in data.items() if "execOrder" not in data or key not in _RUN_FACTS}
    bodies = [each for each in layer if each.tag.endswith("body")]
    for body in bodies:
        ops = " ".join(each.attrib["type"] for each in body.iter("layer"))
        attrs[body.tag] = f"{len(ops.split())} layers, {digest(np.frombuffer(ops.encode(), np.uint8))[:8]}"
    if VERSION in layer.attrib and not bodies and layer.attrib["type"] not in _STATEFUL:
        attrs[VERSION] = layer.attrib[VERSION]
    return attrs


def _names(text: str) -> list[str]:
    return [each.replace("\\,", ",") for each in re.split(r"(?<!\\),", text) if each]


def _name_of(port: Element, fallback: str) -> str:
    """One of the names of a tensor. Converters from torch give it a number as well."""
    names = _names(port.get("names", ""))
    return fallback if fallback in names else next((each for each in names if not each.isdigit()), fallback)


def _scope(name: str) -> str:
    """From `/layer.0/fc/MatMul`, as ONNX has it, or `__module.layer.0.fc/aten::linear/MatMul`, as torch does."""
    if name.startswith("__module."):
        return re.sub(r"\.(?!\d)", "/", name.removeprefix("__module.").partition("/")[0])
    return "" if "::" in name else name.rpartition("/")[0].strip("/")


def _shape(port: Element) -> tuple[int | None, ...]:
    return tuple(None if (size := int(dim.text or "")) < 0 else size for dim in port.iterfind("dim"))


def _port_dtype(port: Element) -> np.dtype | None:
    return dtype_of(port.get("precision", "").lower().replace("fp", "f"))


def dtype_of(name: str) -> np.dtype | None:
    """A type that is packed into bytes has the dtype of a byte."""
    name = _DTYPES.get(name, name)
    is_known = re.fullmatch(r"b?f16|f32|f64|[iu](8|16|32|64)|bool|U|float\d_\w+", name)
    return dtype_from_name(name) if is_known else None
