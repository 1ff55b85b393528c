"""JAX functions: their graphs, their runs, and comparisons with torch."""

import copy

import numpy as np
import pytest

import jitscope as jit

jax = pytest.importorskip("jax")
linen = pytest.importorskip("flax.linen")
nnx = pytest.importorskip("flax.nnx")
jnp = jax.numpy

WIDTH = 16
X = np.random.default_rng(0).normal(size=(2, 5, WIDTH)).astype(np.float32)
IDS = np.random.default_rng(1).integers(0, 20, (2, 5))


class Block(linen.Module):
    fault: str = ""

    @linen.compact
    def __call__(self, x):
        h = linen.LayerNorm(epsilon=1e-2 if self.fault == "epsilon" else 1e-5, name="norm")(x)
        q, k, v = (linen.Dense(WIDTH, name=name)(h) for name in "qkv")
        x = x + linen.softmax(q @ k.swapaxes(1, 2) * 0.25) @ v
        h = linen.Dense(2 * WIDTH, name="up")(x)
        h = linen.silu(h) if self.fault == "activation" else linen.gelu(h, approximate=False)
        return x + linen.Dense(WIDTH, name="down")(h)


class Model(linen.Module):
    fault: str = ""

    @linen.compact
    def __call__(self, ids):
        x = linen.Embed(20, WIDTH, name="embed")(ids)
        return Block(self.fault, name="second")(Block(name="first")(x))


