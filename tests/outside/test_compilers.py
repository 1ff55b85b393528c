"""The passes of other compilers, as a history in which the guilty one can be found."""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import jitscope as jit
from jitscope import cli
from jitscope.analysis.check import verify
from support import onnx_nets
from support.hub_cache import in_hub_cache
from support.models import onnxruntime, run_onnxruntime
from support.views import act

onnxruntime()


def plainly(tool, made, folder):
    if tool == "onnxruntime":
        return onnx_nets.fused(made, None, folder)
    copy = onnx.ModelProto.FromString(made.SerializeToString())
    return (
        pytest.importorskip("onnxslim").slim(copy)
        if tool == "onnxslim"
        else pytest.importorskip("onnxscript.optimizer").optimize(copy)
    )


@pytest.mark.parametrize("tool", ["onnxruntime", "onnxscript", "onnxslim"])
@pytest.mark.parametrize("architecture", ["encoder", "resnet"])
def test_a_sound_run_ends_with_the_tools_own_result(tool, architecture, tmp_path):
    made, inputs = onnx_nets.ARCHITECTURES[architecture]()
    untouched = made.SerializeToString()
    history = (graph := jit.optimize(made, by=tool)).history
    assert made.SerializeToString() == untouched and history.failure is None
    assert not jit.diff(plainly(tool, made, tmp_path), graph).changes and not jit.diff(made, history.at(0)).changes
    assert history.rewrites and all(stage.rewrites for stage in history.stages)
    for count in range(0, len(history.rewrites), 3):
        verify(history.at(count))
    assert jit.check_rewrites(graph, inputs, edge_values=False).ok
    view = jit.show(history)
    act(view, "seek", value=len(history.rewrites) // 2)


def test_a_fusion_is_one_rewrite_and_shares_the_weights():
    made, _ = onnx_nets.encoder()
    history = (graph := jit.optimize(made, by="onnxruntime")).history
    assert "GeluFusionL2 × 3" in str(history) or "GeluFusion × 3" in str(history)
    norm = next(node for node in graph.nodes() if node.op.endswith("LayerNormalization"))
    assert history.origin(norm)[0].pass_name.startswith("LayerNormFusion")
    table = made.graph.initializer[0].name
    assert graph.node(table).attrs["value"] is history.at(0).node(table).attrs["value"]


def test_onnxruntimes_guilty_pass_is_named_with_its_switch():
    made, inputs = onnx_nets.int8_weights()
    finding = jit.check_rewrites(jit.optimize(made, by="onnxruntime"), inputs, edge_values=False)
    assert finding.rewrite.pass_name == "QDQSelectorActionTransformer" and "MatMulNBits" in finding.rewrite.rule
    assert "With disabled_optimizers=['QDQSelectorActionTransformer'] the results agree." in str(finding)
    mended = jit.optimize(made, by="onnxruntime", disabled_optimizers=["QDQSelectorActionTransformer"])
    assert jit.check_rewrites(mended, inputs, edge_values=False).ok


def stages(folder):
    made, inputs = onnx_nets.encoder()
    weight = [each.name for each in made.graph.initializer if "layer1/MatMul" in each.name][-1]
    basic = onnx_nets.fused(made, inputs, folder, "ORT_ENABLE_BASIC")
    return (
        {"original": made, "idle": made, "fuse": basic, "mine": onnx_nets.alter(basic, weight, lambda w: w * 2)},
        inputs,
        weight,
    )


def test_any_compilers_dumps(tmp_path, capsys):
    named, inputs, weight = stages(tmp_path)
    history = jit.history(named)
    assert list(dict.fromkeys(rewrite.pass_name for rewrite in history.rewrites)) == ["fuse", "mine"]
    finding = jit.check_rewrites(history, inputs)
    assert str(finding).startswith("mine changes the results") and weight in str(finding)
    assert jit.show(finding).position == len(history.rewrites)
    for name, made in named.items():
        onnx.save(made, tmp_path / f"{name}.onnx")
    files = [str(tmp_path / f"{name}.onnx") for name in named]
    assert cli.main(["history", *files, "--check", "--json"]) == 1
    assert json.loads(capsys.readouterr().out)["check"]["pass"] == "mine"
    assert cli.main(["history", *files[:3], "--check"]) == 0
    assert cli.main(["optimize", files[0], "--by", "onnxruntime", "-o", str(tmp_path / "out.onnx")]) == 0
    assert jit.compare(files[0], tmp_path / "out.onnx", inputs, edge_values=False).ok


def test_a_pass_that_leaves_a_broken_graph_is_the_last_stage(tmp_path):
    named, inputs, _ = stages(tmp_path)
    del named["mine"].graph.initializer[5]
    history = jit.history(named | {"later": named["fuse"]})
    assert history.failure[0] == "mine" == history.rewrites[-1].pass_name and "Nothing defines" in str(history)
    finding = jit.check_rewrites(history, inputs)
    assert (
        not finding.ok
        and str(finding).startswith("mine failed.")
        and "mine failed" in json.dumps(jit.show(history)._header)
    )


def test_a_pass_that_raises_ends_the_history_and_the_hook_is_undone(monkeypatch):
    passes = pytest.importorskip("onnx_ir.passes")
    call = passes.PassBase.__call__
    monkeypatch.setattr(
        pytest.importorskip("onnx_ir.passes.common").CommonSubexpressionEliminationPass, "call", lambda *_: 1 / 0
    )
    with pytest.warns(UserWarning, match="CommonSubexpressionEliminationPass failed"):
        history = jit.optimize(onnx_nets.resnet()[0], by="onnxscript").history
    assert "ZeroDivisionError" in history.failure[1] and history.rewrites and passes.PassBase.__call__ is call


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("traced", [False, True])
def test_torchscript_folds_a_batch_norm_and_leaves_the_module_alone(traced):
    torch = pytest.importorskip("torch")
    nn, x = torch.nn, torch.randn(1, 3, 8, 8)
    module = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.Dropout()).eval()
    module[1].running_var.uniform_(0.5, 2)
    given = module if traced else torch.jit.script(module)
    before = None if traced else str(given.graph)
    graph = jit.optimize(given, by="torchscript", inputs=(x,) if traced else None)
    assert "fold_frozen_conv_bn" in str(graph.history) and not any("batch_norm" in node.op for node in graph.nodes())
    assert jit.check_rewrites(graph, (x,)).ok and (traced or str(given.graph) == before)
    np.testing.assert_allclose(jit.SimpleExecutor(graph)(x), module(x).detach(), atol=1e-5)


