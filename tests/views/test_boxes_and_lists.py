"""What the inspector and the lists say of nodes, boxes, chains and compiled graphs, and what they save."""

import numpy as np
import onnx
import pytest

import jitscope as jit
from jitscope_widgets.server import Server
from support.models import run_onnxruntime
from support.shared_views import compilation
from support.views import act, export, words

X = np.linspace(-1, 1, 6, dtype=np.float32).reshape(2, 3)
WEIGHT = np.arange(9, dtype=np.float32).reshape(3, 3)


def branching_model():
    return onnx.parser.parse_model("""
        <ir_version: 8, opset_import: ["": 17]>
        g (float[2,3] x, bool c) => (float[2,3] y) <float two = {2}> {
            a = Neg(x)
            y = If(c) <
                then_branch = t () => (float[2,3] p) { m = Mul(a, two) p = Exp(m) },
                else_branch = e () => (float[2,3] q) { q = Sin(a) }
            >
        }""")


def layer(x):
    return np.tanh(x @ WEIGHT)


def calls_a_layer(x):
    return layer(np.sin(x)) + 1


def select_box(view, kind, at=0):
    box = [part for part in view.viewpoint.outline.parts if part.kind == kind][at]
    act(view, "select", id=box.id)
    return box


def saved(view, box):
    assert "Save as ONNX" in words(view._right)
    _, content = view.answer({"name": "save_onnx", "arguments": {"id": box.id}})
    onnx.checker.check_model(model := onnx.load_from_string(content), full_check=True)
    return model


def test_a_branch_and_a_whole_if_are_saved_as_onnx():
    view = jit.show(jit.load(branching_model()))
    (found,) = run_onnxruntime(saved(view, select_box(view, "branch")), {"a": X})
    np.testing.assert_allclose(found, np.exp(X * 2), rtol=1e-6)
    (found,) = run_onnxruntime(saved(view, select_box(view, "control")), {"a": X, "c": np.array(False)})
    np.testing.assert_allclose(found, np.sin(X), rtol=1e-6)


def test_a_call_is_saved_with_its_weights():
    view = jit.show(jit.load(jit.script(calls_a_layer), (X,)))
    model = saved(view, select_box(view, "control"))
    (found,) = run_onnxruntime(model, {model.graph.input[0].name: X})
    np.testing.assert_allclose(found, layer(X), rtol=1e-5)


def test_a_buffer_that_was_written_is_an_input_of_the_saved_box():
    def f(x, c):
        buffer = np.zeros((2, 3), np.float32)
        buffer[0] = x[0]
        return np.exp(buffer) if c else x

    view = jit.show(jit.load(jit.script(f), (X, np.array(True))))
    (found,) = run_onnxruntime(saved(view, select_box(view, "branch")), {"buffer": X})
    np.testing.assert_allclose(found, np.exp(X), rtol=1e-6)


def takes_eigenvalues(x, c):
    return np.linalg.eigvals(x) if c else x


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: jit.script(calls_a_layer), "has no dtype and shape"),
        (lambda: jit.load(jit.script(takes_eigenvalues), (WEIGHT, np.array(True))), "eigvals"),
    ],
)
def test_a_box_that_cannot_be_saved_says_why_and_has_no_button(make, reason):
    view = jit.show(make())
    select_box(view, "control")
    (line,) = (words(section) for section in view._right if "ONNX" in words(section))
    assert "cannot be saved" in line and reason in line and "save_onnx" not in line


def softmax_view():
    graph = jit.parse(
        'graph g[format="onnx", opsets={"onnx": 17}](%x: f32[2,3]) { %y = onnx::LogSoftmax(%x) return %y }'
    )
    view = jit.show(graph)
    view.selection = ["y"]
    return view


def test_a_file_keeps_an_open_composite(tmp_path):
    act(view := softmax_view(), "open", id=view.selected[0].id)
    inside = [part.name for part in view.selected[0].children if part.kind == "op"]
    _, recording = export(view, tmp_path)
    picture = recording["pictures"][recording["start"]["picture"]]["svg"]
    assert inside and all(f'data-node="{name}"' in picture for name in inside)


def test_the_inputs_come_before_the_source_of_a_decomposition():
    headings = [section.get("heading", "").partition(" ·")[0] for section in softmax_view()._right]
    assert headings.index("Inputs") < headings.index("Outputs") < headings.index("Decomposition")