@pytest.fixture(scope="module")
def twin():
    torch = pytest.importorskip("torch")
    nn = torch.nn

    class Layer(nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.act = nn.LayerNorm(WIDTH), nn.GELU()
            self.q, self.k, self.v = (nn.Linear(WIDTH, WIDTH) for _ in range(3))
            self.up, self.down = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)

        def forward(self, x):
            h = self.norm(x)
            x = x + (self.q(h) @ self.k(h).transpose(1, 2) * 0.25).softmax(-1) @ self.v(h)
            return x + self.down(self.act(self.up(x)))

    class Twin(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.layers = nn.Embedding(20, WIDTH), nn.Sequential(Layer(), Layer())

        def forward(self, ids):
            return self.layers(self.embed(ids))

    torch.manual_seed(0)
    return Twin().eval()


def weights_of(twin):
    def block(layer):
        found = {"norm": {"scale": layer.norm.weight, "bias": layer.norm.bias}}
        dense = {name: getattr(layer, name) for name in ("q", "k", "v", "up", "down")}
        return found | {name: {"kernel": each.weight.T, "bias": each.bias} for name, each in dense.items()}

    tree = {"embed": {"embedding": twin.embed.weight}, "first": block(twin.layers[0]), "second": block(twin.layers[1])}
    return jax.tree.map(lambda x: jnp.array(x.detach().numpy()), tree)


def port(params, fault=""):
    return jax.jit(lambda ids: Model(fault).apply({"params": params}, ids))


def test_a_flax_model_agrees_with_its_torch_twin(twin):
    finding = jit.compare(twin, port(weights_of(twin)), (IDS,))
    assert finding.verdict == "agree", finding
    assert finding.executors[1] == "JAX"


@pytest.mark.parametrize("is_first", [False, True])
@pytest.mark.parametrize(
    ("fault", "kind", "modules"),
    [
        ("epsilon", "number", ("layers.1.norm", "second.norm")),
        ("activation", "function", ("layers.1.act", "second")),
        ("transposed", "weight", ("layers.1.k", "second.k")),
    ],
)
def test_a_fault_in_the_flax_model_is_placed(twin, fault, kind, modules, is_first):
    params = weights_of(twin)
    if fault == "transposed":
        params["second"]["k"]["kernel"] = params["second"]["k"]["kernel"].T
    order = slice(None, None, -1 if is_first else 1)
    finding = jit.compare(*(twin, port(params, fault))[order], (IDS,))
    assert (finding.verdict, finding.cause.kind, finding.modules) == ("differ", kind, modules[order]), finding
    assert finding.cause.is_confirmed


def test_a_fault_in_the_torch_twin_is_placed(twin):
    wrong = copy.deepcopy(twin)
    wrong.layers[0].down.weight.data *= 1.05
    finding = jit.compare(port(weights_of(twin)), wrong, (IDS,))
    assert (finding.cause.kind, finding.modules) == ("weight", ("first.down", "layers.0.down")), finding


def test_parameters_that_are_passed_beside_a_torch_tensor_are_weights(twin):
    import torch

    params, ids = weights_of(twin), torch.from_numpy(IDS)
    params["first"]["up"]["kernel"] *= 1.1
    finding = jit.compare(twin, jax.jit(Model().apply), (ids,), inputs_b=({"params": params}, ids))
    assert (finding.cause.kind, finding.modules) == ("weight", ("layers.0.up", "first.up")), finding


def test_a_convolutions_weight_is_matched_across_layouts():
    torch = pytest.importorskip("torch")
    layer = torch.nn.Conv2d(2, 4, 3, bias=False)
    kernel = jnp.array(layer.weight.detach().numpy().transpose(3, 2, 1, 0))  # its height and width are swapped
    convolve = jax.jit(
        lambda x: jax.lax.conv_general_dilated(x, kernel, (1, 1), "VALID", None, None, ("NCHW", "HWIO", "NCHW"))
    )
    finding = jit.compare(layer, convolve, (X[None],))
    assert finding.cause.kind == "weight" and "another order" in str(finding.cause), finding
    assert jit.costs(convolve, (X[None],)).macs == 4 * 3 * 14 * 18


def test_numbers_and_jaxs_narrower_types_make_no_difference():
    port = jax.jit(lambda x, k: jnp.tanh(x) * k, static_argnums=1, donate_argnums=0)
    assert jit.compare(jit.script(lambda x, k: np.tanh(x) * k), port, (X.astype(np.float64), 3))
    assert jit.compare(lambda x: np.argmax(x, axis=-1), jax.jit(lambda x: x.argmax(-1)), (X,), edge_values=False)


def test_a_scan_over_layers_is_matched_turn_by_turn():
    weights = np.random.default_rng(2).normal(size=(3, WIDTH, WIDTH)).astype(np.float32) / 4
    wrong = jnp.array(weights).at[1].multiply(1.1)

    def scanned(stack):
        return jax.jit(lambda x: jax.lax.scan(lambda h, w: (jnp.tanh(h @ w), None), x, stack)[0])

    reference = jit.script(lambda x: np.tanh(np.tanh(np.tanh(x @ weights[0]) @ weights[1]) @ weights[2]))
    assert jit.compare(reference, scanned(jnp.array(weights)), (X,), edge_values=False)
    finding = jit.compare(scanned(jnp.array(weights)), scanned(wrong), (X,))
    assert finding.cause.kind == "weight" and "1.1" in str(finding.cause), finding


def test_the_graph_has_modules_weights_and_source_lines():
    params = jax.jit(Block().init)(jax.random.key(0), X)
    graph = jit.load(jax.jit(lambda x: Block().apply(params, x)), (X,))
    (product,) = [node for node in graph.nodes() if node.op == "jax::dot_general" and node.scope == "up"]
    assert product.inputs[1].name == "up.kernel"
    assert product.source.text == 'h = linen.Dense(2 * WIDTH, name="up")(x)'
    assert str(product.output.type) == "f32[2,5,32]"
    costs = jit.costs(graph)
    assert costs.parameters == sum(each.size for each in jax.tree.leaves(params))
    assert costs.macs == 10 * (7 * WIDTH * WIDTH + 2 * 5 * WIDTH) and not costs.uncounted


def test_an_nnx_module_has_scopes_and_keeps_its_state():
    class Net(nnx.Module):
        def __init__(self, rngs):
            self.layers = nnx.List([nnx.Linear(WIDTH, WIDTH, rngs=rngs), nnx.BatchNorm(WIDTH, rngs=rngs)])

        def __call__(self, x):
            return self.layers[1](self.layers[0](x))

    net = Net(nnx.Rngs(0))
    (product,) = [node for node in jit.load(net, (X,)).nodes() if node.op == "jax::dot_general"]
    assert (product.scope, product.inputs[1].name) == ("layers.0", "layers.0.kernel")
    assert jit.first_nonfinite(net, (X,))
    assert not np.any(net.layers[1].mean[...])


def control_flow(x, key, n):
    last, rows = jax.lax.scan(lambda c, row: (c + row, c * 2), x[0], x, reverse=True)
    grown = jax.lax.while_loop(lambda v: jnp.abs(v).sum() < 500, lambda v: v * 2, last)
    chosen = jax.lax.switch(n, [jnp.sin, jnp.cos, jnp.tanh], grown)
    noise = jax.random.normal(jax.random.split(key)[1], (2,))
    return {"rows": rows, "chosen": chosen, "noise": noise, "set": jax.checkpoint(jnp.exp)(x).at[n].add(1)}


@pytest.mark.parametrize("branch", [0, 1, 2])
def test_control_flow_is_blocks_that_run_as_jax_does(branch):
    inputs = X[0], jax.random.key(3), np.int32(branch)
    graph = jit.load(jax.make_jaxpr(control_flow)(*inputs))
    assert [node.op for node in graph.nodes() if node.blocks] == ["loop", "loop", "if", "if"]
    results = jit.SimpleExecutor(graph)(X[0], *inputs[1:])
    for actual, expected in zip(results, jax.tree.leaves(control_flow(*inputs)), strict=True):
        np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-5)


