"""A compiled module or function as a side of a check."""

import copy
import json

import pytest

import jitscope as jit
from support.miscompiles import aten, lowered_as, needs_compiler, uncached
from support.torch_models import nn, torch

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
X = torch.randn(2, 8, generator=torch.Generator().manual_seed(0))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.first, self.act, self.gate, self.last = nn.Linear(8, 8), nn.Tanh(), nn.ReLU(), nn.Linear(8, 4)

    def forward(self, x):
        return self.last(self.gate(self.act(self.first(x)) + x))


@pytest.fixture(autouse=True)
def _fresh_dynamo():
    torch.compiler.reset()
    yield
    torch.compiler.reset()


def true_error(a, b):
    with torch.no_grad():
        return float((a(X) - b(X)).norm() / a(X).norm())


def entries(function):
    found = torch._dynamo.eval_frame._debug_get_cache_entry_list(function.__code__)
    return [each for each in found if "Deleted" not in type(each.guard_manager).__name__]


def swapping(graph, inputs):
    """A backend that computes a sigmoid for tanh."""
    for node in graph.graph.find_nodes(op="call_function", target=torch.tanh):
        node.target = torch.sigmoid
    graph.recompile()
    return graph


@needs_compiler
def test_a_wrong_kernel_is_placed_inside_its_fusion_with_a_setting_that_avoids_it():
    model = Net()
    with lowered_as(aten.tanh.default, aten.sigmoid.default):
        compiled = torch.compile(model)
        error = true_error(model, compiled)
        finding = jit.compare(model, compiled, (X,))
        assert true_error(model, compiled) == error == pytest.approx(finding.error, rel=1e-4) and error > 0.1
        assert jit.compare(compiled, model, (X,)).modules == ("act", "act")
    assert finding.modules == ("act", "act") and finding.is_narrowed and finding.executors[1] == "torch.compile"
    assert [node.op for node in finding.after] == ["aten::tanh"] and "self.act(" in finding.node.source.text
    assert finding.cause.kind == "kernel" and finding.cause.is_confirmed
    assert "make_fallback(torch.ops.aten.tanh.default)" in str(finding)
    kernel = finding.cause.generated
    assert "add_relu_tanh" in kernel.name and kernel.name in str(finding) and "exp" in kernel.code
    assert aten.tanh.default not in torch._inductor.lowering.fallbacks
    assert jit.compare(model, torch.compile(model), (X,), edge_values=False).verdict == "differ"  # Dynamo still has it
    torch.compiler.reset()
    sound = jit.compare(model, torch.compile(model), (X,))
    assert sound.ok and sound.matched[0] >= 3
    assert kernel.name in json.dumps(jit.show(finding)._right)


@needs_compiler
def test_code_that_was_compiled_earlier_is_what_runs():
    model = Net()
    with lowered_as(aten.tanh.default, aten.sigmoid.default):
        error = true_error(model, compiled := torch.compile(model))
    finding = jit.compare(model, compiled, (X,))
    assert finding.error == pytest.approx(error, rel=1e-4) and "compiled earlier" in str(finding)


@needs_compiler
def test_the_kernels_are_the_last_stage_of_a_compilation():
    with lowered_as(aten.tanh.default, aten.sigmoid.default):
        assert "kernels were not checked" in jit.check_rewrites(jit.torch_compile(Net(), (X,))).headline
        finding = jit.check_rewrites(jit.torch_compile(Net(), (X,), code=True))
    assert finding.kind == "check_rewrites" and finding.modules == ("act", "act") and finding.cause.kind == "kernel"
    assert "So do the kernels" in jit.check_rewrites(jit.torch_compile(Net(), (X,), code=True)).headline


@needs_compiler
def test_a_nan_that_only_a_kernel_makes():
    model = Net()
    with lowered_as(aten.tanh.default, aten.sqrt.default):
        finding = jit.first_nonfinite(torch.compile(model), (X,))
    assert jit.first_nonfinite(model, (X,)).ok and (finding.node.op, finding.node.scope) == ("aten::tanh", "act")


@needs_compiler
def test_a_wrong_pass_is_told_from_a_wrong_kernel():
    def wrong(graph):
        for node in graph.find_nodes(op="call_function", target=aten.tanh.default):
            node.target = aten.sigmoid.default

    model = Net()
    with uncached():
        compiled = torch.compile(model, options={"post_grad_custom_post_pass": wrong})
        finding = jit.compare(model, compiled, (X,))
    assert finding.modules == ("act", "act") and "post-grad passes makes the difference" in str(finding)


@needs_compiler
def test_a_miscompiled_backward():
    model = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 4))
    with lowered_as(aten.sub.Tensor, aten.add.Tensor):  # only tanh's backward subtracts
        assert jit.compare(model, torch.compile(model), (X,), edge_values=False).ok
        finding = jit.compare(model, torch.compile(model), (X,), backward=True)
    assert finding.modules == ("1", "1") and "backward of tanh" in str(finding) and "aten.sub" in str(finding)