def test_a_jit_log_opens_as_a_history(tmp_path):
    def dump(title, *lines):
        graph = ["graph(%x : Tensor):", *(f"  {line}" for line in lines), "  return (%y)"]
        return "".join(f"[DUMP peephole.cpp:323] {line}\n" for line in (title, *graph))

    first = dump("Before PeepholeOptimize: ", "%a : Tensor = aten::relu(%x)", "%y : Tensor = aten::relu(%a)")
    callee = dump("After Inlining: ", "%y : Tensor = aten::neg(%x)").replace("%x", "%other")
    (tmp_path / "jit.log").write_text(first + callee + dump("After PeepholeOptimize: ", "%y : Tensor = aten::relu(%x)"))
    assert [rewrite.pass_name for rewrite in jit.history(tmp_path / "jit.log").rewrites] == ["PeepholeOptimize"]


@pytest.mark.parametrize(
    ("options", "words"),
    [({"by": "onnxruntim"}, "Did you mean"), ({"level": 1}, "no option"), ({"by": "onnxruntime", "speed": 1}, "speed")],
)
def test_wrong_arguments(options, words):
    with pytest.raises(jit.Error, match=words):
        jit.optimize(onnx_nets.mlp()[0], **options)


def test_passes_around_a_graph_that_cannot_run_are_checked_as_one():
    def model(op):
        return jit.parse(f'graph g[format="onnx"](%x: f32[4]) {{ %y = {op}(%x) return %y }}')

    tanh, opaque, sigmoid = map(model, ("onnx::Tanh", "my::Fast", "onnx::Sigmoid"))
    finding = jit.check_rewrites(jit.history({"a": tanh, "b": opaque, "c": sigmoid}))
    assert not finding.ok and finding.rewrite.pass_name == "b or c"
    assert jit.check_rewrites(jit.history({"a": tanh, "b": opaque, "c": tanh})).ok
    with pytest.raises(jit.Error, match=r"b could not be checked\. Nothing here can run my::Fast"):
        jit.check_rewrites(jit.history({"a": tanh, "b": opaque}))
    wider = jit.parse('graph g[format="onnx"](%x: f32[5]) { %y = onnx::Neg(%x) return %y }')
    with pytest.raises(jit.Error, match="c changes the input 'x'"):
        jit.check_rewrites(jit.history({"a": tanh, "c": wider}))


