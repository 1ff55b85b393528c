"""A torch module, run eagerly, against its ONNX export."""

import copy

import numpy as np
import onnx
import pytest

import jitscope as jit
from jitscope.diffing.modules import module_name, module_path
from support import exports
from support.models import onnxruntime
from support.torch_models import nn, torch

onnxruntime()
F = nn.functional
REAL = ("torch", "onnxruntime")


class Block(nn.Module):
    def __init__(self, extra=None):
        super().__init__()
        self.conv, self.norm, self.act = nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4), nn.ReLU(inplace=True)
        self.norm.running_mean.normal_(0, 0.2)
        self.norm.running_var.uniform_(0.2, 0.5)
        self.extra = extra

    def forward(self, x):
        y = self.act(self.norm(self.conv(x)))
        if self.extra is not None:
            y = self.extra(y)
        y += x
        return self.act(y)


def net(extra=None):
    """Six blocks, of which the fourth has the `extra` step."""
    torch.manual_seed(0)
    return nn.Sequential(*(Block(extra if at == 3 else None) for at in range(6))).eval()


IMAGE = (torch.randn(1, 4, 8, 8, generator=torch.Generator().manual_seed(1)),)


def modules(nodes):
    return {module_name(node) for node in nodes}


def write_to_slice(y):
    y = y * 1.5
    y[:, :2] = 0.25
    return y


def scatter(method):
    return lambda y: getattr(y, method)(3, torch.arange(8).flip(0).expand(1, 4, 8, 8), y.sin())


def pool(counts_padding):
    return lambda y: F.avg_pool2d(y, 3, 1, 1, count_include_pad=counts_padding)


def only_when_eager(y):
    return y if torch.compiler.is_exporting() or torch.jit.is_tracing() else y.tanh()


CASES = {
    "padding": (pool(True), pool(False), "avg_pool2d"),
    "lost write": (write_to_slice, lambda y: y * 1.5, "fill_"),
    "scatter": (scatter("scatter_add"), scatter("scatter"), "scatter_add"),
    "eager branch": (only_when_eager, only_when_eager, "tanh"),
}


@pytest.mark.parametrize("dynamo", [False, True])
@pytest.mark.parametrize("case", CASES)
def test_a_fault_is_placed_in_its_block(case, dynamo):
    right, wrong, op = CASES[case]
    exported = exports.export(net(wrong), IMAGE, dynamo)
    for executor in (REAL, *["simple"] * (case != "eager branch" and not dynamo)):
        finding = jit.compare(net(right), exported, IMAGE, executor=executor)
        assert finding.is_narrowed and {name[0] for name in modules(finding.before)} == {"3"}, str(finding)
        assert any(node.op.startswith(f"aten::{op}") for node in finding.before) and len(finding.before) <= 8
        assert "test_torch_eager.py, line" in str(finding) and finding.node in finding.after
        assert not [
            x for x, error in finding.errors.items() if error > 1e-4 and module_name(x)[:1] in "012" and x.scope
        ]


@pytest.mark.parametrize("dynamo", [False, True])
def test_a_sound_export_has_no_mark_and_one_change_for_each_module(dynamo):
    module = net(write_to_slice)
    finding = jit.compare(module, exported := exports.export(module, IMAGE, dynamo), IMAGE, executor=REAL)
    assert finding.ok and max(finding.errors.values()) < 1e-5 and not finding.unchecked
    changes = jit.diff(jit.load(module, IMAGE), exported).changes
    assert 18 <= len(changes) <= 25 and sum(change.title == "conv2d, batch_norm → Conv" for change in changes) == 6
    assert jit.compare(exported, module, IMAGE, edge_values=False).ok


