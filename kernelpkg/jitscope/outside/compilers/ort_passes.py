"""The graph transformers of onnxruntime.

It shows no graph between them. So it is run again and again, each time with one more of them switched on.
"""

from __future__ import annotations

import concurrent.futures
import contextlib
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from jitscope.errors import ArgumentError, CannotRun
from jitscope.ir.graph import Graph, as_graph
from jitscope.outside.compilers.hooks import Notes
from jitscope.outside.ort_runtime import Child, is_onnx_file, require_onnxruntime, written

LOADING = "loading"
"""The name for what cannot be switched off."""


@contextlib.contextmanager
def _child(source: Any, graph: Graph, options: dict[str, Any]) -> Iterator[Child]:
    require_onnxruntime()
    settings = {name: x for name, x in options.items() if name not in ("providers", "disabled_optimizers")}
    if (level := settings.get("graph_optimization_level")) is not None:
        settings["graph_optimization_level"] = getattr(level, "name", level)
    with tempfile.TemporaryDirectory(prefix="jitscope-") as folder:
        path = (
            str(Path(source).expanduser().resolve())
            if is_onnx_file(source)
            else written(source, graph, Path(folder) / "model.onnx")
        )
        with contextlib.closing(Child(path, folder, options.get("providers", ["CPUExecutionProvider"]))) as child:
            try:
                child.call("configure", settings)
            except RuntimeError as error:
                raise ArgumentError(f"These are no options of an onnxruntime session: {error}") from None
            yield child


def onnxruntime(source: Any, graph: Graph, notes: Notes, options: dict[str, Any]) -> None:
    off = list(options.get("disabled_optimizers") or ())
    with _child(source, graph, options) as child, concurrent.futures.ThreadPoolExecutor(1) as worker:
        last, turns = child.call("transformed", "last", off)
        if not turns and options.get("graph_optimization_level") is None:
            raise CannotRun(
                "jitscope reads the names of onnxruntime's passes from its log, and this version gives none."
            )
        fired = list(dict.fromkeys(name for name, changed in turns if changed))
        stages = ([name for name, _ in turns if name not in fired[:count]] for count in range(len(fired)))
        runs = [worker.submit(child.call, "transformed", str(at), [*off, *x]) for at, x in enumerate(stages)]
        try:
            for name, run in zip((LOADING, *fired), (*runs, None), strict=True):
                notes.running = name
                notes.add(name, run.result()[0] if run else last)
        finally:
            for run in runs:
                run.cancel()


def without(graph: Graph, options: dict[str, Any], name: str) -> tuple[str, Graph]:
    """The setting that switches a transformer off, and the model that onnxruntime then makes."""
    off: Sequence[str] = [*(options.get("disabled_optimizers") or ()), name]
    with _child(graph, graph, options) as child:
        return f"disabled_optimizers={off!r}", as_graph(child.call("transformed", "without", off)[0])
