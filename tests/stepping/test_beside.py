"""Two runs in step. NumPy gives the values that they must show, and `jit.compare` the place at which they must stop."""

import copy
import itertools

import numpy as np
import pytest

import jitscope as jit
from jitscope.stepping import strides
from jitscope.stepping.preview import preview
from support.pairs import FUSED, PLAIN, WRONG, X, forked, looped, looped_wrongly, plain_values


def walk(debugger):
    """The positions of both runs after each step, to the end."""
    positions = [debugger.positions]
    while not debugger.done:
        debugger.step()
        positions.append(debugger.positions)
    assert debugger.other.done
    return positions


def at_difference(a, b, inputs=(X,), **options):
    debugger = jit.debug(a, inputs, beside=b, **options)
    debugger.break_on("difference")
    debugger.resume()
    return debugger


def test_a_step_runs_several_ops_beside_their_fusion():
    debugger, expected = jit.debug(PLAIN, (X,), beside=FUSED), plain_values()
    assert debugger.other.other is debugger and debugger.graph is PLAIN and debugger.other.graph is FUSED
    for name, positions in [("h", (2, 1)), ("t", (3, 2)), ("g", (5, 3)), ("y", (6, 4))]:
        debugger.step()
        assert debugger.positions == positions and debugger.pair.names == (name, name)
        for held in (*debugger.values(), debugger.outputs[0], debugger.other.outputs[0]):
            np.testing.assert_allclose(held, expected[name], rtol=1e-5, atol=1e-6)
    assert debugger.done and debugger.other.done and "beside" in repr(debugger)


def test_every_move_of_either_moves_both():
    debugger = jit.debug(PLAIN, (X,), beside=FUSED)
    positions, heard = walk(debugger), []
    debugger.subscribe(lambda: heard.append(debugger.positions))
    for _ in positions[1:]:
        debugger.other.back()
    assert heard == positions[-2::-1]
    for first, second in positions:
        debugger.seek(first)
        assert debugger.other.position == second
        debugger.seek(0)
        debugger.other.seek(second)
        assert debugger.position == first
    debugger.seek(4)  # within a step, which the other has not begun
    assert debugger.positions == (4, 2) and debugger.pair is None
    assert copy.copy(debugger).other is not debugger.other and debugger.at(5).other.position == 3
    debugger.back()
    assert debugger.positions == (3, 2)
    debugger.run_to("g")
    assert debugger.positions == (5, 3)
    debugger.resume_back()
    assert debugger.positions == (0, 0)


def test_breakpoints_of_both_graphs_count():
    debugger = jit.debug(PLAIN, (X,), beside=FUSED)
    debugger.break_on("Gemm")
    debugger.resume()
    debugger.resume()
    assert debugger.positions == (5, 3)
    debugger.resume_back()
    assert debugger.positions == (2, 1)
    debugger.clear_breakpoints()
    debugger.resume()
    assert debugger.done and debugger.other.done


@pytest.mark.parametrize("options", [{}, {"executor": ("static", "parallel")}, {"device": ("cpu", "sim:0")}])
def test_it_stops_where_compare_blames_and_a_carried_value_mends_the_rest(options):
    debugger, finding = at_difference(PLAIN, WRONG, **options), jit.compare(PLAIN, WRONG, (X,), **options)
    assert debugger.other.node.name in [node.name for node in finding.after] and debugger.pair.names == ("g", "g")
    right, wrong = plain_values(), plain_values(alpha=1.5)
    error = np.linalg.norm(right["g"] - wrong["g"]) / np.linalg.norm(right["g"])
    assert debugger.pair.error == pytest.approx(error, rel=1e-4)

    debugger.carry_over()
    assert debugger.pair.error == 0 and [edit.name for edit in debugger.other.edits] == ["g"] and not debugger.edits
    debugger.resume()
    np.testing.assert_allclose(jit.to(debugger.other.result, "cpu"), right["y"], rtol=1e-5)

    debugger.undo_edit()
    debugger.resume_back()
    assert debugger.pair.error == pytest.approx(error, rel=1e-4)
    debugger.other.carry_over()
    debugger.resume()
    np.testing.assert_allclose(debugger.result, wrong["y"], rtol=1e-5)


def test_rounding_is_no_difference_and_an_edit_is_one():
    debugger = at_difference(PLAIN, FUSED)
    assert debugger.done and not any(pair.is_difference for pair in debugger.pairs)
    debugger.seek(4)
    debugger.edit("q", 0)
    debugger.resume()
    assert debugger.pair.names == ("g", "g") and debugger.pair.is_difference
    debugger.resume()
    assert debugger.done and not debugger.pair.is_difference


