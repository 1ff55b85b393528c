"""The Python side of the debugger's view and the profile's. tests/browser works them in JupyterLab."""

import base64
import json
import math
import weakref

import numpy as np
import pytest

import jitscope as jit
from jitscope.devices.sim import Sim
from jitscope.draw.layout import labels
from jitscope.draw.layout.scene import header_widths
from jitscope_widgets.frame.panels import action
from jitscope_widgets.inspector import values
from jitscope_widgets.views.debugger.typed import parse_value
from support import programs
from support.views import act, everything, visit_every_part, words

A = np.arange(16.0).reshape(4, 4)


def many(x, count):
    futures = [jit.fork(np.negative, x) for _ in range(count)]
    return [jit.wait(future) for future in futures]


def on_two_devices(x):
    near, far = jit.fork(np.exp, x), jit.fork(np.tanh, x, device="sim:0")
    return jit.wait(near) + jit.wait(far)


def viewed(function, *inputs, **options):
    debugger = jit.debug(jit.script(function), inputs, **options)
    return debugger, jit.show(debugger)


def states(view):
    return {part.name: mark.state for part, mark in view.__jit_picture__()[1].items()}


@pytest.mark.parametrize(
    ("typed", "at", "value"),
    [
        ("-1.5", (), -1.5),
        (" [1, -inf] ", (), [1, -math.inf]),
        ("[0, 2:] = True", (0, slice(2, None)), True),
        ("[..., ::-1] = 1+2j", (..., slice(None, None, -1)), 1 + 2j),
    ],
)
def test_a_typed_value_is_read(typed, at, value):
    assert parse_value(typed) == (at, value)


@pytest.mark.parametrize(
    "typed", ["print('ran')", "[print('ran')] = 1", "[0] = 1; print('ran')", "x", "[0].a = 1", "("]
)
def test_what_is_typed_is_never_evaluated(typed, capsys):
    with pytest.raises(jit.Error, match="is not a value"):
        parse_value(typed)
    assert not capsys.readouterr().out


def test_the_picture_forgets_what_a_new_order_dropped():
    debugger, view = viewed(programs.two_products, A, A)
    debugger.resume()
    debugger.seek(2)
    act(view, "run_next", task="main/1")
    assert [states(view)[name] for name in ("left", "right", "matmul", "matmul.1")] == [
        "pending",
        "running",  # at its only op
        "later",
        "current",
    ]


@pytest.mark.parametrize("device", ["cpu", "sim:0"])
@pytest.mark.parametrize(("executor", "panel"), [("static", '"Arena'), ("parallel", '"Chains')])
def test_switching_the_executor_brings_its_panel(executor, panel, device):
    debugger, view = viewed(programs.sigmoid, A, device=device)
    act(view, "run_to", node="exp")
    assert panel not in words(view._right)
    act(view, "restart", executor=executor)
    act(view, "run_to", node="exp")
    assert debugger.executor == executor and panel in words(view._right)


def test_a_move_from_python_ends_the_views_playing():
    debugger, view = viewed(programs.sigmoid, A)
    act(view, "play", speed=30)
    assert "Pause" in words(view._header)
    debugger.step()
    act(view, "go_on")
    assert debugger.position == 2 and "Pause" not in words(view._header)


def test_a_bad_schedule_leaves_the_run_as_it_was():
    debugger, view = viewed(programs.two_products, A, A)
    debugger.seek(3)
    for typed in ("main", "1.5"):
        view.perform(action("schedule", typed=typed))
        assert "seed" in view._error["message"] and debugger.position == 3


def test_each_task_has_a_lane_and_a_wait_is_tied_to_its_own():
    debugger, view = viewed(many, A, 200)
    debugger.run_to("wait")
    (lanes,) = view._bottom
    assert len(lanes["lanes"]) == 201
    assert {"lane": 0, "corner": 1}.items() <= lanes["ties"][-1].items()
    assert "1 done, 199 pending" in words(view._right)


def test_closing_the_only_holder_frees_the_recording():
    view = viewed(programs.sigmoid, A)[1]
    act(view, "run", move="resume")
    recording = weakref.ref(view.debugger._recording)
    view.close()
    assert recording() is None


