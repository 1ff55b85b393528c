"""No public call changes what it is given: the inputs, the model, or a global random generator.

Each kind of model here changes itself and its inputs whenever it really runs, or is one that a library would change.
"""

import contextlib
import pickle
import random
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import onnx
import pytest
from onnx import external_data_helper, numpy_helper

import jitscope as jit
from support.models import onnxruntime

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


class Given(NamedTuple):
    """`state` gives all that the model holds, in a form that can be compared."""

    model: Any
    inputs: tuple
    state: Callable[[], Any]


def bits(item):
    if isinstance(item, list | tuple):
        return [bits(each) for each in item]
    if isinstance(item, dict):
        return {name: bits(each) for name, each in item.items()}
    if hasattr(item, "detach"):
        return bits(item.detach().numpy()), item.requires_grad, item.grad is None
    if isinstance(item, np.ndarray):
        return item.dtype, item.shape, item.tobytes(), item.flags.writeable
    return repr(item)


def generators():
    torch = sys.modules.get("torch")
    return pickle.dumps(np.random.get_state()), random.getstate(), torch and bits(torch.get_rng_state())


def numbers(*shape):
    return np.linspace(0.1, 1, np.prod(shape), dtype="f").reshape(shape)


# The models


def function():
    total = np.zeros((2, 32), "f")

    def step(x):
        x *= 2
        total[...] += x
        return np.tanh(x.T.T) + total + np.random.rand(32)

    return Given(step, (numbers(2, 32),), lambda: bits(total))


def traceable():
    """A trace refuses a write to a captured array, and makes constants of the function's own random numbers."""
    weight = numbers(32)

    def step(x):
        x *= weight
        return np.tanh(x)

    return Given(step, (numbers(2, 32),), lambda: bits(weight))


def scripted():
    step, inputs, state = function()
    return Given(jit.script(step), inputs, state)


def graph_state(graph):
    return str(graph), dict(graph.meta), graph.history, [(x.id, x.name, bits(x.attrs)) for x in graph.nodes()]


def graph():
    step, inputs, state = function()
    made = jit.optimize(jit.script(step), ["inline"])
    return Given(made, inputs, lambda: (graph_state(made), state()))


def proto():
    made = onnx.parser.parse_model("""<ir_version: 10, opset_import: ["" : 21]>
        m (float[2, 32] x) => (float[2, 32] y) { a = MatMul(x, w) b = Identity(a) y = Tanh(b) }""")
    made.graph.initializer.append(numpy_helper.from_array(numbers(32, 32) / 32, "w"))
    return Given(made, (numbers(2, 32),), made.SerializeToString)


def marked():
    given = proto()
    external_data_helper.convert_model_to_external_data(given.model, location="w.data")
    return given


def loaded():
    made = jit.load(proto().model)
    return Given(made, (numbers(2, 32),), lambda: graph_state(made))


def session():
    made = onnxruntime().InferenceSession(proto().model.SerializeToString(), providers=["CPUExecutionProvider"])

    def state():
        options = made.get_session_options()
        settings = {x: getattr(options, x) for x in dir(options) if isinstance(getattr(type(options), x), property)}
        return dict(vars(made)), settings, bits(made.run(None, {"x": numbers(2, 32)}))

    return Given(made, (numbers(2, 32),), state)


