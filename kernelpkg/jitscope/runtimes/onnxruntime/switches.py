"""Searches for the fewest of onnxruntime's graph transformers whose absence avoids a fault.

One switch may not be enough: with a fusion off, another can make the same node in its place.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from jitscope.runtimes.onnxruntime.child import Child
from jitscope.runtimes.session import Control

Without = Callable[[list[str], Sequence[Any]], list[Any]]
"""Gives the outputs for some inputs, with some transformers off."""


def acting(child: Child, off: Sequence[str] = ()) -> list[str]:
    """The transformers that change a model beside those that are `off`, and those that do so once these are off too."""
    found: list[str] = []
    while True:
        turns = child.call("transformed", "acting", [*off, *found])[1]
        new = [name for name in dict.fromkeys(name for name, changed in turns if changed) if name not in found]
        if not new:
            return found
        found += new


def fewest(names: list[str], helps: Callable[[list[str]], bool]) -> list[str] | None:
    """Those of `names` that have to stay off, or None if it does not help to switch them all off."""
    if not helps(names):
        return None
    for name in names.copy():
        if (rest := [each for each in names if each != name]) and helps(rest):
            names = rest
    return names


def control(names: list[str], run: Without, needed: int = 0) -> Control:
    """`fewest` as a control: each finer one switches one more back on. The first `needed` names must stay off."""

    def finer() -> list[Control]:
        places = range(needed, len(names)) if len(names) > 1 else ()
        return [control(names[:at] + names[at + 1 :], run, at) for at in places]

    culprit = f"its transformer {names[0]}" if len(names) == 1 else "one of these transformers"
    return Control(f"disabled_optimizers={names!r}", culprit, functools.partial(run, names), finer)
