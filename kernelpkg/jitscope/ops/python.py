"""Python's own operations: containers, indexing, built-in functions, printing and raising."""

from __future__ import annotations

import math
import operator
import string
import sys
from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np

from jitscope.base.words import a_kind
from jitscope.ir.graph import Node
from jitscope.ir.literals import UNDEFINED, literal_key
from jitscope.ir.types import ANY, BOOL, FLOAT, INT, NONE, List, Scalar, Tensor, Tuple, Type
from jitscope.ops import shapes
from jitscope.ops.record import OPS, SPELLINGS, Alias, Effect, Op, Trait, as_method, register
from jitscope.ops.samples import Sample, floats
from jitscope.ops.shapes import Site, gives

_M = floats(2, 3)
STR = Scalar("str")
_kind: Any
_case: Any
_kernel: Any


def _python(name: str, signature: str, help: str, kernel: Any, infer: Any, case: Sample, **more: Any) -> None:
    spellings = more.pop("spellings", ())
    where = {key: more.pop(key) for key in ("method", "attribute") if key in more}
    family = "write" if more.get("alias") is Alias.WRITE else more.pop("family", "python")
    register(Op(name, family, help, signature, kernel, infer, samples=[case], **more), *spellings, **where)


# Containers


def _unpack(items: Iterable[Any], *, num_outputs: int, star: int | None = None) -> Any:
    values = list(items)
    if star is not None and len(values) >= num_outputs - 1:
        stop = len(values) - (num_outputs - star - 1)
        values = [*values[:star], values[star:stop], *values[stop:]]
    if len(values) != num_outputs:
        amount = "too many" if len(values) > num_outputs else "not enough"
        raise ValueError(f"{amount} values to unpack (expected {num_outputs}, got {len(values)})")
    return values[0] if num_outputs == 1 else values


def _unpacked(site: Site) -> list[Type]:
    source, count = site.types[0], len(site.node.outputs)
    if "star" in site.node.attrs:
        raise shapes.Undecided
    if isinstance(source, Tuple) and len(source.items) == count:
        return list(source.items)
    if isinstance(source, Tensor):
        return [Tensor(source.dtype, source.shape[1:] if source.shape else None)] * count
    producer = site.node.inputs[0].node
    if (
        producer is not None
        and producer.op in ("split", "array_split", "hsplit", "vsplit")
        and len(site.node.inputs[0].uses) == 1
    ):
        evenly = producer.op != "array_split" and producer.inputs[1].type == INT  # cuts at indices hide named sizes
        parts = shapes.by_example(symbolic=evenly, free=True, data=1, lists=True)(Site(producer, site.meta))
        if isinstance(parts, Tuple) and len(parts.items) == count:
            return list(parts.items)
    raise shapes.Undecided


def _defined(value: Any, *, name: str) -> Any:
    if value is UNDEFINED:
        raise UnboundLocalError(f"the variable {name!r} has no value on the path that this run took")
    return value


_HOLDS = {"alias": Alias.CONTAINER}
_PASSES = {"traits": Trait.PASSES_ON}
_python(
    "tuple", "*items", "A tuple.", lambda *items: items, lambda site: Tuple(tuple(site.types)), Sample(_M, 1), **_HOLDS
)
_python("list", "*items", "A new list.", lambda *items: list(items), gives(List()), Sample(_M, 1), **_HOLDS)
_python(
    "dict",
    "*keys_and_values",
    "A new dict, from keys and values in turn.",
    lambda *items: dict(zip(items[::2], items[1::2], strict=True)),
    None,
    Sample("a", _M),
    **_HOLDS,
)
_python(
    "unpack",
    "items; *, star",
    "Each item as an output.",
    _unpack,
    _unpacked,
    Sample((_M,)),
    alias=Alias.ITEM,
    **_PASSES,
)
_python("slice", "a, b?, c?", "A slice.", slice, gives(Scalar("slice")), Sample(1, None), spellings=[slice])
_python("range", "a, b?, c?", "A range.", range, gives(Scalar("range")), Sample(3), spellings=[range])
_python(
    "getitem",
    "x, index",
    "`x[index]`: an item, a view, or for an array index a copy.",
    operator.getitem,
    shapes.getitem,
    Sample(_M, (slice(1, None), None, 0)),
    alias=Alias.ITEM,
    family="shape",
    traits=Trait.LIMITS,
)
_python(
    "setitem", "x, index, value", "`x[index] = value`.", operator.setitem, None, Sample(_M, 0, 1), alias=Alias.WRITE
)
_python(
    "delitem",
    "x, index",
    "`del x[index]`.",
    operator.delitem,
    None,
    Sample([1, 2], 0),
    alias=Alias.WRITE,
    traits=Trait.TAKES_POSITION,
)
_python(
    "defined",
    "value; *, name",
    "The value of a variable, or an error if the run has not assigned it.",
    _defined,
    lambda site: site.types[0],
    Sample(_M, name="x"),
    traits=Trait.PASSES_ON,
    alias=Alias.VIEW,
)

