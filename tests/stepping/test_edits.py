import gc
import random

import numpy as np
import pytest

import jitscope as jit
from jitscope.stepping import recording

each_executor = pytest.mark.parametrize("executor", ["simple", "static", "parallel"])
X = np.arange(4.0)


def debug(function, *inputs, **options):
    return jit.debug(jit.script(function), inputs, **options)


def finished(debugger):
    while not debugger.done:
        debugger.resume()
    return debugger.result


def into_head(a):
    out = np.zeros(4)
    head = out[:2]
    head += a
    return out * 1


def forked(x, scale):
    left = jit.fork(np.multiply, x, scale)
    right = jit.fork(np.negative, x)
    return jit.wait(left) + jit.wait(right)


@each_executor
@pytest.mark.parametrize(("new", "expected"), [(0, [1, 2, 0, 0]), ([10, 20], [11, 22, 0, 0])])
def test_an_edit_writes_through_to_the_views(executor, new, expected):
    debugger = debug(into_head, np.array([1.0, 2.0]), executor=executor)
    debugger.run_to("head")
    debugger.edit("head", new)
    assert finished(debugger).tolist() == expected
    debugger.seek(1)
    assert debugger.value("out").tolist() == [0, 0, 0, 0]


@each_executor
def test_an_edit_of_an_array_reaches_a_view_that_nothing_writes(executor):
    def halves(x):
        y = x + 1
        top = y[:2]
        z = np.sin(x)
        return top * 1, z

    debugger = debug(halves, X, executor=executor)
    debugger.run_to("top")
    debugger.edit("y", 7)
    assert finished(debugger)[0].tolist() == [7, 7]
    debugger.seek(1)
    assert debugger.value("y").tolist() == [1, 2, 3, 4]


def test_in_a_model_an_edit_of_a_view_leaves_its_source_alone():
    text = 'graph m[format="onnx"](%x) { %t = onnx::Transpose(%x) %y = onnx::Add(%x, %t) return %y }'
    debugger = jit.debug(jit.parse(text), (X,))
    debugger.step()
    debugger.edit("t", 0)
    assert finished(debugger).tolist() == X.tolist()


def test_an_edit_of_an_input_reaches_pending_forks_or_is_refused():
    given = X.copy()
    debugger = debug(forked, given, 3.0)
    debugger.seek(2)
    with pytest.raises(jit.Error, match="the fork 'left' has taken it"):
        debugger.edit("scale", 5)
    debugger.edit("x", 1)
    assert finished(debugger).tolist() == [2, 2, 2, 2] and given.tolist() == X.tolist()
    with pytest.raises(jit.Error, match="nothing reads it"):
        debugger.edit("x", 2)


@each_executor
@pytest.mark.parametrize("in_fork", [False, True])
def test_a_failed_op_is_tried_again(executor, in_fork):
    def pick(x, at):
        return x[at]

    def outer(x, at):
        return jit.wait(jit.fork(pick, x, at))

    debugger = debug(outer if in_fork else pick, X, np.array([9]), executor=executor)
    debugger.resume()
    debugger.edit(debugger.node.inputs[1].name, [2])
    assert debugger.error is None and finished(debugger).tolist() == [2]
    debugger.undo_edit()
    assert isinstance(next(step.error for step in debugger.steps if step.error), IndexError)


def chain(x):
    p = x + 1
    q = p * 2
    r = q - 1
    s = r * r
    return s + 0


@each_executor
def test_a_refusal_changes_nothing_and_an_edit_can_be_taken_back(executor):
    debugger = debug(chain, X, executor=executor)
    debugger.run_to("r")
    debugger.edit("r", 2)
    debugger.seek(1)
    with pytest.raises(jit.Error, match="nothing reads it"):
        debugger.edit("x", 0)
    assert finished(debugger).tolist() == [4] * 4
    (edit,) = debugger.edits
    assert (edit.name, edit.position, edit.old.tolist(), edit.new.tolist()) == ("r", 3, [1, 3, 5, 7], [2] * 4)
    debugger.undo_edit()
    assert debugger.edits == [] and debugger.result.tolist() == chain(X).tolist()
    with pytest.raises(jit.Error, match="no edit"):
        debugger.undo_edit()


def test_a_value_that_a_later_turn_reads_can_be_edited():
    def summed(x):
        total = x * 0
        for _ in range(3):
            total = total + x
        return total

    debugger = debug(summed, X)
    debugger.break_on("add")
    debugger.resume()
    debugger.edit("x", 1)
    assert finished(debugger).tolist() == (X + 2).tolist()


@pytest.mark.parametrize(
    ("dtype", "new", "fits"),
    [
        ("int8", [300, 1], False),
        ("uint8", [3, 1], True),
        ("uint8", [-1, 1], False),
        ("bool", 0, True),
        ("bool", 2, False),
        ("int64", 1.5, False),
        ("int64", 2**70, False),
        ("int32", np.nan, False),
        ("float16", 1e10, False),
        ("float16", np.inf, True),
        ("float32", 1j, False),
        ("float32", "1", False),
        ("float32", None, False),
    ],
)
def test_a_new_value_is_taken_if_the_dtype_holds_it(dtype, new, fits):
    debugger = debug(lambda x: x.copy(), np.ones(2, dtype))
    if fits:
        debugger.edit("x", new)
        assert finished(debugger).tolist() == np.broadcast_to(new, 2).tolist()
    else:
        with pytest.raises(jit.Error, match="does not fit"):
            debugger.edit("x", new)


def many_forks(x):
    futures = [jit.fork(chain, x + i) for i in range(3)]
    return sum([jit.wait(future) for future in futures])


