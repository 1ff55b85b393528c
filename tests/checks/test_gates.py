"""The gates of jit.compare, and the figures that they are about."""

import json

import numpy as np
import pytest

import jitscope as jit
from jitscope.cli import main
from jitscope.numerics.damage import damage
from jitscope.numerics.gates import Gates

RNG = np.random.default_rng(0)
X = RNG.standard_normal((32, 10)).astype(np.float32)


def model(signature, body):
    return jit.load(f'<ir_version: 10, opset_import: ["" : 21]> m {signature} {{ {body} }}')


def classifier(step=None):
    """With a `step`, its logits are rounded to multiples of that."""
    last = f"s = Constant<value = float {{{step}}}>() d = Div(h, s) r = Round(d) logits = Mul(r, s)"
    return model(
        "(float[N, 10] x) => (float[N, 10] logits, float[N, 10] present)",
        f"h = Add(x, x) present = Neg(x) {last if step else 'logits = Identity(h)'}",
    )


def softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def expected(x, step):
    a = (x + x).astype(float)
    b = np.round(a / step) * step
    kl = (softmax(a) * np.log(softmax(a) / softmax(b))).sum(-1)
    return np.linalg.norm(a - b) / np.linalg.norm(a), np.mean(a.argmax(-1) == b.argmax(-1)), kl


def test_each_gate_passes_up_to_its_figure_and_no_further():
    error, top1, kl = expected(X, 1)
    assert top1 < 1
    for gate, figure, stricter in (("max_error", error, 0.99), ("min_top1", top1, 1.01), ("max_kl", kl.mean(), 0.99)):
        assert jit.compare(classifier(), classifier(1), (X,), **{gate: figure / stricter})
        finding = jit.compare(classifier(), classifier(1), (X,), **{gate: figure * stricter})
        assert finding.verdict == "differ" and gate in finding.headline and "logits" in finding.headline
        assert finding.tried == ["the given inputs"] and "onnx::Round" in [node.op for node in finding.after]


def test_the_sentence_gives_each_output_its_own_figures():
    error, top1, kl = expected(X, 1)
    line = f"Output logits: error {error:.2g}, top-1 agrees on {top1 * 32:.0f} of 32 rows, KL {kl.mean():.2g}."
    for options in ({}, {"min_top1": 0.5}):
        lines = str(jit.compare(classifier(), classifier(1), (X,), **options)).splitlines()
        assert line in lines and "Output present: error 0." in lines


def test_rows_are_counted_over_all_batches_and_the_error_holds_for_each():
    whole, small = np.round(X[:20]), X[20:] / 3
    rows = expected(np.concatenate([whole, small]), 1)[1]
    finding = jit.compare(classifier(), classifier(1), (whole,), batches=[(small,)], min_top1=rows)
    assert finding and finding.metrics["logits"].top1 == rows < 1
    finding = jit.compare(classifier(), classifier(1), (whole,), batches=[(small,)], max_error=0.2)
    assert not finding and np.array_equal(finding.inputs[0], small)
    assert finding.error == pytest.approx(expected(small, 1)[0], rel=1e-4)


def test_no_gate_passes_a_detector_whose_scores_are_zero():
    signature = "(float[1, 7, 9] x) => (float[1, 7, 9] y)"
    rounded = "s = Constant<value = float {4}>() q = QuantizeLinear(x, s) y = DequantizeLinear(q, s)"
    x = RNG.random((1, 7, 9), np.float32) * np.float32([1000] * 4 + [1] * 3)[:, None]
    for gate in ({"max_error": 0.05}, {"min_top1": 0.0}, {"max_kl": 100}):
        finding = jit.compare(model(signature, "y = Identity(x)"), model(signature, rounded), (x,), **gate)
        assert finding.error < 0.01 and finding.verdict == "differ"
        assert "the output y has only 0 in [:, 4:7]" in finding.headline


def test_a_destroyed_part_is_placed_where_it_is_lost_and_not_where_most_error_is_made():
    signature = "(float[64, 4] boxes, float[64, 3] scores) => (float[64, 7] y)"

    def rounded(name, result, step):
        scale = f"s_{name} = Constant<value = float {{{step}}}>()"
        return f"{scale} q_{name} = QuantizeLinear({name}, s_{name}) {result} = DequantizeLinear(q_{name}, s_{name})"

    a = model(signature, "b = Abs(boxes) y = Concat<axis = 1>(b, scores)")
    steps = rounded("boxes", "r", 9), "b = Abs(r)", rounded("b", "c", 11), "j = Concat<axis = 1>(c, scores)"
    b = model(signature, " ".join([*steps, rounded("j", "y", 4.3)]))
    inputs = 1000 * RNG.random((64, 4), np.float32), RNG.random((64, 3), np.float32)
    finding = jit.compare(a, b, inputs, max_error=0.05)
    assert finding.node.outputs[0].name in ("q_j", "y") and finding.cause.kind == "quantization"
    assert finding.debug().node is finding.node


