"""jit.compare with generate=, on small models."""

import json
import tracemalloc

import numpy as np
import pytest

import jitscope as jit
from jitscope.cli import main

TABLE = ", ".join(f"{x:.3f}" for x in np.random.default_rng(0).standard_normal(6 * 6))
IDS = np.array([[1, 4, 2]])


def summing(past="past", present="present", new="Concat<axis = 1>(PAST, e)", scale="Identity(s)", tokens="T"):
    """A language model whose logits are a function of the sum of all embeddings so far."""
    text = f"""<ir_version: 10, opset_import: ["" : 21]>
    m (int64[B, {tokens}] input_ids, float[B, P, 6] PAST) => (float[B, 1, 6] logits, float[B, Q, 6] PRESENT)
    <float[6, 6] table = {{{TABLE}}}, int64[1] one = {{1}}, float most = {{1.5}}> {{
        e = Gather(table, input_ids) all = Concat<axis = 1>(PAST, e) s = ReduceSum(all, one)
        h = {scale} logits = Sin(h) PRESENT = {new}
    }}"""
    return jit.load(text.replace("PAST", past).replace("PRESENT", present))


def greedy(steps, function=lambda s: s):
    table, ids = np.float32(TABLE.split(", ")).reshape(6, 6), list(IDS[0])
    choices = []
    for _ in range(steps):
        total = table[ids].sum(0)
        choices.append((int(np.sin(total).argmax()), int(np.sin(function(total)).argmax())))
        ids.append(choices[-1][0])
    return choices


def test_both_sides_are_fed_the_tokens_of_the_reference():
    finding = jit.compare(summing(), summing(scale="Min(s, most)"), (IDS,), generate=12)
    choices = greedy(12, lambda s: np.minimum(s, 1.5))
    assert [(x.tokens[0][0], x.tokens[1][0]) for x in finding.steps] == choices
    assert finding.first_other_token == next((at, *x) for at, x in enumerate(choices) if x[0] != x[1])
    assert finding.step == next(at for at, x in enumerate(finding.steps) if x.error > 1e-5)
    assert [node.op for node in finding.after if "onstant" not in node.op] == ["onnx::Min"]
    assert finding.metrics["logits"].top1 == np.mean([x == y for x, y in choices])
    assert finding.debug().position > 0


def test_any_step_can_be_opened():
    finding = jit.compare(summing(), summing(scale="Min(s, most)"), (IDS,), generate=12)
    other = finding.at_step(11)
    assert other.inputs["past"].shape == (1, 13, 6) and other.error == pytest.approx(finding.steps[11].error)
    assert "at step 11" in other.headline and other.shown_step == 11
    with pytest.raises(jit.Error, match="from 0 to 11"):
        finding.at_step(12)


def test_a_wrong_cache_is_placed_where_it_is_made():
    wrong = summing(new="Neg(all)")
    finding = jit.compare(summing(), wrong, (IDS,), generate=4)
    assert (finding.step, finding.cache_was_wrong) == (0, False) and "Only the cache" in str(finding)
    assert "onnx::Neg" in [node.op for node in finding.after]
    finding = jit.compare(summing(), wrong, (IDS,), generate=4, outputs=["logits"])
    assert (finding.step, finding.cache_was_wrong) == (1, True)
    assert "The cache was already wrong, with an error of 2. It went wrong at step 0." in str(finding)


def test_a_cache_that_is_kept_in_another_way_is_no_fault():
    finding = jit.compare(summing(), summing(new="Identity(s)"), (IDS,), generate=6)
    assert finding.ok and "1 part of the cache" in str(finding)


def test_other_names_need_state():
    a, b = summing("memory", "kept"), summing("memory", "kept", new="Identity(e)")
    with pytest.raises(jit.Error, match=r"do not show what is fed back.*state=.*'memory'.*'kept'"):
        jit.compare(a, b, (IDS,), generate=4)
    assert jit.compare(a, summing(), (IDS,), generate=4, state={"memory": "kept"})
    assert jit.compare(a, b, (IDS,), generate=4, state={"memory": "kept"}).step == 1
    with pytest.raises(jit.Error, match=r"output 'kep'.*'kept'"):
        jit.compare(a, b, (IDS,), generate=4, state={"memory": "kep"})


def test_a_side_that_takes_one_token_gets_the_prompt_one_by_one():
    finding = jit.compare(summing(), summing(tokens="1"), (IDS,), generate=5)
    assert finding.ok and [x.tokens[1][0] for x in finding.steps] == [x for x, _ in greedy(5)]


def test_a_recurrence_over_floats_is_fed_its_state():
    def cell(x, h):
        h = h + x
        return {"y": np.sin(h), "h_next": h}

    def clipped(x, h):
        return cell(x, np.minimum(h, 6.5))

    inputs = {"x": np.ones(4), "h": np.zeros(4)}
    assert jit.compare(cell, clipped, inputs, generate=7, state={"h": "h_next"})
    assert jit.compare(cell, clipped, inputs, generate=12, state={"h": "h_next"}).step == 7


def test_gates_count_the_rows_of_all_steps_and_prompts():
    a, b, choices = summing(), summing(scale="Min(s, most)"), greedy(12, lambda s: np.minimum(s, 1.5))
    share = np.mean([x == y for x, y in choices])
    assert jit.compare(a, b, (IDS,), batches=[(IDS,)], generate=12, min_top1=share).metrics["logits"].rows == 24
    finding = jit.compare(a, b, (IDS,), generate=12, min_top1=1)
    assert finding.step == finding.first_other_token[0] and f"{share * 12:.0f} of 12 rows" in finding.headline


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"generate": 0}, "from 1 up"),
        ({"generate": 2.5}, "from 1 up"),
        ({"state": {"past": "present"}}, "needs `generate`"),
        ({"generate": 2, "state": ["past"]}, "a dict"),
        ({"generate": 2, "backward": True}, "`backward`"),
        ({"generate": 2, "outputs": ["y"]}, "no output 'y'"),
        ({"generate": 2, "inputs": None}, "needs the prompt"),
        ({"generate": 2, "inputs": (IDS / 2,)}, "integers"),
    ],
)
def test_what_cannot_be_decoded_is_refused(options, words):
    with pytest.raises(jit.Error, match=words):
        jit.compare(summing(), summing(), **{"inputs": (IDS,)} | options)


def test_memory_does_not_grow_with_the_steps():
    def cell(x, h):
        return {"y": np.sin(h + x), "h_next": h + x}

    def peak(steps):
        tracemalloc.start()
        jit.compare(cell, cell, {"x": np.ones(1 << 15), "h": np.zeros(1 << 15)}, generate=steps, state={"h": "h_next"})
        found = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return found

    assert peak(4) + (1 << 20) > peak(40)


def test_decoding_from_a_shell(tmp_path, capsys):
    models = summing("memory", "kept"), summing("memory", "kept", new="Identity(e)")
    files = [str(jit.export(each, tmp_path / f"{at}.onnx")) for at, each in enumerate(models)]
    np.savez(tmp_path / "prompt.npz", input_ids=IDS)
    command = ["compare", *files, "--inputs", str(tmp_path / "prompt.npz"), "--generate", "3"]
    assert main([*command, "--state", "memory=kept", "--json"]) == 1
    found = json.loads(capsys.readouterr().out)
    assert found["step"] == 1 and [x["tokens"][0][0] for x in found["steps"]] == [x for x, _ in greedy(3)]
    assert main([*command, "--state", "memory"]) == 2 and "INPUT=OUTPUT" in capsys.readouterr().err
