"""Two runs in step inside loops, branches and forks. They must stop at the planted faults, and nowhere else."""

import random

import numpy as np
import onnx.parser
import pytest

import jitscope as jit
from jitscope.stepping import strides
from support.stops import X, stops


def chain(before, first, second, after, turns=3):
    def run(x):
        x = before(x)
        for _ in range(turns):
            x = second(first(x) * 2) + 1
        return after(x) + 1

    return jit.script(run)


@pytest.mark.parametrize("carries", [False, True])
def test_each_fault_before_in_and_after_a_loop_is_a_stop(carries):
    right, wrong = chain(np.sqrt, np.sin, np.tanh, np.exp), chain(np.square, np.cos, np.arcsinh, np.log1p)
    found, debugger = stops(right, wrong, carries=carries)
    assert found == [("sqrt",), *((op, turn) for turn in range(3) for op in ("sin", "tanh")), ("exp",)]
    assert np.array_equal(debugger.result, debugger.other.result) == carries


def test_a_comparison_names_a_fault_right_after_a_faulty_loop():
    finding = jit.compare(chain(np.sqrt, np.sin, np.tanh, np.exp), chain(np.sqrt, np.cos, np.tanh, np.arctan), (X,))
    assert finding.node.op == "cos" and len(finding.later) == 1 and "arctan" in finding.explanation


@pytest.mark.parametrize("seed", range(8))
def test_random_bodies_stop_at_their_faults_alone(seed):
    rng, functions = random.Random(seed), [np.sin, np.cos, np.tanh, np.arctan, np.arcsinh]
    right = rng.sample(functions, 4)
    planted = sorted(rng.sample(range(4), rng.randint(1, 3)))
    wrong = [np.expm1 if at in planted else each for at, each in enumerate(right)]

    def nested(f, g, h, k):
        def run(x):
            for i in range(2):
                x = f(x * 0.5) * 0.7
                for j in range(2):
                    x = g(x * 0.4) * 0.6 + 0.1 if i == j else h(x * 0.3) * 0.8 + 0.2
                x = jit.wait(jit.fork(k, x * 0.9)) * 0.5 + 0.3
            return x

        return jit.script(run)

    turns = [[(0,), (1,)], [(0, 0), (1, 1)], [(0, 1), (1, 0)], [(0,), (1,)]]
    executor = rng.choice(["simple", "static", "parallel"])
    found, _ = stops(nested(*right), nested(*wrong), carries=seed % 2, executor=("simple", executor))
    assert sorted(found) == sorted((right[at].__name__, *each) for at in planted for each in turns[at])


def test_a_sound_rewrite_beside_a_fault_is_no_stop():
    """The diff pairs the two `divide` and the two `multiply` by name, though the quotient is the product."""

    @jit.script
    def right(x):
        for _ in range(3):
            x = np.sin(x) / 3 + np.sqrt(x * x + 1)
        return x

    @jit.script
    def wrong(x):
        for _ in range(3):
            x = np.cos(x) * (1 / 3) + np.hypot(x, 1)
        return x

    for dtype in (np.float64, np.float32):
        assert stops(right, wrong, (X.astype(dtype),))[0] == [("divide", turn) for turn in range(3)]


