"""Programs as people write them: objects that change, nested parameters, other libraries, and `with np.errstate`."""

import collections
import copy
import warnings

import numpy as np
import pytest
import scipy.linalg
import scipy.optimize
import scipy.special
from scipy.spatial.distance import cdist

import jitscope as jit
from support.asserts import assert_same

X = np.arange(1.0, 4.0)
each_executor = pytest.mark.parametrize("executor", [jit.SimpleExecutor, jit.StaticExecutor, jit.ParallelExecutor])


class Settings(collections.UserDict):
    def __getattr__(self, name):
        if name == "data":
            raise AttributeError(name)
        return self.data[name] if name in self.data else object.__getattribute__(self, name)


@pytest.mark.parametrize(
    "read",
    [
        lambda x, cfg: x * cfg["lr"],
        lambda x, cfg: x * cfg.lr,
        lambda x, cfg: x * len(cfg),
        lambda x, cfg: x + ("decay" in cfg),
        lambda x, cfg: x * sum([cfg[key] for key in cfg]),
        lambda x, cfg: x * sum([at for at, _ in enumerate(cfg)]),
    ],
)
def test_a_container_of_the_users_class_is_read_at_run_time(read):
    cfg = Settings(lr=0.1)
    scripted = jit.script(lambda x: read(x, cfg))
    executor = jit.StaticExecutor(jit.optimize(scripted))
    scripted(X), executor(X)
    cfg.update(lr=0.5, decay=2.0)
    assert_same((scripted(X), executor(X)), (read(X, cfg),) * 2)


def test_truth_and_items_of_a_queue_are_read_at_run_time():
    queue = collections.deque()
    scripted = jit.script(lambda x: x * queue[-1] if queue else x)
    assert_same(scripted(X), X)
    queue.append(3)
    assert_same(scripted(X), X * 3)


def test_a_container_of_functions_that_changes_is_compiled_again_or_refused():
    layers, cfg = [np.sin], {"act": np.cos, "lr": 2}

    def f(x):
        for layer in layers:
            x = layer(x)
        return cfg["act"](x) * cfg["lr"]

    scripted = jit.script(f)
    executor = jit.SimpleExecutor(scripted.graph)
    for change in (lambda: layers.append(np.exp), lambda: cfg.update(act=np.tanh), lambda: cfg.update(lr=3)):
        change()
        assert_same(scripted(X), f(X))
    with pytest.raises(jit.Error, match=r"content of a list, read at .*line \d+, has changed"):
        executor(X)


class Average:
    count = 0

    def __init__(self):
        self.mean, self._rate, self.library = np.zeros(3), 0.5, np

    @jit.script
    def update(self, x):
        self.count += 1
        self._rate = self._rate / 2
        self.mean = self.mean * (1 - self._rate) + x * self._rate
        return self.mean * self.count

    @jit.script
    def read(self):
        return self.mean + 0


@each_executor
def test_a_method_rebinds_its_attributes(executor):
    ours, plain = Average(), Average()
    ours.read()
    run = executor(jit.optimize(ours.update))
    for _ in range(3):
        assert_same(run(X), Average.update.__wrapped__(plain, X))
    assert_same((ours.read(), ours.count), (plain.mean, 3))
    jit.debug(ours.update, (X,)).resume()
    assert ours.count == 3


def layer_norm(x, g, b, eps: float = 1e-5):
    return g * (x - np.mean(x, axis=-1, keepdims=True)) / np.sqrt(np.var(x, axis=-1, keepdims=True) + eps) + b


def linear(x, w, b):
    return x @ w + b


def attention(x, c_attn, c_proj, n_head):
    parts = list(map(lambda x: np.split(x, n_head, axis=-1), np.split(linear(x, **c_attn), 3, axis=-1)))  # noqa: C417
    mask = (1 - np.tri(x.shape[0], dtype=x.dtype)) * -1e10
    heads = [jit.nn.softmax(q @ k.T / np.sqrt(q.shape[-1]) + mask) @ v for q, k, v in zip(*parts, strict=True)]
    return linear(np.hstack(heads), **c_proj)


def block(x, attn, ln_1, n_head):
    return x + attention(layer_norm(x, **ln_1), **attn, n_head=n_head)


def gpt(inputs, wte, wpe, blocks, ln_f, n_head):
    x = wte[inputs] + wpe[range(len(inputs))]
    for each in blocks:
        x = block(x, **each, n_head=n_head)
    return layer_norm(x, **ln_f) @ wte.T


