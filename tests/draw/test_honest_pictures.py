"""No edge passes behind a box, and what a picture leaves out is counted."""

import random

import networkx
import numpy as np
import pytest

import jitscope as jit
from jitscope.draw.convert import figure_of
from jitscope.draw.layout import labels, positions
from jitscope.draw.layout.scene import compose
from jitscope.draw.layout.viewpoint import Viewpoint
from jitscope.draw.render import text
from jitscope.ir.builder import Builder
from jitscope.ir.graph import Graph, Value
from jitscope.ir.types import Tensor
from support import models


def crossings(scene):
    for edge in scene.edges:
        (points,) = labels.tracks([edge])
        for box in scene.boxes:
            touches = any(
                box is end or (box.shape == "frame" and is_in(end, box)) for end in (edge.source, edge.target)
            )
            low, high = np.array([box.x, box.y]) + 1, np.array([box.x + box.width, box.y + box.height]) - 1
            if not touches and ((points > low) & (points < high)).all(axis=1).any():
                yield edge.source.part.name, edge.target.part.name, box.part.name


def is_in(box, frame):
    return box is not None and (box is frame or is_in(box.parent, frame))


def scoped_graph(rng):
    graph = Graph()
    graph.inputs.append(Value("x"))
    builder, values, scope = Builder(graph), list(graph.inputs), []
    for _ in range(rng.randrange(15, 45)):
        if rng.random() < 0.4:
            scope = [*scope[: rng.randrange(3)], f"m{len(values)}"]
        builder.scope = "/".join(scope)
        values.append(builder.node("add", [rng.choice(values[-3:]), rng.choice(values)]).output)
    graph.body.end.set_inputs(values[-1:])
    return graph


@pytest.mark.parametrize("seed", range(25))
def test_no_edge_crosses_a_box_that_it_does_not_touch(seed):
    viewpoint = Viewpoint(figure_of(scoped_graph(random.Random(seed))).outline)
    viewpoint.open_all()
    assert not list(crossings(viewpoint.scene()))


def test_no_edge_crosses_a_box_in_the_layout_that_needs_no_graphviz():
    outline = figure_of(scoped_graph(random.Random(3))).outline
    positions.lay_out_in_column(scene := compose(outline, set(outline.parts)))
    assert not [each for each in crossings(scene) if not outline.named[each[2]].children]


@pytest.mark.slow
def test_no_edge_crosses_a_box_with_query_key_and_value_open():
    viewpoint = Viewpoint(outline := figure_of(jit.load(models.minilm_path())).outline)
    viewpoint.reveal(outline.named[f"/encoder/layer.0/attention/self/{x}/MatMul"] for x in ("query", "key", "value"))
    assert not list(crossings(viewpoint.scene()))


def decoder(layers):
    graph, kind = Graph(), Tensor(np.dtype("f4"), ("batch", 4))
    caches = [Value(f"past.{at}.{what}", kind) for at in range(layers) for what in ("key", "value")]
    graph.inputs.extend([x := Value("input_ids", kind), *caches])
    builder, presents = Builder(graph), []
    for at, cache in enumerate(caches):
        builder.scope = f"h.{at // 2}/attn"
        x = builder.node("tanh", [x]).output
        builder.scope = ""  # as an optimizer leaves its Split
        x = builder.node("negative", [x], name=f"stray{at}").output
        builder.scope = f"h.{at // 2}/attn"
        presents.append(x := builder.node("add", [x, cache], outputs=[cache.name.replace("past", "present")]).output)
    graph.body.end.set_inputs([builder.node("exp", [x], outputs=["logits"]).output, *presents])
    return graph


@pytest.mark.parametrize("layers", [6, 30])
def test_a_decoder_shows_its_logits_counts_its_caches_and_has_no_cycle(layers):
    scene = Viewpoint(figure_of(decoder(layers)).outline).scene()
    shown = {box.label: box.note for box in scene.boxes}
    assert shown["past.*"] == shown["present.*"] == f"{2 * layers} values" and {"logits", "input_ids"} <= shown.keys()
    assert networkx.is_directed_acyclic_graph(networkx.DiGraph([(x.source.part, x.target.part) for x in scene.edges]))


def test_inputs_that_are_drawn_as_weights_are_counted():
    graph = Graph()
    graph.inputs.extend(Value(f"w{at}") for at in range(20))
    builder, x = Builder(graph), graph.inputs[0]
    for weight in graph.inputs[1:]:
        x = builder.node("add", [x, weight]).output
    graph.body.end.set_inputs([x])
    assert "16 more inputs" in [part.label for part in figure_of(graph).outline.root.children]


def test_a_stack_is_numbered_ahead_of_the_blocks_inside_it():
    def deep(x):
        for _ in range(120):
            y = x
            for _ in range(4):
                y = np.sin(np.cos(y) * y + y)
            x = x + y
        return x

    outline = figure_of(jit.trace(deep, (np.ones(2),))).outline
    numbers = [
        int(part.name.split()[1]) for part in outline.parts if part.kind == "block" and part.parent.kind == "slice"
    ]
    assert numbers[0] < 5 and numbers[:20] == list(range(numbers[0], numbers[0] + 20))


def test_no_number_is_cut_and_no_two_values_share_a_name():
    assert text.clip("bias = [0.08737, -0.03453, -0.1234567]", 32) == "bias = [0.08737, -0.03453, …"
    assert text.literal((3,)) == "(3,)"
    names = text.distinct_names(["/a/dense/Add_output_0", "/a/act/Add_output_0", "/a/act/Mul_output_0"])
    assert list(names.values()) == ["dense/Add", "act/Add", "Mul"]
