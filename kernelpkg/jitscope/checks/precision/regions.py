"""Cuts a reference and its converted form into regions that stand for each other, and groups those into sites."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jitscope.base.dtypes import is_float
from jitscope.checks.matching.forms import Quantization
from jitscope.checks.matching.pairs import Basis, Pair
from jitscope.checks.matching.values import is_source
from jitscope.checks.verdict.inside import Inside
from jitscope.checks.verdict.replay import computing, cut
from jitscope.diffing.modules import module_name
from jitscope.diffing.pairing import Partition
from jitscope.ir.graph import SOURCE_OPS, Node, Value
from jitscope.numerics import ranges
from jitscope.numerics.rounding import format_of
from jitscope.ops.record import Trait, has_trait, record

_LOWEST = -1e30  # a number below this stands for the lowest of any dtype


@dataclass(eq=False)
class Region:
    """The nodes of each graph that give one paired value from earlier ones.

    `reads` has, for each graph, the region that gives each value which those nodes start from. A region that only
    converts a value has no nodes in the reference, and `source` is the region that gives that value.
    """

    old: Value
    new: Value
    dtypes: tuple[np.dtype, np.dtype]
    quantization: Quantization | None
    nodes: tuple[list[Node], list[Node]] = field(default_factory=lambda: ([], []))
    reads: tuple[dict[Value, Region], dict[Value, Region]] = field(default_factory=lambda: ({}, {}))
    source: Region | None = None
    is_converted: bool = False
    writes: bool = False  # some of its nodes write in place, so it shares no result with another region
    module: str | None = None  # its path, if the graphs are torch's

    def operands(self, side: int) -> list[Region]:
        """The regions that it starts from on one side."""
        return list(dict.fromkeys([*self.reads[side].values(), *filter(None, [self.source])]))

    @property
    def is_input(self) -> bool:
        return self.new.node is None


def cut_regions(inside: Inside) -> list[Region]:
    """The regions, each after those that it reads. A weight belongs to the region that reads it."""
    regions: dict[Value, Region] = {}
    settled: dict[Value, Region] = {}
    by_old: dict[Value, list[Region]] = {}
    position = inside.sides.b.position
    for pair in sorted(_cuts(inside), key=lambda pair: position.get(pair.new.node, -1)):  # type: ignore[arg-type]
        if pair.new in regions:
            continue
        old, new = (entry.dtype or np.dtype(object) for entry in pair.entries)
        region = Region(pair.old, pair.new, (old, new), pair.form.quantization)
        if not region.is_input:
            _fill(region, settled, by_old, inside)
        regions[pair.new] = region
        if _is_settled(pair, inside):
            settled[pair.new] = region
            by_old.setdefault(pair.old, []).append(region)
    return list(regions.values())


def _cuts(inside: Inside) -> Iterator[Pair]:
    """The pairs at which one graph's value can stand in for the other's, after a cast or a quantizer at most."""
    errors = {step.pair: step.error for step in inside.steps if step.result is None}
    yield from (step.pair for step in inside.steps if step.result is not None and _are_one_shape(step.pair))
    for pair in (*errors, *inside.matching.branches, *_at_quantizers(inside)):
        if not _is_settled(pair, inside):
            continue
        if pair.form.layout or not _are_one_shape(pair) or pair.entries[0].dtype is None or is_source(pair.new):
            continue
        if pair.old.node in inside.sides.a.constant_nodes or (pair.new.node is None and pair.old.node is not None):
            continue
        if (quantization := pair.form.quantization) is not None:
            is_computed_with = not all(map(is_plain_quantizer, pair.new.users()))
            if not is_computed_with or len(quantization.operands) < 2 or not all(map(is_source, quantization.operands)):
                continue
        elif not is_float(pair.entries[0].dtype) and errors.get(pair):
            continue
        yield pair


def _at_quantizers(inside: Inside) -> Iterator[Pair]:
    """The pairs of dequantized values that names give, even where a bad scale has left them no likeness."""
    named = {value.name: value for value in inside.sides.b.graph.values()}
    for old in (value for node in inside.sides.a.graph.body for value in node.outputs if value.name in named):
        new = named[old.name]
        users = list(new.users())
        if len(users) == 1 and is_plain_quantizer(users[0]) and users[0].inputs[0] is new:
            new = next((x.outputs[0] for x in users[0].outputs[0].users() if is_plain_quantizer(x)), new)
        mine, theirs = inside.values[0].entry(old), inside.values[1].entry(new)
        if mine and theirs and mine.dtype == theirs.dtype and new.node and is_plain_quantizer(new.node):
            yield Pair(old, new, (mine, theirs), Basis.HINT)


def is_plain_quantizer(node: Node) -> bool:
    """Whether it only quantizes or dequantizes, and computes nothing."""
    return has_trait(node, Trait.QUANTIZES) and record(node).family == "elementwise" and len(node.inputs) <= 3


def _is_settled(pair: Pair, inside: Inside) -> bool:
    """Whether nothing writes to either value after it is made."""
    return not any(inside.sides[at].writers(value) for at, value in enumerate(pair.values))


def _are_one_shape(pair: Pair) -> bool:
    return pair.entries[0].shape == pair.entries[1].shape


def _fill(region: Region, by_new: dict[Value, Region], by_old: dict[Value, list[Region]], inside: Inside) -> None:
    a, b, diff = inside.sides.a, inside.sides.b, inside.sides.diff
    assert diff is not None
    _, after, boundary, region.writes = cut(b, region.new, by_new.__contains__, at_end=True)
    region.reads[1].update((value, by_new[value]) for value in boundary if value in by_new)
    read = {each.old: each for each in region.reads[1].values()}
    before: list[Node] = []
    if region.old in by_old:
        region.source = read.get(region.old, by_old[region.old][0])
    else:
        _, before, boundary, writes = cut(a, region.old, by_old.__contains__, at_end=True)
        region.writes |= writes
        region.reads[0].update((value, read.get(value, by_old[value][0])) for value in boundary if value in by_old)
    region.nodes = before, after
    own = [x for x in after if x not in b.shape_nodes or has_trait(x, Trait.QUANTIZES) or x.op in SOURCE_OPS]
    changes = (diff.change_of(node) for node in own)
    is_changed = any(change is not None and not change.quiet for change in changes)
    has_floats = any(is_float(each.dtypes[0]) for each in (region, *region.reads[1].values()))
    region.is_converted = has_floats and (is_changed or region.dtypes[0] != region.dtypes[1])
    if str(a.graph.meta.get("format")).lower().startswith("torch"):
        owners = weighted_nodes(region) or computing(before) or computing(after)
        region.module = module_name(owners[-1]) if owners else ""


def weighted_nodes(region: Region) -> list[Node]:
    """The reference's nodes in a region that read a matrix of weights."""

    def is_matrix(value: Value) -> bool:
        return is_source(value) and np.ndim(value.constant) > 1 and is_float(value.constant.dtype)

    return [node for node in region.nodes[0] if any(map(is_matrix, node.inputs))]


def group(regions: list[Region], inside: Inside) -> list[list[Region]]:
    """Each converted region is a site, or all those of one torch module are.

    A value too large for its float joins its producer and users into one.
    """
    parts: Partition[Region] = Partition()
    firsts: dict[str, Region] = {}
    for region in regions:
        if region.module and region.is_converted:
            parts.join(firsts.setdefault(region.module, region), region)
        for read in region.operands(1):
            if read.is_converted and overflows(inside.values[0].only(read.old), read.dtypes[1]):
                parts.join(region, read)
    return list(parts.groups(region for region in regions if region.is_converted).values())


def overflows(item: Any, dtype: np.dtype) -> bool:
    """Whether an array has finite numbers that a narrower float cannot hold, other than the fill of a mask."""
    if (format := format_of(dtype)) is None or not isinstance(item, np.ndarray) or item.itemsize <= dtype.itemsize:
        return False
    if np.abs(item).max(initial=0) <= format.most:
        return False
    return ranges.overflow(item[item > _LOWEST], format) is not None
