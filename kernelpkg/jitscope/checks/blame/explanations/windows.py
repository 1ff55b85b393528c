"""The second side pads an image or a sequence in another way, ahead of a convolution or a pooling."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any, Literal

import numpy as np

from jitscope.checks.blame.site import Candidate, Site, is_real
from jitscope.checks.causes import Padding

Mode = Literal["constant", "reflect", "edge", "wrap"]
_MODES: dict[str, Mode] = {"by reflection": "reflect", "by repeating the edge": "edge", "by wrapping around": "wrap"}
_REACH = 4  # results at each border that may read the padding


def other_padding(site: Site) -> Iterator[Candidate]:
    """The operand gets a wide margin, so that the op's own padding is only read by results that are cut off again."""
    for node in site.nodes:
        if "pad" in node.op.lower() and (mode := node.attrs.get("mode", "constant")) != "constant":
            yield Candidate(
                Padding(how=f"in the mode {mode!r}", side=0), site.with_attributes(node, {"mode": "constant"})
            )
    for node in site.arithmetic[:3]:
        given, made = site.inner.get(node.inputs[0]), site.inner[node.outputs[0]]
        is_windowed = any(word in node.op.lower() for word in ("conv", "pool")) and "transpose" not in node.op.lower()
        if not is_windowed or not is_real(given) or not is_real(made) or not given.ndim == made.ndim > 2:
            continue
        strides = [max(1, round(x / y)) for x, y in zip(given.shape[2:], made.shape[2:], strict=True)]
        padded = functools.partial(_padded, strides, made.shape[2:])
        for how, other in _MODES.items():
            yield Candidate(Padding(how=how), {node: functools.partial(padded, other, 0)})
        for shift in (1, 2, 3, -1):
            words = ("less", "more") if shift > 0 else ("more", "less")
            cause = Padding(how=f"{abs(shift)} {words[0]} at the start and {abs(shift)} {words[1]} at the end")
            yield Candidate(cause, {node: functools.partial(padded, "constant", shift)})


def _padded(strides: list[int], sizes: tuple[int, ...], mode: Mode, shift: int, kernel: Any, x: Any, *rest: Any) -> Any:
    """With a `shift`, each window starts so many elements further on, as TensorFlow's "SAME" has it for a stride."""
    widths = [(0, 0), (0, 0), *((_REACH * stride - shift, _REACH * stride + shift) for stride in strides)]
    return kernel(np.pad(x, widths, mode), *rest)[(..., *(slice(_REACH, _REACH + size) for size in sizes))]
