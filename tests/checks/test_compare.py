"""jit.compare and jit.check_rewrites on small graphs, each of which shows one thing."""

import zipfile

import numpy as np
import onnx
import pytest

import jitscope as jit
from jitscope.exporters.onnx.model import NotOnnx, to_onnx
from support.asserts import assert_same
from support.models import run_onnxruntime
from support.random_programs import generate

X = np.random.default_rng(0).standard_normal((4, 6)).astype(np.float32)


def model(signature, body):
    return jit.load(f'<ir_version: 10, opset_import: ["" : 21]> m {signature} {{ {body} }}')


def compare(a, b, *inputs, **options):
    return jit.compare(jit.script(a), jit.script(b), inputs or (X,), **options)


def ops(nodes):
    return [node.op.removeprefix("onnx::") for node in nodes if "onstant" not in node.op]


def guarded_log(guard=True):
    add = "e = Constant<value = float {1e-9}>() a = Add(h, e) l = Log(a)" if guard else "l = Log(h)"
    return model("(float[N, 3] x) => (float[N, 3] y)", f"t = Tanh(x) h = Abs(t) {add} n = Neg(l) y = Neg(n)")


def test_a_dropped_epsilon_is_found_with_no_inputs():
    a, b = guarded_log(), guarded_log(guard=False)
    finding = jit.compare(a, b)
    assert finding.headline == (
        "Results differ: removing Add(·, 1e-09) 'a' before Log turns -20.72 into -inf at output y[0, 0], with zeros."
    )
    assert repr(finding) == f"<Finding of compare: {finding}>" and not finding
    assert (ops(finding.before), finding.after) == (["Add"], [])
    assert finding.before == jit.diff(a, b).change_of(a.node("a")).before
    assert not finding.inputs[0].any()
    assert finding.matched == (5, 5)
    assert finding.errors[a.node("h")] == finding.errors[b.node("h")] == 0
    assert finding.errors[b.node("l")] == np.inf
    assert finding.differences[-1].rows[1] == ((0, 1), np.log(np.float32(1e-9)), -np.inf)
    assert finding.debug().node is a.node("a")
    assert finding.debug("after").node is b.node("l")


def test_an_integer_division_that_was_fused_is_found_with_no_inputs():
    signature = "(int64[2] x, int64[2] z) => (int64[2] y)"
    a = model(signature, "one = Constant<value = int64 {1}>() d = Div(one, x) y = Mul(d, z)")
    finding = jit.compare(a, model(signature, "y = Div(z, x)"))
    assert not finding.ok
    assert "Div" in ops(finding.before) and ops(finding.after) == ["Div"]


def test_the_saved_pair_is_small_and_fails_in_onnxruntime_too(tmp_path):
    folder = jit.compare(guarded_log(), guarded_log(guard=False)).save(tmp_path / "case")
    before, after = onnx.load(folder / "before.onnx"), onnx.load(folder / "after.onnx")
    assert [node.op_type for node in before.graph.node] == ["Constant", "Add", "Log"]
    assert [node.op_type for node in after.graph.node] == ["Log"]
    onnx.checker.check_model(before, full_check=True)
    inputs = dict(np.load(folder / "inputs.npz"))
    assert np.isfinite(run_onnxruntime(before, inputs)).all() and np.isinf(run_onnxruntime(after, inputs)).all()
    assert "removing Add" in (folder / "finding.txt").read_text(encoding="utf-8")


def test_a_scripted_pair_is_saved_as_onnx(tmp_path):
    finding = compare(lambda x: np.exp(np.sin(np.tanh(x))), lambda x: np.exp(np.cos(np.tanh(x))))
    zipfile.ZipFile(finding.save(tmp_path / "case.zip")).extractall(tmp_path)
    before, after = (jit.load(next(tmp_path.glob(f"{side}.*"))) for side in ("before", "after"))
    assert (ops(before.nodes()), ops(after.nodes())) == (["Sin"], ["Cos"])
    assert_same(list(np.load(tmp_path / "inputs.npz").values()), [np.tanh(X)])
    with pytest.raises(jit.Error, match="no failing case"):
        compare(lambda x: x, lambda x: x).save(tmp_path / "none")


