import json
import threading

import numpy as np
import pytest

import jitscope as jit
from jitscope.ir.graph import Graph, Node
from jitscope.profiling import explain
from jitscope.profiling.profile import Profile, _most_typical
from jitscope.profiling.spans import Span, TaskTimes
from support import programs

A = np.random.default_rng(0).random((300, 300))


def one_by_one(a):
    left = jit.wait(jit.fork(np.matmul, a, a))
    right = jit.wait(jit.fork(np.matmul, a, a.T))
    return left + right


def dependent(a):
    for _ in range(2):
        a = jit.wait(jit.fork(np.matmul, a, a))
    return a


def profile(function, *inputs, **options):
    return jit.profile(jit.script(function), inputs, **options)


@pytest.mark.parametrize("executor", ["simple", "static", "parallel"])
def test_spans_keep_to_their_lanes_and_arrows_go_forward(executor):
    found = profile(programs.two_products, A, A, executor=executor)
    assert sorted(span.node.op for span in found.spans) == ["add", "fork", "fork", "matmul", "matmul", "wait", "wait"]
    for lane in found.lanes:
        edges = [edge for span in found.spans if span.lane == lane for edge in (span.start, span.end)]
        assert edges == sorted(edges) and all(0 <= edge <= found.duration for edge in edges)
    links = {(earlier.node.op, later.node.op) for earlier, later in found.arrows}
    assert {("fork", "matmul"), ("matmul", "wait")} <= links
    assert all(earlier.start < later.start for earlier, later in found.arrows)
    assert (found.critical_path[0].node.op, found.critical_path[-1].node.op) == ("fork", "add")


def test_each_cause_of_serial_running_is_told_from_the_others():
    causes = ["A wait before the next fork", "No free worker", "A data dependency"]
    a = np.tile(A, (4, 4))  # so that a product outlasts the pauses of a busy machine
    runs = [profile(one_by_one, A, workers=1), profile(programs.two_products, a, a, workers=1), profile(dependent, A)]
    for found, cause in zip(runs, causes, strict=True):
        text = found.explain()
        assert [each for each in causes if each in text] == [cause]
        assert "Overlap: " in text and "Speed-up: " in text
    assert "Nothing forks" in profile(programs.sigmoid, A).explain()


def fill(buffer):
    buffer[...] = 2


def scaled(a):
    scratch = a * 2
    scratch += 1
    return scratch


def say(a):
    print(a.shape)


def reads_what_was_filled(a):
    buffer = np.zeros_like(a)
    jit.wait(jit.fork(fill, buffer))
    return jit.wait(jit.fork(np.sum, buffer.T))


def fills_what_was_read(a):
    buffer = np.zeros_like(a)
    total = jit.wait(jit.fork(np.sum, buffer))
    jit.wait(jit.fork(fill, buffer[0]))
    return total


def reads_a_copy_of_what_was_filled(a):
    buffer = np.zeros_like(a)
    jit.wait(jit.fork(fill, buffer))
    return jit.wait(jit.fork(np.sum, buffer + 1))


def reads_a_stored_result(a):
    buffer = np.zeros_like(a)
    buffer[0] = jit.wait(jit.fork(np.sum, a))
    return jit.wait(jit.fork(np.sum, buffer))


def reads_what_a_branch_may_store(a):
    buffer = np.zeros_like(a)
    if jit.wait(jit.fork(np.sum, a)) < 0:
        buffer[0] = 1
    return jit.wait(jit.fork(np.sum, buffer))


def needs_the_earlier_of_two_waits(a):
    buffer = np.zeros_like(a)
    filled, other = jit.fork(fill, buffer), jit.fork(np.sum, a)
    jit.wait(filled)
    return jit.wait(other) + jit.wait(jit.fork(np.sum, buffer))


def forks_under_a_branch(a):
    if jit.wait(jit.fork(np.sum, a)) > 0:
        return jit.wait(jit.fork(np.exp, a))
    return a


def forks_unless_it_has_returned(a):
    if jit.wait(jit.fork(np.sum, a)) < 0:
        return a
    return jit.wait(jit.fork(np.exp, a))


def forks_until_a_result(a):
    for turn in range(5):
        if jit.wait(jit.fork(np.multiply, a, turn)).sum() > 0:
            break


def prints_in_order(a):
    jit.wait(jit.fork(say, a))
    jit.wait(jit.fork(say, a[0]))


def fills_two_buffers(a):
    left, right = np.zeros_like(a), np.zeros_like(a)
    jit.wait(jit.fork(fill, left))
    jit.wait(jit.fork(fill, right))
    return left + right


def adds_up_independent_turns(a):
    total = np.zeros_like(a)
    for _ in range(3):
        total += jit.wait(jit.fork(scaled, a))
    return total


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (reads_what_was_filled, "may share memory"),
        (fills_what_was_read, "may share memory"),
        (reads_a_copy_of_what_was_filled, "may share memory"),
        (reads_a_stored_result, "may share memory"),
        (reads_what_a_branch_may_store, "may share memory"),
        (needs_the_earlier_of_two_waits, "may share memory"),
        (forks_under_a_branch, "needs the result"),
        (forks_unless_it_has_returned, "needs the result"),
        (forks_until_a_result, "needs the result"),
        (prints_in_order, "such as printing"),
        (fills_two_buffers, "start both forks first"),
        (adds_up_independent_turns, "start both forks first"),
    ],
)
@pytest.mark.parametrize("executor", ["simple", "static"])
def test_a_fork_is_told_to_start_earlier_only_if_it_can(function, cause, executor):
    text = profile(function, A[:4, :4], executor=executor).explain()
    assert cause in text
    assert ("start both forks first" in text) != ("dependency" in text)


