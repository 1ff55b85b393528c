"""Constant propagation and constant pooling."""

from __future__ import annotations

import math
from collections.abc import Hashable
from typing import Any

import numpy as np

from jitscope.analysis.aliases import alias_of, effect
from jitscope.analysis.inference import rule_types
from jitscope.base.process import caught_warnings
from jitscope.base.trees import leaves
from jitscope.ir.builder import frozen
from jitscope.ir.graph import SOURCE_OPS, Node, Value
from jitscope.ir.literals import UNDEFINED, ForeignObject, is_literal, literal_key
from jitscope.ir.types import AbsentArray, refine
from jitscope.ops.record import Alias, Effect, record
from jitscope.passes.context import Context, nodes_in_place
from jitscope.passes.peephole import SHAPE_RULES, is_fixed, try_rules
from jitscope.passes.registry import plain_kernel

FOLD_LIMIT = 1 << 20
"""A folded result may have this many bytes, or as many as its inputs together."""
_UNKNOWN = object()


def propagate_constants(context: Context, *, arrays: bool = True, shapes: bool = True) -> None:
    """Evaluate what depends on constants alone. With `arrays=False`, only on immutable values."""
    context.analyse()
    for node in nodes_in_place(context.graph):
        if node.op == "if":
            with context.rule("constant_branch", constant_branch):
                constant_branch(node, context)
        elif node.op == "loop":
            with context.rule("zero_trip_loop", zero_trip_loop):
                zero_trip_loop(node, context)
        elif node.op not in SOURCE_OPS and node.outputs and not node.blocks and node.op not in ("call", "to"):
            args = _arguments(node, context, arrays)
            if args is not None:
                with context.rule("fold_constants", fold_constants):
                    fold_constants(node, context, args, arrays)
            elif arrays and shapes and context.log and context.log[-1].pass_name == context.pass_name:
                _follow_shapes(node, context)


def _follow_shapes(node: Node, context: Context) -> None:
    """A folded shape makes the next array's type known, and so the next shape, all in one sweep."""
    if node.op in SHAPE_RULES and try_rules(SHAPE_RULES[node.op], node, context):
        return
    if not all(is_fixed(value.shape) for value in node.outputs):
        former = {value: value.type for value in node.outputs}
        for value, kind in zip(node.outputs, rule_types(node, context.graph), strict=True):
            value.type = refine(value.type, kind)
        context.note_types({value: old for value, old in former.items() if old != value.type})


def _known(value: Value, context: Context, arrays: bool) -> Any:
    """What a value is sure to be: a constant, or a list of them that never changes."""
    node = value.node
    if value.is_constant:
        absent = value.constant is UNDEFINED or isinstance(value.constant, AbsentArray | ForeignObject)
        return _UNKNOWN if absent or not (arrays or is_literal(value.constant)) else value.constant
    if arrays and node is not None and node.op == "list" and not context.aliases.is_written(value):
        items = [_known(item, context, arrays) for item in node.inputs]
        return _UNKNOWN if any(item is _UNKNOWN for item in items) else items
    return _UNKNOWN


def _arguments(node: Node, context: Context, arrays: bool) -> list[Any] | None:
    args = []
    for value in node.inputs:
        args.append(_known(value, context, arrays))
        if args[-1] is _UNKNOWN:
            return None
    return args


def _size(value: Any) -> int:
    return sum(
        x.nbytes if isinstance(x, np.ndarray) else len(x) if isinstance(x, str | bytes) else 8 for x in leaves(value)
    )


def _may_be_huge(node: Node, args: list[Any], limit: int) -> bool:
    """Whether evaluating a node could take more memory than its result may keep."""
    kinds: list[Any] = [value.type for value in node.outputs if is_fixed(value.shape) and value.dtype is not None]
    if len(kinds) == len(node.outputs):
        return sum(math.prod(kind.shape) * kind.dtype.itemsize for kind in kinds) > limit
    if node.op.endswith(("power", "pow", "left_shift", "factorial")) and type(args[-1]) is int:
        return args[-1] > 4096
    if all(type(arg) in (int, float, bool) for arg in args) and record(node).family != "creation":
        return False
    numbers = [item for arg in (*args, *node.attrs.values()) for item in (arg if isinstance(arg, tuple) else (arg,))]
    numbers = [item.stop - item.start if isinstance(item, range) else item for item in numbers]
    return math.prod(abs(item) or 1 for item in numbers if type(item) in (int, float)) > 64 * FOLD_LIMIT


def _is_storable(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_storable, value))
    return type(value) is np.ndarray or is_literal(value)