def test_operands_with_like_names_read_differently():
    names = ["/embeddings/word_embeddings/Gather_output_0", "/embeddings/token_type_embeddings/Gather_output_0"]
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["": 17]> g (float[2] x) => (float[2] y) { a = Sin(x) b = Cos(x) y = Add(a, b) }'
    )
    first, second, add = model.graph.node
    first.output[0], second.output[0] = add.input[:] = names
    add.name = "add"
    view = jit.show(jit.load(model))
    view.selection = ["add"]
    (inputs,) = (section for section in view._right if section.get("heading") == "Inputs")
    assert [row[1]["text"] for row in inputs["rows"]] == ["%word_embeddings/Gather", "%token_type_embeddings/Gather"]


def test_a_group_over_two_devices_names_both():
    graph = jit.script(lambda x: np.exp(jit.to(np.sin(jit.to(np.cos(x), "sim:0")), "cpu")))
    (chain,) = chains = jit.chains(graph, "groups")
    assert [option.device for option in chain.device_options] == ["cpu", "sim:0"]
    assert jit.to_networkx(chains).nodes[0]["device"] == "cpu, sim:0"
    act(view := jit.show(chains), "chain", number=0)
    assert "on cpu and sim:0 (simulated)" in words(view._right)


def test_another_strategy_keeps_the_device_of_the_inputs():
    view = jit.show(jit.chains(jit.script(lambda x, y: (np.sin(jit.to(x, "sim:0")), np.cos(y)))))
    act(view, "strategy", strategy="single")
    assert view.chains.chain_of("cos").device_option.device == "cpu"


def test_a_history_lists_a_fusion_by_the_op_that_it_made():
    def graph(body):
        return jit.parse(f"graph g(%x, %y) {{ {body} return %a, %b }}")

    twice = "%c = constant[value=2]() %p = multiply(%c, %x) %a = exp(%p)"
    twice += " %d = constant[value=3]() %q = multiply(%d, %y) %b = exp(%q)"
    view = jit.show(jit.history({"before": graph(twice), "fuse": graph("%a = exp2(%x) %b = exp2(%y)")}))
    act(view, "seek", value=1)
    members = [
        "".join(span["text"] for span in each["spans"]) for each in view._left[0]["entries"] if each["depth"] == 2
    ]
    assert members == ["#1 exp2", "#2 exp2"]


def test_each_graph_of_a_compilation_keeps_its_verdict():
    view = jit.show(compilation())
    for at in (2, 0):
        act(view, "choose", at=at), act(view, "check")
    good, _, bad = map(words, view._top[0]["entries"])
    assert "✓" in good and "✕" not in good and "✕ Changes the results" in bad
    act(view, "choose", at=2)
    assert view.finding.rewrite.rule == "wrong" and view._header["tone"] == "bad"


def test_a_file_that_cannot_hold_all_positions_still_holds_each_graph(tmp_path, monkeypatch):
    monkeypatch.setattr("jitscope_widgets.offline.recorder.EXPORTED_VALUES", 1)
    _, recording = export(found := compilation(), tmp_path)
    first_of_last = len(found.graphs[0].history.rewrites) + 2
    assert first_of_last in recording["dials"][0]["values"]


def test_a_graph_shows_its_costs_below_it():
    view = jit.show(jit.trace(layer, (X,)))
    act(view, "costs")
    assert view._guest == view.guest.model_id and "9 parameters, 18 multiply-accumulates" in repr(view.guest)
    act(view, "costs")
    assert view.guest is None and not view._guest


def test_each_tab_of_the_live_viewer_has_its_own_picture():
    def send(tab, name, **arguments):
        return server.reply({"view": tab, "known": {}, "action": {"name": name, "arguments": arguments}})["state"]

    graph = jit.parse("graph g(%x: f32[2,3]) { %a = softmax(%x) %b = exp(%a) return %b }")
    with Server(jit.show(graph)) as server:
        ids = {part.name: part.id for part in server.view.viewpoint.outline.parts}
        first, second = (server.reply({"view": "", "known": {}})["state"]["_header"]["model"] for _ in range(2))
        assert "a/" in send(first, "open", id=ids["a"])["_picture"]["svg"]
        assert send(second, "select", id=ids["b"])["_right"][0]["spans"][0]["text"] == "exp"
