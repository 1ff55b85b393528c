import numpy as np
import pytest

import jitscope as jit
from jitscope_widgets.frame.panels import action
from support import models, networks
from support.views import act, export, visit_every_part, words


def test_a_model_with_fixed_sizes_needs_no_inputs():
    images = np.ones((2, 3, 8, 8), np.float32)
    traced = jit.trace(networks.convolutional, (images,))
    measured, typed = jit.costs(traced, (images,)), jit.costs(traced)
    assert measured.macs == typed.macs == 2 * (8 * 64 * 27 + 8 * 16 * 9 + 80)
    assert measured.parameters == typed.parameters == 216 + 72 + 80 + 3 * 8  # a trace copies SHIFT for each use
    assert measured.bytes > 4 * measured.parameters


def test_a_loop_counts_each_turn_and_changes_nothing(capsys):
    w = np.eye(3)

    def f(x, n):
        for _ in range(n):
            x[:] = x @ w + 1
            print("turn")
        return x

    x = np.zeros((2, 3))
    found = jit.costs(jit.script(f), (x, 5))
    assert (found.parameters, found.macs, found["matmul"].macs) == (9, 90, 90)
    assert not x.any() and not capsys.readouterr().out
    unknown = jit.costs(jit.script(f))
    assert unknown.macs is None and "only inputs can settle" in str(unknown)


@pytest.mark.parametrize(
    ("function", "macs"),
    [
        (lambda a, b: np.einsum("...ij,jk->...ik", a, b), 2 * 3 * 4 * 5),
        (lambda a, b: np.einsum("bij,jk,jl", a, b, b), None),
        (lambda a, b: np.tensordot(a, b, 1), 2 * 3 * 4 * 5),
        (lambda a, b: jit.nn.attention(a, a, a), 2 * 3 * 3 * 8),
    ],
)
def test_products(function, macs):
    found = jit.costs(jit.script(function), (np.ones((2, 3, 4)), np.ones((4, 5))))
    assert found.macs == macs or (macs is None and found.macs >= 2 * 3 * 25)


def test_what_cannot_be_counted_is_named():
    found = jit.costs(jit.parse("graph g(%x: f32[2,2]) { %y = matmul(%x, %x) %z = acme::Blend(%y) return %z }"))
    assert found.macs == 8 and [node.op for node in found.uncounted] == ["acme::Blend"] and "acme" in str(found)


@pytest.mark.slow
def test_the_figures_are_torchs_own():
    torch = pytest.importorskip("torch")
    from torch.utils.flop_counter import FlopCounterMode

    nn = torch.nn
    layers = nn.Conv2d(3, 8, 3, 2), nn.ConvTranspose2d(8, 4, 3, 2, groups=2), nn.Flatten(), nn.Linear(4 * 49, 5)
    model, x = nn.Sequential(*layers).eval(), torch.ones(2, 3, 8, 8)
    with FlopCounterMode(display=False) as counter:
        model(x)
    found = jit.costs(model, (x,))
    assert found.macs == counter.get_total_flops() // 2
    assert found.parameters == sum(each.numel() for each in model.parameters())


@pytest.mark.slow
def test_minilm():
    found = jit.costs(models.minilm_path(), models.minilm_inputs(16))
    assert found.parameters == 22_565_376 and found.macs == 6 * 16 * (12 * 384**2 + 2 * 16 * 384)


def test_the_views_shade_sort_and_export(tmp_path):
    graph = jit.trace(networks.convolutional, (np.ones((2, 3, 8, 8), np.float32),))
    view = jit.show(jit.costs(graph))
    assert view._bottom[0]["rows"][1][0]["text"] == "conv"
    act(view, "sort", by="bytes"), act(view, "list_ops"), visit_every_part(view)
    assert "Bytes ▾" in words(view._bottom) and export(view, tmp_path)[1]["frames"]
    overlay = jit.show(graph, overlay={"conv": -8, "relu": 2, "add": np.nan})
    states = {part.name: mark.state for part, mark in overlay.__jit_picture__()[1].items()}
    assert [states[name] for name in ("conv", "relu", "add", "silu")] == ["heat4", "heat1", "heat4", "later"]
    visit_every_part(overlay)
    overlay.perform(action("select"))
    for bad, message in (({"konv": 1}, "Did you mean 'conv'"), ({"conv": "1"}, "not a number"), ([1], "a dict")):
        with pytest.raises(jit.Error, match=message):
            jit.show(graph, overlay=bad)
