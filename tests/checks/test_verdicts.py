"""jit.compare never says "equal" when it is not, says what it did not reach, and blames where the error is made."""

import json

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import jitscope as jit
from jitscope import cli
from jitscope.numerics.error import relative_error
from jitscope.runtimes import store
from support import faults, onnx_nets
from support.models import onnxruntime, run_onnxruntime
from support.onnx_nets import Net, alter, mlp
from support.onnx_text import model, ops, proto

RNG = np.random.default_rng(0)
X = RNG.standard_normal((4, 6)).astype(np.float32)


def norm_error(a, b):
    a, b = np.asarray(a, np.float64), np.asarray(b, np.float64)
    return np.linalg.norm(a - b) / np.linalg.norm(a)


# The error


@pytest.mark.parametrize("seed", range(20))
def test_the_error_is_the_ratio_of_norms_at_any_scale_and_in_any_dtype(seed):
    rng = np.random.default_rng(seed)
    a = rng.standard_normal((3, rng.integers(1, 50))) * 10
    b = (a + rng.standard_normal(a.shape)).astype([np.float16, np.float32, ml_dtypes.bfloat16, np.int8][seed % 4])
    assert relative_error(a, b) == pytest.approx(norm_error(a, b))
    for scale in (1e-300, 1e306):
        assert relative_error(a * scale, b.astype(float) * scale) == pytest.approx(norm_error(a, b))
    assert relative_error(np.append(a, np.nan), np.append(b, np.nan)) == pytest.approx(norm_error(a, b))
    assert relative_error(np.append(a, 1), np.append(b, np.inf)) == relative_error(0 * a, b) == np.inf


def test_equal_is_said_only_of_equal_values():
    same = jit.compare(jit.script(lambda x: x + x), jit.script(lambda x: x * 2), (X,))
    assert same.ok and same.error == 0 and "they are equal" in str(same)
    near = jit.compare(jit.script(lambda x: (x + 100) - 100), jit.script(lambda x: x + 0), (X,))
    assert near.ok and near.error == pytest.approx(norm_error((X + 100) - 100, X)) and "equal" not in str(near)
    assert f"the error is {near.error:.2g} on the given inputs" in near.headline


def test_the_error_is_the_largest_over_the_outputs():
    finding = jit.compare(jit.script(lambda x: (x * 1, x * 1)), jit.script(lambda x: (x * 1.01, x * 1.5)), (X,))
    assert finding.error == pytest.approx(0.5)


# False agreement


@pytest.mark.parametrize("style", faults.INT8_STYLES)
def test_a_quantized_model_differs_by_its_measured_error(style, tmp_path):
    made, inputs = onnx_nets.encoder()
    # With 7-bit weights onnxruntime is a reference on every CPU: its products cannot saturate.
    narrow = onnx_nets.int8(made, inputs, tmp_path, style, reduce_range=True)
    expected = norm_error(*(run_onnxruntime(x, inputs) for x in (made, narrow)))
    assert jit.compare(made, narrow, inputs).error == pytest.approx(expected, rel=0.2)
    finding = jit.compare(made, onnx_nets.int8(made, inputs, tmp_path, style), inputs)
    assert not finding.ok and f"The error is {finding.error:.2g}" in str(finding)
    assert not finding.is_narrowed and "cannot be narrowed to a few nodes" in str(finding)


@pytest.mark.parametrize("reference", ["float", "quantized"])
def test_a_scale_that_is_too_small_is_named(reference, tmp_path):
    made, inputs = mlp()
    sound = onnx_nets.int8(made, inputs, tmp_path)
    scale = next(
        x.name for x in sound.graph.initializer if x.name.startswith("layer3/Add") and x.name.endswith("_scale")
    )
    finding = jit.compare(made if reference == "float" else sound, alter(sound, scale, lambda x: x / 16), inputs)
    assert not finding.ok and scale in [node.name for node in finding.after] and scale in str(finding)
    assert reference == "quantized" or (finding.cause.kind == "clipping" and "clips values" in finding.headline)


