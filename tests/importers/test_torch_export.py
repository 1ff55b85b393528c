"""torch.export programs, fx graphs and plain modules."""

import io
import subprocess
import sys
from types import SimpleNamespace

import numpy as np
import pytest

import jitscope as jit
from jitscope.importers.support import op_support
from support.asserts import assert_close, assert_same
from support.torch_models import as_numpy, nn, torch

X = np.linspace(-1, 2, 12, dtype=np.float32).reshape(4, 3)


def ops(graph):
    return [node.op for node in graph.nodes()]


class Lambda(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def exported(function, x=X):
    return torch.export.export(Lambda(function), (torch.tensor(x),))


def through_a_file(program):
    file = io.BytesIO()
    torch.export.save(program, file)
    return file.getvalue()


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = nn.Linear(3, 3)
        self.register_buffer("calls", torch.zeros(1))

    def forward(self, x, extra, times=3, *, doubled):
        self.calls += 1
        doubled.mul_(2)
        with torch.no_grad():
            x = x + extra["shift"] * times
        z = torch.cond(x.sum() > 0, lambda x: self.layer(x), lambda x: x.cos(), (x,))
        return {"flat": z.reshape(x.shape[0] * 3) * self.calls, "parts": (z.max(1)[1], z.split(1, 1)[2], z[z > 0.3])}


@pytest.mark.slow
@pytest.mark.parametrize(
    "prepare",
    [
        lambda program: program,
        lambda program: through_a_file(program.run_decompositions()),
        lambda program: program.module(),
    ],
    ids=["live", "decomposed file", "unlifted module"],
)
def test_cond_dynamic_shapes_buffers_and_input_mutation(prepare):
    module, shift = Everything(), torch.tensor([0.1, 0.2, 0.3])
    shapes = {"x": {0: torch.export.Dim("batch")}, "extra": {"shift": None}, "times": None, "doubled": None}
    args = torch.tensor(X), {"shift": shift}, 3
    graph = jit.load(prepare(torch.export.export(module, args, {"doubled": torch.ones(2)}, dynamic_shapes=shapes)))
    assert [value.name for value in graph.inputs] == ["x", "extra_shift", "times", "doubled"]
    assert (graph.node("calls").op, graph.node("layer.weight").op, graph.node("cond").op) == (
        "capture",
        "constant",
        "if",
    )
    assert not op_support(graph).delegated

    runs, ours = (jit.SimpleExecutor(graph), jit.StaticExecutor(jit.optimize(graph))), np.ones(2, np.float32)
    for turn, x in enumerate((X, -X[:3], X[1:], -X)):
        got = runs[turn % 2](x, as_numpy(shift), doubled=ours)
        assert module.calls == turn
        want = as_numpy(module(torch.tensor(x), {"shift": shift}, doubled=torch.ones(2)))
        for a, b in zip(got, (want["flat"], *want["parts"]), strict=True):
            np.testing.assert_allclose(a, b, atol=1e-5, strict=True)
    assert ours.tolist() == [16, 16]
    with pytest.raises(jit.Error, match="times=3"):
        runs[0](X, as_numpy(shift), 4, ours)
    with pytest.raises(jit.Error, match=r"must be f32\[s\d+,3\], and is f64\[4,3\]"):
        runs[0](X.astype(float), as_numpy(shift), 3, ours)


def test_node_form():
    graph = jit.load(exported(lambda x: torch.add(x, x, alpha=2).sum(1).to("cpu", torch.float64)))
    assert graph.meta["format"] == "torch.export"
    assert list(map(repr, graph.nodes())) == [
        '%add: f32[4,3] = aten::add[overload="Tensor", alpha=2](%x, %x)',
        '%sum_1: f32[4] = aten::sum[overload="dim_IntList", dim=(1,)](%add)',
        '%to: f64[4] = aten::to[overload="device", dtype=dtype(f64)](%sum_1)',
    ]
    assert graph.node("add").source.file == __file__


def looped(x):
    from torch._higher_order_ops import map, while_loop

    turns, grown = while_loop(lambda n, y: y.sum() < 100, lambda n, y: (n + 1, y * 2), (torch.tensor(0), x))
    return turns, map(lambda row: row.cumsum(0), grown)


def autocast(x):
    with torch.autocast("cpu", torch.bfloat16):
        return (x @ x.T).float()


@pytest.mark.parametrize("function", [looped, autocast])
def test_ops_that_take_graphs(function):
    graph = jit.load(exported(function))
    assert not op_support(graph).opaque
    for each in (graph, jit.optimize(graph)):
        assert_close(jit.SimpleExecutor(each)(X), as_numpy(function(torch.tensor(X))))


def long_tail(x):
    y = x.clone()
    y.unfold(1, 2, 2).erfinv_()  # a view and a write, both by torch
    values, indices = torch.cummax(y.nan_to_num(0, 1, -1), 0)
    return values, indices, torch.linalg.inv(x[:3] + 3 * torch.eye(3)), torch.lgamma(x.bfloat16() + 2).float()


def test_long_tail_is_delegated_and_keeps_views():
    graph = jit.load(exported(long_tail))
    assert {"aten::unfold", "aten::erfinv_", "aten::cummax", "aten::lgamma"} <= op_support(graph).delegated.keys()
    for run in (jit.SimpleExecutor(graph), jit.StaticExecutor(jit.optimize(graph))):
        assert_close(run(X), as_numpy(long_tail(torch.tensor(X))))


def test_custom_op_is_delegated_and_may_be_given_a_meaning():
    @torch.library.custom_op("jitscope_tests::scale", mutates_args=())
    def scale(x: torch.Tensor, by: float) -> torch.Tensor:
        return x * by

    scale.register_fake(lambda x, by: torch.empty_like(x))
    graph = jit.load(exported(lambda x: scale(x, 2.0)))
    assert op_support(graph).delegated == {"jitscope_tests::scale": 1}
    assert_same(jit.SimpleExecutor(graph)(X), X * 2)
    with jit.register_decomposition("jitscope_tests::scale", lambda x, by: x + by):
        assert_same(jit.SimpleExecutor(graph)(X), X + 2)


@pytest.mark.parametrize("decomposed", [False, True])
def test_training_mode_tracks_statistics_and_drops_by_seed(decomposed):
    module = nn.Sequential(nn.BatchNorm1d(3), nn.Dropout(0.5)).train()
    program = torch.export.export(module, (torch.tensor(X),))
    graph = jit.load(program.run_decompositions() if decomposed else program)
    got = jit.SimpleExecutor(graph, seed=1)(X)
    normal = as_numpy(module[0](torch.tensor(X)))
    assert 0 < (got == 0).sum() < X.size
    assert_close(got, np.where(got == 0, 0, 2 * normal))
    assert_close(graph.node("0.running_var").attrs["value"], as_numpy(module[0].running_var))
    assert_same(jit.StaticExecutor(jit.optimize(graph), seed=1)(X), got)


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.block = nn.Sequential(nn.Linear(3, 3), nn.ReLU())
        self.tied = nn.Linear(3, 3)
        self.tied.weight = self.block[0].weight

    def forward(self, x):
        return torch.tanh(self.tied(self.block(x)) + x).view(x.size(0), -1, 1)


@pytest.mark.parametrize(
    "load",
    [
        lambda net: jit.load(net, (X,)),
        lambda net: jit.load(net, {"x": torch.tensor(X)}),
        lambda net: jit.load(torch.fx.symbolic_trace(net)),
        lambda net: jit.load(torch.fx.symbolic_trace(net), X),
        lambda net: jit.load(torch.fx.experimental.proxy_tensor.make_fx(net)(torch.tensor(X))),
    ],
    ids=["module", "by name", "symbolic trace", "symbolic trace with inputs", "make_fx"],
)
def test_modules_and_fx_graphs(load):
    net = Net()
    graph = load(net)
    weights = [node for node in graph.nodes() if node.op == "constant" and node.output.shape == (3, 3)]
    assert len(graph.inputs) == len(weights) == 1 and "aten::tanh" in ops(graph)
    assert_close(jit.SimpleExecutor(graph)(X), as_numpy(net(torch.tensor(X))))


def unscriptable(x):
    return {x}.pop()


torch.fx.wrap("unscriptable")


def test_fx_graph_that_cannot_be_scripted_still_opens():
    with pytest.warns(UserWarning, match="drawn but not run"):
        graph = jit.load(torch.fx.symbolic_trace(nn.Sequential(Lambda(lambda x: unscriptable(x) + 1), nn.ReLU())))
    assert ops(graph) == ["fx::unscriptable", "constant", "add", "fx::module"]


def test_module_that_cannot_be_exported_is_traced_with_a_notice():
    with pytest.warns(UserWarning, match="only the path that these inputs took"):
        graph = jit.load(Lambda(lambda x: x + 1 if x.sum() > 0 else x - 1), (X,))
    assert_same(jit.SimpleExecutor(graph)(X), X + 1)
    assert_same(jit.SimpleExecutor(graph)(X[1:] * 2), X[1:] * 2 + 1)


@pytest.mark.filterwarnings("ignore:.*was traced")
@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + 1 if x.sum() > 0 else x - 1,
        lambda x: x * len(range(int(x.max()))),
        lambda x: x * len(x[x > 0]) if x.size(1) > 2 else x,
        lambda x: x * float(x.numpy().max()),
        lambda x: (x, x * x.max(0).values.tolist()[2]) if torch.equal(x[-1].abs(), x[-1]) else (x, -x),
    ],
    ids=["branch", "number", "length", "array", "equal"],
)
def test_a_traced_module_fails_on_inputs_that_take_another_path(function):
    graph = jit.load(Lambda(function), (X,))
    for run in (jit.SimpleExecutor(graph), jit.StaticExecutor(jit.optimize(graph))):
        assert_same(run(X), as_numpy(function(torch.tensor(X))))
        with pytest.raises(jit.Error, match="another path"):
            run(-X)


