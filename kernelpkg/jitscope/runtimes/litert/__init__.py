"""LiteRT as a runtime. Start with `session`. `reader` makes the graph of a `.tflite` file, and `engine` runs one."""

from __future__ import annotations

from typing import Any

from jitscope.ir.graph import Graph
from jitscope.runtimes.litert.engine import is_flatbuffer, is_live
from jitscope.runtimes.litert.ops import find_op
from jitscope.runtimes.registry import Runtime
from jitscope.runtimes.session import Options, Session


def _open(source: Any, options: Options) -> Session:
    from jitscope.runtimes.litert.session import InterpreterSession, LiteRtSession

    return InterpreterSession(source, options) if is_live(source) else LiteRtSession(source, options)


def _read(source: Any, inputs: Any) -> Graph:
    from jitscope.runtimes.litert.reader import read_model

    return read_model(source, inputs).graph


RUNTIME = Runtime(_open, lambda source: is_flatbuffer(source) or is_live(source), _read, find_op, adapts=True)
