"""The pages that a debugger's view sends ahead. tests/browser/test_debugger_view.py has the browser's half."""

import json
import math
import warnings

import numpy as np
import pytest

import jitscope as jit
from jitscope_widgets.frame import ahead
from support import pairs, programs
from support.views import act, everything, with_changes

STEP, BACK = 0, 1
X = np.arange(4.0)


class Browser:
    """Keeps pages as static/ahead.js does."""

    def __init__(self, view):
        self.view, self.pages, self.links = view, {}, {}

    def look(self, far=False):
        while True:
            act(self.view, "look_ahead", ticket=1, have=list(self.pages), far=far)
            reply = self.view._ahead
            for page in json.loads(reply["pages"]):
                self.pages[page["key"]] = with_changes(self.pages.get(page["before"]), page["changes"])
            self.links, self.pages = reply["links"], {key: self.pages[key] for key in reply["links"]}
            if not reply["more"]:
                return self

    def reach(self, move=STEP):
        """How many repeats of a move have been foreseen."""
        key, count = self.view._here["key"], 0
        while self.links[key][move] not in (None, key):
            key, count = self.links[key][move], count + 1
        return count

    def follow(self, move):
        """Make a move, and hold the page that was foreseen against the one that it gives."""
        key = self.links[self.view._here["key"]][move]
        act(self.view, "catch_up", moves=[self.view._here["moves"][move]])
        act(self.view, "settle")
        assert key == self.view._here["key"]
        for name, foreseen in self.pages[key].items():
            real = getattr(self.view, name)
            if name == "_marks":
                foreseen, real = foreseen | {"sighting": 0}, real | {"sighting": 0}
            assert json.dumps(foreseen) == json.dumps(real), name


def layered(x):
    for _ in range(90):
        x = np.tanh(x) + 1
    return x


def writing(x):
    y = x + 1
    head = y[:2]
    head *= np.random.rand()
    x += y
    return x @ np.ones(3)


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (lambda: (jit.script(everything), (X, 2)), {"executor": "simple", "schedule": 3}),
        (lambda: (jit.script(everything), (X, 2)), {"executor": "parallel"}),
        (lambda: (jit.script(writing), (X,)), {"executor": "static"}),
        (lambda: (jit.script(programs.sigmoid), (X,)), {"device": "sim:0"}),
        (lambda: (jit.trace(layered, (X,)), (X,)), {}),
        (lambda: (pairs.PLAIN, (pairs.X,)), {"beside": pairs.WRONG}),
        (lambda: (jit.script(pairs.forked), (pairs.X,)), {"beside": pairs.forked}),
    ],
    ids=["forks", "chains", "writes and a failure", "device", "folded", "two runs", "two runs with forks"],
)
def test_a_foreseen_page_is_the_real_one(make, options):
    debugger = jit.debug(*make(), **options)
    browser = Browser(jit.show(debugger))
    while not debugger.done and debugger.position < 60:
        browser.look().follow(STEP)
    for _ in range(min(debugger.position, 20)):
        browser.look().follow(BACK)


def test_looking_ahead_moves_neither_of_two_runs():
    debugger = jit.debug(pairs.PLAIN, (pairs.X,), beside=pairs.WRONG)
    assert Browser(jit.show(debugger)).look().reach() > 2
    assert not debugger.steps and not debugger.other.steps


def test_both_ways_are_foreseen_in_full_and_a_page_is_sent_once(monkeypatch):
    monkeypatch.setattr(ahead, "_EFFORT", math.inf)
    debugger = jit.debug(jit.trace(layered, (X,)), (X,))
    debugger.seek(80)
    browser = Browser(jit.show(debugger)).look()
    assert (browser.reach(STEP), browser.reach(BACK)) == (ahead.NEAR, ahead.NEAR)
    act(browser.view, "look_ahead", ticket=2, have=list(browser.pages))
    assert json.loads(browser.view._ahead["pages"]) == []
    assert (browser.look(far=True).reach(STEP), browser.reach(BACK)) == (100, 80)


def test_the_kernel_rests_after_its_effort(monkeypatch):
    monkeypatch.setattr(ahead, "_EFFORT", 0)
    monkeypatch.setattr(ahead, "_SLICE", 0)
    browser = Browser(jit.show(jit.debug(jit.trace(layered, (X,)), (X,))))
    assert [len(browser.look().pages) for _ in range(3)] == [1, 2, 3]


def racing(x):
    def put(value):
        x[0] = value

    one, two = jit.fork(put, 1), jit.fork(put, 2)
    one.wait(), two.wait()
    return x * 2


def test_an_edit_a_choice_and_a_breakpoint_outdate_what_was_foreseen():
    debugger = jit.debug(jit.script(racing), (X,))
    browser = Browser(jit.show(debugger))
    debugger.seek(2)
    for change in (lambda: debugger.run_next("two"), lambda: debugger.edit("x", 7), lambda: debugger.break_on("wait")):
        browser.look()
        change()
        assert browser.view._here["key"] not in browser.pages
        browser.look().follow(STEP)
    while not debugger.done:
        browser.look().follow(STEP)
    assert debugger.result.tolist() == [14] * 4


def noisy(x):
    x += 1
    print("once")
    return np.log(x - 1), np.mean(x[:0])


def test_looking_ahead_prints_warns_writes_and_moves_nothing(capsys):
    given, heard = X.copy(), []
    debugger = jit.debug(jit.script(noisy), (given,))
    debugger.break_on(lambda node, outputs: heard.append(node))
    debugger.subscribe(lambda: heard.append(debugger.position))
    with warnings.catch_warnings(record=True, action="always") as warned:
        warnings.simplefilter("ignore", DeprecationWarning)  # old versions of the widget libraries give these
        filters = list(warnings.filters)
        reach = Browser(jit.show(debugger)).look().reach()
        assert (debugger.position, list(debugger.steps), debugger.schedule, heard) == (0, [], (), [])
        assert (capsys.readouterr().out, warned, warnings.filters) == ("", [], filters)
        debugger.resume()
    assert reach == debugger.position and given.tolist() == X.tolist()
    assert capsys.readouterr().out == "once\n"
    assert {"divide by zero encountered in log", "Mean of empty slice"} <= {str(w.message).strip(".") for w in warned}


def test_a_users_callable_is_not_called_ahead():
    calls = []
    net = jit.net([{"inputs": ["x"], "outputs": ["x"], "fn": lambda x: calls.append(x) or x + 1}] * 2)
    debugger = jit.debug(net, {"x": X})
    browser = Browser(jit.show(debugger))
    assert (browser.look().reach(), calls) == (0, [])
    debugger.step()
    assert (browser.look().reach(), len(calls)) == (0, 1)
    browser.follow(BACK)
    browser.look().follow(STEP)
    assert len(calls) == 1


def test_an_iterator_is_not_used_up_ahead():
    def total(items):
        count = 0
        for item in items:
            count += item
        return count

    debugger = jit.debug(jit.script(total), ((item for item in (1, 2, 3)),))
    Browser(jit.show(debugger)).look()
    debugger.resume()
    assert debugger.result == 6
