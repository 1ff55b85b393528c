"""Folding, layout and the file formats, with no browser."""

import itertools
import random
import sys
import xml.etree.ElementTree as ElementTree

import networkx
import numpy as np
import pygraphviz
import pytest

import jitscope as jit
from jitscope.draw.convert import figure_of, picture_of
from jitscope.draw.layout import positions as layout
from jitscope.draw.layout.scene import HEADER_HEIGHT, header_widths
from jitscope.draw.layout.viewpoint import MAX_BOXES, Viewpoint
from jitscope.draw.render import svg
from jitscope.ir.builder import Builder
from support import shared_views as made
from support.models import LIGHT_MODELS, light_model_path, minilm_path

HOSTILE_NAMES = ["aten::add", "<> <>", "\\", "</script>", '"', "<b>", "a&amp;b", "\\N", "a:b", "{x|y}"]


def build(make, inputs=("x",)):
    graph = jit.Graph("model")
    builder = Builder(graph)
    graph.body.end.set_inputs([make(builder, *map(builder.add_input, inputs))])
    return graph


def residual_net(blocks, scoped=False):
    """Blocks of five ops and a weight, which all read one mask."""

    def make(b, x, mask):
        mask = b.op("negative", mask)
        for number in range(blocks):
            b.scope = f"encoder/layer.{number}" if scoped else ""
            hidden = b.op("matmul", x, b.constant(np.ones((8, 8), np.float32), "w"))
            x = b.op("add", b.op("exp", b.op("tanh", b.op("add", hidden, mask))), x)
        return x

    return build(make, ("x", "mask"))


def tangle(count):
    def make(b, x):
        rng, values = random.Random(0), [x]
        for _ in range(count):
            values.append(b.op(rng.choice(["add", "multiply", "maximum"]), values[-1], rng.choice(values)))
        return values[-1]

    return build(make)


def hostile_chain():
    def make(b, x):
        for name in HOSTILE_NAMES:
            x = b.node(name, [x], name=name, outputs=[name]).output
        return x

    return build(make)


def first_scene(obj):
    return Viewpoint(figure_of(obj).outline).scene()


def labels(scene, *shapes):
    return [box.label for box in scene.boxes if box.shape in shapes]


def assert_tidy(scene):
    """No two boxes overlap, each lies in its frame, and each edge is drawn."""
    solid = [box for box in scene.boxes if box.shape != "frame"]
    for a, b in itertools.combinations(solid, 2):
        assert a.x + a.width <= b.x or b.x + b.width <= a.x or a.y + a.height <= b.y or b.y + b.height <= a.y
    for box in scene.boxes:
        frame = box.parent
        x, y, width, height = (
            (frame.x, frame.y, frame.width, frame.height) if frame else (0, 0, scene.width, scene.height)
        )
        assert x <= box.x and box.x + box.width <= x + width and y <= box.y and box.y + box.height <= y + height
    assert all(len(edge.points) % 3 == 1 for edge in scene.edges)


def test_constants_are_rows_in_their_users():
    def make(b, x):
        product = b.op("matmul", x, b.constant(np.ones((256, 512), np.float32), "weight"))
        return b.op("clip", product, b.constant(None), b.op("onnx::Constant", value=np.float32(6)))

    scene = first_scene(build(make))
    matmul, clip = (box for box in scene.boxes if box.shape == "op")
    assert matmul.rows == ("weight f32[256,512]",)
    assert [row.rpartition(" ")[2] for row in clip.rows] == ["None", "6.0"]
    assert len(scene.edges) == 3


def activation(x):
    return np.tanh(x) * 2


def busy(x, n):
    future = jit.fork(activation, x, device="cpu")
    for _ in range(n):
        x = activation(x) if x.sum() > 0 else -x
    return x + jit.wait(future)


def test_control_flow_and_calls_are_boxes():
    scene = first_scene(jit.script(busy))
    assert labels(scene, "frame") == ["fork future · cpu", "for loop", "if", "then", "activation", "else"]
    assert [box.parent.label for box in scene.boxes if box.label == "tanh"] == ["fork future · cpu", "activation"]
    (future,) = (edge for edge in scene.edges if edge.style == "future")
    assert (future.source.label, future.target.label) == ("fork future · cpu", "wait")
    assert_tidy(scene)


def course_of(edge):
    """The x and the y of many points along an edge's cubic curves."""
    knots, t = np.array(edge.points), np.linspace(0, 1, 100)[:, None]
    weights = np.hstack([(1 - t) ** 3, 3 * (1 - t) ** 2 * t, 3 * (1 - t) * t**2, t**3])
    return np.vstack([weights @ knots[at : at + 4] for at in range(0, len(knots) - 1, 3)]).T


