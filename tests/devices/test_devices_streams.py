"""Order between streams: events, futures, the life of memory, and what the debugger and the profiler see."""

import concurrent.futures
import threading

import numpy as np
import pytest

import jitscope as jit
from jitscope.devices import get_device
from jitscope.devices.base import MAX_STREAMS
from jitscope.devices.sim_stream import SimStream
from jitscope.numerics.statistics import statistics
from jitscope.runtime.tasks.streams import Streams
from support import programs
from support.asserts import debugged
from support.on_devices import assert_agrees, delays, device, devices_of, each_executor, held_up  # noqa: F401

X = np.linspace(0.1, 1, 16).reshape(4, 4)
each_name = pytest.mark.parametrize("executor", ["simple", "static", "parallel"])


@pytest.mark.parametrize("waits", [True, False])
def test_leaving_out_an_event_wait_makes_the_result_wrong(waits, monkeypatch):
    run = jit.SimpleExecutor(jit.script(lambda x: np.tanh(x)), "sim:0")
    if not waits:
        monkeypatch.setattr(SimStream, "wait", lambda stream, event: None)
    with held_up("sim:0"):
        future = run.run_async((jit.to(X, "sim:0"),), launcher=lambda work: work())
        assert not future.done() if waits else future.result() is not None
    got = jit.to(future.result(), "cpu")
    assert np.array_equal(got, np.tanh(X)) if waits else np.isnan(got).all()


def forking(x):
    return jit.wait(jit.fork(np.tanh, x * 2))


@pytest.mark.parametrize("waits", [True, False])
def test_a_fork_waits_for_what_its_parent_has_queued(waits, monkeypatch):
    if not waits:  # the parent still waits, so it is the fork's own event that is missing
        monkeypatch.setattr(Streams, "open", lambda self, real=Streams.open: open_forgetfully(self, real))

    def open_forgetfully(streams, real):
        with monkeypatch.context() as patch:
            if opened:
                patch.setattr(SimStream, "wait", lambda stream, event: None)
            opened.append(streams)
            real(streams)

    opened, run = [], jit.SimpleExecutor(jit.script(forking), "sim:0")
    with held_up("sim:0"):
        future = run.run_async((X,), launcher=lambda work: work())
        if not waits:
            opened[1].synchronize()
    assert np.array_equal(jit.to(future.result(), "cpu"), np.tanh(X * 2)) == waits


def test_memory_that_is_freed_under_another_streams_kernel_is_poisoned():
    sim = get_device("sim:0")
    x, other = jit.to(X, "sim:0"), sim.new_stream("other")
    sim.current_stream().synchronize()
    with other.current(), held_up("sim:0"):
        doubled = x * 2
        del x
        with sim._default.current():
            jit.to(X, "sim:0").get()
    other.synchronize()
    assert np.isnan(doubled.get()).all()


def churning(x):
    total = x * 0
    for turn in range(6):
        total = np.sin(total) + jit.wait(jit.fork(np.multiply, x + turn, x))
    return total


@each_executor
def test_memory_lasts_until_every_stream_has_read_it(executor, device):
    run = executor(jit.script(churning), device)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        got = list(pool.map(run, [X + at for at in range(8)]))
    assert_agrees(got, [churning(X + at) for at in range(8)])


def test_a_future_is_done_when_its_event_is_and_holds_no_worker_until_then():
    printed = threading.Event()
    graph = jit.net([{"inputs": ["x"], "outputs": ["y"], "fn": lambda x: printed.set() or x + 1, "device": "sim:0"}])
    with concurrent.futures.ThreadPoolExecutor(1) as pool, held_up("sim:0") as gate:
        future = jit.SimpleExecutor(graph, "sim:0").run_async((X,), launcher=pool)
        assert pool.submit(printed.is_set).result(30) and not future.done()
        gate.set()
        assert np.array_equal(future.result(30).buffer, X + 1)


def test_a_host_fork_ends_while_a_device_fork_is_still_at_work(capsys):
    def both(x):
        slow = jit.fork(np.sin, x, device="sim:0")
        print(jit.wait(jit.fork(np.max, x)))
        return jit.wait(slow)

    with held_up("sim:0"):
        future = jit.SimpleExecutor(jit.script(both)).run_async((X,), launcher=lambda work: work())
        assert capsys.readouterr().out == "1.0\n" and not future.done()
    assert_agrees(future.result(30), np.sin(X))


def test_an_arena_goes_back_only_when_its_kernels_have_run():
    static = jit.StaticExecutor(jit.script(lambda x: (x @ x) @ x), "sim:0")
    static(X), static(X)
    (plan,) = static._storage._runtimes[static._program].plans.values()
    with held_up("sim:0"):
        futures = [static.run_async((X + at,), launcher=lambda work: work()) for at in range(2)]
        assert not plan.free
    assert_agrees([future.result(30) for future in futures], [np.linalg.matrix_power(X + at, 3) for at in range(2)])
    assert len(plan.free) == 2


