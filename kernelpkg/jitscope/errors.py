"""The errors that jitscope raises. Each layer may import this module."""

from __future__ import annotations

import difflib
from collections.abc import Iterable
from typing import Any


class Error(Exception):
    """The base of every error that jitscope raises.

    >>> try:
    ...     jit.parse("not a graph")
    ... except jit.Error as error:
    ...     print(type(error).__name__)
    ParseError
    """


class ArgumentError(Error, TypeError, ValueError):
    """A call was given an argument that it cannot use."""


class InvalidGraph(Error):
    """A graph breaks a rule of the IR."""


class ParseError(Error, ValueError):
    """Text is not a graph."""


class CompileError(Error):
    """Python source uses something that has no graph form."""


class TraceError(Error):
    """A traced run did something that a graph cannot record."""


class LoadError(Error):
    """A file or object cannot be read as a graph."""


class RewriteError(Error):
    """A pass, rule or decomposition failed. `history` holds the rewrites up to the failure."""

    history: Any = None

    def __reduce__(self) -> Any:
        return type(self), self.args  # a history stays in its process


class DeviceError(Error):
    """A device is unknown or cannot be used."""


class Trouble(Error):
    """The work failed for a cause outside the model, such as a killed process or a full disk.

    It says nothing about any model, so no check may catch it and give a verdict.
    """


def suggest(word: str, choices: Iterable[str]) -> str:
    """A sentence that offers the nearest choice, with a leading space, or nothing."""
    near = difflib.get_close_matches(word, list(choices), n=1)
    return f" Did you mean {near[0]!r}?" if near else ""


def point_at(line: str, start: int, end: int | None = None) -> str:
    """A line of text, indented, with carets under the columns from `start` to `end`."""
    text = line.rstrip()
    indent = len(text) - len(text.lstrip())
    left = max(indent, start - 80)
    stop = min(len(text) if end is None else end, start + 80)
    return f"    {text[left : start + 120]}\n    {' ' * (start - left)}{'^' * max(1, stop - start)}"


class CannotRun(Error, NotImplementedError):
    """Nothing here can run an op."""


def how_to_install(extra: str) -> str:
    """A sentence on installing an extra. After `uv run`, a plain `pip` belongs to another Python."""
    return (
        f"In the clone, start with `uv run --extra {extra} jitscope lab`; in an environment of your own, run "
        f'`pip install ".[{extra}]"`.'
    )
