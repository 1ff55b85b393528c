"""Turns kernels into a table of calls of machine code. A product becomes a few calls for each strip of its result."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from jitscope.backends.group import FusedOp, FusionGroup, Operand
from jitscope.backends.native import loops, machine, products
from jitscope.backends.native.kernels import Buffer, Kernel, Product, Strided
from jitscope.backends.tiled import aligned

_STRIP_ROWS = 192
_PANEL_BYTES = 1 << 18
"""So much of the right side is used at a time, to stay in the second-level cache."""
_BLOCK_DEPTH = 1024
"""The most terms that a tile sums in one go. The rounding error of a float32 sum grows by up to 3e-8 with each."""
_FEW_ROWS = 8
"""With no more rows on the left, packing a right side that may have changed would cost more than the product."""
_DOT_COLUMNS = 512
Address = tuple[Buffer | None, int]
Packed = dict[Any, np.ndarray]
"""Packed copies of weights, which all plans of a program share."""


class Call(NamedTuple):
    source: str
    arguments: list[Address]


def _at(array: Strided, offset: int = 0) -> Address:
    return array.buffer, array.offset + offset


def _numbers(*numbers: int) -> list[Address]:
    return [(None, number) for number in numbers]


def _panels(right: Strided, width: int, packed: Packed) -> Strided:
    """A fixed right side as (*batch, panels, depth, width), with zeros after its last column."""
    fixed = right.buffer.fixed
    assert fixed is not None
    batch = tuple(size if stride else 1 for size, stride in zip(right.shape[:-2], right.strides, strict=False))
    key = fixed.ctypes.data + right.offset, right.dtype, batch, right.shape[-2:], right.strides, width
    if key not in packed:
        depth, columns = right.shape[-2:]
        start = np.lib.stride_tricks.as_strided(fixed, (2,), (right.offset,))[1:]
        whole = np.lib.stride_tricks.as_strided(start, (*batch, depth, columns), right.strides)
        shape = (*batch, -(-columns // width), depth, width)
        panels = np.ndarray(shape, right.dtype, aligned(math.prod(shape) * right.dtype.itemsize))
        panels[..., -1, :, :] = 0
        for at, first in enumerate(range(0, columns, width)):
            panels[..., at, :, : columns - first] = whole[..., first : first + width]
        packed[key] = panels
        packed[key, "source"] = fixed  # so that nothing else comes to have its address
    return Strided.of(packed[key]).broadcast((*right.shape[:-2], *packed[key].shape[-3:]))


class Calls:
    """The calls of one kernel, and the scratch memory that they need."""

    def __init__(self, kernel: Kernel, target: machine.Target, packed: Packed) -> None:
        self.kernel, self.target = kernel, target
        self.calls: list[Call] = []
        self.scratch = Buffer()
        made = {step.result: at for at, step in enumerate(kernel.steps)}
        self.operands = list(dict.fromkeys(x for step in kernel.steps for x in step.sources if x not in made))
        number = {each: at for at, each in enumerate([*self.operands, *made])}
        self.steps = tuple(
            FusedOp(step.op, None, tuple(map(number.__getitem__, step.sources)), step.reads_as, step.result.dtype)
            for step in kernel.steps
        )
        self.results = {at: each for each, at in made.items() if each.buffer.is_read}
        if self.results and kernel.product is not None:
            self._product(kernel.product, packed)
        elif self.results:
            self._loops(kernel.shape, self.operands, self.steps, self.results)

    def _room(self, size: int) -> Address:
        start = self.scratch.size
        self.scratch.size += -(-size // 64) * 64
        return self.scratch, start

    def _loops(
        self,
        shape: tuple[int, ...],
        operands: Sequence[Strided],
        steps: tuple[FusedOp, ...],
        results: dict[int, Strided],
    ) -> None:
        group = FusionGroup(
            shape, tuple(x.operand for x in operands), steps, {k: x.operand for k, x in results.items()}
        )
        source, size = loops.generate(group, self.target.vector_bytes)
        self.calls.append(Call(source, [*map(_at, (*operands, *results.values())), self._room(size)]))

    def _epilogue(self, product: Product, width: int) -> tuple[Address, Callable[..., None]]:
        """A strip, and a function that takes a block of the result from there through the steps."""
        dtype, shape = product.right.dtype, self.kernel.shape
        strip = self._room(min(_STRIP_ROWS, len(product.rows)) * width * dtype.itemsize)
        arrays = [*self.operands[1:], *self.results.values()]
        strides: list[Any] = [product.as_matrices(each, shape) for each in arrays]
        sources: dict[tuple[int, int], str] = {}

        def finish(corner: tuple[int, ...], block: tuple[int, int]) -> None:
            if block not in sources:
                layouts = [Operand(each.dtype, block, own[-2:]) for each, own in zip(arrays, strides, strict=True)]
                layouts.insert(0, Operand(dtype, block, (width * dtype.itemsize, dtype.itemsize)))
                results = dict(zip(self.results, layouts[len(self.operands) :], strict=True))
                group = FusionGroup(block, tuple(layouts[: len(self.operands)]), self.steps, results)
                sources[block] = loops.generate(group, self.target.vector_bytes).source
            places = (_at(each, _offset(corner, own)) for each, own in zip(arrays, strides, strict=True))
            self.calls.append(Call(sources[block], [strip, *places, (None, 0)]))

        return strip, finish

    def _product(self, product: Product, packed: Packed) -> None:
        right, size = product.right, product.right.dtype.itemsize
        is_even = (np.diff(product.depths) == size).all() and len(set(np.diff(product.rows))) <= 1
        if right.buffer.fixed is None and len(product.rows) <= _FEW_ROWS and right.strides[-2] == size and is_even:
            self._dots(product)
        else:
            self._tiles(product, packed)

    def _dots(self, product: Product) -> None:
        right, count, size = product.right, len(product.rows), product.right.dtype.itemsize
        *batch, depth, columns = right.shape
        strip, finish = self._epilogue(product, _DOT_COLUMNS)
        group, apart = self.target.registers // 8, int(np.diff(product.rows[:2]).sum())
        for index in np.ndindex(*batch):
            for first in range(0, columns, _DOT_COLUMNS):
                width = min(_DOT_COLUMNS, columns - first)
                for row in range(0, count, 4):
                    for start, groups, each in _split(width, group):
                        places = [
                            _at(product.left, _offset(index, product.left_strides) + int(product.rows[row])),
                            _at(right, _offset((*index, 0, first + start), right.strides)),
                            (strip[0], strip[1] + (row * _DOT_COLUMNS + start) * size),
                        ]
                        source = products.dots(self.target, right.dtype, min(4, count - row), each, depth)
                        numbers = _numbers(groups, apart, right.strides[-1], _DOT_COLUMNS * size)
                        self.calls.append(Call(source, places + numbers))
                finish((*index, 0, first), (count, width))

    def _tiles(self, product: Product, packed: Packed) -> None:
        right, count, dtype = product.right, len(product.rows), product.right.dtype
        *batch, depth, columns = right.shape
        height, width = products.tile_shape(self.target, dtype, columns)
        line = width * dtype.itemsize
        strip, finish = self._epilogue(product, width)
        rows, depths = Strided.of(product.rows), Strided.of(product.depths)
        panels = _panels(right, width, packed) if right.buffer.fixed is not None else None
        copy = None if panels else Strided(self.scratch, dtype, (), (line, dtype.itemsize), self._room(depth * line)[1])
        blocks = -(-depth // min(_BLOCK_DEPTH, _PANEL_BYTES // line))
        block = -(-depth // blocks)
        for index in np.ndindex(*batch):
            left = _at(product.left, _offset(index, product.left_strides))
            for first in range(0, columns, width):
                shape, corner = (depth, min(width, columns - first)), _offset((*index, 0, first), right.strides)
                panel = Strided(right.buffer, dtype, shape, right.strides[-2:], right.offset + corner)
                if panels is not None:
                    panel = panels._replace(offset=_offset((*index, first // width), panels.strides), strides=(line,))
                elif copy and (shape[1] < width or right.strides[-1] != dtype.itemsize or count > _FEW_ROWS):
                    moving = (FusedOp("positive", None, (0,), (dtype,), dtype),)
                    self._loops(shape, [panel], moving, {0: (panel := copy._replace(shape=shape))})
                for top in range(0, count, _STRIP_ROWS):
                    tall = min(_STRIP_ROWS, count - top)
                    pace = min(64, -(-line // max(1, tall // height))) if panels and top + tall == count else 0
                    for k in range(0, depth, block):
                        deep = min(block, depth - k)
                        for start, tiles, each in _split(tall, height):
                            places = [left, _at(rows, (top + start) * 8), _at(depths, k * 8)]
                            places += [_at(panel, k * panel.strides[0]), (strip[0], strip[1] + start * line)]
                            places.append(_at(panel, (k + deep) * line))
                            numbers = _numbers(tiles, deep, panel.strides[0], k > 0, pace)
                            self.calls.append(Call(products.tiles(self.target, dtype, each, width), places + numbers))
                    finish((*index, top, first), (tall, shape[1]))


def _offset(index: Sequence[int], strides: Sequence[int]) -> int:
    return sum(at * stride for at, stride in zip(index, strides, strict=False))


def _split(total: int, size: int) -> list[tuple[int, int, int]]:
    """A range as whole pieces and a rest: where each kind starts, how many there are, and their size."""
    whole, rest = divmod(total, size)
    return [each for each in ((0, whole, size), (whole * size, 1, rest)) if each[1] and each[2]]


class Table:
    """Compiled calls. `buffers` numbers the bases that a run must give addresses for; base 0 is for plain numbers."""

    def __init__(self, calls: Sequence[Call], target: machine.Target) -> None:
        self._code = machine.compile_all((call.source for call in calls), target)
        self.buffers: dict[Buffer | None, int] = {None: 0}
        words: list[int] = []
        for source, arguments in calls:
            words += [self._code[source].address, len(arguments)]
            for buffer, offset in arguments:
                words += [self.buffers.setdefault(buffer, len(self.buffers)), offset]
        self._words = np.array([*words, 0], np.int64)
        self._driver, self._address = machine.driver(), self._words.ctypes.data

    def run(self, bases: int) -> None:
        """Given the address of the bases."""
        self._driver(self._address, bases)
