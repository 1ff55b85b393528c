"""`graph.save`, and reading what it writes."""

import collections
import json
import os
import zipfile
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest

import jitscope as jit
from jitscope.ir.builder import Builder
from jitscope.ir.graph import callees
from jitscope.ir.saving import archive
from support import models
from support.asserts import assert_same

VERSION_1 = Path(__file__).parents[1] / "data" / "version-1.jitscope"
RNG = np.random.default_rng(0)
WEIGHT = RNG.standard_normal((40, 30)).astype(np.float32)
Pair = collections.namedtuple("Pair", "first second")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "graph.jitscope"


@pytest.fixture
def again(path):
    def reload(graph):
        graph.save(path)
        return jit.load(path)

    return reload


def holding(*values, op="capture"):
    graph = jit.Graph("held")
    graph.body.end.set_inputs([Builder(graph).op(op, value=value) for value in values])
    return graph


def held(graph):
    return [node.attrs["value"] for node in graph.nodes() if "value" in node.attrs]


def facts(graph):
    """All that a graph says of itself."""
    graphs = (graph, *callees(graph))
    nodes = [node for each in graphs for node in each.nodes()]
    sources = [node.source and (node.source, node.source.context, node.source.context_line) for node in nodes]
    return str(graph), [(each.name, each.meta, each.stars) for each in graphs], sources


def rewritten(path, change, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path) as old:
        members = {name: old.read(name) for name in old.namelist()}
    members["jitscope.json"] = json.loads(members["jitscope.json"])
    change(members)
    members["jitscope.json"] = json.dumps(members["jitscope.json"])
    with zipfile.ZipFile(path, "w", compression) as new:
        for name, content in members.items():
            new.writestr(name, content)
    return path


def layer(x, gain=2.0, *more):
    steps = [lambda y: y + 1, lambda y: y * gain]
    future = jit.fork(np.matmul, x, WEIGHT.T)
    for _ in range(2):
        x = np.tanh(x) if x.sum() > 0 else steps[0](x)
    return jit.wait(future), namesakes[0](x), namesakes[1](x), len(more)


namesakes = [lambda x: x - 1, lambda x: x * np.random.rand()]


def test_scripted_graph_keeps_everything(again):
    graph = jit.script(layer).graph
    loaded = again(graph)
    assert facts(loaded) == facts(graph) and loaded.defaults == {"gain": 2.0}
    assert len({each.name for each in callees(loaded)}) < len(callees(loaded))
    x = WEIGHT[:3]
    assert_same(jit.SimpleExecutor(loaded, seed=3)(x), jit.SimpleExecutor(graph, seed=3)(x))
    assert not jit.diff(graph, loaded).changes


@pytest.mark.slow
def test_minilm(again):
    graph = jit.load(models.minilm_path())
    loaded, inputs = again(graph), models.minilm_inputs()
    assert facts(loaded) == facts(graph)
    assert_same(jit.SimpleExecutor(loaded)(**inputs), jit.SimpleExecutor(graph)(**inputs))


ARRAYS = {
    "transposed": WEIGHT.T,
    "reversed": WEIGHT[::-1, ::-1],
    "broadcast": np.broadcast_to(WEIGHT[0], (10**6, 30)),
    "windows": np.lib.stride_tricks.sliding_window_view(WEIGHT[0], 5),
    "every other": WEIGHT[0, ::2],
    "no axes": np.array(-0.0),
    "empty": np.zeros((0, 3), np.int8),
    "nan with a payload": np.array([0x7FC00123, 0xFFC00000], np.uint32).view(np.float32),
    "bfloat16": WEIGHT.astype(ml_dtypes.bfloat16),
    "int4": np.array([-8, 7], ml_dtypes.int4),
    "big-endian": np.arange(3, dtype=">i4"),
    "dates": np.array(["2020-01-01", "NaT"], "datetime64[D]"),
    "unicode": np.array(["a", 'é"\n']),
    "bytes": np.array([b"\xff\x00a"]),
}


@pytest.mark.parametrize("name", ARRAYS)
def test_array_keeps_its_bits_and_strides(again, path, name):
    array = ARRAYS[name]
    (loaded,) = held(again(holding(array)))
    assert (loaded.dtype, loaded.shape, loaded.flags.writeable) == (array.dtype, array.shape, array.flags.writeable)
    assert loaded.strides == array.strides or not array.size
    assert loaded[:50].tobytes() == array[:50].tobytes() if array.ndim else loaded.tobytes() == array.tobytes()
    assert path.stat().st_size < 10_000


@pytest.mark.parametrize("dtype", [object, np.dtypes.StringDType()])
def test_array_of_strings(again, dtype):
    array = np.array([["a", "</b>\n"], ["", "\x00é"]] * 40, dtype)
    (loaded,) = held(again(holding(array, op="constant")))
    assert loaded.dtype == array.dtype and loaded.tolist() == array.tolist() and not loaded.flags.writeable


def test_a_column_takes_none_of_its_matrix_along(again, path):
    matrix = np.full((100, 10_000), 7.0)
    matrix[:, 5] = 1
    (loaded,) = held(again(holding(matrix[:, 5])))
    assert loaded.tolist() == [1] * 100 and not loaded.flags.c_contiguous
    assert path.stat().st_size < 10_000 and np.float64(7).tobytes() not in path.read_bytes()


def test_what_captures_share_stays_shared(again):
    whole, log = np.arange(12.0).reshape(3, 4), []
    log.append(log)
    values = whole, whole[1:, ::-2], whole.view(np.int64), {"log": log, "all": whole}, log, Pair(whole, {1, 2})
    whole2, part, bits, named, log2, pair = held(again(holding(*values)))
    part[0, 0] = 0
    assert whole2[1, 3] == bits[1, 3] == 0 and whole[1, 3] == 7
    assert named["all"] is whole2 is pair.first and named["log"] is log2 is log2[0] and pair.second == {1, 2}