def test_swapped_operands_of_a_mask_are_blamed_on_the_where():
    def attend(operands):
        body = f"m = Where(keep, {operands}) t = Add(s, m) y = Softmax(t)"
        return model(
            "(float[4, 6] s, bool[4, 6] keep) => (float[4, 6] y)", body, zero=np.float32(0), low=np.float32(-3e38)
        )

    for inputs in (None, (X, np.tri(4, 6, dtype=bool))):
        finding = jit.compare(attend("zero, low"), attend("low, zero"), inputs)
        assert not finding.ok and finding.node.op == "onnx::Where"


def test_a_cast_ahead_of_a_subtraction_is_no_rounding():
    signature = "(double[2] t) => (float[2] y)"
    a = model(signature, "d = Sub(t, c) y = Cast<to = 1>(d)", c=np.float64(1.7e9))
    b = model(signature, "d = Cast<to = 1>(t) y = Sub(d, c)", c=np.float32(1.7e9))
    finding = jit.compare(a, b, (np.array([1.7e9 + 1, 1.7e9 + 50]),))
    assert not finding.ok and finding.error == 1 and finding.tried == ["the given inputs"]


@pytest.mark.parametrize("rtol", [None, 1e-4])
@pytest.mark.parametrize("masked", [0.8, 0.999])
@pytest.mark.parametrize("form", ["where", "add"])
def test_a_mask_hides_nothing(rtol, masked, form):
    def scores(factor):
        if form == "where":
            return jit.script(lambda s, allowed: np.where(allowed, factor * s, -1e9))
        return jit.script(lambda s, allowed: factor * s + np.where(allowed, 0, np.float32(-1e6)))

    s, allowed = (
        RNG.standard_normal((100, 100)).astype("f"),
        RNG.permutation(10_000).reshape(100, 100) >= masked * 10_000,
    )
    finding = jit.compare(scores(1), scores(2), (s, allowed), rtol=rtol)
    assert not finding.ok and finding.tried == ["the given inputs"] and finding.node.op == "multiply"


def test_names_bind_where_both_sides_have_the_same(tmp_path):
    def status(a, b):
        for name, each in (("a", a), ("b", b)):
            onnx.save(each, tmp_path / f"{name}.onnx")
        return [
            cli.main([command, str(tmp_path / "a.onnx"), str(tmp_path / "b.onnx")]) for command in ("compare", "diff")
        ]

    one = proto("(float[3] a, float[3] b) => (float[3] y)", "y = Sub(a, b)")
    assert status(one, proto("(float[3] b, float[3] a) => (float[3] y)", "y = Sub(b, a)")) == [1, 1]
    assert status(one, proto("(float[3] p, float[3] q) => (float[3] y)", "y = Sub(p, q)")) == [0, 0]
    two = proto("(float[3] x) => (float[3] p, float[3] q)", "p = Exp(x) q = Sin(x)")
    assert status(two, proto("(float[3] x) => (float[3] q, float[3] p)", "q = Exp(x) p = Sin(x)")) == [1, 1]
    assert not jit.compare(jit.script(lambda a, b: a - b), jit.script(lambda b, a: b - a), (X, X + 1)).ok


def test_a_narrower_dtype_on_one_side_is_said_with_its_place():
    signature = "(float[4, 6] x) => (float[4, 6] y)"
    b = model(signature, "low = Cast<to = 16>(x) high = Cast<to = 1>(low) y = Tanh(high)")
    finding = jit.compare(model(signature, "y = Tanh(x)"), b, (X,))
    assert finding.ok and finding.error == pytest.approx(
        norm_error(np.tanh(X), np.tanh(X.astype(ml_dtypes.bfloat16).astype("f")))
    )
    assert f"{finding.error:.2g}" in str(finding) and "equal" not in str(finding)
    assert "Only the second graph computes in bfloat16, from Cast 'low' on." in str(finding)


