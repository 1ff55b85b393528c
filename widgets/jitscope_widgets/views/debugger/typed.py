"""What a user types into the view, read as data. Nothing is evaluated."""

from __future__ import annotations

import ast
import math
from typing import Any

from jitscope.draw.render.text import clip
from jitscope.errors import ArgumentError

_WORDS = {"nan": math.nan, "inf": math.inf}
_UNREADABLE = (SyntaxError, ValueError, TypeError, RecursionError, MemoryError)


class _Words(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(_WORDS[node.id.lower()]) if node.id.lower() in _WORDS else node


def _literal(tree: ast.expr) -> Any:
    return ast.literal_eval(_Words().visit(tree))


def _index(tree: ast.expr) -> Any:
    if isinstance(tree, ast.Tuple):
        return tuple(map(_index, tree.elts))
    if isinstance(tree, ast.Slice):
        return slice(*(bound and _literal(bound) for bound in (tree.lower, tree.upper, tree.step)))
    return _literal(tree)


def parse_value(typed: str) -> tuple[Any, Any]:
    """The index and the value of `[0, 2:] = nan`. A bare literal is for the whole value, and has the index `()`."""
    typed = typed.strip()
    try:
        if not (typed.startswith("[") and "=" in typed):
            return (), _literal(ast.parse(typed, mode="eval").body)
        match ast.parse(f"value{typed}").body:
            case [ast.Assign([ast.Subscript(ast.Name(), index)], value)]:
                return _index(index), _literal(value)
    except _UNREADABLE:
        pass
    raise ArgumentError(f"{clip(typed, 60)!r} is not a value. Type a literal such as 0, nan or [1, 2], or [0, 3] = 1.")


def parse_schedule(typed: str) -> Any:
    """A seed or a saved order, which the debugger goes on to check."""
    try:
        return ast.literal_eval(typed.strip())
    except _UNREADABLE:
        raise ArgumentError(f"{clip(typed, 60)!r} is neither a seed, such as 3, nor a saved order.") from None
