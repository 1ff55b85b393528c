"""The long tail of NumPy and of Python's own library: functions that run as they are, with no shape rule."""

from __future__ import annotations

import copy
import functools
import inspect
import itertools
import operator
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np

from jitscope.ir.attributes import VARIANT
from jitscope.ir.graph import Node
from jitscope.ir.literals import is_literal
from jitscope.ops import python  # noqa: F401  (their ops get further spellings here)
from jitscope.ops.numpy import arrays  # noqa: F401  (their ops get further spellings here)
from jitscope.ops.numpy.elementwise import DUNDERS
from jitscope.ops.record import OPS, SPELLINGS, Alias, Effect, Op, Trait, register
from jitscope.ops.samples import Sample, bools, floats, ints

_M, _V, _SQUARE, _INTS = floats(2, 3), floats(4), floats(3, 3), ints(4, high=3)
_ANY_ARGUMENTS = "*args; *, **"


def _as_list(function: Any) -> Any:
    return lambda *args, **kwargs: list(function(*args, **kwargs))


def _beyond_sample(function: Any, count: int, node: Node) -> Alias | None:
    """What a test has shown of an op holds for calls like its sample, with `count` operands.

    With further literals a result may be an operand itself. With any other argument it may write, too.
    """
    further, options = node.operands[count:], node.attrs.keys()
    if not further and not node.keywords and not options:
        return None
    names = [*options, *_parameters_of(function)[count : len(node.operands)]]
    literals = all(value.is_constant and is_literal(value.constant) for value in further)
    keeps = literals and not set(node.keywords) - {"out"} and "overwrite_input" not in names
    return Alias.UNKNOWN if not keeps else None if OPS[node.op].alias is Alias.WRITE else Alias.ANY_VIEW


@functools.cache
def _parameters_of(function: Any) -> list[str]:
    return list(inspect.signature(function).parameters) if inspect.isfunction(inspect.unwrap(function)) else []


def _add(name: str, function: Any, alias: Alias, case: Sample | None, *, lazy: bool = False, **more: Any) -> None:
    help = f"`{name.removeprefix('py.')}`{', as a list' if lazy else ''}."
    kernel, samples = _as_list(function) if lazy else function, [case] if case else []
    if name.startswith("np.") and case is not None:
        more["alias_for"] = functools.partial(_beyond_sample, function, len(case.operands))
    more["traits"] = Trait.SEES_STORAGE if name.endswith("_memory") else Trait.NONE
    register(Op(name, "python", help, _ANY_ARGUMENTS, kernel, alias=alias, samples=samples, **more), function)


for _names, _alias, _case in [
    ("diag_indices hamming hanning blackman bartlett fft.fftfreq fft.rfftfreq", Alias.FRESH, Sample(3)),
    ("diag_indices_from triu_indices_from tril_indices_from linalg.cond linalg.svdvals", Alias.FRESH, Sample(_SQUARE)),
    (
        "fft.fftn fft.ifftn fft.rfft2 fft.irfft2 fft.rfftn fft.irfftn fft.fftshift fft.ifftshift",
        Alias.FRESH,
        Sample(_M),
    ),
    ("linalg.vector_norm linalg.matrix_norm nancumsum nancumprod unwrap ediff1d diagflat", Alias.FRESH, Sample(_M)),
    ("fix frexp modf isreal iscomplex lexsort i0 unique_counts unique_inverse", Alias.FRESH, Sample(_M)),
    ("vander roots poly polyder polyint", Alias.FRESH, Sample(_V)),
    ("packbits bitwise_count", Alias.FRESH, Sample(_INTS)),
    ("unpackbits", Alias.FRESH, Sample(floats(2, low=0, dtype="uint8"))),
    ("setdiff1d intersect1d union1d setxor1d divmod histogram2d polymul polyadd", Alias.FRESH, Sample(_INTS, _INTS)),
    ("nanpercentile nanquantile", Alias.FRESH, Sample(_M, 0.5)),
    ("array_equiv shares_memory may_share_memory", Alias.FRESH, Sample(_M, _M)),
    ("polyfit", Alias.FRESH, Sample(_V, _V, 1)),
    ("geomspace", Alias.FRESH, Sample(1, 8, 4)),
    ("ravel_multi_index", Alias.FRESH, Sample((_INTS, _INTS), (3, 3))),
    ("choose", Alias.FRESH, Sample(_INTS, (_V, _V, _V))),
    ("extract", Alias.FRESH, Sample(bools(4), _V)),
    ("resize", Alias.FRESH, Sample(_V, (2, 3))),
    ("block linalg.multi_dot", Alias.FRESH, Sample([_SQUARE, _SQUARE])),
    ("fromiter", Alias.FRESH, Sample([1, 2], float)),
    ("asanyarray asfortranarray trim_zeros lib.stride_tricks.as_strided", Alias.ANY_VIEW, Sample(_V)),
    ("ix_", Alias.ANY_VIEW, Sample(_INTS, _INTS)),
    ("rollaxis", Alias.ANY_VIEW, Sample(_M, 1)),
    ("place", Alias.WRITE, Sample(_V, bools(4), (1.0,))),
]:
    for _name in _names.split():
        _add(f"np.{_name}", operator.attrgetter(_name)(np), _alias, _case)