def test_rounding_excuses_no_large_error_on_given_inputs():
    a, b = jit.script(lambda x: x + 0), jit.script(lambda x: (x + 1e6) - 1e6)
    finding = jit.compare(a, b, (X,))
    assert not finding.ok and 1e-2 < finding.error < 5e-2
    assert jit.compare(a, b, (100 * X,), edge_values=False).ok


def test_a_small_fault_is_not_put_down_to_float16_elsewhere():
    a = jit.script(lambda x: np.tanh(x) * 1.0)
    finding = jit.compare(a, jit.script(lambda x: np.tanh(x.astype(np.float16).astype(np.float32)) * 1.005), (X,))
    assert not finding.ok and finding.node.op == "multiply"


@pytest.mark.parametrize("keep_io_types", [True, False])
def test_a_sound_float16_form_agrees_with_its_error(keep_io_types):
    made, inputs = onnx_nets.decoder()
    finding = jit.compare(made, onnx_nets.float16(made, keep_io_types=keep_io_types), inputs)
    assert finding.ok and 1e-4 < finding.error < 5e-3 and f"{finding.error:.2g}" in str(finding)
    assert ("The second graph gives its outputs in float16." in finding.remarks) != keep_io_types
    assert not finding.unchecked


def test_a_narrower_output_alone_is_a_difference():
    finding = jit.compare(jit.script(lambda x: np.tanh(x)), jit.script(lambda x: np.tanh(x).astype(np.float16)), (X,))
    assert not finding.ok and "f32[4,6] into f16[4,6]" in str(finding) and finding.error < 1e-3


def test_batches_are_held_to_the_same_rule_and_edge_values_can_be_left_out():
    a, b = jit.script(lambda x: np.abs(x)), jit.script(lambda x: x + 0)
    assert jit.compare(a, b, (np.abs(X),), edge_values=False).tried == ["the given inputs"]
    finding = jit.compare(a, b, (np.abs(X),), batches=[(X * X,), (X[:2],)], edge_values=False)
    assert not finding.ok and finding.tried[-1] == "batch 2" and finding.inputs[0].shape == (2, 6)
    with pytest.raises(jit.Error, match="list of inputs"):
        jit.compare(a, b, (X,), batches=X)


# Changes that random inputs miss

TABLE = RNG.standard_normal((30_000, 4)).astype("f")


def embedding(body, row=None):
    table = TABLE.copy()
    table[row or slice(0)] += 1
    return model("(int64[1, T] ids) => (float[1, T, 4] y)", body, table=table, two=np.int64(2))


def test_one_changed_row_of_an_embedding_is_aimed_at():
    finding = jit.compare(*(embedding("y = Gather(table, ids)", row) for row in (None, 12_345)))
    assert not finding.ok and 12_345 in finding.inputs[0] and [node.name for node in finding.after] == ["table"]


def test_a_row_that_no_trial_reads_is_listed_everywhere(tmp_path, capsys):
    a, b = (embedding("even = Mul(ids, two) y = Gather(table, even)", row) for row in (None, 12_345))
    finding = jit.compare(a, b)
    assert finding.verdict == "unknown" and not finding and finding.unchecked == finding.diff.changes
    assert "1 change was never exercised" in finding.headline
    assert jit.compare(a, b, allow_unchecked=True).verdict == "agree"
    view = jit.show(finding)
    assert "not exercised" in json.dumps(view._left) and "never exercised" in json.dumps(view._header)
    files = [str(tmp_path / name) for name in "ab"]
    a.save(files[0]), b.save(files[1])
    assert (
        cli.main(["compare", *files]) == 2
        and "not exercised: the modified constant of Gather" in capsys.readouterr().out
    )
    assert cli.main(["compare", *files, "--json", "--allow-unchecked"]) == 0
    assert json.loads(capsys.readouterr().out)["unchecked"][0]["after"][0]["name"] == "table"


BRANCHES = {
    "if": "y = If(c) <then_branch = t () => (float[4] p) { p = %s(x) }, "
    "else_branch = e () => (float[4] q) { q = Neg(x) }>",
    "where": "p = %s(x) q = Neg(x) y = Where(c, p, q)",
}


