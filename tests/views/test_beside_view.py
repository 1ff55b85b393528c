"""The view of two runs in step, and the ways to it from a finding, a diff and a history."""

import numpy as np
import pytest

import jitscope as jit
from support.pairs import FUSED, PLAIN, WRONG, X, forked, looped, looped_wrongly, plain_values
from support.views import act, everything, export, visit_every_part, words


def states(view, *names):
    parts = view.viewpoint.outline.named
    return [tuple(view._marks["states"][str(parts[name].id)][:2]) for name in names]


def test_a_step_lights_up_several_ops_and_their_fusion():
    view = jit.show(debugger := jit.debug(PLAIN, (X,), beside=FUSED))
    assert len(view._header["panes"]) == 2
    act(view, "move", by=1)
    assert "MatMul, Add beside Gemm" in repr(view) and view._header["position"] == debugger.position == 2
    assert [state for state, _ in states(view, "p", "h", "h (second)", "t")] == ["current"] * 3 + ["later"]
    (contrast,) = [section for section in view._right if section["type"] == "contrast"]
    assert [each["name"] for each in contrast["maps"]] == ["first", "second", "second − first"]
    debugger.other.step()
    assert states(view, "p", "h", "h (second)") == [("same", ""), ("same", "✓"), ("same", "✓")]
    act(view, "seek", value=4)
    assert debugger.other.done and view._header["tone"] == "good"


def test_a_difference_is_coloured_and_carried_over():
    view = jit.show(debugger := jit.debug(PLAIN, (X,), beside=WRONG))
    act(view, "break", on="difference")
    act(view, "run", move="resume")
    assert "The runs part here" in repr(view) and view._header["tone"] == "bad"
    act(view, "move", by=1)
    assert all(state.startswith("heat") and glyph == "≠" for state, glyph in states(view, "g", "g (second)"))
    view.selection = ["g (second)"]
    act(view, "contrast", near=[0.5, 0.5])
    act(view, "carry_over", side=0)
    act(view, "run", move="resume")
    assert "With %g edited" in repr(view) and view._header["tone"] == "good"
    np.testing.assert_allclose(debugger.other.result, plain_values()["y"], rtol=1e-6)
    act(view, "undo_edit")
    act(view, "difference")
    assert debugger.pair.names == ("g", "g") and debugger.pair.is_difference


def test_a_wrong_write_is_coloured_and_not_what_made_the_array():
    def clearing(at):
        def run(x):
            out = x + 1
            out[at] = 0
            return np.sin(out)

        return jit.script(run)

    view = jit.show(jit.debug(clearing(0), (X,), beside=clearing(1)))
    act(view, "difference")
    assert "setitem beside setitem" in repr(view)
    act(view, "move", by=1)
    assert [glyph for _, glyph in states(view, "out", "setitem", "setitem (second)")] == ["✓", "≠", "≠"]


def test_commands_go_to_the_run_whose_node_is_selected():
    view = jit.show(debugger := jit.debug(PLAIN, (X,), beside=PLAIN))
    view.selection = ["t (second)"]
    act(view, "break")
    assert (debugger.breakpoints, debugger.other.breakpoints) == ([], ["t"])
    act(view, "run", move="resume")
    act(view, "select", id=view.viewpoint.outline.named["t (second)"].id)
    act(view, "edit", value="t", typed="0")
    assert not debugger.edits and not debugger.other.value("t").any()
    act(view, "unbreak", number=0)
    act(view, "restart", executor="static", side=1)
    assert (debugger.executor, debugger.other.executor, debugger.other.breakpoints) == ("simple", "static", [])
    act(view, "close_all")
    act(view, "toggle", id=view.viewpoint.outline.named["t"].id)
    assert view._picture["svg"].count('class="frame run"') == 2
    act(view, "close")
    assert "Closed" in repr(view)


def test_each_run_has_its_own_lanes():
    view = jit.show(debugger := jit.debug(forked, (X,), beside=forked, executor=("simple", "static")))
    act(view, "move", by=1)
    assert [len(each["lanes"]) for each in view._bottom] == [3, 3]
    offer = view._bottom[1]["lanes"][2]["offer"]
    act(view, offer["name"], **offer["arguments"])
    assert debugger.other.steps[3].task == "main/1" and debugger.steps[3].task == "main/0"
    act(view, "reach", side=1, value=1)
    assert "Within step 1" in repr(view)


@pytest.mark.parametrize(
    ("a", "b", "inputs"),
    [
        (looped, looped_wrongly, (np.linspace(0, 1, 8), 4)),
        (everything, everything, (np.ones(4), 1)),
        (lambda x: np.tanh(x) @ x.T, lambda x: np.tanh(x) @ x, (X,)),
        (lambda x: x, lambda x: x + 0, (X,)),
    ],
    ids=["loop", "everything", "failure", "no op"],
)
def test_every_step_and_part_has_a_page(a, b, inputs, tmp_path):
    a, b = (each if isinstance(each, jit.Function) else jit.script(each) for each in (a, b))
    view = jit.show(debugger := jit.debug(a, inputs, beside=b))
    sentences = [repr(view)]
    while not debugger.stride.is_last:
        act(view, "move", by=1)
        sentences.append(repr(view))
    visit_every_part(view)
    _, recording = export(debugger, tmp_path)
    headers = (recording["pool"][frame["page"]["_header"]] for frame in recording["frames"])
    assert len(recording["frames"]) == len(sentences) and all(header["panes"] for header in headers)


def test_a_diff_opens_both_runs_at_its_change():
    view = jit.show(jit.diff(PLAIN, FUSED))
    act(view, "change", number=1)
    act(view, "debug")
    assert (view.debugger.node.name, view.debugger.other.node.name) == ("g", "g") and view.guest._header["panes"]
    act(view, "debug")
    assert view.debugger is None

    untyped = jit.show(jit.diff(looped, looped_wrongly))
    (button,) = [each for each in untyped._header["controls"] if each.get("name") == "Debug here"]
    assert not button["enabled"] and "has no type" in button["hint"]


def test_a_history_opens_the_runs_before_and_after_a_rewrite():
    wrong = jit.rule(lambda x: x * 2, lambda x: x + 2, name="wrong")
    view = jit.show(jit.optimize(jit.trace(lambda x: np.tanh(np.exp(x) * 2), (X,)), [wrong]).history)
    act(view, "move", by=1)
    act(view, "debug")
    assert (view.debugger.node.op, view.debugger.other.node.op) == ("multiply", "add")
    act(view, "check")
    assert words([view._header, view._right]).count('"name": "Debug here"') == 1


def test_a_finding_opens_both_runs():
    view = jit.show(jit.compare(PLAIN, WRONG, (X,)))
    assert words([view._header, view._right]).count('"name": "Debug here"') == 1
    act(view, "debug")
    assert view.debugger.other.node.name == "g" and "The runs part here" in repr(view.guest)


def test_the_button_goes_from_difference_to_difference_and_says_when_none_is_left():
    debugger = jit.debug(looped, (np.linspace(0, 1, 8), 5), beside=looped_wrongly)
    view = jit.show(debugger)
    for turn in (3, 4, 4):
        assert not view._marks["remark"]
        act(view, "difference")
        assert debugger.pair.turns == (turn,)
    assert view._marks["remark"] == "The runs part at no later step." and not view._error
    act(view, "move", by=-1)
    assert not view._marks["remark"]
