"""A model that is loaded and written again keeps its names, and all that its file said beside the ops."""

import pickle
import re

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

import jitscope as jit
from jitscope.exporters.onnx.model import to_onnx
from support import onnx_nets
from support.models import run_onnxruntime

X = np.arange(8, dtype=np.float32).reshape(2, 4) - 3
W = np.float32([1, 2, 3, 4])
CHANGES = {
    "none": lambda graph: graph,
    "optimize": jit.optimize,
    "decompose": jit.decompose,
    "both": lambda graph: jit.optimize(jit.decompose(graph)),
    "pickle": lambda graph: pickle.loads(pickle.dumps(graph)),
}
changes = pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)


def model_of(text, ir_version=10, opset=18, **weights):
    model = onnx.parser.parse_model(f'<ir_version: {ir_version}, opset_import: ["" : {opset}, "local" : 1]> m {text}')
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    return model


def written(graph):
    onnx.checker.check_model(model := to_onnx(graph), full_check=True)
    return model


def names(ports):
    return [each.name for each in ports]


def with_notes(message, count):
    """Gives each part of a proto that can hold them a doc string and metadata of its own."""
    fields = message.DESCRIPTOR.fields_by_name
    if "doc_string" in fields:
        message.doc_string = f"NOTE{next(count)}"
    for field, value in message.ListFields():
        if field.message_type is not None:
            for part in [value] if hasattr(value, "ListFields") else value:
                with_notes(part, count)
    if "metadata_props" in fields:
        message.metadata_props.add(key="key", value=f"NOTE{next(count)}")
    return message


def notes_in(model):
    return sorted(re.findall(r"NOTE\d+", str(model)))


def plain(model):
    """The text of a model, without the fields that are set to their defaults."""
    return re.sub(r' *\w+: ""\n', "", str(model))


@changes
@pytest.mark.parametrize(
    ("outputs", "body"),
    [
        ("int64[2] y, float[2,4] z", "{y = Shape(x) z = Relu(x)}"),
        ("int64[2] y, int64[2] z", "{y = Shape(x) z = Shape(x)}"),
        ("float[2,4] y, float[2,4] z", "{y = Identity(x) z = Identity(x)}"),
        ("float[2,4] y, float[2,4] z", "{z = Relu(x) y = Identity(z)}"),
        ("float[2,4] y, float[2,4] z", "{z = Relu(x) y = Cast<to = 1>(z)}"),
        ("float[2,4] y, float[2,4] z", "{y = Relu(x) z = Relu(x)}"),
        ("float[2,4] x, float[4] w, float[4] y", "{y = Identity(w)}"),
        ("float[2,4] y, float[2,4] y", "{y = Relu(x)}"),
        (
            "float[2,4] y, float[2,4] z",
            '{y, z = local.twice(x)} <domain: "local", opset_import: ["" : 18]> twice (a) => (a, a) {}',
        ),
    ],
)
def test_outputs_keep_their_names(outputs, body, change):
    model = model_of(f"(float[2,4] x) => ({outputs}) {body}", w=W)
    again = written(change(jit.load(model)))
    assert names(again.graph.output) == names(model.graph.output)
    expected = [X, X] if model.functions else run_onnxruntime(model, {"x": X})
    for found, wanted in zip(run_onnxruntime(again, {"x": X}), expected, strict=True):
        np.testing.assert_array_equal(found, wanted)


def test_a_model_with_notes_everywhere_comes_back_the_same():
    model = model_of(
        """(float[4] w, float[N,4] x, bool c) => (float[N,4] y) <float[N,4] a, float[N,4] b> {
            k = Constant<value = float[1] named {2}>()
            a = Mul(x, w)
            [second] b = LeakyRelu<alpha = 0.5>(a)
            y = If(c) <
                then_branch = yes () => (float[N,4] p) <float[N,4] t> { t = Add(b, k) p = Neg(t) },
                else_branch = no () => (float[N,4] q) <float[1] v = {3}> { q = Mul(b, v) }
            >
        }""",
        w=W,
        scale=W[:1],
    )
    model.graph.quantization_annotation.add(tensor_name="a").quant_parameter_tensor_names.add(key="S", value="scale")
    with_notes(model, iter(range(1000)))
    branches = model.graph.node[3].attribute
    branches.sort(key=lambda each: each.name)
    branches[0].g.initializer[0].float_data.pop()
    branches[0].g.initializer[0].raw_data = np.float32(3).tobytes()
    model.graph.node[0].attribute[0].t.float_data.pop()
    model.graph.node[0].attribute[0].t.raw_data = np.float32(2).tobytes()
    assert plain(written(jit.load(model))) == plain(model)


