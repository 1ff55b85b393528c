"""A model in OpenVINO. It runs in a child process, unless the user brings a compiled model of their own."""

from __future__ import annotations

import contextlib
import functools
import os
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from jitscope.analysis.constancy import shape_nodes
from jitscope.base.files import temp_folder
from jitscope.base.words import a_kind
from jitscope.errors import ArgumentError, LoadError, Trouble
from jitscope.ir.graph import SOURCE_OPS, Graph, Value, as_graph
from jitscope.ir.types import Tensor
from jitscope.numerics.rounding import BFLOAT16, FLOAT16, Format
from jitscope.runtimes.child import Crashed, batches
from jitscope.runtimes.onnxruntime.session import absolute, is_onnx_file, written
from jitscope.runtimes.openvino import engine
from jitscope.runtimes.openvino.engine import CHILD, PRECISION, Setup
from jitscope.runtimes.openvino.network import Network, dtype_of, read_network
from jitscope.runtimes.outline import Outlined, outline
from jitscope.runtimes.registry import default_executor
from jitscope.runtimes.session import Control, Options, Run, Session, Tap, Timing

_FORMATS = {"bf16": BFLOAT16, "f16": FLOAT16}


def is_compiled(source: Any) -> bool:
    return engine.is_live(source) and type(source).__name__ == "CompiledModel"


def _network(source: Any, folder: str) -> tuple[Network, str]:
    """A model's graph and its file. A live one is written into a folder first."""
    engine.require_openvino()
    if isinstance(source, bytes | bytearray):
        raise ArgumentError("An OpenVINO model has its weights in a second file. Give the path of the .xml file.")
    if not engine.is_live(source):
        return read_network(Path(absolute(source)), os.fspath(source)), absolute(source)
    model = source.get_runtime_model() if is_compiled(source) else source
    engine.save(model, path := os.path.join(folder, "model.xml"))
    network = read_network(Path(path), "The model")
    network.graph.name = model.get_friendly_name()
    return network, path


def graph_of(source: Any) -> Graph:
    """A compiled model keeps only its runtime graph."""
    with temp_folder() as folder:
        return _network(source, folder)[0].graph


def open_model(source: Any, options: Options) -> Session:
    return CompiledSession(source, options) if is_compiled(source) else OpenVinoSession(source, options)


class _InOpenVino(Session):
    name = "OpenVINO"
    flushes_subnormals = True
    _precision: str  # as OpenVINO names it

    def precision(self) -> Format | None:
        return _FORMATS.get(self._precision)

    def _precision_remarks(self, how: str) -> list[str]:
        if (format := self.precision()) is None:
            return []
        return [f"OpenVINO computed in {format.name}, as it does by default on some devices. For float32, {how}."]


class OpenVinoSession(_InOpenVino):
    """Of an `.xml` file, a `Model`, or an ONNX model, which keeps its own graph."""

    def __init__(self, source: Any, options: Options) -> None:
        """The `device` is OpenVINO's name for one, and then any settings, as in "CPU INFERENCE_PRECISION_HINT=f32"."""
        engine.require_openvino()
        device, settings = _device_and_settings(options.device)
        self._folder = temp_folder()
        self._ports: dict[str, tuple[str, int]] | None = None  # an ONNX model's values go by their own names
        try:
            self.setup = Setup(self._open(source), device, settings, uuid.uuid4().hex)
        except BaseException:
            self._folder.cleanup()
            raise

    def _open(self, source: Any) -> str:
        """Set the graph, and give the path of the file that OpenVINO is to read."""
        if engine.is_live(source) or engine.is_network(source):
            (self.graph, self._ports), path = _network(source, self._folder.name)
            for notice in self.graph.meta.get("notices", ()):
                raise LoadError(notice)
            return path
        if default_executor(source) not in ("simple", "onnxruntime"):
            raise ArgumentError(
                f"OpenVINO runs its own models and ONNX models, not {a_kind(source)}. "
                'For one side alone, give a pair, as in executor=(None, "openvino").'
            )
        self.graph = as_graph(source)
        if self.graph.meta.get("format") == "OpenVINO":
            raise ArgumentError(
                "OpenVINO needs the .xml file or the Model itself, and not the graph that was read from it."
            )
        return (
            absolute(source)
            if is_onnx_file(source)
            else written(source, self.graph, Path(self._folder.name, "model.onnx"))
        )

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return CHILD.call(function, *arguments)
        except Crashed as error:
            raise Trouble(f"While it ran {self.graph.name}, {error}") from None

    def feeds(self, inputs: Sequence[Any]) -> Any:
        """By position for OpenVINO's own models, whose inputs need have no names."""
        named = {value.name: item for value, item in zip(self.graph.inputs, inputs, strict=True)}
        return named if self._ports is None else list(inputs)

    @functools.cached_property
    def _precision(self) -> str:  # type: ignore[override]
        return str(self.call(engine.precision, self.setup))

    def run(self, inputs: Sequence[Any], tap: Tap | None = None) -> Run:
        if tap is None:
            return Run(self.call(engine.run, self.setup, self.feeds(inputs)))
        for names in batches(tap.wanted):
            keys = {name: name if self._ports is None else self._ports.get(name) for name in reversed(names)}
            outputs, found = self.call(engine.values, self.setup, self.feeds(inputs), list(keys.values()))
            for name, key in keys.items():
                if key in found:
                    tap.hear(name, found[key])
        return Run(outputs)

    def controls(self) -> list[Control]:
        def with_setting(name: str, value: str, culprit: str) -> Control:
            setup = self.setup.with_setting(name, value)
            return Control(f"{name}={value}", culprit, lambda inputs: self.call(engine.run, setup, self.feeds(inputs)))

        exact = with_setting("EXECUTION_MODE_HINT", "ACCURACY", "what it trades for speed")
        if (format := self.precision()) is None:
            return [exact]
        return [with_setting(PRECISION, "f32", f"computing in {format.name}"), exact]

    def remarks(self) -> list[str]:
        return self._precision_remarks(f'give it the device "{self.setup.device} {PRECISION}=f32"')

    def timings(self, inputs: Sequence[Any]) -> list[Timing]:
        return _timings(self.graph, self.call(engine.timings, self.setup, self.feeds(inputs)))

    def close(self) -> None:
        if CHILD.is_running:
            with contextlib.suppress(Trouble):
                CHILD.call(engine.forget, self.setup.session)
        self._folder.cleanup()


