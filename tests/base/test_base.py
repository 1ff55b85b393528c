import collections
import errno
import os

import numpy as np
import pytest

import jitscope as jit
from jitscope.base import trees

Point = collections.namedtuple("Point", "x y")


def random_tree(rng, depth=3):
    kind = rng.integers(5) if depth else 0
    items = [random_tree(rng, depth - 1) for _ in range(2 if kind == 3 else rng.integers(4) if kind else 0)]
    return [int(rng.integers(100)), tuple(items), items, Point._make((*items, 0, 0)[:2]), dict(enumerate(items))][kind]


@pytest.mark.parametrize("seed", range(30))
def test_the_walkers_agree_with_each_other(seed):
    tree = random_tree(np.random.default_rng(seed))
    moved = trees.map_leaves(tree, lambda x: x + 1000)
    assert list(trees.leaves(moved)) == [x + 1000 for x in trees.leaves(tree)]
    assert list(map(type, trees.walk(moved))) == list(map(type, trees.walk(tree)))
    assert trees.map_leaves(tree, lambda x: x) is tree and trees.map_leaves(tree, lambda x: x, fresh=True) == tree
    assert all(eval(path) == old == new - 1000 for path, old, new in list(trees.zip_leaves(repr(tree), tree, moved)))


def test_a_list_that_holds_itself_is_walked_once():
    loop = [1]
    loop.append(loop)
    assert list(trees.leaves(loop)) == [1] and trees.map_leaves(loop, str)[0] == "1"


def differing():
    return jit.compare(jit.script(lambda x: x + 1), jit.script(lambda x: x + 2), (np.ones(2),))


@pytest.mark.parametrize(
    ("name", "save"),
    [
        ("graph.dot", lambda path: jit.export(jit.script(lambda x: -x), path)),
        ("graph.jitscope", lambda path: jit.script(lambda x: -x).graph.save(path)),
        ("profile.json", lambda path: jit.profile(jit.script(lambda x: -x), (np.ones(2),)).save(path)),
        ("case.zip", lambda path: differing().save(path)),
        ("finding.txt", lambda path: differing().save(path.parent)),
    ],
)
def test_a_full_disk_leaves_the_old_file_whole(name, save, tmp_path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / name).write_text("old")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(jit.Error, match="No space left"):
        save(tmp_path / name)
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {name: "old"}


def test_a_case_replaces_the_one_before_it_and_leaves_other_files(tmp_path):
    jit.first_nonfinite(jit.script(lambda x: np.log(x)), (-np.ones(2),)).save(tmp_path)
    (tmp_path / "notes.md").write_text("mine")
    differing().save(tmp_path)
    names = {"before.onnx", "after.onnx", "inputs.npz", "finding.txt", "notes.md"}
    assert {path.name for path in tmp_path.iterdir()} == names
