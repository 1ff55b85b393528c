"""torch.compile's graphs, breaks and passes."""

import inspect
import json

import numpy as np
import pytest

import jitscope as jit
from support import torch_models
from support.torch_models import nn, torch
from support.views import act

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")
aten = torch.ops.aten


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm, self.last = nn.Sequential(nn.Linear(4, 8), nn.GELU()), nn.BatchNorm1d(8), nn.Linear(8, 2)

    def forward(self, x, bias):
        hidden = bias + self.norm(self.first(x))
        print("halfway")
        return self.last(hidden).softmax(-1)


@pytest.fixture(autouse=True)
def _no_compiler(request):
    from torch._inductor import config

    with config.patch({} if "kernel" in request.node.name else {"cpp.cxx": ("/no/such/compiler",)}):
        yield


def examples(rows=5):
    torch.manual_seed(0)
    return torch.randn(rows, 4), torch.randn(rows, 8)


def passes(graph):
    return list(dict.fromkeys(rewrite.pass_name for rewrite in graph.history.rewrites))


@pytest.mark.parametrize("dynamic", [False, True])
def test_graphs_and_breaks_in_order(dynamic):
    model = Net().eval()
    found = jit.torch_compile(model, examples(), dynamic=dynamic)
    first, cut, second = found.sequence
    assert found.graphs == [first, second] and found.breaks == [cut]
    assert "print" in cut.reason and cut.source.text == 'print("halfway")' and cut.source.file == __file__
    assert passes(first)[0] == "AOTAutograd" and "aten::gelu" in [node.op for node in first.history.at(0).nodes()]
    assert [value.name for value in first.inputs] == ["x", "bias"]
    np.testing.assert_array_equal(second.node("last.weight").attrs["value"], model.last.weight.detach())
    erf = next(node for node in first.nodes() if node.op == "aten::erf")
    assert erf.scope == "first/1" and "self.first(x)" in erf.source.text
    other = examples(7 if dynamic else 5)
    result = jit.SimpleExecutor(second)(jit.SimpleExecutor(first)(*other))
    np.testing.assert_allclose(result, model(*other).detach(), atol=1e-6)
    assert jit.check_rewrites(found).ok and jit.check_rewrites(first, examples()).ok


def test_backward_gives_torchs_gradients_and_leaves_the_model_alone():
    model, state = Net(), torch.random.get_rng_state()
    inputs = tuple(torch.ones(5, size).cumsum(0) for size in (4, 8))
    found = jit.torch_compile(model, inputs, backward=True)
    assert [graph.name for graph in found.graphs] == ["graph_0", "graph_1", "graph_0_backward", "graph_1_backward"]
    assert not model.norm.running_mean.any() and model.last.weight.grad is None
    assert torch.equal(state, torch.random.get_rng_state())
    last, given = found.graphs[-1], found.graphs[-1].history.inputs
    model.last(torch.tensor(given["hidden"])).softmax(-1).backward(torch.tensor(given["tangents_1"]))
    np.testing.assert_allclose(jit.SimpleExecutor(last)(**given)[0], model.last.weight.grad, atol=1e-5)
    assert {node.scope for node in last.nodes() if node.op == "aten::mm"} == {"last"}
    assert jit.check_rewrites(found).ok


def swap(old, new, which=0):
    def custom(graph):
        for node in graph.find_nodes(op="call_function", target=old)[which:][:1]:
            node.target = new

    return custom


def test_a_wrong_custom_pass_in_bert_is_named_with_its_module_and_line():
    model, inputs = torch_models.build("bert")
    model.model.encoder.layer[0].register_forward_hook(lambda *_: print("between the layers"))
    model.model.encoder.layer[1].intermediate.dense.weight.data *= 50
    options = {"post_grad_custom_post_pass": swap(aten.erf.default, aten.tanh.default)}
    found = jit.torch_compile(model, inputs, options=options)
    assert found.breaks and len(found.graphs) > 1
    finding = jit.check_rewrites(found)
    assert finding.rewrite.pass_name == "post_grad_custom_post_pass" and finding.node.op == "aten::tanh"
    assert "layer.0/intermediate" in finding.node.scope and finding.node.source.file.endswith("activations.py")
    assert finding.modules[1] in str(finding) and finding.modules[1].endswith("intermediate_act_fn")
    assert f"line {finding.node.source.line}" in str(finding)


def test_a_joint_pass_that_spoils_only_the_gradients():
    options = {"joint_custom_post_pass": swap(aten.cos.default, aten.tanh.default)}
    found = jit.torch_compile(lambda x: x.sin() * 2, (torch.randn(6),), backward=True, options=options)
    assert all(jit.check_rewrites(graph).ok for graph in found.graphs)
    assert str(jit.check_rewrites(found)).startswith("In graph_0_joint, joint_custom_post_pass changes the results")