class CompiledSession(_InOpenVino):
    """A user's `CompiledModel`. It has forgotten its model and gives no inner values, so only its outputs count."""

    has_graph = False

    def __init__(self, model: Any, options: Options) -> None:
        if options.device is not None:
            raise ArgumentError("A compiled model runs on its own device, so it takes no `device`.")
        self._model, self._precision = model, engine.precision_of(model)
        inputs, outputs = ({_port_name(x): _port_type(x) for x in ports} for ports in (model.inputs, model.outputs))
        runtime = graph_of(model)
        kernels = [
            Outlined(x.name, x.outputs[0].type, x.scope, list(map(_maker, x.inputs)), op=x.op.partition("::")[2])
            for x in runtime.body
            if x.outputs and x.op not in SOURCE_OPS
        ]
        ends = dict(zip(outputs, map(_maker, runtime.outputs), strict=False))
        kernels = [each._replace(type=outputs.get(each.name, each.type)) for each in kernels]
        known = {*inputs, *(each.name for each in kernels)}
        results = [Outlined(x, outputs[x], operands=[ends.get(x, "")], op="output") for x in outputs if x not in known]
        self.graph = outline(runtime.name, inputs, [*kernels, *results], outputs)

    def run(self, inputs: Sequence[Any], tap: Tap | None = None) -> Run:
        return Run(engine.infer(self._model, inputs))

    def timings(self, inputs: Sequence[Any]) -> list[Timing]:
        return _timings(self.graph, engine.timings_of(self._model, inputs))

    def remarks(self) -> list[str]:
        inside = "A compiled model gives no inner values. To look inside, give the Model or its .xml file."
        return [*self._precision_remarks(f'compile it with {{"{PRECISION}": "f32"}}'), inside]


def _maker(value: Value) -> str:
    return value.node.name if value.node else value.name


def _timings(graph: Graph, kernels: Sequence[tuple[str, list[str], float]]) -> list[Timing]:
    """A kernel that OpenVINO has added, such as a reorder, counts with the next one that the graph has.

    A fused kernel may name only its last ops, as a product's does its bias. It gets those before them that none names.
    """
    nodes = {node.name: node for node in graph.nodes() if node.op not in SOURCE_OPS}
    nodes = {value.name: node for node in nodes.values() for value in node.outputs} | nodes  # it renames an output's op
    named = [list(dict.fromkeys(nodes[x] for x in (*sources, name) if x in nodes)) for name, sources, _ in kernels]
    taken, place = shape_nodes(graph.nodes()).union(*named), {node: at for at, node in enumerate(graph.nodes())}
    found, added = list[Timing](), 0.0
    for own, (_, _, seconds) in zip(named, kernels, strict=True):
        for node in own:
            fused = dict.fromkeys(x.node for x in node.inputs if x.node and x.node not in taken)
            own.extend(fused)
            taken.update(fused)
        added += seconds
        if own:
            found.append(Timing([node.name for node in sorted(own, key=place.__getitem__)], added, 0))
            added = 0.0
    return [*found[:-1], *(last._replace(seconds=last.seconds + added) for last in found[-1:])]


def _port_name(port: Any) -> str:
    return str(port.get_any_name() if port.get_names() else port.get_node().get_friendly_name())


def _port_type(port: Any) -> Tensor:
    shape = port.get_partial_shape()
    sizes = tuple(x.get_length() if x.is_static else None for x in shape) if shape.rank.is_static else None
    return Tensor(dtype_of(port.get_element_type().get_type_name()), sizes)


def _device_and_settings(given: Any) -> tuple[str, engine.Settings]:
    device, *settings = str(given or "").split() or ["CPU"]
    if not isinstance(given, str | None) or "=" in device or not all("=" in each for each in settings):
        raise ArgumentError(
            f'For OpenVINO, `device` is a name and any settings, as in "CPU {PRECISION}=f32", not {given!r}.'
        )
    return device.upper(), tuple((name, value) for name, _, value in (each.partition("=") for each in settings))
