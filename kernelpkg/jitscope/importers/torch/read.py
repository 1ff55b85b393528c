"""The entry points: each kind of torch object or file, on its way to the converter that suits it."""

from __future__ import annotations

import contextlib
import functools
import io
import logging
import re
import warnings
import weakref
import zipfile
from collections.abc import Iterator
from typing import Any, BinaryIO

from jitscope.analysis.check import verify
from jitscope.analysis.inference import with_input_types
from jitscope.dialects.aten.delegate import DUMP
from jitscope.errors import ArgumentError, InvalidGraph, LoadError, how_to_install
from jitscope.importers.formats import Format
from jitscope.importers.torch.dump import read_dump
from jitscope.importers.torch.emit import Store, settle
from jitscope.importers.torch.script import Converter, Module
from jitscope.importers.torch.syntax import read_type
from jitscope.ir.graph import Graph, split_inputs
from jitscope.ir.types import refine

_DEVICE = re.compile(rb'\{"type": ?"(?!cpu|meta)\w+", ?"index": ?\w+\}')

TRUSTED: weakref.WeakKeyDictionary[Graph, Any] = weakref.WeakKeyDictionary()
"""For each graph that was loaded with `trust=True`, the object that torch made of its file, for torch to run."""


def read_text(text: str, name: str) -> Graph:
    """The graph in a dump of `str(graph)`."""
    body, has_more = read_dump(text, name)
    root = Module("") if body.inputs and body.inputs[0].is_object else None
    title = body.inputs[0].type.rpartition(".")[2] if root else "graph"
    names, store = [each.name for each in body.inputs[root is not None :]], Store(copy=False)
    try:
        graph = settle(store, lambda: Converter(title, DUMP, store).run(body, root, names))
        verify(graph)
    except (LoadError, InvalidGraph, TypeError, LookupError, ValueError) as error:
        raise LoadError(f"{name} is the text of a TorchScript graph, with a malformed node. {error}") from error
    return _noted(graph, f"{name} holds more than one graph, and the first was read.") if has_more else graph


def _open_trusted(file: BinaryIO, kind: Format, name: str) -> Any:
    """The object in a `.pt2` or TorchScript file. torch reads it, with pickle, so it has to be trusted."""
    import torch

    file.seek(0)
    try:
        with _quietly():
            return torch.export.load(_on_cpu(file)) if kind is Format.TORCH_EXPORT else torch.jit.load(file, "cpu")
    except Exception as error:
        raise LoadError(
            f"{name} is {kind.value}, and torch {torch.__version__} cannot read it: {_gist(error)} "
            "It may be damaged, come from another version of torch, or need the library of its custom ops imported."
        ) from error


def _on_cpu(file: BinaryIO) -> BinaryIO:
    """A `.pt2` file with the CPU in place of each device that it names. torch has no option for that."""
    import torch

    with zipfile.ZipFile(file) as archive:
        texts = {name: archive.read(name) for name in archive.namelist() if name.endswith(".json")}
        if not any(_DEVICE.search(text) for text in texts.values()):
            file.seek(0)
            return file
        with zipfile.ZipFile(moved := io.BytesIO(), "w") as new:
            for name in archive.namelist():
                content = (
                    _DEVICE.sub(b'{"type": "cpu", "index": null}', texts[name]) if name in texts else archive.read(name)
                )
                if zipfile.is_zipfile(io.BytesIO(content)):  # example inputs, and weights that were pickled
                    torch.save(torch.load(io.BytesIO(content), "cpu", weights_only=False), pickled := io.BytesIO())
                    content = pickled.getvalue()
                new.writestr(name, content)
    moved.seek(0)
    return moved


def untrusted(kind: Format, name: str) -> LoadError:
    """The refusal to hand a file to torch's loaders."""
    return LoadError(
        f"{name} is {kind.value}, and torch runs the code in such a file when it opens it. If you trust the file, "
        "open it with jit.load(path, trust=True) and pass on that graph, or give --trust on the command line."
    )


def read_file(file: BinaryIO, kind: Format, name: str, title: str, inputs: Any, *, trust: bool) -> Graph:
    """The graph of a `.pt2` or TorchScript file. Only a file that is trusted goes to torch's loaders."""
    if kind is Format.TORCHSCRIPT and not trust:
        raise untrusted(kind, name)
    try:
        from jitscope.importers.torch.fx import from_program
    except ImportError as error:
        raise LoadError(f"{name} is {kind.value}, and reading it needs torch. {how_to_install('torch')}") from error
    if not trust:
        return _read_archive(file, name, title)
    loaded = _open_trusted(file, kind, name)
    if kind is Format.TORCHSCRIPT:
        graph = _from_script(loaded, inputs, live=False)
    else:
        graph = from_program(loaded, title, live=False)
    TRUSTED[graph] = loaded
    return graph


def _read_archive(file: BinaryIO, name: str, title: str) -> Graph:
    from jitscope.importers.torch.fx import from_program
    from jitscope.importers.torch.pt2 import read_program

    try:
        graph = from_program(read_program(file), title, live=False)
        verify(graph)
    except LoadError as error:
        raise LoadError(f"{name} is {Format.TORCH_EXPORT.value} that cannot be read: {error}") from error
    except Exception as error:  # the JSON may hold anything in any place
        raise LoadError(f"{name} is {Format.TORCH_EXPORT.value}, and is malformed. {_gist(error)}") from error
    return graph