def test_a_loop_keeps_its_notes():
    model = model_of(
        """(int64 n, float[4] x) => (float[4] y) {
            y = Loop(n, "", x) <body = turn (int64 i, bool go, float[4] a) => (bool on, float[4] b) <float[4] t> {
                on = Identity(go) t = Add(a, a) b = Neg(t)
            }>
        }"""
    )
    assert notes_in(written(jit.load(with_notes(model, iter(range(1000)))))) == notes_in(model)


@pytest.mark.parametrize(
    "change", [CHANGES["none"], CHANGES["pickle"], jit.optimize, lambda graph: jit.decompose(graph, ["onnx::Relu"])]
)
def test_a_weight_that_is_an_input_can_still_be_given(change):
    model = model_of("(float[4] w, float[N,4] x) => (float[N,4] y) {a = Mul(x, w) y = Relu(a)}", w=W)
    again = written(change(jit.load(model)))
    assert names(again.graph.input) == ["w", "x"]
    np.testing.assert_array_equal(run_onnxruntime(again, {"x": X})[0], np.maximum(X * W, 0))
    np.testing.assert_array_equal(run_onnxruntime(again, {"x": X, "w": -W})[0], np.maximum(X * -W, 0))


def test_a_saved_graph_is_written_as_the_loaded_one(tmp_path):
    model = model_of("(float[4] w, float[N,4] x) => (float[N,4] y) <float[N,4] a> {a = Mul(x, w) y = Relu(a)}", w=W)
    jit.load(with_notes(model, iter(range(1000)))).save(path := tmp_path / "model.jitscope")
    assert plain(written(jit.load(path))) == plain(model)


def test_a_weight_that_a_rewrite_has_relied_on_is_no_input():
    model = model_of("(float[N,4] x, float[4] w) => (float[N,4] y) {v = Neg(w) a = Mul(x, v) y = Add(a, w)}", w=W)
    assert names(written(jit.optimize(model)).graph.input) == ["x"]


def test_an_old_model_that_had_to_list_its_weights():
    model = model_of("(float[N,4] x, float[4] w) => (float[N,4] y) {v = Neg(w) y = Mul(x, v)}", 3, 8, w=W)
    assert plain(written(jit.load(model))) == plain(model)
    np.testing.assert_array_equal(run_onnxruntime(written(jit.optimize(model)), {"x": X})[0], X * -W)


def test_stale_shapes_are_not_written_back():
    model = model_of("(float[N,4] x) => (int64[2] y) <float[1,4] a> {a = Relu(x) y = Shape(a)}")
    model.graph.value_info[0].doc_string = "kept"
    (info,) = written(jit.load(model)).graph.value_info
    assert info == helper.make_tensor_value_info("a", onnx.TensorProto.FLOAT, None, "kept")


def test_a_sequence_as_an_input():
    model = model_of("(seq(float[N]) s) => (float[M] y) {y = ConcatFromSequence<axis = 0>(s)}")
    assert plain(written(jit.load(model))) == plain(model)


@pytest.mark.slow
@pytest.mark.parametrize("architecture", onnx_nets.ARCHITECTURES)
@pytest.mark.parametrize("lists_weights", [False, True])
def test_onnxslim_gives_for_a_loaded_graph_what_it_gives_for_the_file(architecture, lists_weights, tmp_path):
    onnxslim = pytest.importorskip("onnxslim")
    model = onnx.shape_inference.infer_shapes(onnx_nets.ARCHITECTURES[architecture]()[0])
    if lists_weights:
        weights = model.graph.initializer
        model.graph.input.extend(helper.make_tensor_value_info(x.name, x.data_type, x.dims) for x in weights)
    onnx.save(model, path := tmp_path / "model.onnx")
    found = to_onnx(jit.optimize(jit.load(path), by="onnxslim"))
    assert plain(found) == plain(to_onnx(jit.load(onnxslim.slim(onnx.load(path)))))