@pytest.mark.parametrize("generator", [np.random.default_rng(1), np.random.RandomState(1)])
def test_captured_generator_goes_on_where_it_was(again, generator):
    generator.standard_normal(3)
    (loaded,) = held(again(holding(generator)))
    assert_same(loaded.standard_normal(5), generator.standard_normal(5))


class Refusal(Exception):
    pass


def refuses():
    raise Refusal("not today")


def test_users_exception_class_comes_back_as_runtime_error(again):
    with pytest.raises(jit.ExecutionError, match="not today") as caught:
        jit.SimpleExecutor(again(jit.script(refuses).graph))()
    assert type(caught.value.__cause__) is RuntimeError


def test_absent_weight_keeps_its_reason(again):
    graph = jit.parse('graph g(%x) { %w = constant[value=array(f32[100], "gone")]() %y = add(%x, %w) return %y }')
    assert held(again(graph)) == held(graph)
    with pytest.raises(jit.Error, match="not in the text form"):
        jit.SimpleExecutor(again(graph))(1)


def test_large_data_is_mapped_aligned_and_private(again, path, monkeypatch):
    monkeypatch.setattr(archive, "MAX_READ_BYTES", 100)
    (loaded,) = held(again(holding(WEIGHT)))
    before = path.read_bytes()
    assert loaded.ctypes.data % 64 == 0 and np.array_equal(loaded, WEIGHT)
    loaded[:] = 0
    assert path.read_bytes() == before
    assert np.array_equal(held(jit.load(before))[0], WEIGHT)
    with pytest.raises(jit.Error, match="compressed weights"):
        jit.load(rewritten(path, len, zipfile.ZIP_DEFLATED).read_bytes())


def test_one_graph_gives_the_same_bytes(again, path):
    loaded = again(jit.script(layer).graph)
    first = path.read_bytes()
    loaded.save(str(path))
    assert path.read_bytes() == first


def test_failed_save_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    holding(WEIGHT).save(path)
    before = path.read_bytes()
    with pytest.raises(jit.Error, match="only pickle could store"):
        holding([object()]).save(path)
    with pytest.raises(jit.Error, match="plain arrays"):
        holding(np.zeros(2, "i4,f4")).save(path)

    def full(descriptor):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(jit.Error, match="No space left"):
        holding(WEIGHT * 2).save(path)
    assert path.read_bytes() == before and list(path.parent.iterdir()) == [path]


def test_bad_paths(tmp_path):
    for target, message in [
        (tmp_path, "is a folder"),
        (tmp_path / "no" / "x", "cannot be written"),
        (3, "takes a path"),
    ]:
        with pytest.raises(jit.Error, match=message):
            holding(1).save(target)


def test_cut_off_or_damaged(path):
    holding(WEIGHT).save(path)
    content = path.read_bytes()
    for size in range(10, len(content), 97):
        with pytest.raises(jit.Error, match="cut off"):
            jit.load(content[:size])
    for at in (60, len(content) // 2):
        with pytest.raises(jit.Error, match="damaged"):
            jit.load(content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :])


def entry(**changes):
    return lambda members: members["jitscope.json"]["objects"]["#0"].update(changes)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda members: members.update({"jitscope.json": {"version": 2}}), "version 2 .* Upgrade jitscope"),
        (lambda members: members.pop("data.bin"), "data.bin"),
        (lambda members: members.update({"graph.txt": b"graph g() { %x = no_such() return %x }"}), "unknown op"),
        (entry(offset=8), "lies at the bytes 8 to"),
        (entry(strides=[-120, 4]), "lies at the bytes -"),
        (entry(dtype="object"), "cannot have the shape"),
        (entry(shape=[30]), "cannot have the shape"),
        (entry(shape=[10**6, 10**6], items="[]"), "too few items"),
        (entry(kind="pickle"), "unknown kind"),
    ],
)
def test_faulty_content(path, change, message):
    holding(WEIGHT).save(path)
    with pytest.raises(jit.Error, match=message):
        jit.load(rewritten(path, change))


def test_unknown_keys_and_members_are_ignored(path):
    def add(members):
        members["jitscope.json"]["note"], members["extra.txt"] = "later", b"later"

    holding(WEIGHT).save(path)
    assert np.array_equal(held(jit.load(rewritten(path, add, zipfile.ZIP_DEFLATED)))[0], WEIGHT)


def test_version_1_file():
    """This file is never written again: it stands for those that users have."""
    graph = jit.load(VERSION_1)
    assert (graph.name, graph.meta, graph.defaults) == ("model", {"note": {"kept": (1, 2.5)}}, {"gain": 2.0})
    node = graph.node("product")
    assert (node.scope, str(node.source), node.source.text) == ("layer", "model.py, line 3", "product = x @ weight")
    assert node.source.context[0] == "def model(x, gain=2.0):"
    run = jit.SimpleExecutor(graph)
    for calls in (1, 2):
        result, counted, words, halves, things = run(np.float32([1, 10]))
        assert_same(result, np.float32([60, 82, 104]))
        assert counted.tolist() == [calls]
    assert words.tolist() == ["a", "é"] and halves.dtype == ml_dtypes.bfloat16 and halves.tolist() == [0.5, -2]
    assert things["pair"].second == {1} and things["log"][0] is things["log"] and things["absent"].shape == (100,)
    assert things["generator"].integers(1000) == np.random.default_rng(5).integers(1000)
