"""The second side has another number: an epsilon, a scale, a base, a slope or any attribute."""

from __future__ import annotations

import collections
import functools
import inspect
import itertools
import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from jitscope.base.dtypes import is_float, widened
from jitscope.checks.blame.site import Alteration, Candidate, Site, is_real, like
from jitscope.checks.causes import Number
from jitscope.checks.verdict.replay import ReplayFailed, computing
from jitscope.ir.attributes import options
from jitscope.ir.graph import SOURCE_OPS, Node, Value
from jitscope.numerics.error import as_doubles
from jitscope.numerics.tolerance import has_numbers
from jitscope.ops.record import Trait, has_trait, record

_NAMES = {"eps": "an epsilon", "epsilon": "an epsilon", "scale": "a scale", "negative_slope": "a slope"}
_ROUNDS = 8
_SAMPLE = 1 << 16
_BASES = (1e2, 1e3, 5e3, 1e4, 2e4, 5e4, 1e5, 5e5, 1e6, 5e6, 1e7)


class _Knob(NamedTuple):
    """One number of the first side's piece, and the alteration that sets it."""

    name: str
    value: float
    set: Callable[[float], Alteration]


def other_number(site: Site) -> Iterator[Candidate]:
    """Each number is set to those that only the second side has, and else to what fits best."""
    knobs = _with_joint(list(_knobs(site)))[:6]
    theirs = [x for x in _numbers(site, 1) if not any(_is_about(x, knob.value, site) for knob in knobs)]
    for knob in knobs:
        if any(_is_about(knob.value, x, site) for x in _numbers(site, 1)) and len(knobs) > 1:
            continue
        for number in theirs[:6]:
            yield Candidate(Number(name=knob.name, both=(knob.value, number)), knob.set(number), is_seen=True)
    counts = [sum(is_real(value.constant) for value in site.constants(side)) for side in (0, 1)]
    if site.sees_second and not theirs and not 0 < counts[1] < counts[0]:  # else it may have folded it into weights
        return
    forms = [y for x in theirs for y in (x * x, 1 / x if x else 0.0, abs(x) ** 0.5, abs(x) ** -0.5 if x else 0.0)]
    for knob in knobs:
        number = fitted(site, knob.set, knob.value)
        seen = next((x for x in forms if _is_about(x, number, site, 10)), None)
        number = _plainest(site, knob.set, number) if seen is None else float(f"{seen:.6g}")
        yield Candidate(Number(name=knob.name, both=(knob.value, number)), knob.set(number), seen is not None)


def added_number(site: Site) -> Iterator[Candidate]:
    """The second side multiplies its result by a number of its own, divides it by one, or adds one."""
    own = _numbers(site, 0)

    def scaled(factor: float) -> Alteration:
        return site.finishing(lambda item: like(widened(item) * factor, item))

    def shifted(offset: float) -> Alteration:
        return site.finishing(lambda item: like(widened(item) + offset, item))

    for number in (x for x in _numbers(site, 1) if x and x not in own):
        for factor, offset in ((number, number), (1 / number, -number)):
            yield Candidate(Number(name="a factor", both=(1.0, factor)), scaled(factor), is_seen=True)
            yield Candidate(Number(name="an offset", both=(0.0, offset)), shifted(offset), is_seen=True)


def other_attribute(site: Site) -> Iterator[Candidate]:
    """Each attribute is set as in the second side's node of the same op. Else flags and axes are tried."""
    theirs = computing(site.step.pieces[1].nodes)
    for node in site.nodes:
        mine, twins = _attributes(site, node, 0), [each for each in theirs if each.op == node.op]
        for twin in twins:
            for name, item in _attributes(site, twin, 1).items():
                if not np.array_equal(mine.get(name, ()), item):
                    cause = Number(name=f"the attribute {name}", both=(mine.get(name), item))
                    yield Candidate(cause, site.with_attributes(node, {name: item}), is_seen=True)
        for name, item in mine.items():
            if isinstance(item, bool) and not twins:
                cause = Number(name=f"the attribute {name}", both=(item, not item))
                yield Candidate(cause, site.with_attributes(node, {name: not item}))
            elif name in ("axis", "dim") and type(item) is int and not twins:
                rank = getattr(site.inner.get(node.inputs[0]), "ndim", 0)
                for axis in (x - rank * (item < 0) for x in range(rank) if x != item % rank):
                    yield Candidate(Number(name="an axis", both=(item, axis)), site.with_attributes(node, {name: axis}))


