"""A trial in which a decoder's cache holds more. A prompt's cache is empty, which hides every use of its length."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from jitscope.base.dtypes import is_float
from jitscope.checks.decoding import names
from jitscope.checks.decoding.names import Use
from jitscope.checks.matching.ports import Ports
from jitscope.checks.trials.generate import Trial

_MORE = 3  # tokens
_COUNTS = (Use.POSITIONS, Use.SLOTS, Use.PAST_LENGTH, Use.TOTAL_LENGTH, Use.LAST_POSITIONS)


def with_longer_cache(first: Trial, ports: Ports, seed: int) -> Trial | None:
    """None if no input is a cache of open length: one that is empty, or is named so. Masks and positions follow it."""
    partners = [ports.b.inputs[ports.inputs[at]] if at in ports.inputs else x for at, x in enumerate(ports.a.inputs)]
    titles = [[value.name for value in each] for each in (ports.a.inputs, partners)]
    uses = [names.uses(each) for each in titles]
    rng, values, grown = np.random.default_rng(seed), list(first.values), []
    for at, item in enumerate(values):
        keys = [key for each in titles if (key := names.past_key(each[at])) is not None]
        sides = zip((ports.a.inputs[at], partners[at]), ports.are_eager, strict=True)
        shapes = [value.shape for value, is_eager in sides if not is_eager]
        if (axis := _length_axis(item, shapes, is_named=bool(keys))) is not None and not any(map(names.is_fixed, keys)):
            more = rng.standard_normal((*item.shape[:axis], _MORE, *item.shape[axis + 1 :])).astype(item.dtype)
            values[at] = np.concatenate([more, item], axis)
            grown.append(at)
    if not grown:
        return None
    for at, item in enumerate(first.values):
        use = uses[0].get(titles[0][at]) or uses[1].get(titles[1][at])
        if use is Use.MASK and np.ndim(item) and item.shape[-1] and "encoder_hidden_states" not in titles[0]:
            is_additive = is_float(item.dtype) and not (item > 0).any()
            values[at] = np.pad(item, [(0, 0)] * (item.ndim - 1) + [(_MORE, 0)], constant_values=not is_additive)
        elif use in _COUNTS and isinstance(item, np.ndarray):
            values[at] = np.asarray(item + _MORE, item.dtype)
        elif use is Use.HAS_PAST:
            values[at] = np.ones_like(item)
    return Trial(f"{titles[0][grown[0]]} of shape {list(values[grown[0]].shape)}", values, resized=True)


def _length_axis(item: Any, shapes: Sequence[Any], *, is_named: bool) -> int | None:
    """`shapes` are those that the graphs declare. Eager code declares none."""
    if not isinstance(item, np.ndarray) or not is_float(item.dtype) or item.ndim < 2:
        return None
    declared = [shape for shape in shapes if shape is not None and len(shape) == item.ndim]
    axes = [axis for axis in range(item.ndim) if not any(isinstance(shape[axis], int) for shape in declared)]
    if empty := [axis for axis in axes if not item.shape[axis]]:
        return empty[0]
    inner = [axis for axis in axes if axis]
    return None if not is_named or not inner else item.ndim - 2 if item.ndim - 2 in inner else inner[-1]
