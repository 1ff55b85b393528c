"""`jit.export` writes ONNX that passes the checker, and gives in onnxruntime what NumPy and torch give."""

import numpy as np
import onnx
import pytest
import scipy.special

import jitscope as jit
from jitscope.base.trees import leaves
from jitscope.devices.copies import snapshot
from jitscope.exporters.onnx import model as exporter
from jitscope.exporters.onnx.table import TABLE
from jitscope.ir.builder import Builder
from support import onnx_nets
from support.models import onnxruntime, run_onnxruntime
from support.op_samples import SAMPLES, one_node
from support.random_programs import generate

onnxruntime()
RNG = np.random.default_rng(0)
X, W = RNG.standard_normal((4, 6)).astype("f"), RNG.standard_normal((6, 6)).astype("f")


@pytest.fixture
def written(tmp_path):
    def write(graph):
        onnx.checker.check_model(path := jit.export(graph, tmp_path / "out.onnx"), full_check=True)
        return path

    return write


def check(path, inputs, expected, tolerance=1e-5):
    names = [each.name for each in onnx.load(path, load_external_data=False).graph.input]
    found = run_onnxruntime(path, dict(zip(names, map(np.asarray, inputs), strict=True)))
    for result, wanted in zip(found, [np.asarray(x) for x in leaves(expected)], strict=True):
        assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
        np.testing.assert_allclose(result, wanted, rtol=tolerance, atol=tolerance)


def arithmetic(x):
    whole = (x * 5).astype(np.int64)
    return (
        x**2 % 0.7,
        x // -0.3,
        whole // -3,
        whole % -3,
        whole / 2,
        np.expm1(x / 1e4) * 1e4,
        np.log1p(x * x),
        (x > 0) + 1,
    )


def reductions(x):
    return (
        x.var(1),
        x.std(),
        x.max(0, keepdims=True),
        (x > 0).sum(),
        (x > 2).any(0),
        x.argmin(),
        np.cumsum(x, 1),
        np.sort(x),
    )


