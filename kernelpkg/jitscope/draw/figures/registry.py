"""The decomposition registry as pictures of what decomposes into what."""

from __future__ import annotations

import textwrap
from collections.abc import Iterable

from jitscope.draw.outline.parts import Link, Outline, Part
from jitscope.ops.record import Alias, find
from jitscope.passes.registry import require
from jitscope.runtime.decompositions import Decompositions

_PLUMBING = ("python", "control")
_ROW_LENGTH = 44


def family_of(op: str) -> str:
    found = find(op)
    return "" if found is None else found.family


def computing_parts(registry: Decompositions, op: str) -> list[str]:
    """The ops that a decomposition uses, less the branches, tuples and questions about types that steer it."""
    return [part for part in registry.parts(op) if not _is_plumbing(part)] if op in registry else []


def _is_plumbing(op: str) -> bool:
    found = find(op)
    return found is not None and (found.family in _PLUMBING or found.alias is Alias.METADATA or op.startswith("np."))


def family_tree(registry: Decompositions, ops: Iterable[str], *, whole: bool = False) -> Part:
    """A part for each of these ops and each that they come to, at any depth. Only a `whole` one has the plumbing."""
    parts = {op: _part(op) for op in ops}
    pending = list(parts)
    for op in pending:
        for used in registry.parts(op) if whole and op in registry else computing_parts(registry, op):
            if used not in parts:
                parts[used] = _part(used)
                pending.append(used)
            parts[used].links.append(Link(parts[op], op))
    return Part("", "scope", "decompositions", children=list(parts.values()))


def poster(registry: Decompositions) -> Outline:
    """Our own composites and those that the user registered, with their core ops as rows, which keeps edges few."""
    root = family_tree(registry, (op for op in registry if "::" not in op or not require(op).builtin))
    root.children = [part for part in root.children if part.name in registry]
    for part in root.children:
        core = (op for op in computing_parts(registry, part.name) if op not in registry)
        part.rows = tuple(textwrap.wrap(", ".join(core), _ROW_LENGTH))
    return Outline(root, across=True)


def _part(op: str) -> Part:
    return Part(op, "op", op, family_of(op))
