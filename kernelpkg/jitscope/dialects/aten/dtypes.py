"""torch's dtypes as NumPy's, and its rules of promotion."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from jitscope.ir.types import dtype_from_name

_NAMES = {
    **dict(enumerate(["uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"])),
    **dict(enumerate(["complex64", "complex128", "bool"], 9)),
    15: "bfloat16",
    **dict(enumerate(["float8_e5m2", "float8_e4m3fn", "float8_e5m2fnuz", "float8_e4m3fnuz"], 23)),
    **dict(enumerate(["uint16", "uint32", "uint64"], 27)),
}
BY_CODE = {code: dtype_from_name(name) for code, name in _NAMES.items()}
"""TorchScript holds a dtype as a number. torch and NumPy agree on the names."""
BY_NAME = {dtype.name: dtype for dtype in BY_CODE.values()}
CODES = {dtype: code for code, dtype in BY_CODE.items()}
HALVES = (BY_NAME["float16"], BY_NAME["bfloat16"])

_OF_NUMBERS = {bool: BY_NAME["bool"], int: BY_NAME["int64"], float: BY_NAME["float32"], complex: BY_NAME["complex64"]}
_CATEGORIES = {"b": 0, "u": 1, "i": 1, "f": 2, "V": 2, "c": 3}


def _standing(operand: Any) -> tuple[int, np.dtype]:
    if type(operand) in _OF_NUMBERS:
        return 2, _OF_NUMBERS[type(operand)]
    return 0 if operand.ndim else 1, operand.dtype


def _promote(a: np.dtype, b: np.dtype) -> np.dtype:
    lower, higher = sorted((a, b), key=lambda dtype: _CATEGORIES[dtype.kind])
    if lower == higher or _CATEGORIES[lower.kind] < 2 <= _CATEGORIES[higher.kind]:
        return higher
    return np.promote_types(*(np.float32 if dtype in HALVES else dtype for dtype in (a, b)))


@functools.cache
def _result_type(standings: tuple[tuple[int, np.dtype], ...]) -> np.dtype:
    groups = ([dtype for standing, dtype in standings if standing == each] for each in range(3))
    result, *weaker = (functools.reduce(_promote, group) for group in groups if group)
    for dtype in weaker:
        if _CATEGORIES[dtype.kind] > _CATEGORIES[result.kind]:
            result = _promote(result, _OF_NUMBERS[complex]) if _CATEGORIES[result.kind] == 2 else dtype
    return result


def result_type(*operands: Any) -> np.dtype:
    """The dtype that torch computes in. A 0-d tensor, and below it a Python number, counts only if of a higher kind."""
    return _result_type(tuple(_standing(operand) for operand in operands if operand is not None))
