"""The sessions of onnxruntime for one model. Run as a script, it serves an `Engine` to its parent process.

It imports nothing of jitscope's, so that a child starts quickly.

Making a model's values outputs would undo its fusions. So the model is optimized and saved first, and the saved one
gets the outputs and runs with the optimizer off. Its weights go to a file beside it, which onnxruntime maps.
A provider that compiles its nodes, such as TensorRT, cannot save them. Then the original gets the outputs.
"""

from __future__ import annotations

import contextlib
import copy
import ctypes
import json
import os
import pickle
import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

WIDENED = "InsertedPrecisionFreeCast_"
"""Ahead of the name of a float16 value that the CPU provider holds in float32."""
_WEIGHTS_FILE = "session.optimized_model_external_initializers_file_name"
_WEIGHTS_FOLDER = "session.model_external_initializers_file_folder_path"
_NOT_NUMPYS = re.compile(r"tensor\((bfloat16|float[468][a-z]\w*|u?int[24])\)")
"""The types for which `session.run` has no NumPy dtype. It raises for most, and gives float8e4m3fn as uint8."""
_ON_CUDA = ("CUDAExecutionProvider", "TensorrtExecutionProvider")
_CANNOT_SAVE = "contains compiled nodes"
_PROVIDER_FAILED = re.compile(r": EP_FAIL :|\b(CUDA|CUDNN|CUBLAS|CUFFT|CURAND|HIP) failure")


class NoProvider(Exception):
    """A provider that was asked for is absent, or does not start."""


class BadOption(Exception):
    """`SessionOptions` has no such attribute, or does not take its value."""


class CannotCarry(Exception):
    """A value cannot be passed between NumPy and onnxruntime."""


