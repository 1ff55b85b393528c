"""A run agrees if no step adds more than its own rounding. Each rule that decides that has a test here."""

import ml_dtypes
import numpy as np
import pytest

import jitscope as jit
from support.onnx_text import model, ops

RNG = np.random.default_rng(0)


def normal(*shape, dtype=np.float32, scale=1.0):
    return (scale * RNG.standard_normal(shape)).astype(dtype)


def compare(a, b, *inputs, **options):
    return jit.compare(a, b, inputs, edge_values=False, **options)


# What stands out


def test_a_column_of_scores_is_held_against_its_own_size_and_not_that_of_the_pixels():
    weights = {name: normal(64, width, dtype="e", scale=1 / 8) for name, width in (("wb", 4), ("ws", 1))}
    body = "b = MatMul(x, wb) s = Sigmoid(b) box = Mul(s, k) z = MatMul(x, ws) %s y = Concat<axis = 1>(box, p)"
    a, b = (
        model("(float16[512, 64] x) => (float16[512, 5] y)", body % score, k=np.float16(640), **weights)
        for score in ("p = Sigmoid(z)", "n = Neg(z) p = Sigmoid(n)")
    )
    finding = compare(a, b, normal(512, 64, dtype="e"))
    assert finding.verdict == "differ" and finding.error < 1e-2 and "Neg" in ops(finding.after)


@pytest.mark.parametrize(("factor", "verdict"), [(0.9, "differ"), (1.0, "agree")])
def test_one_row_of_512_is_held_against_its_own_size(factor, verdict):
    signature, w, rows = "(float[512, 64] x) => (float[512, 64] y)", normal(64, 64, scale=1 / 8), np.ones((512, 1), "e")
    rows[300] = factor
    a = model(signature, "p = MatMul(x, w) t = Tanh(p) y = MatMul(t, w)", w=w)
    body = "c = Cast<to = 10>(x) p = MatMul(c, w) q = Mul(p, rows) t = Tanh(q) o = MatMul(t, w) y = Cast<to = 1>(o)"
    finding = compare(a, model(signature, body, w=w.astype("e"), rows=rows), normal(512, 64))
    assert finding.verdict == verdict and (finding.ok or "Mul" in ops(finding.after))


def residual(factor, dtype=np.float32):
    """The branch is a thousandth of what it is added to."""
    w = normal(32, 32, scale=0.2)

    def make(scale):
        weight = (w * scale).astype(dtype)
        return jit.script(lambda x: x * 1000 + np.tanh(x @ weight))

    return make(1), make(factor), normal(16, 32, dtype=dtype)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_a_step_that_stands_out_is_a_fault_though_the_outputs_alone_would_pass(dtype):
    finding = compare(*residual(1.05, dtype))
    assert finding.verdict == "differ" and finding.error < 1e-3
    assert finding.cause.kind == "weight" and finding.cause.is_confirmed


def test_a_tolerance_that_the_user_gives_is_about_the_outputs_alone():
    assert compare(*residual(1.05), rtol=1e-3).verdict == "agree"


def test_a_difference_that_a_large_residual_hides_is_not_gone():
    signature = "(float[8, 32] x, float[8, 32] r) => (float[8, 32] y)"
    a, b = (model(signature, f"t = {op}(x) y = Add(r, t)") for op in ("Tanh", "Softsign"))
    finding = compare(a, b, normal(8, 32), normal(8, 32, scale=3e5))
    assert finding.error < 2e-6 and finding.verdict == "differ" and ops(finding.after) == ["Softsign"]


def test_a_difference_that_a_softmax_undoes_is_no_fault():
    signature, body = "(float[8, 32] x) => (float[8, 32] y)", "t = Tanh(x) s = Add(t, shift) y = Softmax(s)"
    a, b = (model(signature, body, shift=np.float32(shift)) for shift in (0.25, 0.5))
    finding = compare(a, b, normal(8, 32))
    assert finding.verdict == "agree" and max(finding.errors.values()) > 0.1


