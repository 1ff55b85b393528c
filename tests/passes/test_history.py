"""A history knows the calls that came before it, and survives a failure."""

import pickle

import numpy as np
import pytest

import jitscope as jit
from jitscope.diffing.snapshots import Snapshot
from jitscope.errors import RewriteError
from jitscope.passes.history import History
from support.views import act, words

WRONG = jit.rule(lambda x: np.tanh(x), lambda x: np.sin(x), name="wrong_rule")
X = (np.linspace(-2, 2, 5),)


def model(x):
    return np.tanh(x.T.T) * (2 + 3)


def ops(graph):
    return [node.op for node in graph.nodes() if node.op != "constant"]


def test_a_wrong_rule_in_an_earlier_call_is_named():
    first = jit.optimize(jit.script(model), [WRONG])
    graph = jit.optimize(jit.optimize(first, ["dce"]))
    finding = jit.check_rewrites(graph, X)
    assert not finding.ok and finding.rewrite.rule == "wrong_rule" and "'wrong_rule' in an earlier call" in str(finding)
    assert finding.history is first.history and finding.history.rewrites[finding.rewrite_index] is finding.rewrite


def test_the_index_of_a_rule_in_the_last_call_counts_within_that_call():
    graph = jit.optimize(jit.optimize(jit.script(model)), [WRONG])
    finding = jit.check_rewrites(graph, X)
    assert finding.history is graph.history and finding.rewrite_index == 0
    assert str(finding).startswith("Rewrite 3 of 3, by the rule 'wrong_rule', changes")


def test_rewrites_and_at_speak_of_the_last_call_alone():
    first = jit.optimize(jit.script(model), [WRONG])
    history = jit.optimize(first).history
    assert [rewrite.rule for rewrite in history.rewrites] == ["merge_transposes", "fold_constants"]
    assert ops(history.at(0)) == ops(first) and history.earlier is first.history
    assert [rewrite.rule for rewrite in history.whole.rewrites] == ["wrong_rule", "merge_transposes", "fold_constants"]
    assert "tanh" in ops(history.whole.at(0)) and ops(history.whole.at(1)) == ops(first)
    assert ops(history.whole.at(-1)) == ["sin", "multiply"]


def test_the_view_reaches_the_earlier_call():
    view = jit.show(jit.optimize(jit.optimize(jit.script(model), [WRONG])).history)
    assert "call 1 of 2" in words(view._left) and "wrong_rule" in words(view._left)
    for position in range(4):
        act(view, "seek", value=position)
        assert ("tanh" in ops(view.frame.graph)) == (position == 0)


def test_a_snapshot_has_its_changes_under_its_name():
    first = jit.optimize(jit.script(model))
    graph = jit.parse("graph model(%x) { %y = tanh(%x) return %y }")
    graph.history = History([Snapshot("their pass", first, graph)], first.history)
    finding = jit.check_rewrites(graph, X)
    assert finding.rewrite.pass_name == "their pass" and ops(graph.history.at(0)) == ["tanh", "multiply"]
    view = jit.show(finding)
    assert view.position == 3 and ops(view.frame.graph) == ["tanh"]


def test_an_error_carries_the_history_up_to_the_failure():
    def refuse(x):
        raise ValueError("no")

    broken = jit.rule(lambda x: np.sin(x), lambda x: x, name="broken", when=refuse)
    with pytest.raises(RewriteError) as caught:
        jit.optimize(jit.optimize(jit.script(model), [WRONG]), ["peephole", broken])
    history = caught.value.history
    assert [rewrite.rule for rewrite in history.whole.rewrites] == ["wrong_rule", "merge_transposes"]
    assert ops(history.at(-1)) == ["sin", "add", "multiply"]
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_rules_that_never_settle_can_be_looked_at():
    back = jit.rule(lambda x: np.sin(x), lambda x: np.tanh(x), name="back")
    with pytest.raises(RewriteError, match="did not settle") as caught:
        jit.optimize(jit.script(model), [WRONG, back])
    assert [rewrite.rule for rewrite in caught.value.history.rewrites[:3]] == ["wrong_rule", "back", "wrong_rule"]