class Engine:
    """`model` is a path or a file's bytes. A user's own `session` brings its options, and is never changed.

    `providers` are pairs of a name and its options. `settings` are attributes of `SessionOptions`, with the level of
    optimization by its name. No session here falls back to another provider.
    """

    def __init__(
        self,
        model: str | bytes,
        folder: str,
        providers: Sequence[tuple[str, dict[str, Any]]],
        settings: Mapping[str, Any],
        session: Any = None,
    ) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        self._ort, self._model, self._folder, self._providers = onnxruntime, model, Path(folder), providers
        self._settings, self._theirs = settings, copy.copy(session)  # the copy shares the native session
        if session is not None:
            self._theirs.disable_fallback()
        elif any(name in _ON_CUDA for name, _ in providers):
            onnxruntime.preload_dlls()  # it does not look by itself for the CUDA libraries that pip has installed
        self._drop_sessions()
        self._can_save = True
        self._saved: set[Path] = set()
        self._quiet = onnxruntime.RunOptions()
        self._quiet.log_severity_level = 4

    def _options(self, **settings: Any) -> Any:
        """New session options. Only the native session gives a copy of the user's."""
        if self._theirs is None:
            options = self._ort.SessionOptions()
            options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        else:
            options = self._theirs._sess.session_options
        silent = {"log_severity_level": 4, "optimized_model_filepath": "", "enable_profiling": False}
        for name, value in {**self._settings, **silent, **settings}.items():
            try:
                is_level = name == "graph_optimization_level"
                setattr(options, name, getattr(self._ort.GraphOptimizationLevel, value) if is_level else value)
            except (AttributeError, TypeError, RuntimeError):
                raise BadOption(f"{name}={value!r} is no option of an onnxruntime session.") from None
        return options

    def _options_for(self, optimized: bool, **settings: Any) -> Any:
        if not optimized:
            settings["graph_optimization_level"] = "ORT_DISABLE_ALL"
        return self._options(**settings)

    def _open(self, model: str | bytes, options: Any, disabled: Sequence[str] = ()) -> Any:
        wanted, available = [name for name, _ in self._providers], self._ort.get_available_providers()
        absent = [name for name in wanted if name not in available]
        if absent and self._theirs is None:
            hint = " Install onnxruntime-gpu in its place." if absent[0] == "CUDAExecutionProvider" else ""
            raise NoProvider(f"This onnxruntime has no {absent[0]}, only {', '.join(available)}.{hint}")
        session = self._ort.InferenceSession(
            model, options, self._providers, disabled_optimizers=list(disabled), enable_fallback=False
        )
        for name in wanted:
            if name not in session.get_providers():
                raise NoProvider(f"onnxruntime cannot start its {name}. Its libraries or its device may be missing.")
        return session

    def _session(self, optimized: bool) -> Any:
        """Only one of ours is open at a time, since each holds all the weights."""
        if optimized not in self._sessions:
            self._drop_sessions()
            self._sessions[optimized] = self._open(self._model, self._options_for(optimized))
        return self._sessions[optimized]

    def _drop_sessions(self) -> None:
        self._sessions: dict[bool, Any] = {} if self._theirs is None else {True: self._theirs}

    def close(self) -> None:
        """Drop the sessions, which map files of the folder. Windows cannot delete those."""
        self._drop_sessions()

    def forget(self) -> None:
        """Drop all that was made of the model, whose file is about to be replaced."""
        self._drop_sessions()
        self._saved.clear()

    def load(self) -> None:
        self._session(True)

    def optimizes(self) -> bool:
        return bool(self._options().graph_optimization_level != self._ort.GraphOptimizationLevel.ORT_DISABLE_ALL)

    def run(self, feeds: dict[str, Any], optimized: bool) -> list[Any]:
        return self._run(self._session(optimized), feeds)

    def run_without(self, disabled: Sequence[str], feeds: dict[str, Any]) -> list[Any]:
        self._drop_sessions()
        return self._run(self._open(self._model, self._options(), disabled), feeds)

    def run_other(self, model: bytes, feeds: dict[str, Any]) -> list[Any]:
        """The outputs of another model, with the same options."""
        return self._run(self._open(model, self._options()), feeds)

    def _run(self, session: Any, feeds: dict[str, Any], names: Sequence[str] = ()) -> list[Any]:
        """Some outputs of a session, by default all. Those in a dtype that NumPy lacks come as ml_dtypes' arrays."""
        types = {each.name: each.type for each in session.get_outputs()}
        names = list(names or (each.name for each in session.get_outputs()))
        for name in names:
            if not _can_fetch(types[name], feeds):
                limit = "beside inputs that are not arrays of numbers" if _is_tensor(types[name]) else "to Python"
                raise CannotCarry(f"onnxruntime cannot give the output {name!r}, a {types[name]}, {limit}.")
        if not any(_NOT_NUMPYS.search(types[name]) for name in names):
            given = {name: self._ort_value(name, x) if _is_ml_dtype(x) else x for name, x in feeds.items()}
            return list(session.run(names, given, self._quiet))
        given = {name: self._ort_value(name, x) for name, x in feeds.items()}
        tensors = [name for name in names if _is_tensor(types[name])]
        found = dict(zip(tensors, map(_array, session.run_with_ort_values(tensors, given, self._quiet)), strict=True))
        if others := [name for name in names if name not in found]:  # Python cannot open a sequence's OrtValue
            found.update(zip(others, session.run(others, given, self._quiet), strict=True))
        return [found[name] for name in names]

    def _ort_value(self, name: str, array: Any) -> Any:
        if isinstance(array, list):
            raise CannotCarry(f"onnxruntime cannot take the input {name!r}, a sequence of {array[0].dtype} arrays.")
        if not _is_ml_dtype(array):
            return self._ort.OrtValue.ortvalue_from_numpy(array.copy(order="C"))
        from onnx import numpy_helper

        tensor = numpy_helper.from_array(array)  # this packs the dtypes of under a byte
        value = self._ort.OrtValue.ortvalue_from_shape_and_type(array.shape, tensor.data_type)
        if array.size:
            ctypes.memmove(value.data_ptr(), tensor.raw_data, min(len(tensor.raw_data), value.tensor_size_in_bytes()))
        return value

    def _save(self, path: Path, options: Any, disabled: Sequence[str] = ()) -> None:
        """Write the model as onnxruntime runs it with these options, and its weights beside it."""
        data = path.with_suffix(".data")
        options.optimized_model_filepath = str(path)
        options.add_session_config_entry(_WEIGHTS_FILE, data.name)
        try:
            self._open(self._model, options, disabled)
        finally:
            _check_room(path, data)

    def saved(self, optimized: bool) -> str:
        """The path of the model as onnxruntime runs it."""
        path = self._folder / f"{'optimized' if optimized else 'plain'}.onnx"
        if path not in self._saved:
            self._drop_sessions()
            self._save(path, self._options_for(optimized))
            self._saved.add(path)
        return str(path)

    @contextlib.contextmanager
    def _logged_turns(self) -> Iterator[list[tuple[str, bool]]]:
        """A list that gets each turn of a transformer in the block, with whether it changed anything.

        Only the log tells that, and it goes to file descriptor 2. So this is for a child process alone.
        """
        log, turns = self._folder / "log.txt", list[tuple[str, bool]]()
        with log.open("wb") as file:
            os.dup2(file.fileno(), 2)
            yield turns
        _check_room(log)
        turns += turns_in(log.read_bytes())

    def transformed(self, stem: str, disabled: Sequence[str]) -> tuple[str, list[tuple[str, bool]]]:
        """The path of the optimized model, and the turns of the transformers."""
        path = self._folder / f"{stem}.onnx"
        with self._logged_turns() as turns:
            self._save(path, self._options(log_severity_level=1), disabled)
        return str(path), turns

    def transformers(self) -> list[str]:
        """The names of the transformers of all levels."""
        with self._logged_turns() as turns:
            self._open(self._model, self._options(log_severity_level=1, graph_optimization_level="ORT_ENABLE_ALL"))
        return [name for name, _ in turns]

    def _proto(self, optimized: bool) -> Any:
        import onnx

        return onnx.load(self.saved(optimized), load_external_data=False)

    def _saved_or_original(self, optimized: bool) -> Any:
        import onnx

        try:
            if self._can_save:
                return self._proto(optimized)
        except Exception as error:
            if _CANNOT_SAVE not in str(error):
                raise
            self._can_save = False
        if isinstance(self._model, bytes):
            return onnx.load_from_string(self._model)
        return onnx.load(self._model, load_external_data=False)

    def _probe_original(self, proto: Any, optimized: bool) -> Any:
        self._drop_sessions()
        options = self._options_for(optimized)
        if isinstance(self._model, str) and not weights_folder(options):
            options.add_session_config_entry(_WEIGHTS_FOLDER, os.path.dirname(os.path.abspath(self._model)))
        return self._open(proto.SerializeToString(), options)

    def _probe(self, proto: Any, **settings: Any) -> Any:
        self._drop_sessions()
        (path := self._folder / "probe.onnx").write_bytes(proto.SerializeToString())
        options = self._options_for(False, enable_cpu_mem_arena=False, **settings)
        if weights_folder(options):
            options.add_session_config_entry(_WEIGHTS_FOLDER, str(self._folder))
        return self._open(str(path), options)

    def values(
        self, feeds: dict[str, Any], names: Sequence[str], optimized: bool, with_outputs: bool
    ) -> tuple[dict[str, Any], list[str]]:
        """Those of some values that are left in the model, and the names of the widened ones."""
        proto = self._saved_or_original(optimized)
        if not with_outputs:  # the run can end at the last of them
            asked = {*names, *(WIDENED + name for name in names)}
            ends = [at + 1 for at, node in enumerate(proto.graph.node) if not asked.isdisjoint(node.output)]
            if not ends:
                return {}, []
            del proto.graph.node[ends[-1] :], proto.graph.output[:]
        made = {name for node in proto.graph.node for name in node.output}
        fetched = {name: name for name in names if name in made}
        widened = {name: WIDENED + name for name in names if WIDENED + name in made}
        outputs = [each.name for each in proto.graph.output]
        fetched |= widened | {name: name for name in outputs}
        for name in set(fetched.values()).difference(outputs):
            proto.graph.output.add(name=name)
        session = self._probe(proto) if self._can_save else self._probe_original(proto, optimized)
        lost = {each.name for each in session.get_outputs() if not _can_fetch(each.type, feeds)}.difference(outputs)
        fetched = {name: held_as for name, held_as in fetched.items() if held_as not in lost}
        results = self._run(session, feeds, list(fetched.values()))
        return dict(zip(fetched, results, strict=True)), list(widened)

    def timings(self, feeds: dict[str, Any]) -> list[tuple[list[str], float, int]]:
        """For each kernel of a second run: the values that it makes in the optimized model, its time and their size."""
        proto = self._proto(True)
        for at, node in enumerate(proto.graph.node):
            node.name = f"node{at}"  # the profile knows a node by its name alone
        session = self._probe(proto, enable_profiling=True, profile_file_prefix=str(self._folder / "profile"))
        for _ in range(2):
            self._run(session, feeds)
        _check_room(profile := Path(session.end_profiling()))
        events = json.loads(profile.read_bytes())
        start = max(event["ts"] for event in events if event["name"] == "model_run")
        made = {f"{node.name}_kernel_time": list(node.output) for node in proto.graph.node}
        kernels = sorted((x for x in events if x["name"] in made and x["ts"] >= start), key=lambda x: x["ts"])
        return [(made[x["name"]], x["dur"] / 1e6, int(x["args"].get("output_size", 0))) for x in kernels]