for _name, _signature, _help, _kernel, _case in [
    ("not", "a", "`not a`.", operator.not_, Sample(0)),
    ("in", "item, container", "`item in container`.", lambda item, container: item in container, Sample(1, (1, 2))),
]:
    _python(_name, _signature, _help, _kernel, gives(BOOL), _case)

_python("is", "a, b", "`a is b`.", operator.is_, gives(BOOL), Sample(_M, None), **_PASSES)
_python("is_not", "a, b", "`a is not b`.", operator.is_not, gives(BOOL), Sample(None, None), **_PASSES)

# Built-in functions. Those that would give an iterator give a list, so that no value changes by being read.

_python("len", "x", "The length.", len, gives(INT), Sample(_M), spellings=[len], alias=Alias.METADATA, **_PASSES)
for _function, _signature, _rule, _case, _alias in [
    (bool, "x?", gives(BOOL), Sample(floats()), Alias.FRESH),
    (int, "x?, base?", gives(INT), Sample(floats()), Alias.FRESH),
    (float, "x?", gives(FLOAT), Sample(floats()), Alias.FRESH),
    (complex, "real?, imag?", gives(Scalar("complex")), Sample(1, 2), Alias.FRESH),
    (str, "x?", gives(STR), Sample(_M), Alias.FRESH),
    (repr, "x", gives(STR), Sample(_M), Alias.FRESH),
    (format, "x, spec?", gives(STR), Sample(1.5, ".2f"), Alias.FRESH),
    (round, "number, ndigits?", None, Sample(2.5), Alias.FRESH),
    (divmod, "a, b", None, Sample(_M, 2), Alias.FRESH),
    (pow, "base, exp, mod?", None, Sample(2, 3), Alias.FRESH),
    (isinstance, "x, classes", gives(BOOL), Sample(_M, np.ndarray), Alias.METADATA),
    (any, "items", gives(BOOL), Sample([0, 1]), Alias.FRESH),
    (all, "items", gives(BOOL), Sample([0, 1]), Alias.FRESH),
    (sum, "items, start?", None, Sample([_M, _M]), Alias.ANY_VIEW),
    (min, "*items; *, default", None, Sample(1, 2.5), Alias.ANY_VIEW),
    (max, "*items; *, default", None, Sample([1, 2]), Alias.ANY_VIEW),
    (list, "items?", gives(List()), Sample(_M), Alias.CONTAINER),
    (tuple, "items?", None, Sample([_M]), Alias.CONTAINER),
    (dict, "items?; *, **", None, Sample(a=1), Alias.CONTAINER),
    (sorted, "items; *, reverse", gives(List()), Sample((2, 1)), Alias.CONTAINER),
    (zip, "*items; *, strict", gives(List()), Sample(_M, (1, 2)), Alias.CONTAINER),
    (enumerate, "items, start?", gives(List()), Sample(_M), Alias.CONTAINER),
    (reversed, "items", gives(List()), Sample(_M), Alias.CONTAINER),
]:
    _lazy = _function in (zip, enumerate, reversed)
    _python(
        f"py.{_function.__name__}",  # type: ignore[attr-defined]
        _signature,
        f"Python's `{_function.__name__}`{', as a list' if _lazy else ''}.",  # type: ignore[attr-defined]
        (lambda *args, _iterate=_function, **kwargs: list(_iterate(*args, **kwargs))) if _lazy else _function,
        _rule,
        _case,
        alias=_alias,
        spellings=[_function],
        traits=Trait.NESTED_OPERANDS if _function in (sum, min, max, divmod, pow) else Trait.NONE,
    )
SPELLINGS[abs] = OPS["absolute"], {}