@pytest.mark.skipif(sys.platform == "win32", reason="it needs links")
@pytest.mark.parametrize("tool", ["onnxruntime", "onnxscript", "onnxslim"])
def test_external_data_in_a_hubs_cache(tool, tmp_path):
    pytest.importorskip(tool)
    made, inputs = onnx_nets.mlp()
    expected = run_onnxruntime(made, inputs)
    path = in_hub_cache(made, tmp_path)
    assert (tmp_path / "blobs" / "22bb").stat().st_size
    for source in (path, onnxruntime().InferenceSession(path)):
        jit.export(jit.optimize(source, by=tool), tmp_path / "out.onnx")
        np.testing.assert_allclose(run_onnxruntime(tmp_path / "out.onnx", inputs), expected, atol=1e-5)
    (tmp_path / "blobs" / "22bb").unlink()
    with pytest.warns(UserWarning), pytest.raises(jit.Error, match=r"model\.onnx_data is missing"):
        jit.optimize(path, by=tool)


def test_what_is_written_has_no_layout_for_one_cpu_unless_that_level_is_named(tmp_path):
    def ops(model):
        return sorted((node.domain, node.op_type) for node in model.graph.node)

    def written(graph):
        return onnx.load(jit.export(graph, tmp_path / "out.onnx"))

    made, inputs = onnx_nets.resnet()
    blocked, extended = (
        ops(onnx_nets.fused(made, None, tmp_path, x)) for x in ("ORT_ENABLE_ALL", "ORT_ENABLE_EXTENDED")
    )
    if not any("nchwc" in domain for domain, _ in blocked):
        pytest.skip("onnxruntime has no blocked layout for this CPU")
    graph = jit.optimize(made, by="onnxruntime")
    model = written(graph)
    assert "NchwcTransformer" in str(graph.history) and ops(model) == extended
    np.testing.assert_allclose(run_onnxruntime(model, inputs), run_onnxruntime(made, inputs), atol=1e-4)
    onnx.save(made, tmp_path / "in.onnx")
    assert (
        cli.main(["optimize", str(tmp_path / "in.onnx"), "--by", "onnxruntime", "-o", str(tmp_path / "cli.onnx")]) == 0
    )
    assert ops(onnx.load(tmp_path / "cli.onnx")) == extended
    assert ops(written(jit.optimize(made, by="onnxruntime", graph_optimization_level="ORT_ENABLE_ALL"))) == blocked
    with pytest.raises(jit.Error, match="for this CPU alone"):
        written(jit.optimize(graph))


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_no_temp_file_is_in_use_when_its_folder_is_deleted(monkeypatch):
    """Windows could not delete it."""
    held, cleanup = [], tempfile.TemporaryDirectory.cleanup

    def checked(self):
        held.append(self.name in Path("/proc/self/maps").read_text())
        cleanup(self)

    monkeypatch.setattr(tempfile.TemporaryDirectory, "cleanup", checked)
    made, inputs = onnx_nets.mlp()
    jit.optimize(made, by="onnxruntime")
    jit.profile(onnxruntime().InferenceSession(made.SerializeToString()), inputs, executor="onnxruntime")
    assert held == [False, False]
