"""jit.compare on MiniLM and a small Llama, against what outside optimizers make of them."""

import warnings

import numpy as np
import onnx
import pytest

import jitscope as jit
from jitscope.ir.builder import Builder, clone
from support import onnx_nets
from support.diff_edits import scramble
from support.models import minilm_inputs, minilm_path
from support.optimizers import by_onnxruntime, by_onnxscript, by_onnxslim, share_in_small_changes


@pytest.fixture(scope="module", params=["minilm", "llama"])
def path(request, tmp_path_factory):
    if request.param == "minilm":
        return minilm_path()
    from support import torch_models

    pytest.importorskip("onnxscript", reason="torch's ONNX exporter needs it")
    model, inputs = torch_models.build("llama")
    sizes = {0: "batch", 1: "tokens"}
    with warnings.catch_warnings(action="ignore"):
        program = torch_models.torch.onnx.export(
            model, inputs, dynamo=True, optimize=False, verbose=False, dynamic_shapes=((sizes, sizes),)
        )
    path = tmp_path_factory.mktemp("llama") / "llama.onnx"
    onnx.save(program.model_proto, path)
    return path


def with_epsilon(graph, epsilon):
    """A copy in which the fourth norm has another epsilon, and the node that holds it."""
    graph = clone(graph)
    if fused := [node for node in graph.nodes() if "epsilon" in node.attrs]:
        fused[3].attrs = {**fused[3].attrs, "epsilon": epsilon}
        return graph, fused[3]
    roots = (node for node in graph.nodes() if node.op == "onnx::Sqrt" and not node.inputs[0].is_constant)
    root = [node for node in roots if len(node.inputs[0].shape or "???") == 3][3]
    add, build = root.inputs[0].node, Builder(graph, root)
    if add.op != "onnx::Add":  # onnxscript drops an epsilon of 1e-12
        root.set_inputs([build.op("onnx::Add", root.inputs[0], build.constant(np.array(epsilon, np.float32)))])
        return graph, root.inputs[0].node
    add.set_inputs([add.inputs[0], Builder(graph, add).constant(np.array(epsilon, np.float32))])
    return graph, add


@pytest.mark.parametrize("optimizer", [by_onnxruntime, by_onnxslim, by_onnxscript])
def test_an_optimized_model_agrees_and_a_changed_epsilon_is_traced(path, optimizer, tmp_path):
    original, optimized = jit.load(path), optimizer(path, tmp_path)
    finding = jit.compare(original, optimized)
    print(f"{share_in_small_changes(finding.diff):.0%} in small changes. {finding.diff.summary} {finding}")
    assert finding.ok, str(finding)
    assert share_in_small_changes(finding.diff) >= 0.9
    assert finding.matched[0] >= 0.9 * finding.matched[1]

    edited, node = with_epsilon(optimized, 1.1e-12)
    change = jit.diff(original, edited).change_of(node) or jit.diff(original, edited).change_of(node.inputs[1].node)
    assert not change.quiet and "1.1e-12" in change.details[-1]

    edited, node = with_epsilon(optimized, 1e-2)
    edited, copies = scramble(edited, np.random.default_rng(0))
    finding = jit.compare(original, edited)
    assert finding.node is copies[node] and "0.01" in str(finding)

    folder = finding.save(tmp_path / "case")
    before, after = jit.load(folder / "before.onnx"), jit.load(folder / "after.onnx")
    assert sum(1 for graph in (before, after) for _ in graph.nodes()) <= 20
    assert not jit.compare(before, after, dict(np.load(folder / "inputs.npz"))).ok


def test_a_changed_weight_is_traced(path):
    original = jit.load(path)
    edited = clone(original)
    weight = [node for node in edited.nodes() if node.op == "constant" and len(node.output.shape or ()) == 2][-3]
    weight.attrs = {"value": weight.attrs["value"] * np.float32(1.05)}
    assert jit.compare(original, edited).after == [weight]


def test_minilm_in_int8_differs_and_in_float16_agrees(tmp_path):
    model, inputs = onnx.load(minilm_path()), minilm_inputs()
    original, quantized = jit.load(model), jit.load(onnx_nets.int8(model, inputs, tmp_path, "dynamic"))
    finding = jit.compare(original, quantized, inputs)
    assert not finding.ok and 0.1 < finding.error < 0.6 and f"{finding.error:.2g}" in str(finding)

    weight = quantized.node("/encoder/layer.3/output/dense/MatMul_quant").inputs[1].node
    weight.attrs = {"value": np.zeros_like(weight.attrs["value"])}
    finding = jit.compare(original, clone(quantized), inputs)
    assert not finding.ok and "layer.3/output/dense" in finding.debug("before").node.name

    finding = jit.compare(original, onnx_nets.float16(model), inputs)
    assert finding.ok and 3e-4 < finding.error < 3e-3 and not finding.unchecked, str(finding)


def test_only_what_follows_a_fault_is_marked(tmp_path):
    original, optimized = jit.load(minilm_path()), by_onnxruntime(minilm_path(), tmp_path)
    weight = optimized.node("/encoder/layer.3/attention/output/dense/MatMul").inputs[1].node
    weight.attrs = {"value": weight.attrs["value"] * np.float32(1.2)}
    finding = jit.compare(original, optimized, minilm_inputs())
    marked = {node.scope[:15] for node in original.nodes() if finding.errors.get(node, 0) > 1e-4}
    assert finding.after == [weight] and marked == {f"encoder/layer.{at}" for at in (3, 4, 5)}