def weights_folder(options: Any) -> str:
    """The folder in which session options say that external data lies, or "" if it lies beside the model."""
    try:
        return str(options.get_session_config_entry(_WEIGHTS_FOLDER))
    except RuntimeError:
        return ""


def turns_in(log: bytes) -> list[tuple[str, bool]]:
    """Each turn of a transformer in a log. On Windows the log is UTF-16, which for these lines is ASCII with zeros."""
    text = log.replace(b"\0", b"").decode("ascii", "replace")
    return [(name, changed == "1") for name, changed in re.findall(r"GraphTransformer (\S+) modified: ([01])", text)]


def _check_room(*paths: Path) -> None:
    """Raise the `OSError` that has cut one of these files short. onnxruntime does not name it, or does not notice."""
    for path in paths:
        existed = path.exists()
        with path.open("ab") as file:
            size = file.tell()
            file.write(bytes(4096))
            file.flush()
            file.truncate(size)
        if not existed:
            path.unlink()


def _is_tensor(kind: str) -> bool:
    return kind.startswith("tensor(")


def _is_ml_dtype(item: Any) -> bool:
    """Whether an input is an array in a dtype that NumPy itself lacks, or a list of those."""
    if isinstance(item, list):
        return any(map(_is_ml_dtype, item))
    return hasattr(item, "dtype") and item.dtype.type.__module__ == "ml_dtypes"


