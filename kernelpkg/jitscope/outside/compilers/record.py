"""`jit.optimize` with another compiler, `jit.history` of any compiler's dumps, and `jit.torch_compile`."""

from __future__ import annotations

import os
import warnings
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from jitscope.base.words import a_kind
from jitscope.diffing.snapshots import history_of
from jitscope.errors import ArgumentError, CannotRun, DeviceError, LoadError, Trouble, suggest
from jitscope.importers import formats
from jitscope.importers.load import load
from jitscope.ir.graph import Graph, as_graph
from jitscope.ir.types import AbsentArray
from jitscope.outside.compilers import onnx_tools, ort_passes, torchscript
from jitscope.outside.compilers.compilation import Compilation
from jitscope.outside.compilers.hooks import Broken, Notes, library
from jitscope.passes import pipeline
from jitscope.passes.history import History
from jitscope.passes.rules import Rule
from jitscope.runtimes import registry
from jitscope.runtimes.onnxruntime.protos import unmarked_copy, with_weights
from jitscope.runtimes.onnxruntime.session import is_onnx_file, session_graph

TOOLS = ("onnxruntime", "onnxscript", "onnxslim", "torchscript")


def optimize(
    graph: Any, passes: Iterable[str | Rule] | None = None, *, by: str | None = None, inputs: Any = None, **options: Any
) -> Graph:
    """A new graph that should give the same results, with the `.history` of its rewrites.

    `passes` lists rules and the names of passes, which repeat in that order until none changes anything. The default
    is inline, peephole, constant_propagation, constant_pooling, cse and dce; decompose and inline_forks are opt-in.

    `by` names another compiler to do it: "onnxruntime", "onnxscript", "onnxslim", "torchscript", "openvino" or "xla".
    It gets the `options`. `inputs` are examples for a model that has to be run to be read.

    >>> graph = jit.optimize(jit.script(lambda x: np.exp(x) + np.exp(x)))
    >>> [node.op for node in graph.nodes()]
    ['exp', 'add']
    """
    if by is None:
        if options:
            raise ArgumentError(
                f"jit.optimize has no option {next(iter(options))!r}. Options are for a compiler in `by`."
            )
        return pipeline.optimize(graph if inputs is None else as_graph(graph, inputs), passes)
    others = registry.compilers()
    if by not in (known := [*TOOLS, *others]):
        raise ArgumentError(f"There is no compiler {by!r}.{suggest(str(by), known)} Choose one of: {', '.join(known)}.")
    if passes is not None:
        raise ArgumentError(f"`passes` are jitscope's own, and {by} has its own.")
    if by in others:
        (_, first), *stages = others[by](graph, inputs, options)
        found = history_of(first, stages)
    elif by == "torchscript":
        first = load(saved := torchscript.scripted(graph, inputs), trust=True)  # saved just now, from a live object
        found = _recorded(first, lambda notes: torchscript.torchscript(saved, notes, options))
    else:
        if isinstance(graph, library("onnx", "onnx").ModelProto):
            graph = unmarked_copy(graph)
        first = session_graph(graph) if formats.is_session(graph) else as_graph(graph, inputs)
        _require_weights(first)
        if by == "onnxruntime":
            found = _recorded(first, lambda notes: ort_passes.onnxruntime(graph, first, notes, options))
            ort_passes.complete(found, first, options)
        else:
            model = _proto(graph, first)
            found = _recorded(first, lambda notes: getattr(onnx_tools, by)(model, notes, options))
    found.earlier = first.history
    result = found.at(-1)
    result.history = found
    return result


def _require_weights(graph: Graph) -> None:
    """A tool would look for a missing weight in the current folder, and take any file there that has its name."""
    for node in graph.nodes():
        if isinstance(value := node.attrs.get("value"), AbsentArray):
            raise LoadError(value.reason)


def _proto(source: Any, graph: Graph) -> Any:
    """A `ModelProto` that a tool may change. If `source` is one, it is a copy already."""
    import onnx

    from jitscope.exporters.onnx.model import to_onnx

    if isinstance(source, onnx.ModelProto):
        return source
    return with_weights(Path(source).expanduser()) if is_onnx_file(source) else to_onnx(graph)


