import itertools
import random

import networkx
import numpy as np
import pytest

import jitscope as jit
from jitscope.analysis.dependencies import Dependencies


def ops(text):
    """Ops from words such as `a,b>c@cuda:0+async+supports^control`."""
    made = []
    for word in text.split():
        word, _, control = word.partition("^")
        word, *flags = word.split("+")
        word, _, device = word.partition("@")
        inputs, outputs = (side.split(",") if side else [] for side in word.split(">"))
        made.append({"inputs": inputs, "outputs": outputs, "device": device or "cpu", "async": "async" in flags})
        made[-1] |= {"supports_async_scheduling": "supports" in flags, "control_inputs": [control] if control else []}
    return made


def numbers(chains):
    return [[int(node.name[2:]) for node in chain] for chain in chains]


GPU = "+async+supports"


@pytest.mark.parametrize(
    ("strategy", "net", "expected"),
    [
        ("caffe2", "x>h h>y", [[0, 1]]),
        ("caffe2", "x>h h>y h>z", [[0], [1], [2]]),
        ("caffe2", "x>h h>y h>z h,z>", [[0], [1], [2, 3]]),
        ("caffe2", "x>a a>b b>c x>d d>e e>f", [[0, 1, 2], [3, 4, 5]]),
        ("caffe2", f"x>a a>b@cuda:0{GPU} b>c@cuda:0{GPU} c>d@cuda:1{GPU}", [[0], [1, 2], [3]]),
        ("caffe2", ">a a>b >c", [[0, 1], [2]]),
        ("caffe2", ">a a>b >a", [[0, 1, 2]]),
        ("caffe2", ">a >b^a >a", [[0, 1, 2]]),
        ("caffe2", "x>a a>b b>c b>d", [[0], [1], [2], [3]]),
        ("maximal", "x>a a>b b>c b>d", [[0, 1], [2], [3]]),
        ("maximal", ">a >b a,b>c a,c>d", [[0], [1], [2, 3]]),
        ("maximal", "x>a+async a>b b>c", [[0], [1, 2]]),
        ("maximal", "x>a+async a>b+supports", [[0, 1]]),
        ("single", "x>a a>b", [[0], [1]]),
        ("groups", "", []),
        ("groups", "x>a a>b a>c b,c>d", [[0, 1, 2, 3]]),
        ("groups", "x>a+async y>b+async a>c+async", [[0], [1], [2]]),
        ("groups", "x>a a>b a>c+async b,c>d", [[0, 1], [2], [3]]),
        ("groups", "x>a a>b x>c", [[0, 2, 1]]),
    ],
)
def test_chains_of_nets(strategy, net, expected):
    assert numbers(jit.chains(jit.net(ops(net)), strategy)) == expected


@pytest.mark.parametrize("seed", range(40))
def test_edges_and_their_reduction_against_networkx(seed):
    rng = random.Random(seed)
    net = [
        {"inputs": rng.sample("abcdefg", rng.randint(0, 3)), "outputs": rng.sample("abcdefg", rng.randint(0, 2))}
        for _ in range(14)
    ]
    conflicts = networkx.DiGraph()
    conflicts.add_nodes_from(range(len(net)))
    for (i, first), (j, second) in itertools.combinations(enumerate(net), 2):
        if {*first["outputs"]} & {*second["inputs"], *second["outputs"]} or {*first["inputs"]} & {*second["outputs"]}:
            conflicts.add_edge(i, j)
    reduced = Dependencies(jit.net(net)).reduced()
    assert {(p, c) for c, parents in enumerate(reduced) for p in parents} == set(
        networkx.transitive_reduction(conflicts).edges
    )
    for strategy in ("maximal", "caffe2", "groups", "single"):
        chains = jit.chains(jit.net(net), strategy)
        order = [number for chain in numbers(chains) for number in chain]
        assert sorted(order) == list(range(len(net)))
        assert all(order.index(i) < order.index(j) for i, j in conflicts.edges)


def test_a_net_has_its_inputs_and_outputs_in_order_of_first_mention():
    graph = jit.net(ops("b>u a,b>b u>v >w^gate"))
    assert [value.name for value in graph.inputs] == ["b", "a", "gate"]
    assert [value.node.name for value in graph.outputs] == ["op1", "op2", "op3"]
    assert numbers(jit.chains(jit.parse(str(graph)))) == numbers(jit.chains(graph))


@pytest.mark.parametrize(
    ("net", "words"),
    [
        ([{"input": ["a"]}], "Op 0.*Did you mean 'inputs'"),
        ([{}, {"inputs": "a"}], "Op 1.*list of blob names"),
        ([3], "must be a dict"),
    ],
)
def test_a_bad_net_names_the_op(net, words):
    with pytest.raises(jit.Error, match=words):
        jit.net(net)


def test_writes_through_a_view_and_prints_order_the_nodes():
    def f(x):
        a = np.exp(x)
        before = a.sum()
        view = a.T
        view[0] = 0
        after = a.max()
        print(1)
        print(2)
        return before, after

    found = Dependencies(jit.script(f).graph)
    edges = {
        (found.nodes[p].name, node.name): why
        for node, parents in zip(found.nodes, found.parents, strict=True)
        for p, why in parents.items()
    }
    assert edges["before", "setitem"] == "write after read"
    assert edges["setitem", "after"] == "read after write"
    assert edges["print", "print.1"] == "the order of effects"
    assert ("after", "print") not in edges


def test_each_boundary_has_its_reason_and_the_longest_path_is_critical():
    chains = jit.chains(jit.net(ops("x>a a>b b>c a>d+async d>e c,e>f f>g@cuda:0")))
    reasons = [chains.why_ends(chain) for chain in chains]
    for reason, words in zip(
        reasons,
        ["side by side", "also waits for op4", "asynchronous", "also waits for op2", "cuda:0", "no op"],
        strict=True,
    ):
        assert words in reason
    assert numbers(chains.critical_path(lambda node: 5 if node.name == "op3" else 1)) == [[0], [3], [4], [5], [6]]


def test_a_user_can_say_that_an_op_is_asynchronous():
    scripted = jit.script(lambda x: np.exp(x @ x + 1))
    assert len(jit.chains(scripted)) == 1
    assert [[node.op for node in chain] for chain in jit.chains(scripted, asynchronous=["matmul"])] == [
        ["matmul"],
        ["add", "exp"],
    ]
    with pytest.raises(jit.Error, match="Did you mean 'matmul'"):
        jit.chains(scripted, asynchronous=["matmull"])
