"""The graph transformers of onnxruntime.

It shows no graph between them. So it is run again and again, each time with one more of them switched on.
"""

from __future__ import annotations

import concurrent.futures
import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from jitscope.base.files import temp_folder
from jitscope.errors import ArgumentError, CannotRun
from jitscope.ir.graph import Graph, as_graph
from jitscope.outside.compilers.hooks import Notes, check_names
from jitscope.passes.history import History
from jitscope.runtimes.onnxruntime import switches
from jitscope.runtimes.onnxruntime.child import Child
from jitscope.runtimes.onnxruntime.session import Providers, absolute, is_onnx_file, require_onnxruntime, written

LOADING = "loading"
"""The name for what cannot be switched off."""
_LAYOUTS = ("NchwcTransformer", "NhwcTransformer")
"""The transformers whose layouts suit only the CPU on which they ran."""
_UNLOGGED = """
    CastChainElimination CastElimination ClipQuantRewrite ConvAddFusion ConvBNFusion ConvMulFusion DivMulFusion
    EliminateDropout EliminateIdentity EliminateSlice ExpandElimination FuseReluClip GemmSumFusion GemmTransposeFusion
    LabelEncoderFusion MatMul_BatchNormalization_Fusion NoopElimination NotWhereFusion Pad_Fusion
    PreShapeNodeElimination ReluQuantRewrite UnsqueezeElimination
    Avx2WeightS8ToU8Transformer NchwcTransformer NhwcTransformer QDQS8ToU8Transformer
"""
"""Names for `disabled_optimizers` that the log may lack: the rewrite rules, and transformers for some CPUs only."""


def providers(options: dict[str, Any]) -> Providers:
    """The option `providers`, as pairs of a name and its options."""
    given = options.get("providers") or ["CPUExecutionProvider"]
    if isinstance(given, list | tuple):
        pairs: list[Any] = [(each, {}) if isinstance(each, str) else each for each in given]
        if all(isinstance(x, tuple) and len(x) == 2 and isinstance(x[1], dict) for x in pairs):
            return [(name, dict(settings)) for name, settings in pairs]
    raise ArgumentError(f"`providers` is a list of names, or of pairs of a name and a dict, not {given!r}.")


@contextlib.contextmanager
def _child(source: Any, graph: Graph, options: dict[str, Any]) -> Iterator[Child]:
    require_onnxruntime()
    if "optimized_model_filepath" in options:
        raise ArgumentError("jit.optimize writes no file. Give its result to jit.export.")
    settings = {name: x for name, x in options.items() if name not in ("providers", "disabled_optimizers")}
    if (level := settings.pop("graph_optimization_level", None)) is not None:
        settings["graph_optimization_level"] = getattr(level, "name", level)
    with temp_folder() as folder:
        path = absolute(source) if is_onnx_file(source) else written(source, graph, Path(folder) / "model.onnx")
        with contextlib.closing(Child(path, folder, providers(options), settings)) as child:
            yield child


def onnxruntime(source: Any, graph: Graph, notes: Notes, options: dict[str, Any]) -> None:
    off = options.get("disabled_optimizers") or ()
    with _child(source, graph, options) as child, concurrent.futures.ThreadPoolExecutor(1) as worker:
        if off:
            check_names(off, {*child.call("transformers"), *_UNLOGGED.split()}, "disabled_optimizers")
        last, turns = child.call("transformed", "last", list(off))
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
                notes.add(name, path := run.result()[0] if run else last)
                Path(path).with_suffix(".data").unlink(missing_ok=True)  # the graph has a copy
        finally:
            for run in runs:
                run.cancel()


def complete(history: History, first: Graph, options: dict[str, Any]) -> None:
    """Tell a recorded history where its graphs run, and how onnxruntime makes other forms of its result."""
    history.executor, history.device = "onnxruntime", providers(options)
    history.without = functools.partial(_without, first, options)
    if options.get("graph_optimization_level") is None and any(x.pass_name in _LAYOUTS for x in history.rewrites):
        history.portable = functools.partial(
            _result, first, options | {"graph_optimization_level": "ORT_ENABLE_EXTENDED"}
        )


def _result(graph: Graph, options: dict[str, Any]) -> Graph:
    with _child(graph, graph, options) as child:
        return as_graph(child.call("transformed", "result", list(options.get("disabled_optimizers") or ()))[0])


def _without(graph: Graph, options: dict[str, Any], name: str, is_right: Callable[[Graph], bool]) -> str | None:
    """The setting that switches a transformer off, with any others that it takes to make the result right."""
    off = list(options.get("disabled_optimizers") or ())
    with _child(graph, graph, options) as child:

        def helps(names: list[str]) -> bool:
            return is_right(as_graph(child.call("transformed", f"without{next(count)}", [*off, *names])[0]))

        count = itertools.count()
        found = [name] if helps([name]) else switches.fewest(switches.acting(child, off), helps)
    return None if found is None else f"disabled_optimizers={[*off, *found]!r}"
