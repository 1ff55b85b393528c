"""jit.first_nonfinite and jit.check_schedules."""

import json

import numpy as np
import pytest

import jitscope as jit
from jitscope.ir.builder import Builder, clone
from support.asserts import assert_same, debugged
from support.models import minilm_inputs, minilm_path
from support.random_programs import generate

X = np.array([[1.0, -2.0, 0.0], [3.0, 1000.0, 5.0]])
MASK = np.array([0, 0, -np.inf])


def blame(function, *inputs):
    return jit.first_nonfinite(jit.script(function), inputs or (X,))


def test_the_sentence_has_the_node_its_source_and_its_ranges():
    def f(x):
        shifted = x + 1
        return np.tanh(np.sqrt(shifted))

    finding = blame(f)
    line = finding.node.source.line
    assert str(finding).endswith(
        f"The NaN began at sqrt (line {line}: return np.tanh(np.sqrt(shifted))), where shifted lies in [-1, 1001]."
    )
    assert repr(finding) == f"<Finding of first_nonfinite: {finding}>"
    assert finding.debug().node is finding.node
    assert_same(finding.inputs, (X,))


def test_a_mask_that_a_softmax_absorbs_is_not_blamed():
    def attend(x):
        return jit.nn.softmax(np.where(x == 0, -np.inf, x) + MASK, axis=-1)

    def by_hand(x):
        scores = x + np.log(np.array([1.0, 1.0, 0.0]))
        return np.exp(scores - scores.max())

    assert blame(attend).ok
    assert "log" in str(blame(by_hand)) and blame(by_hand).ok
    assert blame(lambda x: np.log(attend(x))).node.op == "log"
    assert blame(lambda x: attend(np.sqrt(x))).node.op == "sqrt"
    assert blame(lambda x: attend(np.exp(x))).node.op == "exp"


def test_a_row_that_is_all_masked_is_blamed_on_the_softmax():
    finding = blame(lambda x, mask: jit.nn.softmax(x + mask, axis=-1), X, np.array([[0.0], [-np.inf]]))
    assert finding.node.op == "softmax" and finding.operands[0].infs == 3


def test_an_overflow_is_blamed_for_the_nan_that_it_turns_into():
    assert "The inf began at exp" in str(blame(lambda x: np.exp(x) / np.exp(x).sum()))


def test_only_what_reaches_the_output_is_blamed():
    assert blame(lambda x: np.where(x > 0, np.log(x), np.arcsin(x))).node.op == "arcsin"
    assert blame(lambda x: np.concatenate([np.sqrt(x), np.arcsin(x)])[2:].sum()).node.op == "arcsin"
    assert blame(lambda x: (np.sqrt(x) + np.arccosh(4 - x))[1]).node.op == "arccosh"


def test_a_nan_is_followed_through_writes_forks_and_loops():
    def fill(row, x):
        for turn in range(5):
            row[0] = np.sqrt(x[1, 0] - turn)

    def f(x):
        out = np.zeros((2, 2))
        jit.wait(jit.fork(fill, out[1], x))
        out *= 2
        return [out.sum()]

    finding = blame(f)
    assert finding.node.op == "sqrt" and finding.debug().inputs == (-1,)
    assert (finding.operands[0].low, finding.operands[0].high) == (-1, -1)


def test_an_op_that_overwrites_its_operand_is_shown_what_it_read():
    def f(x):
        x /= x
        return x

    x = X.copy()
    assert "x lies in [-2, 1000]" in str(blame(f, x))
    assert_same(x, X)


def test_a_nan_in_an_input_is_named_as_that():
    finding = blame(lambda x, y: np.tanh(x) + y, X, X * np.nan)
    assert finding.node.op == "add" and "comes from the input 'y'" in str(finding)
    assert blame(lambda x: x, MASK).node is None


def test_an_overflow_that_decides_finite_outputs_is_a_finding():
    def rms_norm(x):
        gate = 1 / (1 + np.exp(x))  # overflows first, and harmlessly
        return gate + x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True))

    finding = blame(rms_norm, X.astype(np.float16))
    assert not finding.ok and finding.node.op == "multiply" and "finite, but an overflow decides it" in str(finding)
    assert blame(lambda x: x / np.square(x), X.astype(np.float16) + 3).node.op == "square"
    for harmless in (lambda x: 1 / (1 + np.exp(x)), lambda x: np.tanh(np.exp(x)), lambda x: np.exp(np.log(x * 0))):
        assert blame(harmless).ok and "reaches no output" in str(blame(harmless))


def test_a_nan_in_a_returned_future_is_seen():
    assert blame(lambda x: [jit.fork(np.sqrt, x)]).node.op == "sqrt"


def test_a_nan_that_a_where_drops_is_mentioned():
    given = blame(lambda x: np.where(np.isnan(x), 0, x), X * np.nan)
    assert given.ok and "from the input 'x' reaches no output" in str(given)
    assert "No NaN" not in str(blame(lambda x: np.where(x > -5, x, np.nan)))


def test_a_nan_is_followed_by_rows_through_products_and_norms():
    def f(x):
        h = np.concatenate([np.sqrt(x[:1]), np.arcsin(x[1:])])
        return jit.nn.softmax(jit.nn.layer_norm(h @ np.ones((3, 4))))[1]

    assert blame(f).node.op == "arcsin"
    assert blame(lambda x: (np.sqrt(x) @ np.full((3, 2), 1e307))[1]).node.op == "matmul"


