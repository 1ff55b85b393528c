import collections

import numpy as np
import pytest

import jitscope as jit
from jitscope.analysis.check import verify
from support import programs
from support.asserts import assert_same, observe

M, N = programs.M, programs.N
TRACEABLE = "operators reductions products shapes joins_and_splits indexing writes_through_views calls forward"
TRACEABLE += " named_tuples forks lstm_cell functions_as_arguments"


@pytest.mark.parametrize("name", TRACEABLE.split())
def test_a_trace_gives_the_function_s_results_on_other_numbers(name):
    function, inputs = next(case for case in programs.CASES if case[0].__name__ == name)
    before = observe(lambda *given: None, inputs)
    graph = jit.trace(function, inputs)
    verify(graph)
    assert_same(list(inputs), before["inputs"])
    others = [value * 2 - 1 if isinstance(value, np.ndarray) else value for value in inputs]
    for runner in (jit.SimpleExecutor(graph), jit.StaticExecutor(jit.optimize(graph))):
        got, want = observe(runner, others), observe(function, others)
        assert_same((got["result"], got["inputs"]), (want["result"], want["inputs"]))


def test_it_records_what_script_cannot_compile_with_types_and_lines():
    def power(x, n):
        try:
            return {"y": jit.nn.relu(x) if n == 1 else x @ power(x, n - 1)["y"]}
        finally:
            pass

    graph = jit.trace(power, {"x": np.eye(2, dtype=np.float32), "n": 3})
    assert [(node.op, str(node.output.type)) for node in graph.nodes() if node.op in ("relu", "matmul")] == [
        ("relu", "f32[2,2]")
    ] + [("matmul", "f32[2,2]")] * 2
    assert graph.node("relu").source.text.startswith('return {"y"')
    executor = jit.SimpleExecutor(graph)
    assert executor(np.eye(2, dtype=np.float32) * 2)["y"][0, 0] == 8
    with pytest.raises(jit.Error, match="made for n=3"):
        executor(np.eye(2, dtype=np.float32), 4)
    with pytest.raises(jit.Error, match=r"must be f32\[2,2\], and is f64\[3,3\]"):
        executor(np.eye(3))


def into_plain(x):
    out = np.zeros(4)
    out[0] = x[0, 0]
    return out


def added_to_plain(x):
    out = np.zeros((3, 4))
    out += x
    return out


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: x if x.sum() > 0 else -x, "branches on a traced value"),
        (lambda x: float(x.sum()), "escapes"),
        (lambda x: np.asarray(x) + 1, "escapes"),
        (lambda x: x.tolist(), "escapes"),
        (lambda x: [1, 2][x.argmax()], "escapes"),
        (into_plain, "escapes"),
        (added_to_plain, "does not follow"),
        (lambda x: x / len(x[x > 0] * 2), "size depends on the data"),
        (lambda x: np.piecewise(x, [x > 0], [1]), "np.piecewise has no graph form"),
    ],
)
def test_it_refuses_what_a_graph_would_get_wrong(function, words):
    with pytest.raises(jit.Error, match=words) as caught:
        jit.trace(function, (M,))
    assert "test_trace.py, line" in str(caught.value)


def test_a_value_kept_from_a_trace_cannot_be_used_later():
    kept = []
    jit.trace(lambda x: kept.append(x + 1), (M,))
    with pytest.raises(jit.Error, match="escaped"):
        kept[0] * 2


def test_type_tests_take_the_branch_that_they_would_for_the_data():
    def f(x, scale):
        return x * scale if isinstance(x, np.ndarray) and isinstance(scale, float) and np.isscalar(x.sum()) else x

    assert_same(jit.SimpleExecutor(jit.trace(f, (M, 2.0)))(N, 3.0), N * 3.0)


def test_changes_to_given_containers_are_kept_and_so_are_named_tuples():
    def step(parameters, log, gradient):
        parameters["w"] = parameters["w"] - gradient
        log.append(gradient.sum())
        np.add.at(gradient, [0, 0], 1)
        return np.linalg.qr(gradient)

    inputs = ({"w": M}, [], N)
    assert_same(observe(jit.SimpleExecutor(jit.optimize(jit.trace(step, inputs))), inputs), observe(step, inputs))


@pytest.mark.parametrize("executor", [jit.SimpleExecutor, jit.StaticExecutor, jit.ParallelExecutor])
def test_a_constant_comes_back_as_the_callers_own_in_any_container(executor):
    table, Pair = np.arange(3.0), collections.namedtuple("Pair", "x table")
    run = executor(jit.trace(lambda x: [(x, table), {"table": table}, Pair(x, table)], (np.ones(3),)))
    for _ in range(3):
        in_tuple, in_dict, in_pair = run(np.ones(3))
        for held in (in_tuple[1], in_dict["table"], in_pair.table):
            assert held.tolist() == [0, 1, 2]
        for held in (in_tuple[1], in_dict["table"], in_pair.table):
            held += 1