def parameters():
    draw = np.random.default_rng(0).standard_normal
    norm = lambda: {"g": draw(4), "b": draw(4)}  # noqa: E731
    dense = lambda size: {"w": draw((4, size)), "b": draw(size)}  # noqa: E731
    blocks = [{"attn": {"c_attn": dense(12), "c_proj": dense(4)}, "ln_1": norm()} for _ in range(2)]
    return {"wte": draw((9, 4)), "wpe": draw((5, 4)), "blocks": blocks, "ln_f": {**norm(), "eps": 0.1}}


@each_executor
def test_parameters_in_nested_dicts_global_or_passed(executor):
    params, ids = parameters(), [3, 1, 4]
    want = gpt(ids, **params, n_head=2)
    passed = jit.script(lambda ids, params: gpt(ids, **params, n_head=2))
    assert_same(executor(jit.optimize(passed))(ids, params), want)
    assert_same(executor(jit.script(gpt))(ids, **params, n_head=2), want)
    captured = jit.script(lambda ids: gpt(ids, **params, n_head=2))
    assert_same(executor(captured)(ids), want)
    params["wte"] = params["wte"] * 2
    assert_same(captured(ids), gpt(ids, **params, n_head=2))


@pytest.mark.parametrize(
    ("given", "words"), [({"w": 1}, "missing"), ({"w": 1, "b": 1, "c": 1}, "unexpected"), ({"x": 1}, "multiple")]
)
def test_keywords_that_do_not_fit_raise_as_in_python(given, words):
    with pytest.raises(TypeError, match=words):
        jit.script(lambda x, given: linear(x, **given))(X, given)


def test_further_keywords_are_gathered():
    def gathers(x, k=1, **rest):
        return x * k + len(rest)

    assert_same(jit.script(lambda x, a, b: gathers(x, **a, **b, c=0))(X, {"k": 2}, {"z": 1}), X * 2 + 2)


@each_executor
@pytest.mark.parametrize("device", ["cpu", "sim:0"])
def test_a_librarys_function_is_one_delegated_node(executor, device):
    def f(x):
        matrix = np.eye(3) + scipy.special.expit(-cdist(x[:, None], x[:, None]))
        scipy.special.erf(x, x)
        return scipy.linalg.cho_solve(scipy.linalg.cho_factor(matrix), x)

    graph, given, plain = jit.optimize(jit.script(f)), X.copy(), X.copy()
    assert jit.op_support(graph).delegated == {"host::call": 4, "host::ufunc": 1}
    np.testing.assert_allclose(jit.to(executor(graph, device=device)(given), "cpu"), f(plain))
    assert_same(given, plain)
    assert ">cdist<" in jit.show(graph)._picture["svg"]


def test_a_library_is_given_functions_and_the_users_own_code_is_still_refused(tmp_path):
    def square(x):
        return (x - 2) ** 2

    def mine(x):
        try:
            return x
        finally:
            pass

    found = jit.script(lambda low: scipy.optimize.minimize_scalar(square, (low, 3)).x)
    assert found(0.0) == pytest.approx(2)
    with pytest.raises(jit.Error, match="`try` has no graph form"):
        jit.script(lambda x: mine(x))(X)
    jit.script(lambda x: scipy.special.expit(x)).graph.save(tmp_path / "g.jitscope")
    with pytest.raises(jit.Error, match="expit, which no file can hold"):
        jit.SimpleExecutor(jit.load(tmp_path / "g.jitscope"))(X)


def test_a_librarys_python_that_does_not_compile_is_called():
    import networkx

    assert jit.script(lambda a: networkx.number_connected_components(networkx.from_numpy_array(a)))(np.eye(3)) == 3


@each_executor
def test_errstate_holds_for_its_body_alone(executor):
    def f(x, strict):
        with np.errstate(divide="ignore", invalid="ignore"):
            y = np.log(x)
            if not strict:
                return y
        outside = 1 / x
        with np.errstate(divide="raise"):
            return outside + 1 / x

    run = executor(jit.optimize(jit.script(f)))
    for _ in range(2):
        with warnings.catch_warnings(action="error"):
            assert run(np.zeros(2), False).tolist() == [-np.inf] * 2
        with pytest.warns(RuntimeWarning), pytest.raises(FloatingPointError):
            run(np.zeros(2), True)
    assert np.geterr()["divide"] == "warn"


def test_a_copy_of_an_object_has_its_own_scripted_method():
    class Cell:
        h = 0.0

        @jit.script
        def step(self, x):
            self.h = self.h + x

    first = Cell()
    first.step(1.0)
    second = copy.copy(first)
    second.step(10.0)
    assert (first.h, second.h) == (1, 11)


def test_a_mappings_own_methods_stay_live():
    config = collections.UserDict(scale=2.0)
    function = jit.script(lambda x: x * config.get("scale") + sum(config.values()) + config.get("shift", 0))
    assert function(1.0) == 4
    config.update(scale=3.0, shift=1.0)
    assert function(1.0) == 8