def test_a_fault_in_a_loop_is_found_in_its_turn():
    debugger = at_difference(looped, looped_wrongly, (np.linspace(0, 1, 8), 6))
    assert debugger.node.op == "minimum" and debugger.stack[-1].turn == debugger.other.stack[-1].turn == 3
    first, second = debugger.values()
    np.testing.assert_array_equal(first, np.linspace(0, 1, 8) + 1 + 1 + 1 + 1)
    np.testing.assert_array_equal(second, np.minimum(first, 4.5))


def test_the_steps_follow_an_edit_that_shortens_a_loop():
    debugger = jit.debug(looped, (np.linspace(0, 1, 8), 6), beside=looped)
    debugger.other.edit("n", 2)
    positions = walk(debugger)
    assert all(np.less_equal(*each).all() for each in itertools.pairwise(positions))
    np.testing.assert_allclose(debugger.result - debugger.other.result, 4)


@pytest.mark.parametrize("executor", ["static", "parallel"])
def test_each_run_has_its_own_forks(executor):
    debugger = jit.debug(forked, (X,), beside=forked, executor=("simple", executor))
    assert len(walk(debugger)) > 4 and max(pair.error for pair in debugger.pairs) == 0
    debugger.seek_step(1)
    ready = [task for task in debugger.other.ready if task.count("/") > task.count("chain")]
    debugger.other.run_next(ready[-1])
    walk(debugger)
    assert max(pair.error for pair in debugger.pairs) == 0
    assert [future.state for run in debugger.runs for future in run.futures] == ["done"] * 4
    np.testing.assert_allclose(debugger.other.result, np.tanh(X + 1) * np.tanh(X + 2), rtol=1e-6)


def test_neither_run_goes_back_if_their_orders_differ():
    lines = ["%a = sin(%x)", "%b = cos(%x)", "%c = exp(%x)", "%d = tanh(%c)"]
    a, b = (
        jit.parse(f"graph f(%x) {{ {' '.join(each)} return %a, %b, %d }}") for each in (lines, lines[1:] + lines[:1])
    )
    debugger = jit.debug(a, (X,), beside=b)
    assert walk(debugger) == [(0, 0), (2, 1), (3, 2), (4, 4)]
    assert sorted(pair.names[0] for pair in debugger.pairs) == [*"abcdx"]


def test_a_value_is_carried_into_another_layout():
    a = jit.script(lambda x: np.sum(np.tanh(np.exp(x) * 2), axis=0))
    b = jit.script(lambda x: np.sum(np.tanh(np.exp(x.T) * 2.2), axis=1))
    debugger = at_difference(a, b, (X - 2,))
    debugger.carry_over()
    assert debugger.other.edits[0].new.shape == X.T.shape
    debugger.resume()
    np.testing.assert_allclose(debugger.other.result, np.tanh(np.exp(X - 2) * 2).sum(axis=0), rtol=1e-6)


def test_a_failure_of_the_second_run_stops_both():
    a, b = jit.script(lambda x: np.tanh(x) @ x.T + 1), jit.script(lambda x: np.tanh(x) @ x + 1)
    debugger = jit.debug(a, (X,), beside=b)
    debugger.resume()
    assert debugger.other.node.op == "matmul" and debugger.other.error is not None and debugger.error is None


def test_an_edit_lets_a_failed_run_reach_its_result():
    a, b = jit.script(lambda x, i: x[i + 0] * 2), jit.script(lambda x, i: x[i + 5] * 2)
    debugger = jit.debug(a, (X, 1), beside=b)
    debugger.resume()
    debugger.other.edit(debugger.other.node.inputs[1].name, 2)
    debugger.resume()
    np.testing.assert_array_equal(debugger.values(), [X[1] * 2, X[2] * 2])


def test_a_fault_behind_a_long_stretch_with_no_pair_is_met_by_both(monkeypatch):
    def counted(x, n, factor):
        for _ in range(n):
            x = x + 1 / n
        return np.tanh(x * factor) + 1

    monkeypatch.setattr(strides, "LONGEST", 10)
    a, b = jit.script(lambda x: counted(x, 16, 2)), jit.script(lambda x: counted(x, 32, 3))
    debugger = at_difference(a, b, (X.astype(float),))
    assert debugger.node.op == debugger.other.node.op == "multiply"


def test_random_ops_draw_alike():
    a = jit.script(lambda x: np.tanh(x + np.random.rand(3, 4)))
    debugger = at_difference(a, jit.optimize(a), seed=None)
    np.testing.assert_array_equal(debugger.result, debugger.other.result)


