"""The kernels of a matrix product. Each fills a strip: a few columns of the result, in memory that stays cached."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from jitscope.backends.native.machine import Target
from jitscope.backends.native.vectors import Function, Vector


def tile_shape(target: Target, dtype: np.dtype, columns: int) -> tuple[int, int]:
    """The rows and columns whose sums fill the registers, less those for a row of the right side and one element."""
    lanes = target.vector_bytes // dtype.itemsize
    vectors = min(target.registers // 8, -(-columns // lanes))
    return min(8, (target.registers - vectors - 2) // vectors), vectors * lanes


@functools.cache
def tiles(target: Target, dtype: np.dtype, rows: int, columns: int) -> str:
    """strip[i, :] (+)= Σₖ left[row_offsets[i] + depth_offsets[k]] × right[k, :], for `count` tiles of `rows` rows.

    The tables of offsets let the left side have any strides, or be the windows of an image. While it works, the kernel
    asks the cache for the memory from `ahead` on, where the next columns of a packed weight lie.
    """
    f = Function(target.vector_bytes // dtype.itemsize)
    left, row_offsets, depth_offsets, right, strip, ahead = (f.argument(at) for at in range(6))
    count, depth, right_stride, adds, pace = (f.argument(at, "i64") for at in range(6, 11))
    adding = f.emit(f"icmp ne i64 {adds}, 0")
    vectors = range(0, columns * dtype.itemsize, target.vector_bytes)

    def offset(table: str, index: Any) -> str:
        return f.emit(f"load i64, ptr {f.moved(table, index, 8)}")

    def tile(number: str) -> None:
        table, corner = f.moved(row_offsets, number, rows * 8), f.moved(strip, number, rows * columns * dtype.itemsize)
        starts = [f.moved(left, offset(table, row)) for row in range(rows)]
        places = [f.moved(corner, row * columns * dtype.itemsize + at) for row in range(rows) for at in vectors]
        wanted = f.moved(ahead, number, f.emit(f"mul i64 {depth}, {pace}"))

        def step(k: str, *sums: Vector) -> list[Vector]:
            f.call("void", "prefetch", f"ptr {f.moved(wanted, k, pace)}", "i32 0", "i32 2", "i32 1")
            line, along, old = f.moved(right, k, right_stride), offset(depth_offsets, k), iter(sums)
            factors = [f.load(f.moved(line, at), dtype) for at in vectors]
            elements = (f.load(f.moved(start, along), dtype, 0) for start in starts)
            return [element.times_plus(factor, next(old)) for element in elements for factor in factors]

        # The sums start from zero: small terms would be rounded away if they met the total of the earlier blocks.
        for place, own in zip(places, f.loop(depth, step, [f.constant(0, dtype)] * len(places)), strict=True):
            f.store(own.new(f"select i1 {adding}, {own + f.load(place, dtype)}, {own}"), place)

    f.loop(count, tile)
    return f.source()


@functools.lru_cache(maxsize=256)
def dots(target: Target, dtype: np.dtype, rows: int, columns: int, depth: int) -> str:
    """strip[i, j] = left[i, :] · right[j, :], for `count` groups of `columns` columns. It needs nothing packed."""
    f = Function(target.vector_bytes // dtype.itemsize)
    left, right, strip = (f.argument(at) for at in range(3))
    count, left_stride, right_stride, strip_stride = (f.argument(at, "i64") for at in range(3, 7))
    lefts = [f.moved(left, row, left_stride) for row in range(rows)]

    def group(number: str) -> None:
        first = f.moved(right, f.emit(f"mul i64 {number}, {columns}"), right_stride)
        rights = [f.moved(first, column, right_stride) for column in range(columns)]

        def step(lanes: int, k: Any, *sums: Vector) -> list[Vector]:
            xs, ys = ([f.load(f.moved(a, k, target.vector_bytes), dtype, 1, lanes) for a in s] for s in (lefts, rights))
            old = iter(sums)
            return [x.times_plus(y, next(old)) for x in xs for y in ys]

        whole, rest = divmod(depth, f.lanes)
        zeros = [f.constant(0, dtype)] * (rows * columns)
        sums = f.reduce(whole, functools.partial(step, f.lanes), zeros, [Vector.__add__] * len(zeros))
        corner = f.moved(strip, number, columns * dtype.itemsize)
        for at, total in enumerate(step(rest, whole, *sums) if rest else sums):
            place = f.moved(f.moved(corner, at // columns, strip_stride), at % columns * dtype.itemsize)
            f.store(total.across(Vector.__add__), place, 0)

    f.loop(count, group)
    return f.source()