@pytest.mark.parametrize("form", BRANCHES)
def test_a_branch_behind_a_rare_value_is_aimed_at_or_listed(form):
    def pair(test):
        signature = "(float[4] x, int64 rate) => (float[4] y)"
        return [model(signature, f"{test} {BRANCHES[form] % op}", k=np.int64(16000)) for op in ("Sin", "Cos")]

    finding = jit.compare(*pair("c = Equal(rate, k)"))
    assert not finding.ok and finding.inputs[1] == 16000 and ops(finding.after) == ["Cos"]
    for finding in (
        jit.compare(*pair("c = Equal(rate, k)"), edge_values=False),
        jit.compare(*pair("square = Mul(rate, rate) c = Equal(square, k)")),
    ):
        assert finding.verdict == "unknown" and [ops(change.after) for change in finding.unchecked] == [["Cos"]]


@pytest.mark.parametrize("inputs", [None, (X[:1],)])
def test_a_frozen_batch_is_found(inputs):
    a = model("(float[N, 6] x) => (float[N, 6] y)", "y = Tanh(x)")
    declared = model("(float[1, 6] x) => (float[1, 6] y)", "y = Tanh(x)")
    baked = model("(float[N, 6] x) => (float[N, 6] y)", "r = Reshape(x, s) y = Tanh(r)", s=[1, 6])
    assert "refuses its inputs" in str(jit.compare(a, declared, inputs)) and not jit.compare(a, baked, inputs).ok
    assert jit.compare(declared, a, inputs).ok
    assert [change.title for change in jit.compare(a, declared, inputs, edge_values=False).unchecked] == [
        "graph inputs"
    ]
    assert jit.show(jit.compare(a, declared, inputs))._header


@pytest.mark.parametrize("limit", [8, 512, 100_000])
def test_a_cut_of_the_length_is_found_or_listed(limit):
    signature = "(float[B, T] x) => (float[B] y)"
    a = model(signature, "y = ReduceSum<keepdims = 0>(x, one)", one=[1])
    b = model(
        signature,
        "cut = Slice(x, zero, end, one) y = ReduceSum<keepdims = 0>(cut, one)",
        one=[1],
        zero=[0],
        end=[limit],
    )
    finding = jit.compare(a, b)
    assert ops(finding.unchecked[0].after if limit > 10_000 else finding.after) == ["Slice"]
    assert finding.verdict == ("unknown" if limit > 10_000 else "differ")


@pytest.mark.parametrize("name", ["masked_image", "mask", "loss_mask"])
def test_floats_that_are_only_named_as_a_mask_get_all_values(name):
    signature = f"(float[2, 4] {name}) => (float[2, 4] y)"
    assert not jit.compare(model(signature, f"y = Identity({name})"), model(signature, f"y = Mul({name}, {name})")).ok


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_a_softmax_that_does_not_subtract_its_maximum_is_found(dtype):
    stable, naive = (
        jit.script(lambda x: jit.nn.softmax(x)),
        jit.script(lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True)),
    )
    assert "into NaN" in str(jit.compare(stable, naive, (X.astype(dtype),)))
    assert jit.compare(naive, stable, (X.astype(dtype),)).ok


def test_an_overflow_is_seen_where_numpy_raises_no_flag():
    def silent(x):
        with np.errstate(all="ignore"):
            return np.exp(x) / np.exp(x).sum(-1, keepdims=True)

    assert jit.compare(jit.script(silent), jit.script(lambda x: jit.nn.softmax(x)), (X.astype(np.float16),)).ok


def test_sizes_are_solved_for():
    wide = model("(float[B, C, T] x) => (float[B, 2, S] y)", "y = Conv(x, w)", w=np.ones((2, 11, 512), "f"))
    finding = jit.compare(wide, wide)
    assert finding.ok and finding.inputs[0].shape[1] == 11 and finding.inputs[0].shape[2] >= 512


