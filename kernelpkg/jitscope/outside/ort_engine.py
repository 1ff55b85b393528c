"""The sessions of onnxruntime for one model. Run as a script, it serves an `Engine` to its parent process.

It imports nothing of jitscope's, so that a child starts quickly.

Making a model's values outputs would undo its fusions. So the model is optimized and saved first, and the saved one
gets the outputs and runs with the optimizer off. Its weights go to a file beside it, which onnxruntime maps.
"""

from __future__ import annotations

import contextlib
import json
import os
import pickle
import re
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

WIDENED = "InsertedPrecisionFreeCast_"
"""Ahead of the name of a float16 value that the CPU provider holds in float32."""
_WEIGHTS_FILE = "session.optimized_model_external_initializers_file_name"


class Engine:
    """`model` is a path or a file's bytes. A user's own `session` brings its options and providers."""

    def __init__(self, model: str | bytes, folder: str, providers: Sequence[Any], session: Any = None) -> None:
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        import onnxruntime

        self._ort, self._model, self._folder, self._providers = onnxruntime, model, Path(folder), providers
        self._off = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        self._theirs, self._sessions = session, {True: session} if session else {}
        self._options = session.get_session_options() if session else onnxruntime.SessionOptions()
        self._quiet = onnxruntime.RunOptions()
        self._quiet.log_severity_level = 4
        if session is None:
            self._options.add_session_config_entry("session.intra_op.allow_spinning", "0")

    @contextlib.contextmanager
    def _set(self, **settings: Any) -> Iterator[None]:
        """The options may be the user's own, which cannot be copied."""
        settings = {"log_severity_level": 4, "optimized_model_filepath": "", "enable_profiling": False} | settings
        before = {name: getattr(self._options, name) for name in settings}
        try:
            for name, value in settings.items():
                setattr(self._options, name, value)
            yield
        finally:
            for name, value in before.items():
                setattr(self._options, name, value)

    def _open(self, model: str | bytes, *, optimized: bool, **settings: Any) -> Any:
        if not optimized:
            settings["graph_optimization_level"] = self._off
        with self._set(**settings):
            return self._ort.InferenceSession(model, self._options, providers=self._providers)

    def _session(self, optimized: bool) -> Any:
        """Only one of ours is open at a time, since each holds all the weights."""
        if optimized not in self._sessions:
            self._drop_sessions()
            self._sessions[optimized] = self._open(self._model, optimized=optimized)
        return self._sessions[optimized]

    def _drop_sessions(self) -> None:
        self._sessions = {True: self._theirs} if self._theirs else {}

    def load(self) -> list[str]:
        return list(self._session(True).get_providers())

    def optimizes(self) -> bool:
        return bool(self._options.graph_optimization_level != self._off)

    def run(self, feeds: dict[str, Any], optimized: bool) -> list[Any]:
        return list(self._session(optimized).run(None, feeds, self._quiet))

    def run_other(self, model: bytes, feeds: dict[str, Any]) -> list[Any]:
        """The outputs of another model, with the same options."""
        return list(self._open(model, optimized=True).run(None, feeds, self._quiet))

    def saved(self, optimized: bool) -> str:
        """The path of the model as onnxruntime runs it."""
        path = self._folder / f"{'optimized' if optimized else 'plain'}.onnx"
        if not path.exists():
            self._drop_sessions()
            if self._theirs is None:
                self._options.add_session_config_entry(_WEIGHTS_FILE, f"{path.stem}.data")
            self._open(self._model, optimized=optimized, optimized_model_filepath=str(path))
        return str(path)

    def configure(self, settings: dict[str, Any]) -> None:
        """Set attributes of the session options. The level of optimization goes by its name."""
        for name, value in settings.items():
            is_level = name == "graph_optimization_level"
            setattr(self._options, name, getattr(self._ort.GraphOptimizationLevel, value) if is_level else value)

    def transformed(self, stem: str, disabled: Sequence[str]) -> tuple[str, list[tuple[str, bool]]]:
        """The path of the optimized model, and each turn of a transformer with whether it changed anything.

        Only the log tells that, and it goes to file descriptor 2. So this is for a child process alone.
        """
        path, log = self._folder / f"{stem}.onnx", self._folder / "log.txt"
        self._options.add_session_config_entry(_WEIGHTS_FILE, f"{stem}.data")
        with log.open("wb") as file, self._set(log_severity_level=1, optimized_model_filepath=str(path)):
            os.dup2(file.fileno(), 2)
            self._ort.InferenceSession(self._model, self._options, self._providers, disabled_optimizers=disabled)
        turns = re.findall(r"GraphTransformer (\S+) modified: ([01])", log.read_text("utf-8", "replace"))
        return str(path), [(name, changed == "1") for name, changed in turns]

    def _proto(self, optimized: bool) -> Any:
        import onnx

        return onnx.load(self.saved(optimized), load_external_data=False)

    def _probe(self, proto: Any, **settings: Any) -> Any:
        (path := self._folder / "probe.onnx").write_bytes(proto.SerializeToString())
        self._drop_sessions()
        return self._open(str(path), optimized=False, **settings)

    def values(self, feeds: dict[str, Any], names: Sequence[str], optimized: bool) -> tuple[dict[str, Any], list[str]]:
        """Those of some values that are left in the model, and the names of the widened ones."""
        proto = self._proto(optimized)
        made = {name for node in proto.graph.node for name in node.output}
        fetched = {name: name for name in names if name in made}
        widened = {name: WIDENED + name for name in names if WIDENED + name in made}
        outputs = [each.name for each in proto.graph.output]
        fetched |= widened | {name: name for name in outputs}
        for name in set(fetched.values()).difference(outputs):
            proto.graph.output.add(name=name)
        results = self._probe(proto).run(list(fetched.values()), feeds, self._quiet)
        return dict(zip(fetched, results, strict=True)), list(widened)

    def timings(self, feeds: dict[str, Any]) -> list[tuple[list[str], float, int]]:
        """For each kernel of a second run: the values that it makes in the optimized model, its time and their size."""
        proto = self._proto(True)
        for at, node in enumerate(proto.graph.node):
            node.name = f"node{at}"  # the profile knows a node by its name alone
        session = self._probe(proto, enable_profiling=True, profile_file_prefix=str(self._folder / "profile"))
        for _ in range(2):
            session.run(None, feeds, self._quiet)
        events = json.loads(Path(session.end_profiling()).read_bytes())
        start = max(event["ts"] for event in events if event["name"] == "model_run")
        made = {f"{node.name}_kernel_time": list(node.output) for node in proto.graph.node}
        kernels = sorted((x for x in events if x["name"] in made and x["ts"] >= start), key=lambda x: x["ts"])
        return [(made[x["name"]], x["dur"] / 1e6, int(x["args"].get("output_size", 0))) for x in kernels]


def serve() -> None:
    """Answer each pickled call on stdin with whether it worked, and its result or its error's text."""
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)
    engine = Engine(*pickle.load(sys.stdin.buffer))
    with contextlib.suppress(EOFError):
        while True:
            method, arguments = pickle.load(sys.stdin.buffer)
            try:
                answer = True, getattr(engine, method)(*arguments)
            except Exception as error:
                answer = False, str(error)
            pickle.dump(answer, answers, pickle.HIGHEST_PROTOCOL)
            answers.flush()
            del answer


if __name__ == "__main__":
    serve()