def read_object(source: Any, inputs: Any) -> Graph:
    """An `ExportedProgram`, a script module, method or function, a `GraphModule`, or any module with its inputs."""
    import torch

    from jitscope.importers.torch import fx

    name = type(source).__name__
    if isinstance(source, torch.export.ExportedProgram):
        return fx.from_program(source, "program", live=True)
    if isinstance(source, torch.jit.ScriptModule | torch.jit.ScriptFunction | torch.ScriptMethod):
        return _from_script(source, inputs, live=True)
    if isinstance(source, torch._C.Graph):
        return read_text(str(source), "The graph")
    if not isinstance(source, torch.nn.Module):
        raise ArgumentError(f"torch's {name} holds no graph. Give jit.load a module, a script or an exported program.")
    if isinstance(source, torch.fx.GraphModule) and fx.is_aten_level(source):
        return fx.from_module(source, name)
    if inputs is not None:
        return _from_run(source, inputs)
    if not isinstance(source, torch.fx.GraphModule):
        raise ArgumentError(f"{name} has to be run to be read. Give it example inputs, as in jit.load(model, (x,)).")
    try:
        with _quietly():
            scripted = torch.jit.script(source)
    except Exception:
        notice = f"{name} can be drawn but not run, since torch cannot script it. Give jit.load example inputs."
        return fx.from_module(source, name, [notice])
    return _from_script(scripted, None, live=True)


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """torch warns that its own TorchScript is deprecated, and prints each error, with a graph, before it raises it."""
    logger = logging.getLogger("torch.export")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logger.setLevel(level)


def _gist(error: Exception) -> str:
    return f"{type(error).__name__}: {str(error).strip().partition(chr(10))[0][:300].rstrip('.')}."


def _noted(graph: Graph, notice: str) -> Graph:
    graph.meta["notices"] = (*graph.meta.get("notices", ()), notice)
    return graph


def _flat_results(module: Any, args: Any, result: Any) -> Any:
    from jitscope.importers.torch.tracing import tensors_in

    tensors = tensors_in(result)
    return result if len(tensors) == 1 and tensors[0] is result else tuple(tensors)


def _from_run(module: Any, inputs: Any) -> Graph:
    """Export a module. If its results hold objects, such as a cache, keep their tensors; as a last resort, trace it."""
    import torch
    from torch.utils._pytree import tree_map_only

    from jitscope.dialects.aten.tensors import to_torch
    from jitscope.importers.torch import tracing
    from jitscope.importers.torch.fx import from_program
    from jitscope.importers.torch.restoring import restored

    name = type(module).__name__
    # Copies, since a trace may write to them, and export takes one tensor that is given twice for one input.
    args, kwargs = tree_map_only(torch.Tensor, lambda x: x.detach().clone(), to_torch(split_inputs(inputs)))
    with _quietly():
        try:
            with restored(module, args, kwargs):
                program = torch.export.export(module, args, kwargs, strict=False)
        except Exception as error:
            program, failure = None, error
        if program is None:
            with restored(module, args, kwargs), contextlib.suppress(Exception):
                module.register_forward_hook(_flat_results)
                program = torch.export.export(module, args, kwargs, strict=False)
        if program is not None:
            return from_program(program, name, live=True)
        try:
            script, conditions = tracing.traced(module, args, kwargs)
        except Exception:
            raise LoadError(
                f"torch can neither export nor trace {name} with these inputs. {_gist(failure)}"
            ) from failure
    notice = f"{name} was traced, so the graph holds only the path that these inputs took. Export failed with "
    tracing.assert_path(graph := _from_script(script, None, live=True), conditions)
    return _noted(graph, notice + _gist(failure))


def _from_script(source: Any, inputs: Any, *, live: bool) -> Graph:
    import torch

    from jitscope.dialects.aten.tensors import to_numpy
    from jitscope.importers.torch.live import input_types, read_graph

    if isinstance(source, torch.jit.ScriptModule):
        name, methods = source._c.qualified_name.rpartition(".")[2], source._c._method_names()
        usual = [each for each in ("forward", "forward__0") if each in methods]  # the second is the first overload
        if not usual and len(methods) != 1:
            hint = f"Load one of its methods, as in jit.load(module.{methods[0]})." if methods else ""
            raise LoadError(f"The script module {name} has no forward method. {hint}".rstrip())
        function, owner = source._c._get_method((usual or methods)[0]), source._c
    else:
        name, function, owner = source.name, source, getattr(source, "owner", None)
    bodies = functools.cache(read_graph)
    body, root, store = read_graph(function.graph), None if owner is None else Module("", owner), Store(copy=live)
    arguments = function.schema.arguments[root is not None :]
    kinds = [read_type(each.type) for each in body.inputs[root is not None :]]
    if inputs is None:
        kinds = list(map(refine, kinds, input_types(function, owner)))

    def attempt() -> Converter:
        converter = Converter(
            name, "torchscript", store, lambda module, method: bodies(module._get_method(method).graph)
        )
        converter.run(body, root, [each.name for each in arguments], kinds)
        return converter

    graph = settle(store, attempt)
    for value, argument in zip(graph.inputs, arguments, strict=True):
        if argument.has_default_value():
            graph.defaults[value.name] = to_numpy(argument.default_value)
    if owner is not None and (owner._get_forward_hooks() or owner._get_forward_pre_hooks()):
        _noted(graph, f"The graph is {name}'s method alone, without the hooks that torch calls around it.")
    return graph if inputs is None else with_input_types(graph, to_numpy(inputs))
