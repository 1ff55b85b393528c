import numpy as np
import pytest

import jitscope as jit
from jitscope.passes import peephole
from support import programs
from support.asserts import assert_same, observe

F = np.array([1.0, np.nan, np.inf, -0.0], np.float32)
I = np.arange(4)  # noqa: E741


def ops(graph):
    return [node.op for node in graph.nodes() if node.op != "constant"]


def optimized(function, *inputs, passes=None, typed=True):
    """The optimized graph, once it has been seen to equal the plain function."""
    graph = jit.optimize(jit.load(jit.script(function), inputs if typed else ()), passes)
    for executor in (jit.SimpleExecutor(graph), jit.StaticExecutor(graph)):
        assert_same([observe(executor, inputs) for _ in range(2)], [observe(function, inputs)] * 2)
    return graph


def overwritten(x):
    a = np.cos(x)
    a[...] = 0
    return a, np.cos(x)


def later_write(x):
    z = x * 2
    y = z + 0
    z += 1
    return y + z


def unawaited(x):
    jit.fork(programs.overwrite, x)


@pytest.mark.parametrize("typed", [True, False])
@pytest.mark.parametrize(
    ("function", "x"),
    [
        (lambda x: x * 0, F),
        (lambda x: (x + 0) * 2, F),
        (lambda x: (x + 0.0) * 2, I),
        (lambda x: (x + 0) * True, I > 1),
        (lambda x: (1 / (x * 0.0), 1 / (x * -0.0)), np.ones(1)),
        (lambda x: (x + 1, x + 1.0, x + True), I),
        (lambda a: a == a, float("nan")),
        (lambda x: (x, x + 0), I),
        (lambda x: (np.exp(x), np.exp(x), np.ones(2), np.ones(2)), F),
        (lambda x: np.exp(x) is np.exp(x), F),
        (overwritten, F),
        (later_write, I),
        (unawaited, I),
    ],
)
def test_known_traps_keep_their_result(function, x, typed):
    optimized(function, x, typed=typed)


def test_two_draws_are_never_one():
    executor = jit.SimpleExecutor(jit.optimize(jit.script(lambda: np.random.rand(3) - np.random.rand(3))))
    assert executor().all() and (executor() != executor()).all()


@pytest.mark.parametrize("function", [lambda: np.arange(3) * 2, lambda: [np.arange(3) * 2][0][:]])
def test_a_folded_result_belongs_to_the_caller(function):
    graph = optimized(function)
    assert "multiply" not in ops(graph)
    for executor in (jit.SimpleExecutor(graph), jit.StaticExecutor(graph), jit.ParallelExecutor(graph)):
        executor()[:] = -1
        assert executor().tolist() == [0, 2, 4]


def mutated_list(x):
    items = [x, -x]
    items.append(x)
    return items[-1], len(items)


def dead_writes(x):
    scratch = np.exp(x)
    for _ in range(3):
        scratch += 1
    x[0] = 1
    print("kept")


def dead_variable(x, n):
    unused = x
    for _ in range(n):
        unused, x = np.sin(unused), np.cos(x)
    return x


def static_control(x):
    if 2 > 3:
        x = np.sin(x)
    for _ in range(1 - 1):
        x = np.cos(x)
    for _ in range(2):
        x = np.tan(x)
    return x


def reuse_inside(x, flag):
    y = np.sin(x) + 1
    return y + np.sin(x) if flag else y


def write_between(x):
    total = x.sum() + x.sum()
    x[0] = 5
    return total + x.sum()


