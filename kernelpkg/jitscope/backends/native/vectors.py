"""Writes one function of LLVM IR over vectors. Nothing optimizes it afterwards, and no instruction is fast-math."""

from __future__ import annotations

import functools
import struct
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jitscope.backends.native.machine import NAME

BOOL, INT32, FLOAT32 = np.dtype(bool), np.dtype(np.int32), np.dtype(np.float32)
_ARITHMETIC = {"+": "add", "-": "sub", "*": "mul", "/": "div", "&": "and", "|": "or", "^": "xor", "<<": "shl"}
_BLOCK_TURNS = 256
_IN_NAMES = {"float": "f32", "double": "f64"}
_COMPARISONS = {"==": "eq", "!=": "ne", "<": "lt", "<=": "le", ">": "gt", ">=": "ge"}


def scalar_type(dtype: np.dtype) -> str:
    """In registers. In memory a boolean takes a byte."""
    if dtype.kind == "f":
        return "float" if dtype.itemsize == 4 else "double"
    return "i1" if dtype == BOOL else f"i{dtype.itemsize * 8}"


class Vector:
    """A value in a function. Its operators write instructions, and take a Python number as its own dtype."""

    def __init__(self, function: Function, name: str, dtype: np.dtype) -> None:
        self.function, self.name, self.dtype = function, name, dtype
        self.type = f"<{function.lanes} x {scalar_type(dtype)}>"

    def __str__(self) -> str:
        return f"{self.type} {self.name}"

    def like(self, other: Any) -> Vector:
        return other if isinstance(other, Vector) else self.function.constant(other, self.dtype)

    def new(self, instruction: str, dtype: np.dtype | None = None) -> Vector:
        return Vector(self.function, self.function.emit(instruction), self.dtype if dtype is None else dtype)

    def binary(self, symbol: str, other: Any) -> Vector:
        is_float, operands = self.dtype.kind == "f", f"{self}, {self.like(other).name}"
        if symbol not in _COMPARISONS:
            prefix = "f" if is_float else ""
            return self.new(f"{'ashr' if symbol == '>>' else prefix + _ARITHMETIC[symbol]} {operands}")
        if is_float:
            return self.new(f"fcmp {'u' if symbol == '!=' else 'o'}{_COMPARISONS[symbol]} {operands}", BOOL)
        sign = "" if symbol in ("==", "!=") else "s" if self.dtype.kind == "i" else "u"
        return self.new(f"icmp {sign}{_COMPARISONS[symbol]} {operands}", BOOL)

    def __add__(self, other: Any) -> Vector:
        return self.binary("+", other)

    def __sub__(self, other: Any) -> Vector:
        return self.binary("-", other)

    def __mul__(self, other: Any) -> Vector:
        return self.binary("*", other)

    def __truediv__(self, other: Any) -> Vector:
        return self.binary("/", other)

    def __lt__(self, other: Any) -> Vector:
        return self.binary("<", other)

    def __gt__(self, other: Any) -> Vector:
        return self.binary(">", other)

    def where(self, condition: Vector, other: Any) -> Vector:
        """Itself, but `other` in the lanes where the condition holds."""
        return self.new(f"select {condition}, {self.like(other)}, {self}")

    def intrinsic(self, name: str, *others: Any) -> Vector:
        return Vector(self.function, self.function.call(self.type, name, self, *map(self.like, others)), self.dtype)

    def times_plus(self, factor: Any, term: Any) -> Vector:
        """In one instruction where the processor has one."""
        return self.intrinsic("fmuladd", factor, term)

    def bits(self, dtype: np.dtype) -> Vector:
        return self.new(f"bitcast {self} to {Vector(self.function, '', dtype).type}", dtype)

    def astype(self, dtype: np.dtype) -> Vector:
        """Any conversion but from a float to an integer."""
        old, new = self.dtype, Vector(self.function, self.name, dtype)
        if new.type == self.type:
            return new
        if dtype == BOOL:
            return self.binary("!=", 0)
        if dtype.kind == "f":
            how = {"f": "fpext" if dtype.itemsize > old.itemsize else "fptrunc", "i": "sitofp"}.get(old.kind, "uitofp")
        else:
            how = "trunc" if dtype.itemsize < old.itemsize else "sext" if old.kind == "i" else "zext"
        return self.new(f"{how} {self} to {new.type}", dtype)

    def shuffled(self, lanes: Sequence[int]) -> Vector:
        return self.new(f"shufflevector {self}, {self.type} poison, {_listed('i32', lanes)}")

    def across(self, combine: Callable[[Vector, Vector], Vector]) -> Vector:
        """All lanes combined, in each lane."""
        lanes, result = self.function.lanes, self
        for bit in range(lanes.bit_length() - 1):
            result = combine(result, result.shuffled([lane ^ (1 << bit) for lane in range(lanes)]))
        return result


