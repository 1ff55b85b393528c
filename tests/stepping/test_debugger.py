import contextlib
import gc
import io
import json
import random
import weakref

import numpy as np
import pytest

import jitscope as jit
from jitscope.devices.copies import arrays_in
from support import models, programs
from support.asserts import assert_close, assert_same
from support.random_programs import generate

EXECUTORS = ["simple", "static", "parallel"]
A, B = np.random.default_rng(0).random((2, 4, 4))
each_executor = pytest.mark.parametrize("executor", EXECUTORS)


def debug(function, *inputs, **options):
    return jit.debug(jit.script(function), inputs, **options)


def states(debugger):
    return [future.state for future in debugger.futures]


@pytest.mark.parametrize("executor", ["simple", "static"])
def test_futures_go_from_pending_to_done_and_back(executor):
    debugger, seen = debug(programs.two_products, A, B, executor=executor), []
    assert (debugger.position, debugger.node, debugger.outputs, debugger.futures) == (0, None, (), [])
    while not debugger.done:
        debugger.step()
        seen.append((debugger.node.op, states(debugger)))
    pending, done = "pending", "done"
    assert seen == [
        ("fork", [pending]),
        ("fork", [pending, pending]),
        ("matmul", [done, pending]),
        ("wait", [done, pending]),
        ("matmul", [done, done]),
        ("wait", [done, done]),
        ("add", [done, done]),
    ]
    assert_same(debugger.result, A @ B + B @ A)
    debugger.seek(3)
    assert states(debugger) == [done, pending] and debugger.futures[0].device == "cpu" and not debugger.done
    assert_same(debugger.outputs, (A @ B,))


def test_a_fork_that_waits_is_suspended_and_names_its_waiter():
    debugger = debug(lambda x: jit.wait(jit.fork(programs.nested, x)), A)
    debugger.break_on("add")
    debugger.resume()
    assert states(debugger) == ["suspended", "running"]
    assert [future.waiters for future in debugger.futures] == [("main",), ("main/0",)]
    assert [(frame.kind, frame.name) for frame in debugger.stack] == [
        ("fork", "fork"),
        ("call", "nested"),
        ("fork", "inner"),
        ("call", "pair_of"),
    ]


def changing(x):
    y = np.exp(x) + 1
    row = y[0]
    y *= 2
    x[0] = 0
    print("once")
    return np.sin(np.cos(np.tan(y))) + np.random.rand(4), row


@each_executor
@pytest.mark.parametrize("budget", [0, 10**6])
def test_a_value_is_what_it_was_despite_writes_and_reuse(executor, budget, capsys):
    x = A.copy()
    debugger = debug(changing, x, executor=executor, budget=budget)
    debugger.resume()
    result = debugger.result
    assert_same(debugger.value("row"), (np.exp(A[0]) + 1) * 2)
    assert_same(debugger.value("tan"), np.tan((np.exp(A) + 1) * 2))
    assert not debugger.value("x")[0].any()
    assert_same(debugger.value("sin") + debugger.value("rand"), result[0])
    debugger.seek(1 + [step.node.name for step in debugger.steps].index("row"))
    assert_same([debugger.value("row"), debugger.value("x"), x], [np.exp(A[0]) + 1, A, A])
    with pytest.raises(jit.Error, match="not been computed at position"):
        debugger.value("tan")
    assert capsys.readouterr().out == "once\n"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", [*range(45), 151, 193])
def test_any_walk_sees_what_a_forward_run_saw(seed):
    function, _, inputs = generate(seed)
    rng, options = random.Random(seed), {"executor": EXECUTORS[seed % 3], "schedule": seed}

    def view(debugger):
        names = [value.name for value in debugger.graph.values() if debugger.has_value(value.name)]
        return (
            debugger.node and debugger.node.name,
            states(debugger),
            [list(arrays_in(debugger.value(name))) for name in names],
        )

    with contextlib.redirect_stdout(io.StringIO()) as printed:
        forward = debug(function, *inputs, **options)
        views = [view(forward)]
        while not forward.done:
            forward.step()
            views.append(view(forward))
    with contextlib.redirect_stdout(io.StringIO()) as printed_again:
        walker = debug(function, *inputs, budget=rng.choice([0, 2000, 10**8]), **options)
        for _ in range(6):
            rng.choice([walker.step, walker.back, lambda: walker.seek(rng.randrange(len(views)))])()
            assert_same(view(walker), views[walker.position])
        walker.resume()
    assert printed_again.getvalue() == printed.getvalue()
    if options["executor"] == "static":  # which must show just what fresh arrays would
        with contextlib.redirect_stdout(io.StringIO()):
            simple = debug(function, *inputs, schedule=seed)
            simple.resume()
        assert_same(view(simple), views[-1])


