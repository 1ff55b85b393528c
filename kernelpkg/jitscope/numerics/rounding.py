"""Whether the difference of two arrays is more than rounding to a float format gives.

An array is judged as a whole and in *slices*: each row, and each index of each axis. A slice is held against its own
size, so a column of scores does not hide beside four columns of pixels.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitscope.base.dtypes import bits, float_info, is_float, widened
from jitscope.numerics.error import CLAMPED, as_doubles, fill_bound, odd_elements, row_blocks, with_clamps_undone

_LEAST_SLICE = 8  # elements; the errors of fewer are too uneven to judge
_MARGIN, _SLICE_MARGIN = 3, 6  # times the measured effect of rounding. There are many slices, so chance goes further
_EVIDENCE = 16  # numbers that need all digits of a format, from which an array is taken to be in it
_SAMPLE = 4096
_LONG = np.uint32(0x3FFFF)  # the bits of a float32 beyond its first six digits


class Format(NamedTuple):
    """A kind of float. `eps` is the gap above 1, and `tiny` the least number that has all its digits."""

    name: str
    eps: float
    most: float
    tiny: float

    @property
    def is_narrow(self) -> bool:
        return self.eps > FLOAT32.eps

    @property
    def floors(self) -> tuple[float, float]:
        """The error of a whole array, and of a slice, that is rounding whatever made it.

        Kernels for float32 and float64 approximate functions and add up long sums, which costs far more than `eps`.
        """
        if self.is_narrow:
            return 0.75 * self.eps, 2.5 * self.eps
        return (3e-5, 1e-4) if self.eps > FLOAT64.eps else (3e-10, 1e-9)

    @property
    def least(self) -> float:
        """The size below which numbers are lost. Kernels for float32 may take all below `tiny` as zero."""
        return self.tiny * self.eps if self.tiny > FLOAT32.tiny else self.tiny

    @property
    def cap(self) -> float:
        """The largest error of a model's outputs that may still count as agreement."""
        return 5e-2 if self.eps > FLOAT16.eps else 1e-2

    def __str__(self) -> str:
        return self.name


FLOAT64 = Format("float64", 2.0**-52, float(np.finfo("d").max), 2.0**-1022)
FLOAT32 = Format("float32", 2.0**-23, float(np.finfo("f").max), 2.0**-126)
FLOAT16 = Format("float16", 2.0**-10, 65504.0, 2.0**-14)
BFLOAT16 = Format("bfloat16", 2.0**-7, (2 - 2.0**-7) * 2.0**127, FLOAT32.tiny)
TF32 = FLOAT32._replace(name="TF32", eps=FLOAT16.eps)
FORMATS = {each.name: each for each in (FLOAT64, FLOAT32, FLOAT16, BFLOAT16, TF32)}


@functools.cache
def format_of(dtype: np.dtype | None) -> Format | None:
    """None for integers, and for floats of one byte, which are a form of quantization that nothing computes in."""
    if dtype is None or not is_float(dtype) or dtype.itemsize < 2:
        return None
    return FORMATS.get(float_info(dtype).dtype.name, FLOAT64)


def coarsest(formats: Iterable[Format | None]) -> Format | None:
    return max(filter(None, formats), key=lambda each: each.eps, default=None)


