"""The Python side of the views of histories, decompositions, chains and memory plans, and their files."""

import json
import re
from xml.etree import ElementTree

import networkx
import numpy as np
import pytest

import jitscope as jit
from jitscope.analysis.chains import STRATEGIES
from jitscope.draw.figures import arena, rewrites
from jitscope_widgets.frame.panels import action
from jitscope_widgets.views.history import HistoryView
from support.random_programs import generate
from support.views import act, everything, visit_every_part, words

X = np.ones((4, 4), np.float32)
HOSTILE = '</script><b>"\\&amp;'


def gate(h, k):
    return np.tanh(h) * k


def wasteful(x):
    h = x.T.T @ x
    np.exp(h)
    return gate(h, 2 + 3) + np.tanh(h) + x * 2


def tower(x):
    return np.exp(np.tanh(np.sin(np.cos(x))))


def towers(x):
    left = jit.fork(tower, x)
    return np.sqrt(np.abs(np.cos(x)) * np.exp(np.sin(x)) + jit.wait(left))


def loss(x, target):
    return jit.nn.cross_entropy(x, target)


def optimized(*rules):
    graph = jit.load(jit.script(wasteful), (X,))
    return jit.optimize(graph, ["inline", "peephole", "constant_propagation", *rules, "cse", "dce"])


def plan_of(function, *inputs):
    executor = jit.StaticExecutor(function)
    executor(*inputs)
    return executor.memory_plan


def boxes(view):
    """What the picture shows: each box's state and place, by name."""
    scene, marks = view.__jit_picture__()
    shown = (box for box in scene.boxes if box.shape != "stub")
    return {box.part.name: (marks[box.part].state if box.part in marks else "", box.x, box.y) for box in shown}


def part(view, name):
    return view.viewpoint.outline.named[name]


def test_the_layout_stays_still_through_a_history_and_keeps_ghosts():
    history = optimized().history
    view, places, gone = jit.show(history), {}, set()
    for position, rewrite in enumerate(history.rewrites, 1):
        act(view, "move", by=1)
        assert view._header["position"] == position and rewrite.rule in repr(view)
        shown = boxes(view)
        assert all(places.setdefault(name, place) == place for name, (_, *place) in shown.items())
        assert gone <= {name for name, (state, *_) in shown.items() if state == "ghost"}
        removed = {name for name, (state, *_) in shown.items() if state == "removed" and part(view, name).node}
        assert len(removed) == sum(node.op != "constant" for node in rewrite.removed)
        gone |= removed
    assert len(gone) >= 5


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", range(6))
def test_each_position_shows_the_nodes_and_edges_of_that_graph(seed, monkeypatch):
    monkeypatch.setattr(rewrites, "_NEWCOMERS", 3 if seed % 2 else 24)
    history = jit.optimize(jit.script(generate(seed)[0] if seed else everything)).history
    view = jit.show(history)
    if view.tidy:
        act(view, "untidy")
    for position in range(min(len(history.rewrites), 25), -1, -1):
        act(view, "seek", value=position)
        graph, outline = history.at(position), view.viewpoint.outline
        marks = view.marks([each for each in outline.parts if each.node and view.frame.has_seen(each)])
        drawn = [each for each in outline.parts if each.node and each.kind != "attached" and view.frame.has_seen(each)]
        live = [each.node for each in drawn if each not in marks or marks[each].state not in ("ghost", "removed")]
        sources = ("constant", "capture")
        assert sorted(node.name for node in live if node.op not in sources) == sorted(
            node.name for node in graph.nodes() if node.op not in sources
        )
        scene, _ = view.__jit_picture__()
        assert all(edge.source in scene.boxes and edge.target in scene.boxes for edge in scene.edges)
    visit_every_part(view)


def test_a_rewrite_shows_its_rule_and_its_text():
    rule = jit.rule(lambda x: x * 2, lambda x: x + x, name="double", when=lambda x: True)
    history = optimized(rule).history
    view, rules = jit.show(history), [rewrite.rule for rewrite in history.rewrites]
    assert "constant_pooling" not in words(view._left) and "double" in words(view._left)
    act(view, "seek", value=rules.index("double") + 1)
    assert all(source in words(view._right) for source in ("lambda x: x * 2", "lambda x: x + x", "lambda x: True"))
    assert re.search(r"− %\S+ f32\[4,4\] = multiply.*\+ %\S+ f32\[4,4\] = add\(%x, %x\)", words(view._bottom))
    act(view, "seek", value=rules.index("merge_transposes") + 1)
    assert "def merge_transposes" in words(view._right)
    alone = jit.show(history.rewrites[rules.index("double")])
    assert "double replaced multiply by add" in repr(alone)
    assert {"added", "removed"} <= {state for state, *_ in boxes(alone).values()}
    visit_every_part(alone)


