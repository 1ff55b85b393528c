"""Numbers, sizes and times as people read them."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitscope.base.dtypes import is_float, widened


def plural(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def format_number(value: Any, digits: int = 4) -> str:
    """A float with so many significant digits. Any other value is written as `str` writes it."""
    array = np.asarray(value)
    if array.size != 1 or not is_float(array.dtype):
        return str(value)
    return f"{widened(array).item():.{digits}g}".replace("nan", "NaN")


def format_bytes(count: float) -> str:
    for unit in ("B", "KiB", "MiB", "GiB"):
        if count < 999.5:
            return f"{count:.3g} {unit}"
        count /= 1024
    return f"{count:,.1f} TiB"


def format_count(count: float) -> str:
    """A count with three digits, such as "22.6 M"."""
    for unit in ("", " k", " M", " G"):
        if count < 999.5:
            return f"{count:.3g}{unit}"
        count /= 1000
    return f"{count:,.1f} T"


def format_seconds(seconds: float) -> str:
    for unit, scale in (("µs", 1e6), ("ms", 1e3)):
        if seconds * scale < 999.5:
            return f"{seconds * scale:.3g} {unit}"
    return f"{seconds:.3g} s"


def tell_apart(one: Any, other: Any) -> tuple[str, str]:
    """Two numbers, each with as many digits as tell them apart.

    >>> tell_apart(1.0, 1.000002)
    ('1', '1.000002')
    """
    pairs = [(format_number(one, digits), format_number(other, digits)) for digits in range(4, 18)]
    return next((pair for pair in pairs if pair[0] != pair[1]), pairs[0])


def a_kind(value: Any) -> str:
    """What sort of object a value is, with its article: "an int", "a CuPy array"."""
    kind = type(value)
    library = {"numpy": "NumPy", "cupy": "CuPy"}.get(kind.__module__.partition(".")[0])
    name = f"{library} array" if library and kind.__name__ == "ndarray" else kind.__name__
    return f"{'an' if name[0] in 'aeioAEIO' else 'a'} {name}"
