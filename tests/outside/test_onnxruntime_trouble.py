"""onnxruntime runs what it was asked to run, or the call says why not. Trouble never passes for a difference."""

import contextlib
import os
import signal
import sys
import tempfile

import ml_dtypes
import numpy as np
import onnx
import pytest
from onnx import external_data_helper, numpy_helper

import jitscope as jit
from jitscope.errors import Trouble
from jitscope.runtimes.onnxruntime import child, engine
from jitscope.runtimes.onnxruntime.session import OnnxSession
from jitscope.runtimes.session import Options, Tap
from support.hub_cache import in_hub_cache
from support.models import onnxruntime

ort = onnxruntime()
X = np.random.default_rng(0).standard_normal((2, 64)).astype("f")
CPU = "CPUExecutionProvider"
posix = pytest.mark.skipif(sys.platform == "win32", reason="it needs signals, links or resource limits")


def model(signature, body):
    return onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["" : 21]> m {signature} {{ {body} }}')


def layers(middle="Tanh"):
    body = f"a = MatMul(x, v) b = {middle}(a) c = MatMul(b, w) d = Identity(c) y = Sin(d)"
    made, random = model("(float[2, 64] x) => (float[2, 64] y)", body), np.random.default_rng(1)
    made.graph.initializer.extend(numpy_helper.from_array(random.normal(0, 0.1, (64, 64)).astype("f"), x) for x in "vw")
    return made


# Providers and names


@pytest.mark.parametrize("providers", [["QNNExecutionProvider"], [("QNNExecutionProvider", {}), CPU], [CPU, "cpu"]])
def test_an_absent_provider_is_an_error(providers):
    with pytest.raises(jit.Error, match=r"has no (QNNExecutionProvider|cpu), only"):
        jit.optimize(layers(), by="onnxruntime", providers=providers)


def test_check_rewrites_runs_on_the_recorded_providers(monkeypatch):
    graph = jit.optimize(layers(), by="onnxruntime", providers=[(CPU, {"use_arena": "0"})])
    asked, start = [], child.Child.__init__
    monkeypatch.setattr(child.Child, "__init__", lambda self, *x: (asked.append(x[2]), start(self, *x))[1])
    assert jit.check_rewrites(graph, (X,), edge_values=False).ok
    assert asked and all(each == [(CPU, {"use_arena": "0"})] for each in asked)


def test_a_provider_that_fails_in_a_users_session_is_trouble_and_the_session_stays():
    class Failing:
        def __getattr__(self, name):
            return getattr(native, name)

        def run(self, *_):
            raise ort.capi.onnxruntime_pybind11_state.EPFail("the card fell off the bus")

    session = ort.InferenceSession(layers().SerializeToString(), providers=[CPU])
    native, session._sess = session._sess, Failing()
    before = dict(vars(session))
    with pytest.raises(Trouble, match=r"provider .* failed: the card fell off the bus"):
        jit.compare(layers(), session, (X,))
    assert vars(session) == before


@pytest.mark.parametrize(
    ("by", "options", "words"),
    [
        ("onnxruntime", {"disabled_optimizers": ["ConstantFoldin"]}, "Did you mean 'ConstantFolding'"),
        ("onnxruntime", {"disabled_optimizers": "ConstantFolding"}, "a list of names"),
        ("onnxruntime", {"providers": CPU}, "a list of names"),
        ("onnxruntime", {"graph_optimization_level": "FAST"}, "'FAST' is no option"),
        ("onnxruntime", {"optimized_model_filepath": "out.onnx"}, "jit.export"),
        ("onnxslim", {"skip_optimizations": ["constant_fold"]}, "Did you mean 'constant_folding'"),
        ("onnxslim", {"skip_fusion_patterns": ["FusionGem"]}, "Did you mean 'FusionGemm'"),
        ("onnxslim", {"no_shape_inference": True}, "Did you mean 'no_shape_infer'"),
    ],
)
def test_an_unknown_name_is_an_error(by, options, words):
    pytest.importorskip(by)
    with pytest.raises(jit.Error, match=words):
        jit.optimize(layers(), by=by, **options)


def test_a_rewrite_rule_and_a_transformer_of_a_higher_level_can_be_disabled():
    off = ["EliminateIdentity", "GeluFusionL2"]
    graph = jit.optimize(
        layers(), by="onnxruntime", disabled_optimizers=off, graph_optimization_level="ORT_ENABLE_BASIC"
    )
    assert "onnx::Identity" in [node.op for node in graph.nodes()]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16"])
def test_the_log_is_read_in_each_systems_encoding(encoding):
    log = "[I] GraphTransformer A modified: 1 with status: OK\r\n[I] é GraphTransformer B_2 modified: 0\r\n"
    assert engine.turns_in(log.encode(encoding)) == [("A", True), ("B_2", False)]


# A dead child and a full disk


@posix
@pytest.mark.parametrize("how", ["SIGKILL", "SIGSEGV"])
@pytest.mark.parametrize(("method", "turn"), [("run", 1), ("run", 2), ("values", 1), ("transformed", 2)])
def test_a_killed_child_is_trouble_whenever_it_dies(how, method, turn, monkeypatch):
    calls, call = [], child.Child.call

    def killing(self, name, *arguments):
        calls.append(name)
        if name == method and calls.count(name) == turn:
            os.kill(self._process.pid, getattr(signal, how))
        return call(self, name, *arguments)

    monkeypatch.setattr(child.Child, "call", killing)
    with pytest.raises(Trouble, match=how):
        if method == "transformed":
            jit.optimize(layers(), by="onnxruntime")
        else:
            second = layers("Sigmoid" if method == "values" else "Tanh")
            jit.compare(layers(), second, (X,), executor=("simple", "onnxruntime"))