def module():
    torch = pytest.importorskip("torch")

    class Restless(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.linear, self.norm = torch.nn.Linear(32, 32), torch.nn.BatchNorm1d(32)
            self.count, self.last = torch.zeros(32), torch.zeros(2, 32)

        def forward(self, x):
            self.count.add_(1)
            self.last = x + self.last
            return torch.nn.functional.dropout(self.norm(self.linear(x.mul_(2)))) + self.count

    made = Restless()
    return Given(made, (torch.tensor(numbers(2, 32)),), lambda: [bits(vars(each)) for each in made.modules()])


def closure():
    """A function over tensors that writes to one which it has captured, and to an object among its inputs."""
    torch = pytest.importorskip("torch")
    total = torch.zeros(2, 32)

    class Cache:
        def __init__(self):
            self.keys = torch.zeros(2, 32)

        def __repr__(self):
            return repr(bits(vars(self)))

    def step(x, cache):
        cache.keys = cache.keys.add_(x) * 2
        return total.add_(x.mul_(2)) + torch.rand(32) + cache.keys

    return Given(step, (torch.tensor(numbers(2, 32)), Cache()), lambda: bits(total))


ONNX = (proto, marked, loaded, session)
GRAPHS = (scripted, graph, *ONNX)
RUNNABLE = (*GRAPHS, module)


# The calls. Each row has the public name, the models that it takes, and the call on a model and its inputs.


def debugged(model, inputs):
    debugger = jit.debug(model, inputs)
    debugger.resume()
    assert debugger.result is not None


def checked(model, inputs):
    optimized = jit.optimize(model, inputs=inputs)
    jit.check_rewrites(optimized, inputs, edge_values=False)


def shown(model, _):
    with contextlib.closing(jit.show(model)):
        pass


def optimized_by(tool):
    def call(model, inputs):
        pytest.importorskip("torch" if tool == "torchscript" else tool)
        assert jit.optimize(model, by=tool, inputs=inputs).history.failure is None

    return call


def in_onnxruntime(call, **options):
    def made(model, inputs):
        onnxruntime()
        call(model, inputs, executor="onnxruntime", **options)

    return made


def against_another(model, inputs, **options):
    """A difference makes `compare` look inside both models."""
    other = proto().model
    other.graph.node[-1].op_type = "Sigmoid"
    assert jit.compare(other, model, inputs, **options).is_narrowed


CALLS = [
    ("ParallelExecutor", GRAPHS, lambda m, x: jit.ParallelExecutor(m)),
    ("SimpleExecutor", GRAPHS, lambda m, x: jit.SimpleExecutor(m)),
    ("StaticExecutor", GRAPHS, lambda m, x: jit.StaticExecutor(m)),
    ("chains", GRAPHS, lambda m, x: jit.chains(m)),
    ("check_invariance", RUNNABLE, jit.check_invariance),
    ("check_rewrites", RUNNABLE, checked),
    ("check_schedules", RUNNABLE, lambda m, x: jit.check_schedules(m, x, tries=3)),
    ("compare", RUNNABLE, lambda m, x: jit.compare(m, m, x)),
    ("compare", RUNNABLE, lambda m, x: jit.compare(m, m, x, executor=("simple", "static"), edge_values=False)),
    ("compare", ONNX, in_onnxruntime(against_another)),
    ("costs", RUNNABLE, jit.costs),
    ("debug", GRAPHS, debugged),
    ("decompose", GRAPHS, lambda m, x: jit.decompose(m)),
    ("diff", GRAPHS, lambda m, x: jit.diff(m, proto().model).changes),
    ("export", GRAPHS, lambda m, x: jit.export(m, "out.dot")),
    ("export", ONNX, lambda m, x: jit.export(m, "out.onnx")),
    ("extract", GRAPHS, lambda m, x: jit.extract(m)),
    ("first_nonfinite", RUNNABLE, jit.first_nonfinite),
    ("history", GRAPHS, lambda m, x: jit.history({"first": m, "second": jit.optimize(m), "third": m})),
    ("load", RUNNABLE, jit.load),
    ("op_support", GRAPHS, lambda m, x: jit.op_support(m)),
    ("optimize", RUNNABLE, lambda m, x: jit.optimize(m, inputs=x)),
    ("optimize", ONNX, optimized_by("onnxruntime")),
    ("optimize", ONNX, optimized_by("onnxscript")),
    ("optimize", ONNX, optimized_by("onnxslim")),
    ("optimize", (module,), optimized_by("torchscript")),
    ("precision", ONNX, lambda m, x: jit.precision(m, m, x)),
    ("preoptimize", GRAPHS, lambda m, x: jit.preoptimize(m)),
    ("profile", RUNNABLE, jit.profile),
    ("profile", ONNX, in_onnxruntime(jit.profile)),
    ("record", RUNNABLE, jit.record),
    ("script", (function,), lambda m, x: jit.script(m).optimized_graph),
    ("show", GRAPHS, shown),
    ("to", (function,), lambda m, x: jit.to(x[0], "sim:0")),
    ("to_graphviz", GRAPHS, lambda m, x: jit.to_graphviz(m)),
    ("to_networkx", GRAPHS, lambda m, x: jit.to_networkx(m)),
    ("torch_compile", (module, closure), jit.torch_compile),
    ("torch_compile", (module,), lambda m, x: jit.torch_compile(m, x, backward=True)),
    ("trace", (traceable,), jit.trace),
]

RUN_IN_PLACE = {"Function", "fork", "wait"}
"""These are the user's own call of their code, as is the call of an executor: they write what that code writes."""
TAKE_NO_MODEL = {
    *("Error", "ExecutionError", "Graph", "net", "nn", "parse", "rule"),
    *("decompositions", "get_decomposition", "has_decomposition", "register_decomposition"),
}


def test_every_public_name_is_listed():
    assert {name for name, _, _ in CALLS} | RUN_IN_PLACE | TAKE_NO_MODEL == set(jit.__all__)


@pytest.mark.parametrize(
    ("make", "call"),
    [pytest.param(make, call, id=f"{name}-{make.__name__}") for name, makers, call in CALLS for make in makers],
)
def test_a_call_changes_nothing_that_it_is_given(make, call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model, inputs, state = make()

    def everything():
        return {"inputs": bits(inputs), "model": state(), "generators": generators()}

    before = everything()
    call(model, inputs)
    after = everything()
    assert [name for name in before if before[name] != after[name]] == []
    assert {path.stem for path in tmp_path.iterdir()} <= {"out"}


@pytest.mark.parametrize("make", [function, scripted, module, closure])
def test_a_plain_call_does_change_these_models(make):
    model, inputs, state = make()
    before = bits(inputs), state()
    model(*inputs)
    assert bits(inputs) != before[0] and state() != before[1]
