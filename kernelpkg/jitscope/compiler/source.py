"""Finding a function's source, in a file or a notebook cell, and pointing at places in it."""

from __future__ import annotations

import ast
import functools
import linecache
import sys
from types import CodeType, FunctionType

from jitscope.base.process import caught_warnings
from jitscope.errors import CompileError, point_at
from jitscope.ir.graph import Source

Definition = ast.FunctionDef | ast.Lambda


def file_label(filename: str) -> str:
    """A file's name, or "cell 3" for code that was typed into a notebook."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    named = shell.compile.format_code_name(filename) if shell is not None else None
    return f"cell {named[1].removeprefix('In[').rstrip(']')}" if named else filename


@functools.lru_cache(maxsize=16)
def _definitions(text: str) -> dict[int, list[Definition]]:
    """The functions of a file by their first line, which for a decorated one is its first decorator's."""
    found: dict[int, list[Definition]] = {}
    with caught_warnings():
        tree = ast.parse(text)
    for node in ast.walk(tree):
        if isinstance(node, Definition):
            first = node.decorator_list[0] if isinstance(node, ast.FunctionDef) and node.decorator_list else node
            found.setdefault(first.lineno, []).append(node)
    return found


def _is_source_of(node: Definition, code: CodeType) -> bool:
    names = [arg.arg for arg in (*node.args.posonlyargs, *node.args.args, *node.args.kwonlyargs)]
    if getattr(node, "name", "<lambda>") != code.co_name or list(code.co_varnames[: len(names)]) != names:
        return False
    if isinstance(node, ast.FunctionDef):
        return True
    start, end = (node.lineno, node.col_offset), (node.end_lineno or 0, node.end_col_offset or 0)
    return all(
        start <= (line, column) and (last or 0, stop or 0) <= end
        for line, last, column, stop in code.co_positions()
        if line is not None and column is not None and (column or stop)
    )


class SourceText:
    """The syntax tree of one function, with the lines that it came from."""

    def __init__(self, function: FunctionType) -> None:
        code = function.__code__
        self.name = function.__name__.strip("<>")
        self.file = file_label(code.co_filename)
        self.lines = linecache.getlines(code.co_filename, function.__globals__)
        matches = self._matches(code)
        if not matches:  # the file may have been written again and reloaded since it was cached
            linecache.checkcache(code.co_filename)
            self.lines = linecache.getlines(code.co_filename, function.__globals__)
            matches = self._matches(code)
        if not matches:
            raise CompileError(
                f"The source of {function.__qualname__} cannot be found in {self.file}.\n"
                "Hint: jit.script reads plain functions from a file or a notebook cell, as it was when they were "
                "defined. jit.trace needs no source."
            )
        self.tree = matches[-1]  # of lambdas inside one another, the innermost
        self._context = tuple(line.rstrip() for line in self.lines[self.tree.lineno - 1 : self.tree.end_lineno])
        self._sources: dict[int, Source] = {}

    def _matches(self, code: CodeType) -> list[Definition]:
        try:
            candidates = _definitions("".join(self.lines)).get(code.co_firstlineno, [])
        except (SyntaxError, ValueError):
            return []
        return [node for node in candidates if _is_source_of(node, code)]

    def source(self, line: int) -> Source:
        if line not in self._sources:
            text = self.lines[line - 1].strip()
            self._sources[line] = Source(self.file, line, text, self.name, self._context, self.tree.lineno)
        return self._sources[line]

    def error(self, node: ast.stmt | ast.expr, problem: str, hint: str) -> CompileError:
        """An error that shows the line, with carets under the node."""
        line = self.lines[node.lineno - 1]

        def column(offset: int) -> int:
            return len(line.encode()[:offset].decode(errors="ignore"))  # the tree counts bytes

        end = column(node.end_col_offset or 0) if node.end_lineno == node.lineno else None
        place = point_at(line.replace("\t", " "), column(node.col_offset), end)
        return CompileError(f"{problem}\n  {self.file}, line {node.lineno}, in {self.name}\n{place}\nHint: {hint}")