@contextlib.contextmanager
def files_of_at_most(size):
    import resource

    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@posix
@pytest.mark.parametrize("given", ["proto", "graph", "path", "session"])
def test_a_full_temp_folder_is_trouble(given, tmp_path, monkeypatch):
    onnx.save(made := layers("Sigmoid"), path := tmp_path / "model.onnx")
    source = {"proto": made, "graph": jit.load(made), "path": path, "session": ort.InferenceSession(path)}[given]
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # the limit would cut those files short
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    for call in (
        lambda: jit.compare(layers(), source, (X,), executor=("simple", "onnxruntime")),
        lambda: jit.optimize(source, by="onnxruntime"),
    ):
        with pytest.raises(Trouble, match=r"temp folder .*: File too large"), files_of_at_most(20_000):
            call()


def test_a_missing_temp_folder_is_trouble(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "gone"))
    with pytest.raises(Trouble, match=r"temp folder .*gone"):
        jit.compare(layers(), layers(), executor="onnxruntime")


# The dtypes that NumPy lacks


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "int4"])
def test_a_dtype_that_numpy_lacks_goes_in_and_out(name):
    dtype = np.dtype(getattr(ml_dtypes, name))
    kind, code = name.replace("_", ""), onnx.helper.np_dtype_to_tensor_dtype(dtype)
    made = model(
        f"({kind}[N, 3] x) => ({kind}[N, 3] y, float[N, 3] b, seq(float[N, 3]) s)",
        f"a = Cast<to = 1>(x) b = Neg(a) h = Cast<to = {code}>(b) c = Cast<to = 1>(h) y = Cast<to = {code}>(c) "
        "s = SequenceConstruct(b)",
    )
    with contextlib.closing(OnnxSession(made, Options())) as runtime:
        for x in (np.float32([[1, -2, 3], [4, 5, -6], [1, 2, 7]]).T, np.zeros((0, 3), "f")):
            heard = {}
            y, b, s = runtime.run([x.astype(dtype)], Tap({"h": 0}, heard.__setitem__)).outputs
            inner = heard["h"]
            assert y.dtype == inner.dtype == dtype
            for found in (y, b, s[0], inner):
                np.testing.assert_array_equal(found.astype("f"), -x, strict=True)


@pytest.mark.parametrize(("kind", "code"), [("bfloat16", 16), ("float8e4m3fn", 17)])
def test_such_a_model_agrees_with_itself_and_a_fault_in_it_is_found(kind, code):
    def made(op):
        body = f"h = Cast<to = {code}>(x) a = Cast<to = 1>(h) b = {op}(a) y = Cast<to = {code}>(b)"
        return model(f"(float[2, 64] x) => ({kind}[2, 64] y)", body)

    assert jit.compare(made("Relu"), made("Relu"), executor=("simple", "onnxruntime")).ok
    assert jit.compare(made("Relu"), made("Neg"), (X,), executor="onnxruntime").node.name == "b"


def test_a_value_that_cannot_be_carried_is_trouble():
    made = model("(string[2] x) => (bfloat16[2] y)", "a = Cast<to = 1>(x) y = Cast<to = 16>(a)")
    with pytest.raises(Trouble, match=r"cannot give the output 'y', a tensor\(bfloat16\)"):
        jit.compare(made, made, (np.array(["1", "2"], object),), executor="onnxruntime")


# External data


@pytest.mark.parametrize("one_file", [2_000_000_000, 100])
def test_a_proto_that_is_marked_for_external_data_keeps_its_weights(one_file, monkeypatch):
    monkeypatch.setattr("jitscope.exporters.onnx.model.ONE_FILE", one_file)
    external_data_helper.convert_model_to_external_data(marked := layers(), location="w.data")
    before = marked.SerializeToString()
    assert jit.compare(layers(), marked, (X,), executor="onnxruntime", edge_values=False).ok
    assert marked.SerializeToString() == before


@posix
@pytest.mark.parametrize("given", ["path", "session", "session of bytes"])
@pytest.mark.parametrize("layout", ["plain", "hub"])
def test_a_model_with_external_data_is_looked_into(given, layout, tmp_path):
    if layout == "hub" and given != "session of bytes":
        source = path = in_hub_cache(layers("Sigmoid"), tmp_path)
    else:
        source = path = tmp_path / "model.onnx"
        onnx.save(layers("Sigmoid"), path, save_as_external_data=True, location="w.data")
    if given == "session":
        source = ort.InferenceSession(path, providers=[CPU])
    elif given == "session of bytes":
        options = ort.SessionOptions()
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", str(tmp_path))
        source = ort.InferenceSession(path.read_bytes(), options, providers=[CPU])
    files = sorted(tmp_path.rglob("*"))
    finding = jit.compare(layers(), source, (X,), executor=("simple", "onnxruntime"))
    assert finding.is_narrowed and [node.name for node in finding.after] == ["b"]
    assert "b" in {node.name for node in jit.profile(source, (X,), executor="onnxruntime").seconds_by_node()}
    assert sorted(tmp_path.rglob("*")) == files
