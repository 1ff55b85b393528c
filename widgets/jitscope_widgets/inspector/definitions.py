"""What the inspector says of rules and decompositions: their source, and which rewrites made a node."""

from __future__ import annotations

import ast
import inspect
import os
import textwrap
from collections.abc import Callable, Iterator, Sequence
from types import FunctionType
from typing import Any

import numpy as np

from jitscope.compiler.source import SourceText
from jitscope.draw.render.text import printable
from jitscope.errors import CompileError
from jitscope.ir.graph import Node
from jitscope.ir.rewriter import Rewrite
from jitscope.ops.record import display_name
from jitscope.passes.history import History, Kernel
from jitscope.passes.rules import Rule
from jitscope_widgets.frame import panels
from jitscope_widgets.frame.panels import Data, Span, muted


def function_source(heading: str, function: Any) -> Data | None:
    """A function's source, without its docstring. An exported file gets it only if the function is jitscope's."""
    function = inspect.unwrap(getattr(function, "__jit_source__", None) or function)
    if not isinstance(function, FunctionType):
        return {**panels.code(heading, [(repr(function), "")]), "exported": None}
    try:
        source = SourceText(function)
    except CompileError:
        return panels.code(heading, [(f"The source of {function.__name__} cannot be found.", "")])
    tree = source.tree
    numbers = list(range(tree.lineno, (tree.end_lineno or tree.lineno) + 1))
    if isinstance(tree, ast.FunctionDef) and len(tree.body) > 1 and ast.get_docstring(tree):
        first = tree.body[0]
        numbers = [at for at in numbers if at == tree.lineno or not first.lineno <= at <= (first.end_lineno or 0)]
    if isinstance(tree, ast.Lambda):
        lines = [ast.unparse(tree)]
    else:
        lines = textwrap.dedent("\n".join(source.lines[at - 1].rstrip() for at in numbers).expandtabs(4)).split("\n")
    heading = printable(f"{heading} · {os.path.basename(source.file)}, line {tree.lineno}")
    if function.__module__.startswith("jitscope."):
        return _definition(heading, [*dict.fromkeys(_bindings(function)), *lines])
    return {**_definition(heading, lines), "exported": panels.line(muted(heading))}


def _definition(heading: str, lines: list[str]) -> Data:
    return {"type": "definition", "heading": heading, "lines": list(map(printable, lines))}


def _bindings(function: FunctionType) -> Iterator[str]:
    """Many ops share one template. These lines say what its free names stand for in this one."""
    for name, value in inspect.getclosurevars(function).nonlocals.items():
        if isinstance(value, FunctionType) and "<locals>" in value.__qualname__ and value is not function:
            yield from _bindings(value)
        elif callable(value) and hasattr(value, "__name__"):
            is_numpys = getattr(np, value.__name__, None) is value
            yield f"{name} = {'np.' if is_numpys else ''}{value.__name__.lstrip('_')}"
        elif isinstance(value, int | float | str | None):
            yield f"{name} = {value!r}"


def purpose(function: Any) -> Data | None:
    """The first paragraph of a function's docstring."""
    paragraph = (inspect.getdoc(function) or "").partition("\n\n")[0] if isinstance(function, FunctionType) else ""
    return panels.line(" ".join(paragraph.split())) if paragraph else None


def rule_sections(rewrite: Rewrite) -> list[Data | None]:
    """The rule of a rewrite: its name, its purpose and its source."""
    rule = rewrite.definition
    if isinstance(rule, Rule):
        functions = {"Pattern": rule.pattern, "Replacement": rule.replacement, "When": rule.when}
        sources = [function_source(heading, each) for heading, each in functions.items() if each is not None]
        return [panels.title(panels.strong(rewrite.rule), " ", muted("your rule")), *sources]
    title = panels.title(panels.strong(rewrite.rule), " ", muted(f"in {rewrite.pass_name}"))
    return [title, purpose(rule), None if rule is None else function_source("Source", rule)]


def summary(rewrite: Rewrite) -> str:
    """What a rewrite did, in words, to go after the name of its rule."""
    removed, added, changed = map(_ops, (rewrite.removed, rewrite.added, rewrite.changed))
    if removed and added:
        return f"replaced {removed} by {added}"
    return f"removed {removed}" if removed else f"added {added}" if added else f"changed {changed or 'a value'}"


def _ops(nodes: list[Node]) -> str:
    ops = [display_name(node.op) for node in nodes if node.op != "constant"] or [n.op for n in nodes]
    return ", ".join(ops) if len(ops) <= 3 else f"{len(nodes):,} nodes"


def origin(
    history: History, node: Node, position: int | None = None, go: Callable[[int], Data] | None = None
) -> Data | None:
    """The rewrites, up to a position, that made a node. `go` gives the action that leads to a position."""
    positions = {rewrite: at for at, rewrite in enumerate(history.rewrites[:position], 1)}

    def row(rewrite: Rewrite) -> list[Span]:
        at = positions[rewrite]
        return [muted(f"{at:,}"), panels.span(rewrite.rule, on_click=go(at) if go else None), muted(summary(rewrite))]

    rows = [row(rewrite) for rewrite in history.origin(node) if rewrite in positions]
    return panels.table("Came from", rows or [["the original graph"]])


def kernel(found: Kernel | None) -> Data | None:
    """The generated code that a node went into."""
    if found is None:
        return None
    lines = [(found.name, "context"), *((line, "") for line in found.code.splitlines())]
    return panels.code("Kernel", lines) | {"wrap": True}


def ahead_of_tables(sections: Sequence[Data | None], *more: Data | None) -> list[Data | None]:
    """A node's sections, with more of them after its introduction."""
    at = next((at for at, section in enumerate(sections) if section and section.get("heading")), len(sections))
    return [*sections[:at], *more, *sections[at:]]
