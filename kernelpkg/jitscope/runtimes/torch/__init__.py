"""torch as a runtime. Start with `session`, and for `torch.compile` with `compiled`.

`recorder`, `dynamo` and `inductor` have torch's private hooks, and `state` undoes what a run did.
"""

from __future__ import annotations

import importlib.util
import os
import sys
from typing import Any

from jitscope.base.words import a_kind
from jitscope.errors import ArgumentError, CannotRun, how_to_install
from jitscope.importers.formats import Format, binary_format, is_from_torch
from jitscope.ir.graph import Graph
from jitscope.runtimes.registry import Runtime, default_executor
from jitscope.runtimes.session import Options, Session


def _claims(source: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(source, torch.nn.Module)


def _open(source: Any, options: Options) -> Session:
    if importlib.util.find_spec("torch") is None:
        raise CannotRun(f'executor="torch" needs torch. {how_to_install("torch")}')
    model = source if default_executor(source) == "function" else torch_object(source)
    lies_on = next((str(each.device) for each in getattr(model, "parameters", tuple)()), "cpu")
    if (device := options.device) is not None and device not in (lies_on, lies_on.removesuffix(":0")):
        raise ArgumentError(f"torch runs a module where it lies, on {lies_on}. Move it with .to({device!r}) first.")
    return _session(model, options)


def _session(model: Any, options: Options) -> Session:
    import torch

    from jitscope.runtimes.torch.session import EagerSession, ProgramSession

    scripted = torch.jit.ScriptModule | torch.jit.ScriptFunction | torch.ScriptMethod
    if isinstance(model, torch.export.ExportedProgram | scripted):
        return ProgramSession(model, options.seed)
    session = EagerSession(model, options.inputs, options.seed, options.backward)
    if not session.uncompiled.compiles:
        return session
    from jitscope.runtimes.torch.compiled import CompiledSession

    return CompiledSession(session)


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


RUNTIME = Runtime(_open, _claims)