_add("np.ndindex", np.ndindex, Alias.FRESH, Sample(2, 3), lazy=True)
_add("np.ndenumerate", np.ndenumerate, Alias.FRESH, Sample(_M), lazy=True)
for _name, _case in [
    ("product", Sample(_M, (1, 2))),
    ("chain", Sample(_M, (1, 2))),
    ("zip_longest", Sample(_M, (1,))),
    ("combinations", Sample(_M, 2)),
    ("permutations", Sample(_M)),
    ("pairwise", Sample(_M)),
    ("accumulate", Sample(_M)),
    ("islice", Sample(_M, 1)),
]:
    _add(f"itertools.{_name}", getattr(itertools, _name), Alias.CONTAINER, _case, lazy=True)
for _function, _case in [(ord, Sample("a")), (chr, Sample(97)), (bin, Sample(5)), (hasattr, Sample(_M, "shape"))]:
    _add(f"py.{_function.__name__}", _function, Alias.FRESH, _case)
_add("py.deepcopy", copy.deepcopy, Alias.FRESH, Sample([_M]))
_add("py.warn", warnings.warn, Alias.FRESH, None, effect=Effect.VISIBLE)

SPELLINGS[copy.copy] = OPS["copy"], {VARIANT: "python"}
SPELLINGS[operator.getitem] = OPS["getitem"], {}
for _name, _dunder in DUNDERS.items():
    SPELLINGS[getattr(operator, f"__{_dunder}__")] = OPS[_name], {}

INDEX_TRICKS = ("r_", "c_", "mgrid", "ogrid")


def _index_trick(index: Any, *, name: str) -> Any:
    parts = index if isinstance(index, tuple) else (index,)
    if name not in INDEX_TRICKS or (len(parts) == 1 and isinstance(parts[0], str)):  # a lone string would be evaluated
        raise ValueError(f"np.{name}[{index!r}] has no graph form")
    return getattr(np, name)[index]


def _ufunc_method(*args: Any, function: str, method: str = "at", **options: Any) -> Any:
    ufunc = getattr(np, function, None)
    if not isinstance(ufunc, np.ufunc) or method not in ("at", "reduce", "accumulate", "outer", "reduceat"):
        raise ValueError(f"np.{function}.{method} is no method of a ufunc")
    return getattr(ufunc, method)(*args, **options)


class _Walk:
    """`zip`, `enumerate` or `reversed`, which reads each item only when a loop comes to it."""

    def __init__(self, *args: Any, function: str, **options: Any) -> None:
        self.function: Any = {"zip": zip, "enumerate": enumerate, "reversed": reversed}[function]
        self.args, self.options = args, options

    def __iter__(self) -> Iterator[Any]:
        return self.function(*self.args, **self.options)

    def __repr__(self) -> str:
        return f"{self.function.__name__}(…)"


def _named_tuple(*fields: Any, kind: Any) -> Any:
    return kind._make(fields) if hasattr(kind, "_make") else fields


for _op in [
    Op(
        "np.index",
        "python",
        "`np.r_`, `np.c_`, `np.mgrid` or `np.ogrid`.",
        "index; *, name",
        _index_trick,
        samples=[Sample((_V, 1), name="r_")],
    ),
    Op(
        "np.ufunc",
        "python",
        "A method of a ufunc, such as `np.maximum.accumulate`.",
        "*args; *, function, method, axis, dtype, out, keepdims, initial, where",
        _ufunc_method,
        alias_for=lambda node: Alias.UNKNOWN if len(node.operands) > 3 else None,  # `out` comes fourth or fifth
        samples=[Sample(_V, _V, function="subtract", method="outer")],
    ),
    Op(
        "np.at",
        "python",
        "`np.add.at` and its like: an update in place that counts a repeated index each time.",
        "a, indices, b?; *, function",
        _ufunc_method,
        alias=Alias.WRITE,
        samples=[Sample(_V, _INTS, 1, function="add")],
    ),
    Op(
        "walk",
        "python",
        "`zip`, `enumerate` or `reversed` at the head of a loop.",
        "*items; *, function, start, strict",
        _Walk,
        alias=Alias.CONTAINER,
    ),
    Op(
        "namedtuple",
        "python",
        "A named tuple.",
        "*fields; *, kind",
        _named_tuple,
        alias=Alias.CONTAINER,
        samples=[Sample(_M, kind=tuple)],
    ),
]:
    register(_op)
