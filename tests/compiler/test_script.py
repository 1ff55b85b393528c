import importlib.util
import textwrap
import threading

import numpy as np
import pytest

import jitscope as jit
from jitscope.analysis.check import verify
from support import programs
from support.asserts import assert_same, debugged, observe

each_case = pytest.mark.parametrize(
    ("function", "inputs"), programs.CASES, ids=[f"{case[0].__name__}-{at}" for at, case in enumerate(programs.CASES)]
)


@pytest.fixture
def module(tmp_path):
    def load(text):
        path = tmp_path / f"user{len(list(tmp_path.glob('*.py')))}.py"
        path.write_text("import numpy as np\nimport jitscope as jit\n" + textwrap.dedent(text), encoding="utf-8")
        spec = importlib.util.spec_from_file_location(path.stem, path)
        made = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(made)
        return made

    return load


@each_case
def test_a_scripted_function_equals_the_plain_one(function, inputs):
    scripted, want = jit.script(function), observe(function, inputs)
    verify(scripted.graph)
    static = jit.StaticExecutor(scripted)
    for runner in (scripted, jit.SimpleExecutor(scripted), static, static, jit.ParallelExecutor(scripted)):
        assert_same(observe(runner, inputs), want)


@each_case
def test_rewriting_keeps_all_that_a_caller_sees(function, inputs):
    scripted, want = jit.script(function), observe(function, inputs)
    for passes in (None, ["inline_forks", "peephole", "dce"]):
        assert_same(observe(jit.SimpleExecutor(jit.optimize(scripted, passes)), inputs), want)


@each_case
def test_the_debugger_gives_the_same_result(function, inputs):
    want = observe(function, inputs)
    for executor in ("simple", "static", "parallel"):
        got = observe(debugged(jit.script(function), executor=executor, schedule=3), inputs)
        assert_same((got["result"], got["printed"]), (want["result"], want["printed"]))
        assert_same(got["inputs"], list(inputs))


@each_case
def test_the_text_form_parses_back(function, inputs):
    text = str(jit.script(function).graph)
    assert str(jit.parse(text)) == text
    assert_same(observe(jit.SimpleExecutor(jit.parse(text)), inputs), observe(function, inputs))


def test_calls_become_call_nodes_and_nodes_know_their_line():
    graph = jit.script(programs.lstm_cell).graph
    calls = [node for node in graph.nodes() if node.op == "call"]
    assert len(calls) == 3
    assert calls[0].source.text == "c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)"
    assert graph.node("gates").op == "add"


def test_globals_are_read_at_first_use_and_arrays_by_reference(module):
    user = module("""
        @jit.script
        def f(x):
            return x * K + W.sum()
        K, W = 2, np.ones(2)
    """)
    assert user.f(1) == 4
    user.K = 100
    user.W[:] = 5
    assert user.f(1) == jit.SimpleExecutor(jit.optimize(user.f))(1) == 110
    static = jit.StaticExecutor(user.f)
    assert [static(1), user.W.fill(0), static(1)] == [110, None, 100]


def test_a_scripted_method_captures_its_object():
    class Counter:
        def __init__(self, start):
            self.count = np.array([start])

        @jit.script
        def bump(self, by=1):
            self.count += by
            return self.count[0]

    first, second = Counter(0), Counter(10)
    assert [first.bump(), second.bump(5), first.bump(), first.count[0]] == [1, 15, 2, 2]


def test_lambdas_on_one_line_are_told_apart():
    first, second = jit.script(lambda x: x + 1), jit.script(lambda x: (lambda x: x * 5)(x) - 1)
    assert (first(2), second(2)) == (3, 9)


def test_a_decorated_function_runs_its_wrapper(module):
    user = module("""
        import functools
        def doubled(f):
            @functools.wraps(f)
            def wrapper(*args, **kwargs):
                return 2 * f(*args, **kwargs)
            return wrapper
        @doubled
        def inner(x, k=1):
            return x + k
        def outer(x):
            return inner(x, k=3)
    """)
    assert jit.script(user.outer)(1) == 8


def test_a_variable_that_one_path_leaves_unset_fails_only_on_that_path():
    @jit.script
    def f(flag):
        if flag:
            y = 1
        return y

    assert f(True) == 1
    with pytest.raises(UnboundLocalError, match="'y'"):
        f(False)


def test_raise_and_assert_keep_their_class_and_message():
    scripted = jit.script(programs.printing)
    for n, kind, text in [(0, AssertionError, "positive"), (6, ValueError, "too many: 6")]:
        with pytest.raises(jit.ExecutionError) as caught:
            scripted(np.ones(9), n)
        assert isinstance(caught.value, kind)
        assert (type(caught.value.__cause__), str(caught.value.__cause__)) == (kind, text)


