"""Why two sides differ: one class for each kind of cause, with the facts that its sentence needs."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, ClassVar

from jitscope.base.words import format_number, plural, tell_apart
from jitscope.ir.graph import Source
from jitscope.numerics.rounding import Format
from jitscope.passes.history import Kernel as Generated


@dataclass(frozen=True, kw_only=True, repr=False)
class Cause:
    """`is_confirmed` says that undoing the cause was tried, and brought the local error down to rounding.

    `sides` are what sentences call the two models.
    """

    kind: ClassVar[str] = "unknown"
    is_confirmed: bool = field(default=False, compare=False)
    sides: tuple[str, str] = field(default=("the first", "the second"), compare=False)

    def predicate(self) -> str:
        """What the guilty place does, as the rest of a sentence."""
        return "gives other numbers"

    def details(self) -> list[str]:
        """Further sentences."""
        return []

    def swapped(self) -> Cause:
        """The same cause with the sides in the other order."""
        changes: dict[str, Any] = {"sides": self.sides[::-1]}
        if hasattr(self, "both"):
            changes["both"] = self.both[::-1]
        if hasattr(self, "side"):
            changes["side"] = 1 - self.side
        return type(self)(**vars(self) | changes)

    def _each(self, first: str, second: str) -> str:
        return f"{first} in {self.sides[0]} and {second} in {self.sides[1]}"

    def __str__(self) -> str:
        return " ".join([f"It {self.predicate()}.", *self.details()])

    def __repr__(self) -> str:
        return f"<Cause {self.kind}{', confirmed' if self.is_confirmed else ''}: {self.predicate()}>"


@dataclass(frozen=True, kw_only=True, repr=False)
class Unknown(Cause):
    """No explanation fits. `shape` says what the difference looks like, as in "1.03 times as large"."""

    shape: str = ""
    guess: Cause | None = None  # an explanation that fits no better than another does
    side: int = 1

    def predicate(self) -> str:
        return f"gives numbers that {self.shape} in {self.sides[self.side]}" if self.shape else "gives other numbers"

    def details(self) -> list[str]:
        return [f"Several causes would fit, such as that it {self.guess.predicate()}."] if self.guess else []


@dataclass(frozen=True, kw_only=True, repr=False)
class Number(Cause):
    kind = "number"
    name: str  # such as "an epsilon"
    both: tuple[Any, Any]

    def predicate(self) -> str:
        are_numbers = all(isinstance(each, float) for each in self.both)
        texts = tell_apart(*self.both) if are_numbers else tuple(map(str, self.both))
        return f"has {self.name} of {self._each(*texts)}"


@dataclass(frozen=True, kw_only=True, repr=False)
class Padding(Cause):
    """`how` says what one `side` does, as in "by reflection"."""

    kind = "number"
    how: str
    side: int = 1

    def predicate(self) -> str:
        return f"pads {self.how} in {self.sides[self.side]}, and not in {self.sides[1 - self.side]}"


@dataclass(frozen=True, kw_only=True, repr=False)
class Weight(Cause):
    """`how` says what the weight of one `side` is, as in "transposed". `both` are its names, where they are known."""

    kind = "weight"
    noun: str
    how: str
    both: tuple[str, str] = field(compare=False)
    others: tuple[str, ...] = field(default=(), compare=False)  # more weights of that place that differ
    side: int = 1

    def predicate(self) -> str:
        how, comma, remark = self.how.partition(", ")
        return f"has a {self.noun} that {how} in {self.sides[self.side]}{comma}{remark}"

    def details(self) -> list[str]:
        names = [each for each in dict.fromkeys(self.both) if each]
        found = [f"The {self.noun} is {self._each(*map(repr, names)) if names[1:] else repr(x)}." for x in names[:1]]
        if self.others:
            found.append(f"{' and '.join(map(repr, self.others))} {'differ' if self.others[1:] else 'differs'} too.")
        return found


@dataclass(frozen=True, kw_only=True, repr=False)
class Order(Cause):
    """`how` has a `{}` for the name of the `side`, unless it cannot be told which side has moved the numbers."""

    kind = "order"
    how: str
    side: int = 1

    def predicate(self) -> str:
        return f"has the same numbers in another order: {self.how.format(self.sides[self.side])}"


@dataclass(frozen=True, kw_only=True, repr=False)
class Function(Cause):
    kind = "function"
    both: tuple[str, str]

    def predicate(self) -> str:
        return f"computes {self._each(*self.both)}"


@dataclass(frozen=True, kw_only=True, repr=False)
class Operand(Cause):
    """`how` is one of "swaps", "drops" and "reads", which the `side` does with the values of these `names`."""

    kind = "operand"
    how: str
    names: tuple[str, ...] = field(compare=False)
    side: int = 1

    def predicate(self) -> str:
        side = self.sides[self.side]
        if self.how == "swaps":
            return f"has {self.names[0]} and {self.names[1]} swapped in {side}"
        if self.how == "drops":
            return f"leaves out {self.names[0]} in {side}"
        return f"reads {self.names[1]} in place of {self.names[0]} in {side}"


@dataclass(frozen=True, kw_only=True, repr=False)
class CutOff(Cause):
    """One `side` passes no gradient back where the other does. `by` is what stops it, such as "a detach"."""

    kind = "operand"
    by: str
    source: Source | None = None
    side: int = 1

    def predicate(self) -> str:
        return f"passes no gradient back in {self.sides[self.side]}, because of {self.by}"


@dataclass(frozen=True, kw_only=True, repr=False)
class Surroundings(Cause):
    """One run has more rows or positions, and a step minds them. With `only_sizes`, it reads no data."""

    kind = "operand"
    only_sizes: bool = False

    def predicate(self) -> str:
        if self.only_sizes:
            return "sees other positions for the same elements"
        return "depends on rows or positions that only one run has"


@dataclass(frozen=True, kw_only=True, repr=False)
class Mask(Cause):
    """`both` are how many elements only the first side masks, and how many only the second. `where` says which."""

    kind = "mask"
    both: tuple[int, int]
    where: str

    def predicate(self) -> str:
        if all(self.both):
            return f"masks other elements: {self._each(*(f'{count:,} more' for count in self.both))}"
        side = int(bool(self.both[1]))
        return f"masks {plural(self.both[side], 'element')} {self.where} only in {self.sides[side]}"


@dataclass(frozen=True, kw_only=True, repr=False)
class Overflow(Cause):
    kind = "overflow"
    format: Format
    reach: float | None = field(default=None, compare=False)
    side: int = 1

    def predicate(self) -> str:
        return f"overflows {self.format} in {self.sides[self.side]}"

    def details(self) -> list[str]:
        reach = f"Its results reach {format_number(self.reach)}, and " if self.reach else ""
        return [f"{reach}{self.format} ends at {format_number(self.format.most, 5)}."]


@dataclass(frozen=True, kw_only=True, repr=False)
class Underflow(Overflow):
    kind = "underflow"

    def predicate(self) -> str:
        return f"underflows {self.format} in {self.sides[self.side]}"

    def details(self) -> list[str]:
        tiny = format_number(self.format.tiny)
        return [f"Results of {format_number(self.reach)} and less lose digits, as all do below {tiny}."]


@dataclass(frozen=True, kw_only=True, repr=False)
class Quantization(Cause):
    """`scale` is the name and the size of its one scale. With `is_gross`, it is further off than rounding takes it."""

    kind = "quantization"
    scale: tuple[str, float] | None = None
    is_gross: bool = False
    side: int = 1

    def predicate(self) -> str:
        return f"is quantized {'wrongly ' if self.is_gross else ''}in {self.sides[self.side]}"

    def details(self) -> list[str]:
        found = [f"Its scale {self.scale[0]!r} is {format_number(self.scale[1])}."] if self.scale else []
        if self.is_gross:
            found.append("It is further off than rounding could take it: a weight, a scale or a zero point is wrong.")
        return found


@dataclass(frozen=True, kw_only=True, repr=False)
class Clipping(Quantization):
    kind = "clipping"
    exact: tuple[float, float]
    held: tuple[float, float]

    def predicate(self) -> str:
        exact, held = (", ".join(format_number(end, 3) for end in ends) for ends in (self.exact, self.held))
        return f"clips values in [{exact}] to [{held}] in {self.sides[self.side]}"


@dataclass(frozen=True, kw_only=True, repr=False)
class Rounding(Cause):
    kind = "rounding"
    format: Format

    def predicate(self) -> str:
        return f"only rounds, to {self.format}"


@dataclass(frozen=True, kw_only=True, repr=False)
class Kernel(Cause):
    """A `runtime` gives another result. With the `setting`, if one helps, the error of the outputs is `error`."""

    kind = "kernel"
    runtime: str
    setting: str = ""
    culprit: str = ""
    error: float = 0.0
    flushes: bool = False  # the run underflows, and the runtime takes subnormal numbers as zero
    generated: Generated | None = None  # the guilty nodes' kernel, with its code, if a compiler made one

    def predicate(self) -> str:
        return f"gives another result in {self.runtime}, on the same operands"

    def details(self) -> list[str]:
        found = [f"The kernel is {self.generated.name}."] if self.generated else []
        if self.setting:
            tried = f"With {self.setting}, the error is {self.error:.2g}, so {self.culprit} makes the difference."
            return [*found, tried]
        found.append("The models agree there and the kernels differ. Either may be right.")
        if self.flushes:
            found.append("The run underflows, and a GPU takes float32 numbers below 1.2e-38 as zero.")
        return found


@dataclass(frozen=True, kw_only=True, repr=False)
class Randomness(Cause):
    kind = "randomness"

    def predicate(self) -> str:
        return "draws random numbers, which the two sides do not share"
