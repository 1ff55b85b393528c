"""Files as users have them: in every spelling, without their weights, and not models at all."""

import io
import pickle
import random
import warnings
import zipfile

import numpy as np
import onnx
import pytest

import jitscope as jit
from jitscope.errors import ArgumentError, LoadError
from jitscope.ir.types import AbsentArray

ONNX_TEXT = """<
   ir_version: 10,
   opset_import: ["" : 21]
>
scale (float[3] x) => (float[3] y)
   <float[3] w = {1, 2, 3}, float[3] b = {1, 1, 1}>
{
   shifted = Add (w, b)
   y = Mul (x, shifted)
}
"""
X, Y = np.ones(3, np.float32), [2, 3, 4]


def model():
    proto = onnx.parser.parse_model(ONNX_TEXT)
    for tensor in proto.graph.initializer:
        tensor.CopyFrom(onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), tensor.name))
    return proto


def result(source):
    return jit.SimpleExecutor(jit.load(source))(X).tolist()


@pytest.mark.parametrize("name", ["model.onnx", "MODEL.ONNX", "model", "model.pt", "mod èle {1}.txt"])
@pytest.mark.parametrize("form", ["protobuf", "json", "textproto", "onnxtxt"])
def test_the_format_is_told_by_content(tmp_path, name, form):
    with warnings.catch_warnings(action="ignore"):
        onnx.save(model(), tmp_path / name, format=form)
    assert result(tmp_path / name) == result(str(tmp_path / name)) == Y


def test_content_loads_without_a_file():
    assert result(model()) == result(model().SerializeToString()) == result(ONNX_TEXT) == Y


@pytest.mark.parametrize("ours", [False, True])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_text_reads_in_any_encoding_with_a_log_around_it(tmp_path, ours, encoding, newline):
    text = str(jit.load(ONNX_TEXT)) if ours else ONNX_TEXT
    logged = f"12:00 INFO déjà vu: the graph is {{ready\n12:01 DEBUG {text}\n12:02 INFO done {{'ok': (1}}\n"
    (tmp_path / "log").write_bytes(logged.replace("\n", newline).encode(encoding))
    assert result(tmp_path / "log") == Y


def test_a_fault_in_text_has_the_line_number_of_the_file(tmp_path):
    (tmp_path / "log").write_text("one\ntwo\ngraph g(%x) {\n  %y = add(%x, %z)\n  return %y\n}\n")
    with pytest.raises(LoadError, match="line 4"):
        jit.load(tmp_path / "log")


def archive(*members):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as written:
        for member in members:
            written.writestr(member, "x")
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b" \r\n", "is empty"),
        (model().SerializeToString()[:60], "cut off"),
        (model().SerializeToString()[:2], "cut off"),
        (ONNX_TEXT[:-10].encode(), "cut off"),
        (ONNX_TEXT.replace("Mul (", "Mul ! (").encode(), "ONNX text, with a fault.*line: 9"),
        (ONNX_TEXT.partition(">\n")[2].encode(), "no header"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "Git LFS pointer.*git lfs pull"),
        (b"\n<!DOCTYPE html><html><title>404</title>", "HTML.*raw file"),
        (b'{"error": "Entry not found"}', "JSON that holds no graph.*Entry not found"),
        (pickle.dumps({"weight": [1.0]}), "weights and no graph"),
        (archive("m/data.pkl", "m/data/0"), "checkpoint from torch.save"),
        (archive("m/data.pkl")[:40], "zip archive that is cut off"),
        (archive("a.npy"), "npz"),
        (archive("model.onnx"), "Unpack it"),
        (b'\x10\0\0\0\0\0\0\0{"w": {}}       ', "safetensors.*library that saved it"),
        (b"GGUF\3\0\0\0", "GGUF.*gguf_file="),
        (archive("metadata.json", "config.json", "model.weights.h5"), "Keras model.*model.export"),
        (b"\x89PNG\r\n\x1a\n\0\0", "no format that jitscope reads.*89 50"),
        (b"graph g(%x) { %y = constant[value=" + b"(" * 9999, "nested more than 150 deep"),
    ],
    ids=lambda item: item if isinstance(item, str) else "",
)
def test_a_file_that_is_no_model_is_named_for_what_it_is(tmp_path, content, message):
    (tmp_path / "model.onnx").write_bytes(content)
    with pytest.raises(LoadError, match=rf"model\.onnx .*{message}"):
        jit.load(tmp_path / "model.onnx")


