"""An array of Python objects is a container: what it holds is neither reused by the arena nor taken to be unchanged."""

import numpy as np
import pytest

import jitscope as jit


def stored(x):
    box = np.empty(2, "O")
    box[0] = x * 2
    box[1] = np.sin((x + 5) * 3).sum()
    return box


def built(x):
    box = np.array([x * 2, None], dtype="O")
    total = (x * 7).sum()
    return box[0] + total


def written_through_a_copy(x):
    y = x * 2
    box, before = np.array([y, None], dtype="O"), y + 1
    box.copy()[:1][0][0] = 7
    return before, y + 1


def written_through_take(x):
    y, box = x * 2, np.zeros((1, 1), "O")
    box[0, 0] = y
    before = y + 1
    np.take(box.T, 0)[0] = 7
    return before, y + 1


@pytest.mark.parametrize("function", [stored, built, written_through_a_copy, written_through_take])
@pytest.mark.parametrize("executor", [jit.SimpleExecutor, jit.StaticExecutor, jit.ParallelExecutor])
def test_arrays_in_an_array_of_objects_are_followed(function, executor):
    run, inputs = executor(jit.optimize(jit.script(function))), [np.full(2, scale) for scale in (1.0, 2.0, 3.0)]
    np.testing.assert_equal([list(run(x)) for x in inputs], [list(function(x)) for x in inputs])
