import concurrent.futures
import gc
import os
import threading
import weakref

import numpy as np
import pytest
import threadpoolctl

import jitscope as jit
from jitscope.runtime.parallel.taskgraph import TaskGraph
from jitscope.runtime.tasks.launchers import core_count, current_pool
from support import programs
from support.asserts import assert_close, assert_same, observe

pytestmark = pytest.mark.timeout(120)


def op(inputs, outputs, fn=None, **more):
    return {"inputs": inputs.split(), "outputs": outputs.split(), "fn": fn, **more}


def test_independent_chains_run_at_the_same_time():
    both = threading.Barrier(2, timeout=30)
    net = jit.net([op("", "a", both.wait), op("", "b", both.wait), op("a b", "c", lambda a, b: a + b)])
    assert jit.ParallelExecutor(net, workers=2)() == 1


@pytest.mark.parametrize("kind", [jit.SimpleExecutor, jit.StaticExecutor, jit.ParallelExecutor])
def test_an_asynchronous_op_completes_with_its_future(kind):
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        later = op("x", "q r", lambda x: pool.submit(divmod, 7, x), **{"async": True})
        executor = kind(jit.net([later, op("q r", "x", lambda q, r: (10 * q + r,))]))
        assert executor(x=2) == 31
        with pytest.raises(ZeroDivisionError, match="op0"):
            executor(0)


def test_an_asynchronous_op_holds_no_worker():
    future = concurrent.futures.Future()
    net = jit.net([op("", "a", lambda: future, **{"async": True}), op("", "b", lambda: future.set_result(4))])
    assert jit.ParallelExecutor(net, workers=1)() == (4, None)


def test_on_failure_descendants_are_skipped_and_other_branches_finish():
    ran, events = [], []
    net = [op("x", "a", lambda x: 1 / x), op("a", "b", ran.append), op("a", "c", ran.append), op("b c", "d")]
    executor = jit.ParallelExecutor(
        jit.net([*net, op("", "e", lambda: ran.append("other"))]), observers=[events.append]
    )
    with pytest.raises(jit.ExecutionError) as caught:
        executor(0)
    assert ran == ["other"] and caught.value.node.name == "op0" and str(caught.value).count("division by zero") == 1
    heard = {chain.number: [event.kind for event in events if event.chain is chain] for chain in executor.chains}
    assert heard == {
        0: ["started", "failed"],
        1: ["skipped"],
        2: ["skipped"],
        3: ["skipped"],
        4: ["started", "finished"],
    }
    executor(1)
    assert sorted(map(str, ran)) == ["1.0", "1.0", "other", "other"]


def test_pools_are_by_numa_node_and_shared_unless_told_otherwise():
    net = jit.net(
        [op("", "a", current_pool), op("", "b", current_pool, numa_node=0), op("", "c", current_pool, numa_node=7)]
    )
    shared = jit.ParallelExecutor(net)()
    assert len(set(shared)) == 3 and jit.ParallelExecutor(net)() == shared
    assert set(jit.ParallelExecutor(net, single_pool=True)()) == {shared[0]}
    assert not set(jit.ParallelExecutor(net, private_pools=True)()) & set(shared)


@pytest.mark.parametrize(
    ("ops", "options", "words"),
    [
        ([op("", "a", numa_node=8)], {}, "from 0 to 7"),
        ([op("", "a", device="cuda:16")], {}, "from 0 to 15"),
        ([op("", "a", device="tpu")], {}, "tpu"),
        ([], {}, "empty"),
        ([op("", "a")], {"workers": 0}, "workers"),
        ([op("", "a")], {"engine": "mpi"}, "'futures', 'dask'"),
    ],
)
def test_what_cannot_run_is_refused_at_once(ops, options, words):
    with pytest.raises(jit.Error, match=words):
        jit.ParallelExecutor(jit.net(ops), **options)


def test_depth_first_keeps_a_long_run_of_chains_on_one_thread_and_off_the_stack():
    net = jit.net([op("seen", "seen", lambda seen: seen | {threading.get_ident()})] * 3000)
    assert len(jit.ParallelExecutor(net, workers=2, strategy="single", depth_first=True)(set())) == 1


