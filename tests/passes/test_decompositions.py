import concurrent.futures
import subprocess
import sys

import numpy as np
import pytest

import jitscope as jit
from support.asserts import assert_close, assert_same

X = np.random.default_rng(0).standard_normal((3, 4)).astype(np.float32)


def ops(graph):
    return {node.op for node in graph.nodes()}


def spread(x, flag):
    inner = jit.fork(np.std, x, axis=0)
    return inner.wait() + (np.var(x) if flag else 0)


def test_expansion_reaches_core_ops_in_branches_and_forks():
    graph = jit.decompose(jit.script(spread))
    assert not any(map(jit.has_decomposition, ops(graph)))
    assert_close(jit.SimpleExecutor(graph)(X, True), spread(X, True))


def test_expansion_can_stop_at_a_depth_or_keep_to_some_ops():
    scripted = jit.script(lambda x: np.std(x) + jit.nn.softmax(x))
    assert {"var", "sqrt"} <= ops(jit.decompose(scripted, depth=1)) and "softmax" not in ops(
        jit.decompose(scripted, depth=1)
    )
    assert {"var", "softmax"} <= ops(jit.decompose(scripted, ops=["std"]))
    assert ops(jit.decompose(scripted, depth=0)) == ops(scripted.graph)
    with pytest.raises(jit.Error, match="'add' has no decomposition"):
        jit.decompose(scripted, ops=["add"])


def helper(x):
    return np.power(x, 1 + 1)


def test_a_registration_is_cleaned_up_replaces_everything_and_can_be_undone():
    scripted = jit.script(lambda x: np.square(x))
    with jit.register_decomposition("square", lambda x: helper(x)):
        assert [node.op for node in jit.get_decomposition("square").graph.nodes()] == ["constant", "power"]
        with jit.register_decomposition("square", lambda x: x * x * 2):
            assert jit.get_decomposition("square")(3) == 18 and ops(jit.decompose(scripted)) == {"multiply", "constant"}
        assert jit.get_decomposition("square")(3) == 9 and "power" in ops(jit.decompose(scripted))
        assert jit.decompositions().parts("square") == ["power"]
    assert not jit.has_decomposition("square") and "square" not in jit.decompositions()


def test_attributes_reach_the_function_and_other_overloads_are_left():
    with jit.register_decomposition("ptp", lambda a, axis: np.max(a, axis=axis) - np.min(a, axis=axis)):
        graph = jit.decompose(jit.script(lambda x: (np.ptp(x, axis=1), np.ptp(x, axis=1, keepdims=True))))
    assert [node.op for node in graph.nodes()] == ["max", "min", "subtract", "ptp", "tuple"]
    assert_same(jit.SimpleExecutor(graph)(X)[0], np.ptp(X, axis=1))


def test_a_registration_gives_an_unknown_op_its_meaning():
    graph = jit.parse("graph g(%x) { %a, %b = acme::Pair[by=3](%x) return %b, %a }")
    with pytest.raises(jit.ExecutionError, match="register_decomposition"):
        jit.SimpleExecutor(graph)(1)
    with jit.register_decomposition("acme::Pair", lambda x, by: (x + by, x * by)):
        assert jit.StaticExecutor(graph)(2) == (6, 5) and jit.get_decomposition("acme::Pair")(2, by=4) == (6, 8)


@pytest.mark.parametrize(
    ("op", "function", "words"),
    [
        ("square", lambda x, y: x * y, "does not fit"),
        ("add", lambda x: x, "does not fit"),
        ("onnx::Relu", lambda: 0, "does not fit"),
        ("square", lambda x: x.fill(0), "writes to 'x'"),
        ("sqare", lambda x: x, "Did you mean 'square'"),
        ("loop", lambda x: x, "structure"),
        ("square", lambda x: open(x), "no graph form"),  # noqa: SIM115
    ],
)
def test_a_bad_registration_is_refused_and_changes_nothing(op, function, words):
    before = list(jit.decompositions())
    with pytest.raises(jit.Error, match=words):
        jit.register_decomposition(op, function)
    assert list(jit.decompositions()) == before


def test_a_cycle_is_an_error_that_names_it():
    scripted = jit.script(lambda x: np.sin(x))
    with (
        jit.register_decomposition("sin", lambda x: np.cos(x - 1.57)),
        jit.register_decomposition("cos", lambda x: np.sin(x + 1.57)),
    ):
        with pytest.raises(jit.Error, match="sin → cos → sin"):
            jit.decompose(scripted)
        assert "sin" in ops(jit.decompose(scripted, depth=2))


def test_every_builtin_compiles_once_whatever_the_threads():
    names = [op for op in jit.decompositions() if "::" not in op]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        graphs = list(pool.map(lambda op: jit.get_decomposition(op).graph, [op for op in names for _ in range(2)]))
    assert len(names) >= 30 and len(set(graphs)) == len(names)


def test_importing_loads_no_large_library():
    heavy = "{'onnx', 'scipy', 'torch', 'networkx', 'cupy', 'distributed', 'IPython', 'ipywidgets', 'graphviz'}"
    code = f"import sys, jitscope; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"


def test_a_users_function_cannot_break_what_the_op_promises():
    def f(x):
        y = np.positive(x)
        y += 1
        return x

    with jit.register_decomposition("positive", lambda x: x):
        assert jit.SimpleExecutor(jit.decompose(jit.script(f)))(np.zeros(1)) == 0
    with jit.register_decomposition("positive", lambda x: (x, x)), pytest.raises(jit.Error, match="gives a tuple"):
        jit.decompose(jit.script(f))


def test_a_decomposition_sees_a_name_that_is_bound_anew():
    factor, graph = 2.0, jit.parse("graph g(%x: f64[2]) {\n %y = acme::scale(%x)\n return %y\n}")
    with jit.register_decomposition("acme::scale", lambda x: x * factor):
        assert jit.SimpleExecutor(graph)(np.ones(2)).tolist() == [2, 2]
        factor = 3.0
        assert jit.SimpleExecutor(graph)(np.ones(2)).tolist() == [3, 3]