@pytest.mark.parametrize("sizes", [("T", "P", "L"), ("?", "?", "?"), ("T", "P", "P + 1")])
def test_a_mask_is_made_as_long_as_past_and_new_tokens(sizes):
    signature = "(float[B, {}, 4] x, float[B, 1, {}, 4] past, int64[B, {}] attention_mask) => (float[B, ?, 4] y)"
    body = """old = Squeeze(past, one) all = Concat<axis = 1>(old, x) m = Cast<to = 1>(attention_mask)
        column = Unsqueeze(m, two) y = Mul(all, column)"""
    decoder = proto(signature.format(*sizes[:2], "L"), body, one=[1], two=[2])
    decoder.graph.input[2].type.tensor_type.shape.dim[1].dim_param = sizes[2]  # older parsers read no "P + 1"
    finding = jit.compare(decoder, decoder)
    x, past, mask = finding.inputs
    assert finding.ok and mask.shape[1] == x.shape[1] + past.shape[2]


# The blame


def test_an_overflow_of_float16_is_blamed_on_its_node():
    net, x = Net(), "x"
    for layer in onnx_nets.layers(net, 4):
        x = net.rms_norm(net.MatMul(x, net.normal(16, 16, scale=100 if layer == 2 else 0.25)), 16)
    made, inputs = net.model({"x": net.normal(4, 16).astype("f")}, x)
    finding = jit.compare(made, onnx_nets.float16(made), inputs)
    assert finding.error == 1 and finding.node.op == "onnx::Pow" and finding.node.name.startswith("layer2/")
    assert finding.after == [finding.node] and finding.cause.kind == "overflow" and "65504" in str(finding)
    assert finding.debug().node is finding.node and jit.show(finding).selection == [finding.node.name]
    assert not jit.compare(made, onnx_nets.float16(made)).ok


def test_an_underflow_of_float16_is_named_as_one():
    finding = jit.compare(
        *(
            jit.script(f)
            for f in (lambda x: (x * x) * 1e4, lambda x: (x.astype("e") * x.astype("e")).astype("f") * 1e4)
        ),
        (X * 2e-4,),
    )
    assert not finding.ok and finding.cause.kind == "underflow" and finding.node.op == "multiply"


@pytest.mark.parametrize("style", faults.INT8_STYLES)
@pytest.mark.parametrize("layer", [3, 5])
def test_an_outlier_channel_is_blamed_in_its_layer(style, layer, tmp_path):
    made, inputs = mlp(outlier=layer)
    finding = jit.compare(made, onnx_nets.int8(made, inputs, tmp_path, style), inputs)
    assert not finding.ok and f"layer{layer}/" in finding.node.name
    assert all(f"layer{layer}/" in node.name for node in finding.before)


@pytest.mark.parametrize("factor", [1.1, 3, 0, -1])
def test_a_weight_is_found_through_onnxruntimes_blocked_layout(factor, tmp_path):
    net, x = Net(), "x"
    for _ in onnx_nets.layers(net, 5):
        x = net.Relu(net.conv(x, 32, 32))
    made, inputs = net.model({"x": net.normal(1, 32, 8, 8).astype("f")}, x)
    weight = next(
        each.name for each in made.graph.initializer if each.name.startswith("layer3/") and each.name.endswith("w1")
    )
    finding = jit.compare(made, onnx_nets.fused(alter(made, weight, lambda w: w * factor), inputs, tmp_path), inputs)
    assert finding.is_narrowed and {node.name[:7] for node in finding.before} == {"layer3/"}


def test_a_rewired_residual_is_blamed_on_its_add_after_fusion(tmp_path):
    for seed in range(3):
        found = faults.plant("encoder", faults.rewired_residual, "fused", seed, tmp_path)
        assert found.distance == 0 and ops(found.finding.before) == ["Add"] and "in place of" in str(found.finding)