def test_a_wait_and_a_branch_make_no_memory():
    found = profile(forks_under_a_branch, A)
    assert {span.node.op: span.nbytes for span in found.spans if span.nbytes > 8} == {"exp": A.nbytes}


def test_a_run_that_overlapped_gets_no_blame_and_user_code_runs_once():
    both, calls = threading.Barrier(2, timeout=30), []

    def meet():
        calls.append(both.wait())
        np.linalg.eigvals(A)
        both.wait()

    net = jit.net([{"outputs": [name], "fn": meet} for name in "ab"])
    found = jit.profile(net, executor="parallel", workers=2)
    first, second = found.spans
    assert second.start < first.end and first.lane != second.lane and len(calls) == 2
    assert found.overlap > 0 and not any(
        words in found.explain() for words in ("No free worker", "wait before", "too small")
    )


def test_tasks_too_small_to_pay(monkeypatch):
    monkeypatch.setattr(explain, "WORTH_A_TASK", 3600)
    assert "too small to pay" in profile(programs.two_products, A, A).explain()


def test_it_prints_once_and_leaves_the_callers_arrays(capsys):
    def f(x):
        x += 1
        print(jit.wait(jit.fork(np.sum, x)))

    x = np.zeros(2)
    profile(f, x, executor="static")
    assert capsys.readouterr().out == "2.0\n" and not x.any()


def test_it_saves_a_chrome_trace(tmp_path):
    found = profile(programs.two_products, A, A)
    found.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    by_phase = {phase: [event for event in events if event["ph"] == phase] for phase in "MXsf"}
    assert [event["args"]["name"] for event in by_phase["M"]] == found.lanes
    assert [event["dur"] for event in by_phase["X"]] == pytest.approx([span.duration * 1e6 for span in found.spans])
    assert len(by_phase["s"]) == len(by_phase["f"]) == 4
    with pytest.raises(jit.Error, match="cannot be written"):
        found.save(tmp_path / "no" / "trace.json")


def timeline(workers, *tasks):
    """A profile from (path, fork, created, lane, ops), where an op is (node, start, end, started, awaited)."""
    times = [
        TaskTimes(
            path, fork, created, ops[0][1], ops[-1][2], [Span(x, lane, a, b, path, 0, w, s) for x, a, b, s, w in ops]
        )
        for path, fork, created, lane, ops in tasks
    ]
    found = Profile(Graph(), "simple", "cpu", times)
    found.workers = workers
    return found.explain()


def test_reasons_follow_from_the_spans():
    a, b, wait, work = Node("fork", "a"), Node("fork", "b"), Node("wait", "wait"), Node("matmul", "matmul")
    forks = [(a, 0, 1e-5, "main/0", None), (b, 1e-5, 2e-5, "main/1", None)]
    first = ("main/0", a, 1e-5, "worker 1", [(work, 2e-5, 0.03, None, None)])
    beside = [forks[0], (work, 2e-5, 0.03, None, None), (wait, 0.03, 0.0301, None, "main/0")]
    assert "did overlap" in (text := timeline(2, ("main", None, 0, "caller", beside), first)) or "side by side" in text
    main = ("main", None, 0, "caller", [*forks, (wait, 0.0602, 0.0603, None, "main/1")])
    waiting = [(wait, 0.0301, 0.0302, None, "main/0"), (work, 0.0302, 0.06, None, None)]
    for workers in (1, 2):
        text = timeline(workers, main, first, ("main/1", b, 2e-5, f"worker {workers}", waiting))
        assert "the fork 'b' waits for the fork 'a'" in text and "No free worker" not in text
    text = timeline(1, main, first, ("main/1", b, 2e-5, "worker 1", waiting[1:]))
    assert "No free worker" in text and "too small" not in text
    assert "A late start" in timeline(2, main, first, ("main/1", b, 2e-5, "worker 2", waiting[1:]))
    assert "Uneven work" in timeline(2, ("main", None, 0, "caller", [forks[0], beside[2]]), first)


@pytest.mark.parametrize("executor", ["simple", "parallel"])
def test_one_thread_has_no_overlap(executor):
    found = profile(programs.two_products, A, A, launcher=lambda work: work(), executor=executor)
    assert found.overlap == 0 and found.lanes == ["caller"]
    assert any(cause in found.explain() for cause in ("one thread.", "dependency", "Uneven work"))  # by the ops' times


def test_a_run_with_a_preempted_op_is_not_the_typical_one():
    assert _most_typical([[1, 9, 1], [1.1, 1, 1], [1, 1, 1], [0.9, 1, 7], [1, 1.1, 1]]) == 2
    assert profile(programs.sigmoid, A).runs > 2