def naive_softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def layer_norm(x):
    centred = x - x.mean(-1, keepdims=True)
    return centred / np.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)


SOUND = {
    "division": (lambda x: x / 3, lambda x: x * (1 / 3), None),
    "products": (lambda x: (x @ x.T) @ x, lambda x: x @ (x.T @ x), "overflow"),
    "softmax": (naive_softmax, lambda x: jit.nn.softmax(x, axis=-1), "overflow"),
    "norm": (layer_norm, lambda x: (x - x.mean(-1, keepdims=True)) * (x.var(-1, keepdims=True) + 1e-5) ** -0.5, None),
    "log1p": (lambda x: np.log(1 + x * x), lambda x: np.log1p(x * x), "rounding"),
    "cancelling": (lambda x: (x + 100) - 100, lambda x: x + 0, "rounding"),
    "root": (lambda x: np.sqrt(x * x * x * x), lambda x: x * x, "underflow"),
}


@pytest.mark.parametrize("name", SOUND)
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_sound_fusion_is_ok_with_a_remark(name, dtype):
    a, b, remark = SOUND[name]
    finding = compare(a, b, X.astype(dtype))
    assert finding.ok, str(finding)
    assert finding.before == finding.after == [] and finding.tried[0] == "the given inputs"
    assert remark is None or any(remark in text for text in finding.remarks)


WRONG = {
    "NaN": (lambda x: x * 0, lambda x: np.zeros_like(x)),
    "zeros": (lambda x: x > 0, lambda x: x >= 0),
    "negative zeros": (lambda x: np.signbit(x + 0.0), lambda x: np.signbit(x)),
    "halves": (lambda x: np.floor(x + 0.5), lambda x: np.rint(x)),
    "large values": (lambda x: np.clip(x, -100, 100), lambda x: x + 0),
    "infinities": (lambda x: np.isfinite(x), lambda x: ~np.isnan(x)),
    "the given inputs": (lambda x: x * 2, lambda x: x * 2.01),
}


@pytest.mark.parametrize("label", WRONG)
def test_each_kind_of_edge_value_finds_its_fault(label):
    a, b = WRONG[label]
    finding = compare(a, b)
    assert not finding.ok and finding.tried[-1] == label and finding.before
    with np.errstate(all="ignore"):
        assert not np.array_equal(a(*finding.inputs), b(*finding.inputs), equal_nan=True)


def test_a_fault_in_the_few_elements_that_are_picked_is_found():
    finding = compare(lambda x, i: x[i] * 0, lambda x, i: np.zeros_like(x[i]), np.ones(500), np.array([3, 1]))
    assert not finding.ok and np.isnan(finding.inputs[0][3])


def test_a_huge_element_hides_nothing():
    x = np.array([1e30, 1.0, 2.0], np.float32)
    assert compare(lambda x: x + 1, lambda x: x + 2, x).tried == ["the given inputs"]


def test_the_tolerance_follows_the_dtype_and_can_be_set():
    a, b = lambda x: x * 3, lambda x: x * 3.002
    assert compare(a, b, X.astype(np.float16)).ok
    assert not compare(a, b).ok
    assert compare(a, b, rtol=1e-2).ok
    assert compare(lambda x: np.tanh(x), lambda x: np.tanh(x) + 0.01, atol=0.02).ok
    assert not compare(*SOUND["division"][:2], rtol=0).ok
    with pytest.raises(jit.Error, match="rtol"):
        compare(a, b, rtol=-1)


