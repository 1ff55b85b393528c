"""A name that is bound anew after compiling: the scripted function sees it, and an executor refuses."""

import functools
import sys
import types

import numpy as np
import pytest

import jitscope as jit
from support.asserts import assert_same

X = np.arange(1.0, 4.0)
RATE, WEIGHT, ACTIVATION, FLAG, ZERO = 2.0, np.ones(3), np.sin, None, 0.0
THIS = sys.modules[__name__]
config = types.ModuleType("config")
config.rate = 2


class Layer:
    scale = 2

    def __init__(self, value):
        self.w = np.full(3, value)

    @property
    def shift(self):
        return self.w + 1

    def forward(self, x):
        return x * self.w * self.scale + self.shift

    def __call__(self, x):
        return self.forward(x)


model = types.SimpleNamespace(block=types.SimpleNamespace(layer=Layer(2.0), eps=0.1), layers=[Layer(3.0)])


def helper(x, by=2, *, plus=0):
    return x * RATE * by + plus


def other(x, by=2, *, plus=0):
    return x - by


def imports(x):
    from config import rate

    return x * rate


partial = functools.partial(helper, by=3)

CASES = {
    "a number": (lambda x: x * RATE, THIS, "RATE", 3.0),
    "a number's type": (lambda x: x.astype(int) * RATE, THIS, "RATE", 2),
    "the sign of zero": (lambda x: np.copysign(x, ZERO), THIS, "ZERO", -0.0),
    "an array": (lambda x: x * WEIGHT, THIS, "WEIGHT", X),
    "an array to a number": (lambda x: x * WEIGHT, THIS, "WEIGHT", 5),
    "a function": (lambda x: ACTIVATION(x), THIS, "ACTIVATION", other),
    "None": (lambda x: x if FLAG is None else -x, THIS, "FLAG", 1),
    "a callee's global": (lambda x: helper(x), THIS, "RATE", 3.0),
    "a fork's global": (lambda x: jit.wait(jit.fork(helper, x)), THIS, "RATE", 3.0),
    "a built-in": (lambda x: abs(x), THIS, "abs", other),
    "a callee's code": (lambda x: helper(x), helper, "__code__", other.__code__),
    "a default": (lambda x: helper(x), helper, "__defaults__", (7,)),
    "a keyword's default": (helper, helper, "__kwdefaults__", {"plus": 7}),
    "a partial's keyword": (lambda x: partial(x), partial.keywords, "by", 7),
    "a module's attribute": (lambda x: x * config.rate, config, "rate", 3),
    "an imported name": (imports, config, "rate", 3),
    "a nested number": (lambda x: x + model.block.eps, model.block, "eps", 0.5),
    "a nested object": (lambda x: model.block.layer(x), model.block, "layer", Layer(7.0)),
    "a nested array": (lambda x: model.block.layer(x), model.block.layer, "w", X),
    "an item's attribute": (lambda x: model.layers[0](x), model.layers[0], "w", X),
    "a class's attribute": (lambda x: x * Layer.scale, Layer, "scale", 5),
    "a shadowed attribute": (model.block.layer.forward, model.block.layer, "scale", 5),
    "a method": (model.block.layer, Layer, "forward", lambda self, x: -x),
    "__call__": (model.block.layer, Layer, "__call__", lambda self, x: -x),
    "a property": (model.block.layer, Layer, "shift", property(lambda self: 9)),
}


@pytest.mark.parametrize("case", CASES)
def test_a_new_binding_is_seen_by_the_function_and_refused_by_its_executors(case, monkeypatch):
    function, owner, name, value = CASES[case]
    monkeypatch.setitem(sys.modules, "config", config)
    scripted = jit.script(function)
    executors = [
        each(jit.optimize(scripted)) for each in (jit.SimpleExecutor, jit.StaticExecutor, jit.ParallelExecutor)
    ]
    for run in (scripted, *executors):
        assert_same(run(X), function(X))
    with monkeypatch.context() as patch:
        if isinstance(owner, dict):
            patch.setitem(owner, name, value)
        else:
            patch.setattr(owner, name, value, raising=False)
        assert_same(scripted(X), function(X))
        for run in executors:
            with pytest.raises(jit.Error, match=r"read at .*line \d+, has changed"):
                run(X)
    for run in (scripted, *executors):
        assert_same(run(X), function(X))


def test_a_closure_variable_and_an_equal_list_are_followed():
    rate, seen = 2, []

    @jit.script
    def f(x):
        seen.append(rate)
        return x * rate

    f(X)
    rate = 3
    assert_same(f(X), X * 3)
    old, seen = seen, list(seen)
    f(X)
    assert (old, seen) == ([2, 3], [2, 3, 3])


def test_an_equal_number_or_a_write_in_place_compiles_nothing():
    rate, w = 1000.5, np.ones(3)
    scripted = jit.script(lambda x: x * rate * w)
    graph = scripted.graph
    rate = float("1000.5")
    w *= 2
    assert scripted.graph is graph
    assert_same(jit.SimpleExecutor(graph)(X), X * 2001)