def test_a_closed_debugger_still_has_a_view():
    debugger, view = viewed(programs.two_products, A, A)
    debugger.close()
    for each in (view, jit.show(debugger)):
        visit_every_part(each)
        assert "Closed" in repr(each)


def test_a_simulated_device_is_called_so():
    function = jit.script(on_two_devices)
    debugger, view = viewed(on_two_devices, A)
    debugger.run_to("tanh")
    profile = jit.show(jit.profile(function, (A,)))
    shown = [jit.show(function).still(), view.still(), repr(view), words(view._right), words(view._bottom)]
    assert all("sim:0 (simulated)" in each for each in [*shown, repr(profile)])
    assert all("simulated" in lane for lane in profile._bottom[0]["lanes"] if "sim:" in lane)


@pytest.mark.parametrize("dtype", [np.float32, np.int64, np.complex64, bool])
def test_the_inspector_downloads_only_what_it_shows(dtype, monkeypatch):
    array = (np.random.default_rng(0).standard_normal((3, 200, 300)) * 9).astype(dtype)
    if dtype is np.float32:
        array[1, 5, 5], array[1, 150, 7] = np.nan, np.inf
    there, peek, sizes = jit.to(array, "sim:0"), values.Peek(along=[1], corner=[4, 4]), []
    download = Sim.download
    monkeypatch.setattr(Sim, "download", lambda device, each: sizes.append(each.size) or download(device, each))
    assert values.sections(there, peek) == values.sections(array, peek)
    assert 0 < max(sizes) <= 24 * 40


@pytest.mark.parametrize("executor", ["simple", "static", "parallel"])
def test_every_part_of_a_profile_can_be_inspected(executor):
    view = jit.show(jit.profile(jit.script(everything), (np.ones((4, 6)), 3), executor=executor))
    assert "The run took" in repr(view)
    visit_every_part(view)


def test_memory_is_painted_by_the_size_of_results():
    view = jit.show(jit.profile(jit.script(lambda x: np.outer(x, x).sum()), (np.ones(64),)))
    act(view, "paint", by="memory")
    assert (states(view)["outer"], states(view)["sum"]) == ("heat4", "heat0")
    act(view, "rank", by=1)
    assert view.selection == ["outer"] and "32 KiB" in words(view._right)


def test_the_timeline_holds_every_span_and_is_sent_once():
    profile = jit.profile(jit.script(many), (A, 50))
    view, sent = jit.show(profile), []
    (timeline,) = view._bottom
    starts = np.frombuffer(base64.b64decode(timeline["starts"]))
    assert starts.tolist() == [span.start for span in profile.spans]
    view.observe(sent.append, "_bottom")
    view.selection = ["wait"]
    assert not sent and json.dumps(timeline, allow_nan=False)


@pytest.mark.parametrize("device", [None, "sim:0"])
def test_no_edge_crosses_the_title_of_a_fork(device):
    def towers(x, w1, w2):
        left, right = jit.fork(np.matmul, x, w1), jit.fork(np.matmul, x, w2, device=device)
        return jit.wait(left) * jit.wait(right)

    scene, _ = viewed(towers, A, A, A)[1].__jit_picture__()
    x, y = np.vstack(labels.tracks(scene.edges)).T
    frames = [box for box in scene.boxes if box.shape == "frame"]
    assert len(frames) == 2
    for frame in frames:
        assert not np.any((frame.x < x) & (x < frame.x + header_widths(frame)[0]) & (frame.y < y) & (y < frame.y + 18))


def test_a_failed_node_keeps_its_error_and_operands_after_the_run_went_on():
    def failing(x):
        bad, good = jit.fork(np.matmul, x[:3], x[:2]), jit.fork(np.negative, x)
        x += jit.wait(good)
        return jit.wait(bad)

    debugger, view = viewed(failing, np.arange(4.0))
    debugger.resume()
    failure = debugger.position
    debugger.resume()
    view.selection = ["matmul"]
    assert debugger.position > failure and debugger.value("x").tolist() == [0] * 4
    assert all(each in words(view._right) for each in (f"failed at step {failure}", "ValueError", "[0., 1., 2.]"))
    assert view.inspected()[1][1].tolist() == [0, 1]
