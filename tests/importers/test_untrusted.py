"""Opening, optimizing and running a file runs none of its code and touches no other file."""

import io

import numpy as np
import onnx
import pytest
from onnx import helper

import jitscope as jit
from jitscope.cli import main
from jitscope.dialects.onnx.protos import prefix_of, split_op
from jitscope.importers.support import op_support

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
X = np.ones(2, np.float32)
DOMAINS = ["aten", "prim", "onnx", "host", "jitscope", "ATen", "aten:", "aten::x", "domain.aten", "domain.a%3A"]


def port(name):
    return helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [2])


def model_with(domain, op, place="graph"):
    node, functions = helper.make_node(op, ["x"], ["y"], domain=domain), []
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid(domain, 3), helper.make_opsetid("local", 1)]
    nodes = [node]
    if place == "function":
        functions = [helper.make_function("local", "F", ["x"], ["y"], [node], opsets)]
        nodes = [helper.make_node("F", ["x"], ["y"], domain="local")]
    elif place == "subgraph":
        node.output[0] = "inner"
        branch = helper.make_graph([node], "branch", [], [port("inner")])
        other = helper.make_graph([helper.make_node("Neg", ["x"], ["other"])], "other", [], [port("other")])
        yes = helper.make_node("Constant", [], ["yes"], value=onnx.numpy_helper.from_array(np.array(True)))
        nodes = [yes, helper.make_node("If", ["yes"], ["y"], then_branch=branch, else_branch=other)]
    graph = helper.make_graph(nodes, "g", [port("x")], [port("y")])
    return helper.make_model(graph, opset_imports=opsets, functions=functions, ir_version=9)


@pytest.mark.parametrize("place", ["graph", "function", "subgraph"])
@pytest.mark.parametrize(("domain", "op"), [("aten", "relu"), ("onnx", "Relu"), ("host", "call"), ("aten:", "relu")])
def test_an_onnx_domain_gets_no_meaning_of_ours(domain, op, place):
    graph = jit.load(model_with(domain, op, place))
    assert list(op_support(graph).opaque) == [f"{prefix_of(domain)}::{op}"]
    assert graph.meta["opsets"]["onnx"] == 18


@pytest.mark.parametrize("domain", DOMAINS)
def test_an_escaped_domain_is_written_as_it_was(domain, tmp_path):
    assert split_op(f"{prefix_of(domain)}::relu") == (domain, "relu")
    graph = jit.load(model_with(domain, "relu"))
    assert [node.op for node in jit.parse(str(graph)).nodes()] == [node.op for node in graph.nodes()]
    written = onnx.load(jit.export(graph, tmp_path / "out.onnx"))
    assert [(node.domain, node.op_type) for node in written.graph.node] == [(domain, "relu")]
    assert {each.domain: each.version for each in written.opset_import}[domain] == 3


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def test_no_onnx_node_goes_to_torch(torch):
    assert op_support(jit.load(model_with("_test", "leaky_relu"))).opaque == {"_test::leaky_relu": 1}


@pytest.mark.parametrize("is_saved", [False, True])
def test_an_op_that_opens_a_file_is_not_run(torch, is_saved, tmp_path):
    made, path = tmp_path / "made", tmp_path / "model.jitscope"
    text = f"""graph g(%x) {{
        %t = aten::from_file[filename="{made.as_posix()}", shared=True, size=2]()
        %y = add(%x, %t)
        return %y
    }}"""
    if is_saved:
        jit.parse(text).save(path)
    else:
        path.write_text(text)
    with pytest.raises(jit.Error, match="from_file"):
        jit.SimpleExecutor(jit.optimize(path))(X)
    assert not made.exists()


def test_which_of_torchs_ops_count_as_computing(torch):
    from jitscope.dialects.aten.computing import only_computes

    refused = {each.name for each in torch._C._jit_get_all_schemas() if not only_computes(each)}
    outside = ["from_file", "save", "manual_seed", "set_grad_enabled", "to_here", "backward", "dist_backward"]
    assert refused >= {*(f"aten::{name}" for name in outside), "prim::PythonOp", "prim::rpc_sync"}
    assert not refused & {"aten::einsum", "aten::gelu", "aten::upper", "aten::_assert_async", "quantized::conv2d"}
    for text, computes in [
        ("lib::blur(Tensor x, str mode) -> Tensor", True),
        ("lib::blur_(Tensor(a!) x) -> ()", True),
        ("lib::read(str mode) -> Tensor", False),
        ("lib::log(Tensor x, str path) -> Tensor", False),
        ("lib::send(Tensor x) -> ()", False),
        ("lib::call(Tensor x, Any function) -> Tensor", False),
        ("symm_mem::nccl_put(Tensor(a!) x, int peer) -> ()", False),
    ]:
        assert only_computes(torch._C.parse_schema(text)) == computes, text