@pytest.mark.parametrize(
    ("body", "marked", "words"),
    [
        ("try: x += 1\n    except Exception: pass", "try: x += 1", "`try` has no graph form"),
        ("return 'é' and np.vectorize(abs)(x)", "np.vectorize(abs)", "np.vectorize"),
        ("return np.tanhh(x)", "np.tanhh", "Did you mean 'tanh'"),
        ("return x.summ()", "x.summ()", "Did you mean 'sum'"),
        ("return np.sum(x, axes=1)", "np.sum(x, axes=1)", "no argument 'axes'"),
        ("return nowhere + x", "nowhere", "not defined"),
        ("return jit.fork(x, 1)", "jit.fork(x, 1)", "not callable"),
        ("return jit.fork(3)", "jit.fork(3)", "cannot be called"),
        ("return x(1)", "x(1)", "run-time value"),
        ("yield x", "yield x", "generator"),
        ("np.random.seed(0)", "np.random.seed(0)", "seed=0"),
        ("return 1 + f(x - 1)", "f", "calls itself"),
        ("return f(x, 1, 2)", "f(x, 1, 2)", "too many positional"),
    ],
)
def test_what_cannot_compile_is_shown_with_a_caret_and_a_hint(module, body, marked, words):
    scripted = jit.script(module(f"def f(x):\n    {body}\n").f)
    with pytest.raises(jit.Error, match=words) as caught:
        _ = scripted.graph
    *_, place, line, carets, hint = str(caught.value).splitlines()
    assert "line 4" in place
    assert line[carets.index("^") : carets.rindex("^") + 1] == marked
    assert hint.startswith("Hint: ")


def test_mutual_recursion_is_named(module):
    user = module("def even(n): return odd(n)\ndef odd(n): return even(n)\n")
    with pytest.raises(jit.Error, match="odd and even call each other: recursion"):
        jit.script(user.even)(1)


def test_a_function_without_source_points_to_trace():
    with pytest.raises(jit.Error, match=r"jit\.trace"):
        jit.script(eval("lambda x: x"))(1)


def test_long_and_deep_programs_need_no_deep_stack(module):
    chain = "".join(f"def f{at}(x): return f{at - 1}(x) + 1\n" for at in range(1, 700))
    user = module(f"def f0(x): return {' + '.join(['x'] * 900)}\n{chain}")
    assert jit.script(user.f699)(1) == 900 + 699


def test_arguments_are_checked_against_the_schema():
    @jit.script
    def f(x: np.ndarray, n: int = 2, *, flip=False):
        return -x * n if flip else x * n

    x = np.ones(2, np.float32)
    assert str(f.schema) == "f(x: array, n: int = 2, flip = False) -> array"
    assert_same(f(n=np.int64(3), x=x), x * np.int64(3))
    for args, kwargs, words in [
        ((), {}, "'x'"),
        ((x, 1, True), {}, "too many"),
        ((x,), {"m": 1}, "'m'"),
        (("a",), {}, "'x' of f must be an array"),
        ((x, 1.5), {}, "'n' of f must be an int"),
    ]:
        with pytest.raises(jit.Error, match=words):
            f(*args, **kwargs)


def test_the_graphs_are_built_once_whatever_the_threads():
    scripted, seen = jit.script(programs.lstm_cell), []
    threads = [threading.Thread(target=lambda: seen.append(scripted.optimized_graph)) for _ in range(8)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert len(seen) == 8 and all(graph is scripted.optimized_graph for graph in seen)
    assert "call" in {node.op for node in scripted.graph.nodes()} - {node.op for node in seen[0].nodes()}


def test_a_loaded_model_can_be_called_and_forked():
    model = jit.load("""<ir_version: 10, opset_import: ["" : 11]>
        m (float[N,2,2] x) => (float[N,2,2] y, float[N,2,2] z) { y = Softmax(x) z = Neg(x) }""")
    text, x = str(model), np.arange(8, dtype=np.float32).reshape(2, 2, 2)
    both = jit.script(lambda x: (jit.fork(model, x, device="sim:0").wait()[0], model(x=x[:1])[1]))
    for runner in (both, jit.StaticExecutor(jit.optimize(both))):
        assert_same(runner(x), (jit.SimpleExecutor(model)(x)[0], -x[:1]))
    assert str(model) == text
    with pytest.raises(jit.Error, match="does not fit the graph m"):
        jit.script(lambda x: model(x, x))(x)


def test_a_called_model_refuses_arrays_that_it_was_not_made_for(tmp_path):
    model = jit.optimize(
        jit.load("""<ir_version: 10, opset_import: ["" : 21]>
        m (float[N,3] x) => (float[N,3] y) { s = Shape<start=1>(x) c = Cast<to=1>(s) y = Div(x, c) }""")
    )
    scripted, x = jit.script(lambda x: model(x) + 1), np.ones((2, 3), np.float32)
    jit.optimize(scripted).save(tmp_path / "saved")
    for run in (scripted, jit.StaticExecutor(jit.load(tmp_path / "saved")), jit.StaticExecutor(scripted, "sim:0")):
        for rows in (x, x, x, x[:1]):
            assert_same(jit.to(run(rows), "cpu"), rows / 3 + 1)
        for bad in (np.ones((2, 6), np.float32), x[0], x.astype(int)):
            with pytest.raises(jit.Error, match=r"input 'x' of m must be f32\[.,3\]"):
                run(bad)