def test_another_dtype_or_shape_is_a_difference():
    assert "i64[3] into f64[3]" in str(compare(lambda x: x + 0, lambda x: x + 0.0, np.arange(3)))
    assert "f32[6] into f32[4]" in str(compare(lambda x: x.sum(axis=0), lambda x: x.sum(axis=1)))


def test_the_first_change_on_the_way_to_the_output_is_blamed():
    def a(x):
        unused = np.sin(x)
        return np.exp(np.tanh(x / 3) + 1) / 7, unused * 0

    def b(x):
        unused = np.cos(x)
        return np.exp(np.tanh(x * (1 / 3)) - 1) * (1 / 7), unused * 0

    finding = compare(a, b)
    assert (ops(finding.before), ops(finding.after)) == (["add"], ["subtract"])


def test_a_fault_is_followed_into_calls_forks_and_loops():
    def make(step):
        def body(x):
            for turn in range(4):
                x = step(x, turn)
            return x

        return lambda x: np.tanh(jit.wait(jit.fork(body, x)))

    finding = compare(make(lambda x, turn: x + min(turn, 5)), make(lambda x, turn: x + min(turn, 2)))
    assert finding.change.details == ("5 → 2",)
    debugger = finding.debug()
    assert debugger.node is finding.node and debugger.inputs == (3, 2)


def test_effects_on_inputs_count_and_the_callers_arrays_are_left_alone():
    def a(x):
        x[0] = 1
        return x.size

    def b(x):
        x[1] = 1
        return x.size

    x = X.copy()
    finding = compare(a, b, x)
    assert "at input x[0, 0]" in str(finding) and finding.node.op == "setitem"
    assert_same(x, X)
    assert compare(a, a, x).ok


def test_prints_are_compared_and_not_printed(capsys):
    finding = compare(lambda x: print(x.min()), lambda x: print(x.max()))
    assert (ops(finding.before), ops(finding.after)) == (["min"], ["max"])
    assert capsys.readouterr().out == ""


def test_one_side_failing():
    good, bad = lambda x: np.tanh(x) @ x.T, lambda x: np.tanh(x) @ x
    finding = compare(good, bad)
    assert "fails at matmul (ValueError" in str(finding)
    assert finding.debug("after").error is not None
    assert "where the first graph fails" in str(compare(bad, good))
    with pytest.raises(jit.ExecutionError):
        compare(bad, bad)


def test_a_run_that_never_ends_is_cut_off():
    def a(x):
        for _ in range(3):
            x = x / 2
        return x

    def b(x):
        while x.size:
            x = x / 2
        return x

    assert "has not ended" in str(compare(a, b))


def test_an_op_that_nothing_can_run_is_an_error_and_no_finding():
    a, b = (jit.parse(f"graph f(%x: f32[2]) {{ %y = {op}(%x) return %y }}") for op in ("tanh", "my::Tanh"))
    with pytest.raises(jit.Error, match="nothing here can run"):
        jit.compare(a, b)


def test_random_ops_draw_alike_wherever_they_stand():
    signature = "(float[3] x) => (float[3] y)"
    normal, uniform = "n = RandomNormalLike(x)", "u = RandomUniformLike(x)"
    a, b = model(signature, f"{normal} {uniform} y = Sub(n, u)"), model(signature, f"{uniform} {normal} y = Sub(n, u)")
    assert jit.compare(a, b).ok
    assert not jit.compare(a, model(signature, f"{normal} {uniform} y = Sub(u, n)")).ok


