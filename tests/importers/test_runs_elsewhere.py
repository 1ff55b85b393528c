"""Models that onnxruntime or torch run, in the ways that those allow."""

import io
import zipfile

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import jitscope as jit
from support import models

RNG = np.random.default_rng(0)
pytestmark = [
    pytest.mark.filterwarnings("ignore::DeprecationWarning"),
    pytest.mark.filterwarnings("ignore::FutureWarning"),
]


def model(text, **weights):
    made = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 18, "com.microsoft" : 1]> g {text}')
    made.graph.initializer.extend(numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items())
    return made


def test_when_one_delegate_fails_the_other_is_tried():
    made = model(
        "(float[1,100] x) => (float[a,b,c,d] y) { y = STFT(x, step, w) }", step=5, w=np.hanning(20).astype("f")
    )
    x = RNG.random((1, 100), np.float32)
    (want,), got = models.run_onnxruntime(made, {"x": x}), jit.SimpleExecutor(jit.load(made))(x)
    assert got.shape == (1, 17, 11, 2) and np.allclose(got, want, atol=1e-4)


@pytest.mark.parametrize(("more", "level"), [(", , , bias", 0), ("", 4), (", , , given", 4)])
def test_a_delegate_gets_its_weights_and_keeps_its_shapes(more, level):
    call = f"com.microsoft.MatMulNBits<K=64, N=8, bits=4, block_size=32, accuracy_level={level}>(x, w, scales{more})"
    weights = {"w": RNG.integers(0, 256, (8, 2, 16), np.uint8), "scales": RNG.random(16, np.float32)}
    made = model(
        f"(float[n,64] x, float[8] given) => (float[n,8] z) {{ y = {call} z = Relu(y) }}",
        **weights,
        bias=np.ones(8, "f"),
    )
    inputs = {"x": RNG.standard_normal((3, 64), np.float32), "given": np.ones(8, "f")}
    (want,), graph = models.run_onnxruntime(made, inputs), jit.load(made)
    np.testing.assert_allclose(jit.SimpleExecutor(graph)(**inputs), want, rtol=1e-6)
    assert str(graph.outputs[0].type) == "f32[n,8]"


@pytest.mark.parametrize("executor", [jit.SimpleExecutor, jit.StaticExecutor, jit.ParallelExecutor])
def test_one_name_on_two_sizes_runs_unless_a_rewrite_relied_on_it(executor):
    made = model("(float[n] a, float[n] b) => (float[m] y) { s = Shape(b) e = Expand(a, s) y = Neg(e) }")
    inputs = np.ones(1, "f"), np.ones(3, "f")
    with pytest.warns(UserWarning, match="calls two sizes 'n', and they are 1 and 3"):
        assert executor(jit.load(made))(*inputs).tolist() == [-1] * 3
    with pytest.warns(UserWarning):
        assert jit.debug(made, inputs).seek(9) is None
    with pytest.raises(jit.Error, match="already set n"):
        executor(jit.optimize(made))(*inputs)


def test_a_weight_that_is_listed_as_an_input_can_be_given_unless_it_was_folded():
    text = "(float[2] x, float[2] w, float[2] b) => (float[2] y) { v = Neg(w) p = Mul(x, v) y = Add(p, b) }"
    graph, x = jit.load(model(text, w=np.full(2, 2, "f"), b=np.zeros(2, "f"))), np.ones(2, "f")
    static, optimized = jit.StaticExecutor(graph), jit.SimpleExecutor(jit.optimize(graph))
    assert [static(x, **more)[0] for more in ({}, {"w": 3 * x}, {}, {"w": 4 * x, "b": x})] == [-2, -3, -2, -3]
    assert optimized(x, b=x)[0] == -1
    with pytest.raises(jit.Error, match="relied on the weight 'w'"):
        optimized(x, w=x)
    debugger = jit.debug(graph, {"x": x, "w": 5 * x})
    debugger.resume()
    assert debugger.result[0] == -5


def same_as_torch(module, *inputs, **options):
    want = module(*(x.clone() for x in inputs))
    for graph in (loaded := jit.load(module, inputs), jit.optimize(loaded)):
        got = jit.SimpleExecutor(graph)(*(x.clone() for x in inputs))
        assert got.dtype == want.detach().numpy().dtype
        np.testing.assert_allclose(got, want.detach().numpy(), **options)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(12))
