"""Comparing a graph with the plain function that it came from."""

import contextlib
import io
import itertools

import numpy as np

import jitscope as jit
from jitscope.devices.copies import arrays_in, joint_copy


def assert_same(got, want, path="result"):
    """Equal in type, dtype, shape and bits, with any NaN equal to any other."""
    assert type(got) is type(want), f"{path}: {type(got).__name__} is not {type(want).__name__}"
    if isinstance(want, dict):
        assert_same(list(got.items()), list(want.items()), path)
    elif isinstance(want, tuple | list):
        assert len(got) == len(want), f"{path}: {len(got)} items, not {len(want)}"
        for at, pair in enumerate(zip(got, want, strict=True)):
            assert_same(*pair, f"{path}[{at}]")
    elif isinstance(want, np.ndarray | np.generic | float):
        np.testing.assert_array_equal(got, want, err_msg=path, strict=True)
        if np.asarray(want).dtype.kind == "f":
            signs = [np.signbit(each) & ~np.isnan(each) for each in (got, want)]
            np.testing.assert_array_equal(*signs, err_msg=f"{path}: signs")
    else:
        assert got == want, path


def assert_close(got, want, tolerance=1e-4):
    """Equal in dtype and shape, and to a fraction of the largest value."""
    for a, b in zip(arrays_in(got), arrays_in(want), strict=True):
        assert (a.dtype, a.shape) == (b.dtype, b.shape)
        assert np.abs(a - b).max() <= tolerance * np.abs(b).max()


def observe(function, inputs):
    """All that a caller can see of a call on copies of `inputs`."""
    inputs = joint_copy(inputs)
    with contextlib.redirect_stdout(io.StringIO()) as printed, np.errstate(all="ignore"):
        result = function(*inputs)
    arrays = [each for each in arrays_in([result, inputs]) if isinstance(each, np.ndarray)]
    sharing = [[bool(np.shares_memory(a, b)) for b in arrays[:at]] for at, a in enumerate(arrays)]
    return {"result": result, "inputs": inputs, "printed": printed.getvalue(), "sharing": sharing}


def debugged(graph, **options):
    def run(*inputs):
        debugger = jit.debug(graph, inputs, **options)
        while not debugger.done:
            debugger.resume()
        return debugger.result

    return run


def assert_sound(plan):
    for arena in plan.arenas:
        assert all(block.offset % 64 == 0 and block.offset + block.size <= arena.arena_bytes for block in arena.blocks)
        for a, b in itertools.combinations(arena.blocks, 2):
            assert a.end < b.start or b.end < a.start or a.offset + a.size <= b.offset or b.offset + b.size <= a.offset
