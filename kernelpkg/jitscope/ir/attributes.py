"""The three attributes that are jitscope's own bookkeeping, and no options of an op.

Their spellings are part of the text form and of saved files, so they never change.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

RANDOM_KEY = "draw"
"""A tuple of numbers that, with the run's seed, picks the generator of a random op, or of those inside a call."""
VARIANT = "via"
"""Which of an op's kernels runs, where spellings differ: `a + b` joins lists, and `np.add(a, b)` does not."""
OVERLOAD = "overload"
"""Which of the signatures of one of torch's ops a node has."""


def without_random_key(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes on which two nodes must agree to compute the same function."""
    return {name: value for name, value in attrs.items() if name != RANDOM_KEY}


def options(attrs: Mapping[str, Any]) -> dict[str, Any]:
    """The attributes that a kernel takes as keywords, and that users are shown."""
    return {name: value for name, value in attrs.items() if name not in (RANDOM_KEY, VARIANT)}
