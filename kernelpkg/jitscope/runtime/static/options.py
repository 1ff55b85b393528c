"""Keeps a node out of a generated kernel if it has an option that the kernel does not know.

A fused formula, a compiled view and a tuned product each list the options that they implement. A recipe lists them as
its parameters. So a new option of an op runs on the op's own kernel until it is added there.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from jitscope.ir import attributes
from jitscope.ir.graph import Node

ANY_VALUE = object()
KnownOptions = Mapping[str, Any]
"""For each option that a kernel implements, the one string that it may be, or `ANY_VALUE`."""


def has_only_options(node: Node, known: KnownOptions) -> bool:
    """Whether `known` covers all of a node's attributes and named inputs."""
    given = attributes.options(node.attrs) | dict.fromkeys(node.keywords)
    return all(
        known.get(name) is ANY_VALUE or (isinstance(value, str) and value == known.get(name))
        for name, value in given.items()
    )