def test_inputs_and_outputs_may_be_renamed_or_reordered():
    a = model("(float[2] x, float[2] y) => (float[2] p, float[2] q)", "p = Exp(x) q = Sin(y)")
    reordered = model("(float[2] y, float[2] x) => (float[2] q, float[2] p)", "p = Exp(x) q = Sin(y)")
    both = model("(float[2] v, float[2] u) => (float[2] s, float[2] r)", "r = Exp(u) s = Sin(v)")
    for b in (reordered, both):
        finding = jit.compare(a, b, {"y": np.ones(2, np.float32), "x": np.zeros(2, np.float32)})
        assert finding.ok and "another order" in str(finding) and list(finding.inputs) == ["x", "y"]
    fewer = model("(float[2] x, float[2] y) => (float[2] q)", "q = Sin(y)")
    assert "lacks the output 'p'" in str(jit.compare(a, fewer))
    assert jit.compare(fewer, a).ok
    assert compare(lambda x, y: x - y, lambda p, q: p - q, X, X + 1).ok
    assert not compare(lambda x, y: x - y, lambda p, q: q - p, X, X + 1).ok
    assert not compare(lambda x: (x + 1, x * 2), lambda x: (x * 2, x + 1)).ok


def test_generated_inputs_are_valid():
    graph = model(
        "(int64[B, T] ids, int64[B, T] keep, float[5, D] table, float[D] bias) => (float[B, T, D] y)",
        "rows = Gather(table, ids) sum = Add(rows, bias) flag = Cast<to = 9>(keep)"
        "last = Constant<value = int64[1] {2}>() column = Unsqueeze(flag, last) y = Where(column, sum, rows)",
    )
    finding = jit.compare(graph, graph)
    ids, keep, table, bias = finding.inputs
    assert ids.shape == keep.shape and table.shape[1:] == bias.shape
    assert set(ids.flat) == set(range(5)) and set(keep.flat) == {0, 1} and keep[:, 0].all()
    assert finding.ok and {"zeros", "large values", "NaN"} <= set(finding.tried)


def test_a_size_that_was_taken_for_fixed_is_found():
    signature = "(float[N, 3] x) => (float[N, 3] y)"
    b = model(signature, "s = Constant<value = int64[2] {2, 3}>() y = Reshape(x, s)")
    assert not jit.compare(model(signature, "s = Shape(x) y = Reshape(x, s)"), b).ok


def test_a_graph_with_no_types_asks_for_inputs():
    with pytest.raises(jit.Error, match="Pass inputs="):
        jit.compare(jit.script(lambda x: x), jit.script(lambda x: x + 0))


def test_progress_is_told():
    heard = []
    compare(lambda x: x, lambda x: x + 0, progress=lambda *news: heard.append(news))
    assert ("Trying zeros", 1, 17) in heard and all(0 <= done <= total for _, done, total in heard)


def many_rewrites():
    lines = [f"%t{at} = transpose(%v{at}) %u{at} = transpose(%t{at}) %v{at + 1} = sin(%u{at})" for at in range(200)]
    lines[160] = "%e = square(%v160) %v161 = sqrt(%e)"
    lines.append("%t = transpose(%v200) %u = transpose(%t) %y = sin(%u)")
    return jit.parse(f"graph f(%v0: f32[3,3]) {{ {' '.join(lines)} return %y }}")


ROOT = jit.rule(lambda x: np.sqrt(np.square(x)), lambda x: x, name="root_of_square")


def test_a_wrong_rule_among_two_hundred_sound_rewrites_is_named():
    assert jit.check_rewrites(sound := jit.optimize(many_rewrites())).ok
    assert len(sound.history.rewrites) >= 200
    graph = jit.optimize(many_rewrites(), ["peephole", ROOT, "dce"])
    finding = jit.check_rewrites(graph)
    assert finding.rewrite.rule == "root_of_square" and "root_of_square" in str(finding)
    assert graph.history.rewrites[finding.rewrite_index] is finding.rewrite
    assert ops(finding.before) == ["square", "sqrt"]


def test_the_first_guilty_rewrite_is_named_although_a_later_one_shows_sooner():
    zero = jit.rule(lambda x: x * 0, lambda x: np.zeros_like(x), name="times_zero")
    graph = jit.optimize(jit.script(lambda x, y: (x * 0, np.sqrt(np.square(y)))), [zero, ROOT])
    finding = jit.check_rewrites(graph, (X, X))
    assert finding.rewrite.rule == "times_zero" and np.isnan(finding.inputs[0]).any()