def test_a_write_after_flatten_reaches_what_it_does_in_torch(seed):
    torch = pytest.importorskip("torch")
    rng = np.random.default_rng(seed)
    one, other = [(0, 2, 1), (0, 1, 2)] if not seed else (rng.permutation(3).tolist() for _ in range(2))

    class Writes(torch.nn.Module):
        def forward(self, x):
            a = x.permute(one) + x.permute(other)
            a = a.sum(0) if seed % 4 == 3 else a
            a.flatten()[0] = 5
            return a

    same_as_torch(Writes(), torch.arange(27.0).reshape(3, 3, 3))


@pytest.mark.slow
def test_einsum_promotes():
    torch = pytest.importorskip("torch")

    class Product(torch.nn.Module):
        def forward(self, a, b):
            return torch.einsum("ij,jk->ik", a, b)

    same_as_torch(Product(), torch.ones(2, 1, dtype=torch.bool), torch.full((1, 3), 0.5))


def small_network(nn):
    layers = [nn.Conv2d(3, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(4, 4, 1), nn.Hardswish(), nn.Conv2d(4, 4, 1)]
    return nn.Sequential(*layers, nn.ReLU6(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 2)).eval()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_static_int8_and_optimize_for_inference():
    torch = pytest.importorskip("torch")
    from torch.ao import quantization

    x = torch.randn(2, 3, 8, 8, generator=torch.Generator().manual_seed(0))
    same_as_torch(torch.jit.optimize_for_inference(torch.jit.script(small_network(torch.nn))), x, atol=1e-6)
    wrapped = quantization.QuantWrapper(small_network(torch.nn)).eval()
    wrapped.qconfig = quantization.get_default_qconfig(torch.backends.quantized.engine)
    (observed := quantization.prepare(wrapped))(x)
    for form in (torch.jit.script, lambda module: torch.jit.trace(module, x)):
        same_as_torch(form(quantization.convert(observed)), x)


@pytest.mark.slow
def test_a_program_that_was_exported_on_a_gpu_opens_on_the_cpu():
    torch = pytest.importorskip("torch")

    class Made(torch.nn.Linear):
        def forward(self, x):
            return super().forward(x) + torch.arange(2, device=x.device)

    def moved(file):
        with zipfile.ZipFile(file) as old, zipfile.ZipFile(result := io.BytesIO(), "w") as new:
            for name in old.namelist():
                content = old.read(name).replace(b'"cpu", "index": null', b'"cuda", "index": 0')
                content = content.replace(b"X\x03\0\0\0cpu", b"X\x06\0\0\0cuda:0") if name.endswith(".pkl") else content
                new.writestr(name, moved(io.BytesIO(old.read(name))) if name.endswith(".pt") else content)
        return result.getvalue()

    module, x = Made(2, 2), torch.ones(1, 2)
    torch.export.save(torch.export.export(module, (x,)), file := io.BytesIO())
    np.testing.assert_allclose(jit.SimpleExecutor(jit.load(moved(file)))(x), module(x).detach().numpy(), rtol=1e-6)


@pytest.mark.slow
def test_inputs_may_be_nested_as_they_were_for_load():
    torch = pytest.importorskip("torch")

    class Nested(torch.nn.Module):
        def forward(self, x, extra):
            return x * extra["a"] + extra["more"]["b"][1]

    given = {"x": torch.ones(2), "extra": {"a": torch.ones(2) * 2, "more": {"b": [torch.zeros(2), torch.ones(2)]}}}
    debugger = jit.debug(jit.load(Nested(), given), given)
    debugger.resume()
    assert debugger.result.tolist() == [3, 3]


@pytest.mark.slow
def test_onnxruntime_is_given_an_overriding_weight_too():
    pytest.importorskip("onnxruntime")
    proto, x = (
        model("(float[2] x, float[2] w) => (float[2] y) { y = Mul(x, w) }", w=np.full(2, 2, "f")),
        np.ones(2, "f"),
    )
    assert jit.compare(proto, proto, {"x": x, "w": 5 * x}, executor=("simple", "onnxruntime")).ok


def test_a_shape_that_rewrites_have_seen_cannot_be_overridden():
    text = "(float[4] x, int64[2] s) => (float[A, B] y, int64[2] t) { y = Reshape(x, s) t = Shape(y) }"
    graph, x, s = jit.load(model(text, s=np.array([2, 2]))), np.ones(4, "f"), np.array([1, 4])
    assert jit.SimpleExecutor(graph)(x, s=s)[1].tolist() == [1, 4]
    with pytest.raises(jit.Error, match="relied on the weight 's'"):
        jit.SimpleExecutor(jit.optimize(graph))(x, s=s)
