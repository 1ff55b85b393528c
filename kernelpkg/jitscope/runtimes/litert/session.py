"""A model in LiteRT. It runs in a child process, unless the user brings an interpreter of their own."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jitscope.base.dtypes import is_float
from jitscope.errors import ArgumentError, DeviceError, Trouble
from jitscope.ir.graph import Value
from jitscope.ir.types import Tensor
from jitscope.runtimes.child import Crashed, batches
from jitscope.runtimes.litert import engine
from jitscope.runtimes.litert.channels import Channels
from jitscope.runtimes.litert.ops import as_held
from jitscope.runtimes.litert.quantization import Storage
from jitscope.runtimes.litert.reader import read_model
from jitscope.runtimes.outline import Outlined, outline
from jitscope.runtimes.session import Control, Options, Run, Session, Tap


class _InLiteRt(Session):
    name = "LiteRT"
    flushes_subnormals = True
    _channels: Channels

    def bind(self, inputs: Any) -> list[Any]:
        return self._channels.bind(inputs)


class LiteRtSession(_InLiteRt):
    """Of a `.tflite` file. It runs as LiteRT's interpreter does by default, which hands most ops to XNNPACK."""

    def __init__(self, source: Any, options: Options) -> None:
        if options.device not in (None, "cpu"):
            raise DeviceError(f"LiteRT runs a file on the CPU, not on {options.device!r}. Or give it an Interpreter.")
        ports = [*options.beside.inputs, *options.beside.outputs] if options.beside else []
        reals = not ports or any(value.dtype is not None and is_float(value.dtype) for value in ports)
        self._model = read_model(source, options.inputs, reals=reals, names=[value.name for value in ports])
        self._channels = Channels(self._model.graph, options.beside)
        self.graph, self._outputs = self._channels.graph, self._model.graph.outputs
        own = {value.name: value for value in self._model.graph.values() if value.name in self._model.tensors}
        moved = {new: own.pop(old) for new, old in self._channels.inner.items() if old in own}
        self._values = own | moved  # the model's own, by their names in `graph`

    def run(self, inputs: Sequence[Any], tap: Tap | None = None) -> Run:
        if tap is None:
            return Run(self._channels.results(self._run(inputs, self._outputs)))
        for names in batches({name: size for name, size in tap.wanted.items() if name in self._values}):
            values = [self._values[name] for name in reversed(names)]
            found = self._run(inputs, [*values, *self._outputs], keeps_all=True)
            for name, item in zip(reversed(names), found, strict=False):
                if item is not None:
                    tap.hear(name, item)
        return Run(self._channels.results(found[len(values) :]))

    def _run(
        self, inputs: Sequence[Any], values: Sequence[Value], *, delegates: bool = True, keeps_all: bool = False
    ) -> list[Any]:
        model = self._model
        feeds = [storage.stored(item) for storage, item in zip(model.feeds, self._channels.feeds(inputs), strict=True)]
        indices = [model.tensors[value.name][0] for value in values if not value.is_constant]
        try:
            found = engine.CHILD.call(engine.run, model.content, feeds, indices, delegates, keeps_all)
        except Crashed as error:
            raise Trouble(f"While it ran {self.graph.name}, {error}") from None

        def held(value: Value) -> Any:
            if value.is_constant:
                return value.constant
            index, storage = model.tensors[value.name]
            return as_held(value, storage, found[index]) if index in found else None

        return list(map(held, values))

    def controls(self) -> list[Control]:
        def run(inputs: Sequence[Any]) -> list[Any]:
            return self._channels.results(self._run(inputs, self._outputs, delegates=False))

        return [Control("its default delegate off", "XNNPACK", run)]

    def remarks(self) -> list[str]:
        return [*self.graph.meta.get("notices", ()), *self._channels.remarks()]


class InterpreterSession(_InLiteRt):
    """A user's `Interpreter`, with their delegates. It does not give its model back, so only its outputs count."""

    has_graph = False

    def __init__(self, interpreter: Any, options: Options) -> None:
        if options.device is not None:
            raise ArgumentError("An interpreter runs on its own delegates, so it takes no `device`.")
        self._interpreter = interpreter
        self._ports = interpreter.get_input_details(), interpreter.get_output_details()
        inputs, outputs = ({each["name"]: _real_type(each) for each in ports} for ports in self._ports)
        results = [Outlined(name, kind, operands=list(inputs), op="output") for name, kind in outputs.items()]
        self._channels = Channels(outline("interpreter", inputs, results, outputs), options.beside)
        self.graph = self._channels.graph

    def run(self, inputs: Sequence[Any], tap: Tap | None = None) -> Run:
        feeds = [
            _storage(port).stored(item) for port, item in zip(self._ports[0], self._channels.feeds(inputs), strict=True)
        ]
        found = engine.invoke(self._interpreter, feeds, [port["index"] for port in self._ports[1]])
        return Run(self._channels.results([_storage(port).real(found[port["index"]]) for port in self._ports[1]]))

    def remarks(self) -> list[str]:
        return [
            "An interpreter gives no inner values. To look inside, give its .tflite file.",
            *self._channels.remarks(),
        ]


def _storage(port: dict[str, Any]) -> Storage:
    scale, zero_point = port["quantization"]
    return Storage(np.dtype(port["dtype"]), scale or None, zero_point)


def _real_type(port: dict[str, Any]) -> Tensor:
    """Its sizes are those that the user has set, so no trial resizes it."""
    storage = _storage(port)
    return Tensor(np.dtype(np.float32) if storage.is_quantized else storage.dtype, tuple(map(int, port["shape"])))