def test_first_nonfinite_finds_the_nan_of_a_gradient():
    def loss(params, x):
        return jnp.sqrt(((x - params["centre"]) ** 2).sum())

    inputs = {"centre": jnp.ones(3)}, np.ones(3, np.float32)
    assert jit.first_nonfinite(jax.jit(loss), inputs)
    finding = jit.first_nonfinite(jax.grad(loss), inputs)
    assert finding.verdict == "differ" and "jnp.sqrt" in finding.node.source.text, finding
    assert finding.debug().node is not None


def test_the_debugger_steps_through_equations():
    function = jax.jit(lambda p, x, key, k: jnp.exp(x * p["a"]) + k * jax.random.uniform(key))
    debugger = jit.debug(function, ({"a": jnp.full(3, 2.0)}, np.arange(3.0), jax.random.key(0), 0.5))
    debugger.step()
    assert debugger.node.op == "jax::mul"
    np.testing.assert_array_equal(debugger.outputs[0], [0, 2, 4])


def test_a_difference_between_jitted_and_op_by_op_is_put_down_to_jit():
    def cancelled(x):
        return jnp.log(jnp.exp(x))  # XLA rewrites this to x, and op by op it overflows

    x = np.float32([1, 2, 50, 200])
    finding = jit.compare(cancelled, jax.jit(cancelled), (x,))
    assert finding.cause.kind == "kernel" and "op by op" in str(finding), finding


def test_precision_ranks_the_sites_of_a_bfloat16_function():
    def function(dtype):
        return jax.jit(lambda x: jnp.tanh(((x + 100).astype(dtype) - 100).astype(jnp.float32)))

    report = jit.precision(function(jnp.float32), function(jnp.bfloat16), (X,))
    expected, actual = (np.asarray(function(dtype).__wrapped__(jnp.array(X))) for dtype in (jnp.float32, jnp.bfloat16))
    assert report.error == pytest.approx(np.linalg.norm(expected - actual) / np.linalg.norm(expected), rel=1e-3)
    assert report.sites[0].local_error > 0.05


def test_a_diff_finds_the_changed_number():
    a, b = (jit.load(jax.jit(lambda x, k=k: jnp.tanh(x[:, ::-1] * k).sum(0)), (X,)) for k in (2.0, 3.0))
    assert len(jit.diff(a, b).changes) == 1 and not jit.diff(a, jit.parse(str(a))).changes


def test_a_function_that_jax_cannot_trace_runs_as_python():
    tanh = jax.jit(jnp.tanh)
    assert jit.compare(jit.script(lambda x: np.tanh(x)), lambda x: np.asarray(tanh(x)), (X,), edge_values=False)


def test_bad_calls_get_clear_errors():
    with pytest.raises(jit.Error, match="Give it inputs"):
        jit.show(jax.jit(jnp.tanh))
    with pytest.raises(jit.Error, match=r"JAX cannot trace lambda on these inputs.*contracting"):
        jit.load(jax.jit(lambda x: x @ x), (X,))
    with pytest.raises(jit.Error, match="JAX has no device 'cpu:9'"):
        jit.first_nonfinite(jax.jit(jnp.tanh), (X,), device="cpu:9")


def test_xlas_passes_are_a_history_that_draws(tmp_path):
    weight = jnp.array(X[0].T)

    def function(x):
        with jax.named_scope("fc"):
            h = jax.lax.fori_loop(0, 3, lambda _, each: each * 2, x @ weight)
        return jnp.tanh(jnp.log(jnp.exp(h)) + 1), jax.lax.cond(x.sum() > 0, jnp.sin, jnp.cos, x)

    graph = jit.optimize(function, by="xla", inputs=(X,))
    first = graph.history.at(0)
    (product,) = [node for node in first.nodes() if node.op == "xla::dot"]
    assert (product.scope, str(product.output.type)) == ("fc", "f32[2,5,5]") and "x @ weight" in product.source.text
    removed = {node.op: each.pass_name for each in graph.history.rewrites for node in each.removed}
    assert removed["xla::log"] == "algsimp"
    assert any("tanh" in node.attrs["calls"] for node in graph.nodes() if node.op == "xla::fusion")
    assert {"xla::while", "xla::conditional"} <= {node.op for node in graph.nodes() if node.blocks}
    assert "fusion" in jit.export(jit.diff(first, graph), tmp_path / "diff.svg").read_text("utf-8")
    with pytest.raises(jit.Error, match="XLA"):
        jit.check_rewrites(graph, (X,))
