"""Two runs in step stop at a wrong write to a part of an array, and not at the sound op that reads it."""

import random

import numpy as np
import pytest

import jitscope as jit
from support.stops import X, stops


def padded(start, read=np.sin):
    def run(x):
        out = np.zeros(10, x.dtype)
        out[start : start + 8] = np.tanh(x)
        return read(out) + out * 2

    return jit.script(run)


@pytest.mark.parametrize("executor", ["simple", "static", "parallel"])
@pytest.mark.parametrize("dtype", [np.float64, np.float32, np.float16])
@pytest.mark.parametrize("carries", [False, True])
def test_a_wrong_index(executor, dtype, carries):
    found, debugger = stops(padded(1), padded(2), (X.astype(dtype),), carries, executor=("simple", executor))
    assert found == [("setitem",)]
    assert np.array_equal(debugger.result, debugger.other.result) == carries


def test_the_pair_holds_both_arrays_as_the_writes_leave_them():
    debugger = jit.debug(padded(1), (X,), beside=padded(2))
    assert debugger.seek_difference()
    np.testing.assert_array_equal(debugger.values(), [np.pad(np.tanh(X), (1, 1)), np.pad(np.tanh(X), (2, 0))])


@pytest.mark.parametrize("carries", [False, True])
def test_a_wrong_write_hides_no_fault_of_its_reader(carries):
    assert stops(padded(1), padded(2, np.cos), carries=carries)[0] == [("setitem",), ("sin",)]


def test_a_write_to_an_input_that_is_the_result():
    def clearing(at):
        def run(x):
            x[at] = 0
            return x

        return jit.script(run)

    assert stops(clearing(1), clearing(2))[0] == [("setitem",)]


@pytest.mark.parametrize("carries", [False, True])
def test_a_wrong_write_in_a_loop_is_a_stop_in_each_turn(carries):
    def filling(number):
        def run(x):
            out = np.zeros_like(x)
            for i in range(3):
                out[i] = number
                x = x + out
            return x * 2

        return jit.script(run)

    found, debugger = stops(filling(1), filling(2), carries=carries)
    assert found == [("setitem", turn) for turn in range(3)]
    assert np.array_equal(debugger.result, debugger.other.result) == carries


def test_writes_in_another_order_are_no_stop():
    def halves(order, read):
        def run(x):
            out = np.zeros((2, 8))
            out[order] = x * (order + 2)
            out[1 - order] = x * (3 - order)
            return read(out)

        return jit.script(run)

    assert stops(halves(0, np.sin), halves(1, np.cos))[0] == [("sin",)]


def test_a_write_of_a_wrong_value_is_no_stop():
    def scanning(function):
        def run(x):
            out = np.zeros((3, 8))
            for i in range(3):
                out[i] = function(x + out[i - 1])
            return out.sum(0)

        return jit.script(run)

    assert stops(scanning(np.sin), scanning(np.tanh))[0] == [("sin", turn) for turn in range(3)]


@pytest.mark.parametrize("seed", range(8))
def test_one_wrong_write_among_many(seed):
    rng = random.Random(seed)
    rows = [rng.randrange(4) for _ in range(6)]
    wrong = rng.randrange(6)
    columns = [at % 3 for at in range(6)]

    def traced(shift):
        def run(x):
            tables = [np.tile(x, (5, 3, 1)), np.tile(-x, (5, 3, 1))]
            for at, (row, column) in enumerate(zip(rows, columns, strict=True)):
                tables[at // 3][row + shift * (at == wrong)][column] = np.sin(x * (at + 2))
            return np.exp(tables[0]) * np.cos(tables[1])

        return jit.trace(run, (X,))

    debugger = jit.debug(traced(0), (X,), beside=traced(1))
    assert debugger.seek_difference()
    assert debugger.node is [node for node in debugger.graph.nodes() if node.op == "setitem"][wrong]
    assert not debugger.seek_difference(debugger.step_number + 1)


def test_a_cache_of_a_torch_module():
    torch = pytest.importorskip("torch")

    class Cache(torch.nn.Module):
        def __init__(self, at):
            super().__init__()
            self.at = at

        def forward(self, x):
            cache = torch.zeros(4, 8)
            cache[self.at : self.at + 1] = x.tanh()
            return (cache @ x.T).softmax(0)

    x = torch.linspace(0.1, 1, 8)[None]
    found, debugger = stops(Cache(1), Cache(2), (x,), carries=True)
    assert len(found) == 1 and "copy" in found[0][0]
    np.testing.assert_allclose(debugger.other.result, Cache(1)(x), rtol=1e-6)


def test_a_wrong_write_to_what_a_loop_carries():
    def clamping(at):
        def run(x):
            for _ in range(3):
                x[at] = 0.5
                x = np.sin(x)
            return x

        return jit.script(run)

    assert stops(clamping(1), clamping(2))[0] == [("setitem", turn) for turn in range(3)]


def test_writes_that_have_no_pairs_show_at_the_next_read_in_a_loop():
    def whole(x):
        cache, out = np.zeros((3, 3)), np.zeros((3, 3))
        for t in range(3):
            k = np.sin(x[t])
            cache[t] = k
            out[t] = np.exp(cache @ x[t])
        return np.tanh(out)

    def split(start, function=np.sin):
        def run(x):
            cache, out = np.zeros((3, 3)), np.zeros((3, 3))
            for t in range(3):
                k = function(x[t])
                cache[t, :1] = k[:1]
                cache[t, 1:] = k[start : start + 2]
                out[t] = np.exp(cache @ x[t])
            return np.tanh(out)

        return jit.script(run)

    inputs, right = (np.random.default_rng(0).random((3, 3)),), jit.script(whole)
    assert stops(right, split(1), inputs)[0] == []
    assert stops(right, split(0), inputs)[0] == [("matmul", turn) for turn in range(3)]
    assert stops(right, split(1, np.cos), inputs)[0] == [("sin", turn) for turn in range(3)]