@pytest.mark.parametrize("extra", [lambda y: y / int(y.shape[3]), lambda y: y.reshape(1, 4, -1, int(y.shape[3]))])
def test_a_width_that_tracing_baked_in(extra):
    module, wide = net(extra), (torch.randn(1, 4, 8, 11),)
    exported = exports.export(module, IMAGE, False, input_names=["x"], dynamic_axes={"x": {3: "width"}})
    assert jit.compare(module, exported, IMAGE, executor=REAL, edge_values=False).ok
    for inputs in (wide, IMAGE):
        finding = jit.compare(module, exported, inputs, executor=REAL)
        assert not finding.ok and finding.node.scope == "3" and finding.inputs[0].shape[3] != 8, str(finding)


def scrambled(model):
    names = {}
    for at, node in enumerate(model.graph.node):
        node.name = f"n{at}"
        del node.metadata_props[:]
        names.update((name, f"view_{len(names)}") for name in node.output)
    for each in (*model.graph.initializer, *model.graph.output):
        each.name = names.setdefault(each.name, f"w{len(names)}")
    for node in model.graph.node:
        node.input[:], node.output[:] = ([names.get(x, x) for x in each] for each in (node.input, node.output))
    del model.graph.value_info[:]
    return model


@pytest.mark.parametrize("kind", exports.KINDS)
def test_a_transformer_with_scrambled_names(kind):
    model, faulty, inputs, module = exports.faulty_export("bert", kind, False, 1)
    assert exports.is_placed(finding := jit.compare(model, scrambled(faulty), inputs, executor=REAL), module), str(
        finding
    )


@pytest.mark.parametrize(("name", "dynamo"), [("gpt2", False), ("llama", True), ("vit", False), ("resnet", False)])
def test_a_slice_of_the_benchmark(name, dynamo):
    kind = exports.KINDS[exports.MODELS.index(name) % 4]
    model, faulty, inputs, module = exports.faulty_export(name, kind, dynamo, 0)
    assert exports.is_placed(finding := jit.compare(model, faulty, inputs, executor=REAL), module), str(finding)


@pytest.mark.parametrize("route", ["trace", "pt2"])
@pytest.mark.parametrize("executor", ["simple", "torch"])
@pytest.mark.filterwarnings("ignore")
def test_torchscript_and_exported_programs(route, executor, tmp_path):
    module, path = net(pool(True)), tmp_path / "model.pt2"
    torch.jit.trace(module, IMAGE).save(path) if route == "trace" else torch.export.save(
        torch.export.export(module, IMAGE), path
    )
    graph = jit.load(path, trust=True)
    finding = jit.compare(graph, exports.export(net(pool(False)), IMAGE, False), IMAGE, executor=(executor, "simple"))
    assert [node.op for node in finding.before] == ["aten::avg_pool2d"] and modules(finding.before) == {"3"}


@pytest.mark.parametrize("at", [1, 5])
def test_a_module_that_cannot_be_exported_is_compared_by_its_submodules(at):
    module = net(lambda y: torch.from_numpy(np.tanh(y.numpy())) if y.sum().item() > 0 else y)
    twin = net(torch.tanh)
    assert jit.compare(module, exports.export(twin, IMAGE, False), IMAGE, edge_values=False).ok
    twin[at].conv.weight.data *= 1.2
    assert f"{at}.conv" in modules(jit.compare(module, exports.export(twin, IMAGE, False), IMAGE).before)


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm, self.drop, self.calls, self.seen = nn.BatchNorm2d(4), nn.Dropout(), 0, []
        self.register_buffer("total", torch.zeros(()))

    def forward(self, x):
        self.calls, self.cache = self.calls + 1, x * 2
        self.seen.append(x)
        self.total += 1
        y = self.drop(self.norm(x.add_(1)))
        if x.shape[0] == 3:
            raise ValueError("no batch of three")
        return y