def _can_fetch(kind: str, feeds: dict[str, Any]) -> bool:
    """A dtype that NumPy lacks comes as an OrtValue. All inputs must then be OrtValues, which hold only numbers."""
    if not _NOT_NUMPYS.search(kind):
        return True
    return _is_tensor(kind) and all(hasattr(x, "dtype") and x.dtype.kind not in "OSUT" for x in feeds.values())


def _array(value: Any) -> Any:
    """A copy of the tensor in an OrtValue."""
    if not _NOT_NUMPYS.search(value.data_type()):
        return value.numpy().copy()
    from onnx import TensorProto, numpy_helper

    size = value.tensor_size_in_bytes()
    content = ctypes.string_at(value.data_ptr(), size) if size else b""
    return numpy_helper.to_array(
        TensorProto(data_type=value.element_type(), dims=value.shape(), raw_data=content)
    ).copy()


def answer(engine: Engine, method: str, arguments: Sequence[Any]) -> tuple[str, Any]:
    """Call a method. Gives "ok" and its result, or else the kind of its error and the error's text."""
    try:
        return "ok", getattr(engine, method)(*arguments)
    except (NoProvider, BadOption, CannotCarry) as error:
        return type(error).__name__, str(error)
    except OSError as error:
        return "OSError", error.strerror or str(error)
    except MemoryError:
        return "failed", "Failed to allocate memory."
    except Exception as error:
        is_provider = type(error).__name__ == "EPFail" or _PROVIDER_FAILED.search(str(error))
        return "EPFail" if is_provider else "failed", str(error)


def serve() -> None:
    """Give the pickled `answer` to each pickled call on stdin."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    engine = Engine(*pickle.load(sys.stdin.buffer))
    with contextlib.suppress(EOFError):
        while True:
            pickle.dump(answer(engine, *pickle.load(sys.stdin.buffer)), answers, pickle.HIGHEST_PROTOCOL)
            answers.flush()


if __name__ == "__main__":
    serve()