def test_a_users_callable_is_never_run_again():
    calls = []

    def bump(blob):
        calls.append(blob.copy())
        blob += 1
        return blob * 2

    debugger = jit.debug(
        jit.net([{"inputs": ["a"], "outputs": [name], "fn": bump} for name in "bc"]), (np.zeros(2),), budget=0
    )
    debugger.resume()
    assert [debugger.value(name)[0] for name in "abc"] == [2, 2, 4]
    debugger.back()
    assert debugger.value("a")[0] == 1 and len(calls) == 2


def looping(x):
    for i in range(3):
        x = programs.sigmoid(x) - i
    return np.log(programs.sigmoid(x) - 1)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_breakpoints_hold_in_both_directions():
    debugger = debug(looping, A)
    for what, op, turn in [
        ("exp", "exp", 0),
        (lambda node, outputs: node.op == "subtract" and outputs[0].max() < -1, "subtract", 2),
    ]:
        debugger.clear_breakpoints()
        debugger.break_on(what)
        debugger.resume()
        assert (debugger.node.op, debugger.stack[0].turn) == (op, turn)
    stopped = debugger.position
    debugger.break_on("nonfinite")
    debugger.run_to("log")
    debugger.resume_back()
    assert debugger.position == stopped
    debugger.clear_breakpoints(what)
    debugger.resume()
    assert debugger.node.op == "log"
    with pytest.raises(jit.Error, match="Did you mean 'subtract'"):
        debugger.break_on("substract")


def test_a_node_that_is_named_like_its_op_has_a_breakpoint_of_its_own():
    debugger = debug(lambda x: -np.exp(np.exp(x)), A)
    debugger.break_on(debugger.graph.node("exp"))
    assert [(debugger.resume(), debugger.node.name)[1] for _ in range(2)] == ["exp", "negative"]


def test_a_breakpoint_on_a_forks_start_and_end():
    debugger = debug(lambda x: -jit.wait(jit.fork(programs.sigmoid, x)), A)
    debugger.break_on("fork_start"), debugger.break_on("fork_end")
    assert [(debugger.resume(), debugger.node.op, *states(debugger))[1:] for _ in range(2)] == [
        ("negative", "running"),
        ("divide", "done"),
    ]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_over_and_out():
    debugger = debug(looping, A)
    assert [(debugger.over(), debugger.node.op)[1] for _ in range(4)] == ["range", "loop", "divide", "subtract"]
    debugger.seek(2)
    assert [(debugger.out(), debugger.node.op)[1] for _ in range(3)] == ["divide", "loop", "log"]


@each_executor
def test_an_error_stops_at_its_node_with_its_inputs(executor):
    debugger = debug(lambda a, b: jit.wait(jit.fork(programs.affine, a * 2, b)), A, B[:3], executor=executor)
    debugger.resume()
    assert debugger.node.op == "matmul" and isinstance(debugger.error.__cause__, ValueError)
    assert_same(debugger.inputs, (A * 2, B[:3]))
    assert states(debugger) == ["failed"] and debugger.done
    with pytest.raises(jit.ExecutionError, match="matmul"):
        _ = debugger.result
    debugger.back()
    assert debugger.error is None and states(debugger) == ["pending"]


def put(x, value):
    x[0] = value


def racing(x):
    one, two = jit.fork(put, x, 1), jit.fork(put, x, 2)
    one.wait(), two.wait()
    return x[0]


def test_the_user_chooses_the_order_and_can_replay_it():
    debugger = debug(racing, np.zeros(1))
    debugger.resume()
    assert debugger.result == 2
    debugger.seek(2)
    assert debugger.ready == ["main", "main/0", "main/1"]
    debugger.run_next(debugger.futures[1])
    debugger.resume()
    again = debug(racing, np.zeros(1), schedule=json.loads(json.dumps(debugger.schedule)))
    again.resume()
    assert debugger.result == again.result == 1
    with pytest.raises(jit.Error, match="does not fit"):
        debug(racing, np.zeros(1), schedule=["main/7"]).step()


@each_executor
@pytest.mark.parametrize("budget", [0, 10**6])
def test_a_run_goes_on_from_an_edited_value(executor, budget):
    debugger = debug(programs.sigmoid, A, executor=executor, budget=budget)
    debugger.resume()
    debugger.seek(2)
    debugger.edit("exp", 3)
    debugger.resume()
    assert_same([debugger.result, debugger.value("add")], [np.full((4, 4), 0.25), np.full((4, 4), 4.0)])
    debugger.seek(2)
    assert debugger.outputs[0].min() == 3
    for name, value, words in [("exp", np.ones(5), "does not fit"), ("negative", 0, "nothing reads it")]:
        with pytest.raises(jit.Error, match=words):
            debugger.edit(name, value)