@pytest.fixture
def script(torch, tmp_path):
    torch.jit.script(torch.nn.Linear(2, 2).eval()).save(tmp_path / "model.onnx")
    np.savez(tmp_path / "inputs.npz", X)
    return tmp_path / "model.onnx"


@pytest.fixture
def no_loaders(torch, monkeypatch):
    def fail(*args, **kwargs):
        pytest.fail("torch's loader was called")

    for owner in (torch, torch.jit, torch.export):
        monkeypatch.setattr(owner, "load", fail)


@pytest.mark.parametrize(
    "call",
    [
        jit.load,
        lambda path: jit.load(path.read_bytes()),
        lambda path: jit.diff(path, path),
        lambda path: jit.history([path, path]),
        lambda path: jit.optimize(path),
        lambda path: jit.optimize(path, by="torchscript"),
        lambda path: jit.compare(path, path, (X,), executor="torch"),
        lambda path: jit.profile(path, (X,), executor="torch"),
    ],
)
def test_a_torchscript_file_is_refused(script, no_loaders, call):
    with pytest.raises(jit.Error, match=r"trust=True.*--trust"):
        call(script)


def test_torch_runs_a_pt2_file_only_if_it_is_trusted(torch, tmp_path):
    module, path = torch.nn.Linear(2, 2), tmp_path / "model.pt2"
    torch.export.save(torch.export.export(module, (torch.ones(2),)), file := io.BytesIO())
    path.write_bytes(file.getvalue())
    for source in (path, jit.load(path)):
        with pytest.raises(jit.Error, match="trust=True"):
            jit.compare(source, path, (X,), executor=("torch", "simple"))
    assert jit.compare(jit.load(path, trust=True), path, (X,), executor=("torch", "simple")).ok


def test_torch_is_not_given_the_file_for_a_graph_that_was_rewritten(script):
    graph = jit.load(script, trust=True)
    with pytest.raises(jit.Error, match="torch runs a module"):
        jit.compare(graph, jit.optimize(graph), (X,), executor="torch")


@pytest.mark.parametrize(
    "command",
    [
        "show FILE -o out.dot",
        "diff FILE FILE",
        "compare FILE FILE --inputs inputs.npz",
        "compare FILE FILE --inputs inputs.npz --executor torch,simple",
        "precision FILE FILE --inputs inputs.npz",
        "optimize FILE -o out.jitscope",
        "optimize FILE --by torchscript -o out.jitscope",
        "history FILE FILE",
    ],
)
def test_each_command_opens_a_torchscript_file_only_with_trust(script, command, monkeypatch, capsys):
    monkeypatch.chdir(script.parent)
    words = command.replace("FILE", script.name).split()
    assert main(words) == 2
    assert "--trust" in capsys.readouterr().err
    assert main([*words, "--trust"]) == 0, capsys.readouterr()


def test_graph_text_cannot_get_a_method_called(tmp_path):
    made = tmp_path / "made"
    text = f"""graph g(%x) {{
        %write = getattr[name="tofile"](%x)
        %paths = constant[value=("{made.as_posix()}", "")]()
        %y = itertools.accumulate(%paths, %write)
        return %y
    }}"""
    with pytest.raises(jit.Error, match="method 'tofile'"):
        jit.SimpleExecutor(jit.load(text))(X)
    assert not made.exists()


def test_a_format_string_cannot_read_into_python():
    def formatted(template):
        text = f'graph g(%x) {{ %t = constant[value="{template}"]() %y = method.format(%t, %x) return %y }}'
        return jit.SimpleExecutor(jit.load(text))(X)

    assert formatted("._ {0.shape}") == "._ (2,)"
    with pytest.raises(jit.Error, match="private attribute"):
        formatted("{0.ctypes.data_as.__func__.__globals__}")