@pytest.mark.parametrize(
    "make",
    [lambda: jit.script(busy), lambda: made.towers, lambda: residual_net(10, scoped=True)],
    ids=["control flow", "forks", "scopes"],
)
def test_edges_enter_a_frame_between_its_title_and_its_badge(make):
    scene, entering = first_scene(make()), 0
    for frame, edge in itertools.product(scene.boxes, scene.edges):
        if frame.shape == "frame" and edge.target.parent is frame:
            (x, y), (title, badge) = course_of(edge), header_widths(frame)
            in_header = x[(frame.y + 4 < y) & (y < frame.y + HEADER_HEIGHT - 4)] - frame.x
            on_words = ((in_header > 0) & (in_header < title)) | (abs(in_header - frame.width + badge / 2) < badge / 2)
            assert not on_words.any(), f"{edge.source.label} → {edge.target.label} crosses {frame.label}"
            entering += bool(in_header.size)
    assert entering >= 2


def test_scopes_fold_to_their_repeated_blocks_and_a_mask_gets_stubs():
    scene = first_scene(residual_net(10, scoped=True))
    assert labels(scene, "frame") == ["encoder/layer.0 – 9"]
    assert labels(scene, "folded") == [f"layer.{number}" for number in range(10)]
    assert labels(scene, "stub") == ["%negative"] * 9
    assert_tidy(scene)


def test_blocks_are_found_without_scopes():
    outline = figure_of(residual_net(20)).outline
    (repeat,) = (part for part in outline.parts if part.kind == "repeat")
    assert len(repeat.children) >= 19
    assert {tuple(op.label for op in block.children) for block in repeat.children} == {
        ("matmul", "add", "tanh", "exp", "add")
    }


def test_minilm_opens_at_its_layers_without_shape_arithmetic():
    viewpoint = Viewpoint(figure_of(jit.load(minilm_path())).outline)
    assert {"embeddings", *(f"layer.{n}" for n in range(6))} <= set(labels(viewpoint.scene(), "folded"))
    viewpoint.reveal([viewpoint.outline.named["/encoder/layer.3/attention/self/Softmax"]])
    scene = viewpoint.scene()
    assert {"Softmax", "Reshape"} <= set(labels(scene, "op"))
    assert not {"Shape", "Gather", "Concat", "Constant"} & set(labels(scene, "op"))
    assert_tidy(scene)


def test_resnet_opens_at_its_residual_blocks():
    outline = figure_of(jit.load(light_model_path("resnet50"))).outline
    assert [part.note for part in outline.root.children if part.kind == "repeat"] == ["× 2", "× 3", "× 5", "× 2"]
    assert {part.kind for part in outline.parts if part.label == "ConstantOfShape"} == {"attached"}


@pytest.mark.parametrize("name", LIGHT_MODELS)
def test_every_node_of_a_real_model_has_one_part(name):
    graph = jit.load(light_model_path(name))
    outline = figure_of(graph).outline
    assert sorted(part.name for part in outline.parts if part.node) == sorted(node.name for node in graph.nodes())
    scene = Viewpoint(outline).scene()
    assert 5 <= len(scene.boxes) <= 45
    assert_tidy(scene)


