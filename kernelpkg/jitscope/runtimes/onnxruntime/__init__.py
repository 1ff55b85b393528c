"""onnxruntime as a runtime. Start with `session`. `engine` has all calls of the library, and runs in a `child`."""

from __future__ import annotations

from typing import Any

from jitscope.errors import ArgumentError
from jitscope.importers.formats import is_session
from jitscope.runtimes.registry import Runtime, default_executor
from jitscope.runtimes.session import Options, Session


def _open(source: Any, options: Options) -> Session:
    from jitscope.runtimes.onnxruntime.session import OnnxSession

    if default_executor(source) == "torch":
        raise ArgumentError(
            'onnxruntime runs no torch module. For one and its export, give executor=("torch", "onnxruntime").'
        )
    return OnnxSession(source, options)


RUNTIME = Runtime(_open, is_session)
