"""Branches and loops. What is known ahead is followed or unrolled, and the rest becomes ONNX's `If` and `Loop`."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitscope.base.trees import children, leaves, map_leaves, rebuild
from jitscope.dialects.onnx.protos import STACK
from jitscope.exporters.onnx.arrays import (
    BOOL,
    INT64,
    UNROLLED,
    Array,
    Emitter,
    Gathered,
    NoForm,
    Raises,
    Range,
    example,
    is_static,
    promoted,
    static,
)
from jitscope.exporters.onnx.storage import Storage
from jitscope.exporters.onnx.table import call
from jitscope.ir.graph import Block, Value
from jitscope.ir.literals import UNDEFINED
from jitscope.ir.types import Tensor, join

Body = Callable[[Sequence[Any]], list[Any]]
_ATTEMPTS = 4  # to find the types that a loop carries
SHARED = "an array that a branch or a loop may also know under another name"


def _is_number(item: Any) -> bool:
    return isinstance(item, Array | bool | int | float)


class Control:
    def __init__(self, e: Emitter, storage: Storage, row: Callable[[Array, Any], Array]) -> None:
        self._e, self._storage, self._row = e, storage, row
        self._open: list[list[tuple[list[Any], Value]] | None] = []  # for each loop what it gathers; None for a branch
        self._lists: dict[int, tuple[Any, int]] = {}  # each container that was made inside one, with its depth
        self._passed = Array(constant=np.int64(0))  # each check writes to it, so branches and loops carry it out

    def check(self, fails: Any, why: str) -> None:
        """Stop the run here if `fails` is true."""
        before = self._storage.now(self._passed)
        if (after := self._e.checked(before, self._storage.now(fails), why)) is not before:
            self._storage.replace(self._passed, after)

    def after_checks(self, x: Array) -> Array:
        """The same array, from nodes that need all the checks so far to have passed."""
        return x if is_static(passed := self._storage.now(self._passed)) else self._e.after(x, passed)

    def made(self, container: Any) -> None:
        self._lists[id(container)] = container, len(self._open)

    def gathers(self, container: Any, op: str, items: Sequence[Any]) -> bool:
        """Whether a change to a list is one for the innermost loop to gather. Raises if ONNX cannot express it."""
        depth = self._lists.get(id(container), (None, 0))[1]
        if depth >= len(self._open):
            return False
        gathered = self._open[-1]
        if (
            op != "method.append"
            or gathered is None
            or depth < len(self._open) - 1
            or container
            or any(x is container for x, _ in gathered)
        ):
            raise NoForm("a branch or a loop that depends on the inputs can only append once a turn to an empty list")
        if isinstance(items[0], Array):
            items[0].root.frozen = items[0].root.frozen or "an array that a loop has put in a list"
        gathered.append((container, self._e.value(self._e.array(self._storage.now(items[0])))))
        return True

    def _flag(self, item: Any) -> Value:
        return self._e.value(call(self._e, "py.bool", self._storage.now(item)))

    def _inside(
        self, block: Block, body: Body, args: Sequence[Any], gathered: Any
    ) -> tuple[Any, Any, dict[Array, Array]]:
        """The results, the same as they are at the block's end, and what it has written to older arrays."""
        mark = self._storage.mark()
        self._open.append(gathered)
        try:
            with self._e.builder.inside(block):
                results = body(args)
                now = self._storage.now(results)
        finally:
            self._open.pop()
            written = self._storage.undo(mark)
        return results, now, written

    # Branches

    def branch(self, condition: Any, bodies: Sequence[Body]) -> list[Any]:
        if is_static(condition := self._storage.now(condition)) or isinstance(condition, tuple | list | dict):
            return bodies[0 if (static(condition) if is_static(condition) else condition) else 1](())
        e, blocks, sides, start = self._e, [Block(), Block()], [], self._storage.mark()[1]
        for at, block in enumerate(blocks):
            try:
                sides.append(self._inside(block, bodies[at], (), None))
            except Raises as raised:
                self.check(call(e, "not" if at else "py.bool", condition), raised.why)
                return bodies[1 - at](())
        roots = list(dict.fromkeys([*sides[0][2], *sides[1][2]]))
        outputs: list[tuple[Array, list[Value]]] = []
        holders: dict[Array, Array] = {}  # for an array of one branch, the first result that is it or a view of it

        def joined(given: Sequence[Any], now: Sequence[Any]) -> Any:
            if given[0] is given[1]:
                return given[0]
            if any(each is UNDEFINED for each in now):
                other = now[now[0] is UNDEFINED]
                blank = map_leaves(other, lambda x: _blank(e, x) if isinstance(x, Array) else x)
                return joined(pair := [blank if each is UNDEFINED else each for each in now], pair)
            if all(isinstance(x, tuple | list | dict) for x in now) and len(now[0]) == len(now[1]):
                items = zip(zip(*map(children, given), strict=True), zip(*map(children, now), strict=True), strict=True)
                self.made(made := rebuild(now[0], itertools.starmap(joined, items)))
                return made
            if not any(isinstance(x, Array) for x in leaves(now)) and type(now[0]) is type(now[1]) and now[0] == now[1]:
                return now[0]
            if not all(map(_is_number, now)):
                raise NoForm("its branches give values of different kinds")
            dtype, values = _one_dtype(now), []
            for block, item in zip(blocks, now, strict=True):
                with e.builder.inside(block):
                    values.append(e.value(e.array(item, dtype)))
            result = Array(weak=all(not isinstance(x, Array) or x.weak for x in now))
            for older in (x.root for x in given if isinstance(x, Array) and x.root.serial < start and not x.weak):
                result.frozen = older.frozen = older.frozen or SHARED
            for root in (x.root for x in given if isinstance(x, Array) and not x.weak):
                if (other := holders.setdefault(root, result)) is not result:
                    result.frozen = other.frozen = SHARED
            outputs.append((result, values))
            return result

        results = joined([side[0] for side in sides], [side[1] for side in sides])
        finals = [joined(pair := [side[2].get(x, self._storage.now(x)) for side in sides], pair) for x in roots]
        if outputs:
            for at, block in enumerate(blocks):
                block.end.set_inputs(values[at] for _, values in outputs)
            node = e.builder.node("if", [self._flag(condition)], outputs=[f"{e.stem}/If"] * len(outputs), blocks=blocks)
            for value, (result, values) in zip(node.outputs, outputs, strict=True):
                result.value, value.type = value, join(values[0].type, values[1].type)
        for root, final in zip(roots, finals, strict=True):
            self._storage.replace(root, final)
        return list(results)

    # Loops

    def loop(self, items: Any, go: Any, carried: list[Any], body: Body) -> list[Any]:
        items = range(static(self._storage.now(items))) if isinstance(items, int) else items
        count = items.dims[0] if isinstance(items, Array) else len(items) if isinstance(items, range) else None
        is_counted = items is None or isinstance(items, Array | range | Range)
        is_short = items is None or (isinstance(count, int) and count <= UNROLLED)
        if isinstance(items, list) and any(isinstance(each, Gathered) for each in items):
            raise NoForm("it goes over a list that another loop has filled")
        turns = (
            iter(items)
            if not is_counted
            else (self._item(items, at) for at in range(count if isinstance(count, int) else UNROLLED))
        )
        done = 0
        while (is_short or not is_counted) and is_static(flag := self._storage.now(go)):
            if not static(flag) or (item := next(turns, UNDEFINED)) is UNDEFINED:
                if items is not None or not static(flag):
                    return carried
                break
            go, *carried = body([item, *carried])
            done += 1
        if not is_counted:
            raise NoForm("it goes over a list, and when it ends depends on the inputs")
        mark = self._storage.mark()
        try:
            return self._open_loop(items, done, go, carried, body)
        except Raises as raised:
            self._storage.undo(mark)
            has_turn = items is None or call(self._e, "greater", self._turns(items), done)
            self.check(call(self._e, "py.all", [self._storage.now(go), has_turn]), raised.why)
            return carried

    def _item(self, items: Any, at: Any) -> Any:
        if isinstance(items, Array):
            return self._row(items, at)
        return at if items is None else call(self._e, "add", items.start, call(self._e, "multiply", items.step, at))

    def _turns(self, items: Any) -> Any:
        e = self._e
        if not isinstance(items, Range):
            return len(items) if isinstance(items, range) else e.size(self._storage.now(items), 0)
        return call(e, "negative", call(e, "floor_divide", call(e, "subtract", items.start, items.stop), items.step))

    def _open_loop(self, items: Any, done: int, go: Any, carried: list[Any], body: Body) -> list[Any]:
        """The body is translated again until what it gives has the types of what it is given."""
        e, storage = self._e, self._storage
        starts: list[Any] = list(leaves(storage.now(carried)))
        roots: list[Array] = []
        kinds: dict[int, tuple[Tensor, bool]] = {}  # of the leaves and the written arrays that the loop carries
        for _ in range(_ATTEMPTS):
            block, mark = Block([e.builder.value(f"{e.stem}/turn", Tensor(INT64, ()))]), storage.mark()
            gathered: list[tuple[list[Any], Value]] = []
            params = [*leaves(carried), *roots]
            for at, (kind, is_weak) in sorted(kinds.items()):
                block.inputs.append(e.builder.value(f"{e.stem}/carried", kind))
                params[at] = Array(block.inputs[-1], weak=is_weak)
            count = len(params) - len(roots)
            for root, param in zip(roots, params[count:], strict=True):
                storage.replace(root, param)

            def turn(args: Sequence[Any], block: Block = block) -> list[Any]:
                at = Array(block.inputs[0], weak=True)
                e.small.add(at.value)
                return body([self._item(items, call(e, "add", at, done) if done else at), *args])

            results, now, written = self._inside(block, turn, _with_leaves(carried, params), gathered)
            ends = [*leaves(now[1:]), *(written.get(root, params[count + at]) for at, root in enumerate(roots))]
            storage.undo(mark)
            if len(ends) != len(params):
                raise NoForm("what it carries changes its form from turn to turn")
            known = {*roots, *(params[at] for at in kinds)}
            fresh = [root for root in written if root not in known]
            changed = [x is not y for x, y in zip(leaves(results[1:]), params[:count], strict=True)] + [True] * len(
                roots
            )
            widened = {
                at: _widened(starts[at], kinds.get(at), ends[at])
                for at in range(len(params))
                if at in kinds or (changed[at] and not _are_equal(params[at], ends[at]))
            }
            widened |= {len(params) + at: _widened(storage.now(x), None, written[x]) for at, x in enumerate(fresh)}
            if widened == kinds:
                break
            kinds, roots, starts = widened, roots + fresh, starts + storage.now(fresh)
        else:
            raise NoForm("the types of what it carries do not settle")
        with e.builder.inside(block):
            block.end.set_inputs(
                [self._flag(now[0]), *(e.value(e.array(ends[at], kinds[at][0].dtype)) for at in sorted(kinds))]
            )
        lists = [e.builder.op("list") for _ in gathered]
        with e.builder.inside(block):
            for target, (_, value) in zip(lists, gathered, strict=True):
                e.builder.node("method.append", [target, value], outputs=0)
        turns = None if items is None else e.array(call(e, "subtract", self._turns(items), done), INT64)
        firsts = [e.value(_as_kind(e, starts[at], kinds[at][0])) for at in sorted(kinds)]
        starts_at_all = self.after_checks(Array(self._flag(go)))  # a check may be what keeps it from going on for ever
        names = [f"{e.stem}/Loop"] * len(kinds)
        node = e.builder.node(
            "loop",
            [e.value(turns), e.value(starts_at_all), *firsts],
            outputs=names,
            blocks=[block],
            name=f"{e.stem}/Loop",
        )
        finals = [*leaves(carried), *roots]
        for value, (at, (kind, is_weak)) in zip(node.outputs, sorted(kinds.items()), strict=True):
            value.type, made = kind, Array(value, weak=is_weak)
            if at >= count:
                storage.replace(finals[at], made)
            else:
                older, is_same = finals[at], list(leaves(results[1:]))[at] is params[at]
                if isinstance(older, Array) and params[at] in written:
                    if not is_same:
                        raise NoForm("it writes to an array that it carries, and then goes on with another")
                    storage.write(older, ..., made)
                else:
                    finals[at] = made
                    _freeze_shared(made, list(leaves(results[1:])), at, mark[1])
        for target, (container, value) in zip(lists, gathered, strict=True):
            stacked = e.builder.op(STACK, target)
            stacked.type = Tensor(value.dtype, None if value.shape is None else (None, *value.shape))
            container.append(Gathered(Array(stacked)))
        return _with_leaves(carried, finals)


