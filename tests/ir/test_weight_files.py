"""A loaded graph keeps its weights, whatever happens to the file that they came from."""

import errno
import os
import tempfile
from pathlib import Path

import numpy as np
import pytest

import jitscope as jit
from jitscope.base import snapshots
from jitscope.ir.saving import archive

onnx = pytest.importorskip("onnx")

from jitscope.importers.onnx import tensors  # noqa: E402

W = np.random.default_rng(0).standard_normal((1024, 512)).astype("f4")
X = np.ones((1, 1024), "f4")
on_linux = pytest.mark.skipif(not Path("/proc/self/maps").exists(), reason="needs /proc")


def write(folder, kind, weight=W):
    """Save `x @ weight`, and return the model's path and that of the file with the weight."""
    helper = onnx.helper
    x, y = (helper.make_tensor_value_info(name, 1, [1, None]) for name in "xy")
    product = helper.make_node("MatMul", ["x", "w"], ["y"])
    model = helper.make_model(helper.make_graph([product], "g", [x], [y], [onnx.numpy_helper.from_array(weight, "w")]))
    if kind == "saved":
        jit.load(model).save(folder / "m.jitscope")
        return folder / "m.jitscope", folder / "m.jitscope"
    onnx.save(model, folder / "m.onnx", save_as_external_data=True, location="m.data")
    return folder / "m.onnx", folder / "m.data"


@pytest.fixture(params=["memory", "disk", "a full disk"])
def kept_in(request, monkeypatch):
    if request.param != "memory":
        monkeypatch.setattr(archive, "MAX_READ_BYTES", 100)
        monkeypatch.setattr(tensors, "MAX_READ_BYTES", 100)
    if request.param == "a full disk":
        real = tempfile.TemporaryFile

        def fill_up(chunks):
            next(chunks)
            raise OSError(errno.ENOSPC, "No space left on device")

        def failing():
            file = real()
            file.writelines = fill_up
            return file

        monkeypatch.setattr(snapshots.tempfile, "TemporaryFile", failing)


@pytest.mark.parametrize("kind", ["onnx", "saved"])
@pytest.mark.parametrize("change", ["overwritten", "truncated", "deleted"])
def test_a_graph_keeps_its_weights(tmp_path, kept_in, kind, change):
    model, data = write(tmp_path, kind)
    graph = jit.load(model)
    if change == "deleted":
        data.unlink()
    else:
        data.write_bytes(bytes(data.stat().st_size if change == "overwritten" else 10))
    np.testing.assert_array_equal(jit.SimpleExecutor(graph)(X), X @ W)


@on_linux
@pytest.mark.parametrize("kind", ["onnx", "saved"])
def test_no_file_of_the_model_stays_open_or_mapped(tmp_path, kept_in, kind):
    graph = jit.load(write(tmp_path, kind)[0])
    opened = [os.path.realpath(link) for link in Path("/proc/self/fd").iterdir()]
    assert str(tmp_path) not in Path("/proc/self/maps").read_text() + "".join(opened)
    np.testing.assert_array_equal(graph.node("w").attrs["value"], W)


@on_linux
def test_large_weights_take_no_memory_until_they_are_used(tmp_path, monkeypatch):
    def resident():
        return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")

    monkeypatch.setattr(tensors, "MAX_READ_BYTES", 100)
    weight = np.ones((1024, 16384), "f4")
    model, _ = write(tmp_path, "onnx", weight)
    before = resident()
    graph = jit.load(model)
    assert "MatMul" in jit.to_graphviz(graph).source
    assert resident() - before < weight.nbytes / 2


def test_a_damaged_weight_of_a_saved_graph_is_refused(tmp_path, kept_in):
    model, _ = write(tmp_path, "saved")
    content = bytearray(model.read_bytes())
    content[len(content) // 2] ^= 1
    model.write_bytes(content)
    with pytest.raises(jit.Error, match=r"damaged.*CRC"):
        jit.load(model)


@pytest.mark.parametrize("size", [10, 2 * W.nbytes])
def test_a_data_file_that_changes_while_it_is_read_is_refused(tmp_path, monkeypatch, size):
    model, data = write(tmp_path, "onnx")

    def disturbed(*args, **options):
        data.write_bytes(bytes(size))
        return snapshots.snapshot(*args, **options)

    monkeypatch.setattr(tensors, "snapshot", disturbed)
    with pytest.raises(jit.Error, match=r"m\.data changed while it was read"):
        jit.load(model)