def test_a_finding_opens_both_at_its_fault():
    finding = jit.compare(PLAIN, WRONG, (X,), executor=("simple", "static"))
    debugger = finding.debug("both")
    assert debugger.pair.is_difference and debugger.other.node.name == finding.node.name
    assert (debugger.executor, debugger.other.executor, debugger.replaced_runtimes) == ("simple", "static", [])
    assert jit.compare(PLAIN, FUSED, (X,)).debug("both").positions == (0, 0)

    wrong = jit.rule(lambda x: x * 2, lambda x: x + 2, name="wrong")
    debugger = jit.check_rewrites(jit.optimize(jit.script(lambda x: np.tanh(x * 2)), [wrong]), (X,)).debug("both")
    np.testing.assert_array_equal(debugger.values(), [X * 2, X + 2])


def test_a_module_steps_beside_its_export():
    torch = pytest.importorskip("torch")
    from support.pairs import WEIGHTS

    module = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Tanh(), torch.nn.Linear(4, 4), torch.nn.Sigmoid())
    for layer, (weight, bias) in zip(module[::2], WEIGHTS, strict=True):
        layer.load_state_dict({"weight": torch.tensor(weight.T), "bias": torch.tensor(bias)})
    inputs = (torch.tensor(X),)
    for debugger in (at_difference(module, WRONG, inputs), jit.compare(module, WRONG, inputs).debug("both")):
        assert debugger.other.node.name == "g" and len(debugger.replaced_runtimes) == 1
        debugger.carry_over()
        debugger.resume()
        np.testing.assert_allclose(debugger.other.result, module(*inputs).detach(), rtol=1e-5)


def test_a_restart_compares_again_and_closing_frees_both():
    debugger = at_difference(PLAIN, WRONG)
    debugger.carry_over()
    debugger.other.restart("static")
    assert debugger.positions == (0, 0) and debugger.other.executor == "static" and not debugger.other.edits
    debugger.resume()
    assert debugger.pair.is_difference
    debugger.close()
    assert debugger.other.closed


def test_a_preview_leaves_both_runs_where_they_are():
    debugger = jit.debug(PLAIN, (X,), beside=WRONG)
    with preview(debugger) as ahead:
        foreseen = walk(ahead)
    assert not debugger.steps and not debugger.other.steps
    assert walk(debugger) == foreseen


def test_what_cannot_be_done_is_refused():
    debugger = jit.debug(PLAIN, (X,), beside=FUSED)
    debugger.seek(1)
    for call, words in [
        (debugger.carry_over, "No pair of values ends at position 1"),
        (lambda: debugger.carry_over("h"), "one of the debugger's .pairs"),
        (lambda: debugger.seek_step(-1), "whole number"),
        (debugger.undo_edit, "no edit"),
        (lambda: jit.debug(PLAIN, (X,)).break_on("difference"), "beside=b"),
        (lambda: jit.debug(PLAIN, (X,), executor=("simple", "static")), "beside="),
        (lambda: jit.debug(PLAIN, (X,), beside=FUSED, executor=("simple", "onnxruntime")), "jitscope's executors"),
        (lambda: jit.debug(PLAIN, (X,), beside=FUSED, device=("cpu",) * 3), "a pair"),
        (lambda: jit.debug(PLAIN, (X,), beside={"y": X}), "second model has only values"),
        (lambda: jit.compare(PLAIN, {"y": X}, (X,)).debug("both"), "only values"),
        (lambda: jit.first_nonfinite(PLAIN, (X,)).debug("both"), "one graph"),
    ]:
        with pytest.raises(jit.Error, match=words):
            call()
    assert debugger.positions == (1, 0)


@pytest.mark.parametrize("sizes", [(1, 3), (3, 1)])
def test_runs_of_other_sizes_are_held_over_the_rows_that_they_share(sizes):
    a, b = jit.script(lambda x: np.tanh(np.exp(x) * 2)), jit.script(lambda x: np.tanh(np.exp(x) * 2.2))
    inputs, inputs_b = ((X[-size:] - 2,) for size in sizes)
    assert not any(pair.is_difference for pair in at_difference(a, a, inputs, inputs_b=inputs_b).pairs)
    debugger = at_difference(a, b, inputs, inputs_b=inputs_b)
    assert debugger.node.op == "multiply"
    debugger.carry_over()
    debugger.resume()
    np.testing.assert_allclose(debugger.other.result[-1], np.tanh(np.exp(X[-1] - 2) * 2), rtol=1e-6)


def test_a_search_for_a_difference_refuses_a_start_that_is_no_step():
    with pytest.raises(jit.Error, match="whole number from 0 up"):
        at_difference(PLAIN, WRONG).seek_difference(-1)