def test_a_factor_that_crosses_a_product_is_no_fault():
    signature, w = "(float[8, 32] x) => (float[8, 32] y)", normal(32, 32)
    a = model(signature, "t = Tanh(x) u = Mul(t, k) p = MatMul(u, w) y = Sin(p)", w=w, k=np.float32(0.9))
    b = model(signature, "t = Tanh(x) u = MatMul(t, w) p = Mul(u, k) y = Sin(p)", w=w, k=np.float32(0.9))
    assert compare(a, b, normal(8, 32)).verdict == "agree"


def test_a_changed_weight_is_a_fault_even_where_this_input_hides_it():
    signature, w = "(float[8, 32] x) => (float[8, 32] y)", np.abs(normal(32, 32))
    a, b = (model(signature, "p = MatMul(x, w) r = Relu(p) y = Add(r, x)", w=each) for each in (w, w * 2))
    finding = compare(a, b, -np.abs(normal(8, 32)))
    assert finding.error == 0 and finding.verdict == "differ" and finding.cause.kind == "weight"


def test_a_steady_factor_is_no_rounding_even_within_the_noise_of_bfloat16():
    def make(scale, dtype):
        weight = (w * scale).astype(dtype)
        return jit.script(lambda x: np.tanh(x.astype(dtype) @ weight).astype(np.float32))

    w, x = normal(64, 64, scale=0.05), normal(64, 64)
    assert compare(make(1, np.float32), make(1, ml_dtypes.bfloat16), x).verdict == "agree"
    assert compare(make(1, np.float32), make(1.02, ml_dtypes.bfloat16), x).verdict == "differ"


# What is rounding


def test_a_sound_float16_loop_with_a_scan_output_agrees():
    body = """%s o, s = Loop(n, c, x0) <body = b (int64 i, bool k, T[4, 16] u) => (bool k2, T[4, 16] v, T[4, 16] e) {
        k2 = Identity(k) p = MatMul(u, w) v = Tanh(p) e = Identity(v) }> %s"""
    signature, w = "(float[4, 16] x) => (float[6, 4, 16] y)", normal(16, 16, scale=0.25)
    a, b = (
        model(signature, (body % ends).replace("T[", f"{kind}["), w=weight, n=np.int64(6), c=np.True_)
        for ends, kind, weight in (
            (("x0 = Identity(x)", "y = Identity(s)"), "float", w),
            (("x0 = Cast<to = 10>(x)", "y = Cast<to = 1>(s)"), "float16", w.astype("e")),
        )
    )
    assert jit.compare(a, b, (normal(4, 16),)).verdict == "agree"


def test_a_saturated_sigmoid_may_be_off_by_what_is_left_of_it():
    a = model("(float[4, 8] x) => (float[4, 8] y)", "y = Sigmoid(x)")
    x = np.linspace(-17.9, -17.2, 32, dtype=np.float32).reshape(4, 8)
    b = model(
        "(float[4, 8] x) => (float[4, 8] y)",
        "h = Mul(x, half) t = Tanh(h) u = Mul(t, half) y = Add(u, half)",
        half=np.float32(0.5),
    )
    finding = compare(a, b, x)
    assert finding.verdict == "agree" and finding.error > 0.1


def test_cancellation_is_rounding_since_each_step_only_rounds():
    finding = compare(jit.script(lambda x: x + 0), jit.script(lambda x: (x + 5000) - 5000), normal(16, 16))
    assert finding.verdict == "agree" and finding.error > 1e-4


def test_above_the_cap_a_model_that_only_rounds_differs_by_rounding():
    def make(dtype):
        return jit.script(lambda x: np.sin(x.astype(dtype) * 300).astype(np.float32))

    finding = compare(make(np.float32), make(np.float16), normal(16, 16))
    assert finding.verdict == "differ" and finding.cause.kind == "rounding" and finding.error > 1e-2