def test_a_nan_planted_in_minilm_is_found_by_name(tmp_path):
    minilm = jit.load(minilm_path())
    assert jit.first_nonfinite(minilm, minilm_inputs()).ok

    graph = clone(minilm)
    root = graph.node("/encoder/layer.3/output/LayerNorm/Sqrt")
    root.set_inputs([Builder(graph, root).op("onnx::Neg", root.inputs[0])])
    finding = jit.first_nonfinite(graph, minilm_inputs())
    assert finding.node is root and root.name in str(finding)
    folder = finding.save(tmp_path)
    small = jit.load(folder / "graph.onnx")
    assert [node.op for node in small.nodes()] == ["onnx::Sqrt"]
    assert not jit.first_nonfinite(small, dict(np.load(folder / "inputs.npz"))).ok

    graph = clone(minilm)
    product = graph.node("/encoder/layer.3/intermediate/dense/MatMul")
    weight = product.inputs[1].constant.copy()
    weight[7, 7] = np.nan
    product.inputs[1].node.attrs = {"value": weight}
    finding = jit.first_nonfinite(graph, minilm_inputs())
    assert finding.node is product and f"the constant {product.inputs[1].name!r}" in str(finding)


def fill(x):
    x[0] = 7


def count_up(x):
    x[0] = x[0] + 1


def read_before_wait(x):
    future = jit.fork(fill, x)
    total = x.sum()
    jit.wait(future)
    return total


def lost_update(x):
    futures = [jit.fork(count_up, x) for _ in range(2)]
    for future in futures:
        jit.wait(future)


def blink(x):
    y = np.ones(2)
    for _ in range(300):
        y = np.sin(y)
    x[1] = 1
    x[1] = 0


def glance(x):
    y = np.ones(2)
    for _ in range(40):
        y = np.cos(y)
    return x.max()


def narrow_window(x):
    writer, reader = jit.fork(blink, x[1:]), jit.fork(glance, x)
    jit.wait(writer)
    return jit.wait(reader)


def note(log, item):
    log.append(item)


def shared_list(x):
    log = []
    first, second = jit.fork(note, log, 1), jit.fork(note, log, 2)
    jit.wait(first)
    jit.wait(second)
    return log


def forget(x):
    jit.fork(fill, x)


def grandchild(x):
    jit.wait(jit.fork(forget, x))
    return x * 2


@pytest.mark.parametrize(
    ("function", "ops"),
    [
        (read_before_wait, {"setitem", "sum"}),
        (lost_update, {"setitem", "getitem"}),
        (narrow_window, {"setitem", "max"}),
        (shared_list, {"method.append"}),
        (grandchild, {"setitem", "multiply"}),
    ],
)
def test_a_race_is_found_and_its_schedule_shows_it(function, ops):
    script, x = jit.script(function), np.zeros(3)
    finding = jit.check_schedules(script, (x,))
    assert not finding.ok and {node.op for node in finding.race} == ops
    assert all(node.source.text.strip() in str(finding) for node in finding.race)
    assert not x.any()

    def seen(schedule):
        debugger = jit.debug(script, finding.inputs, schedule=schedule)
        debugger.resume()
        return repr((debugger.result, debugger.value("x")))

    assert seen(finding.schedule) != seen(None)
    debugger = finding.debug()
    assert debugger.node is finding.race[1] and finding.race[0] in [s.node for s in debugger.steps[:-1]]


def test_a_race_between_overlapping_inputs_depends_on_the_inputs():
    @jit.script
    def f(x, y):
        future = jit.fork(fill, x)
        total = y.sum()
        jit.wait(future)
        return total

    x = np.zeros(4)
    assert jit.check_schedules(f, (x[:2], x[2:])).ok
    assert not jit.check_schedules(f, (x[1:], x[:2])).ok


def test_one_race_is_found_among_many_writes_to_other_elements():
    def put(x, at, number):
        x[at] = number

    @jit.script
    def f(x, places):
        for number in range(len(places)):
            jit.fork(put, x, places[number], number)

    finding = jit.check_schedules(f, (np.zeros(40), list(range(40))), tries=1)
    assert finding.ok and not finding.remarks
    finding = jit.check_schedules(f, (np.zeros(40), [*range(40), 31]), tries=1)
    assert "turns 40 into 31 at input x[31]" in str(finding) and finding.race is not None


def test_a_race_that_decides_whether_the_run_fails(tmp_path):
    @jit.script
    def f(x):
        log = []
        jit.fork(note, log, x)
        return log[0]

    finding = jit.check_schedules(f, (1,))
    assert "usual order fails" in str(finding)
    schedule = json.loads((finding.save(tmp_path) / "schedule.json").read_text())
    assert debugged(jit.load(next(tmp_path.glob("graph.*"))), schedule=schedule)(1) == 1


def test_writes_that_commute_are_ok_with_a_remark():
    def bump(x):
        x += 1

    @jit.script
    def f(x):
        jit.fork(bump, x)
        jit.fork(bump, x)

    finding = jit.check_schedules(f, (np.zeros(2),))
    assert finding.ok and finding.schedule is None and "No wait stands between" in finding.remarks[0]


@pytest.mark.parametrize("seed", range(60))
def test_programs_without_races_are_ok(seed):
    function, source, inputs = generate(seed)
    finding = jit.check_schedules(jit.script(function), inputs)
    assert finding.ok and not finding.remarks, f"{finding}\n{source}"
