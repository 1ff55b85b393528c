"""Cuts a reference and its converted form into regions that stand for each other, and groups those into sites."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from jitscope.analysis.constancy import constant_nodes
from jitscope.base.dtypes import float_info, is_float
from jitscope.checks.align import Alignment
from jitscope.checks.forms import Quantization
from jitscope.checks.recording import is_source
from jitscope.checks.value_pairs import ValuePair
from jitscope.diffing.pairing import Partition
from jitscope.ir.extract import upstream
from jitscope.ir.graph import SOURCE_OPS, Node, Value
from jitscope.ops.record import Trait, has_trait, record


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

    @property
    def is_input(self) -> bool:
        return self.new.node is None


def cut(alignment: Alignment) -> list[Region]:
    """The regions, each after those that it reads. A weight belongs to the region that reads it."""
    regions: dict[Value, Region] = {}
    by_old: dict[Value, list[Region]] = {}
    for pair in sorted(_cuts(alignment), key=lambda pair: _order(alignment, pair)):
        if pair.new in regions:
            continue
        old, new = (np.asarray(sample.item).dtype for sample in pair.samples[0])
        region = Region(pair.old, pair.new, (old, new), pair.form.quantization)
        if not region.is_input:
            _fill(region, regions, by_old, alignment)
        regions[pair.new] = region
        by_old.setdefault(pair.old, []).append(region)
    return list(regions.values())


def _order(alignment: Alignment, pair: ValuePair) -> tuple[int, int]:
    """By the converted graph's order. A value with two partners is taken for the later one."""
    return alignment.position[1].get(pair.new.node, -1), -alignment.position[0].get(pair.old.node, -1)  # type: ignore[arg-type]


def _cuts(alignment: Alignment) -> Iterator[ValuePair]:
    """The pairs at which one graph's value can stand in for the other's, after a cast or a quantizer at most."""
    steps, outputs = set(alignment.steps), alignment.runners[1].graph.outputs
    static = constant_nodes(alignment.diff.before.nodes())
    for pair in alignment.pairs:
        if (pair not in steps and pair.readers != frozenset()) or pair.form.layout or len(pair.samples) != 1:
            continue
        if (is_source(pair.old) or is_source(pair.new) or pair.old.node in static) and pair.new not in outputs:
            continue
        if pair.new.node is None and pair.old.node is not None:
            continue
        if (quantization := pair.form.quantization) is not None:
            is_computed_with = any(
                record(user).family != "elementwise" or len(user.inputs) > 3 for user in pair.new.users()
            )
            if not is_computed_with or len(quantization.operands) < 2 or not all(map(is_source, quantization.operands)):
                continue
        elif not is_float(np.asarray(pair.samples[0][0].item).dtype) and pair.error:
            continue
        yield pair


def _fill(region: Region, by_new: dict[Value, Region], by_old: dict[Value, list[Region]], alignment: Alignment) -> None:
    after, boundary = upstream([region.new], by_new)
    region.reads[1].update((value, by_new[value]) for value in boundary if value in by_new)
    read = {each.old: each for each in region.reads[1].values()}
    before: list[Node] = []
    if region.old in by_old:
        region.source = read.get(region.old, by_old[region.old][0])
    else:
        before, boundary = upstream([region.old], by_old)
        region.reads[0].update((value, read.get(value, by_old[value][0])) for value in boundary if value in by_old)
    region.nodes = before, after
    own = [x for x in after if x not in alignment.shape_nodes or has_trait(x, Trait.QUANTIZES) or x.op in SOURCE_OPS]
    changes = (alignment.diff.change_of(node) for node in own)
    is_changed = any(change is not None and not change.quiet for change in changes)
    region.is_converted = is_float(region.dtypes[0]) and (is_changed or region.dtypes[0] != region.dtypes[1])


def group(regions: list[Region], alignment: Alignment) -> list[list[Region]]:
    """Each converted region is a site. A value too large for its float joins its producer and users into one."""
    parts: Partition[Region] = Partition()
    for region in regions:
        for read in (*region.reads[1].values(), *filter(None, [region.source])):
            if read.is_converted and overflows(alignment.values[0].only(read.old), read.dtypes[1]):
                parts.join(region, read)
    return list(parts.groups(region for region in regions if region.is_converted).values())


def overflows(item: Any, dtype: np.dtype) -> bool:
    """Whether an array has finite numbers that a narrower float cannot hold."""
    if (
        not is_float(dtype)
        or not isinstance(item, np.ndarray)
        or item.dtype.itemsize <= dtype.itemsize
        or not item.size
    ):
        return False
    most = float(float_info(dtype).max)
    return bool(not -most <= item.min() <= item.max() <= most and (np.abs(item[np.isfinite(item)]) > most).any())