def test_a_cast_cannot_excuse_itself():
    finding = compare(jit.script(lambda x: x * 100), jit.script(lambda x: np.floor(x * 100)), normal(16, 16, scale=9))
    assert finding.verdict == "differ" and finding.error < 1e-3


# What cannot be told


def test_a_changed_expert_that_gets_no_rows_is_aimed_at_or_unknown():
    body = """l = MatMul(x, gate) top = ArgMax<axis = 1, keepdims = 0>(l) hit = Equal(top, e) found = NonZero(hit)
        rows = Transpose(found) mine = GatherND(x, rows) out = MatMul(mine, w)
        y = ScatterND<reduction = "add">(x, rows, out)"""
    gate, w, x = normal(16, 32), normal(16, 16), normal(1, 16)
    for expert in range(0, 32, 4):
        a, b = (
            model("(float[1, 16] x) => (float[1, 16] y)", body, gate=gate, e=np.int64(expert), w=each)
            for each in (w, -w)
        )
        assert jit.compare(a, b, (x,)).verdict != "agree"


def test_int64_arithmetic_that_is_narrowed_to_int32_is_aimed_at():
    signature = "(int64[N] x) => (int64[N] y)"
    a = model(signature, "y = Add(x, x)")
    b = model(signature, "a = Cast<to = 6>(x) b = Add(a, a) y = Cast<to = 7>(b)")
    finding = jit.compare(a, b, (np.arange(5),))
    assert finding.verdict == "differ" and np.abs(finding.inputs[0]).max() >= 2**30


def test_two_models_that_give_only_nan_are_unknown():
    a, b = jit.script(lambda x: np.tanh(x * np.nan)), jit.script(lambda x: np.exp(x * np.nan))
    finding = jit.compare(a, b, (normal(4, 4),))
    assert finding.verdict == "unknown" and "only NaN" in finding.headline


@pytest.mark.parametrize(
    ("body", "result"),
    [
        ("y = ArgMax<axis = 1>(s)", "int64[2, 1]"),
        ("v, y = TopK(s, one)", "int64[2, 1]"),
        ("m = Greater(s, x) y = Where(m, x, zero)", "float[2, 3]"),
    ],
)
def test_a_nan_that_decides_an_index_or_a_mask_is_named(body, result):
    made = model(f"(float[2, 3] x) => ({result} y)", f"s = Sqrt(x) {body}", one=[1], zero=np.float32(0))
    finding = jit.first_nonfinite(made, (np.float32([[-1, 4, 9], [1, -1, 9]]),))
    assert finding.verdict == "differ" and finding.node.op == "onnx::Sqrt"


# The blame


def test_the_first_fault_is_blamed_and_a_larger_one_after_it_is_listed():
    signature, w = "(float[8, 32] x) => (float[8, 32] y)", normal(32, 32, scale=0.2)
    body = "p = MatMul(x, first) t = Tanh(p) q = MatMul(t, second) y = Tanh(q)"
    a, b = model(signature, body, first=w, second=w.T), model(signature, body, first=w * 1.01, second=-w.T)
    finding = compare(a, b, normal(8, 32))
    assert [node.name for node in finding.after] == ["first"] and len(finding.later) == 1
    assert "the next fault is at MatMul 'q'" in finding.explanation


def test_a_reshape_that_moves_no_number_is_never_the_cause():
    signature, w = "(float[8, 32] x) => (float[8, 4, 8] y)", normal(32, 32, scale=0.2)
    a = model(signature, "p = MatMul(x, w) r = Reshape(p, shape) y = Tanh(r)", w=w, shape=[8, 4, 8])
    b = jit.script(lambda x: np.tanh((x @ w.T).reshape(8, 4, 8)))
    finding = compare(a, b, normal(8, 32))
    assert finding.is_narrowed and ops(finding.before) == ["MatMul"]
