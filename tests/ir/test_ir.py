import pickle

import numpy as np
import pytest

import jitscope as jit
from jitscope.analysis.check import verify
from jitscope.ir.builder import Builder, clone
from jitscope.ir.rewriter import Rewriter
from support import programs
from support.asserts import assert_same

HOSTILE = ["aten::add", "<> <>", "\\", "</script>", 'a "b"\n', "é ☃", "", "return", "\u2028"]


@pytest.mark.parametrize(
    "value",
    [
        (None, True, -0.0, float("nan"), -np.inf, 10**30, 1e-320, 1 - 2j, ..., (1,), slice(None, -1), range(3)),
        (
            'a\n"#',
            b"\xff\x00",
            np.float32(0.1),
            np.int8(-3),
            np.bool_(True),
            np.dtype("float16"),
            np.float32,
            ValueError,
        ),
        np.array([[0.1, np.nan], [-0.0, 1e-40]], np.float32),
        np.array([2**63 - 1, -(2**63)]),
        np.array([1 + 2j], np.complex64),
        np.array(["a", "bc"]),
        np.zeros((0, 3), bool),
        np.arange(5000.0),
    ],
)
def test_constants_go_through_text_bit_for_bit(value):
    graph = jit.Graph()
    graph.body.end.set_inputs([Builder(graph).constant(value)])
    assert_same(jit.parse(str(graph)).outputs[0].constant, value)


def test_any_name_goes_through_text():
    graph = jit.Graph("my graph")
    builder = Builder(graph)
    value = builder.add_input("%x")
    for name in HOSTILE:
        builder.scope = name
        value = builder.node("acme::Op-1", [value], {name or "a": name}, outputs=[name], name=f"{name}!").output
    graph.body.end.set_inputs([value])
    again = jit.parse("\ufeff" + str(graph).replace("\n", "\r\n"))
    assert [(node.name, node.scope, node.output.name) for node in again.nodes()] == [(f"{n}!", n, n) for n in HOSTILE]


def test_text_without_its_large_arrays_opens_and_says_why_it_cannot_run():
    graph = jit.parse('graph g() { %w = constant[value=array(f32[99,99], "0123")]() %y = exp(%w) return %y }')
    with pytest.raises(jit.ExecutionError, match="not in the text form"):
        jit.SimpleExecutor(jit.optimize(graph))()


@pytest.mark.parametrize(
    ("body", "words"),
    [
        ("%y = exp(%z) return %y }", r"%z is not defined at line 2, column 10"),
        ("%x = exp(%x) return %x }", "defined twice"),
        ("%y = exp(%x)", "text ends"),
        ("%y = expp(%x) return %y }", "Did you mean 'exp'"),
        ("%y = add(%x) return %y }", "has 1 inputs"),
        ("%y = sum[axes=1](%x) return %y }", "option 'axes'"),
        ("%y = if(%x) { return %x } return %y }", "two blocks"),
        ("%y = if(%x) { %a = exp(%x) return %a } { return %a } return %y }", "%a, which is not defined at that point"),
        ("%f = fork() { return %x } return %f }", "%x, which is not defined at that point"),
        ("%y = call[callee=@g](%x) return %y }", "call itself"),
        ("%y = call[callee=@h](%x) return %y }", "no graph named 'h'"),
        ("%y = constant[value=type(os.system)]() return %y }", "Unknown class"),
        ("%y = constant[value=array(f32[2], [1])]() return %y }", "needs 2 elements"),
        (f"%y = constant[value={'(' * 5000}", "nested more than"),
    ],
)
def test_bad_text_names_the_cause_and_place(body, words):
    with pytest.raises(jit.Error, match=words):
        jit.parse(f"graph g(%x) {{\n{body}")


def test_every_edit_can_be_undone_and_a_failed_rule_leaves_nothing():
    graph = clone(jit.script(programs.two_products).graph)
    before, rewriter, last = str(graph), Rewriter(graph), graph.node("add")
    with pytest.raises(ZeroDivisionError), rewriter.rule("broken"):
        rewriter.replace(last, last.inputs[:1])
        _ = 1 / 0
    assert (str(graph), rewriter.log) == (before, [])
    with rewriter.rule("swap") as rewrite:
        rewriter.replace(last, [rewriter.builder(last).op("subtract", *last.inputs)])
        rewriter.move(graph.node("right"), graph.node("left"))
    after = str(graph)
    assert (rewrite.removed, rewrite.added[0].origins) == ([last], (last.id,))
    for move, text in [(rewrite.undo, before), (rewrite.redo, after)]:
        move()
        verify(graph)
        assert str(graph) == text


def test_a_graph_can_be_pickled():
    graph = jit.script(programs.forks).graph
    assert str(pickle.loads(pickle.dumps(graph))) == str(graph)
