"""The scope and the source of a node, from what torch recorded. They read as those of the model's ONNX export do."""

from __future__ import annotations

import functools
import linecache
import re
from collections.abc import Sequence

from jitscope.importers.stacks import scope_of_modules, source_of_stack
from jitscope.ir.graph import Source

_GENERATED_FRAME = re.compile(r'File "<eval_with_key>[^\n]*\n[^\n]*')
_TRACED_FRAME = re.compile(r"^(.+)\((\d+)\): (\S+)$", re.MULTILINE)
_SCRIPTED = re.compile(r'File "([^"\n]+)", line (\d+)(?:, in (\S+))?\n(?:[^\n]*\n)*?([^\n]*)\n[^\n]*<--- HERE')


def scope_of(modules: Sequence[str]) -> str:
    """The scope inside these modules, each given by its full name."""
    return scope_of_modules(list(dict.fromkeys(modules)))


@functools.lru_cache(maxsize=4096)
def source_in_traceback(text: str) -> Source | None:
    return source_of_stack(_GENERATED_FRAME.sub("", text))


@functools.lru_cache(maxsize=4096)
def source_in_range(text: str) -> Source | None:
    """From a TorchScript source range: the stack of a trace, innermost first, or a scripted line with a marker."""
    original = text.partition("Serialized")[0]
    if frames := _TRACED_FRAME.findall(original):
        lines = (
            f'File "{file}", line {line}, in {function}\n{linecache.getline(file, int(line)).strip() or " "}\n'
            for file, line, function in reversed(frames)
        )
        return source_of_stack("".join(lines))
    found = _SCRIPTED.search(original)
    is_real = found is not None and not found[1].startswith("<string>")
    return Source(found[1], int(found[2]), found[4].strip(), found[3] or "") if found and is_real else None


def is_torchs_own(source: Source) -> bool:
    return re.search(r"-packages[/\\]torch[/\\]", source.file) is not None