for _names, _signature, _kind, _case in [
    ("sqrt exp expm1 log2 log10 log1p sin cos tan asin acos atan sinh cosh tanh", "x", FLOAT, Sample(0.5)),
    ("erf erfc gamma lgamma fabs radians degrees", "x", FLOAT, Sample(0.5)),
    ("log", "x, base?", FLOAT, Sample(8, 2)),
    ("pow atan2 hypot copysign fmod", "x, y", FLOAT, Sample(2, 3)),
    ("floor ceil trunc isqrt factorial", "x", INT, Sample(3)),
    ("gcd lcm comb", "x, y", INT, Sample(6, 4)),
    ("isnan isinf isfinite", "x", BOOL, Sample(0.5)),
    ("isclose", "a, b; *, rel_tol, abs_tol", BOOL, Sample(1, 1)),
    ("prod", "items; *, start", ANY, Sample((2, 3))),
]:
    for _name in _names.split():
        _kernel = getattr(math, _name)
        _python(
            f"math.{_name}", _signature, f"Python's `math.{_name}`.", _kernel, gives(_kind), _case, spellings=[_kernel]
        )

# What an array says of itself


def _shape_type(site: Site) -> Type:
    return Tuple((INT,) * len(site.shape(0)))


_ABOUT = {"alias": Alias.METADATA, "family": "shape"}
_python(
    "shape",
    "a",
    "The size of each axis.",
    np.shape,
    _shape_type,
    Sample(_M),
    spellings=[np.shape],
    attribute="shape",
    traits=Trait.READS_SHAPE | Trait.PASSES_ON,
    **_ABOUT,
)
_python(
    "ndim",
    "a",
    "The number of axes.",
    np.ndim,
    gives(INT),
    Sample(_M),
    spellings=[np.ndim],
    attribute="ndim",
    **_ABOUT,
    **_PASSES,
)
_python(
    "size",
    "a; axis",
    "The number of elements.",
    np.size,
    gives(INT),
    Sample(_M),
    spellings=[np.size],
    attribute="size",
    **_ABOUT,
)
_python(
    "dtype",
    "a",
    "The dtype.",
    operator.attrgetter("dtype"),
    gives(Scalar("dtype")),
    Sample(_M),
    attribute="dtype",
    traits=Trait.PASSES_ON,
    **_ABOUT,
)
for _function, _signature, _kind, _case in [
    (np.result_type, "*arrays_and_dtypes", Scalar("dtype"), Sample(_M, 1.0)),
    (np.promote_types, "type1, type2", Scalar("dtype"), Sample("int8", "float32")),
    (np.dtype, "dtype", Scalar("dtype"), Sample("int8")),
    (np.issubdtype, "arg1, arg2", BOOL, Sample(np.float32, np.floating)),
    (np.iscomplexobj, "x", BOOL, Sample(_M)),
    (np.isscalar, "element", BOOL, Sample(_M)),
    (np.broadcast_shapes, "*shapes", ANY, Sample((2, 1), (3,))),
    (np.finfo, "dtype", ANY, Sample("float32")),
    (np.iinfo, "int_type", ANY, Sample("int8")),
]:
    _name = _function.__name__  # type: ignore[attr-defined]
    _python(
        f"np.{_name}",
        _signature,
        f"NumPy's `{_name}`.",
        _function,
        gives(_kind),
        _case,
        spellings=[_function],
        **_ABOUT,
    )


def _getattr(x: Any, *, name: str) -> Any:
    if name.startswith("_"):  # a graph read from a file must not reach into Python
        raise AttributeError(f"a graph cannot read the attribute {name!r}")
    found = getattr(x, name)
    if callable(found) and not _is_scalar_type(found):  # an op such as `max` would call it, as its key
        raise AttributeError(f"a graph cannot hold the function or method {name!r}")
    return found


def _is_scalar_type(kind: Any) -> bool:
    return isinstance(kind, type) and issubclass(kind, np.generic | int | float | complex)


class _Formatter(string.Formatter):
    """`str.format`, whose fields can read only the attributes that a graph can."""

    def get_field(self, field_name: str, args: Any, kwargs: Any) -> Any:
        if "._" in field_name:
            raise AttributeError(f"a graph cannot read the private attribute in {{{field_name}}}")
        return super().get_field(field_name, args, kwargs)


def _format(template: Any, /, *args: Any, **kwargs: Any) -> Any:
    if isinstance(template, str) and "._" in template:
        return _Formatter().vformat(template, args, kwargs)
    return template.format(*args, **kwargs)


