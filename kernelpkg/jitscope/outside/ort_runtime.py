"""onnxruntime as a `Runtime`. It runs in a child process, unless the user brings a session of their own."""

from __future__ import annotations

import contextlib
import functools
import importlib.util
import os
import pickle
import re
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jitscope.analysis.constancy import constant_nodes, shape_nodes
from jitscope.base.dtypes import float_info, is_float, widened
from jitscope.base.files import temp_folder, temp_trouble, writing_temp_files
from jitscope.diffing.diff import Diff
from jitscope.errors import ArgumentError, CannotRun, DeviceError, Trouble, how_to_install
from jitscope.importers.formats import Format, binary_format, is_session, model_of
from jitscope.ir.graph import SOURCE_OPS, Graph, Node, as_graph
from jitscope.outside import ort_engine, saturation
from jitscope.outside.onnx_protos import save_copy
from jitscope.outside.runtime import RunFailed, Runtime, Timing

_SAME = 1e-4  # the share of their size within which two runs count as one
_FAULTS = ("SIGSEGV", "SIGFPE", "SIGBUS", "SIGILL", "SIGABRT")
_NO_MEMORY = re.compile(r"bad[_ ]alloc|Failed to allocate memory")

Providers = list[tuple[str, dict[str, Any]]]


def require_onnxruntime() -> None:
    if importlib.util.find_spec("onnxruntime") is None:
        raise CannotRun(f"That needs onnxruntime. {how_to_install('ort')}")


class Crashed(Trouble):
    """The child process has died. `is_fault` says that its own code failed, and that it was not ended from outside."""

    is_fault = False


def _crash(status: int) -> Crashed:
    names = {-each.value: each.name for each in signal.Signals}
    how = names.get(status, f"the status {status}")
    is_fault = how in _FAULTS or status >= 0xC0000000  # Windows' codes for exceptions
    hint = " The system does that when memory runs out." if how == "SIGKILL" else ""
    error = Crashed(
        f"onnxruntime crashed with {how}." if is_fault else f"onnxruntime's process ended with {how}.{hint}"
    )
    error.is_fault = is_fault
    return error


def _result(kind: str, answer: Any) -> Any:
    """The result in an engine's answer, or else its error. Only a `RunFailed` says something about the model."""
    if kind == "ok":
        return answer
    node = re.search(r"Name:'([^']*)'", answer)
    message = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ : |/\S+:\d+ .*?\) (?=\S)", "", answer)
    message = message.rpartition("Status Message: ")[2].strip()
    if kind == "failed":
        raise RunFailed(message, node[1] if node else "")
    if kind == "OSError":
        raise temp_trouble(answer)
    if kind == "EPFail":
        raise Trouble(f"A provider of onnxruntime failed: {message}")
    raise {"NoProvider": DeviceError, "BadOption": ArgumentError, "CannotCarry": Trouble}[kind](answer)


class Child:
    """An `Engine` in a process of its own, which starts at once and again after a crash."""

    def __init__(self, *arguments: Any) -> None:
        self._arguments = arguments
        self._process: subprocess.Popen[bytes] | None = self._start()

    def _start(self) -> subprocess.Popen[bytes]:
        paths = os.pathsep.join(filter(None, sys.path))
        try:
            process = subprocess.Popen(
                [sys.executable, "-P", ort_engine.__file__],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": paths},
            )
        except OSError as error:
            raise Trouble(f"Cannot start a process for onnxruntime: {error.strerror}.") from error
        assert process.stdin is not None
        with contextlib.suppress(OSError):  # it has died already, which the first call reports
            pickle.dump(self._arguments, process.stdin)
            process.stdin.flush()
        return process

    def call(self, method: str, *arguments: Any) -> Any:
        process = self._process = self._process or self._start()
        assert process.stdin is not None and process.stdout is not None
        try:
            pickle.dump((method, arguments), process.stdin, pickle.HIGHEST_PROTOCOL)
            process.stdin.flush()
            kind, answer = pickle.load(process.stdout)
        except (EOFError, OSError, pickle.UnpicklingError):  # on Windows a broken pipe is a plain OSError
            status = process.wait()
            self.close()
            raise _crash(status) from None
        except BaseException:  # an interrupt leaves half an answer in the pipe
            self.close()
            raise
        return _result(kind, answer)

    def close(self) -> None:
        if (process := self._process) is not None:
            self._process = None
            with contextlib.suppress(OSError), process:
                process.kill()


