"""TorchScript: control flow, forks, state, and files."""

import io
import math

import numpy as np
import pytest

import jitscope as jit
from jitscope.importers.support import op_support
from support.asserts import assert_close, assert_same, debugged
from support.torch_models import as_numpy, nn, torch

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
X = np.linspace(-1, 2, 12, dtype=np.float32).reshape(4, 3)


def saved(script):
    file = io.BytesIO()
    torch.jit.save(script, file)
    return file.getvalue()


def ops(graph):
    return [node.op for node in graph.nodes()]


def tensors(*arrays):
    return [torch.tensor(each) if isinstance(each, np.ndarray) else each for each in arrays]


def runners(graph):
    optimized = jit.optimize(graph)
    return jit.SimpleExecutor(graph), jit.SimpleExecutor(optimized), jit.StaticExecutor(optimized), debugged(graph)


class TwoForks(nn.Module):
    def __init__(self):
        super().__init__()
        self.left, self.right = nn.Linear(3, 3), nn.Sequential(nn.BatchNorm1d(3), nn.ReLU())
        self.register_buffer("shift", torch.full((3,), 0.5))

    def shifted(self, x, times: int = 1):
        return self.left(x) + self.shift * times, x

    def forward(self, x):
        first = torch.jit.fork(self.shifted, x, times=3)
        second = torch.jit.fork(self.right, x)
        return torch.jit.wait(first)[0] + second.wait()


def test_two_forks_saved_and_loaded_step_in_the_debugger(tmp_path):
    module = torch.jit.script(TwoForks().eval())
    module.save(tmp_path / "forks.pt")
    graph = jit.load(tmp_path / "forks.pt", trust=True)
    assert graph.meta["format"] == "torchscript" and [value.name for value in graph.inputs] == ["x"]
    assert (ops(graph).count("fork"), ops(graph).count("wait"), ops(graph).count("capture")) == (2, 2, 0)
    assert graph.node("left.weight").parent.op == "fork"
    assert {node.scope for node in graph.nodes() if node.op == "aten::batch_norm"} == {"right/0"}

    debugger, seen = jit.debug(graph, (X,)), []
    while not debugger.done:
        debugger.step()
        seen.append(tuple(future.state for future in debugger.futures))
    assert any(len(states) == 2 and "done" not in states for states in seen) and seen[-1] == ("done", "done")
    assert_close(debugger.result, as_numpy(module(torch.tensor(X))))

    graph.save(tmp_path / "forks.jitscope")
    assert_same(jit.SimpleExecutor(jit.load(tmp_path / "forks.jitscope"))(X), debugger.result)


def halved(x, times: int):
    for _ in range(times):
        x = x / 2
    return x