@pytest.mark.parametrize("schedule", [None, 1, 2])
def test_forks_of_one_node_are_paired_by_their_turns(schedule):
    def fan(function):
        def run(x):
            futures = [jit.fork(lambda y: function(y + 1) * 2, x * i) for i in range(len(x) // 2)]
            return sum([jit.wait(each) for each in futures])

        return jit.script(run)

    _, debugger = stops(fan(np.sin), fan(np.tanh), schedule=schedule, executor=("simple", "parallel"))
    parted = [pair for pair in debugger.pairs if pair.is_difference]
    assert sorted(pair.turns for pair in parted) == [(0,), (1,), (2,), (3,)]
    for pair in parted:
        y = X * pair.turns[0] + 1
        np.testing.assert_array_equal(debugger.values(pair), [np.sin(y), np.tanh(y)])


def test_writes_in_place_are_replayed_on_what_they_found():
    def accumulate(step):
        def run(x):
            total = np.zeros_like(x)
            for _ in range(3):
                total += step(x + total)
                total *= 0.5
            return total

        return jit.script(run)

    assert stops(accumulate(np.sin), accumulate(np.cos))[0] == [("sin", turn) for turn in range(3)]


def test_a_fault_that_changes_how_often_a_loop_turns():
    def halving(factor, function):
        def run(x):
            while x.max() > 0.1:
                x = function(x * factor + 0.001)
            return x

        return jit.script(run)

    found, debugger = stops(halving(0.5, np.sin), halving(0.25, np.tanh))
    assert found[:4] == [("multiply", 0), ("sin", 0), ("multiply", 1), ("sin", 1)] and debugger.other.done


def test_a_fault_that_no_inner_pair_shows_is_a_stop_at_the_end_of_its_loop():
    def filling(last):
        def run(x):
            out = np.zeros_like(x)
            for i in range(3):
                out[i : i + last] = 1.0
                x = x + out
            return x * 2

        return jit.script(run)

    found, _ = stops(filling(1), filling(2))
    assert found and all(op != "multiply" for op, *_ in found)


def test_an_edit_in_a_loop_is_a_difference_in_its_turn():
    same = chain(np.sqrt, np.sin, np.tanh, np.exp)
    debugger = jit.debug(same, (X,), beside=same)
    debugger.run_to("sin")
    debugger.run_to("sin")
    debugger.other.edit("sin", 0.5)
    debugger.seek(0)
    assert debugger.seek_difference() and (debugger.node.op, debugger.pair.turns) == ("sin", (1,))


def test_a_fault_after_a_long_loop_is_found(monkeypatch):
    monkeypatch.setattr(strides, "LONGEST", 2)
    debugger = jit.debug(
        chain(np.sqrt, np.sin, np.tanh, np.exp, 1_050), (X,), beside=chain(np.sqrt, np.sin, np.tanh, np.log, 1_050)
    )
    assert debugger.seek_difference() and debugger.other.node.op == "log"


def test_the_loop_of_an_onnx_model():
    def model(first, second):
        return jit.load(
            onnx.parser.parse_model(
                f"""<ir_version: 10, opset_import: ["" : 21]>
                turning (double[8] x) => (double[8] y) <int64 n = {{3}}, bool go = {{1}}> {{
                    y = Loop <body = body (int64 i, bool c, double[8] h) => (bool on, double[8] out) {{
                        on = Identity(c) a = {first}(h) b = Add(a, x) d = {second}(b) out = Mul(d, x)
                    }}> (n, go, x)
                }}"""
            )
        )

    found, _ = stops(model("Sin", "Tanh"), model("Cos", "Sigmoid"))
    assert found == [(op, turn) for turn in range(3) for op in ("onnx::Sin", "onnx::Tanh")]


def carrying(function):
    def summed(h):
        s = h
        for _ in range(3):
            h = function(h) + 0.5
            s = s + h
        return s

    def both(h):
        s = h
        for _ in range(3):
            h = function(h) + 0.5
            s = s + h
        return s, h

    def counted(h):
        k = 0
        while k < 3:
            h = function(h) + 0.5
            k += 1
        return h

    return [jit.script(each) for each in (summed, both, counted)]


@pytest.mark.parametrize("at", range(3), ids=["summed", "both", "counted"])
def test_a_loop_that_carries_two_values(at):
    found, debugger = stops(carrying(np.tanh)[at], carrying(np.sin)[at])
    assert found == [("tanh", turn) for turn in range(3)] and debugger.pair.link.is_result


def test_a_faulty_write_in_place_is_a_stop():
    def shrinking(factor):
        def run(x):
            a, total = x.copy(), 0.0
            for _ in range(3):
                a *= factor
                total = total + a.sum()
            return a, total

        return jit.script(run)

    found, debugger = stops(shrinking(0.7), shrinking(0.75), carries=True)
    assert found == [("imultiply", turn) for turn in range(3)]
    np.testing.assert_array_equal(debugger.other.result[0], X * 0.7 * 0.7 * 0.7)


def cell(gate, function, blend):
    def run(h):
        for _ in range(3):
            z = gate(h)
            h = blend(z, h, function(z + h) * 0.9)
        return h

    return jit.script(run)


def bell(h):
    return np.exp(-h * h)


def bell_again(h):
    return 1 / np.exp(h * h)


def blend(z, h, c):
    return (1 - z) * h + z * c


def blend_again(z, h, c):
    return h + z * (c - h)


def blend_by_branch(z, h, c):
    return h + z * (c - h) if h.sum() > 4.3 else z * c + h * (1 - z)


@pytest.mark.parametrize(
    ("gate", "other"), [(bell_again, blend), (bell, blend_again), (bell_again, blend_again), (bell, blend_by_branch)]
)
def test_values_that_only_share_a_name_are_neither_paired_nor_blamed(gate, other):
    right = cell(bell, np.tanh, blend)
    found, debugger = stops(right, cell(gate, np.tanh, other))
    assert not found and max(pair.error for pair in debugger.pairs) < 1e-12
    wrong = cell(gate, np.sin, other)
    assert stops(right, wrong)[0] == [("tanh", turn) for turn in range(3)]
    assert jit.compare(right, wrong, (X,)).node.op == "sin"


def test_swapped_branches_beside_a_fault_are_no_stop():
    @jit.script
    def right(x):
        for i in range(4):
            x = np.tanh(x * 0.9 if i % 2 > 0 else x + 0.5) + 0.1
        return x

    @jit.script
    def wrong(x):
        for i in range(4):
            x = np.arctan(x + 0.5 if i % 2 <= 0 else x * 0.9) + 0.1
        return x

    assert stops(right, wrong)[0] == [("tanh", turn) for turn in range(4)]


def test_a_fault_in_a_branch_of_one_turn():
    def damped(factor):
        def run(x):
            for i in range(5):
                y = np.sin(x)
                if i == 3:
                    y = y * factor
                x = x + y
            return x

        return jit.script(run)

    assert stops(damped(0.5), damped(0.25))[0] == [("multiply", 3)]


def test_a_fault_that_a_state_of_zeros_masks_in_the_first_turn():
    def gated(bias):
        def run(xs, c):
            for x in xs:
                c = 1 / (1 + np.exp(-(x - bias))) * c + x
            return c

        return jit.script(run)

    found, _ = stops(gated(1.0), gated(0.9), (np.stack([X, -X, 2 * X]), np.zeros(8)))
    assert found == [("subtract", turn) for turn in range(3)]


def rows(prepare):
    def right(x, table):
        prepare(table)
        for t in range(4):
            x = np.tanh(x + table[t])
        return x * 2

    def wrong(x, table):
        prepare(table)
        for t in range(4):
            x = np.tanh(x + table[t + (t == 1)])
        return x * 2

    return jit.script(right), jit.script(wrong), (X, np.stack([X, -3 * X, X * X, -X]))


def test_carrying_over_a_view_leaves_its_base():
    found, debugger = stops(*rows(len), carries=True)
    assert found == [("getitem", 1)]
    np.testing.assert_array_equal(debugger.other.value("table"), debugger.value("table"))
    np.testing.assert_array_equal(debugger.result, debugger.other.result)


def test_runs_that_an_edit_has_not_healed_still_part():
    def write(table):  # so the view that is carried over takes its base with it
        table[0] += 1

    assert stops(*rows(write), carries=True)[0] == [("getitem", 1), ("multiply",)]


def test_a_loop_over_the_items_of_a_dict():
    def layered(function):
        def run(x, layers):
            for _, w in layers.items():
                x = function(x * w) + 1
            return x

        return jit.script(run)

    inputs = X, {"a": X + 1, "b": -X}
    assert not stops(layered(np.tanh), layered(np.tanh), inputs)[0]
    assert stops(layered(np.tanh), layered(np.sin), inputs)[0] == [("tanh", 0), ("tanh", 1)]


def test_a_numpy_integer_is_carried_over_for_an_int():
    @jit.script
    def right(table, picks):
        total = np.zeros(2)
        for t in range(3):
            total = total + table[:, picks[t]]
        return total

    @jit.script
    def wrong(table, picks):
        total = np.zeros(2)
        for t in range(3):
            total = total + table[:, min(picks[t], 1)]
        return total

    found, debugger = stops(right, wrong, (np.arange(6.0).reshape(2, 3), np.array([0, 2, 1])), carries=True)
    assert len(found) == 1 and debugger.other.result.tolist() == [3, 12]


def test_shared_random_numbers_are_not_the_cause_of_a_fault_in_their_loop():
    def sampler(least):
        def run(x, scales):
            rng = np.random.default_rng(3)
            for t in range(4):
                x = x * scales[max(t, least)] + rng.standard_normal(8)
            return x

        return jit.script(run)

    finding = jit.compare(sampler(0), sampler(2), (X, X[:4]))
    assert finding.node.op == "py.max" and finding.cause.kind != "randomness"


def test_what_fits_the_result_of_a_loop_is_not_the_cause_of_a_fault_in_it():
    @jit.script
    def right(x):
        picks = []
        for _ in range(2):
            picks.append(np.argmax(x))
            x = x + 3
        return x, np.stack(picks)

    @jit.script
    def wrong(x):
        picks = []
        for _ in range(2):
            picks.append(np.argmax(x // 4))
            x = x + 1  # so the result is lower by the 4 above
        return x, np.stack(picks)

    finding = jit.compare(right, wrong, (np.array([5, 6, 6, 5]),))
    assert "floor_divide" in finding.headline and not finding.cause.is_confirmed
    assert "same operands" not in finding.explanation


def test_a_fault_in_a_quantized_branch_is_not_put_down_to_a_quantizer():
    def model(first, last):
        return jit.load(
            onnx.parser.parse_model(
                f"""<ir_version: 10, opset_import: ["" : 21]>
                branching (float[8] x, bool c) => (float[8] y) <float s = {{0.01}}, int8 z = {{0}}> {{
                    y = If(c) <then_branch = one () => (float[8] out) {{
                        h = Sin(x) {first} t = Mul(a, x) u = {last}(t) out = Add(u, x)
                    }}, else_branch = other () => (float[8] same) {{ same = Identity(x) }}>
                }}"""
            )
        )

    plain, quantized = "a = Identity(h)", "q = QuantizeLinear(h, s, z) a = DequantizeLinear(q, s, z)"
    inputs, right, wrong = (X.astype(np.float32), np.array(True)), model(plain, "Tanh"), model(quantized, "Cos")
    assert stops(right, wrong, inputs)[0] == [("onnx::Tanh",)]
    finding = jit.compare(right, wrong, inputs)
    assert finding.node.op == "onnx::Cos" and finding.cause.kind != "quantization"
