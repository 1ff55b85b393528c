"""What a card would get wrong without a word: an index out of range, and an FFT in a replayed graph."""

import numpy as np
import pytest

import jitscope as jit
from jitscope.devices import get_device
from support.on_devices import assert_agrees, device, each_executor  # noqa: F401

X = np.arange(60, dtype=np.float32).reshape(3, 4, 5)
MASK = np.array([True, True, True])


def assigned(x, i):
    y = x.copy()
    y[:, i] = 1
    return y


def put(x, i):
    y = x[0].copy()
    np.put_along_axis(y, i[:, None], -1.0, axis=0)
    return y


def counted(x, i):
    y = x[0].copy()
    np.add.at(y, i, 1)
    return y


def flat(x, i):
    y = x[0, :, 0].copy()
    np.put(y, i, 1)
    return y


INDEXING = {
    "subscript": lambda x, i: x[:, i],
    "ellipsis": lambda x, i: x[None, ..., i, 0],
    "two arrays": lambda x, i: x[i * 0, i],
    "after a mask": lambda x, i: x[MASK, i[-3:]],
    "a number beside an array": lambda x, i: x[i * 0, int(i[-1])],
    "take": lambda x, i: np.take(x, i, axis=-2),
    "flat take": lambda x, i: x[0, :, 0].take(i),
    "take of a number": lambda x, i: np.take(x, int(i[-1]), axis=1),
    "take_along_axis": lambda x, i: np.take_along_axis(x[0], i[:, None], axis=0),
    "assignment": assigned,
    "put_along_axis": put,
    "add.at": counted,
    "put": flat,
    "embedding": lambda x, i: jit.nn.embedding(i, x[0]),
    "cross_entropy": lambda x, i: jit.nn.cross_entropy(x[0, :, :4], i[-4:]),
}


def indices(last, dtype=np.int64):
    return np.array([0, 1, 2, 3] * 10 + [last], dtype)


@pytest.mark.parametrize("name", INDEXING)
def test_an_index_out_of_range_fails_the_run_and_the_next_one_works(name, device):
    inner = INDEXING[name]

    def function(x, i):
        return np.cumsum(inner(np.cumsum(x, 0), i)) * 2 + np.cumsum(x).max()

    static = jit.StaticExecutor(jit.script(function), device)
    for last in (4, 3, 0, 1, 2, 4, -5, 3):  # the first run fails, and so do some that would be replayed
        if 0 <= last < 4:
            assert_agrees(static(X, indices(last)), function(X, indices(last)))
        else:
            with pytest.raises(IndexError) as caught:
                static(X, indices(last))
            assert isinstance(caught.value, jit.ExecutionError) and caught.value.node is not None


@each_executor
def test_the_error_names_the_index_and_a_negative_one_counts_from_the_end(executor, device):
    run = executor(jit.script(lambda x, i: x[:, i]), device)
    assert_agrees(run(X, indices(-4, np.int8)), X[:, indices(-4)])
    with pytest.raises(jit.ExecutionError, match=r"(?s)getitem.*index 200 is out of bounds for axis 1 with size 4"):
        run(X, indices(200, np.uint8))


def captures_of(device, monkeypatch):
    target, made = get_device(device), []
    monkeypatch.setattr(target, "capture", lambda work, real=target.capture: made.append(real(work)) or made[-1])
    return made


def test_a_replay_checks_its_indices(device, monkeypatch):
    def function(x, i):
        return np.cumsum(np.cumsum(x, 0)[:, i], 1).take(i, axis=2).sum(0)

    made, static = captures_of(device, monkeypatch), jit.StaticExecutor(jit.script(function), device)
    for last in (0, 1, 2, 3):
        assert_agrees(static(X, indices(last)), function(X, indices(last)))
    assert made
    with pytest.raises(jit.ExecutionError, match=r"(?s)getitem.*index 4 is out of bounds for axis 1"):
        static(X, indices(4))
    assert_agrees(static(X, indices(-1)), function(X, indices(-1)))


@pytest.mark.parametrize("transform", [np.fft.rfft, lambda x: np.convolve(x, x)])
def test_an_fft_is_not_replayed(transform, device, monkeypatch):
    def function(x):
        return np.cumsum(np.abs(transform(np.cumsum(x) * 2))).max()

    made, static = captures_of(device, monkeypatch), jit.StaticExecutor(jit.script(function), device)
    for scale in range(5):
        assert_agrees(static(X * scale), function(X * scale))
    assert not made