@pytest.mark.parametrize("depth", [40, 5000])
def test_subgraphs_nested_past_the_limits_are_refused(depth):
    body = "y = If(c) <then_branch = t () => (float y) { " * depth + "y = Neg(x)" + " }>" * depth
    with pytest.raises(LoadError, match="nested"):
        jit.load(f'<ir_version: 10, opset_import: ["" : 21]> g (float x, bool c) => (float y) {{ {body} }}')


def test_paths_that_are_no_file(tmp_path):
    onnx.save(model(), tmp_path / "model.onnx")
    with pytest.raises(LoadError, match=r"is a folder.*model\.onnx"):
        jit.load(tmp_path)
    with pytest.raises(LoadError, match=r"no file .*Did you mean 'model\.onnx'"):
        jit.load(tmp_path / "modle.onnx")
    with pytest.raises(ArgumentError, match=r"jit\.script"):
        jit.load(len)


def test_a_damaged_file_loads_or_gives_a_load_error():
    content, rng, refused = model().SerializeToString(), random.Random(0), 0
    for _ in range(500):
        damaged = bytearray(content)
        damaged[rng.randrange(len(content))] = rng.randrange(256)
        try:
            with warnings.catch_warnings(action="ignore"):
                str(jit.load(damaged))
        except LoadError:
            refused += 1
    assert 0 < refused < 500


@pytest.fixture
def external(tmp_path):
    (tmp_path / "model").mkdir()
    path = tmp_path / "model" / "model.onnx"
    onnx.save(model(), path, save_as_external_data=True, location="weights.bin", size_threshold=0)
    return path


@pytest.mark.parametrize(
    ("content", "problem"), [(None, "is missing"), (b"1234", "is cut off"), (b"", "is cut off")], ids=str
)
def test_a_model_without_its_weights_draws_diffs_and_names_the_file_when_it_runs(external, content, problem):
    weights = external.with_name("weights.bin")
    weights.unlink() if content is None else weights.write_bytes(content)
    with pytest.warns(UserWarning, match=rf"weights\.bin {problem}"):
        graph = jit.load(external)
    assert isinstance(graph.node("w").attrs["value"], AbsentArray)
    assert "Mul" in jit.to_graphviz(graph).source
    assert not jit.diff(graph, jit.optimize(graph)).changes
    with pytest.raises(jit.Error, match=rf"weights\.bin {problem}"):
        jit.SimpleExecutor(graph)(X)


@pytest.mark.parametrize("how", ["relative", "absolute", "link"])
def test_external_data_outside_the_folder_is_refused(external, how):
    inside = external.with_name("weights.bin")
    outside = inside.rename(external.parent.with_name("weights.bin"))
    if how == "link":
        inside.symlink_to(outside)
    else:
        proto = onnx.load(external, load_external_data=False)
        proto.graph.initializer[0].external_data[0].value = "../weights.bin" if how == "relative" else str(outside)
        external.write_bytes(proto.SerializeToString())
    with pytest.raises(LoadError, match="outside the model's folder"):
        jit.load(external)


def test_a_model_hub_cache_of_links_loads(external, tmp_path):
    snapshot = tmp_path / "snapshot"
    snapshot.mkdir()
    for file, blob in ((external, "blob1"), (external.with_name("weights.bin"), "blob2")):
        (snapshot / file.name).symlink_to(file.rename(file.with_name(blob)))
    assert result(snapshot / "model.onnx") == Y


@pytest.mark.parametrize(
    ("inputs", "message"),
    [({"X": X}, "no input named 'X'"), ({"x": X[:2]}, r"must be f32\[3\]"), ({"x": np.ones(3)}, "float32")],
)
def test_a_wrong_input_is_named(inputs, message):
    with pytest.raises(jit.Error, match=message):
        jit.SimpleExecutor(jit.load(ONNX_TEXT))(**inputs)