def _convert(kind: Any, *args: Any) -> Any:
    if not _is_scalar_type(kind):
        raise TypeError(f"a graph can call only scalar types such as np.float32, and this is {a_kind(kind)}")
    return kind(*args)


_python(
    "getattr", "x; *, name", "An attribute.", _getattr, None, Sample(_M, name="nbytes"), alias=Alias.ITEM, **_PASSES
)
_python(
    "convert",
    "kind, *args",
    "`x.dtype.type(y)`.",
    _convert,
    None,
    Sample(np.float32, 1),
    alias=Alias.ANY_VIEW,
    traits=Trait.DEVICE_KERNEL | Trait.TAKES_NUMBERS,
)


def _apply(args: Iterable[Any], *, function: str, **options: Any) -> Any:
    op = OPS[function]
    if op.kernel is None or not can_apply(op):
        raise TypeError(f"apply cannot run {function}")
    return op.kernel(*args, **options)


def can_apply(op: Op) -> bool:
    """Whether `apply` may run an op, which it does for those with no effects."""
    return op.effect is Effect.NONE and op.alias not in (Alias.UPDATE, Alias.WRITE, Alias.UNKNOWN)


_python(
    "apply",
    "args; *, function, **",
    "`function(*args)`, where the number of arguments is known only at run time.",
    _apply,
    None,
    Sample([_M, _M], function="py.zip"),
    traits=Trait.NESTED_OPERANDS,
    alias=Alias.ANY_VIEW,
    alias_for=lambda node: (
        Alias.UNKNOWN if getattr(OPS.get(node.attrs.get("function", "")), "alias_for", None) else None
    ),
)

# Methods


def _unless_given_out(node: Node) -> Alias | None:
    """`x.conj(out)` and `rng.random(size, dtype, out)` take their `out` by position too."""
    place = 1 if "conj" in node.op else 3
    return Alias.UNKNOWN if any(not value.is_constant for value in node.operands[place:]) else None


_GENERATOR_METHODS = (
    "random normal standard_normal uniform integers choice permutation permuted exponential binomial poisson gamma "
    "beta laplace lognormal gumbel dirichlet multinomial multivariate_normal standard_t chisquare rand randn randint"
)
for _names, _alias, _traits, _case in [
    ("append extend clear reverse", Alias.WRITE, Trait.PASSES_ON, [2, 1]),
    ("insert pop", Alias.WRITE, Trait.TAKES_POSITION, [2, 1]),
    ("remove", Alias.WRITE, Trait.NONE, [2, 1]),
    ("sort", Alias.WRITE, Trait.DEVICE_KERNEL, [2, 1]),
    ("update setdefault", Alias.WRITE, Trait.PASSES_ON, {}),
    ("fill", Alias.WRITE, Trait.DEVICE_KERNEL, _M),
    ("partition", Alias.WRITE, Trait.NONE, _M),
    ("bit_length", Alias.FRESH, Trait.NONE, 5),
    (_GENERATOR_METHODS, Alias.WRITE, Trait.NONE, None),  # a draw changes the generator
    ("shuffle", Alias.UNKNOWN, Trait.NONE, None),
    ("index count", Alias.FRESH, Trait.NONE, [2, 1]),
    ("get keys values items", Alias.ANY_VIEW, Trait.PASSES_ON, {}),
    ("item tolist tobytes", Alias.FRESH, Trait.NONE, floats()),
    ("view conj conjugate", Alias.VIEW, Trait.DEVICE_KERNEL, _M),
    ("format join upper lower startswith endswith strip split replace", Alias.FRESH, Trait.NONE, "a"),
]:
    for _name in _names.split():
        _arguments = {
            **dict.fromkeys(["append", "remove", "fill", "partition", "index", "count", "get", "setdefault"], (1,)),
            **dict.fromkeys(["extend", "update", "join"], ((),)),
            **dict.fromkeys(["startswith", "endswith"], ("a",)),
            "insert": (0, 1),
            "replace": ("a", "b"),
        }.get(_name, ())
        register(
            Op(
                f"method.{_name}",
                "write" if _alias in (Alias.WRITE, Alias.UNKNOWN) else "python",
                f"The method `{_name}` of the first operand.",
                "self, *args; *, **",
                kernel=_format if _name == "format" else as_method(_name),
                alias=_alias,
                alias_for=_unless_given_out if _case is None or _name.startswith("conj") else None,
                traits=_traits,
                samples=[] if _case is None else [Sample(_case, *_arguments)],
            ),
            method=_name,
        )