def other_base(site: Site) -> Iterator[Candidate]:
    """A table of frequencies, as in rotary embeddings, holds the powers of another base."""
    seen = [base for value in site.constants(1) if (base := _base(value.constant))]
    for value in site.constants(0):
        if own := _base(value.constant):
            powers = -np.arange(value.constant.size).reshape(value.constant.shape) / value.constant.size

            def with_base(base: float, value: Value = value, powers: np.ndarray = powers) -> Alteration:
                return site.replacing({value: lambda item: like(base**powers, item)})

            for base in (each for each in seen or _BASES if not math.isclose(each, own, rel_tol=1e-2)):
                yield Candidate(Number(name="a base", both=(own, base)), with_base(base), is_seen=True)


def _base(item: Any) -> float | None:
    """The base of which an array holds the powers 0, -1/n, -2/n and so on."""
    if not is_real(item) or max(item.shape) != item.size or not (numbers := as_doubles(item).ravel()).min() > 0:
        return None
    base = float(numbers[-1] ** (-len(numbers) / (len(numbers) - 1)))
    is_series = base > 2 and np.allclose(numbers, base ** (-np.arange(len(numbers)) / len(numbers)), 2e-2, 0)
    return float(f"{base:.{2 if item.itemsize < 4 else 4}g}") if is_series else None