def test_a_history_with_no_rewrites_says_so():
    view = jit.show(jit.optimize(jit.script(tower)).history)
    act(view, "move", by=1)
    assert "No rewrites" in repr(view) and view._header["position"] == 0 and "cos" in boxes(view)


def test_a_node_tells_where_it_came_from():
    graph = optimized()
    for view in (jit.show(graph), jit.show(graph.history)):
        if isinstance(view, HistoryView):
            act(view, "seek", value=len(graph.history.rewrites))
        view.selection = ["gate"]
        assert "inline_call" in words(view._right)
        view.selection = ["h"]
        assert "the original graph" in words(view._right)


def test_a_history_opens_at_the_guilty_rewrite_of_a_finding():
    graph = optimized(jit.rule(lambda x: x * 2, lambda x: x * x * x, name="wrong"))
    finding = jit.check_rewrites(graph)
    given, checked = HistoryView(graph.history, finding), jit.show(graph.history)
    act(checked, "check")
    for view in (given, checked):
        assert view._header["position"] == finding.rewrite_index + 1 and view._header["tone"] == "bad"
        assert "'wrong', changes the results" in repr(view)


def test_checking_an_untyped_graph_says_how_to_give_inputs():
    view = jit.show(jit.optimize(jit.script(wasteful)).history)
    view.perform(action("check"))
    assert "jit.check_rewrites(graph, inputs)" in view._error["message"] and view.finding is None


def test_a_composite_opens_level_by_level_and_closes():
    view = jit.show(jit.load(jit.script(loss), (X, np.zeros(4, np.int64))))
    closed = boxes(view)
    act(view, "open", id=part(view, "cross_entropy").id)
    assert "def cross_entropy" in words(view._right)
    inner = next(each for each in part(view, "cross_entropy").children if each.label == "log_softmax")
    view.selection = [inner.name]
    act(view, "toggle")
    assert boxes(view)[f"{inner.name}/exp"][0] == "" and "f32[4,4]" in view._picture["svg"]
    visit_every_part(view)
    act(view, "toggle", id=part(view, "cross_entropy").id)
    assert boxes(view) == closed


def test_imported_nodes_say_how_they_run():
    view = jit.show(
        jit.parse(
            'graph g[opsets={"onnx": 17}, notices=("Mind the gap.",)](%x: f32[3,3]) {'
            " %a = onnx::Softmax[axis=1](%x) %b = onnx::Det(%a) %c = acme::Blend(%b) %d = aten::relu(%c) return %d }"
        )
    )
    states = {name: state for name, (state, *_) in boxes(view).items()}
    assert [states[name] for name in "abcd"] == ["composite", "delegated", "opaque", "composite"]
    assert view._picture["notice"] == "Mind the gap." and "Mind the gap." in words(view._right)
    for name in "ad":
        act(view, "open", id=part(view, name).id)
        assert part(view, name).children
    view.selection = ["c"]
    assert "register_decomposition" in words(view._right)


def test_the_registry_is_browsed_by_list_search_and_selection():
    with jit.register_decomposition("square", lambda x: x * x):
        view = jit.show(jit.decompositions())
        assert set(boxes(view)) == {"square", "multiply"} and "lambda x: x * x" in words(view._right)
        view.selection = ["std"]
        assert {"std", "sqrt"} <= set(boxes(view)) and "square" not in repr(view)
        act(view, "search", query="onnx::gemm")
        act(view, "go", **view._found["entries"][0]["action"]["arguments"])
        assert view.selection == ["onnx::Gemm"] and "matmul" in boxes(view)
        act(view, "choose", op="log_softmax")
        act(view, "users")
        assert "cross_entropy" in words(view._right)


def test_the_registry_as_networkx_and_graphviz():
    registry = jit.decompositions()
    graph = jit.to_networkx(registry)
    assert set(registry) == {op for op, core in graph.nodes(data="core") if not core}
    assert set(graph.successors("softmax")) == set(registry.parts("softmax"))
    assert "exp" in networkx.descendants(graph, "cross_entropy")
    assert jit.to_graphviz(registry).source.count("->") == graph.number_of_edges() - networkx.number_of_selfloops(graph)


@pytest.mark.parametrize("strategy", STRATEGIES)
def test_each_chain_has_a_band_and_a_reason(strategy):
    view, chains = jit.show(jit.chains(jit.script(towers))), jit.chains(jit.script(towers), strategy)
    places = {name: place for name, (_, *place) in boxes(view).items()}
    act(view, "strategy", strategy=strategy)
    assert {name: place for name, (_, *place) in boxes(view).items()} == places
    bands = [{box.part.name for box in band.boxes} for band in view.__jit_picture__()[0].bands]
    assert sorted(map(sorted, bands)) == sorted(sorted(node.name for node in chain) for chain in chains)
    for chain in chains:
        act(view, "move", by=1)
        assert view.selection == [chain[-1].name] and chains.why_ends(chain) in words(view._right)
    visit_every_part(view)