def test_a_factor_that_moved_across_a_product_is_not_blamed():
    w = RNG.standard_normal((6, 6)).astype("f")
    signature = "(float[4, 6] x) => (float[4, 6] y)"
    a = model(
        signature, "p = MatMul(x, w) r = Relu(p) q = MatMul(r, w) s = Mul(q, k) y = Tanh(s)", w=w, k=np.float32(0.1)
    )
    body = "t = Mul(x, k) p = MatMul(t, w) r = Relu(p) s = MatMul(r, w) y = Softsign(s)"
    finding = jit.compare(a, model(signature, body, w=w, k=np.float32(0.1)), (X,))
    assert ops(finding.after) == ["Softsign"] and [
        node.name for node, error in finding.errors.items() if error > 1e-4
    ] == ["y", "y"]


def test_of_many_faults_the_first_is_blamed_and_the_others_are_listed():
    made, inputs = mlp()
    faulty = made
    for weight in [each.name for each in made.graph.initializer]:
        faulty = alter(faulty, weight, lambda w: w + 0.01 * RNG.standard_normal(w.shape))
    finding = jit.compare(made, faulty, inputs)
    assert [node.name for node in finding.after] == [made.graph.initializer[0].name] and len(finding.later) >= 8
    assert "Further on" in finding.explanation


def test_a_run_too_large_for_memory_is_still_compared_whole(monkeypatch):
    made, inputs = mlp()
    monkeypatch.setattr(store, "MEMORY", 30_000)
    finding = jit.compare(made, alter(made, made.graph.initializer[7].name, lambda w: w * 1.5), inputs)
    assert [node.name for node in finding.after] == [made.graph.initializer[7].name]
    assert finding.matched[0] == finding.matched[1]


def four_bit_product(op_inputs, **attrs):
    made = proto(
        "(float[2, 32] x) => (float[2, 8] y)",
        "y = Identity(x)",
        b=np.full((8, 1, 16), 0x99, "B"),
        s=np.ones(8, "f"),
        bias=np.ones(8, "f"),
    )
    made.graph.node[0].CopyFrom(
        helper.make_node("MatMulNBits", op_inputs, ["y"], domain="com.microsoft", K=32, N=8, bits=4, **attrs)
    )
    made.opset_import.append(helper.make_opsetid("com.microsoft", 1))
    return made


def test_what_jitscope_cannot_run_is_trouble_and_never_the_models_fault(tmp_path):
    onnxruntime()
    plain = proto(
        "(float[2, 32] x) => (float[2, 8] y)",
        "p = MatMul(x, w) y = Add(p, bias)",
        w=np.ones((32, 8), "f"),
        bias=np.ones(8, "f"),
    )
    assert jit.compare(plain, four_bit_product(["x", "b", "s", "", "", "bias"], block_size=32), edge_values=False).ok
    onnx.save(plain, tmp_path / "a.onnx"), onnx.save(four_bit_product(["x", "b", "s"]), tmp_path / "b.onnx")
    assert cli.main(["compare", str(tmp_path / "a.onnx"), str(tmp_path / "b.onnx")]) == 2

    def faulty(x):
        return x.reshape(7, 7)

    a, b = (model("(float[3] x) => (float[3] y)", body) for body in ("y = Abs(x)", "n = Neg(x) y = Abs(n)"))
    with (
        jit.register_decomposition("onnx::Neg", faulty),
        pytest.raises(jit.Error, match="says nothing against the model"),
    ):
        jit.compare(a, b)


def test_the_plot_has_local_and_accumulated_errors_and_leads_to_its_nodes():
    made, inputs = mlp()
    finding = jit.compare(made, alter(made, made.graph.initializer[6].name, lambda w: w * 1.5), inputs)
    assert [point.node for point in finding.depth if point.local > 1e-4] == [finding.node]
    view = jit.show(finding)
    (plot,) = (section for section in view._bottom if "columns" in section)
    at = [column["guilty"] for column in plot["columns"]].index(True)
    assert [bool(column["accumulated"]) for column in plot["columns"]] == [False] * at + [True] * (24 - at)
    view.perform(plot["columns"][-1]["action"])
    assert view.selection == [made.graph.node[-1].name] and 23 in [x.get("current") for x in view._bottom]


