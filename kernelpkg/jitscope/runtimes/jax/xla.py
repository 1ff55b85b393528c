"""Compiles a JAX function with XLA, and collects the HLO after each pass that changed it."""

from __future__ import annotations

import re
import uuid
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax

from jitscope.base.files import temp_folder
from jitscope.errors import ArgumentError, CannotRun
from jitscope.runtimes.jax.hlo import read_hlo
from jitscope.runtimes.jax.tracing import Call, first_lines
from jitscope.runtimes.registry import Stages


def compile_stages(source: Any, inputs: Any, options: Mapping[str, Any]) -> Stages:
    """The `options` are XLA's, as `compiler_options` takes them."""
    call = Call(source, inputs)

    def function(*arrays: Any) -> Any:
        return call.apply(arrays)

    function.__name__ = f"dumped_{uuid.uuid4().hex}"  # a module from JAX's persistent cache would dump nothing
    with temp_folder() as folder:
        dump = {"xla_dump_to": folder, "xla_dump_hlo_pass_re": ".*"}
        try:
            lowered = jax.jit(function, keep_unused=True).lower(*call.on_device(list(call.arrays.values())))
            lowered.compile(compiler_options={**options, **dump})
        except Exception as error:
            raise ArgumentError(f"XLA refused {call.title} or its options. {first_lines(error)}") from error
        texts = {path.name: path.read_text("utf-8") for path in sorted(Path(folder).glob("*.txt"))}
    first = [text for name, text in texts.items() if name.endswith(".before_optimizations.txt")]
    last = [text for name, text in texts.items() if name.endswith("after_optimizations.txt")]
    if not first or not last:
        raise CannotRun(f"XLA has written no HLO for {call.title}. Its dumps may be switched off in XLA_FLAGS.")
    passes = [(found[1], text) for name, text in texts.items() if (found := re.search(r"\.after_(.+)\.before_", name))]
    named = [("", first[0]), *(each for each in passes if each[0] != "pipeline-start"), ("the back end", last[0])]
    return [(name, read_hlo(text, call.title, list(call.arrays))) for name, text in named]