def _with(x, place, part):
    y = x + 0.003 * np.abs(x) * RNG.standard_normal(x.shape)
    y[place] = part
    return y


def test_parts_of_any_form_are_seen():
    image = RNG.standard_normal((2, 64, 16, 16))
    assert "[:, 5]" in damage(image, _with(image, np.s_[:, 5], 0))
    assert "unrelated numbers in [:, 5]" in damage(image, _with(image, np.s_[:, 5], image[:, 6]))
    assert "[:, :, :, 15]" in damage(image, _with(image, np.s_[..., 15], 3.0))
    assert "from [1, 3, 0, 0]" in damage(image, _with(image, np.s_[1, 3, :4], 0))
    assert "[1]" in damage(image, _with(image, 1, 0))
    faint = image * np.where(np.arange(64) == 9, 1e-4, 1)[:, None, None]
    assert "[:, 9]" in damage(faint, _with(faint, np.s_[:, 9], 0))
    assert damage(X, np.zeros_like(X)).startswith("has only 0,")


@pytest.mark.parametrize("shape", [(1, 1000), (4, 1000), (32, 10), (1, 8, 5000), (2, 16, 8, 8), (384,)])
def test_noise_and_honest_quantization_destroy_nothing(shape):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        x = rng.standard_normal(shape)
        alike = rng.standard_normal(shape[-1]) + 0.05 * x
        for old in (x, alike, np.maximum(x, 0), softmax(3 * x), 1 / (1 + np.exp(4 - 3 * x))):
            step = np.ptp(old) / 255
            assert damage(old, np.round(old / step) * step) is None
            assert damage(old, old.astype(np.float16)) is None
        for new in (x + 0.2 * rng.standard_normal(shape), 2 * x, x + 5):
            assert damage(x, new) is None


def test_a_wrong_row_is_counted_and_not_taken_for_damage():
    new = X.copy()
    new[3] = np.roll(X[3], 1)
    assert Gates(min_top1=31 / 32).passes({"y": X}, {"y": new})
    assert not Gates(min_top1=0.99).passes({"y": X}, {"y": new})


def test_no_gate_passes_a_nan_or_another_shape_in_any_output():
    for other in (np.where(X > 2, np.nan, X), X[:5]):
        assert not Gates(min_top1=0).passes({"logits": X, "present": X}, {"logits": X, "present": other})


def test_gates_that_cannot_hold_are_refused():
    for options in ({"min_top1": 99}, {"max_kl": -1}, {"max_error": "1%"}, {"max_error": np.nan}):
        with pytest.raises(jit.Error, match="is a number from 0"):
            jit.compare(classifier(), classifier(), (X,), **options)
    with pytest.raises(jit.Error, match="one or the other"):
        jit.compare(classifier(), classifier(), (X,), max_error=0.1, rtol=0.1)
    with pytest.raises(jit.Error, match="Use max_error"):
        jit.compare(np.sum, np.sum, (X,), min_top1=0.5)


def test_gates_from_a_shell(tmp_path, capsys):
    files = [str(jit.export(classifier(step), tmp_path / f"{step}.onnx")) for step in (None, 1)]
    np.savez(tmp_path / "whole.npz", x=np.round(X))
    np.savez(tmp_path / "x.npz", x=X)
    command = ["compare", *files, "--inputs", str(tmp_path / "whole.npz")]
    assert main([*command, "--max-error", "0", "--min-top1", "1", "--max-kl", "0"]) == 0
    capsys.readouterr()
    assert main([*command, "--batches", str(tmp_path / "x.npz"), "--max-kl", "1e-4", "--json"]) == 1
    kl = json.loads(capsys.readouterr().out)["metrics"]["logits"]["kl"]
    assert kl == pytest.approx(expected(X, 1)[2].mean() / 2, rel=1e-4)


def test_the_worst_rows_are_listed_and_opened():
    whole, kl = np.round(X[:5]), expected(X, 1)[2]
    finding = jit.compare(classifier(), classifier(1), {"x": whole}, batches=[{"x": X}], min_top1=1)
    swapped = np.flatnonzero((X + X).argmax(-1) != np.round(X + X).argmax(-1))
    worst, row = finding.worst_rows()[0], swapped[kl[swapped].argmax()]
    assert (worst.batch, worst.at, worst.choices[0]) == (1, (row,), X[row].argmax())
    assert worst.kl == pytest.approx(kl[row], rel=1e-4) and finding.worst_rows("present") == []
    opened = finding.open_row(worst)
    assert np.array_equal(opened.inputs["x"], X[row : row + 1]) and opened.error == pytest.approx(worst.error)