def format_held(item: Any) -> Format | None:
    """The format that an array's numbers were rounded to, which may be narrower than its dtype.

    >>> format_held(np.linspace(1, 2, 99, dtype=np.float16).astype(np.float32)).name
    'float16'
    """
    own = format_of(getattr(item, "dtype", None))
    if own is None or item.dtype.kind != "f":
        return own
    sample = as_doubles(item.flat[:: item.size // _SAMPLE | 1])
    digits = np.frexp(np.unique(sample[np.isfinite(sample)]))[0]
    for each in (BFLOAT16, FLOAT16, FLOAT32):
        steps = digits * (2 / each.eps)
        if each.eps > own.eps and not (steps % 1).any() and np.count_nonzero(steps % 2) >= _EVIDENCE:
            return each
    return own


class Deviation(NamedTuple):
    """Sums over the whole of two arrays, and then over each slice.

    They are of the squared differences, of the first array's squares, and of ones. `slope` is the share of the first
    array that the difference holds: 0.03 for a factor of 1.03. Rounding has none.
    """

    distances: np.ndarray
    sizes: np.ndarray
    counts: np.ndarray
    slope: float = 0.0
    scale: float = 1.0  # by which both arrays were divided, so that their squares have a value

    @property
    def error(self) -> float:
        distance, size = float(self.distances[0]), float(self.sizes[0])
        return math.sqrt(distance / size) if size else math.inf if distance else 0.0

    @property
    def distance(self) -> float:
        return math.sqrt(self.distances[0]) * self.scale

    @property
    def typical_error(self) -> float:
        """That of the median slice, if it is the larger. One huge channel can hide it."""
        has_size = self.sizes > 0
        errors = self.distances[has_size] / self.sizes[has_size]
        return max(self.error, math.sqrt(np.median(errors))) if errors.size else self.error

    def distances_at(self, scale: float) -> np.ndarray:
        with np.errstate(all="ignore"):
            return np.nan_to_num(self.distances * np.square(np.float64(self.scale) / scale), posinf=1e300)

    def is_within(self, format: Format, *effects: Sequence[Deviation], exact: bool = False) -> bool:
        """Whether rounding accounts for it. Each of `effects` has what rounding did on one side, in some tries.

        Numbers that should be `exact`, such as indices, are allowed those effects and nothing more.
        """
        if not self.distances[0]:
            return True
        if math.isinf(self.distances[0]):
            return False
        noise, slope = np.zeros(len(self.sizes)), 0.0
        for group in effects:
            usable = [x for x in group if x.sizes.shape == noise.shape and math.isfinite(x.distances[0])]
            noise += sum(x.distances_at(self.scale) for x in usable) / max(1, len(usable))
            slope += max((abs(x.slope) for x in usable), default=0.0)
        (whole, part), roots = (0.0, 0.0) if exact else format.floors, np.sqrt(self.counts)
        allowed = part * np.sqrt(self.sizes) + _SLICE_MARGIN * np.sqrt(noise)
        margin = _MARGIN if self.counts[0] >= _LEAST_SLICE else _SLICE_MARGIN
        allowed[0] = whole * math.sqrt(self.sizes[0]) + margin * math.sqrt(noise[0])
        if not exact:
            allowed += roots * (format.least / self.scale)
            if noise[0] >= self.sizes[0] and self.distances[0] <= noise[0]:
                return True  # it is zero but for rounding, so its slices say nothing
        has_no_slope = abs(self.slope) <= whole + _SLICE_MARGIN * slope or self.distances[0] <= noise[0]
        if has_no_slope and (np.sqrt(self.distances) <= allowed).all():
            return True
        # A slice that is nearly zero may still get the error of a typical element, and a share of its neighbours' sums.
        allowed[1:] += _SLICE_MARGIN * math.sqrt(np.median(noise / self.counts))
        allowed[1:] += roots[1:] * (4 * min(format.eps, FLOAT32.eps) * math.sqrt(np.median(self.sizes / self.counts)))
        is_lost = self.distances[0] <= self.counts[0] * (format.least / self.scale) * (format.least / self.scale)
        return bool((has_no_slope or is_lost) and (np.sqrt(self.distances) <= allowed).all())

    @property
    def worst_error(self) -> float:
        """That of the worst slice, of those that are not nearly empty."""
        has_size = self.sizes / self.counts > 1e-6 * self.sizes[0] / self.counts[0]
        return max(self.error, math.sqrt(np.max(self.distances[has_size] / self.sizes[has_size], initial=0)))


SAME = Deviation(np.zeros(1), np.ones(1), np.ones(1))
UNLIKE = Deviation(np.full(1, math.inf), np.ones(1), np.ones(1))


def deviation(old: Any, new: Any) -> Deviation:
    """How `new` departs from `old`, which has the same shape. The fill of a mask counts as equal to any other fill.

    >>> round(deviation(np.array([3.0, 4.0, -1e9]), np.array([3.3, 4.4, -np.inf])).slope, 6)
    0.1
    """
    old, new = np.asarray(old), np.asarray(new)
    if not old.size:
        return SAME
    with np.errstate(all="ignore"):
        if "c" in old.dtype.kind + new.dtype.kind:
            old, new = (np.stack([each.real, each.imag], -1) for each in (old, new))
        found = _sums(old, new)
        if found.distances[0] + found.sizes[0] < CLAMPED**2 and found.sizes[0] > 1e-20:
            return found
        x, y = _without_fills(widened(old), widened(with_clamps_undone(old, new)))
        if odd_elements(x, y).any():
            return UNLIKE
        x, y = (np.where(np.isfinite(x), each, 0) for each in (x, y))
        largest = max(float(np.abs(x).max()), float(np.abs(y).max()))
        if not largest or 1e-8 < largest < 1e8:
            return _sums(x, y)
        return _sums(as_doubles(x) / largest, as_doubles(y) / largest)._replace(scale=largest)


def _without_fills(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    filled = (x <= -CLAMPED) & (y <= -CLAMPED)
    if filled.any() and x[~filled].any():
        filled &= -x >= fill_bound(np.abs(x))
    return (np.where(filled, 0, x), np.where(filled, 0, y)) if filled.any() else (x, y)


def _sums(old: np.ndarray, new: np.ndarray) -> Deviation:
    rows: list[Any] = []
    columns: Any = 0.0
    product = 0.0
    for block in row_blocks(old, new):
        x, y = map(widened, block)
        d = y - x
        rows.append([np.einsum("ij,ij->i", each, each) for each in (d, x)])
        columns = columns + np.array([np.einsum("ij,ij->j", each, each) for each in (d, x)], np.float64)
        product += float(np.einsum("ij,ij->", d, x))
    by_row = np.concatenate(rows, axis=1, dtype=np.float64)
    groups = [by_row.sum(axis=1, keepdims=True)]
    if old.ndim > 1:
        lead = [size for size in old.shape[:-1] if size > 1]
        groups += [by_row, columns]
        for axis in range(len(lead) if len(lead) > 1 else 0):
            others = tuple(at + 1 for at in range(len(lead)) if at != axis)
            groups.append(by_row.reshape(2, *lead).sum(axis=others))
    groups[1:] = [each for each in groups[1:] if old.size >= _LEAST_SLICE * each.shape[1] > _LEAST_SLICE]
    distances, sizes = np.concatenate(groups, axis=1)
    counts = np.concatenate([np.full(each.shape[1], old.size / each.shape[1]) for each in groups])
    return Deviation(distances, sizes, counts, product / float(sizes[0]) if sizes[0] else 0.0)


def is_round(item: Any) -> bool:
    """Whether all floats in a number or an array have so few digits that arithmetic on them is exact."""
    if not isinstance(item, np.ndarray | np.floating | float) or format_of((array := np.asarray(item)).dtype) is None:
        return True
    digits = np.frexp(as_doubles(array.flat[:: array.size // 256 | 1]).real)[0] * 64
    return bool((digits == np.rint(digits)).all())


def jittered(item: Any, format: Format, seed: int, *, spares_round: bool = True) -> Any:
    """An array with each float moved about as far as rounding to a format moves it.

    Equal numbers move alike, as they round alike, so the fill of a mask stays level. Numbers of few digits, such as
    0.5, are exact in every format, unless they are what is left of a longer result.
    """
    if not isinstance(item, np.ndarray | np.floating) or format_of(item.dtype) is None:
        return item
    multiplier = np.random.default_rng(seed).integers(1 << 31, dtype=np.uint32) * np.uint32(2) + np.uint32(1)
    reach = (0.37 if format.is_narrow else 2) * format.eps
    with np.errstate(all="ignore"):
        raw = bits(np.array(np.real(item), np.float32))
        hashed = (raw ^ (raw >> np.uint32(16))) * multiplier
        hashed = (hashed ^ (hashed >> np.uint32(15))) * multiplier
        shares = hashed.view(np.int32).astype(np.float32) * np.float32(reach / 2**31)
        moved = item + item * (np.where(raw & _LONG, shares, np.float32(0)) if spares_round else shares)
        return np.where(np.isfinite(moved), moved, item).astype(item.dtype)[() if np.isscalar(item) else ...]


def is_converted(old: Any, new: Any) -> bool:
    """Whether two constants are the same numbers, as far as the narrower of their float dtypes can hold them."""
    if not isinstance(old, np.ndarray | np.generic | float) or np.shape(old) != np.shape(new):
        return False
    old, new = np.asarray(old), np.asarray(new)
    if old.dtype == new.dtype or not (is_float(old.dtype) and is_float(new.dtype)):
        return bool(old.dtype == new.dtype and np.array_equal(old, new))
    wide, narrow = (old, new) if old.itemsize >= new.itemsize else (new, old)
    if not wide.flags.c_contiguous and wide.T.flags.c_contiguous:
        wide, narrow = wide.T, narrow.T
    info = float_info(narrow.dtype)
    with np.errstate(all="ignore"):
        for x, y in row_blocks(wide, narrow):
            if x.dtype.kind == "c" or not np.array_equal(bits(x.astype(y.dtype)), bits(y)):
                y, x = as_doubles(with_clamps_undone(x, y)), as_doubles(x)
                close = np.abs(x - y) <= float(info.eps) * np.abs(x) + 2 * float(info.smallest_subnormal)
                is_same = (y == as_doubles(x.astype(narrow.dtype))) | (np.isnan(x) & np.isnan(y))
                if not (close | is_same).all():
                    return False
    return True
