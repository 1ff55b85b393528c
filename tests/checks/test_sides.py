"""A side needs no graph: a plain function, a dump, or a runtime from another package."""

import copy
import subprocess
import sys
import textwrap

import numpy as np
import pytest

import jitscope as jit
from support.onnx_text import model, ops, proto

RNG = np.random.default_rng(0)
X = RNG.standard_normal((8, 16)).astype(np.float32)
W = [(RNG.standard_normal((16, 16)) / 4).astype(np.float32) for _ in range(3)]
NAMED = {f"w{at}": each for at, each in enumerate(W)}
SIGNATURE = "(float[8, 16] x) => (float[8, 16] y)"
BODY = "p0 = MatMul(x, w0) h0 = Tanh(p0) p1 = MatMul(h0, w1) h1 = Tanh(p1) p2 = MatMul(h1, w2) y = Tanh(p2)"


def layers(weights=W):
    return model(SIGNATURE, BODY, **{f"w{at}": each for at, each in enumerate(weights)})


def by_hand(weights):
    def forward(x):
        for weight in weights:
            product = x @ weight
            x = np.tanh(product)
        return x

    return forward


def dumped(weights, x=X):
    values = {}
    for at, weight in enumerate(weights):
        values[f"p{at}"] = x @ weight
        x = values["y" if at == 2 else f"h{at}"] = np.tanh(values[f"p{at}"])
    return values


FAULTY = [W[0], W[1].T, W[2]]


def test_a_plain_function_is_looked_into_by_its_variables():
    assert jit.compare(layers(), by_hand(W), (X,)).verdict == "agree"
    finding = jit.compare(layers(), by_hand(FAULTY), (X,))
    assert finding.is_narrowed and [node.name for node in finding.before] == ["p1"] and finding.after == []
    assert "transposed" in finding.headline and "product = x @ weight" in finding.explanation
    assert finding.diff is None and finding.debug().node.name == "p1"


def test_the_side_without_a_graph_may_be_the_first():
    finding = jit.compare(by_hand(FAULTY), layers(), (X,))
    assert [node.name for node in finding.after] == ["p1"] and finding.before == []
    assert "transposed in Python" in finding.headline


def test_a_function_that_shows_no_values_is_not_narrowed_and_says_so():
    deep = model(SIGNATURE, BODY.replace("y = Tanh(p2)", "a = Tanh(p2) b = Sin(a) c = Cos(b) y = Exp(c)"), **NAMED)
    finding = jit.compare(deep, lambda x: np.exp(np.tanh(np.tanh(x @ W[0]) @ W[1]) @ W[2]), (X,))
    assert finding.verdict == "differ" and not finding.is_narrowed
    assert "Only the outputs were compared" in finding.explanation


def test_two_plain_functions_part_at_the_first_variable_that_jumps():
    finding = jit.compare(by_hand(W), by_hand(FAULTY), (X,))
    assert finding.verdict == "differ" and "product = x @ weight" in finding.explanation


def test_a_scripted_loop_is_matched_turn_by_turn_with_layers_that_are_spelt_out():
    def forward(x):
        for at in range(3):
            x = np.tanh(x @ W[at] * (1.5 if at == 1 else 1.0))
        return x

    finding = jit.compare(layers(), jit.script(forward), (X,))
    assert finding.is_narrowed and finding.before[0].name in ("p1", "h1")


def test_two_dumps_part_at_the_first_name_that_jumps():
    assert jit.compare(dumped(W), dumped(W)).verdict == "agree"
    finding = jit.compare(dumped(W), dumped(FAULTY))
    assert finding.verdict == "differ" and finding.modules == ("p1", "p1")


def test_a_dumps_output_of_another_name_is_paired_by_its_shape():
    made = model("(float[2, 2] x) => (float[2, 2] logits, float[2, 2] kv)", "kv = Relu(x) logits = Exp(kv)")
    x = np.ones((2, 2), np.float32)
    assert jit.compare(made, {"output_0": np.exp(x), "kv": x}, (x,)).verdict == "agree"
    assert jit.compare(made, {"output_0": -x, "kv": x}, (x,)).verdict == "differ"
    assert jit.compare(made, {"kv": x}, (x,)).verdict == "unknown"


def test_a_dumps_precision_is_told_from_its_numbers():
    def stored(weights):
        values = dumped([each.astype("e") for each in weights], X.astype("e"))
        return {name: each.astype("f") for name, each in values.items()}

    finding = jit.compare(layers(), stored(W), (X,))
    assert finding.verdict == "agree" and "float16" in finding.explanation
    assert jit.compare(layers(), stored([W[0], W[1] * 1.03, W[2]]), (X,)).before[0].name == "p1"


def test_a_graph_with_an_op_that_jitscope_cannot_run_is_compared_where_it_runs():
    pytest.importorskip("onnxruntime")

    def make(weight):
        made = proto(SIGNATURE, "i = com.microsoft.Inverse(w) p = MatMul(x, i) y = MatMul(p, v)", w=W[0], v=weight)
        made.opset_import.add(domain="com.microsoft", version=1)
        return made

    finding = jit.compare(make(W[1]), make(W[1] * 1.1), (X,), executor="onnxruntime")
    assert finding.cause.kind == "weight" and finding.node.name == "y"


