"""A malformed ONNX model loads with `strict=False`, draws and diffs with its bad place marked, and refuses to run."""

import json

import numpy as np
import onnx
import pytest

import jitscope as jit
from jitscope import cli
from support import onnx_nets

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def lose_initializer(graph):
    del graph.initializer[8]


def lose_output(graph):
    graph.output[0].name = "logits"


def damage_weight(graph):
    graph.initializer[8].raw_data = b"short"


def untype_attribute(graph):
    graph.node[3].attribute[0].type = onnx.AttributeProto.UNDEFINED


def empty_constant(graph):
    graph.node.insert(0, onnx.helper.make_node("Constant", [], [graph.initializer.pop(8).name]))


def make_cycle(graph):
    graph.node[3].input[0] = graph.node[5].output[0]


BREAKS = [lose_initializer, lose_output, damage_weight, untype_attribute, empty_constant, make_cycle]


@pytest.fixture
def files(request, tmp_path):
    model, _ = onnx_nets.resnet()
    onnx.save(model, tmp_path / "sound.onnx")
    request.param(model.graph)
    onnx.save(model, tmp_path / "broken.onnx")
    return str(tmp_path / "sound.onnx"), str(tmp_path / "broken.onnx")


@pytest.mark.parametrize("files", BREAKS, indirect=True)
def test_a_broken_model_is_marked_and_only_refuses_to_run(files, tmp_path, capsys):
    sound, broken = files
    with pytest.raises(jit.Error, match="strict=False"):
        jit.load(broken)
    graph = jit.load(broken, strict=False)
    (bad,) = [node for node in graph.nodes() if node.op == "invalid"]
    assert bad.attrs["problem"] in graph.meta["notices"] and str(jit.parse(str(graph))) == str(graph)
    for run in (jit.SimpleExecutor, jit.StaticExecutor, lambda graph: jit.compare(sound, graph)):
        with pytest.raises(jit.Error, match="drawn and diffed, but not run"):
            run(graph)

    for view in (jit.show(broken), jit.show(jit.diff(sound, broken))):
        assert f">✕ {bad.attrs['was']}<" in view.still() and "1 bad place" in json.dumps(view._header)
    diff = jit.diff(sound, broken)
    assert len(diff.changes) <= 2 and any(node.op == "invalid" for change in diff.changes for node in change.after)

    assert cli.main(["show", broken, "-o", str(tmp_path / "out.svg")]) == 0
    assert "✕" in (tmp_path / "out.svg").read_text("utf-8")
    assert [cli.main([command, sound, broken]) for command in ("diff", "compare")] == [1, 2]
    assert "1 bad place" in capsys.readouterr().out


@pytest.mark.parametrize(("node", "words"), [("y = Add(x)", "1 input, and needs at least 2"), ("y = Cast(x)", "'to'")])
def test_a_node_that_does_not_fit_its_op_is_marked(node, words):
    graph = jit.load(
        f'<ir_version: 10, opset_import: ["" : 21]> m (float[2] x) => (float[2] y) {{ {node} }}', strict=False
    )
    assert graph.node("y").op == "invalid" and words in graph.node("y").attrs["problem"]


def test_a_sound_model_loads_the_same_either_way():
    model, inputs = onnx_nets.encoder()
    strict, lax = jit.load(model), jit.load(model, strict=False)
    assert str(strict) == str(lax) and np.array_equal(*(jit.SimpleExecutor(x)(**inputs) for x in (strict, lax)))