def fitted(site: Site, alteration: Callable[[float], Alteration], start: float) -> float:
    """The number with which an alteration comes closest to the second side's result, by the secant method."""
    if (
        not has_numbers(site.actual)
        or not has_numbers(site.expected)
        or np.shape(site.actual) != np.shape(site.expected)
    ):
        return start

    def sampled(item: Any) -> np.ndarray:
        array = np.asarray(item)
        return np.nan_to_num(as_doubles(array.flat[:: array.size // _SAMPLE | 1]).real, posinf=0, neginf=0)

    target, (last, before) = sampled(site.actual), (start, sampled(site.expected))
    number = start * 1.05 if abs(start) > 1e-2 else 1e-2
    try:
        for _ in range(_ROUNDS):
            now = sampled(site.result(alteration(number)))
            slope = (now - before) / (number - last)
            move = float(slope @ (target - now) / (slope @ slope))
            if not math.isfinite(move) or abs(move) <= 1e-5 * abs(number):
                break
            last, before, number = number, now, number + move
    except ReplayFailed:
        return start
    return number


def _plainest(site: Site, alteration: Callable[[float], Alteration], number: float) -> float:
    """The number with the fewest digits that fits about as well."""
    least = max(site.misfit(alteration(number)), site.step.format.floors[0] / 30)
    for digits in range(1, 5 if least < math.inf else 0):
        if site.misfit(alteration(rough := float(f"{number:.{digits}g}"))) <= 1.1 * least:
            return rough
    return number


def _is_about(one: float, other: float, site: Site, times: float = 1) -> bool:
    return math.isclose(one, other, rel_tol=times * site.step.format.floors[0])


def _scalar(item: Any) -> float | None:
    """A number that a graph holds, with no more digits than its dtype has."""
    is_one_float = isinstance(item, np.ndarray | np.generic) and item.size == 1 and is_float(item.dtype)
    if not (type(item) in (float, int) or is_one_float) or not np.isrealobj(item):
        return None
    number = float(np.ravel(item)[0])
    return float(f"{number:.{3 if getattr(item, 'itemsize', 8) < 4 else 7}g}") if math.isfinite(number) else None


def _attributes(site: Site, node: Node, side: int) -> dict[str, Any]:
    """With the defaults of those that it leaves out."""
    op, found = record(node), {}
    if op.decomposition is not None and inspect.isfunction(inspect.unwrap(op.decomposition)):
        parameters = inspect.signature(op.decomposition).parameters.values()
        found = {x.name: x.default for x in parameters if x.name in op.options and x.default is not x.empty}
    if op.defaults is not None:
        found.update(op.defaults(node, site.splice.sides[side].graph.meta))
    found = {name: item for name, item in found.items() if name not in (*node.keywords, "opset", "num_outputs")}
    found.update(options(node.attrs))
    if found.get("scale", 1) is None and (entry := site.inside.values[side].entry(node.inputs[0])) and entry.shape:
        found["scale"] = entry.shape[-1] ** -0.5  # attention's default
    return found


def _numbers(site: Site, side: int) -> list[float]:
    """The real numbers in a side's piece: its scalar constants, those computed from constants, and its attributes."""
    values, piece, found = site.inside.values[side], site.step.pieces[side], []
    static = set() if piece.end.node in values.side.shape_nodes else values.side.shape_nodes
    for node in piece.nodes:
        if node in static or node.op in SOURCE_OPS:
            items = [values.only(x) for x in node.outputs if any(y not in static for y in x.users())]
            found += [item for item in items if type(item) is not int or _is_arithmetic(node)]
        else:
            found += [item for item in _attributes(site, node, side).values() if isinstance(item, float)]
    return list(dict.fromkeys(number for item in found if (number := _scalar(item)) is not None))


def _is_arithmetic(constant: Node) -> bool:
    return any(record(user).family == "elementwise" for value in constant.outputs for user in value.users())


def _knobs(site: Site) -> Iterator[_Knob]:
    static = site.splice.sides[0].shape_nodes
    for node in site.arithmetic:
        if has_trait(node, Trait.QUANTIZES):  # a quantizer's scale is told with what it clips
            continue
        for name, item in _attributes(site, node, 0).items():
            if isinstance(item, float) and name not in ("momentum", "p", "dropout_p", "ratio"):
                noun = "a slope" if name == "alpha" and "relu" in node.op.lower() else _NAMES.get(name)
                setter = functools.partial(
                    lambda x, node, name: site.with_attributes(node, {name: x}), node=node, name=name
                )
                yield _Knob(noun or f"the attribute {name}", _scalar(item) or 0.0, setter)
        for value in node.inputs:
            is_fixed = value.node is not None and (value.node in static or value.node.op in SOURCE_OPS)
            if (
                is_fixed
                and (number := _scalar(site.inner.get(value))) is not None
                and record(node).family == "elementwise"
            ):
                yield _Knob(_role(node, number), number, functools.partial(_with_number, site, node, value))


def _with_joint(knobs: list[_Knob]) -> list[_Knob]:
    """A number that several nodes have is first set in all of them, as a factor in a loop would be."""
    groups = collections.defaultdict(list)
    for knob in knobs:
        groups[knob.value].append(knob)

    def set_all(group: list[_Knob], number: float) -> Alteration:
        return {node: how for knob in group for node, how in knob.set(number).items()}

    return [x[0]._replace(set=functools.partial(set_all, x)) for x in groups.values() if len(x) > 1] + knobs


def _with_number(site: Site, node: Node, value: Value, number: float) -> Alteration:
    def change(item: Any) -> Any:
        return np.full_like(item, number) if hasattr(item, "dtype") else number

    return {node: site.replacing({value: change})[node]}


def _role(node: Node, number: float) -> str:
    op = node.op.rpartition("::")[2].lower().rstrip("_")
    if op == "add":
        readers = itertools.chain.from_iterable(value.users() for value in node.outputs)
        is_guard = abs(number) < 1 and any(
            word in x.op.lower() for x in readers for word in ("sqrt", "log", "div", "pow")
        )
        return "an epsilon" if is_guard else "an offset"
    return {
        "mul": "a scale",
        "multiply": "a scale",
        "div": "a divisor",
        "divide": "a divisor",
        "pow": "an exponent",
    }.get(op, "a number")