@pytest.mark.slow
@pytest.mark.parametrize("make", [lambda: residual_net(17_000), lambda: tangle(20_000)], ids=["regular", "random"])
def test_the_picture_of_a_huge_graph_stays_small(make):
    viewpoint = Viewpoint(figure_of(make()).outline)
    assert len(labels(viewpoint.scene(), "folded")) > 2
    ops = [part for part in viewpoint.outline.parts if part.kind == "op"]
    for part in ops[:: len(ops) // 12]:
        viewpoint.reveal([part])
        assert viewpoint.shown_as(part) is part
    scene = viewpoint.scene()
    assert len(scene.boxes) - len(labels(scene, "stub")) <= MAX_BOXES
    assert len(list(ElementTree.fromstring(svg.draw(scene)).iter())) < 2500


def test_graphs_of_one_structure_share_a_layout():
    first_scene(jit.parse("graph f(%x) { %y = cos(%x) return %y }"))
    misses = layout._positions.cache_info().misses
    assert labels(first_scene(jit.parse("graph g(%a) { %b = exp(%a) return %b }")), "op") == ["exp"]
    assert layout._positions.cache_info().misses == misses


@pytest.fixture
def fake_graphviz(monkeypatch):
    """Replaces the child by one that answers its greeting, and runs a given statement on the next request."""

    def install(statement):
        program = f"import os, time; input(); print(flush=True); input(); {statement}"
        monkeypatch.setattr(layout._graphviz, "command", [sys.executable, "-c", program])
        monkeypatch.setattr(layout, "TIME_LIMIT", 0.2)
        layout._graphviz.stop()
        layout._positions.cache_clear()

    yield install
    layout._graphviz.stop()


@pytest.mark.parametrize(("statement", "notice"), [("os._exit(1)", "crashed"), ("time.sleep(600)", "longer than")])
def test_a_failed_layout_gives_a_coarser_picture_with_a_notice(fake_graphviz, monkeypatch, statement, notice):
    fake_graphviz(statement)
    scene = first_scene(residual_net(4, scoped=True))
    assert notice in scene.notice
    assert labels(scene, "folded")
    assert_tidy(scene)
    monkeypatch.undo()
    assert first_scene(residual_net(4, scoped=True)).notice == ""


def test_the_fallback_layout_nests_frames():
    scene = first_scene(jit.script(busy))
    layout.lay_out_in_column(scene)
    assert_tidy(scene)


def test_a_graph_with_nothing_in_it_draws():
    assert ElementTree.fromstring(svg.draw(first_scene(jit.parse("graph f() { return }")))).tag.endswith("svg")


def texts_of(markup):
    return ["".join(text.itertext()) for text in ElementTree.fromstring(markup).iterfind(".//{*}text")]


def test_names_are_text_in_svg(tmp_path):
    markup = jit.export(hostile_chain(), tmp_path / "graph.svg").read_text()
    assert set(HOSTILE_NAMES) <= set(texts_of(markup))
    assert set(HOSTILE_NAMES) <= {group.get("data-node") for group in ElementTree.fromstring(markup).iter()}


def test_characters_that_xml_forbids_are_escaped():
    graph = build(lambda b, x: b.node("a\0\n\ud800", [x], name="\x1b").output)
    assert "a\\x00\\n\\ud800" in texts_of(svg.draw(first_scene(graph)).encode())


def test_names_are_text_in_dot():
    source = jit.to_graphviz(hostile_chain()).source
    assert set(HOSTILE_NAMES) <= set(texts_of(layout.render(source, "svg")))
    chain = networkx.nx_agraph.from_agraph(pygraphviz.AGraph(string=source))
    assert networkx.dag_longest_path_length(chain) == chain.number_of_edges() == len(HOSTILE_NAMES) + 1


def test_export_writes_each_format(tmp_path):
    graph = residual_net(30, scoped=True)
    assert jit.export(graph, tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert jit.export(graph, str(tmp_path / "a.dot")).read_text().count('label="matmul') == 30
    assert "matmul" not in texts_of(jit.export(graph, tmp_path / "a.SVG").read_text())


def test_export_says_what_is_wrong(tmp_path):
    with pytest.raises(jit.Error, match=r"must end in \.html, \.svg"):
        jit.export(hostile_chain(), tmp_path / "a.gif")
    with pytest.raises(jit.Error, match="Cannot write"):
        jit.export(hostile_chain(), tmp_path / "absent/a.svg")
    with pytest.raises(jit.Error, match="got int"):
        jit.export(3, tmp_path / "a.svg")


def test_networkx_has_every_node_and_no_cycle():
    graph = jit.script(busy).graph
    result = jit.to_networkx(graph)
    assert list(result) == [node.name for node in graph.nodes()]
    assert networkx.is_directed_acyclic_graph(result)
    assert {(result.nodes[a]["op"], result.nodes[b]["op"]) for a, b in result.edges} >= {
        ("fork", "wait"),
        ("negative", "if"),
        ("if", "loop"),
        ("loop", "add"),
    }


BEFORE = "graph f(%x) { %a = tanh(%x) %b = negative(%a) %c = sum[axis=0](%b) return %c }"
AFTER = "graph f(%x) { %a = tanh(%x) %c = sum[axis=1](%a) %d = exp(%c) return %d }"


def test_a_diff_is_merged_on_one_canvas():
    scene, marks = picture_of(jit.diff(jit.parse(BEFORE), jit.parse(AFTER)))
    states = {box.label: marks[box.part].state for box in scene.boxes if box.shape == "op"}
    assert states == {"tanh": "same", "negative": "removed", "sum": "modified", "exp": "added"}
    styles = {(edge.source.label, edge.target.label): edge.style for edge in scene.edges}
    assert (styles["x", "tanh"], styles["tanh", "negative"], styles["tanh", "sum"]) == ("", "removed", "added")
    assert_tidy(scene)


def test_a_diff_converts():
    diff = jit.diff(jit.parse(BEFORE), jit.parse(AFTER))
    result = jit.to_networkx(diff)
    assert dict(result.nodes(data="status")) == {"a": "same", "b": "removed", "c": "modified", "d": "added"}
    assert (result.edges["a", "b"]["status"], result.edges["a", "c"]["status"]) == ("removed", "added")
    assert "− negative" in jit.to_graphviz(diff).source


@pytest.mark.parametrize(
    "make", [lambda: jit.script(busy).graph, lambda: jit.load(minilm_path())], ids=["control flow", "MiniLM"]
)
def test_a_merged_diff_holds_every_changed_node(make):
    graph = make()
    diff = jit.diff(graph, jit.optimize(graph))
    outline = figure_of(diff).outline
    drawn = {part.node for part in outline.parts}
    assert diff.changes
    assert all(diff.nodes.get(node, node) in drawn for change in diff.changes for node in change.before + change.after)
    assert len(outline.named) == len(outline.parts)
    assert_tidy(Viewpoint(outline).scene())
