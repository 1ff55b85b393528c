"""Kernels that the static executor prefers once it knows the shapes. They agree with NumPy's up to rounding."""

from __future__ import annotations

from typing import Any

import numpy as np

from jitscope.ops.record import Kernel
from jitscope.runtime.program.instructions import Instruction
from jitscope.runtime.static.fusion import Measured
from jitscope.runtime.static.memory import layout_in
from jitscope.runtime.static.options import has_only_options

_COLUMNS = 64
_DEEPEST = 2048
"""A small product is summed in one go, which loses too many digits beyond this depth."""
_SMALL_PRODUCT = 1_000_000
"""Up to this many multiplications, OpenBLAS with AVX-512 reads the operands where they lie, and does not pack them."""


def _in_column_blocks(x: Any, weight: Any, *, out: Any) -> Any:
    """A few rows times a large matrix, as many small products. Packing the matrix would cost more than they do."""

    def blocks(matrix: Any) -> Any:
        return matrix.reshape(len(matrix), -1, _COLUMNS).transpose(1, 0, 2)

    np.matmul(x, blocks(weight), out=blocks(out))
    return out


def out_kernel_for(instruction: Instruction, measured: Measured) -> Kernel:
    """The kernel with which an instruction writes into the arena."""
    assert instruction.out_kernel is not None
    if instruction.lowered.op == "matmul" and instruction.device is None and has_only_options(instruction.lowered, {}):
        x, weight = map(layout_in, measured.operands)
        if x and weight and len(x.shape) == len(weight.shape) == 2 and x.dtype == weight.dtype and x.dtype.char in "fd":
            (rows, depth), columns = x.shape, weight.shape[1]
            pays = 2 <= rows <= 16 and rows * depth * _COLUMNS <= _SMALL_PRODUCT < rows * depth * columns
            if pays and depth <= _DEEPEST and not columns % _COLUMNS:
                return _in_column_blocks
    return instruction.out_kernel
