"""What differs between two paired nodes, or between the inputs and outputs of two graphs, in words."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitscope.base.dtypes import bits, is_float
from jitscope.diffing.contents import default_attributes
from jitscope.diffing.pairing import Pairing, share_names
from jitscope.diffing.side import Side
from jitscope.ir.graph import SOURCE_OPS, Node, Value
from jitscope.ir.literals import format_literal
from jitscope.ir.types import Tensor, Type, type_of
from jitscope.numerics.rounding import is_converted
from jitscope.ops.record import readable_attributes

_SHORT = 8  # an array of up to this many elements is written out


class Detail(NamedTuple):
    topic: str  # a word or two for the title, which like changes share
    text: str


def node_details(pairs: Pairing, old: Node, new: Node) -> Iterator[Detail]:
    """Nothing, if two paired nodes differ only in their names and in what their producers do."""
    a, b = pairs.a, pairs.b
    if old.op in SOURCE_OPS:
        if a.content[old.outputs[0]] != b.content[new.outputs[0]]:
            text = value_difference(old.attrs["value"], new.attrs["value"])
            yield Detail("value", text if (old.op == "capture") == (new.op == "capture") else f"{old.op} → {new.op}")
        return
    if (old.attrs is not new.attrs or len(old.outputs) != len(new.outputs)) and a.label(old) != b.label(new):
        yield from attribute_details(pairs, old, new)
        if len(old.outputs) != len(new.outputs):
            yield Detail("outputs", f"outputs: {len(old.outputs)} → {len(new.outputs)}")
    yield from _operand_details(pairs, old, new, "operand")
    for number, (mine, theirs) in enumerate(zip(old.blocks, new.blocks, strict=False)):
        for topic, text in _operand_details(pairs, mine.end, theirs.end, "result"):
            yield Detail(topic, f"block {number}, {text}")
    if pairs.in_other_blocks(old, new):
        yield Detail("block", f"moved from {_place(old)} to {_place(new)}")


def attribute_details(pairs: Pairing, old: Node, new: Node) -> Iterator[Detail]:
    a, b = pairs.a, pairs.b
    mine, theirs = a.contents.attributes(old, a.graph.meta), b.contents.attributes(new, b.graph.meta)
    before = {**default_attributes(old, a.graph.meta), **readable_attributes(old)}
    after = {**default_attributes(new, b.graph.meta), **readable_attributes(new)}
    for name in {**mine, **theirs}:
        if mine.get(name) == theirs.get(name):
            continue
        if name not in before and name not in after:  # `readable` has left it out
            yield Detail(name, f"{name}: {_literal(old.attrs.get(name))} → {_literal(new.attrs.get(name))}")
        elif name in before and name in after and a.contents.key(before[name]) == a.contents.key(after[name]):
            yield Detail(name, f"{name}: {_literal(before[name])} in both, but the other opset has another default")
        elif name in before and name in after:
            yield Detail(name, f"{name}: {value_difference(before[name], after[name])}")
        else:
            texts = (_literal(attrs[name]) if name in attrs else "not set" for attrs in (before, after))
            yield Detail(name, f"{name}: {' → '.join(texts)}")


def _place(node: Node) -> str:
    owner = node.parent
    assert node.block is not None
    return f"block {owner.blocks.index(node.block)} of {owner.name}" if owner else "the top level"


def _operand_details(pairs: Pairing, old: Node, new: Node, noun: str) -> Iterator[Detail]:
    if old.keywords == new.keywords and [pairs.values.get(value) for value in old.inputs] == new.inputs:
        return
    a, b = pairs.a, pairs.b
    slots = pairs.align(old, new)
    order = [j for i, j in slots if i is not None and j is not None and j < len(new.operands)]
    if order != sorted(order):
        before = ", ".join(_operand(a, value) for value in old.operands)
        after = ", ".join(_operand(b, value) for value in new.operands)
        yield Detail(f"{noun} order", f"{noun} order: ({before}) → ({after})")
    for i, j in slots:
        if i is None:
            assert j is not None
            yield Detail(f"{noun}s", f"{_slot(new, j, noun)} added: {_operand(b, new.inputs[j])}")
        elif j is None:
            yield Detail(f"{noun}s", f"{_slot(old, i, noun)} removed: {_operand(a, old.inputs[i])}")
        elif _is_rewired(pairs, mine := old.inputs[i], theirs := new.inputs[j]):
            if mine in a.content and theirs in b.content:
                text = value_difference(mine.constant, theirs.constant)
            else:
                text = f"{_operand(a, mine)} → {_operand(b, theirs)}"
            yield Detail(noun, f"{_slot(old, i, noun)}: {text}")


def _is_rewired(pairs: Pairing, mine: Value, theirs: Value) -> bool:
    """Whether a node reads something else, and no change to the producer of either value explains it."""
    if pairs.agree(mine, theirs):
        return False
    old_stays = mine.node is None or mine in pairs.values or mine in pairs.a.content
    new_stays = theirs.node is None or theirs in pairs.values_back or theirs in pairs.b.content
    if mine.node is None and mine not in pairs.values and mine not in pairs.a.graph.inputs:
        return False  # the input of a block that is gone
    if theirs.node is None and theirs not in pairs.values_back and theirs not in pairs.b.graph.inputs:
        return False
    return old_stays and new_stays


def _slot(node: Node, slot: int, noun: str) -> str:
    keyword = slot - len(node.operands)
    return node.keywords[keyword] if keyword >= 0 else f"{noun} {slot}"


def _operand(side: Side, value: Value) -> str:
    is_short = value in side.content and getattr(value.constant, "size", 1) == 1
    return _literal(value.constant) if is_short else f"%{value.name}"


def _literal(value: Any) -> str:
    if isinstance(value, np.ndarray | np.generic):
        if value.size > _SHORT:
            return str(type_of(value))
        return str(value) if value.ndim == 0 else f"[{', '.join(map(str, value.reshape(-1)))}]"
    text = str(value) if isinstance(value, np.dtype) else format_literal(value, None)
    return text if len(text) <= 80 else f"{text[:79]}…"


def value_difference(old: Any, new: Any) -> str:
    """How two constants or attribute values differ."""
    kinds = type_of(old), type_of(new)
    if isinstance(old, np.ndarray) and isinstance(new, np.ndarray) and old.size > _SHORT and kinds[0] == kinds[1]:
        return _array_difference(old, new)
    texts = _literal(old), _literal(new)
    are_floats = all(isinstance(x, np.ndarray) and is_float(x.dtype) and x.size > _SHORT for x in (old, new))
    if are_floats and not is_converted(old, new):
        with np.errstate(all="ignore"):
            cast = old.astype(new.dtype) if old.shape == new.shape and old.dtype.kind != "c" else new
            if np.abs(cast - new).max() > 0.01 * np.abs(new).max():
                return f"{texts[0]} → {texts[1]}, and {_array_difference(cast, new)}"
    if texts[0] == texts[1]:
        texts = format_literal(old, None), format_literal(new, None)
    return f"{texts[0]} → {texts[1]}" if texts[0] != texts[1] else f"another {kinds[0]}"


def telling_elements(before: Sequence[Node], after: Sequence[Node]) -> dict[Node, str]:
    """Words that tell apart the two sides of a changed array, whose types are alike: the first element that differs."""
    olds, news = ([node for node in nodes if node.op in SOURCE_OPS] for nodes in (before, after))
    if len(olds) != 1 or len(news) != 1:
        return {}
    old, new = olds[0].attrs["value"], news[0].attrs["value"]
    if not (isinstance(old, np.ndarray) and isinstance(new, np.ndarray) and old.ndim and type_of(old) == type_of(new)):
        return {}
    differs = _differs(old, new)
    if old.size < 2 or not differs.any():
        return {}
    at = tuple(map(int, np.unravel_index(differs.argmax(), old.shape)))
    more = ", …" if np.count_nonzero(differs) > 1 else ""
    return {node: f" with {list(at)} = {node.attrs['value'][at]!s}{more}" for node in (*olds, *news)}


def _differs(old: np.ndarray, new: np.ndarray) -> np.ndarray:
    return np.asarray(old != new if old.dtype.hasobject or old.dtype.kind == "T" else bits(old) != bits(new))


def _array_difference(old: np.ndarray, new: np.ndarray) -> str:
    differs = _differs(old, new)
    count = int(np.count_nonzero(differs))
    text = f"{count:,} of {old.size:,} elements differ{'s' if count == 1 else ''}"
    if count == 1:
        at = tuple(map(int, np.unravel_index(differs.argmax(), old.shape)))
        return f"{text}, at {list(at)}: {old[at]!s} → {new[at]!s}"
    if count and np.can_cast(old.dtype, np.complex128):
        wide = np.result_type(old.dtype, np.float64)
        with np.errstate(all="ignore"):
            return f"{text}, by up to {np.abs(old[differs].astype(wide) - new[differs]).max():.3g}"
    return text


def interface_details(pairs: Pairing) -> Iterator[Detail]:
    """How the graphs differ in what they take and give, and in their operator sets."""
    a, b = pairs.a.graph, pairs.b.graph
    for value in a.inputs:
        partner = pairs.values.get(value)
        if partner is None:
            yield Detail("inputs", f"input removed: {value!r}")
            continue
        if _plain(value.type) != _plain(partner.type):
            yield Detail("inputs", f"input %{value.name}: {value.type} → {partner.type}")
        mine, theirs = _calling(pairs.a, value), _calling(pairs.b, partner)
        if mine[0] != theirs[0]:
            yield Detail("inputs", f"input %{value.name}: {mine[1]} → {theirs[1]}")
    yield from (Detail("inputs", f"input added: {value!r}") for value in b.inputs if value not in pairs.values_back)
    kept = [pairs.values[value] for value in a.inputs if value in pairs.values]
    if kept != [value for value in b.inputs if value in pairs.values_back]:
        before, after = (", ".join(f"%{value.name}" for value in graph.inputs) for graph in (a, b))
        yield Detail("inputs", f"input order: ({before}) → ({after})")
    yield from (Detail("outputs", text) for _, text in _operand_details(pairs, a.body.end, b.body.end, "output"))
    if a.conventions.named_outputs and b.conventions.named_outputs and share_names(a.outputs, b.outputs):
        names = {value.name for value in a.outputs} & {value.name for value in b.outputs}
        for value in a.outputs:
            partner = pairs.values.get(value)
            if partner in b.outputs and partner is not None and partner.name != value.name and value.name in names:
                yield Detail("outputs", f"what was the output %{value.name} is now %{partner.name}")
    versions = b.meta.get("opsets", {})
    for domain, version in a.meta.get("opsets", {}).items():
        if versions.get(domain, version) != version:
            yield Detail("opsets", f"opset of {domain}: {version} → {versions[domain]}")


def _calling(side: Side, value: Value) -> tuple[Any, str]:
    """A key and a text for how an input is passed."""
    graph = side.graph
    if value.name in graph.defaults:
        default = graph.defaults[value.name]
        return side.contents.key(default), f"default {_literal(default)}"
    star = graph.stars.get(value.name)
    return star, f"gathers {star}" if star else "required"


def _plain(kind: Type) -> Type:
    """A type without the names of its sizes."""
    if isinstance(kind, Tensor) and kind.shape is not None:
        return Tensor(kind.dtype, tuple(size if isinstance(size, int) else None for size in kind.shape))
    return kind
