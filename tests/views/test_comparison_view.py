"""The two values and the table by module, in the view of a comparison and in a terminal."""

import json

import numpy as np
import pytest

import jitscope as jit
from jitscope.checks.report.module_table import lines_around_fault
from support import shared_views as made
from support.views import act, cells, export, words


def section(sections, kind):
    return next((each for each in sections if each["type"] == kind), None)


def view_of(old, new):
    return jit.show(jit.compare(lambda x: old, lambda x: new, (np.ones(1),), edge_values=False))


def test_a_dead_channel_is_seen_in_the_slice_that_has_it():
    old = np.random.default_rng(0).uniform(1, 2, (2, 3, 6, 8))
    new = old.copy()
    new[1, 2, :, 5] = 0
    view = view_of(old, new)
    shown = section(view._bottom, "contrast")
    first, second, gap = (cells(each["heat"]) for each in shown["maps"])
    assert shown["index"] == (1, 2) and first.all() and not second[:, 5].any()
    assert np.allclose(gap, (new - old)[1, 2] / old[1, 2, :, 5].max(), atol=0.006)
    assert sum(x != y for x, y in shown["plot"]["dots"]) == 6
    assert f"at [1, 2, {old[1, 2, :, 5].argmax()}, 5]" in words(shown["element"])

    act(view, "contrast", near=[0.99, 0.0])
    assert "at [1, 2, 5, 0]" in words(view._bottom) and f"{old[1, 2, 5, 0]:.4g}"[:4] in words(view._bottom)
    act(view, "contrast", along=[0, 9])
    shown = section(view._bottom, "contrast")
    assert shown["index"] == (0, 2) and shown["maps"][2]["caption"] == "all 0"


@pytest.mark.parametrize("fill", [-np.inf, np.finfo("f4").min])
def test_the_fill_of_a_mask_leaves_the_other_elements_their_colours(fill):
    scores = np.random.default_rng(0).uniform(1, 2, (8, 8)).astype("f4")
    old, new = (np.where(np.tri(8, k=k, dtype=bool), scores, np.float32(fill)) for k in (0, 1))
    shown = section(view_of(old, new)._bottom, "contrast")
    first, _, gap = (cells(each["heat"]) for each in shown["maps"])
    assert (first[np.tri(8, dtype=bool)] > 0.4).all() and ((gap != 0) == np.eye(8, k=1)).all()
    json.dumps(shown, allow_nan=False)


@pytest.mark.parametrize(
    ("old", "new", "maps"),
    [
        (np.arange(24.0).reshape(2, 3, 4), np.arange(24.0).reshape(4, 6), 2),
        (np.arange(9) > 3, np.arange(9) > 4, 3),
        (np.arange(9) + 2**62, np.arange(9) + 2**62 + 1, 3),
        (np.ones(9) * 1j, np.ones(9) * 2j, 3),
        (np.ones((300, 500), "f2"), np.full((300, 500), np.nan, "f2"), 3),
        (np.full(9, 1e308), np.full(9, -1e308), 3),
    ],
    ids=["shapes", "bool", "int64", "complex", "nan", "huge"],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_any_two_arrays_can_be_drawn(old, new, maps):
    shown = section(view_of(old, new)._bottom, "contrast")
    assert len(shown["maps"]) == maps and json.dumps(shown, allow_nan=False)


def test_the_values_at_the_fault_and_in_the_result_and_none_in_a_file(tmp_path):
    finding = made.layers_compared()
    view = jit.show(finding)
    assert "layers/2/mlp" in words(section(view._bottom, "contrast")["title"])
    act(view, "contrast", choice=1)
    assert "layers/2/mlp" not in words(section(view._bottom, "contrast")["title"])
    assert '"heat"' not in json.dumps(export(finding, tmp_path)[1])


def test_the_table_has_each_module_in_order_with_both_errors():
    finding = made.layers_compared()
    rows = {row["path"]: row for row in section(jit.show(finding)._left, "modules")["rows"]}
    inner = [f"layers.{at}{name}" for at in range(6) for name in ("", ".norm", ".mlp")]
    assert list(rows) == ["layers", *inner]
    assert [path for path, row in rows.items() if row["standsOut"]] == ["layers", "layers.2", "layers.2.mlp"]
    assert rows["layers.1"]["figures"] == ("0", "0") and rows["layers.2.mlp"]["figures"] == ("0.5", "0.5")
    assert rows["layers.3"]["figures"][0] == "0" and rows["layers"]["figures"] == ("0.5", f"{finding.error:.2g}")

    _, *table = lines_around_fault(finding.depth)
    assert table[3].split() == [">", "0.5", "0.5", "layers.2.mlp"] and table[2].split() == ["0", "0", "layers.2.norm"]