@pytest.mark.parametrize(
    ("function", "inputs", "left"),
    [
        (lambda x: np.exp(x.T.T), (np.eye(2),), ["exp"]),
        (lambda x: x.transpose(1, 2, 0).transpose(1, 2, 0), (np.ones((2, 3, 4)),), ["transpose"]),
        (lambda x: np.exp((x - 0) * 1 / 1), (F,), ["exp"]),
        (lambda x: np.abs(0 + x), (I,), ["absolute"]),
        (lambda x: np.exp(x.astype(np.float32)), (F,), ["exp"]),
        (lambda x: np.exp(x.astype(np.float64)), (F,), ["astype", "exp"]),
        (lambda x: x.reshape(x.shape[0]) * x.ndim * len(x), (F,), ["multiply"]),
        (lambda n: (n + 1 + 2 - 0) * 1 // 1, (5,), ["add"]),
        (lambda c: (c and True) or False, (True,), []),
        (lambda x: [x, -x][-1] * len([x, x]), (I,), ["negative", "multiply"]),
        (lambda x: x if x is None else -x, (I,), ["negative"]),
        (mutated_list, (I,), ["negative", "list", "method.append", "getitem", "len", "tuple"]),
        (dead_writes, (F,), ["setitem", "print"]),
        (dead_variable, (F, 2), ["range", "loop", "cos"]),
        (static_control, (F,), ["loop", "tan"]),
        (reuse_inside, (F, True), ["sin", "add", "if", "add"]),
        (write_between, (I,), ["sum", "add", "setitem", "sum", "add"]),
        (lambda x: x + np.ones((600, 600)).sum(axis=0)[:4] * 2, (I,), ["ones", "sum", "getitem", "multiply", "add"]),
        (lambda x: jit.fork(programs.affine, x).wait(), (F,), ["fork", "capture", "matmul", "wait"]),
    ],
)
def test_what_the_pipeline_leaves(function, inputs, left):
    assert ops(optimized(function, *inputs)) == left


@pytest.mark.parametrize(
    ("function", "kind"), [(lambda x: x + 1 // 0, ZeroDivisionError), (lambda x: [x][3], IndexError)]
)
def test_an_op_that_fails_stays_to_fail_when_it_runs(function, kind):
    with pytest.raises(kind):
        jit.SimpleExecutor(jit.optimize(jit.script(function)))(1)


def test_preoptimize_folds_only_immutable_values_and_pools_by_type():
    graph = jit.preoptimize(jit.script(lambda x: (x * (1 + 1), x * 2, x * 2.0, x * 0.0, x * -0.0, np.ones(2) * 2)))
    assert sorted(repr(node.attrs["value"]) for node in graph.nodes() if node.op == "constant") == [
        "-0.0",
        "0.0",
        "2",
        "2.0",
    ]
    assert "ones" in ops(graph)


def test_inline_forks_leaves_no_fork_and_no_wait():
    assert ops(optimized(programs.two_products, np.eye(2), np.ones((2, 2)), passes=["inline_forks"])) == [
        "matmul",
        "matmul",
        "add",
    ]
    assert not {"fork", "wait"} & set(ops(optimized(programs.forks, programs.M, programs.N, passes=["inline_forks"])))


def test_named_sizes_go_through_inference():
    def attention(q, k):
        scores = jit.nn.softmax(q @ k.transpose(0, 2, 1)[:, :, :], axis=-1)
        return np.concatenate([scores.sum(-1, keepdims=True), q], axis=-1).astype(np.float16)

    graph = jit.load(jit.script(attention), ("f32[B,T,8]", "f32[B,S,8]"))
    assert (str(graph.node("scores").output.type), str(graph.outputs[0].type)) == ("f32[B,T,S]", "f16[B,T,9]")


def test_onnx_nodes_are_simplified_as_they_are_and_outputs_keep_their_names():
    graph = jit.load("""
        <ir_version: 10, opset_import: ["" : 21]>
        g (float[2,3,4] x, bool c) => (float[4,2,3] y, float[2,3,4] z) <int64[1] one = {1}> {
            same = Identity(x)
            shape = Shape(same)
            wanted = Mul(shape, one)
            flat = Reshape(same, wanted)
            cast = Cast<to = 1>(flat)
            t1 = Transpose<perm = [1, 2, 0]>(cast)
            t2 = Transpose<perm = [1, 2, 0]>(t1)
            relu = Relu(t2)
            y = Identity(relu)
            inner = Identity(x)
            z = If(c) <then_branch = a () => (float[2,3,4] p) { p = Neg(inner) },
                       else_branch = b () => (float[2,3,4] q) { q = Abs(inner) }>
        }""")
    result = jit.optimize(graph)
    assert [op for op in ops(result) if "::" in op] == ["onnx::Transpose", "onnx::Relu", "onnx::Neg", "onnx::Abs"]
    assert [value.name for value in result.outputs] == ["y", "z"]
    x = np.linspace(-1, 1, 24, dtype=np.float32).reshape(2, 3, 4)
    for flag in (True, False):
        assert_same(jit.SimpleExecutor(result)(x, flag), (np.maximum(x, 0).transpose(2, 0, 1), -x if flag else abs(x)))


def test_the_given_graph_is_left_alone_and_ids_survive():
    graph = jit.script(programs.lstm_cell).graph
    text, result = str(graph), jit.optimize(graph)
    assert str(graph) == text and graph.history is None
    assert result.node("gates").id == graph.node("gates").id
    made = next(node for node in result.nodes() if node.op == "exp")
    assert [rewrite.rule for rewrite in result.history.origin(made)] == ["inline_call"]
    assert result.history.origin("gates") == []
    with pytest.raises(jit.Error, match="from 0 to"):
        result.history.at(10_000)


@pytest.mark.slow
def test_a_chain_of_many_nodes_needs_no_deep_stack():
    lines = "".join(f"%v{at + 1} = negative(%v{at})\n" for at in range(20_000))
    graph = jit.optimize(jit.parse(f"graph g(%v0) {{\n{lines}return %v20000 }}"))
    assert len(jit.chains(graph)) == 1 and jit.StaticExecutor(graph)(3) == 3


# Users' rules

LOG1P = jit.rule(lambda x: np.log(1 + x), lambda x: np.log1p(x), name="log1p")


def test_a_rule_fires_in_nested_blocks_and_is_on_record():
    def f(x, flag):
        return jit.fork(lambda: np.log(1 + x * 2)).wait() if flag else x

    graph = jit.optimize(jit.script(f), [LOG1P])
    (rewrite,) = graph.history.rewrites
    assert (rewrite.rule, [node.op for node in rewrite.added]) == ("log1p", ["log1p"])
    assert {node.op for node in rewrite.removed} == {"log", "add", "constant"}
    assert_same(jit.SimpleExecutor(graph)(I, True), np.log1p(I * 2))


def test_a_rule_binds_options_and_keeps_storage_apart():
    through_sum = jit.rule(lambda x, axis: np.sum(-x, axis=axis), lambda x, axis: -np.sum(x, axis=axis))
    twice = jit.rule(lambda x: -(-x), lambda x: x)  # noqa: B002
    assert ops(optimized(lambda x: np.sum(-x, axis=0), I, passes=[through_sum])) == ["sum", "negative"]
    assert ops(optimized(lambda x: np.exp(-(-x)), I, passes=[twice])) == ["exp"]  # noqa: B002
    assert ops(optimized(lambda x: -(-x), I, passes=[twice])) == ["copy"]  # noqa: B002


def test_a_rule_matches_onnx_nodes():
    graph = jit.load("""<ir_version: 10, opset_import: ["" : 21]>
        g (float[N] x) => (float[N] y) <float one = {1}> { s = Add(one, x) y = Log(s) }""")
    assert ops(jit.optimize(graph, [LOG1P])) == ["log1p"]


def test_why_not_names_the_part_that_did_not_match():
    def f(x, y):
        other_op = np.log(1 - x)
        other_constant = np.log(1.0 + x)
        bare = np.log(x)
        fits = np.log(1 + x)
        mixed = x - y
        return other_op, other_constant, bare, fits, mixed

    graph = jit.load(jit.script(f), (I, I))
    floats_only = jit.rule(LOG1P.pattern, LOG1P.replacement, when=lambda x: x.dtype.kind == "f")
    for rule, node, words in [
        (LOG1P, "other_op", "input 1 of other_op is a subtract, and the pattern has an add"),
        (LOG1P, "other_constant", "is the constant 1.0, and the pattern has the constant 1"),
        (LOG1P, "bare", "is %x: i64[4]"),
        (LOG1P, "mixed", "the node is a subtract"),
        (LOG1P, graph.node("fits"), "does fire"),
        (floats_only, "fits", "`when` refused x = %x: i64[4]"),
        (jit.rule(lambda a: a - a, lambda a: a * 0), "mixed", "a already stands for %x"),
    ]:
        assert words in rule.why_not(graph, node)


def test_rules_that_cycle_are_named():
    there = jit.rule(lambda x: np.square(x), lambda x: x * x, name="there")
    back = jit.rule(lambda x: x * x, lambda x: np.square(x), name="back")
    growing = jit.rule(lambda x: np.square(x), lambda x: np.square(x) + np.square(-x), name="growing")
    for rules, words in [([there, back, "dce"], "'there', 'back'"), ([growing], "'growing'")]:
        with pytest.raises(jit.Error, match=words):
            jit.optimize(jit.script(lambda x: np.square(x)), rules)


def test_a_rule_or_pass_that_goes_wrong_is_named(monkeypatch):
    graph = jit.script(lambda x: np.exp(np.log(1 + x))).graph
    text = str(graph)
    with pytest.raises(jit.Error, match=r"'fussy' raised ZeroDivisionError.*node 'log'"):
        jit.optimize(graph, [jit.rule(LOG1P.pattern, LOG1P.replacement, "fussy", when=lambda x: 1 / 0)])

    def use_before_definition(node, context):
        return graph.node("exp").output

    monkeypatch.setitem(peephole.RULES, "log", [use_before_definition])
    with pytest.raises(jit.Error, match="'use_before_definition' of the pass 'peephole' left an invalid graph"):
        jit.optimize(jit.parse(text), ["peephole"])
    assert str(graph) == text


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: jit.rule(lambda x: x + 0, lambda x, y: x), "takes"),
        (lambda: jit.rule(lambda x: x, lambda x: x), "must end in an op"),
        (lambda: jit.rule(lambda x, y: -x, lambda x, y: y), "uses 'y'"),
        (lambda: jit.optimize(jit.script(programs.sigmoid), ["peepole"]), "Did you mean 'peephole'"),
        (lambda: jit.optimize(programs.sigmoid), r"jit\.script"),
    ],
)
def test_a_bad_request_says_what_is_wrong(make, words):
    with pytest.raises(jit.Error, match=words):
        make()
