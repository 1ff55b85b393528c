"""Short, printable text for pictures, and how wide it is."""

from __future__ import annotations

import functools
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

import numpy as np

from jitscope.devices import is_simulated
from jitscope.ir.graph import Graph, Node, Value
from jitscope.ir.literals import format_literal
from jitscope.ir.types import ANY, ARRAY, AbsentArray, Shape, Tensor, type_of
from jitscope.ops.record import display_name, record

_NARROW = frozenset("fijlrtI .,:;'|!/\\[]()-·")
_WIDE = frozenset("mwMW%@…×→↻▸▾–")


def printable(text: str) -> str:
    """Text with escapes for the characters that XML cannot hold or a reader cannot see."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else char.encode("unicode_escape").decode() for char in text)


def clip(text: str, limit: int) -> str:
    """The start of a text. A number in a list is left out whole, since a part of it would be another number."""
    if len(text) <= limit:
        return text
    start = text[: limit - 1]
    return (start if text[limit - 1] in ",)] " else re.sub(r"(?<=[\[(= ])-?[\d.]*(e[-+]?\d*)?$", "", start)) + "…"


def clip_start(text: str, limit: int) -> str:
    """The end of a text, which is where paths differ."""
    return text if len(text) <= limit else "…" + text[1 - limit :]


def short_name(name: str) -> str:
    """A value's name without its scopes, if it is long."""
    return name if len(name) <= 18 else clip_start(name.rpartition("/")[2] or name, 20)


def short_names(names: Iterable[str]) -> dict[str, str]:
    """The short name of each of some values that show together. Those that would read alike keep more of a path."""
    short = {name: short_name(name) for name in names}
    counts = Counter(short.values())
    if len(counts) == len(short):
        return short
    longer = distinct_names(short)
    return {name: longer[name] if counts[each] > 1 else each for name, each in short.items()}


def titled(name: str, label: str) -> str:
    """A name for a list, with its label unless it holds that already."""
    name = clip_start(name, 80)
    return name if label in name else f"{name} · {label}"


def distinct_names(names: Iterable[str]) -> dict[str, str]:
    """For each name, as few of its last path steps as tell it from the others."""
    paths = {name: name.removesuffix("_output_0").split("/") for name in names}
    found: dict[str, str] = {}
    for count in range(1, max(map(len, paths.values()), default=0) + 1):
        tails = {name: "/".join(path[-count:]) for name, path in paths.items()}
        counts = Counter(tails.values())
        found = {name: tail for name, tail in tails.items() if counts[tail] == 1} | found
    return {name: found.get(name, name) for name in paths}


def width(text: str, size: float, bold: bool = False) -> float:
    """A generous guess of a text's width in pixels, since the font is the browser's choice."""
    ems = sum(
        0.39 if char in _NARROW else 1.0 if char in _WIDE or ord(char) > 0x2E7F else 0.7 if char.isupper() else 0.62
        for char in text
    )
    return ems * size * (1.1 if bold else 1.0)


def op_label(node: Node) -> str:
    """What a node is called in a picture: its op without the usual domains, its callee, or in a net its name."""
    if isinstance(callee := node.attrs.get("callee"), Graph):
        return callee.name
    if "host_name" in node.attrs:
        return str(node.attrs["host_name"])
    if node.op == "if" and node.inputs[0].node is not None and node.inputs[0].node.op == "np.geterr":
        return "with errstate"
    if node.op == "invalid":
        return f"✕ {node.attrs.get('was', 'invalid')}"
    return node.name if node.op == "net.op" else display_name(node.op)


def device_label(name: str) -> str:
    """The name of a device or of its stream, which says so if it is simulated."""
    return f"{name} (simulated)" if is_simulated(name) else name


def type_label(value: Value) -> str:
    """A value's type for an edge, with long names of sizes cut, or nothing if nothing is known."""
    kind = value.type
    if not isinstance(kind, Tensor):
        return "" if kind == ANY else str(kind)
    node = value.node if value.node and not value.is_constant else next((user for user, _ in value.uses), None)
    if node is not None and (stored_as := record(node).stored_as) and (stored := stored_as(node, value)):
        return f"{_tensor_label(stored[0], kind.shape)} {stored[1]}"
    return _tensor_label(kind.dtype, kind.shape)


@functools.lru_cache(maxsize=4096, typed=True)  # typed, since NumPy holds None equal to float64
def _tensor_label(dtype: np.dtype | None, shape: Shape | None) -> str:
    kind = Tensor(dtype, shape and tuple(_short_dim(dim) if isinstance(dim, str) else dim for dim in shape))
    return "" if kind == ARRAY else str(kind)


def _short_dim(name: str) -> str | None:
    word = name.partition("_")[0]
    if word == "unk" or not word.isidentifier():
        return None
    return name if len(name) <= 5 else word if len(word) <= 5 else word[:3]


def is_bulky(value: Any) -> bool:
    """Whether a constant is shown by its type and not by its numbers."""
    return isinstance(value, AbsentArray) or (isinstance(value, np.ndarray) and (value.size > 4 or value.ndim > 1))


def literal(value: Any) -> str:
    """A constant or an attribute, in short."""
    if is_bulky(value):
        return str(type_of(value))
    if isinstance(value, np.ndarray):
        return literal(value[()]) if value.ndim == 0 else f"[{', '.join(map(literal, value))}]"
    if isinstance(value, float | np.floating):
        return repr(float(f"{value:.5g}"))
    if isinstance(value, np.generic | np.dtype):
        return str(value)
    if isinstance(value, slice):
        bounds = (value.start, value.stop) if value.step is None else (value.start, value.stop, value.step)
        return ":".join("" if bound is None else literal(bound) for bound in bounds)
    if isinstance(value, tuple | list):
        items = ", ".join(map(literal, value[:12]))
        if len(value) > 12:
            items += ", …"
        if isinstance(value, tuple):
            return f"({items},)" if len(value) == 1 else f"({items})"
        return f"[{items}]"
    return value.__name__ if isinstance(value, type) else format_literal(value, None)