def fold_constants(node: Node, context: Context, args: list[Any], arrays: bool) -> None:
    """A pure node whose inputs are constants is replaced by its result.

    One that fails or warns stays, to do so when it runs. An array that is later written, or handed to the caller
    among other things, is copied from the constant on each run.
    """
    alias, limit = alias_of(node), max(FOLD_LIMIT, _size(args))
    writes = alias in (Alias.WRITE, Alias.UNKNOWN) or (alias is Alias.UPDATE and not is_literal(args[0]))
    if writes or "out" in node.keywords or effect(node) is not Effect.NONE or _may_be_huge(node, args, limit):
        return
    if not arrays and any(value.shape for value in node.outputs):
        return
    try:
        with np.errstate(all="raise", under="ignore"), caught_warnings() as warned:
            result = plain_kernel(node, context.graph.meta)(*args)
        results = [result] if len(node.outputs) == 1 else list(result)
    except Exception:
        return
    if warned or len(results) != len(node.outputs) or _size(results) > limit:
        return
    if not all(map(_is_storable if arrays else is_literal, results)):
        return
    owned = [
        not is_literal(result) and _needs_own(value, context)
        for value, result in zip(node.outputs, results, strict=True)
    ]
    if any(owned) and (
        alias not in (Alias.FRESH, Alias.COPY) or record(node).family == "creation" or type(result) is tuple
    ):
        return
    builder = context.builder(node)
    values = [builder.constant(frozen(result)) for result in results]
    values = [builder.op("copy", value) if own else value for value, own in zip(values, owned, strict=True)]
    context.substitute(node, values, [value.node for value in node.inputs if value.node and value.node.op == "list"])


def _needs_own(value: Value, context: Context) -> bool:
    """Whether an array needs storage of its own. The executors themselves copy a constant that is a plain output."""
    if context.aliases.is_written(value):
        return True
    if not any(context.aliases.escapes(root) for root in context.aliases.reach(value)):
        return False
    if not context.graph.conventions.distinct_outputs and not context.aliases.written:
        return False
    uses = list(value.uses)
    if len(uses) == 1 and uses[0][0].op == "tuple":
        uses = list(uses[0][0].output.uses)
    return context.embedded or [user for user, _ in uses] != [context.graph.body.end]


def _truth(value: Value) -> bool | None:
    known = value.is_constant and (is_literal(value.constant) or getattr(value.constant, "size", 0) == 1)
    return bool(value.constant) if known else None


def constant_branch(node: Node, context: Context) -> None:
    """An `if` on a constant is the block that it takes."""
    truth = _truth(node.inputs[0])
    if truth is None or not context.can_substitute(node, node.blocks[not truth].outputs):
        return
    block = node.blocks[not truth]
    for inner in list(block):
        context.move(inner, node)
    context.substitute(node, list(block.outputs))


def zero_trip_loop(node: Node, context: Context) -> None:
    """A loop that never starts gives what it was given."""
    items = _known(node.inputs[0], context, arrays=True)
    empty = isinstance(items, range | tuple | list | str) and not items
    if (empty or _truth(node.inputs[1]) is False) and context.can_substitute(node, node.inputs[2:]):
        context.substitute(node, node.inputs[2:])


def pool_constants(context: Context) -> None:
    """Constants move out of branches and loops, and equal ones become one. A fork's body keeps its own."""
    context.analyse()
    regions = [context.graph.body]
    for region in regions:
        pool: dict[Hashable, list[Node]] = {}
        for top in list(region):
            pending = [top]
            for node in pending:
                if node.op in SOURCE_OPS:
                    _pool(node, top, pool, context)
                elif node.op == "fork":
                    regions.append(node.blocks[0])
                elif node.op in ("if", "loop"):
                    pending.extend(inner for block in node.blocks for inner in block)


def _pool(node: Node, top: Node, pool: dict[Hashable, list[Node]], context: Context) -> None:
    value = node.attrs["value"]
    large = isinstance(value, np.ndarray) and value.size > 16
    key: Hashable
    if node.op == "capture":
        key = "capture", id(value)
    else:  # weights nearly always differ in their first elements, which saves reading them whole
        key = (value.shape, literal_key(value.flat[:16])) if large else literal_key(value)
    if large and node.op != "capture" and key in pool:
        for first in pool[key]:
            pool.setdefault(literal_key(first.attrs["value"]), []).append(first)
        pool[key], key = [], literal_key(value)
    for earlier in pool.setdefault(key, []):
        is_array = node.op != "capture" and not is_literal(value)
        both_returned = is_array and all(context.aliases.escapes(each.output) for each in (node, earlier))
        if not both_returned and context.can_substitute(node, earlier.outputs):
            with context.rule("merge_constants", pool_constants):
                context.substitute(node, earlier.outputs)
            return
    pool[key].append(node)
    if node is not top:
        with context.rule("hoist_constant", pool_constants):
            context.move(node, top)