def test_chains_as_networkx_and_graphviz():
    chains = jit.chains(jit.script(towers))
    graph = jit.to_networkx(chains)
    assert [tuple(sorted(graph.predecessors(chain.number))) for chain in chains] == [c.parents for c in chains]
    assert [at for at, critical in graph.nodes(data="critical") if critical] == [
        chain.number for chain in chains.critical_path()
    ]
    assert all(f"chain {chain.number}" in jit.to_graphviz(chains).source for chain in chains)


def test_ordering_edges_are_drawn():
    def overwrites(x):
        y = np.exp(x)
        x += 1
        return y

    net = jit.net([{"inputs": ["x"], "outputs": ["y"]}, {"inputs": [], "outputs": ["x"]}])
    for obj in (net, jit.chains(net), jit.chains(jit.script(overwrites))):
        scene, _ = jit.show(obj).__jit_picture__()
        assert sum(edge.style == "after" for edge in scene.edges) == 1
    assert part(jit.show(net), "op0").label == "op0" and part(jit.show(net), "op0").rows == ("x → y",)
    assert jit.to_networkx(net).edges["op0", "op1"]["after"] == "write after read"
    assert "No chains" in repr(jit.show(jit.chains(jit.net([]))))


def test_every_block_of_every_arena_selects_its_node():
    plan = plan_of(jit.script(towers), X)
    view = jit.show(plan)
    charts = view._bottom
    assert len(charts) == len(plan.arenas) == 2
    chosen = []
    for block in (block for chart in charts for block in chart["blocks"]):
        view.perform(block["action"])
        chosen += view.selection
        assert [b["hint"] for chart in view._bottom for b in chart["blocks"] if b["state"] == "current"] == [
            block["hint"]
        ]
    assert sorted(chosen) == sorted(block.node.name for each in plan.arenas for block in each.blocks)
    visit_every_part(view)


def test_the_peak_is_marked_where_most_bytes_are_live():
    for each in plan_of(jit.script(towers), X).arenas:
        assert sum(b.size for b in each.blocks if arena.is_live(b, arena.peak_position(each))) == each.peak_bytes


def test_many_arenas_are_listed_and_an_empty_plan_says_so():
    def many(x):
        futures = jit.fork(tower, x), jit.fork(tower, x), jit.fork(tower, x), jit.fork(tower, x), jit.fork(tower, x)
        return [jit.wait(future) for future in futures]

    view = jit.show(plan_of(jit.script(many), X))
    assert len(view._left[0]["entries"]) == 5 and len(view._bottom) == 3
    view.selection = [view.arenas[4].blocks[0].node.name]
    assert '"current"' in json.dumps([block["state"] for block in view._bottom[1]["blocks"]])
    assert "No arena" in repr(jit.show(plan_of(jit.script(lambda x: x + 1), X)))


def hostile_objects():
    name = json.dumps(HOSTILE)
    graph = jit.parse(f"graph {name}(%x) {{ %a = tanh(%x) %b = tanh(%x) %c = add(%a, %b) %d = exp(%c) return %d }}")
    history = jit.optimize(graph, [jit.rule(lambda x: x + x, lambda x: x * 2, name=HOSTILE), "cse"]).history
    net = jit.net([{"inputs": ["x"], "outputs": [HOSTILE]}])
    return {
        "history": (history, "removed"),
        "rewrite": (history.rewrites[-1], "multiply"),
        "chains": (jit.chains(net), "op0"),
        "plan": (plan_of(graph, X), "peak"),
        "registry": (jit.decompositions(), "softmax"),
    }


@pytest.mark.parametrize("kind", ["history", "rewrite", "chains", "plan", "registry"])
def test_each_is_exported_and_has_a_still_picture(kind, tmp_path):
    obj, word = hostile_objects()[kind]
    picture = jit.export(obj, tmp_path / "a.svg").read_text(encoding="utf-8")
    for markup in (picture, jit.show(obj).still()):
        tags = {element.tag.rpartition("}")[2] for element in ElementTree.fromstring(markup).iter()}
        assert "rect" in tags and not tags & {"b", "script"}
    assert word in picture.partition("</style>")[2]
    assert jit.export(obj, tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")
    assert jit.export(obj, tmp_path / "a.dot").read_text(encoding="utf-8").startswith("digraph")