def test_the_result_of_a_fork_can_be_edited_as_it_ends():
    debugger = debug(programs.two_products, A, B)
    debugger.seek(3)
    debugger.edit("matmul", 0)
    debugger.resume()
    assert_same(debugger.result, B @ A)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("move", ["resume", "resume_back", "over", "out", "run_to", "play"])
def test_a_move_that_is_paused_after_each_op_ends_where_a_whole_one_does(move):
    arguments = {"run_to": ["log"], "play": [1e9]}.get(move, [])
    whole, paused = debug(looping, A), debug(looping, A)
    for debugger in (whole, paused):
        debugger.seek(9 if move == "resume_back" else 2 if move == "out" else 1)
    getattr(whole, move)(*arguments)
    getattr(paused, move)(*arguments, seconds=0)
    assert paused.paused and not whole.paused
    while paused.paused:
        paused.go_on(seconds=0)
    assert paused.position == whole.position


def test_play_shows_each_op_and_stops_at_a_breakpoint():
    debugger, seen = debug(programs.sigmoid, A), set()
    debugger.break_on("add")
    debugger.subscribe(lambda: seen.add(debugger.position))
    debugger.play(1e9)
    assert seen == {1, 2, 3} and debugger.node.op == "add"
    with pytest.raises(jit.Error, match="speed"):
        debugger.play(0)


def test_a_restart_keeps_the_inputs_the_draws_and_the_breakpoints():
    def noisy(x):
        x += np.random.rand(4, 4)
        return -x

    debugger = debug(noisy, A.copy())
    debugger.resume()
    first = debugger.result
    debugger.break_on("negative")
    debugger.restart("static", schedule=3)
    assert (debugger.executor, debugger.position, debugger.breakpoints) == ("static", 0, ["negative"])
    debugger.resume()
    assert_same(debugger.result, first)


def test_single_elements_can_be_edited():
    debugger = debug(lambda x: -x, np.arange(3))
    debugger.edit("x", 7, at=1)
    for value, at in [(0.5, 1), (1, 3)]:
        with pytest.raises(jit.Error, match="does not fit"):
            debugger.edit("x", value, at=at)
    debugger.resume()
    assert debugger.result.tolist() == [0, -7, -2]


def test_the_recording_keeps_to_its_budget_and_closing_frees_it():
    debugger = debug(lambda x: np.cos(np.sin(np.exp(-x))), np.ones(10_000), budget=200_000)
    debugger.resume()
    recording = weakref.ref(debugger._recording)
    assert 80_000 < recording().kept_bytes <= 200_000
    debugger.close()
    gc.collect()
    assert recording() is None
    with pytest.raises(jit.Error, match="closed"):
        debugger.step()


@pytest.mark.slow
@each_executor
def test_a_real_model_steps_by_its_own_nodes(executor):
    graph, inputs = jit.load(models.minilm_path()), models.minilm_inputs(8)
    debugger = jit.debug(graph, inputs, executor=executor)
    debugger.resume()
    assert sorted(step.node.name for step in debugger.steps) == sorted(
        node.name for node in graph.nodes() if "onstant" not in node.op
    )
    assert_close(debugger.result, jit.SimpleExecutor(graph)(**inputs))


@each_executor
@pytest.mark.parametrize(("size", "budget"), [(3, 1 << 28), (3, 0), (30_000, 1 << 28)])
def test_the_inputs_of_a_write_that_opens_a_block(executor, size, budget):
    def double(y):
        y *= 2

    def run(x):
        x += 1
        for i in range(3):
            x[i] = 0.5
            x = x * 2
        for row in x.reshape(3, -1):
            row += 1
        jit.wait(jit.fork(double, x))
        return x

    x = np.arange(size, dtype=float)
    expected, y = [(x, 1)], x + 1
    for i in range(3):
        expected.append((y.copy(), i, 0.5))
        y[i] = 0.5
        y = y * 2
    expected += [*((row, 1) for row in y.reshape(3, -1)), (y + 1, 2)]

    debugger = debug(run, x, executor=executor, budget=budget)
    debugger.resume()
    writes = [at for at, step in enumerate(debugger.steps, 1) if step.node.op in ("setitem", "iadd", "imultiply")]
    pairs = list(zip(writes, expected, strict=True))
    for position, inputs in pairs + pairs[::-1]:
        debugger.seek(position)
        assert_same(debugger.inputs, inputs)