def indexing(x):
    rows, wide = np.array([0, 2, -1]), x.reshape(-1, 2, 3)
    return (
        x[::-1, 1:-1:2],
        x[..., None, 2],
        x[rows, rows],
        wide[rows, :, 1],
        x[x > 0],
        x[len(x) // 2 :],
        wide[:, [0, 1], [2, 0]],
    )


def moving(x):
    top, bottom = np.split(x, [1])
    return (
        np.concatenate([bottom, top]).T,
        np.stack([x, -x], 1),
        np.pad(x, 1),
        np.tril(x),
        np.roll(x, 1, 0),
        np.repeat(x, 2, 0),
    )


def layers(x):
    h = jit.nn.layer_norm(jit.nn.gelu(jit.nn.linear(x, W, W[0])), W[1], W[2])
    return jit.nn.attention(h, h, x, is_causal=True), jit.nn.max_pool(
        jit.nn.conv(x[None, None], W[None, None, :2, :3]), 2
    )


def writes(x):
    y = np.zeros_like(x)
    column = y[:, 1]
    y[1:] = x[:-1]
    column += 2
    y[y < -1] = 9
    flat = y.reshape(-1)
    np.tanh(y, out=y)
    return y, column, flat


def branches(x):
    y = x + 1
    if x.sum() > 0:
        y[0] = 5
        scale = 2
    elif len(x) > 100:
        raise ValueError("too long")
    else:
        scale = x.max()
    return y * scale


def loops(x):
    total, rows, h = 0, [], np.zeros(6, np.float32)
    for row in x:
        h = np.tanh(h @ W + row)
        total = total + h
        rows.append(h)
    steps = 0
    while np.abs(x).max() > 0.1:
        x, steps = x / 2, steps + 1
    return np.stack(rows), total, steps


def loop_with_writes(x):
    out, acc = np.zeros_like(x), np.ones(6, np.float32)
    for at in range(len(x)):
        acc += x[at]
        out[at] = acc
        if acc[0] > 2:
            break
    return out, acc


def forks(x):
    futures = [jit.fork(np.matmul, x, W * k) for k in (1, 2)]
    return {"sum": sum(jit.wait(each) for each in futures), "size": x.size}


@pytest.mark.parametrize("kind", ["f32[4,6]", "f32[N,6]"])
@pytest.mark.parametrize(
    "f", [arithmetic, reductions, indexing, moving, layers, writes, branches, loops, loop_with_writes, forks]
)
def test_a_numpy_function(f, kind, written):
    path = written(jit.load(jit.script(f), (kind,)))
    for x in (X, -X, *([np.concatenate([X, X[:3] / 2])] if "N" in kind else [])):
        check(path, [x], f(x.copy()))


def test_what_onnx_cannot_express_is_named_and_the_old_file_stays(tmp_path):
    def f(x):
        x[0] = 1
        return np.linalg.svd(x)[1], np.fft.fft(x)

    (path := tmp_path / "out.onnx").write_text("old")
    with pytest.raises(jit.Error, match=r"(?s)setitem.*changes no input.*linalg\.svd.*fft\.fft"):
        jit.export(jit.load(jit.script(f), (X,)), path)
    with pytest.raises(jit.Error, match="has no dtype and shape"):
        jit.export(jit.script(f), path)
    assert path.read_text() == "old" and list(tmp_path.iterdir()) == [path]


def test_a_write_to_what_a_branch_may_have_shared_is_refused(tmp_path):
    def f(x):
        if x.sum() > 0:
            y = x + 1
            z = y.T
        else:
            y, z = x - 1, x.T * 2
        z[0] = 1
        return y

    with pytest.raises(jit.Error, match="under another name"):
        jit.export(jit.load(jit.script(f), (X,)), tmp_path / "out.onnx")


def test_a_write_through_a_cast_that_did_not_copy(written):
    def f(x):
        y = x + 1
        same = y.astype(np.float32, copy=False)
        same *= x
        return y

    check(written(jit.load(jit.script(f), (X,))), (X,), f(X))


@pytest.mark.parametrize("writes", [True, False])
def test_a_call_into_a_library_is_refused_and_not_dropped(writes, tmp_path):
    def into(x):
        y = x + 1
        scipy.special.cbrt(x, y)
        return y

    graph = jit.load(jit.script(into if writes else lambda x: scipy.special.cbrt(x)), (X,))
    with pytest.raises(jit.Error, match=r"host::.*ONNX has no such op"):
        jit.export(graph, tmp_path / "out.onnx")


@pytest.mark.slow
def test_a_custom_op_of_torch_that_writes_is_refused_and_not_dropped(tmp_path):
    torch = pytest.importorskip("torch")

    @torch.library.custom_op("jitscope_tests::bump", mutates_args=("x",))
    def bump(x: torch.Tensor) -> None:
        x.add_(1)

    class Bumped(torch.nn.Module):
        def forward(self, x):
            bump(y := x * 2)
            return y

    with pytest.raises(jit.Error, match=r"jitscope_tests::bump.*ONNX has no such op"):
        jit.export(jit.load(Bumped(), (torch.ones(3),)), tmp_path / "out.onnx")


def test_a_list_of_one_array_that_a_loop_writes_to_is_refused(tmp_path):
    def f(x):
        total, rows = x[0] * 0, []
        for _ in range(len(x)):
            total += 1
            rows.append(total)
        return np.stack(rows)

    with pytest.raises(jit.Error, match="put in a list"):
        jit.export(jit.load(jit.script(f), ("f32[N,6]",)), tmp_path / "out.onnx")


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
def test_a_scripted_function_with_a_branch(written):
    torch = pytest.importorskip("torch")

    def f(x):
        y = x.reshape(x.size(0) * 2, -1).to(x.dtype)
        return y * x.shape[1:][0] if x.sum() > 0 else y - 1

    path = written(jit.load(jit.load(torch.jit.script(f)), ("f32[N,6]",)))
    for x in (X, -X[:3], -X):
        check(path, [x], f(torch.from_numpy(x)).numpy())


def test_an_unchanged_model_keeps_what_it_says_of_itself(written):
    made, _ = onnx_nets.encoder()
    made.producer_name, made.producer_version, made.doc_string, made.model_version = "maker", "1.2", "About it.", 7
    onnx.helper.set_model_props(made, {"labels": "a, b"})
    made.opset_import.append(onnx.helper.make_opsetid("ai.onnx.ml", 3))
    made.graph.node[3].metadata_props.add(key="note", value="kept")
    made.graph.output[0].type.tensor_type.shape.dim[0].dim_param = "batch"
    del made.graph.value_info[:]
    again = onnx.load(written(jit.load(made)))
    for model in (made, again):
        for node in model.graph.node:
            node.ClearField("domain")
            node.doc_string = ""
        model.graph.doc_string = ""
    assert again == made


@pytest.mark.parametrize("architecture", onnx_nets.ARCHITECTURES)
@pytest.mark.parametrize(
    "change", [jit.optimize, jit.decompose, lambda x: jit.decompose(x, ["onnx::Add", "onnx::Relu"])]
)
def test_a_model_after_our_passes(architecture, change, written):
    made, inputs = onnx_nets.ARCHITECTURES[architecture]()
    path = written(change(jit.load(made)))
    assert onnx.load(path).graph.output[0].name == made.graph.output[0].name
    check(path, inputs.values(), run_onnxruntime(made, inputs), 1e-4)


def test_large_weights_go_to_a_file_beside_it(written, monkeypatch, tmp_path):
    monkeypatch.setattr(exporter, "ONE_FILE", 1000)
    made, inputs = onnx_nets.encoder()
    sizes = [(written(jit.load(made)).parent / "out.onnx.data").stat().st_size for _ in range(2)]
    assert sizes[0] == sizes[1] > 0
    check(tmp_path / "out.onnx", inputs.values(), run_onnxruntime(made, inputs))


@pytest.mark.parametrize("name", ["x.onnx", "X.ONNX"])
def test_save_under_an_onnx_name_is_refused(name, tmp_path):
    with pytest.raises(jit.Error, match=r"jit\.export"):
        jit.script(forks).graph.save(tmp_path / name)
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
@pytest.mark.parametrize(
    "name",
    ["bert", "gpt2", "llama", "vit", "resnet", "mobilenet", "t5", "whisper", "unet", "transformer", "lstm", "gru"],
)
def test_a_torch_model(name, written):
    from support.torch_models import as_numpy, build

    model, inputs = build(name)
    check(written(jit.load(model, inputs)), as_numpy(inputs), as_numpy(model(*inputs)), 1e-4)


# Whatever is written is right. What cannot be written says so.


def agrees_or_refuses(graph, inputs, expected):
    """Gives whether it was written. onnxruntime lacks kernels for some dtypes, which is no fault of the file."""
    try:
        model = exporter.to_onnx(graph)
    except exporter.NotOnnx:
        return False
    onnx.checker.check_model(model, full_check=True)
    names = [each.name for each in model.graph.input]
    feeds = {value.name: np.asarray(x) for value, x in zip(graph.inputs, inputs, strict=True) if value.name in names}
    try:
        found = run_onnxruntime(model, feeds)
    except Exception as error:
        assert "NOT_IMPLEMENTED" in str(error)
        return False
    for result, wanted in zip(found, [np.asarray(x) for x in leaves(expected) if x is not None], strict=True):
        assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape)
        np.testing.assert_allclose(result, wanted, rtol=1e-2 if wanted.dtype == np.float16 else 1e-4, atol=1e-5)
    return True


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize(
    ("op", "sample"), [x for x in SAMPLES if x.values[0].name in TABLE or x.values[0].decomposition]
)
def test_each_sample_of_an_op(op, sample):
    graph, _, inputs = one_node(op, sample)
    expected = jit.SimpleExecutor(graph)(*snapshot(inputs))
    if all(isinstance(x, np.ndarray | np.generic | int | float) for x in leaves(expected)):
        agrees_or_refuses(jit.load(graph, tuple(inputs)), inputs, expected)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_random_programs(request):
    written = 0
    for seed in range(request.config.getoption("--programs")):
        function, source, inputs = generate(seed)
        graph = jit.load(jit.script(function), tuple(inputs))
        for value in graph.inputs:  # an ONNX model changes no input
            uses, builder = list(value.uses), Builder(graph, graph.body.end.next)
            own = builder.op("copy", value) if value.shape is not None else value
            for user, slot in uses:
                user.set_inputs([own if at == slot else x for at, x in enumerate(user.inputs)])
        try:
            expected = function(*[x.copy() if isinstance(x, np.ndarray) else x for x in inputs])
        except Exception:
            continue
        try:
            written += agrees_or_refuses(graph, inputs, expected)
        except AssertionError as error:
            raise AssertionError(f"seed {seed}\n{source}") from error
    assert written > request.config.getoption("--programs") // 8


def test_extract_cuts_between_named_values(written):
    made, inputs = onnx_nets.mlp()
    start, end = (made.graph.node[at].output[0] for at in (7, 15))
    head, middle, tail = jit.extract(made, outputs=start), jit.extract(made, [start], [end]), jit.extract(made, [end])
    x = inputs["x"]
    for part in (head, middle, tail):
        (x,) = run_onnxruntime(written(part), {part.inputs[0].name: x})
    np.testing.assert_allclose(x, run_onnxruntime(made, inputs)[0], rtol=1e-5, atol=1e-5)
    with pytest.raises(jit.Error, match="also depend on 'x'"):
        jit.extract(made, [made.graph.node[0].output[0]])
    with pytest.raises(jit.Error, match="has no value 'y'"):
        jit.extract(made, outputs=["y"])
    np.testing.assert_array_equal(jit.SimpleExecutor(jit.extract(jit.script(writes)))(X)[0], writes(X)[0])
