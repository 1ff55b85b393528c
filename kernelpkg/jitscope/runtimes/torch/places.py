"""Where an operator is called: in which modules, on which line, and for which op's gradient.

It is read off Python's stack. Hooks on modules would be compiled with them, and would switch off fast paths.
"""

from __future__ import annotations

import functools
import linecache
import re
import sys
from collections.abc import Hashable, Mapping
from pathlib import Path
from types import CodeType, FrameType
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.utils import checkpoint

from jitscope.compiler.source import file_label
from jitscope.importers.torch.origins import source_in_traceback
from jitscope.ir.graph import Source

_NOT_THE_USERS = (torch.__path__[0], str(Path(__file__).parent), "<eval_with_key>")
_CALLING = torch.nn.Module._call_impl.__code__
_INTERPRETING = fx.Interpreter.run_node.__code__


class Place(NamedTuple):
    """`modules` are full paths, the outermost first. An op and those of its backward have the same `sequence`."""

    modules: tuple[str, ...]
    source: Source | None
    sequence: Hashable
    is_backward: bool
    node: fx.Node | None  # which the operator is called for, in compiled code
    applied: tuple[tuple[str, ...], Source | None] | None = None  # the modules and line that call its autograd.Function
    entry: str = ""  # the outermost of the user's functions. In the backward that is the one which autograd has called
    is_checkpointed: bool = False


def current_place(paths: Mapping[torch.nn.Module, str], outermost: CodeType, *, is_backward: bool) -> Place:
    """The source is the innermost frame outside torch, or else the innermost `forward`."""
    modules: list[str] = []
    users = forward = node = applier = None
    entry, is_checkpointed, within = "", False, 0  # so many modules are called inside an autograd.Function
    # Only a Function's forward and inference mode switch forward-mode differentiation off.
    is_applied = not is_backward and not torch._C._is_fwd_grad_enabled() and not torch.is_inference_mode_enabled()
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and (code := frame.f_code) is not outermost:
        if code is _CALLING:
            if (path := paths.get(frame.f_locals["self"])) is not None:
                modules.insert(0, path)
        elif code.co_filename == checkpoint.__file__:
            is_checkpointed = True
        elif code is _INTERPRETING:
            node = node or frame.f_locals["n"]
        elif code.co_filename.startswith("<eval_with_key>"):
            node = node or _node_of(frame)
        elif not code.co_filename.startswith(_NOT_THE_USERS):
            applier = applier or _source(code.co_filename, frame.f_lineno, code.co_name)
            users, entry = users or applier, code.co_name
        elif code.co_name == "forward":
            forward = forward or _source(code.co_filename, frame.f_lineno, code.co_name)
        if is_applied and _is_forward_of_function(frame):
            within, applier = len(modules), None
        frame = frame.f_back
    running = torch._C._current_autograd_node() if is_backward else None
    sequence = torch.autograd._get_sequence_nr() - 1 if running is None else running._sequence_nr()
    if node is None:
        source = users or (forward if running is None or is_checkpointed else None)
        applied = (tuple(modules[: len(modules) - within]), applier) if is_applied else None
        return Place(tuple(modules), source, sequence, is_backward, None, applied, entry, is_checkpointed)
    trace = node.meta.get("stack_trace") or ""
    # Where the model has no line of its own, FX keeps the stack that it was compiled from, which passes through here.
    source = (None if _NOT_THE_USERS[1] in trace else source_in_traceback(trace)) or users
    modules += _inlined_modules(node, modules[-1] if modules else "", paths)
    return Place(tuple(modules), source, (sequence, node.meta.get("seq_nr")), is_backward, node)


def _is_forward_of_function(frame: FrameType) -> bool:
    code = frame.f_code
    if code.co_name != "forward" or not code.co_varnames:
        return False
    return not isinstance(frame.f_locals.get(code.co_varnames[0]), torch.nn.Module)


def definition_of(function: Any) -> Source | None:
    """The line of a function's `def`, unless it is torch's own."""
    code = getattr(function, "__code__", None)
    if code is None or code.co_filename.startswith(_NOT_THE_USERS):
        return None
    line = code.co_firstlineno
    while linecache.getline(code.co_filename, line).lstrip().startswith("@"):
        line += 1
    return _source(code.co_filename, line, code.co_name)


@functools.lru_cache(maxsize=4096)
def _source(file: str, line: int, function: str) -> Source:
    code = linecache.getline(file, line).strip()
    return Source(file_label(file), line, f"{code}…)" if code.endswith("(") else code, function)


def _node_of(frame: FrameType) -> fx.Node | None:
    """The node that the generated code of a graph is at."""
    module: Any = frame.f_locals.get("self")
    lines = getattr(module, "_lineno_map", None) or {}
    index = lines.get(frame.f_lineno - getattr(module, "_prologue_start", 0))
    return next((node for at, node in enumerate(module.graph.nodes) if at == index), None) if lines else None


def _inlined_modules(node: fx.Node, running: str, paths: Mapping[torch.nn.Module, str]) -> list[str]:
    """Those that Dynamo went through. One graph may serve many layers, so a path from `self` counts before an id."""
    stack: Mapping[str, Any] = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
    known, found = {str(id(module)): path for module, path in paths.items()}, []
    for key, (text, _) in stack.items():
        path = known.get(key.partition("@")[0])
        if text.startswith("L['self']"):
            words = [word for word in re.findall(r"\w+", text)[2:] if word not in ("_modules", "_orig_mod")]
            if (relative := ".".join(filter(None, (running, *words)))) in known.values():
                path = relative
        if path is not None:
            found.append(path)
    return found