def test_the_module_is_left_as_it_was_also_after_an_error():
    module, x = Stateful(), IMAGE[0].clone()
    exported = exports.export(copy.deepcopy(module).eval(), (x.clone(),), False)
    state, generator = copy.deepcopy(module.state_dict()), torch.get_rng_state()
    assert "Call .eval() first" in str(jit.compare(module, exported, (x,)))
    with pytest.raises(jit.Error, match="no batch of three"):
        jit.compare(module, exported, (torch.ones(3, 4, 8, 8),))
    assert all(torch.equal(item, state[name]) for name, item in module.state_dict().items())
    assert (module.calls, module.seen, hasattr(module, "cache"), module.training) == (0, [], False, True)
    assert not any(each._forward_hooks or each._forward_pre_hooks for each in module.modules())
    assert torch.equal(torch.get_rng_state(), generator) and torch.equal(x, IMAGE[0])


class Nested(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(3, 3)

    def forward(self, pair, *, scale, flag=False):
        y = self.linear(pair[0]) * scale + pair[1]
        return {"y": y, "sign": -y if flag else y.abs()}


@pytest.mark.parametrize("executor", [REAL, "simple"])
def test_inputs_may_be_nested_and_by_name(executor):
    module, (a, b, c) = Nested().eval(), torch.randn(3, 2, 3, requires_grad=True)
    exported = exports.export(module, ((a, b),), True, kwargs={"scale": c})
    assert jit.compare(module, exported, {"pair": (a, b), "scale": c}, executor=executor).ok


def test_a_session_and_a_module_need_no_executor(tmp_path):
    onnx.save(exports.export(net(pool(False)), IMAGE, False), tmp_path / "model.onnx")
    finding = jit.compare(net(pool(True)), onnxruntime().InferenceSession(tmp_path / "model.onnx"), IMAGE)
    assert finding.executors == REAL and finding.node.op == "onnx::AveragePool"
    assert finding.debug("before").node.op == "aten::avg_pool2d" and finding.debug().node is finding.node
    assert (finding.save(tmp_path / "case") / "after.onnx").exists()


def test_a_profile_and_a_nan_in_torch():
    profile = jit.profile(net(), IMAGE, executor="torch")
    assert [span.node.op for span in profile.spans].count("aten::conv2d") == 6 and jit.show(profile)._header
    finding = jit.first_nonfinite(net(lambda y: (y - 1).sqrt()), IMAGE)
    assert finding.node.op == "aten::sqrt" and finding.node.scope == "3" and "in torch" in str(finding)


@pytest.mark.parametrize(
    "scope", ["encoder/layers/0/act", "encoder/layers.0/act", "encoder/layers/layers.0/act", "encoder.layers.0/act"]
)
def test_each_spelling_of_a_scope_is_one_module(scope):
    assert module_path(scope) == ("encoder", "layers", "0", "act")


class Padded(nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 2)
        self.head = nn.Linear(8, 3)

    def forward(self, x, padding, scale=1.0):
        return self.head(self.encoder(x, src_key_padding_mask=padding)) * scale


def test_a_padded_transformer_with_a_number_among_its_inputs():
    module, inputs = Padded().eval(), (torch.randn(2, 5, 8), torch.arange(10).reshape(2, 5) > 7, 2.0)
    exported = exports.export(module, inputs, False)
    finding = jit.compare(module, exported, inputs, executor=REAL)  # the fast path gives zeros for the padding
    assert finding.cause.is_confirmed and "the fast path of encoder" in str(finding)
    module.encoder.use_nested_tensor = False
    assert jit.compare(module, exported, inputs, executor=REAL, edge_values=False).ok
    (twin := copy.deepcopy(module)).encoder.layers[1].norm1.eps = 0.1
    finding = jit.compare(module, exports.export(twin, inputs, False), inputs, executor=REAL)
    assert modules(finding.before) == {"encoder.layers.1.norm1"} and torch.backends.mha.get_fastpath_enabled()


def test_a_scaled_query_is_not_taken_for_attentions_own_scaling():
    model, faulty, inputs, module = exports.faulty_export("llama", exports.weight, False, 1)
    assert exports.is_placed(finding := jit.compare(model, faulty, inputs), module), str(finding)