def test_each_task_has_a_stream_until_there_are_too_many():
    def many(x):
        return sum([jit.wait(each) for each in [jit.fork(np.add, x, at) for at in range(2 * MAX_STREAMS)]])

    with held_up("sim:5"):
        future = jit.SimpleExecutor(jit.script(many), "sim:5").run_async((X,), launcher=lambda work: work())
        tenants = get_device("sim:5")._tenants
        assert len(tenants) == MAX_STREAMS and sorted(set(tenants.values())) == [2, 3]
    assert_agrees(future.result(30), many(X))
    assert not any(tenants.values())


def test_the_threads_of_streams_and_events_end_when_idle():
    with delays(0.002):
        jit.SimpleExecutor(jit.script(forking), "sim:0")(X)
    ours = [each for each in threading.enumerate() if each.name.startswith(("jitscope-sim:0 ", "jitscope-events"))]
    for thread in ours:
        thread.join(30)
    assert not any(thread.is_alive() for thread in ours)


@each_executor
def test_a_failure_names_its_node_and_leaves_the_executor_usable(executor, device):
    run = executor(jit.script(lambda x, y: jit.wait(jit.fork(np.matmul, np.sin(x), y, device=device))))
    with pytest.raises(jit.ExecutionError) as caught:
        run(X, X[:3])
    assert caught.value.node.op == "matmul" and len(caught.value.forks) == 1
    assert_agrees(run(X, X), np.sin(X) @ X)
    assert not any(get_device(device)._tenants.values())


def test_a_kernel_that_fails_after_its_launch_fails_the_run_and_the_debugger_finds_it():
    def fail():
        raise IndexError("too late")

    launch = lambda x: get_device("sim:0").current_stream().launch(fail) or x  # noqa: E731
    graph = jit.net([{"inputs": ["x"], "outputs": ["y"], "fn": launch}, {"inputs": ["y"], "outputs": ["z"], "fn": abs}])
    with pytest.raises(jit.ExecutionError, match=r"earlier kernel.*too late"):
        jit.SimpleExecutor(graph, "sim:0")(X)
    with pytest.raises(jit.ExecutionError, match=r"'op0' failed.*too late"):
        debugged(graph, device="sim:0")(X)


@each_name
def test_the_debugger_takes_the_same_steps_whatever_the_delays(executor, device):
    def mixed(x):
        there, here = jit.fork(programs.two_products, x, x + 1, device=device), jit.fork(np.sin, x)
        return jit.wait(there) + jit.wait(here)

    seen = []
    for _ in range(2):
        debugger = jit.debug(jit.script(mixed), (X,), executor, schedule=2, budget=600)
        debugger.run_to("left")
        debugger.resume()
        seen.append([(step.node.name, step.task) for step in debugger.steps])
        assert_agrees(debugger.result, mixed(X))
    assert seen[0] == seen[1]
    assert sorted((each.device, each.state) for each in debugger.futures) == [("cpu", "done"), *[(device, "done")] * 3]
    debugger.seek([step.node.op for step in debugger.steps].index("matmul") + 1)
    assert devices_of(debugger.outputs) == {device}
    assert_agrees(debugger.outputs[0], np.matmul(*jit.to(debugger.inputs, "cpu")))


def drifting(x):
    y = x * 2
    y -= 1
    return np.exp(np.sqrt(y) + 1)


@each_name
def test_the_debugger_keeps_breaks_on_and_edits_device_values(executor, device):
    debugger = jit.debug(jit.script(drifting), (jit.to(X, device),), executor, device)
    debugger.break_on("nonfinite")
    debugger.resume()
    assert debugger.node.op == "sqrt" and statistics(debugger.outputs[0]).nans == (X < 0.5).sum()
    debugger.back()
    debugger.back()
    assert_agrees(debugger.value("y"), X * 2)
    debugger.edit("y", 5.0)
    debugger.resume()
    assert_agrees(debugger.result, np.full((4, 4), np.exp(3)))


def test_findings_take_device_arrays_and_graphs_with_devices(device):
    graph = jit.script(lambda x: jit.wait(jit.fork(drifting, x, device=device)))
    finding = jit.first_nonfinite(graph, (jit.to(X, device),))
    debugger = jit.debug(graph, (X,))
    debugger.seek(finding.stops[""].position)
    assert finding.node.name == debugger.node.name and debugger.node.op == "sqrt"
    assert jit.compare(graph, jit.script(drifting), (X + 1,)).ok


@each_name
def test_a_profile_has_a_lane_for_each_stream_with_times_from_events(executor, device, monkeypatch):
    kind, asked = type(get_device(device).current_stream().record()), []
    monkeypatch.setattr(kind, "since", lambda *pair, real=kind.since: asked.append(real(*pair)) or asked[-1])
    found = jit.profile(jit.script(programs.two_products), (X, X), executor, device)
    spans = [span for span in found.spans if span.node.op in ("matmul", "add")]
    assert len(spans) == 3 and all(span.lane.startswith(f"{device} stream") for span in spans)
    assert all(("simulated" in span.lane) == device.startswith("sim") for span in spans)
    durations = [end - start for start, end in zip(asked[::2], asked[1::2], strict=True)]
    assert all(any(span.duration == pytest.approx(each, abs=1e-9) for each in durations) for span in spans)
    assert found.explain()
