"""What OpenVINO makes of a model: its own form of it, and then the graph that really runs."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jitscope.base.files import temp_folder
from jitscope.errors import ArgumentError
from jitscope.runtimes.openvino import engine
from jitscope.runtimes.openvino.network import read_network
from jitscope.runtimes.openvino.session import OpenVinoSession, is_compiled
from jitscope.runtimes.registry import Stages
from jitscope.runtimes.session import Options


def compile_stages(source: Any, inputs: Any, options: Mapping[str, Any]) -> Stages:
    """The option `device` is as for a comparison, and the others are settings. `inputs` settle sizes and kernels."""
    if is_compiled(source):
        raise ArgumentError(
            'by="openvino" compiles a model, and this one is compiled. jit.show draws its runtime graph.'
        )
    session = OpenVinoSession(source, Options(inputs, options.get("device")))
    with contextlib.closing(session), temp_folder() as folder:
        setup, stages = session.setup, [("", session.graph)]
        for name in options.keys() - {"device"}:
            setup = setup.with_setting(name, str(options[name]))
        path = Path(folder, f"{Path(session.graph.name).name}.xml")
        if session.graph.meta.get("format") != "OpenVINO":
            session.call(engine.convert, setup.path, str(path))
            stages.append(("converting", read_network(path, "The converted model").graph))
        feeds = None if inputs is None else session.feeds(session.bind(inputs))
        session.call(engine.save_runtime_graph, setup, feeds, str(path))
        return [*stages, (f"compiling for {setup.device}", read_network(path, "The runtime graph").graph)]