def test_a_write_to_a_channels_last_copy_leaves_the_input_alone():
    x = X.reshape(1, 2, 2, 3).copy()
    graph = jit.load(exported(lambda x: x.contiguous(memory_format=torch.channels_last).relu_(), x))
    assert_same(jit.SimpleExecutor(graph)(x), np.maximum(X.reshape(x.shape), 0))
    assert_same(x.reshape(X.shape), X)


def test_weights_on_the_meta_device_are_absent():
    graph = jit.load(nn.Linear(3, 2, device="meta"), (torch.empty(4, 3, device="meta"),))
    assert str(graph.outputs[0].type) == "f32[4,2]"
    with pytest.raises(jit.Error, match="meta device"):
        jit.SimpleExecutor(graph)(X)


def test_what_is_no_model():
    with pytest.raises(jit.Error, match="example inputs"):
        jit.load(nn.ReLU())
    with pytest.raises(jit.Error, match="Tensor holds no graph"):
        jit.load(torch.ones(2))
    with pytest.raises(jit.Error, match="neither export nor trace Linear"):
        jit.load(nn.Linear(5, 2), (X,))


@pytest.mark.slow
def test_saved_import_runs_without_torch(tmp_path):
    net = Net().bfloat16()
    x = torch.tensor(X).bfloat16()
    jit.load(net, (x,)).save(tmp_path / "net.jitscope")
    (tmp_path / "net.pt2").write_bytes(through_a_file(exported(torch.relu)))
    program = """
import sys; sys.modules["torch"] = None
import jitscope as jit, numpy as np
graph = jit.load("net.jitscope")
x = np.linspace(-1, 2, 12, dtype=np.float32).reshape(4, 3).astype(graph.inputs[0].dtype)
np.save("result.npy", jit.StaticExecutor(jit.optimize(graph))(x).astype(np.float32))
try:
    jit.load("net.pt2")
except jit.Error as error:
    print(error)
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, check=True)
    assert "--extra torch" in done.stdout
    assert_close(np.load(tmp_path / "result.npy"), as_numpy(net(x).float()), 1e-2)


class Counts(nn.Module):
    def __init__(self, branches):
        super().__init__()
        self.branches, self.count, self.calls = branches, torch.zeros(3), 0
        self.notes = SimpleNamespace(seen=[], totals={"sum": torch.zeros(3)})
        self.norm = nn.BatchNorm1d(3)

    def forward(self, x):
        self.count.add_(1)
        self.calls += 1
        self.notes.seen.append("x")
        self.notes.totals["sum"].add_(2)
        self.noise = torch.rand(2).shape
        y = self.norm(x.mul_(2)) + self.count
        return y + 1 if self.branches and x.sum() > 0 else y


@pytest.mark.filterwarnings("ignore:.*was traced")
@pytest.mark.parametrize("branches", [False, True], ids=["exported", "traced"])
def test_loading_leaves_the_module_its_inputs_and_the_generator_alone(branches):
    module, x = Counts(branches), torch.tensor(X)
    names, state = list(vars(module)), torch.get_rng_state()
    graph = jit.load(module, (x,))
    assert (list(vars(module)), module.calls, module.notes.seen, module._forward_hooks) == (names, 0, [], {})
    assert not any(each.any() for each in (module.count, module.notes.totals["sum"], module.norm.running_mean))
    assert torch.equal(x, torch.tensor(X)) and torch.equal(state, torch.get_rng_state())
    run = jit.SimpleExecutor(graph)
    for _ in range(2):
        assert_close(run(X.copy()), as_numpy(module(torch.tensor(X))))
