"""The ops that move values between devices."""

from __future__ import annotations

from typing import Any

from jitscope.base.trees import map_leaves
from jitscope.devices import get_device
from jitscope.devices.transfers import Loan, adopt, transfer
from jitscope.ir.types import ANY
from jitscope.ops.record import Alias, Op, Trait, register
from jitscope.ops.samples import Sample, floats


def _to(x: Any, device: str) -> Any:
    return transfer(map_leaves(x, adopt), get_device(device))


def _lend(*values: Any, device: str) -> tuple[Any, ...]:
    loan = Loan(values, get_device(device))
    return (*loan.values, loan)


TO = register(
    Op(
        "to",
        "control",
        "A value with its arrays on a device: itself if they lie there, and else a copy.",
        "x; device",
        _to,
        lambda site: site.types[0],
        Alias.ITEM,
        traits=Trait.TRANSFER,
        samples=[Sample(floats(2, 3), device="cpu")],
    )
)
register(
    Op(
        "lend",
        "control",
        "Moves arguments that are written to a device. The last result is the loan, which `write_back` takes.",
        "*values; device",
        _lend,
        lambda site: [*site.types, ANY],
        Alias.ANY_VIEW,
        traits=Trait.TRANSFER,
    )
)
register(
    Op(
        "write_back",
        "write",
        "Copies what has changed in the values of a loan to their originals.",
        "loan",
        Loan.settle,
        alias=Alias.WRITE,
        traits=Trait.TRANSFER,
    )
)
