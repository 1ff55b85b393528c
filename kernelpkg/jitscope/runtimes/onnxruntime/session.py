"""A model in onnxruntime. It runs in a child process, unless the user brings a session of their own."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jitscope.analysis.constancy import constant_nodes, shape_nodes
from jitscope.base.dtypes import float_info, is_float
from jitscope.base.files import temp_folder, writing_temp_files
from jitscope.diffing.diff import Diff
from jitscope.errors import ArgumentError, CannotRun, Trouble, how_to_install
from jitscope.importers.formats import Format, binary_format, is_session, model_of
from jitscope.ir.graph import SOURCE_OPS, Graph, Node, as_graph
from jitscope.numerics.error import relative_error
from jitscope.numerics.rounding import BFLOAT16, FLOAT16, TF32, coarsest
from jitscope.numerics.rounding import Format as FloatFormat
from jitscope.runtime.leeway import fitting
from jitscope.runtimes.child import Crashed, batches
from jitscope.runtimes.onnxruntime import saturation, switches
from jitscope.runtimes.onnxruntime.child import Child, result_of
from jitscope.runtimes.onnxruntime.engine import Engine, answer, weights_folder
from jitscope.runtimes.onnxruntime.protos import save_copy
from jitscope.runtimes.session import Control, Options, Run, RunFailed, Session, Tap, Timing

_SAME = 3e-5  # the error within which two runs count as one
_NO_MEMORY = re.compile(r"bad[_ ]alloc|Failed to allocate memory")

Providers = list[tuple[str, dict[str, Any]]]


def require_onnxruntime() -> None:
    if importlib.util.find_spec("onnxruntime") is None:
        raise CannotRun(f"That needs onnxruntime. {how_to_install('ort')}")


class OnnxSession(Session):
    name = "onnxruntime"

    def __init__(self, source: Any, options: Options) -> None:
        """The `device` is the name of one, or the providers themselves."""
        require_onnxruntime()
        if is_session(source) and options.device is not None:
            raise ArgumentError("A session runs on its own providers, so it takes no `device`.")
        device = options.device or "cpu"
        self._providers = _providers(device) if isinstance(device, str) else device
        self._folder = temp_folder()
        self._engine: Child | Engine | None = None
        self._is_loaded = False
        self._widened: set[str] = set()
        self._known: dict[bool, tuple[dict[str, Any], list[Any]]] = {}  # a run, with the optimizer and without
        try:
            self._start(source, {} if options.optimizes else {"graph_optimization_level": "ORT_DISABLE_ALL"})
            self.graph = fitting(self.graph, options.inputs)
        except BaseException:
            self.close()
            raise

    def _start(self, source: Any, settings: dict[str, Any]) -> None:
        folder = self._folder.name
        if is_session(source):
            self._model = model = model_of(source)
            if not model:
                raise ArgumentError("This session no longer knows its model. Make it from a path or from bytes.")
            options = source.get_provider_options()
            self._providers = [(name, options.get(name, {})) for name in source.get_providers()]
            self._engine = Engine(model, folder, self._providers, settings, source)
            self.graph = session_graph(source)
        elif is_onnx_file(source):
            self._model = absolute(source)
            self._engine = Child(self._model, folder, self._providers, settings)
            self.graph = as_graph(source)
        else:
            self.graph = as_graph(source)
            self._model = written(source, self.graph, Path(folder) / "model.onnx")
            self._engine = Child(self._model, folder, self._providers, settings)

    def switch_to(self, graph: Graph) -> None:
        """Go on with another graph in the same process, which saves starting one. It must have begun with a graph."""
        self._call("forget")
        written(graph, graph, Path(self._folder.name) / "model.onnx")
        self.graph, self._is_loaded, self._known, self._widened = graph, False, {}, set()
        vars(self).pop("_saturation", None)

    def _call(self, method: str, *arguments: Any) -> Any:
        """A crash is a run that failed only if a new process has the same one. Any other is trouble."""
        engine = self._engine
        assert engine is not None
        if not isinstance(engine, Child):
            return result_of(*answer(engine, method, arguments))
        try:
            return engine.call(method, *arguments)
        except Crashed as first:
            if first.is_fault and self._is_loaded:
                try:
                    engine.call(method, *arguments)
                except Crashed as second:
                    if second.args == first.args:
                        raise RunFailed(str(first)) from None
                except RunFailed:
                    pass
            raise Trouble(f"While it ran {self.graph.name}, {first}") from None

    def _feeds(self, inputs: Sequence[Any]) -> dict[str, Any]:
        given = zip(self.graph.inputs, inputs, strict=True)
        return {
            x.name: item if isinstance(item, list | dict) else np.asarray(item) for x, item in given if item is not None
        }

    def _load(self) -> None:
        try:
            self._call("load")
        except RunFailed as error:
            raise CannotRun(f"onnxruntime cannot load {self.graph.name}: {error}") from None

    def run(self, inputs: Sequence[Any], tap: Tap | None = None) -> Run:
        outputs = self._plain(inputs)
        return Run(outputs if tap is None else self._tapped(self._feeds(inputs), tap, outputs))

    def _plain(self, inputs: Sequence[Any]) -> list[Any]:
        """A crash or a lack of memory on the first inputs is trouble. Later ones may be extreme enough to cause it."""
        if self._is_loaded:
            return self._outputs(self._feeds(inputs), True)
        self._load()
        try:
            return self._outputs(self._feeds(inputs), True)
        except RunFailed as error:
            if _NO_MEMORY.search(str(error)):
                raise Trouble(f"onnxruntime ran out of memory on {self.graph.name}: {error}") from None
            raise
        finally:
            self._is_loaded = True

    def _outputs(self, feeds: dict[str, Any], optimized: bool) -> list[Any]:
        """Those of the first inputs are asked for again, when their session may have made room for another."""
        known, outputs = self._known.get(optimized, ({}, []))
        if not known or known.keys() != feeds.keys() or any(known[name] is not feeds[name] for name in feeds):
            outputs = self._call("run", feeds, optimized)
            self._known.setdefault(optimized, (feeds, outputs))
        return outputs

    def controls(self) -> list[Control]:
        if not self._call("optimizes"):
            return []
        return [
            Control(
                "its optimizations off", "its optimizer", lambda x: self._outputs(self._feeds(x), False), self._finer
            )
        ]

    def _finer(self) -> list[Control]:
        """Only a child process can read the names of the transformers from the log."""
        with temp_folder() as folder, contextlib.closing(Child(self._model, folder, self._providers, {})) as child:
            try:
                names = switches.acting(child)
            except (RunFailed, Trouble):
                return []

        def run(off: list[str], inputs: Sequence[Any]) -> list[Any]:
            return self._call("run_without", off, self._feeds(inputs))

        return [switches.control(names, run)] if names else []

    def _tapped(self, feeds: dict[str, Any], tap: Tap, outputs: list[Any]) -> list[Any]:
        """The run without the optimizer has all values, so it serves wherever it gives the same outputs."""
        names, (first, *others) = [value.name for value in self.graph.outputs], batches(tap.wanted)
        with contextlib.suppress(RunFailed):
            for optimized in (False, True):
                found, in_float32 = self._call("values", feeds, first, optimized, True)
                tapped = [found[name] for name in names]
                self._known.setdefault(optimized, (feeds, tapped))
                if all(map(_are_same, tapped, outputs)):
                    self._hand_over(found, in_float32, tap)
                    for batch in others:
                        found, in_float32 = self._call("values", feeds, batch, optimized, False)
                        self._hand_over(found, in_float32, tap)
                    return tapped
                del found
            self.is_stale = isinstance(self._engine, Engine)
        return outputs

    def _hand_over(self, found: dict[str, Any], in_float32: list[str], tap: Tap) -> None:
        self._widened.update(in_float32)
        for name in [each for each in found if each in tap.wanted]:
            tap.hear(name, found.pop(name))

    def precision(self) -> FloatFormat | None:
        """Providers for accelerators trade digits for speed, some of them by default."""
        found = []
        for name, options in self._providers:
            is_on = {key: str(value).lower() in ("1", "true") for key, value in options.items()}
            if name in ("CUDAExecutionProvider", "TensorrtExecutionProvider") and is_on.get("use_tf32", True):
                found.append(TF32)
            if is_on.get("trt_fp16_enable") or name == "CoreMLExecutionProvider":
                found.append(FLOAT16)
            if is_on.get("trt_bf16_enable"):
                found.append(BFLOAT16)
        return coarsest(found)

    def remarks(self) -> list[str]:
        stale = "The session gives other results than a new one of its model does: its file may have changed since."
        return [stale, *self._saturation] if self.is_stale else list(self._saturation)

    @functools.cached_property
    def _saturation(self) -> list[str]:
        with contextlib.suppress(RunFailed):
            if len(self._providers) == 1:  # the CPU's alone
                return saturation.remarks(self.graph, functools.partial(self._call, "run_other"))
        return []

    def widened(self) -> int:
        return len(self._widened)

    def timings(self, inputs: Sequence[Any]) -> list[Timing]:
        self.run(inputs)
        kernels = self._call("timings", self._feeds(inputs))
        diff = Diff(self.graph, as_graph(self._call("saved", True)))
        sources = _Sources(diff)
        return [Timing([x.name for x in sources.of(made)], seconds, nbytes) for made, seconds, nbytes in kernels]

    def close(self) -> None:
        if self._engine is not None:
            self._engine.close()
        self._engine = None
        self._folder.cleanup()


class _Sources:
    """Finds the nodes of a model that a node of its optimized form came from."""

    def __init__(self, diff: Diff) -> None:
        self._diff = diff
        self._made = {value.name: node for node in diff.after.body for value in node.outputs}
        self._old = {new: old for old, new in diff.values.items()}
        self._idle = constant_nodes(diff.before.nodes())
        self._shapes = shape_nodes(diff.before.nodes())

    def of(self, made: Sequence[str]) -> list[Node]:
        """Those between its operands and its results. A node that only prepares or reorders counts with a neighbour."""
        nearby = [self._made[name] for name in made[:1] if name in self._made]
        for node in nearby:
            if found := self._between(node):
                return found
            neighbours = (*(user for x in node.outputs for user in x.users()), *(x.node for x in node.inputs))
            nearby += [x for x in neighbours if x and x.op not in (*SOURCE_OPS, "return") and x not in nearby]
        return []

    def _between(self, node: Node) -> list[Node]:
        found = [
            x.node for value in node.outputs if (x := self._old.get(value)) and x.node and x.node not in self._idle
        ]
        for old in found:
            for value in old.inputs:
                is_inner = value not in self._diff.values and value.node is not None
                if is_inner and value.node not in self._shapes and value.node not in found:
                    found.append(value.node)  # type: ignore[arg-type]
        if not found and (change := self._diff.change_of(node)) is not None:
            found = [old for old in change.before[::-1] if old not in self._shapes]
        return found[::-1]


def _providers(device: str) -> Providers:
    kind, _, number = device.partition(":")
    if kind not in ("cpu", "cuda"):
        raise ArgumentError(f'onnxruntime runs on "cpu" or "cuda", not on {device!r}.')
    on_card = [("CUDAExecutionProvider", {"device_id": int(number or 0)})] if kind == "cuda" else []
    return [*on_card, ("CPUExecutionProvider", {})]


def is_onnx_file(source: Any) -> bool:
    if not isinstance(source, str | os.PathLike) or not os.path.isfile(path := os.path.expanduser(source)):
        return False
    with contextlib.suppress(OSError), open(path, "rb") as file:
        return binary_format(file, os.fspath(source)) is Format.ONNX
    return False


def session_graph(session: Any) -> Graph:
    """The graph of a session, whose options may name another folder for its weights."""
    import onnx

    from jitscope.importers.onnx.convert import convert

    model, folder = model_of(session), weights_folder(session.get_session_options())
    if not folder:
        return as_graph(model)
    proto = onnx.load_from_string(model) if isinstance(model, bytes) else onnx.load(model, load_external_data=False)
    return convert(proto, "The model", Path(folder, "model.onnx"), strict=True)


def absolute(path: str | os.PathLike[str]) -> str:
    """The path of a model for onnxruntime. A link stays one: in a hub's cache, the weights lie beside the link."""
    return str(Path(path).expanduser().absolute())


def written(source: Any, graph: Graph, path: Path) -> str:
    import onnx

    from jitscope.exporters.onnx.model import NotOnnx, save_onnx

    try:
        with writing_temp_files():
            if isinstance(source, onnx.ModelProto):
                save_copy(source, path)
            else:
                save_onnx(graph, path)
    except NotOnnx as error:
        raise ArgumentError(f"onnxruntime runs only ONNX models, and {graph.name} is none. {error}") from error
    return str(path)


def _are_same(one: Any, other: Any) -> bool:
    if not isinstance(one, np.ndarray) or not isinstance(other, np.ndarray):
        return True
    if one.shape != other.shape or not is_float(one.dtype):
        return np.array_equal(one, other)
    return relative_error(other, one) <= max(_SAME, float(float_info(one.dtype).eps))
