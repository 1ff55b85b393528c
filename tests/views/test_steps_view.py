"""The strip of the steps of decoding."""

import numpy as np

import jitscope as jit
from jitscope_widgets.frame.panels import action


def cell(x, h):
    return np.sin(h + x), h + x


def clipped(x, h):
    return np.sin(np.minimum(h + x, 3.5)), h + x


def decoded():
    return jit.compare(jit.script(cell), jit.script(clipped), (np.ones(4), np.zeros(4)), generate=6, state={"h": 1})


def test_the_strip_marks_the_first_wrong_step_and_a_click_opens_another():
    view = jit.show(decoded())
    (strip,) = view._top
    assert strip["current"] == 3 and [each["guilty"] for each in strip["columns"]] == [at == 3 for at in range(6)]
    assert [each["error"] > 0 for each in strip["columns"]] == [at >= 3 for at in range(6)]
    model = view.model_id
    for step, verdict in ((1, "agree"), (5, "differ"), (3, "differ")):
        view.perform(strip["columns"][step]["action"])
        assert not view._error and view._top[0]["current"] == step and view.model_id == model
        assert f"Results {verdict} at step {step}" in repr(view) and view.in_sight
        assert np.array_equal(view.finding.inputs["h"], np.full(4, step))
    view.perform(action("step", step=6))
    assert "from 0 to 5" in view._error["message"]