# A quick slice of benchmarks/verdicts.py


@pytest.mark.slow
@pytest.mark.parametrize("form", faults.FORMS)
def test_planted_faults_are_found_and_placed(form, tmp_path):
    architectures = list(onnx_nets.ARCHITECTURES)
    planted = [
        faults.plant(architectures[(at + shift) % 4], kind, form, at, tmp_path)
        for at, kind in enumerate(faults.KINDS)
        for shift in (0, 2)
    ]
    assert [str(each.finding) for each in planted if each.error > 1e-2 and each.finding.ok] == []
    clear = [each for each in planted if each.stands_out]
    assert len(clear) >= 12 and [str(each.finding) for each in clear if each.distance > faults.NEAR] == []


@pytest.mark.slow
@pytest.mark.parametrize("form", ["fused", "float16"])
@pytest.mark.parametrize("architecture", onnx_nets.ARCHITECTURES)
def test_a_sound_form_raises_no_alarm(architecture, form, tmp_path):
    made, inputs = onnx_nets.ARCHITECTURES[architecture]()
    finding = jit.compare(made, faults.convert(made, inputs, tmp_path, form, 0))
    assert finding.ok and not finding.unchecked, str(finding)


# What only shows in a converted form


@pytest.mark.parametrize("style", ["qdq", "dynamic"])
def test_a_changed_row_of_a_quantized_embedding_is_aimed_at(style, tmp_path):
    made = proto("(int64[1, T] ids) => (float[1, T, 4] y)", "y = Gather(table, ids)", table=TABLE)
    inputs, options = {"ids": np.arange(9)[None]}, {"op_types_to_quantize": ["Gather"]}
    faulty = alter(made, "table", lambda w: np.where(np.arange(len(w))[:, None] == 4321, 3, w))
    sound, faulty = (onnx_nets.int8(each, inputs, tmp_path, style, **options) for each in (made, faulty))
    assert 4321 in jit.compare(made, faulty, inputs, rtol=0.2, atol=0.1).inputs["ids"]
    assert "the indices of changed rows" not in str(jit.compare(made, sound, inputs, rtol=0.2, atol=0.1).tried)


def test_a_changed_constant_is_not_passed_off_as_float16():
    made, inputs = onnx_nets.decoder()
    epsilon = [each.name for each in made.graph.initializer if numpy_helper.to_array(each).item(0) == np.float32(1e-5)]
    finding = jit.compare(made, onnx_nets.float16(alter(made, epsilon[-1], lambda x: 1e-4)), inputs, edge_values=False)
    assert finding.ok and epsilon[-1] in str(finding) and "more than a conversion" in str(finding)


def test_a_weights_scale_is_blamed_and_not_the_quantizer_that_then_clips(tmp_path):
    made, inputs = mlp()
    sound = onnx_nets.int8(made, inputs, tmp_path)
    scales = [each.name for each in sound.graph.initializer if each.name.endswith("w1_scale")]
    for scale in scales[4:8]:
        finding = jit.compare(made, alter(sound, scale, lambda x: x * 3), inputs)
        assert scale in [node.name for node in finding.after]


@pytest.mark.parametrize(
    ("output", "body", "words"),
    [
        ("float", "y = Concat(x)", "lacks the attribute 'axis'"),
        ("float", "y = Mul(x, one)", "float32 and of float16"),
        ("float16", "y = Identity(x)", "declared as float16"),
        ("float", "t = Neg(x) t = Identity(x) y = Identity(t)", "a second time"),
    ],
)
def test_a_model_that_other_runtimes_refuse_does_not_pass(output, body, words):
    sound = model("(float[1, 3] x) => (float[1, 3] y)", "y = Identity(x)")
    flawed = model(f"(float[1, 3] x) => ({output}[1, 3] y)", body, one=np.float16(1))
    assert not (finding := jit.compare(sound, flawed)).ok and words in str(finding)
    assert jit.compare(flawed, flawed).ok and jit.show(finding)._header
