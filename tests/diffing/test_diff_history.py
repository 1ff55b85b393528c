"""jit.diff on scripted functions and their optimized forms, where node ids and the history guide it."""

import numpy as np

import jitscope as jit
from jitscope.ir.builder import clone
from jitscope.ir.graph import SOURCE_OPS


def ops(nodes):
    return [node.op for node in nodes if node.op not in SOURCE_OPS]


def brief(diff):
    return [(change.kind, ops(change.before), ops(change.after)) for change in diff.changes if not change.quiet]


def squash(x):
    return np.tanh(x) * (2 + 3)


def test_an_inlined_call_is_one_change_although_its_body_was_rewritten_again():
    @jit.script
    def f(x):
        return np.exp(squash(squash(x)))

    optimized = jit.optimize(f)
    diff = jit.diff(f, optimized)
    assert brief(diff) == [("decomposed", ["call"], ["tanh", "multiply"])] * 2
    assert all("inline_call" in change.rules for change in diff.changes if not change.quiet)
    assert brief(jit.diff(optimized, f)) == [("fused", ["tanh", "multiply"], ["call"])] * 2


def test_changes_name_their_rules():
    @jit.script
    def f(x):
        np.sin(x)
        return np.exp(x) + np.exp(x) * (2 + 3)

    optimized = jit.optimize(f)
    diff = jit.diff(f, optimized)
    passes = {rewrite.rule: rewrite.pass_name for rewrite in optimized.history.rewrites}
    assert {change.title: {passes[rule] for rule in change.rules} for change in diff.changes} == {
        "sin": {"dce"},
        "duplicate exp": {"cse"},
        "folded constants": {"constant_propagation"},
    }
    assert all(old.id == new.id for old, new in diff.nodes.items())
    assert "by fold_constants" in diff.text(quiet=True)


def test_a_folded_branch_leaves_the_taken_nodes_unchanged():
    a = jit.parse("""graph f(%x) {
        %t = constant[value=True]()
        %r = if(%t) { %p = exp(%x) return %p } { %q = sin(%x) return %q }
        %y = tanh(%r)
        return %y
    }""")
    assert brief(jit.diff(a, jit.optimize(a))) == [("removed", ["if", "sin"], [])]


def test_a_fork_body_is_compared_with_its_optimized_form():
    @jit.script
    def f(x):
        return jit.wait(jit.fork(squash, x))

    diff = jit.diff(f, jit.optimize(f))
    assert diff.changes
    assert all(node.parent.op == "fork" for change in diff.changes for node in change.before + change.after)


def test_ids_outrank_names_and_structure():
    a = jit.parse("graph f(%x) { %a = exp(%x) %b = exp(%x) %c = subtract(%a, %b) return %c }")
    b = clone(a)
    first, second, last = b.nodes()
    first.output.name, second.output.name = "b", "a"
    last.set_inputs(last.inputs[::-1])
    assert [change.title for change in jit.diff(a, b).changes] == ["subtract: operand order"]


def test_two_versions_of_a_function():
    def old(x, w):
        h = np.tanh(x @ w + 1.0)
        return np.tanh(h @ w + 1.0)

    def new(x, w):
        h = np.tanh((x + 2.0) @ w + 1.0)
        return np.tanh(h @ w + 1.5)

    diff = jit.diff(jit.script(old), jit.script(new))
    assert [(change.kind, change.title, change.details) for change in diff.changes] == [
        ("added", "add", ()),
        ("modified", "constant of add", ("1.0 → 1.5",)),
    ]
