"""Scopes and source lines from what torch records, in its own graphs and in those that it exports to ONNX."""

from __future__ import annotations

import re

from jitscope.compiler.source import file_label
from jitscope.ir.graph import Source

_FRAME = re.compile(r'File "([^"\n]+)", line (\d{1,9}), in (\S+)\n(?!\s*File ")[ \t]*([^\n]*)')


def scope_of_modules(modules: list[str]) -> str:
    """torch lists each module by its full name: `encoder`, `encoder.layer.0`."""
    parts = (module.removeprefix(f"{outer}.") for outer, module in zip(["", *modules], modules, strict=False))
    return "/".join(filter(None, parts))


def source_of_stack(stack_trace: str) -> Source | None:
    """The innermost frame that is not in torch itself."""
    frames = _FRAME.findall(stack_trace)
    own = [frame for frame in frames if not re.search(r"-packages[/\\]torch[/\\]", frame[0])] or frames
    if not own:
        return None
    file, line, function, code = own[-1]
    return Source(file_label(file), int(line), code, function)
