"""OpenVINO as a runtime. Start with `session`. `network` reads its XML, and `engine` has all calls of the library."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from jitscope.ir.graph import Graph
from jitscope.runtimes.openvino.engine import is_live, is_network
from jitscope.runtimes.openvino.ops import find_op
from jitscope.runtimes.registry import Runtime, Stages
from jitscope.runtimes.session import Options, Session


def _open(source: Any, options: Options) -> Session:
    from jitscope.runtimes.openvino.session import open_model

    return open_model(source, options)


def _read(source: Any, inputs: Any) -> Graph:
    from jitscope.runtimes.openvino.session import graph_of

    return graph_of(source)


def _claims(source: Any) -> bool:
    return is_live(source) or is_network(source)


def _compile(source: Any, inputs: Any, options: Mapping[str, Any]) -> Stages:
    from jitscope.runtimes.openvino.compiling import compile_stages

    return compile_stages(source, inputs, options)


RUNTIME = Runtime(_open, _claims, _read, find_op, compilers={"openvino": _compile})