def test_a_pass_that_raises_ends_the_history_and_all_is_put_back():
    from torch._dynamo import convert_frame, pgo
    from torch._inductor import config

    def state():
        return convert_frame._compile, config.get_config_copy(), pgo._CODE_STATE

    def function(x):
        return torch.softmax(x, 0)

    before = state()
    with pytest.warns(UserWarning, match="post_grad_custom_pre_pass failed"):
        found = jit.torch_compile(function, (torch.ones(3),), options={"post_grad_custom_pre_pass": lambda _: 1 / 0})
    history = found.graphs[0].history
    assert "ZeroDivisionError" in history.failure[1] and passes(found.graphs[0]) == ["AOTAutograd"]
    assert not jit.check_rewrites(found).ok and state() == before
    assert not torch._C._dynamo.eval_frame._get_total_cache_entry_count(function.__code__)


def test_the_users_compiled_function_is_not_compiled_again():
    def function(x):
        return x + 1

    seen = []
    compiled = torch.compile(function, backend=lambda module, _: seen.append(module) or module)
    compiled(torch.ones(3))
    for size in range(4, 14):
        assert jit.torch_compile(compiled, (torch.ones(size),)).graphs[0].inputs[0].shape == (size,)
    compiled(torch.ones(3))
    assert len(seen) == 1


def test_passes_that_draw_other_random_numbers_are_not_blamed():
    model = nn.Sequential(nn.Linear(4, 4), nn.Dropout(), nn.Sigmoid())
    finding = jit.check_rewrites(jit.torch_compile(model, examples()[:1]))
    assert finding.verdict == "unknown" and finding.unchecked and "could not be checked" in str(finding)
    options = {"post_grad_custom_post_pass": swap(aten.sigmoid.default, aten.tanh.default)}
    finding = jit.check_rewrites(jit.torch_compile(model, examples()[:1], options=options))
    assert finding.rewrite.pass_name == "post_grad_custom_post_pass"


def test_freezing_keeps_the_names_and_raises_no_alarm():
    model = nn.Sequential(nn.Linear(4, 4), nn.ReLU()).eval()
    with torch._inductor.config.patch(freezing=True):
        (graph,) = jit.torch_compile(model, examples()[:1]).graphs
    assert "freezing" in passes(graph) and graph.history.at(0).node("0.weight")
    assert jit.check_rewrites(graph).verdict != "differ"  # MKL's packed products cannot be run


@pytest.mark.parametrize("name", ["gpt2", "unet"])
def test_a_sound_run_raises_no_alarm(name):
    finding = jit.check_rewrites(jit.torch_compile(*torch_models.build(name)))
    assert finding.ok and not finding.unchecked


def test_each_node_shows_its_kernel():
    (graph,) = jit.torch_compile(Net().first, examples()[:1], code=True).graphs
    kernels = graph.history.kernels
    assert "erf" in kernels["erf"].code and "extern_kernels.addmm(" in kernels["addmm"].code
    view = jit.show(graph)
    view.selection = ["erf"]
    assert kernels["erf"].name in json.dumps(view._right)


def test_a_break_in_a_called_function_counts_once():
    def inner(x):
        x = x.cos()
        print("inside")
        return x.exp()

    found = jit.torch_compile(lambda x: inner(inner(x.sin()).tanh()) + 1, (torch.ones(3),))
    (only,) = found.breaks
    assert only.source.text == 'print("inside")' and "1 graph break>" in repr(found)
    at = found.sequence.index(only)
    assert "cos" in str(found.sequence[at - 1]) and "exp" in str(found.sequence[at + 1])


def test_the_view_goes_from_graph_to_graph(tmp_path):
    view = jit.show(found := jit.torch_compile(Net().eval(), examples()))
    line = inspect.getsourcelines(Net.forward)[1] + 2
    assert "2 graphs and 1 graph break" in repr(view) and f"line {line}" in json.dumps(view._top)
    act(view, "choose", at=1)
    assert "Dynamo says" in json.dumps(view._right)
    act(view, "choose", at=2)
    act(view, "check")
    assert view.history is found.graphs[1].history and view.finding.ok
    assert jit.export(found, tmp_path / "compiled.html").stat().st_size
    assert "no graph" in repr(jit.show(jit.torch_compile(nn.LSTM(4, 2), examples()[:1])))


@pytest.mark.parametrize(
    ("options", "words"),
    [({"backend": "eager"}, "inductor"), ({"speed": 1}, "speed"), ({"fullgraph": True}, "fails under torch.compile")],
)
def test_wrong_arguments(options, words):
    with pytest.raises(jit.Error, match=words):
        jit.torch_compile(Net(), examples(), **options)


def test_a_version_without_a_hook(monkeypatch):
    monkeypatch.delattr("torch._inductor.compile_fx._recursive_post_grad_passes")
    with pytest.raises(jit.Error, match="_recursive_post_grad_passes, and this version has none"):
        jit.torch_compile(torch.sin, (torch.ones(2),))


def test_a_pass_of_patterns_is_called_by_what_it_did():
    (graph,) = jit.torch_compile(lambda x: x + torch.full((3,), 2.0).cumsum(0), (torch.ones(3),)).graphs
    assert "pointless_cumsum_replacement" in passes(graph) and not any("pass_pattern" in x for x in passes(graph))
