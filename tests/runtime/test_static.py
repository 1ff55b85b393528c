import concurrent.futures
import inspect
import tracemalloc

import numpy as np
import pytest

import jitscope as jit
from support import models
from support.asserts import assert_close, assert_same, assert_sound

X = np.linspace(0, 1, 100, dtype=np.float32)


def six(x):
    return np.tanh(np.exp(np.sin(np.cos(np.abs(-x)))))


def test_slots_are_reused_and_results_never_live_in_the_arena():
    static = jit.StaticExecutor(jit.script(six))
    assert static.memory_plan is None
    results = [static(X + at) for at in range(3)]
    assert (static.memory_plan.arena_bytes, static.memory_plan.unplanned_bytes) == (896, 5 * 448)
    assert_same(results, [six(X + at) for at in range(3)])


def test_a_planned_run_allocates_only_its_result():
    static, x = jit.StaticExecutor(jit.script(six)), np.ones(1 << 18, np.float32)
    static(x), static(x)
    tracemalloc.start()
    static(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.1 * x.nbytes


def test_it_plans_again_when_shapes_dtypes_or_strides_change():
    static = jit.StaticExecutor(jit.script(six))
    for x in [X, X.astype(np.float64), X[:7], X.reshape(10, 10).T, X.reshape(10, 10), 2, X.tolist()[0]] * 3:
        got = static(x)
        assert_same(got, six(x))
        assert np.asarray(got).strides == np.asarray(six(x)).strides


def sized_by_data(x, n):
    picked = x[x > 0.5] * 2 + 1
    for _ in range(n):
        x = np.concatenate([x, x[:n] * 2]) + 1
    return picked - 1, (x[:n] + 1) * 2


def test_sizes_that_depend_on_the_data_are_checked_at_each_op():
    static = jit.StaticExecutor(jit.script(sized_by_data))
    for x, n in [(X, 3), (X, 3), (X / 1.99, 1), (X * 0, 0), (X, 3)] * 2:
        assert_same(static(x, n), sized_by_data(x, n))


def held(x):
    view = (x + 1)[::2]
    box = [x * 2]
    others = np.exp(x) + np.sin(x) + np.cos(x)
    kept = []
    for turn in range(3):
        kept.append(others * turn)
        others = others + view.sum()
    return view * 1.5, box[0] + others, np.stack(kept), jit.wait(jit.fork(six, x - 3))


def test_liveness_follows_views_containers_loops_and_forks():
    static = jit.StaticExecutor(jit.script(held))
    for _ in range(3):
        assert_same(static(X), held(X))
    assert_sound(static.memory_plan)
    assert {arena.fork and arena.fork.op for arena in static.memory_plan.arenas if arena.blocks} == {None, "fork"}


def test_a_long_run_of_small_ops_keeps_its_bits_and_names_its_failing_node():
    def f(x, y, k):
        for _ in range(2):
            a = np.tanh(x * y + k) - y
            b = np.maximum(a * a - x, 0.5) / y + (a > 0) * 2
            x = np.sin(b) * np.cos(a) + np.abs(a - b) * k - np.exp(-b)
        return a, x

    static, x = jit.StaticExecutor(jit.script(f)), X.reshape(10, 10)
    for inputs in [(x, X[1:11], 2), (x + 1, X[2:12], 3), (x.T, X[1:11], 2.5)] * 2:
        assert_same(static(*inputs), f(*inputs))
    assert any(plan.fusions for plan in static._storage._runtimes[static._program].plans.values())
    with np.errstate(divide="raise"), pytest.raises(jit.ExecutionError, match="divide node"):
        static(x, X[:10], 2)


@pytest.mark.parametrize("transposed", [False, True])
def test_a_skinny_product_agrees_with_numpy(transposed):
    rng = np.random.default_rng(0)
    x, weight = rng.standard_normal((4, 512), np.float32), rng.standard_normal((512, 1024), np.float32)
    weight = weight.T.copy().T if transposed else weight
    static = jit.StaticExecutor(jit.script(lambda x, weight: x @ weight + 1))
    for scale in (1, 2, 3):
        assert_close(static(x * scale, weight), x * scale @ weight + 1, 1e-5)


def test_many_threads_may_call_one_executor():
    static, inputs = jit.StaticExecutor(jit.script(six)), [np.full(50_000, at / 64) for at in range(64)]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert_same(list(pool.map(static, inputs)), list(map(six, inputs)))


def test_what_depends_on_constants_alone_is_outside_the_arena():
    static = jit.StaticExecutor(jit.script(lambda x: x * np.exp(np.arange(100) / 100) + 1))
    assert_same(static(X), static(X))
    assert [block.node.op for block in static.memory_plan.arenas[0].blocks] == ["multiply"]


def test_a_fork_makes_anew_what_its_parent_writes_to():
    def fresh():
        return np.ones(100, np.float32) * 2

    def f(x):
        made = jit.wait(jit.fork(fresh))
        made *= x
        return made.sum()

    static = jit.StaticExecutor(jit.script(f))
    for _ in range(4):
        assert_same(static(X), (fresh() * X).sum())


@pytest.mark.slow
@pytest.mark.parametrize("model", ["minilm", "resnet50"])
def test_the_arena_of_a_real_model_is_near_the_peak_of_live_bytes(model):
    if model == "minilm":
        graph, inputs = jit.load(models.minilm_path()), models.minilm_inputs(128)
    else:
        graph, inputs = (
            jit.load(models.light_model_path(model)),
            {"gpu_0/data_0": np.ones((1, 3, 224, 224), np.float32)},
        )
    static = jit.StaticExecutor(graph)
    assert_close(static(**inputs), static(**inputs))
    plan = static.memory_plan
    assert_sound(plan)
    assert plan.arena_bytes <= min(0.25 * plan.unplanned_bytes, 1.2 * plan.peak_bytes)


@pytest.mark.parametrize("executor", [jit.SimpleExecutor, jit.StaticExecutor, jit.ParallelExecutor])
def test_help_shows_an_executors_parameters(executor):
    assert list(inspect.signature(executor).parameters)[:3] == ["graph", "device", "seed"]