def _recorded(first: Graph, run: Callable[[Notes], None]) -> History:
    notes, failure = Notes(), None
    try:
        run(notes)
    except (CannotRun, ArgumentError, DeviceError, Trouble):
        raise
    except Exception as error:
        while not isinstance(error, Broken) and isinstance(error.__cause__, Exception):
            error = error.__cause__  # a pass manager wraps it
        if not notes.running and not notes.passes:
            raise ArgumentError(
                f"The compiler refused {first.name} or its options. {type(error).__name__}: {error}"
            ) from error
        failure = (
            notes.running or "the compiler",
            str(error) if isinstance(error, Broken) else f"{type(error).__name__}: {error}",
        )
    found = history_of(first, notes.passes)
    if failure is not None:
        warnings.warn(f"{failure[0]} failed, and the history ends there. {failure[1]}", stacklevel=3)
    found.failure = failure
    return found


def history(stages: Mapping[str, Any] | Iterable[Any] | str | os.PathLike[str]) -> History:
    """The history of a model, from what it was after each pass of any compiler.

    `stages` is a dict of names to models, a list of files, or the file of a TorchScript log. The first is the original.

    >>> a, b = jit.script(lambda x: np.exp(x) * 1), jit.script(lambda x: np.exp(x))
    >>> [rewrite.pass_name for rewrite in jit.history({"original": a, "my pass": b}).rewrites]
    ['my pass']
    """
    if isinstance(stages, str | os.PathLike):
        named: list[tuple[str, Any]] = _log(Path(stages).expanduser())
    elif isinstance(stages, Mapping):
        named = [(str(name), model) for name, model in stages.items()]
    elif isinstance(stages, Iterable):
        named = [(Path(x).stem if _is_path(x) else f"stage {at}", x) for at, x in enumerate(stages)]
    else:
        raise ArgumentError(f"jit.history takes a dict of names to models or a list of files, not {a_kind(stages)}.")
    if len(named) < 2:
        raise ArgumentError(f"A history needs the original and at least one more stage, and got {len(named)} in all.")
    notes, failure, first = Notes(), None, as_graph(named[0][1])
    try:
        for name, model in named[1:]:
            notes.add(name, model)
    except Broken as error:
        failure = notes.running, str(error)
    found = history_of(first, notes.passes)
    found.failure = failure
    return found


def _is_path(source: Any) -> bool:
    return isinstance(source, str | os.PathLike) and os.path.exists(source)


def _log(path: Path) -> list[tuple[str, Any]]:
    try:
        with path.open("rb") as file:
            if is_onnx_file(path) or formats.binary_format(file, str(path)) is not None:
                raise ArgumentError(f"{path} holds one model, and no history. Give one file for each stage.")
        return torchscript.dumps_in(formats.decode(path.read_bytes(), str(path)))
    except OSError as error:
        raise LoadError(f"{path} cannot be read: {error.strerror}.") from error


def torch_compile(
    fn: Callable[..., Any], inputs: Any, backward: bool = False, code: bool = False, **options: Any
) -> Compilation:
    """Call a module or a function once under `torch.compile`, and record its graphs, its breaks and Inductor's passes.

    `backward` compiles for training, and adds the backward graphs. `code` also generates the kernels, which needs a C++
    compiler. `options` go to `torch.compile`. `jit.check_rewrites` takes the result, or any of its graphs.

    >>> import torch
    >>> jit.torch_compile(torch.nn.Linear(3, 2), (torch.ones(4, 3),))
    <Compilation of Linear: 1 graph and 0 graph breaks>
    """
    library("torch._dynamo", "torch")
    from jitscope.outside.compilers import dynamo

    if not callable(fn) or isinstance(fn, Graph) or hasattr(type(fn), "__jit_graph__"):
        raise ArgumentError(f"jit.torch_compile takes a torch module or a Python function, not {a_kind(fn)}.")
    if options.pop("backend", "inductor") != "inductor":
        raise ArgumentError("jit.torch_compile records the passes of the inductor backend, and takes no other.")
    return dynamo.record(fn, inputs, backward, code, options)
