"""Forks, waits, launchers and errors, on every executor."""

import _thread
import asyncio
import concurrent.futures
import threading

import numpy as np
import pytest

import jitscope as jit
from support import programs
from support.asserts import assert_close, assert_same

pytestmark = pytest.mark.timeout(120)
A, B = np.random.default_rng(0).random((2, 100, 100))


@pytest.fixture(params=[jit.SimpleExecutor, jit.StaticExecutor, jit.ParallelExecutor])
def make(request):
    return lambda function, **options: request.param(jit.script(function), **options)


@pytest.fixture
def one_worker():
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        yield pool


def test_the_lstm_cell_matches_numpy(make):
    inputs, executor = programs.lstm_inputs(), make(programs.lstm_cell)
    with np.errstate(over="ignore"):
        for _ in range(3):
            assert_close(executor(*inputs), programs.lstm_cell(*inputs))


def test_a_custom_launcher_gets_the_work(make):
    calls = []

    def launcher(work):
        calls.append(work)
        threading.Thread(target=work).start()

    future = make(programs.two_products).run_async((A,), {"b": B}, launcher=launcher)
    assert isinstance(future, concurrent.futures.Future)
    assert_close(future.result(), A @ B + B @ A)
    assert len(calls) >= 3


def test_the_future_can_be_awaited(make):
    async def main():
        return await make(programs.two_products).run_async((A, B))

    assert_close(asyncio.run(main()), A @ B + B @ A)


def nest(depth):
    inner = nest(depth - 1) if depth else np.negative
    return lambda x: jit.wait(jit.fork(inner, x)) + 1


def wide(x, count):
    futures = [jit.fork(np.add, x, at) for at in range(count)]
    return sum(jit.wait(future) for future in futures)


def relay(x, count):
    future = jit.fork(np.negative, x)
    for _ in range(count):
        future = jit.fork(lambda earlier: jit.wait(earlier) + 1, future)
    return jit.wait(future)


@pytest.mark.slow
@pytest.mark.parametrize("inline", [False, True])
def test_deep_and_wide_forks_finish_on_one_worker(make, one_worker, inline):
    launcher = (lambda work: work()) if inline else one_worker
    assert make(nest(50)).run_async((1,), launcher=launcher).result() == 50
    assert make(wide).run_async((1, 10_000), launcher=launcher).result() == wide(1, 10_000)
    assert make(relay).run_async((0, 2000), launcher=launcher).result() == 2000


def product(a, b):
    return a @ b


def middle(a, b):
    return jit.wait(jit.fork(product, a, b))


def outer(a, b):
    future = jit.fork(middle, a, b)
    return jit.wait(future) + jit.wait(future)


def forgetful(a, b):
    jit.fork(product, a, b)
    return a


def test_an_error_crosses_forks_with_its_node_line_and_sites(make):
    executor, threads = make(outer), set(threading.enumerate())
    with pytest.raises(jit.ExecutionError, match="mismatch in its core dimension") as caught:
        executor(A, B[:3])
    assert set(threading.enumerate()) <= threads
    error = caught.value
    assert (error.node.op, type(error.__cause__), len(error.forks)) == ("matmul", ValueError, 2)
    lines = ["return a @ b", "return jit.wait(jit.fork(product, a, b))", "future = jit.fork(middle, a, b)"]
    assert [line.strip() for line in str(error).splitlines() if line.startswith("    ")] == lines
    assert_close(executor(A, B), 2 * (A @ B))


def test_a_failure_that_nobody_waited_for_fails_the_run(make):
    for runner in (make(forgetful), jit.script(forgetful), jit.SimpleExecutor(jit.optimize(jit.script(forgetful)))):
        with pytest.raises(jit.ExecutionError, match="matmul"):
            runner(A, B[:3])


def test_run_async_fails_its_future_and_never_raises(make):
    executor = make(outer)
    closed = concurrent.futures.ThreadPoolExecutor(1)
    closed.shutdown()
    for args, launcher, words in [
        ((A, B[:3]), None, "matmul"),
        ((A,), None, "missing"),
        (A, None, "tuple"),
        ((A, B), 3, "launcher"),
        ((A, B), closed, "did not run"),
    ]:
        error = executor.run_async(args, launcher=launcher).exception()
        assert isinstance(error, jit.Error) and words in str(error)


def divide_in_forks(x):
    return jit.wait(jit.fork(lambda: jit.wait(jit.fork(np.divide, 1, x)))) / x


def test_errstate_reaches_forks_and_holds_after_waits(make, recwarn):
    executor = make(divide_in_forks)
    with np.errstate(divide="ignore"):
        assert executor(np.zeros(1)) == np.inf
    assert not recwarn.list
    with np.errstate(divide="raise"):
        future = executor.run_async((np.zeros(1),))
    assert isinstance(future.exception().__cause__, FloatingPointError)


def spin(flag):
    while flag[0]:
        flag[1] += 1
    return flag[1]


def test_an_interrupt_stops_every_task_and_the_executor_works_again(make, interruptible):
    executor, flag = make(lambda flag: jit.wait(jit.fork(spin, flag))), [True, 0]

    def interrupt():
        while flag[1] < 100:
            pass
        _thread.interrupt_main()

    threads, helper = set(threading.enumerate()), threading.Thread(target=interrupt)
    with pytest.raises(KeyboardInterrupt):
        helper.start()
        executor(flag)
    helper.join()
    assert set(threading.enumerate()) <= threads
    assert executor([False, 7]) == 7


def noise(size):
    return np.random.randn(size)


def draws(size):
    np.random.rand(3)
    forked = [jit.fork(noise, size) for _ in range(2)]
    return noise(size), noise(size), jit.wait(forked[0]), jit.wait(forked[1]), np.random.randint(0, 9, size)


def test_one_seed_gives_the_same_draws_on_any_executor_and_after_rewrites(make):
    scripted = jit.script(draws)
    first = jit.SimpleExecutor(scripted, seed=5)(2000)
    assert len({tuple(each) for each in first}) == 5
    assert abs(first[2].mean()) < 0.1 and abs(first[2].std() - 1) < 0.1 and first[4].dtype == np.int64
    executor = make(draws, seed=5)
    rewritten = jit.SimpleExecutor(jit.optimize(jit.optimize(scripted, ["inline_forks"])), seed=5)
    for runner in (executor, executor, rewritten):
        assert_same(runner(2000), first)
    unseeded = make(draws)
    assert not np.array_equal(unseeded(9)[0], unseeded(9)[0])
