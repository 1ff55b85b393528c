"""A run of elementwise ops, described so that a device can make one kernel of it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class Operand(NamedTuple):
    """An array that a group reads or writes. With no `shape` it is a number, which is given at each launch."""

    dtype: np.dtype | None = None
    shape: tuple[int, ...] | None = None
    strides: tuple[int, ...] = ()


class Step(NamedTuple):
    """One op. `sources` count through the group's operands, and then on through the results of its steps."""

    op: str
    function: Callable[..., Any]  # of host arrays, into `out=`
    sources: tuple[int, ...]
    reads_as: tuple[np.dtype, ...]  # the dtype in which it takes each source
    dtype: np.dtype


class Group(NamedTuple):
    """Steps whose results all have one shape. `results` holds those that are stored, by the number of the step."""

    shape: tuple[int, ...]
    operands: tuple[Operand, ...]
    steps: tuple[Step, ...]
    results: dict[int, Operand]
