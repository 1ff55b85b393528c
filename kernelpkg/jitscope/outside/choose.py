"""Picks the runtime for a model and the name of an executor."""

from __future__ import annotations

import importlib.util
import os
import sys
from typing import Any

from jitscope.base.words import a_kind
from jitscope.errors import ArgumentError, CannotRun, how_to_install
from jitscope.importers.formats import Format, binary_format, is_from_torch, is_session
from jitscope.ir.graph import Graph
from jitscope.outside.ort_runtime import OnnxRuntime
from jitscope.outside.runtime import Runtime

NAMES = ("onnxruntime", "torch")


def default_executor(source: Any) -> str:
    """A live module runs in torch and a session in onnxruntime."""
    torch = sys.modules.get("torch")
    if torch is not None and isinstance(source, torch.nn.Module):
        return "torch"
    return "onnxruntime" if is_session(source) else "simple"


def open_runtime(executor: str, source: Any, inputs: Any, device: Any, seed: int, *, optimizes: bool = True) -> Runtime:
    """The caller closes it."""
    if executor == "onnxruntime":
        if is_session(source) and device is not None:
            raise ArgumentError("A session runs on its own providers, so it takes no `device`.")
        if default_executor(source) == "torch":
            raise ArgumentError(
                'onnxruntime runs no torch module. For one and its export, give executor=("torch", "onnxruntime").'
            )
        return OnnxRuntime(source, device or "cpu", optimizes=optimizes)
    if importlib.util.find_spec("torch") is None:
        raise CannotRun(f'executor="torch" needs torch. {how_to_install("torch")}')
    from jitscope.outside.torch_runtime import open_torch

    model = torch_object(source)
    lies_on = next((str(each.device) for each in getattr(model, "parameters", tuple)()), "cpu")
    if device is not None and device not in (lies_on, lies_on.removesuffix(":0")):
        raise ArgumentError(f"torch runs a module where it lies, on {lies_on}. Move it with .to({device!r}) first.")
    return open_torch(model, inputs, seed)


def torch_object(source: Any) -> Any:
    """A live torch object, or the one behind a graph that was loaded with `trust=True`. torch opens no file here."""
    from jitscope.importers.torch.read import TRUSTED, untrusted

    if is_from_torch(source):
        return source
    if isinstance(source, Graph) and source in TRUSTED:
        return TRUSTED[source]
    if isinstance(source, str | os.PathLike) and os.path.isfile(path := os.path.expanduser(source)):
        with open(path, "rb") as file:
            if (kind := binary_format(file, os.fspath(source))) in (Format.TORCHSCRIPT, Format.TORCH_EXPORT):
                assert kind is not None
                raise untrusted(kind, os.fspath(source))
        raise ArgumentError(f"{path} is neither a TorchScript file nor an exported program, so torch cannot read it.")
    raise ArgumentError(
        "torch runs a module, a script, an exported program, or what jit.load(path, trust=True) gives for a file "
        f"of one, and not {a_kind(source)}."
    )