def _freeze_shared(made: Array, ends: Sequence[Any], at: int, serial: int) -> None:
    """A loop's result cannot be written to if its last turn may have left it sharing storage with another array."""
    if isinstance(end := ends[at], Array) and not end.weak:
        is_twice = sum(isinstance(each, Array) and each.root is end.root for each in ends) > 1
        if is_twice or end.root.serial < serial:
            made.frozen = end.root.frozen = end.root.frozen or SHARED


def _with_leaves(items: list[Any], others: Sequence[Any]) -> list[Any]:
    following = iter(others)
    return list(map_leaves(items, lambda leaf: next(following), fresh=True))


def _are_equal(old: Any, new: Any) -> bool:
    return not isinstance(old, Array) and not isinstance(new, Array) and type(old) is type(new) and bool(old == new)


def _one_dtype(items: Sequence[Any]) -> np.dtype:
    if len({x.dtype for x in items if isinstance(x, Array) and not x.weak}) > 1:
        raise NoForm("the dtype that it gives depends on the inputs")
    return promoted(*items) if any(example(x) is not True and example(x) is not False for x in items) else BOOL


def _blank(e: Emitter, like: Array) -> Array:
    """For a variable that has no value yet, and so is never read."""
    return Array(
        constant=np.zeros([size if isinstance(size, int) else 0 for size in like.dims], like.dtype), weak=like.weak
    )


def _widened(start: Any, known: tuple[Tensor, bool] | None, end: Any) -> tuple[Tensor, bool]:
    """A sum that starts as the number 0 takes the type of what is added to it."""
    if not _is_number(end) or not (_is_number(start) or start is UNDEFINED or start is None):
        raise NoForm("it carries something other than numbers and arrays")
    items = [end] if start is UNDEFINED or start is None else [start, end]
    arrays = [x for x in items if isinstance(x, Array) and not x.weak]
    shapes = [x.dims for x in arrays if x.ndim or not any(y.ndim for y in arrays)] or [()]
    kinds: list[Any] = [Tensor(_one_dtype(items), shape) for shape in shapes]
    kinds += (
        [known[0]] if known is not None and known[0].dtype == kinds[0].dtype and not known[1] and known[0].shape else []
    )
    kind = functools.reduce(join, kinds)
    assert isinstance(kind, Tensor)
    return kind, not arrays


def _as_kind(e: Emitter, start: Any, kind: Tensor) -> Array:
    x = e.array(0 if start is UNDEFINED or start is None else start, kind.dtype)
    return (
        e.expand(x, [size if isinstance(size, int) else 1 for size in kind.shape]) if kind.shape and not x.ndim else x
    )