def branches(x, bias: torch.Tensor | None = None, limit: float = 2.0):
    if bias is not None:
        x = x + bias
    steps = 0
    while bool(x.abs().max() < limit * 10):
        x = x * 3
        steps += 1
        if steps % 4 == 3:
            break
    return halved(x, steps // 2) / math.sqrt(x.size(-1)), steps


def containers(x):
    rows: list[torch.Tensor] = []
    for index in range(1, len(x), 2):
        rows.append(x[index] * index)
    named = {"rows": torch.stack(rows)}
    named["first"] = rows.pop(0)
    count, width = x.shape
    shape = x.shape[:-1] + [1, width]  # noqa: RUF005
    order = [3, count, 1]
    order.sort()
    small = torch.tensor(order).to(x.device, x.dtype)
    return named["rows"], named["first"], x.view(shape), small, -count // 3, x.dtype == torch.float32


def futures_in_a_loop(x):
    futures = [torch.jit.fork(halved, x, times) for times in range(3)]
    return torch.cat([torch.jit.wait(future) for future in futures])


def writes_through_views(x):
    y = x.clone()
    y[0] = 5
    y.t()[1].mul_(-1)
    y[1, 2] += 1
    y.view(-1)[7:9].zero_()
    y.diagonal().add_(10)
    y[y > 12] = 0
    total = y.sum()
    total.add_(1)
    x.split(2)[1].neg_()
    y.unsqueeze_(0)
    with torch.no_grad():
        z = y * total
    return y, z


@pytest.mark.parametrize("source", [lambda script: script, saved], ids=["live", "saved"])
@pytest.mark.parametrize(
    ("function", "args"),
    [
        (branches, (None, 2.0)),
        (branches, (X[0], 0.1)),
        (containers, ()),
        (futures_in_a_loop, ()),
        (writes_through_views, ()),
    ],
)
def test_function_equals_torch(function, args, source):
    script, given = torch.jit.script(function), torch.tensor(X)
    want = as_numpy(script(given, *tensors(*args)))
    graph = jit.load(source(script), trust=True)
    assert not op_support(graph).delegated
    for run in runners(graph)[:3]:
        x = X.copy()
        got = run(x, *args)
        for a, b in zip(got, want, strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-6, strict=True) if isinstance(b, np.ndarray) else assert_same(a, b)
        assert_same(x, as_numpy(given))


def test_names_defaults_and_sources():
    graph = jit.load(torch.jit.script(branches))
    assert [value.name for value in graph.inputs] == ["x", "bias", "limit"]
    assert graph.defaults == {"bias": None, "limit": 2.0}
    assert {"if", "loop"} <= set(ops(graph))
    add = next(node for node in graph.nodes() if node.op == "aten::add")
    assert add.attrs == {"overload": "Tensor"} and add.name.startswith("x.")
    assert (add.source.file, add.source.text) == (__file__, "x = x + bias")


class Remembers(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("total", torch.zeros(3))
        self.norm, self.scale = nn.BatchNorm1d(3), nn.Parameter(torch.ones(3))
        self.calls, self.last, self.sizes = 0, torch.zeros(3), [1]

    def forward(self, x):
        self.total += x.sum(0)
        self.calls += 1
        self.sizes.append(len(x))
        before, self.last = self.last, x[0] * self.calls
        return self.norm(x) * self.scale + self.total + before + sum(self.sizes), self.norm.running_var.clone()


def test_state_lives_in_captures_of_our_own():
    module = torch.jit.script(Remembers().train())
    graph = jit.load(module)
    captured = {node.name for node in graph.nodes() if node.op == "capture"}
    assert captured == {
        "total",
        "state",
        "sizes",
        *(f"norm.{x}" for x in ("running_mean", "running_var", "num_batches_tracked")),
    }
    assert graph.node("scale").op == "constant"
    run = jit.StaticExecutor(jit.optimize(graph))
    got = [run(X * turn) for turn in (1, 2, 3)]
    assert module.calls == 0 and not module.total.any()
    eager = Remembers().train()
    assert_close(got, [as_numpy(eager(torch.tensor(X * turn))) for turn in (1, 2, 3)])


def test_weights_do_not_follow_the_live_module():
    module = torch.jit.script(nn.Linear(3, 2))
    run, want = jit.SimpleExecutor(jit.load(module)), as_numpy(module(torch.tensor(X)))
    module.weight.data.zero_()
    assert_close(run(X), want)


def fails(x):
    if x.dim() != 1:
        raise ValueError(f"rank {x.dim()} is no vector")
    print("sum", int(x.sum()))
    return x


def test_raise_and_print(capsys):
    run = jit.SimpleExecutor(jit.optimize(jit.load(torch.jit.script(fails))))
    run(np.array([1.0, 2.0]))
    assert capsys.readouterr().out == "sum 3\n"
    with pytest.raises(jit.ExecutionError, match="rank 2 is no vector") as caught:
        run(X)
    assert isinstance(caught.value.__cause__, ValueError) and "raise ValueError" in caught.value.node.source.text


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(8, 4, proj_size=2)

    def forward(self, x):
        return self.lstm(x)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("make", "shape"),
    [
        (lambda: nn.TransformerEncoderLayer(8, 2, 16), (3, 2, 8)),
        (Recurrent, (3, 2, 8)),
        (lambda: nn.Sequential(nn.Conv2d(2, 4, 3), nn.BatchNorm2d(4), nn.Upsample(scale_factor=2.0)), (1, 2, 5, 5)),
        (lambda: nn.Sequential(nn.AdaptiveAvgPool2d(2), nn.Flatten(), nn.LayerNorm(8), nn.Softmax(1)), (1, 2, 5, 5)),
    ],
)
def test_scripted_and_frozen_layers(make, shape):
    module, x = torch.jit.script(make().eval()), torch.randn(shape)
    for each in (module, torch.jit.freeze(module)):
        for run in runners(jit.load(each)):
            assert_close(run(as_numpy(x)), as_numpy(module(x)))


def test_traced_fork_and_a_method():
    traced = torch.jit.trace(
        lambda x: torch.jit.wait(torch.jit.fork(torch.neg, x)) * 0.5, torch.ones(2, dtype=torch.int32)
    )
    assert_same(jit.SimpleExecutor(jit.load(traced))(np.array([1, 2, 3], np.int32)), np.float32([-0.5, -1, -1.5]))
    module = torch.jit.script(TwoForks().eval())
    assert_close(jit.SimpleExecutor(jit.load(module.shifted))(X), as_numpy(module.shifted(torch.tensor(X))))


@torch.jit.ignore
def in_python(x: torch.Tensor) -> torch.Tensor:
    return x


def calls_python(x):
    return in_python(x) + 1


def test_python_call_is_opaque():
    graph = jit.load(torch.jit.script(calls_python))
    assert op_support(graph).opaque == {"prim::PythonOp": 1}
    with pytest.raises(jit.ExecutionError, match="nothing here can run prim::PythonOp"):
        jit.SimpleExecutor(graph)(X)


def test_what_torch_prints_today_is_read():
    module = torch.jit.script(TwoForks().eval())
    assert ops(jit.load(str(module.graph))).count("fork") == 2
    for script in (*map(torch.jit.script, (branches, containers, writes_through_views, calls_python, Remembers())),):
        text = str(script.inlined_graph)
        assert sum(op.startswith("aten::") for op in ops(jit.load(text))) == text.count("= aten::")
    traced = jit.load(str(torch.jit.trace(nn.Sequential(nn.Linear(3, 2)), torch.ones(4, 3)).inlined_graph))
    assert str(traced.outputs[0].type) == "f32[4,2]" and traced.outputs[0].node.scope == "0"


def test_damaged_file():
    content = saved(torch.jit.script(nn.Linear(3, 2)))
    with pytest.raises(jit.Error, match="cut off"):
        jit.load(content[:-100], trust=True)
    with pytest.raises(jit.Error, match=r"TorchScript module, and torch .* cannot read it"):
        jit.load(content.replace(b"/data.pkl", b"/data.pkx"), trust=True)