# Effects


def _raise(*args: Any, kind: Any) -> NoReturn:
    if not isinstance(kind, type) or not issubclass(kind, Exception):
        raise RuntimeError(*args)  # a user's class that did not survive the text form
    raise kind(*args)


def _check_keywords(given: Any, *, function: str, required: Any, optional: Any, taken: Any, num_outputs: int) -> Any:
    rest = {name: item for name, item in given.items() if name not in required and name not in optional}
    for name in rest:
        if name in taken or not num_outputs:
            problem = "multiple values for" if name in taken else "an unexpected keyword"
            raise TypeError(f"{function}() got {problem} argument {name!r}")
    if missing := [name for name in required if name not in given]:
        raise TypeError(f"{function}() is missing the argument {missing[0]!r}")
    return rest


def _seterr(old: Any = None, **modes: Any) -> None:
    np.seterr(**(old or modes))


_CHECKS = Trait.PASSES_ON | Trait.REPEATABLE
for _name, _signature, _help, _kernel, _alias in [
    (
        "check_keywords",
        "given; *, function, required, optional, taken",
        "Fails unless the keys of a dict after `**` fit a function, and gives those that no parameter takes.",
        _check_keywords,
        Alias.ANY_VIEW,
    ),
    (
        "np.geterr",
        "",
        "How floating-point errors are handled, at the start of `with np.errstate`.",
        np.geterr,
        Alias.METADATA,
    ),
    ("np.seterr", "old?; *, **", "Sets how this task handles floating-point errors.", _seterr, Alias.METADATA),
]:
    register(Op(_name, "control", _help, _signature, _kernel, alias=_alias, effect=Effect.VISIBLE, traits=_CHECKS))
_python(
    "keywords",
    "first, second",
    "Two dicts after `**` as one. A key that both have is an error.",
    lambda first, second: dict(**first, **second),
    None,
    Sample({"a": _M}, {"b": 1}),
    alias=Alias.ANY_VIEW,
    **_PASSES,
)


def _print(*items: Any, spread: bool = False, stderr: bool = False, **options: Any) -> None:
    print(*(items[0] if spread else items), file=sys.stderr if stderr else None, **options)


def _expect(given: Any, *, name: str, value: Any = None, arrays: Any = None) -> None:
    """With `arrays`, `given` holds arguments for the graph `name`, and each has a row of its name, dtype and shape."""
    if arrays is not None:
        _expect_arrays(given, arrays, name)
    elif literal_key(given) != literal_key(value):
        raise ValueError(f"the graph was made for {name}={value!r} and holds for no other, such as {given!r}")


def _expect_arrays(given: tuple[Any, ...], arrays: Any, graph: str) -> None:
    named_sizes: dict[str, int] = {}
    for item, (name, dtype, shape) in zip(given, arrays, strict=True):
        own_dtype, own_shape = getattr(item, "dtype", dtype), np.shape(item)
        fits = dtype is None or dtype == own_dtype or {dtype.kind, own_dtype.kind} <= set("OUS")
        if shape is not None:
            pairs = zip(shape, own_shape, strict=False)
            sizes = [(named_sizes.setdefault(dim, size) if isinstance(dim, str) else dim, size) for dim, size in pairs]
            fits = fits and len(shape) == len(own_shape) and all(dim in (None, size) for dim, size in sizes)
        if not fits:
            wanted, found = Tensor(dtype, shape), Tensor(own_dtype, own_shape)
            raise ValueError(f"the input {name!r} of {graph} must be {wanted}, and is {found}")


register(
    Op(
        "expect",
        "control",
        "Fails unless an input is the value, or has the dtypes and shapes, that a graph was made for.",
        "given; *, value, name, arrays",
        _expect,
        alias_for=lambda node: Alias.METADATA if "arrays" in node.attrs else None,
        effect=Effect.VISIBLE,
        traits=Trait.REPEATABLE,
    )
)
_VISIBLE = {"effect": Effect.VISIBLE, "family": "control"}
_python(
    "print",
    "*items; *, sep, end, flush, spread, stderr",
    "Prints.",
    _print,
    gives(NONE),
    Sample(1),
    spellings=[print],
    traits=Trait.PASSES_ON,
    **_VISIBLE,
)
register(Op("raise", "control", "Raises an error.", "*args; *, kind", _raise, effect=Effect.VISIBLE, traits=_CHECKS))