@pytest.fixture
def net():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    blocks = (torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.Tanh()) for _ in range(3))
    return torch.nn.Sequential(*blocks).eval()


def test_a_dump_by_module_paths_is_what_hooks_give(net):
    import torch

    faulty, values = copy.deepcopy(net), {}
    faulty[1][0].bias.data.zero_()
    for path, module in faulty.named_modules():
        if path:
            module.register_forward_hook(lambda _, args, result, path=path: values.update({path: result}))
    with torch.no_grad():
        faulty(torch.from_numpy(X))
    finding = jit.compare(net, values, (X,))
    assert finding.is_narrowed and finding.modules[0] == "1.0" and ops(finding.before) == ["linear"]


def test_each_side_gets_floats_in_the_dtype_that_it_takes(net):
    import torch

    narrow = copy.deepcopy(net).to(torch.bfloat16)
    for a, b in ((net, narrow), (narrow, net)):
        finding = jit.compare(a, b, (torch.from_numpy(X),))
        assert finding.verdict == "agree" and "bfloat16" in finding.explanation


def test_autocast_may_give_its_outputs_in_its_own_dtype(net):
    import torch

    def mixed(x):
        with torch.autocast("cpu", torch.bfloat16):
            return net(x)

    finding = jit.compare(net, mixed, (torch.from_numpy(X),))
    assert finding.verdict == "agree" and "The second graph gives its outputs in bfloat16." in finding.remarks


def test_a_dump_of_a_container_and_its_last_child_and_of_what_an_output_is_cut_from():
    torch = pytest.importorskip("torch")

    class Block(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.inner, self.act = torch.nn.Sequential(torch.nn.Linear(16, 16)), torch.nn.Tanh()

        def forward(self, x):
            y = self.act(self.inner(x).add_(x))
            return y, y[0]

    torch.manual_seed(0)
    block, x = Block().requires_grad_(False), torch.randn(8, 16)
    for factor, modules in ((1, ""), (1.2, "inner.0")):
        made = torch.nn.functional.linear(x, block.inner[0].weight * factor, block.inner[0].bias)
        finding = jit.compare(block, {"inner.0": made, "inner": made, "act": (made + x).tanh()}, (x,))
        assert (finding.ok, finding.modules[0], finding.later) == (not modules, modules, [])


def test_the_manuals_runtime_works_from_a_package_of_its_own(tmp_path, pytestconfig):
    page = (pytestconfig.rootpath / "docs/internals/extending.md").read_text(encoding="utf-8")
    section = page.partition("## Adding a runtime")[2]
    code, table = (section.partition(f"```{kind}\n")[2].partition("```")[0] for kind in ("python", "toml"))
    (tmp_path / "reference_runtime.py").write_text(code, encoding="utf-8")
    (info := tmp_path / "reference_runtime-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: reference-runtime\nVersion: 1\n")
    (info / "entry_points.txt").write_text(table.replace("project.entry-points.", "").replace('"', ""))
    for name, weights in (("a", W), ("b", FAULTY)):
        jit.export(layers(weights), tmp_path / f"{name}.onnx")
    script = f"""
        import sys
        sys.path[:0] = {[str(tmp_path), *sys.path]!r}
        import jitscope as jit
        finding = jit.compare("a.onnx", "b.onnx", executor=("simple", "reference"))
        print(finding.executors[1], finding.node.name, finding.cause.kind)
    """
    done = subprocess.run([sys.executable, "-c", textwrap.dedent(script)], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split() == ["onnx.reference", "p1", "weight"], done.stderr


def test_hooks_that_do_not_copy_hold_what_a_later_op_wrote(net):
    import torch

    module, values = torch.nn.Sequential(net[0][0], torch.nn.ReLU(inplace=True), net[1][0]), {}
    with torch.no_grad():
        x = torch.from_numpy(X)
        for path, layer in module.named_children():
            x = values[path] = layer(x)
    assert jit.compare(module, values, (X,)).verdict == "agree"


def test_no_explanation_gives_torchs_native_code_flags_that_do_not_fit():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    module, inputs = torch.nn.LSTM(8, 8, batch_first=True).eval(), (torch.randn(2, 6, 8),)
    faulty = copy.deepcopy(module)
    faulty.weight_ih_l0.data *= 1.1
    finding = jit.compare(module, jit.record(faulty, inputs))
    assert finding.cause.kind == "weight" and ops(finding.before) == ["lstm"]


def test_indices_that_are_swapped_are_no_fault_of_a_kernel():
    torch = pytest.importorskip("torch")

    class Messages(torch.nn.Module):
        rows = (0, 1)

        def forward(self, x, edges):
            source, target = (edges[row] for row in self.rows)
            return torch.zeros_like(x).scatter_add(0, target.unsqueeze(1).expand(-1, 16), x.tanh()[source])

    other, edges = Messages(), torch.tensor(RNG.integers(0, 8, (2, 20)))
    other.rows = (1, 0)
    finding = jit.compare(Messages(), other, (X, edges), edge_values=False)
    assert finding.verdict == "differ" and finding.cause.kind != "kernel"
