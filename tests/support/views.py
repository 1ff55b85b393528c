"""Drives a view without a browser, and a program with every kind of node to show in one."""

import base64
import gzip
import json
import re

import numpy as np

import jitscope as jit
from jitscope_widgets.frame.panels import action
from jitscope_widgets.inspector.values import INF_CELL, NAN_CELL


def helper(x, scale):
    return np.tanh(x) * scale


def identity(x):
    return x


def everything(x, n):
    futures = [jit.fork(helper, x, i) for i in range(n)]
    same = jit.fork(identity, x)
    parts = np.split(x, 2)
    total = np.zeros_like(x)
    for future in futures:
        total += jit.wait(future)
        if total.max() > 100:
            break
    while n > 0:
        n = n - 1
    print("done")
    return helper(total, 2.0), parts, jit.wait(same), 3


def act(view, name, **arguments):
    """Carry out an action, and check that it gives a page that can be sent."""
    view.perform(action(name, **arguments))
    assert not view._error, view._error["trace"]
    json.dumps(view.get_state(), allow_nan=False)


def visit_every_part(view):
    for part in view.viewpoint.outline.parts[1:]:
        act(view, "go", id=part.id)
        assert view._right


def export(obj, folder):
    """The page without its recording, and the recording."""
    page = jit.export(obj, folder / "view.html").read_text(encoding="utf-8")
    packed = re.search(r'base64">([^<]*)</script>', page)[1]
    return page.replace(packed, ""), json.loads(gzip.decompress(base64.b64decode(packed)))


def cells(heat):
    """The cells of a heat map, as shares of its scale."""
    codes = np.frombuffer(base64.b64decode(heat["cells"]), np.int8).reshape(heat["shape"])
    return np.select([codes == NAN_CELL, codes == INF_CELL], [np.nan, np.inf], codes / 100)


def with_changes(old, changes):
    """A page that was sent ahead, put together as static/ahead.js does."""
    if isinstance(changes, list):
        return changes[0]
    if isinstance(old, list):
        return [with_changes(item, changes[str(at)]) if str(at) in changes else item for at, item in enumerate(old)]
    return old | {key: with_changes(old[key], inner) for key, inner in changes.items()}


def words(sections):
    return json.dumps(sections, ensure_ascii=False)