def _listed(kind: str, items: Sequence[Any]) -> str:
    return f"<{len(items)} x {kind}> <{', '.join(f'{kind} {item}' for item in items)}>"


class Function:
    """All its vectors have the same number of lanes, a power of two. Addresses and counters are in bytes and i64."""

    def __init__(self, lanes: int) -> None:
        self.lanes = lanes
        self._lines, self._block = ["entry:"], "entry"
        self._declared: dict[str, None] = {}

    def source(self) -> str:
        head = f"define void {NAME}(ptr %arguments) #0 {{"
        return "\n".join([*self._declared, head, *self._lines, "  ret void", "}"])

    def emit(self, instruction: str, *, gives: bool = True) -> str:
        name = f"%v{len(self._lines)}"
        self._lines.append(f"  {name} = {instruction}" if gives else f"  {instruction}")
        return name

    def comment(self, text: str) -> None:
        self._lines.append(f"  ; {text}")

    def call(self, result: str, name: str, *arguments: Any, of: Any = None) -> str:
        """An intrinsic. Each argument is a type and a value, and `of` is the vector whose type is in its name."""
        types = [each[: each.index(">") + 1] if each[0] == "<" else each.split()[0] for each in map(str, arguments)]
        lanes, _, scalar = (of or result).strip("<>").partition(" x ")
        suffix = f"v{lanes}{_IN_NAMES.get(scalar, scalar)}" if scalar else "p0"
        pointers = ".p0" if "." in name else ""
        if name in ("masked.gather", "masked.scatter"):
            pointers = f".v{lanes}p0"
        full = f"@llvm.{name}.{suffix}{pointers}"
        self._declared[f"declare {result} {full}({', '.join(types)})"] = None
        return self.emit(f"call {result} {full}({', '.join(map(str, arguments))})", gives=result != "void")

    def argument(self, at: int, kind: str = "ptr") -> str:
        return self.emit(f"load {kind}, ptr {self.moved('%arguments', at * 8)}")

    def moved(self, address: str, count: str | int, each: str | int = 1) -> str:
        """An address, `count` times `each` bytes on."""
        if count == 0 or each == 0:
            return address
        distance = count if each == 1 else self.emit(f"mul i64 {count}, {each}")
        return self.emit(f"getelementptr i8, ptr {address}, i64 {distance}")

    def constant(self, number: float, dtype: np.dtype) -> Vector:
        text = f"0x{struct.pack('>d', float(dtype.type(number))).hex()}" if dtype.kind == "f" else int(number)
        return Vector(self, f"splat ({scalar_type(dtype)} {text})", dtype)

    def first_lanes(self, count: int) -> Vector:
        return Vector(self, _listed("i1", [int(at < count) for at in range(self.lanes)]).partition("> ")[2], BOOL)

    def load(self, address: str, dtype: np.dtype, step: int = 1, count: int | None = None) -> Vector:
        """Elements that lie `step` elements apart. With a `count`, no lane beyond so many is read."""
        if dtype == BOOL:
            return self.load(address, np.dtype(np.uint8), step, count).astype(BOOL)
        zeros, scalar, count = self.constant(0, dtype), scalar_type(dtype), count or self.lanes
        if step == 0:
            item = self.emit(f"load {scalar}, ptr {address}, align 1")
            return zeros.new(f"insertelement {zeros.type} poison, {scalar} {item}, i32 0").shuffled([0] * self.lanes)
        if step == 1 and count == self.lanes:
            return zeros.new(f"load {zeros.type}, ptr {address}, align 1")
        if step == 2 and count > self.lanes // 2 > 0:
            low = self.load(address, dtype)
            high = self.load(self.moved(address, self.lanes * dtype.itemsize), dtype, 1, 2 * count - 1 - self.lanes)
            return low.new(f"shufflevector {low}, {high}, {_listed('i32', range(0, 2 * self.lanes, 2))}")
        name, where = self._masked(address, scalar, step, "load", "gather")
        return Vector(self, self.call(zeros.type, name, where, "i32 1", self.first_lanes(count), zeros), dtype)

    def store(self, value: Vector, address: str, step: int = 1, count: int | None = None) -> None:
        """With a step of 0 it stores the first lane."""
        value, count = value.astype(np.dtype(np.uint8)) if value.dtype == BOOL else value, count or self.lanes
        scalar = scalar_type(value.dtype)
        if step == 0:
            self.emit(
                f"store {scalar} {self.emit(f'extractelement {value}, i32 0')}, ptr {address}, align 1", gives=False
            )
        elif step == 1 and count == self.lanes:
            self.emit(f"store {value}, ptr {address}, align 1", gives=False)
        else:
            name, where = self._masked(address, scalar, step, "store", "scatter")
            self.call("void", name, value, where, "i32 1", self.first_lanes(count), of=value.type)

    def _masked(self, address: str, scalar: str, step: int, dense: str, sparse: str) -> tuple[str, str]:
        if step == 1:
            return f"masked.{dense}", f"ptr {address}"
        offsets = _listed("i32" if abs(step) * self.lanes < 1 << 31 else "i64", range(0, step * self.lanes, step))
        return (
            f"masked.{sparse}",
            f"<{self.lanes} x ptr> {self.emit(f'getelementptr {scalar}, ptr {address}, {offsets}')}",
        )

    def reduce(
        self, count: int, body: Callable[..., Any], starts: Sequence[Vector], combiners: Sequence[Callable[..., Vector]]
    ) -> list[Vector]:
        """A `loop` that carries totals. A long one runs in blocks, so that a sum's rounding error stays small.

        Each block begins from `starts`, and its results are joined to the totals by `combiners`.
        """
        if count <= _BLOCK_TURNS or not starts:
            return self.loop(count, body, starts)

        def block(turns: int, number: str | int, *totals: Vector) -> list[Vector]:
            first = self.emit(f"mul i64 {number}, {_BLOCK_TURNS}")
            parts = self.loop(turns, lambda at, *own: body(self.emit(f"add i64 {first}, {at}"), *own), starts)
            return [combine(total, part) for combine, total, part in zip(combiners, totals, parts, strict=True)]

        blocks, rest = divmod(count, _BLOCK_TURNS)
        totals = self.loop(blocks, functools.partial(block, _BLOCK_TURNS), starts)
        return block(rest, blocks, *totals) if rest else totals

    def loop(self, count: str | int, body: Callable[..., Any], carried: Sequence[Vector] = ()) -> list[Vector]:
        """`body(i, *carried)` gives what is carried on. A count that is not a Python number must be at least 1."""
        if count in (0, 1):
            return list(body(0, *carried) or ()) if count else list(carried)
        label, before, start = f"loop{len(self._lines)}", self._block, len(self._lines) + 2
        self._lines += [f"  br label %{label}", f"{label}:", *[""] * (len(carried) + 1)]
        self._block, index = label, f"%{label}.i"
        inside = [Vector(self, f"%{label}.{at}", each.dtype) for at, each in enumerate(carried)]
        results = list(body(index, *inside) or ())
        following = self.emit(f"add nuw nsw i64 {index}, 1")
        self._lines[start] = f"  {index} = phi i64 [0, %{before}], [{following}, %{self._block}]"
        for at, (own, first, last) in enumerate(zip(inside, carried, results, strict=True), start + 1):
            self._lines[at] = f"  {own.name} = phi {own.type} [{first.name}, %{before}], [{last.name}, %{self._block}]"
        more = self.emit(f"icmp slt i64 {following}, {count}")
        self._lines += [f"  br i1 {more}, label %{label}, label %{label}.end", f"{label}.end:"]
        self._block = f"{label}.end"
        return results
