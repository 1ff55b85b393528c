"""What becomes of an ONNX graph's names, order, types, subgraphs and functions."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import jitscope as jit
from jitscope.analysis.check import verify
from jitscope.errors import LoadError
from jitscope.importers.support import op_support
from support.models import onnxruntime, run_onnxruntime

X = np.array([-1.0, 2.0, 3.0], np.float32)


def model_of(text, opset=21):
    header = f'<ir_version: 10, opset_import: ["" : {opset}, "local" : 1, "acme" : 1, "com.microsoft" : 1]>\n'
    return onnx.parser.parse_model(header + text)


def load(text, opset=21):
    graph = jit.load(model_of(text, opset) if isinstance(text, str) else text)
    verify(graph)
    assert str(jit.parse(str(graph))) == str(graph)
    return graph


def run(graph, *inputs):
    """The result, on which both executors agree before and after optimization."""
    expected = jit.SimpleExecutor(graph)(*inputs)
    static = jit.StaticExecutor(jit.optimize(graph))
    for _ in range(2):
        np.testing.assert_equal(static(*inputs), expected)
    return expected


def ops(graph):
    return [node.op for node in graph.nodes() if node.op != "constant"]


def test_importing_jitscope_imports_no_heavy_library():
    code = "import sys, jitscope; print(sorted({'onnx', 'onnxruntime', 'scipy', 'torch'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "[]\n"


def test_attributes_are_literals_and_weights_are_not_inputs():
    graph = load("""g (float[3] x, float[3] w) => (float[3] y) <float[3] w = {1, 2, 3}> {
        c = Constant <value_floats = [0.5]> ()
        s = Sum(x, w, c)
        y = LeakyRelu <alpha = 0.1> (s) }""")
    assert [value.name for value in graph.inputs] == ["x"]
    assert graph.node("y").attrs == {"alpha": 0.1}
    assert (graph.node("c").op, list(graph.node("c").attrs)) == ("onnx::Constant", ["value"])
    assert not graph.node("w").attrs["value"].flags.writeable
    assert (graph.meta["format"], graph.meta["opsets"]["onnx"]) == ("onnx", 21)
    np.testing.assert_array_equal(run(graph, X), np.array([0.5, 4.5, 6.5], np.float32), strict=True)


def test_integer_division_rounds_toward_zero():
    graph = load("g (int64[4] a, int64[4] b) => (int64[4] y) { y = Div(a, b) }")
    assert run(graph, np.array([8, -8, 7, -7]), np.array([-3, 3, -2, 2])).tolist() == [-2, -2, -3, -3]


def test_empty_names_make_no_edges_and_keep_places():
    model = model_of("""g (float[3] x, float top, float[3] w) => (float[3] y) {
        a, unwanted, spread = LayerNormalization(x, w)
        y = Clip(x, , top) }""")
    model.graph.node[0].output[1] = ""
    graph = load(model)
    assert [value.name for value in graph.node("a").outputs][::2] == ["a", "spread"]
    _, low, high = graph.node("y").inputs
    assert low.constant is None and high.name == "top" and not graph.node("a").outputs[1].uses
    assert run(graph, X, np.float32(2), X).tolist() == [-1, 2, 2]


def test_names_are_kept_exactly_and_made_unique_where_they_must_be():
    model = model_of(
        "g (float[3] x) => (float[3] g) { a=Neg(x) b=Neg(a) c=Neg(b) d=Neg(c) e=Neg(d) f=Neg(e) g=Neg(f) }"
    )
    for node, name in zip(model.graph.node, ["", "a", "a", "aten::add", "<> <>", "\\", "</script>"], strict=True):
        node.name = name
    graph = load(model)
    assert [node.name for node in graph.nodes()] == ["a.1", "a", "a.2", "aten::add", "<> <>", "\\", "</script>"]
    assert {node.scope for node in graph.nodes()} == {""}


def test_scope_and_source_come_from_torch_metadata():
    model = model_of("g (float[3] x) => (float[3] y) { y = Relu(x) }")
    trace = (
        'File "/home/me/net.py", line 12, in forward\n    return self.act(x)\n'
        '  File "/venv/site-packages/torch/nn/modules/activation.py", line 143, in forward\n    return F.relu(input)\n'
    )
    scopes = "['', 'encoder', 'encoder.layers.0', 'encoder.layers.0.act', 'relu']"
    model.graph.node[0].metadata_props.add(key="pkg.torch.onnx.name_scopes", value=scopes)
    model.graph.node[0].metadata_props.add(key="pkg.torch.onnx.stack_trace", value=trace)
    node = load(model).node("y")
    assert node.scope == "encoder/layers.0/act"
    assert (node.source.file, node.source.line, node.source.text) == ("/home/me/net.py", 12, "return self.act(x)")


def test_nodes_out_of_order_are_sorted_with_a_notice():
    with pytest.warns(UserWarning, match="sorted"):
        graph = load("""g (float[3] x, bool c) => (float[3] y) {
            y = If (c) <then_branch = t () => (float[3] r) { r = Abs(n) },
                        else_branch = e () => (float[3] r) { r = Identity(n) }>
            n = Neg(x) }""")
    assert ops(graph) == ["onnx::Neg", "if", "onnx::Abs", "onnx::Identity"]
    assert run(graph, X, True).tolist() == [1, 2, 3] and run(graph, X, False).tolist() == [1, -2, -3]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Neg(b) a = Add(x, b) b = Neg(a)", "cycle: 'b' → 'a' → 'b'"),
        ("y = Add(x, y)", "cycle: 'y' → 'y'"),
        ("hidden = Neg(x) y = Neg(hiden)", "nothing defines 'hiden'.*Did you mean 'hidden'"),
        ("a = Neg(x)", "nothing defines 'y', its output"),
        ("y = If(x)", "If node 'y', it lacks the attribute 'then_branch'"),
        ("y = Constant()", "one attribute that holds its value"),
        (
            "y = Loop(x, x) <body = b (int64 i, bool c, float s) => (bool c, float s) {}>",
            "has 3 inputs, and is given 2",
        ),
    ],
)
def test_a_malformed_graph_is_an_error_that_names_the_fault(body, message):
    with pytest.raises(LoadError, match=message):
        load(f"g (float[3] x) => (float[3] y) {{ {body} }}")


def test_declared_shapes_that_are_stale_are_not_believed():
    graph = load("""g (float[N, 3] x) => (int64[2] y, float[1, 3] a) <float[1, 3] b> {
        a = Relu(x) b = Neg(a) y = Shape(b) }""")
    assert str(graph.node("b").output.type) == "f32[N,3]"
    assert run(graph, np.ones((4, 3), np.float32))[0].tolist() == [4, 3]


def test_sizes_with_a_placeholder_for_a_name_may_differ():
    model = model_of("g (float[A, B, C] x) => (float[] y) { y = Neg(x) }")
    first, second, third = model.graph.input[0].type.tensor_type.shape.dim
    first.dim_param = second.dim_param = "?"
    third.dim_value = -1
    assert run(load(model), np.ones((2, 3, 4), np.float32)).shape == (2, 3, 4)


def test_named_sizes_follow_shape_arithmetic():
    graph = load("""g (float[B, T, 8] x, float[1, 50] table) => (float[] heads, float[] cut, int64[] steps, float[] all)
        <int64 one = {1}, int64 nil = {0}, int64[1] axis = {1}, int64[1] zero = {0}, int64[2] rest = {-1, 4}> {
        shape = Shape(x) leading = Shape <end = 2> (x)
        t = Gather(shape, one) ts = Unsqueeze(t, zero)
        target = Concat <axis = 0> (leading, rest)
        heads = Reshape(x, target)
        cut = Slice(table, zero, ts, axis)
        steps = Range(nil, t, one)
        all = Expand(cut, leading) }""")
    assert [str(value.type) for value in graph.outputs] == ["f32[B,T,2,4]", 'f32[1,"min(T, 50)"]', "i64[T]", "f32[B,T]"]


LOOP = """g (int64 n, float[3] x) => (float[3] last, float[] steps) <float limit = {10}, bool go = {1}> {
    last, steps = Loop (n, go, x) <body = b (int64 i, bool c, float[3] s) => (bool again, float[3] t, float[3] t) {
        k = Cast <to = 1> (i) t = Add(s, k) top = ReduceMax <keepdims = 0> (t) again = Less(top, limit) }> }"""


@pytest.mark.parametrize(("trips", "taken"), [(0, 0), (2, 2), (100, 5)])
def test_a_loop_gathers_its_steps_and_stops_on_its_condition(trips, taken):
    graph = load(LOOP)
    assert str(graph.outputs[1].type) == "f32[?,3]" and graph.node("last").op == "loop"
    last, steps = run(graph, trips, X)
    expected = X + np.cumsum(np.arange(taken), dtype=np.float32)[:, None]
    np.testing.assert_array_equal(steps, expected, strict=True)
    np.testing.assert_array_equal(last, expected[-1] if taken else X)


def test_a_scan_follows_its_axes_and_directions():
    model = model_of("""g (float[2] s, float[2, 3] x) => (float[2] last, float[2, 3] sums) {
        last, sums = Scan (s, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_input_directions = [1],
            scan_output_axes = [-1], scan_output_directions = [1],
            body = b (float[2] a, float[2] item) => (float[2] t, float[2] u) { t = Add(a, item) u = Identity(t) }> }""")
    inputs = {"s": np.zeros(2, np.float32), "x": np.arange(6, dtype=np.float32).reshape(2, 3)}
    np.testing.assert_equal(list(run(load(model), *inputs.values())), run_onnxruntime(model, inputs))


FUNCTION = '<domain: "local", opset_import: ["" : 21, "local" : 1]>\n'


def test_local_functions_are_inlined_in_a_scope_with_their_attributes():
    graph = load(f"""g (float[3] x) => (float[3] y) {{ a = local.Twice <slope = 0.5> (x) y = local.Leak(a) }}
        {FUNCTION} Leak <slope: float = 0.25> (v, top) => (r) {{
            t = LeakyRelu <alpha: float = @slope> (v) r = Clip(t, , top) }}
        {FUNCTION} Twice <slope> (v) => (r) {{
            t = local.Leak <slope: float = @slope> (v) r = local.Leak <slope: float = @slope> (t) }}""")
    leaks = [(node.scope, node.attrs["alpha"]) for node in graph.nodes() if node.op == "onnx::LeakyRelu"]
    assert leaks == [("Twice/Leak", 0.5), ("Twice/Leak.1", 0.5), ("Leak", 0.25)]
    assert graph.outputs[0].name == "y" and run(graph, X).tolist() == [-0.0625, 2, 3]


@pytest.mark.parametrize(
    ("count", "body", "message"),
    [
        (1, "r = local.F0(v)", "'F0' calls itself"),
        (100, "r = local.F{next}(v)", "nested more than 64 deep"),
        (40, "t = local.F{next}(v) r = local.F{next}(t)", "more than 2,000,000 nodes"),
    ],
)
def test_functions_past_the_limits_are_refused(count, body, message):
    functions = "".join(f"{FUNCTION} F{at} (v) => (r) {{ {body.format(next=at + 1)} }}" for at in range(count))
    with pytest.raises(LoadError, match=message):
        load(f"g (float[3] x) => (float[3] y) {{ y = local.F0(x) }} {functions}")


def test_a_long_chain_loads_in_reverse_order():
    nodes = [helper.make_node("Neg", [f"v{at}"], [f"v{at + 1}"]) for at in reversed(range(5000))]
    ends = [[helper.make_tensor_value_info(name, TensorProto.FLOAT, [3])] for name in ("v0", "v5000")]
    with pytest.warns(UserWarning, match="sorted"):
        graph = jit.load(helper.make_model(helper.make_graph(nodes, "chain", *ends)))
    assert [node.name for node in graph.nodes()] == [f"v{at + 1}" for at in range(5000)]


def test_a_sparse_initializer_is_made_dense():
    model = model_of("g (float[3] x) => (float[3] y) { y = Add(x, w) }")
    values, indices = numpy_helper.from_array(np.array([5], np.float32), "w"), numpy_helper.from_array(np.array([2]))
    model.graph.sparse_initializer.append(helper.make_sparse_tensor(values, indices, [3]))
    assert run(load(model), X).tolist() == [-1, 2, 8]


def test_each_random_node_draws_its_own_numbers_from_the_seed():
    graph = load("""g (float[N] x) => (float[N] a, float[N] b, float[N] d, int32[1, 4000] m)
        <float ratio = {0.25}, bool train = {1}, float[1, 2] logits = {0, 1.0986}> {
        a = RandomNormalLike <mean = 3.0> (x) b = RandomNormalLike <mean = 3.0> (x)
        d = Dropout(x, ratio, train) m = Multinomial <sample_size = 4000> (logits) }""")
    x = np.ones(4000, np.float32)
    a, b, dropped, classes = results = jit.SimpleExecutor(graph, seed=1)(x)
    np.testing.assert_equal(jit.StaticExecutor(jit.optimize(graph), seed=1)(x), results)
    assert a.dtype == np.float32 and not (a == b).any()
    np.testing.assert_allclose(
        [a.mean(), dropped.mean(), (dropped == 0).mean(), classes.mean()], [3, 1, 0.25, 0.75], 0.1
    )


def test_an_unknown_op_is_opaque_and_keeps_its_subgraph_and_declared_type():
    graph = load("""g (float[3] x) => (float[7] y) {
        a = Relu(x) d = Det(a)
        y = acme.Search <width = 4, step = s (float[3] v) => (float[3] r) { r = Add(v, a) }> (d) }""")
    support = op_support(graph)
    assert (support.decomposed, support.delegated) == ({"onnx::Relu": 1, "onnx::Add": 1}, {"onnx::Det": 1})
    assert support.opaque == {"acme::Search": 1} and str(graph.outputs[0].type) == "f32[7]"
    assert not jit.diff(graph, jit.optimize(graph)).changes
    with pytest.raises(jit.Error, match="acme::Blend"):
        run(load("g (float[3] x) => (float[3] y) { y = acme.Blend(x) }"), X)


def test_a_node_that_its_decomposition_does_not_cover_is_delegated():
    graph = load("g (float[2, 3] a, float[2] b) => (float[2, 3] y) { y = Add <broadcast = 1, axis = 0> (a, b) }", 6)
    assert op_support(graph).delegated == {"onnx::Add": 1}


def test_an_op_of_onnxruntime_is_delegated_to_it():
    onnxruntime()
    graph = load("g (float[2, 2] x) => (float[2, 2] y) { y = com.microsoft.Inverse(x) }")
    assert op_support(graph).delegated == {"com.microsoft::Inverse": 1}
    np.testing.assert_allclose(run(graph, np.diag(np.float32([2, 4]))), np.diag([0.5, 0.25]))


def floats(*shape):
    return np.random.default_rng(sum(shape) + len(shape)).standard_normal(shape, np.float32)


def ints(low, high, *shape, dtype=np.int32):
    return np.random.default_rng(high).integers(low, high, shape).astype(dtype)


STATES, IMAGE, GAIN, BIAS = floats(2, 5, 8), floats(1, 4, 7, 6), floats(8), floats(9)[1:]
QKV = [STATES, floats(8, 24) / 3, floats(24)]
RECURRENT = [floats(5, 2, 3), floats(2, 12, 3), floats(2, 12, 4), floats(2, 24), np.int32([5, 2])]
ONE_NODE = [
    # Meanings that have changed since these opsets, which the node tests no longer reach
    (7, "Upsample", [IMAGE], {"scales": [1.0, 1.0, 2.0, 1.5], "mode": "linear"}, 1),
    (9, "Slice", [IMAGE], {"starts": [1, -4], "ends": [3, 99], "axes": [1, 3]}, 1),
    (9, "Pad", [IMAGE], {"pads": [0, 0, 1, -2, 0, 0, 2, 1], "value": 1.5}, 1),
    (9, "Clip", [IMAGE], {"max": 0.5}, 1),
    (9, "TopK", [IMAGE.round()], {"k": 2, "axis": 2}, 2),
    (10, "Resize", [IMAGE, np.float32([1, 1, 0.6, 2.5])], {}, 1),
    (11, "Softmax", [IMAGE], {}, 1),
    (11, "LogSoftmax", [IMAGE], {"axis": -2}, 1),
    (11, "Hardmax", [IMAGE], {"axis": 2}, 1),
    (11, "Split", [IMAGE], {"axis": 2, "split": [2, 5]}, 2),
    (11, "ReduceSum", [IMAGE], {"axes": [1, -1], "keepdims": 0}, 1),
    (11, "Unsqueeze", [IMAGE], {"axes": [-1, 0]}, 1),
    # Corners
    (13, "Split", [floats(2, 30), np.int64([10, 12, 8])], {"axis": 1}, 3),
    (13, "Slice", [GAIN, *np.int64([[-99], [-99], [0], [-1]])], {}, 1),
    (13, "Pow", [np.int64([2, -1, 1, 3]), np.int64([-1, -3, -2, 4])], {}, 1),
    (13, "Einsum", [STATES, floats(8, 3), floats(2, 3)], {"equation": "bti,ij,bj->bt"}, 1),
    (13, "ConvTranspose", [IMAGE, floats(4, 2, 3, 3)], {"strides": [2, 2], "output_shape": [14, 12]}, 1),
    (13, "ConvTranspose", [IMAGE, floats(4, 2, 3, 4)], {"strides": [2, 2], "auto_pad": "SAME_LOWER"}, 1),
    (13, "MaxPool", [IMAGE], {"kernel_shape": [2, 3], "strides": [2, 2], "storage_order": 1}, 2),
    (14, "GRU", RECURRENT, {"hidden_size": 4, "direction": "bidirectional", "linear_before_reset": 1}, 2),
    (19, "AveragePool", [IMAGE], {"kernel_shape": [4, 4], "strides": [2, 3], "ceil_mode": 1,
                                  "count_include_pad": 1}, 1),
    # What onnxruntime's optimizers emit
    (13, "SimplifiedLayerNormalization", [STATES, GAIN], {"epsilon": 0.1}, 1),
    (1, "Gelu", [STATES], {}, 1),
    (1, "BiasGelu", [STATES, BIAS], {}, 1),
    (1, "FastGelu", [STATES, BIAS], {}, 1),
    (1, "QuickGelu", [STATES], {}, 1),
    (1, "FusedConv", [IMAGE, floats(3, 4, 2, 2)], {"activation": "Clip", "activation_params": [0.0, 2.0]}, 1),
    (1, "FusedGemm", [STATES[0], floats(8, 8), BIAS], {"activation": "LeakyRelu", "activation_alpha": 0.3}, 1),
    (1, "FusedMatMul", [STATES, floats(5, 3, 8)], {"alpha": 0.5, "transB": 1, "transBatchA": 1}, 1),
    (1, "SkipLayerNormalization", [STATES, STATES[::-1], GAIN, BIAS, -GAIN], {}, 4),
    (1, "SkipSimplifiedLayerNormalization", [STATES, STATES[::-1], GAIN], {}, 4),
    (1, "Attention", [*QKV, np.int32([[1, 1, 1, 0, 0], [1] * 5])], {"num_heads": 2}, 1),
    (1, "Attention", [*QKV, None, None, floats(2, 2, 5, 5)], {"num_heads": 2, "qkv_hidden_sizes": [10, 10, 4]}, 1),
    (1, "EmbedLayerNormalization", [ints(0, 9, 2, 5), ints(0, 2, 2, 5), floats(9, 8), floats(6, 8), floats(2, 8),
                                    GAIN, BIAS, np.int32([[1, 1, 1, 0, 0], [1] * 5])], {}, 3),
    (1, "DynamicQuantizeMatMul", [STATES, ints(0, 255, 8, 3, dtype="u1"), floats(3),
                                  ints(99, 150, 3, dtype="u1")], {}, 1),
]  # fmt: skip


@pytest.mark.parametrize(("opset", "op", "inputs", "attrs", "count"), ONE_NODE, ids=[row[1] for row in ONE_NODE])
def test_one_node_matches_onnxruntime(opset, op, inputs, attrs, count):
    feeds = {f"x{at}": np.ascontiguousarray(x) for at, x in enumerate(inputs) if x is not None}
    results = [f"y{at}" if not op.startswith("Skip") or at in (0, 3) else "" for at in range(count)]
    names = ["" if x is None else f"x{at}" for at, x in enumerate(inputs)]
    node = helper.make_node(op, names, results, domain="com.microsoft" if opset == 1 else "", **attrs)
    infos = [
        helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for k, x in feeds.items()
    ]
    proto = helper.make_graph([node], op, infos, [onnx.ValueInfoProto(name=name) for name in results if name])
    imports = [helper.make_opsetid("", max(opset, 7)), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(proto, opset_imports=imports, ir_version=10)
    graph = load(model)
    assert not op_support(graph).delegated
    got = run(graph, *feeds.values())
    rows = zip(graph.outputs, got if len(graph.outputs) > 1 else [got], run_onnxruntime(model, feeds), strict=True)
    for value, result, expected in rows:
        np.testing.assert_allclose(result, expected, rtol=1e-4, atol=1e-5, strict=True)
        assert value.type.dtype == expected.dtype
        assert all(dim in (size, None) for dim, size in zip(value.type.shape, expected.shape, strict=True))