@pytest.mark.parametrize("how", ["module", "in place", "part", "function", "fullgraph"])
def test_any_backend_is_run_wherever_it_is_called(how):
    model = Net()
    other = copy.deepcopy(model)
    if how == "in place":
        other.compile(backend=swapping)
    elif how == "part":
        other.act = torch.compile(other.act, backend=swapping)
    elif how == "function":
        other = torch.compile(lambda x: model(x), backend=swapping)
    else:
        other = torch.compile(other, backend=swapping, fullgraph=how == "fullgraph")
    finding = jit.compare(model, other, (X,))
    assert finding.modules == ("act", "act") and "its backend makes the difference" in str(finding), str(finding)
    assert finding.error == pytest.approx(true_error(model, other), rel=1e-4)


def test_a_backend_that_computes_outside_torch():
    def outside(graph, inputs):
        def run(*args):
            with torch.utils._python_dispatch._disable_current_modes():
                return [each * 1.5 for each in graph(*args)]

        return run

    model = Net()
    finding = jit.compare(model, torch.compile(model, backend=outside), (X,))
    assert finding.verdict == "differ" and finding.error == pytest.approx(0.5, rel=1e-4)


def test_dynamo_is_left_as_it_was():
    compiles = []

    def counting(graph, inputs):
        compiles.append([each for each in inputs if isinstance(each, torch.SymInt)])
        return graph

    compiled = torch.compile(model := Net(), backend=counting)
    assert jit.compare(model, compiled, (X,)).ok and not entries(Net.forward)
    compiled(X)
    assert len(entries(Net.forward)) == 1
    assert jit.compare(model, compiled, (X,), batches=[(torch.ones(rows, 8),) for rows in (1, 3, 5)]).ok
    assert len(entries(Net.forward)) == 1
    compiles.clear()
    compiled(X)
    assert not compiles
    with torch.no_grad():
        compiled(X)
    assert compiles == [[]], "it compiles, and remembers no other size"


def test_a_model_that_does_not_compile_is_an_error():
    def refusing(graph, inputs):
        raise ValueError("no such kernel")

    with pytest.raises(jit.Error, match=r"(?s)Net fails under torch.compile.*no such kernel"):
        jit.compare(Net(), torch.compile(Net(), backend=refusing), (X,))


def test_graph_breaks_and_writes_to_buffers():
    class Counting(nn.Module):
        def __init__(self):
            super().__init__()
            self.nets = nn.ModuleList([Net(), Net()])
            self.register_buffer("calls", torch.zeros(()))

        def forward(self, x):
            self.calls += 1
            y = self.nets[0](x) * self.calls
            return self.nets[1](torch.cat([y, y], 1) * (1 if y.sum().item() > 0 else -1))

    model = Counting()
    assert jit.compare(model, torch.compile(model, backend="aot_eager"), (X,), edge_values=False).ok
    finding = jit.compare(model, torch.compile(model, backend=swapping), (X,))
    assert finding.modules == ("nets.0.act", "nets.0.act") and model.calls == 0


@needs_compiler
def test_inductors_own_random_numbers_are_no_miscompile():
    model = nn.Sequential(nn.Linear(8, 16), nn.Dropout(), nn.Linear(16, 4))
    finding = jit.compare(model, torch.compile(model), (X,))
    assert finding.cause.kind == "randomness" and finding.modules[0] == "1" and "fallback_random" in str(finding)
    assert jit.compare(model, torch.compile(model, options={"fallback_random": True}), (X,), edge_values=False).ok


def bins(x, width):
    return (x // width) * 2


def ticks(x):
    nanoseconds = torch.arange(11) * 1_000_000_000
    return x + nanoseconds / 1e9


def steps(x):
    counts = torch.full((11,), 0.7).cumsum(0, dtype=torch.int64)
    return x + counts


def phase(time, period):
    wrapped = time.abs() % period
    return wrapped + 1


def contrast(image):
    darkest = image.amin()
    return image - darkest


@needs_compiler
@pytest.mark.parametrize(
    ("function", "inputs", "line"),
    [
        (bins, (torch.tensor([0.33, 1.0, 2.0, 0.75]), torch.full((4,), 0.1)), "x // width"),
        (ticks, (torch.zeros(11),), "torch.arange(11) *"),  # the product is taken in 32 bits
        (steps, (torch.ones(11),), "cumsum"),  # a pattern rewrite drops the dtype
        (phase, (torch.full((32,), 2.0**31), torch.full((32,), 3.0)), "% period"),  # vectorized, it divides first
        (contrast, (torch.arange(5, 23, dtype=torch.uint8),), "amin"),  # the unused lanes of a vector count as 0
    ],
)
def test_real_miscompiles(function, inputs, line):
    compiled = torch.compile(function)
    with torch.no_grad():
        is_right = torch.allclose(function(*inputs), compiled(*inputs))
    finding = jit.compare(function, compiled, inputs, edge_values=False)
    assert finding.ok == is_right
    assert is_right or (line in finding.node.source.text and finding.cause.is_confirmed and finding.cause.generated)