class OnnxRuntime(Runtime):
    name = "onnxruntime"

    def __init__(self, source: Any, device: str | Providers = "cpu", *, optimizes: bool = True) -> None:
        """`device` is the name of one, or the providers themselves."""
        require_onnxruntime()
        self._providers = _providers(device) if isinstance(device, str) else device
        self._folder = temp_folder()
        self._engine: Child | ort_engine.Engine | None = None
        self._is_loaded = False
        self._widened: frozenset[str] = frozenset()
        self._known: dict[bool, tuple[dict[str, Any], list[Any]]] = {}  # a run, with the optimizer and without
        try:
            self._start(source, {} if optimizes else {"graph_optimization_level": "ORT_DISABLE_ALL"})
        except BaseException:
            self.close()
            raise

    def _start(self, source: Any, settings: dict[str, Any]) -> None:
        folder = self._folder.name
        if is_session(source):
            model = model_of(source)
            if not model:
                raise ArgumentError("This session no longer knows its model. Make it from a path or from bytes.")
            options = source.get_provider_options()
            self._providers = [(name, options.get(name, {})) for name in source.get_providers()]
            self._engine = ort_engine.Engine(model, folder, self._providers, settings, source)
            self.graph = session_graph(source)
        elif is_onnx_file(source):
            self._engine = Child(absolute(source), folder, self._providers, settings)
            self.graph = as_graph(source)
        else:
            self.graph = as_graph(source)
            path = written(source, self.graph, Path(folder) / "model.onnx")
            self._engine = Child(path, folder, self._providers, settings)

    def _call(self, method: str, *arguments: Any) -> Any:
        """A crash is a run that failed only if a new process has the same one. Any other is trouble."""
        engine = self._engine
        assert engine is not None
        if not isinstance(engine, Child):
            return _result(*ort_engine.answer(engine, method, arguments))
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

    def run(self, inputs: Sequence[Any]) -> list[Any]:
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

    def unoptimized(self, inputs: Sequence[Any]) -> list[Any] | None:
        with contextlib.suppress(RunFailed):
            if self._call("optimizes"):
                return self._outputs(self._feeds(inputs), False)
        return None

    def values(self, inputs: Sequence[Any], names: Sequence[str]) -> Mapping[str, Any] | None:
        """The run without the optimizer has all values, so it serves wherever it gives the same outputs."""
        feeds = self._feeds(inputs)
        with contextlib.suppress(RunFailed):
            outputs = self._outputs(feeds, True)
            for optimized in (False, True):
                found, in_float32 = self._call("values", feeds, names, optimized)
                self._known.setdefault(optimized, (feeds, [found[value.name] for value in self.graph.outputs]))
                if all(_are_same(found[x.name], item) for x, item in zip(self.graph.outputs, outputs, strict=True)):
                    self._widened = frozenset(in_float32)
                    return dict(found)
            self.is_stale = isinstance(self._engine, ort_engine.Engine)
        return None

    def remarks(self) -> list[str]:
        stale = "The session gives other results than a new one of its model does: its file may have changed since."
        return [stale] * self.is_stale + self._saturation

    @functools.cached_property
    def _saturation(self) -> list[str]:
        with contextlib.suppress(RunFailed):
            if len(self._providers) == 1:  # the CPU's alone
                return saturation.remarks(self.graph, functools.partial(self._call, "run_other"))
        return []

    def widened(self) -> frozenset[str]:
        return self._widened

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

    model, folder = model_of(session), ort_engine.weights_folder(session.get_session_options())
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
    share = max(_SAME, float(float_info(one.dtype).eps))
    one, other = widened(one), widened(other)
    size = float(np.abs(other[np.isfinite(other)]).mean(dtype=np.float64)) if np.isfinite(other).any() else 0.0
    return np.allclose(one, other, rtol=share, atol=share * size, equal_nan=True)
