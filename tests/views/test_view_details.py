"""What a reader must be able to make out in a view."""

import numpy as np

import jitscope as jit
from jitscope.draw.outline.fold import in_flow_order
from jitscope.draw.outline.parts import Link, Part
from jitscope_widgets.inspector import changes, values


def scaled_by(weight):
    return jit.trace(lambda x: x * weight, np.ones(weight.shape))


def test_a_changed_weight_shows_an_element_that_differs_but_not_in_a_file():
    weight = np.arange(240.0).reshape(40, 6)
    diff = jit.diff(scaled_by(weight), scaled_by(np.where(weight > 6, -weight, weight)))
    section = changes.before_and_after(diff.changes[0])
    for written in (str(section["lines"]), diff.text()):
        assert "with [1, 1] = 7.0, …" in written and "with [1, 1] = -7.0, …" in written
    exported = str(section["exported"])
    assert "other numbers" in exported and "7.0" not in exported


def test_the_heat_map_opens_on_a_slice_that_is_not_finite():
    array = np.zeros((2, 3, 4, 5))
    array[0, 2, 1, 1] = np.inf
    assert values.sections(array, values.Peek())[0]["index"] == (0, 2)
    array[1, 1, 3, 0] = np.nan
    assert values.sections(jit.to(array, "sim:0"), values.Peek())[0]["index"] == (1, 1)
    assert values.sections(array, values.Peek(along=[0, 0]))[0]["index"] == (0, 0)


def test_a_scope_that_starts_early_stands_behind_what_it_reads():
    scope, norm, add = (Part(name, "op", name) for name in ("scope", "norm", "add"))
    scope.links, add.links = [Link(norm, "h")], [Link(scope, "y")]
    assert in_flow_order([scope, norm, add]) == [norm, scope, add]
    norm.links = [Link(add, "z")]
    assert in_flow_order([scope, norm, add]) == [scope, norm, add]