def test_check_rewrites_needs_a_history():
    with pytest.raises(jit.Error, match="no history"):
        jit.check_rewrites(guarded_log())
    assert jit.check_rewrites(jit.script(lambda x: x.T.T * (2 + 3)), (X,)).ok


@pytest.mark.parametrize("seed", range(25))
def test_the_default_passes_are_never_blamed(seed):
    function, source, inputs = generate(seed)
    script = jit.script(function)
    optimized = jit.optimize(script)
    assert jit.check_rewrites(optimized, inputs, allow_unchecked=True), source
    assert jit.compare(script, optimized, inputs, allow_unchecked=True), source


def test_control_flow_goes_back_to_onnx():
    graph = model(
        "(float[3, 2] x, int64 n, bool c) => "
        "(float[2] last, float[?, 2] all, float[2] sum, float[3, 2] sums, float[3, 2] z)",
        """top = Constant<value = float {0.5}>()
        first = Constant<value = float[2] {1, 2}>()
        last, all = Loop(n, , first) <body = b (int64 i, bool go, float[2] v) => (bool again, float[2] w, float[2] s) {
            again = Identity(go) f = Cast<to = 1>(i) w = Add(v, f) s = Neg(w) }>
        sum, sums = Scan(first, x) <num_scan_inputs = 1,
            body = s (float[2] a, float[2] row) => (float[2] t, float[2] o) {
            t = Add(a, row) o = Identity(t) }>
        z = If(c) <then_branch = t () => (float[3, 2] p) { p = Clip(x, , top) },
                   else_branch = e () => (float[3, 2] q) { q = Identity(x) }>""",
    )
    inputs = {"x": X[:3, :2].copy(), "n": np.array(3), "c": np.array(True)}
    for each in (graph, jit.optimize(graph)):
        written = to_onnx(each)
        assert [output.name for output in written.graph.output] == [value.name for value in graph.outputs]
        assert_same(tuple(run_onnxruntime(written, inputs)), jit.SimpleExecutor(graph)(**inputs))
    with pytest.raises(NotOnnx, match="cbrt"):
        to_onnx(jit.parse("graph f(%x: f32[2]) { %y = cbrt(%x) return %y }"))


def test_models_whose_inputs_cannot_be_the_same_are_refused():
    a, b = (jit.parse(f"graph g(%x: f32[{shape}]) {{ %y = exp(%x) return %y }}") for shape in ("N,3", "1,3,4"))
    with pytest.raises(jit.Error, match="must be f32"):
        jit.compare(a, b)


def test_a_mask_in_which_one_means_ignore_is_made_up_that_way():
    def attend(x, padding_mask):
        return jit.nn.softmax(np.where(padding_mask, -np.inf, x))

    graph = jit.load(jit.script(attend), ("f32[2,8]", "bool[2,8]"))
    finding = jit.compare(graph, graph)
    assert finding.ok and np.isfinite(jit.SimpleExecutor(graph)(*finding.inputs)).all()


@pytest.mark.parametrize(("name", "saved"), [("../../up", "up"), ("/layer/Add", "layer_Add"), ("a/b", "a/b")])
def test_a_saved_input_has_a_name_that_cannot_leave_its_folder(name, saved, tmp_path):
    header = f'<ir_version: 10, opset_import: ["" : 21]> m (float[4] "{name}") => (float[4] y)'
    folder = jit.compare(*(f'{header} {{ y = {op}("{name}") }}' for op in ("Sin", "Cos"))).save(tmp_path / "case")
    inputs = dict(np.load(folder / "inputs.npz"))
    assert list(inputs) == [saved]
    assert jit.compare(folder / "before.onnx", folder / "after.onnx", inputs).verdict == "differ"