@pytest.mark.parametrize("seed", range(4))
def test_an_edit_that_changes_nothing_keeps_a_seeded_order(seed):
    plain, edited = (debug(many_forks, X, schedule=seed) for _ in range(2))
    plain.resume(), edited.resume()
    edited.seek(random.Random(seed).randrange(4, 12))
    edited.edit("x", X)
    edited.resume()
    assert edited.schedule == plain.schedule


def test_a_word_finds_the_op_of_a_model_or_is_refused():
    text = 'graph m[format="onnx"](%x) { %p = onnx::Softmax(%x) %y = onnx::Neg(%p) return %y }'
    debugger = jit.debug(jit.parse(text), (X,))
    debugger.break_on("softmax")
    debugger.resume()
    assert debugger.node.name == "p"
    debugger.clear_breakpoints("softmax")
    assert debugger.breakpoints == []
    with pytest.raises(jit.Error, match="neither an op nor a node"):
        debugger.break_on("tanh")
    with pytest.warns(UserWarning, match="never stops"):
        debug(chain, X).break_on("tanh")


def test_a_restart_adds_no_transfer_and_a_bad_schedule_loses_nothing():
    debugger = debug(lambda x: jit.wait(jit.fork(np.exp, x, device="sim:0")) + 1, X)
    text = str(debugger.graph)
    debugger.restart(), debugger.restart("static")
    debugger.resume()
    for schedule in (["nobody"], ["main", "main/7"]):
        with pytest.raises(jit.Error, match="does not fit"):
            debugger.restart(schedule=schedule)
    assert str(debugger.graph) == text and debugger.done


def test_running_to_a_node_that_has_run_goes_back_to_it():
    debugger = debug(chain, X)
    debugger.seek(4)
    debugger.run_to("q")
    assert (debugger.position, len(debugger.steps)) == (2, 4)


def test_earlier_debuggers_give_up_their_copies_and_still_answer(monkeypatch):
    monkeypatch.setattr(recording, "EARLIER_BUDGET", 10_000)
    gc.collect()
    debuggers = []
    for _ in range(5):
        debuggers.append(debug(chain, np.ones(1000)))
        debuggers[-1].resume()
    assert sum(each._recording.kept_bytes for each in debuggers[:-1]) <= 10_000
    assert debuggers[0].value("q").tolist() == [4] * 1000


def put(x, value):
    x[0] = value


def racing(x, turns):
    for _ in range(turns):
        x = x + 0
    one, two = jit.fork(put, x, 1), jit.fork(put, x, 2)
    one.wait(), two.wait()
    return x[0]


@pytest.mark.parametrize("turns", [2, 1, 4])
@pytest.mark.parametrize("is_given", [False, True])
def test_a_chosen_order_outlasts_an_edit_and_its_undoing(turns, is_given):
    debugger = debug(racing, X, 2)
    debugger.run_to("two")
    debugger.run_next("two")
    assert finished(debugger) == 1
    order = debugger.schedule
    if is_given:
        debugger = debug(racing, X, 2, schedule=order)
    debugger.seek(0)
    debugger.edit("turns", turns)
    assert finished(debugger) == 1
    debugger.undo_edit()
    assert finished(debugger) == 1 and debugger.schedule == order


def counted(x, k):
    total = x * 0
    for _ in range(3):
        t = total * 0.5 + k
        total = np.sin(t) + 1
    return total * 2


def until_large(x, k):
    total = x * 1
    while total[0] < 9:
        total = total * k if total[0] > 3 else total + 3
    return total - 1


def nested(x, k):
    total = x * 1
    for _ in range(2):
        t = total + 1
        for _ in range(2):
            total = total * k + t
    return total - 1


@each_executor
@pytest.mark.parametrize("function", [counted, until_large, nested])
def test_an_edit_around_loops_is_taken_just_where_it_can_change_the_result(function, executor):
    debugger, wrong = debug(function, X, np.full(4, 1.5), executor=executor), []
    expected = finished(debugger).tolist()
    for position in range(len(debugger.steps)):
        debugger.seek(position)
        for value in debugger.graph.values():
            if value.is_constant or not debugger.has_value(value.name) or np.shape(debugger.value(value.name)) != (4,):
                continue
            try:
                debugger.edit(value.name, debugger.value(value.name) + 0.125)
            except jit.Error as error:
                assert "nothing reads it" in str(error)
                wrong += [(position, value.name, "refused")] if is_read_later(debugger, value, position) else []
            else:
                is_idle = finished(debugger).tolist() == expected
                debugger.undo_edit()
                finished(debugger)
                debugger.seek(position)
                is_sure = function is not until_large or value.name != "k"  # a `while` may always go on
                if is_idle and is_sure and not is_read_later(debugger, value, position):
                    wrong.append((position, value.name, "taken"))
    assert wrong == []


def is_read_later(debugger, value, position):
    """Whether the recorded run has an op that takes the value before it is made anew."""
    version = debugger.version(value)
    for at, step in enumerate(debugger.steps[position:], position + 1):
        if debugger.at(at).version(value) != version:
            return False
        if value in step.node.inputs and not step.node.blocks:
            return True
    return False


def test_a_number_takes_the_kind_of_the_old_one_only_if_that_can_hold_it():
    debugger = jit.debug(jit.script(lambda pair, n: pair[0] + pair[1] + n), ((np.float32(1), 2), 3))
    for name, value in [("pair", (1e300, 2)), ("pair", (1.0, 2.5)), ("n", True)]:
        with pytest.raises(jit.Error, match="the new value is"):
            debugger.edit(name, value)
    debugger.edit("pair", (0.5, np.int64(4)))
    assert list(map(type, debugger.value("pair"))) == [np.float32, int]
    debugger.resume()
    assert debugger.result == 7.5