def test_workers_and_blas_threads_share_the_cores():
    def blas_threads():
        return max(each["num_threads"] for each in threadpoolctl.threadpool_info() if "numpy" in each["filepath"])

    net = jit.net([op("", "a", blas_threads), op("", "b")])
    with threadpoolctl.threadpool_limits(2, user_api="blas"):  # the suite's own workers start with one
        assert jit.ParallelExecutor(net, workers=core_count())()[0] == 1
        assert blas_threads() == 2


def test_a_value_is_freed_after_its_last_chain():
    made = []

    def make():
        made.append(weakref.ref(array := np.ones(3)))
        return array

    net = [
        op("", "a", make),
        op("a", "b", len),
        op("a", "c", len),
        op("b c", "d", lambda b, c: (gc.collect(), made[0]())[1]),
    ]
    assert jit.ParallelExecutor(jit.net(net))() is None


def test_an_op_may_call_another_executor_on_a_single_worker():
    inner = jit.ParallelExecutor(jit.script(programs.two_products), workers=1)
    assert_same(jit.ParallelExecutor(jit.net([op("x x", "y", inner)]), workers=1)(np.eye(2)), 2 * np.eye(2))


def test_a_task_graph_is_frozen_before_it_runs_and_each_run_has_its_own_state():
    tasks = TaskGraph()
    tasks.add([tasks.add()])
    with pytest.raises(jit.Error, match="must be frozen"):
        tasks.reset()
    first, second = tasks.freeze().reset(), tasks.reset()
    with pytest.raises(jit.Error, match="once it is frozen"):
        tasks.add()
    assert (first.finish(0, None), second.finish(0, ValueError())) == (([1], [], False), ([], [1], True))


# Dask


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options, silence_logs=50) as cluster, distributed.Client(cluster) as client:
        yield client


def on_dask(graph, client, **options):
    return jit.ParallelExecutor(graph, engine="dask", client=client, **options)


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["lstm_cell", "forks", "writes_through_views", "containers", "printing", "early_exits", "calls"]
)
def test_dask_gives_what_numpy_gives(client, name):
    function, inputs = next(case for case in programs.CASES if case[0].__name__ == name)
    executor = on_dask(jit.script(function), client)
    for _ in range(2):
        got, want = observe(executor, inputs), observe(function, inputs)
        assert_same(
            [got[key] for key in ("result", "inputs", "printed")],
            [want[key] for key in ("result", "inputs", "printed")],
        )


@pytest.mark.slow
def test_dask_sends_weights_once_and_again_only_when_they_change(client, monkeypatch):
    weight, sent, submit = np.ones((50, 50)), [], client.submit

    def watched(function, *args, **options):
        sent.extend(arg for arg in args if getattr(arg, "content", None) is weight)
        return submit(function, *args, **options)

    monkeypatch.setattr(client, "submit", watched)
    executor, x = on_dask(jit.script(lambda x: np.tanh(x @ weight) + np.sin(weight @ x)), client), np.ones(50)
    assert_close(executor(x), executor.run_async((x,)).result())
    assert len(sent) == 1
    weight[:] = 0
    assert not executor(x).any() and len(sent) == 2


@pytest.mark.slow
def test_dask_reports_the_failing_node_and_draws_as_the_others_do(client):
    with pytest.raises(jit.ExecutionError, match=r"left = jit\.fork") as caught:
        on_dask(jit.script(programs.two_products), client)(np.ones((2, 3)), np.ones((2, 3)))
    assert (caught.value.node.op, type(caught.value.__cause__)) == ("matmul", ValueError)
    noisy = jit.script(lambda: np.random.rand(3) - np.random.rand(3))
    assert_same(on_dask(noisy, client, seed=1)(), jit.SimpleExecutor(noisy, seed=1)())


@pytest.mark.slow
def test_a_run_on_dask_outlives_a_worker_that_dies_in_it(client, tmp_path):
    mark, home = tmp_path / "died", os.getpid()

    def die_once(a):
        assert os.getpid() != home
        if not mark.exists():
            mark.touch()
            os._exit(1)
        a += 1
        return a

    net = [
        op("x", "a", lambda x: x * 2),
        op("a", "b", die_once),
        op("x", "c", lambda x: -x),
        op("b c", "y", lambda b, c: b + c),
    ]
    assert_same(on_dask(jit.net(net), client, strategy="single")(np.arange(3)), np.arange(3) + 1)
    assert mark.exists()
