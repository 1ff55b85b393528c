"""jit.diff on small graphs, each of which shows one thing."""

import numpy as np
import pytest

import jitscope as jit
from jitscope.diffing import contents
from jitscope.ir.builder import Builder, clone
from support.diff_edits import chain, edited_copy, listed, mlp, scramble


def graph(body, inputs="%x, %y"):
    return jit.parse(f"graph f({inputs}) {{ {body} }}")


def brief(diff):
    """Each change as its kind and the names of its nodes."""
    return [(c.kind, [node.name for node in c.before], [node.name for node in c.after]) for c in diff.changes]


def both_ways(a, b):
    """The diff of two graphs, after checking that it lists the same ops when `b` has lost its names."""
    named, nameless = jit.diff(a, b), jit.diff(a, scramble(b, np.random.default_rng(0))[0])
    assert sorted(c.title for c in nameless.changes) == sorted(c.title for c in named.changes)
    return named


CONTROL = """
    %two = constant[value=2]()
    %r = if(%x) { %p = multiply(%y, %two) return %p } { %q = negative(%y) return %q }
    %go = constant[value=True]()
    %s = loop(%x, %go, %r) { |%i, %acc| %n = subtract(%acc, %i) return %go, %n }
    %f = fork[device="sim:0"](%s) { |%v| %t = tanh(%v) return %t }
    %w = wait(%f)
    return %w
"""


@pytest.mark.parametrize("reuse_names", [False, True])
@pytest.mark.parametrize("make", [lambda: mlp(5), lambda: graph(CONTROL), lambda: chain(["tanh"] * 30)])
def test_renaming_and_reordering_change_nothing(make, reuse_names):
    a = make()
    for seed in range(5):
        b, copies = scramble(a, np.random.default_rng(seed), reuse_names)
        diff = jit.diff(a, b)
        assert diff.changes == diff.groups == []
        assert diff.nodes == copies


def test_a_graph_equals_itself_and_its_clone():
    a = graph(CONTROL)
    assert jit.diff(a, a).changes == jit.diff(a, clone(a)).changes == []
    assert jit.diff(graph("return", ""), graph("return", "")).summary.startswith("The graphs are the same")


def test_a_changed_op_is_found_and_its_users_are_not_listed():
    text = "%a = add(%x, %y) %b = tanh(%a) %c = exp(%b) return %c"
    diff = both_ways(graph(text), graph(text.replace("add", "subtract")))
    assert brief(diff) == [("replaced", ["a"], ["a"])]
    assert diff.changes[0].title == "add → subtract"


@pytest.mark.parametrize(
    ("old", "new", "detail"),
    [
        ("sum[axis=0](%x)", "sum[axis=1](%x)", "axis: 0 → 1"),
        ("sum(%x)", "sum[keepdims=True](%x)", "keepdims: not set → True"),
        ("sum[initial=0.0](%x)", "sum[initial=-0.0](%x)", "initial: 0.0 → -0.0"),
        ("sum[initial=1](%x)", "sum[initial=1.0](%x)", "initial: 1 → 1.0"),
        ("subtract(%x, %y)", "subtract(%y, %x)", "operand order: (%x, %y) → (%y, %x)"),
        ("subtract(%x, %y)", "subtract(%x, %x)", "operand 1: %y → %x"),
        ("sum(%x)", "sum(%x, axis=%y)", "axis added: %y"),
        ("onnx::Gather(%x, %y)", "onnx::Gather[axis=1](%x, %y)", "axis: 0 → 1"),
    ],
)
def test_a_modified_node_says_what_differs(old, new, detail):
    diff = both_ways(*(graph(f"%a = {call} %b = tanh(%a) return %b") for call in (old, new)))
    assert brief(diff) == [("modified", ["a"], ["a"])]
    assert diff.changes[0].details == (detail,)


def test_spelling_out_an_onnx_default_is_no_change():
    a, b = (graph(f"%a = onnx::Gather{attrs}(%x, %y) return %a") for attrs in ("", "[axis=0]"))
    assert jit.diff(a, b).changes == []


def test_the_least_change_to_a_weight_is_found():
    a, b = mlp(3, 64), mlp(3, 64)
    weight = b.node("w1").attrs["value"].copy()
    weight[17, 5] = np.nextafter(weight[17, 5], np.float32(2))
    b.node("w1").attrs = {"value": weight}
    diff = both_ways(a, b)
    assert brief(diff) == [("modified", ["w1"], ["w1"])]
    assert diff.changes[0].details[0].startswith("1 of 4,096 elements differs, at [17, 5]")


def test_a_changed_weight_inside_a_fusion_is_a_change_of_its_own():
    b = mlp(2, fused=True)
    b.node("b1").attrs = {"value": b.node("b1").attrs["value"] + 1}
    assert ("modified", ["b1"], ["b1"]) in brief(jit.diff(mlp(2), b))


def test_weights_are_equal_by_bits_and_not_by_layout():
    weight = np.arange(400.0).reshape(20, 20)
    weight[3, 3] = np.nan
    a, b = mlp(1), mlp(1)
    a.node("w0").attrs, b.node("w0").attrs = {"value": weight}, {"value": np.asfortranarray(weight)}
    assert jit.diff(a, b).changes == []


def test_shared_weights_are_not_read(monkeypatch):
    read = []
    monkeypatch.setattr(contents, "digest", read.append)
    monkeypatch.setattr(contents, "bits", read.append)
    a = mlp(4, 128)
    assert jit.diff(a, scramble(a, np.random.default_rng(0))[0]).changes == []
    assert read == []


def test_one_user_of_a_shared_constant_gets_another():
    text = "%c = constant[value=1.0]() {} %a = add(%x, %c) %b = multiply(%a, {}) return %b"
    diff = both_ways(graph(text.format("", "%c")), graph(text.format("%d = constant[value=2.0]()", "%d")))
    assert brief(diff) == [("modified", ["b"], ["d", "b"])]
    assert diff.changes[0].details == ("operand 1: 1.0 → 2.0",)


def test_fusions_are_regions_and_like_ones_are_grouped():
    a, b = mlp(15), mlp(15, fused=True)
    diff = both_ways(a, b)
    (group,) = diff.groups
    assert (group.kind, group.title, len(group.changes)) == ("fused", "MatMul, Add → Gemm", 15)
    assert diff.summary == "15 changes: fused MatMul, Add → Gemm; 75 → 60 nodes."
    assert diff.values[a.node("h3").output] is b.node("h3").output
    assert diff.change_of(a.node("h3")) is diff.change_of(b.node("h3")) is diff.changes[3]
    assert diff.change_of(a.node("w3")) is None
    assert diff.op_counts["onnx::Gemm"] == (0, 15)
    assert diff.parameter_bytes == (15 * 17 * 16 * 4,) * 2
    assert [group.kind for group in jit.diff(b, a).groups] == ["decomposed"]


def test_what_two_fusions_share_does_not_join_them():
    a = graph("%m = exp(%y) %p = add(%x, %m) %a = tanh(%p) %q = add(%a, %m) %b = tanh(%q) return %b")
    b = graph("%a = my::Fused(%x, %y) %b = my::Fused(%a, %y) return %b")
    assert brief(jit.diff(a, b)) == [("removed", ["m"], []), ("fused", ["p", "a"], ["a"]), ("fused", ["q", "b"], ["b"])]


def test_a_node_that_absorbs_its_neighbour_is_a_fusion():
    a = graph("%a = onnx::Conv(%x, %y) %b = onnx::Add(%a, %y) %c = onnx::Relu(%b) return %c")
    b = graph("%b = onnx::Conv(%x, %y, %y) %c = onnx::Relu(%b) return %c")
    assert brief(both_ways(a, b)) == [("fused", ["a", "b"], ["b"])]


def test_a_removed_identity_may_hand_its_name_on():
    diff = both_ways(graph("%a = exp(%x) %b = onnx::Identity(%a) return %b"), graph("%b = exp(%x) return %b"))
    assert brief(diff) == [("removed", ["b"], [])]


def test_made_up_names_that_shift_do_not_mislead():
    a, b = chain(["sin", "tanh", "cos", "tanh", "exp"]), chain(["tanh", "sin", "tanh", "cos", "tanh", "exp"])
    assert brief(jit.diff(a, b)) == [("added", [], ["tanh"])]


def test_unchanged_nodes_between_two_changes_are_not_listed():
    diff = both_ways(chain(["sin", *["tanh"] * 12, "sin"]), chain(["cos", *["tanh"] * 12, "exp"]))
    assert [change.title for change in diff.changes] == ["sin → cos", "sin → exp"]


def test_a_duplicate_is_named_as_one():
    a = graph("%a = exp(%x) %b = exp(%x) %c = add(%a, %b) return %c")
    diff = both_ways(a, graph("%a = exp(%x) %c = add(%a, %a) return %c"))
    assert brief(diff) == [("removed", ["b"], [])]
    assert diff.changes[0].title == "duplicate exp"


def test_folding_and_pooling_are_quiet():
    a = graph(
        "%p = constant[value=2]() %q = constant[value=3]() %k = add(%p, %q) %a = multiply(%x, %k)"
        "%u = constant[value=7]() %v = constant[value=7]() %b = add(%a, %u) %c = subtract(%b, %v) return %c"
    )
    b = graph(
        "%k = constant[value=5]() %a = multiply(%x, %k)"
        "%u = constant[value=7]() %b = add(%a, %u) %c = subtract(%b, %u) return %c"
    )
    diff = both_ways(a, b)
    assert [(group.title, group.quiet) for group in diff.groups] == [
        ("folded constants", True),
        ("pooled constants", True),
    ]
    assert diff.summary == "Only folded and pooled constants; 8 → 5 nodes."
    assert "%k" not in diff.text() and "+ %k = constant[value=5]()" in diff.text(quiet=True)


def test_a_computation_that_became_a_constant_is_not_quiet():
    a = graph("%a = subtract(%x, %x) %b = add(%a, %y) return %b")
    diff = both_ways(a, graph("%a = constant[value=0]() %b = add(%a, %y) return %b"))
    assert [(change.title, change.quiet) for change in diff.changes] == [("subtract → constant", False)]


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("negative", "exp", ("replaced", ["q"], ["q"])),
        ("subtract(%acc, %i)", "subtract(%i, %acc)", ("modified", ["n"], ["n"])),
        ("tanh(%v) return %t", "tanh(%v) %e = exp(%t) return %e", ("added", [], ["e"])),
        ("return %go, %n", "return %go, %acc", ("modified", ["s"], ["s"])),
        ("sim:0", "sim:1", ("modified", ["f"], ["f"])),
    ],
)
def test_blocks_are_compared(old, new, expected):
    assert brief(both_ways(graph(CONTROL), graph(CONTROL.replace(old, new)))) == [expected]


def test_swapped_branches_are_found():
    text = "%r = if(%x) {{ {} }} {{ {} }} return %r"
    one, other = "%p = exp(%y) return %p", "%q = negative(%y) return %q"
    diff = jit.diff(graph(text.format(one, other)), graph(text.format(other, one)))
    assert {node.name for node in listed(diff)} >= {"p", "q"}


def test_a_removed_node_takes_its_blocks_along():
    a = graph("%f = fork(%x) { |%v| %t = tanh(%v) return %t } %w = wait(%f) return %w")
    assert brief(jit.diff(a, graph("return %x"))) == [("removed", ["f", "t", "w"], [])]


def test_callees_are_compared():
    text = """
        graph f(%x) { %a = call[callee=@g](%x) %b = call[callee=@k](%a) return %b }
        graph g(%x) { %c = call[callee=@h](%x) return %c }
        graph h(%x) { %d = tanh(%x) return %d }
        graph k(%x) { %e = exp(%x) return %e }
    """
    assert jit.diff(jit.parse(text), jit.parse(text.replace("@g", "@other").replace(" g(", " other("))).changes == []
    diff = jit.diff(jit.parse(text), jit.parse(text.replace("tanh", "sin")))
    assert brief(diff) == [("modified", ["a"], ["a"]), ("modified", ["c"], ["c"]), ("replaced", ["d"], ["d"])]
    assert [change.callee and change.callee[0].name for change in diff.changes] == [None, "g", "h"]


@pytest.mark.parametrize(
    ("inputs", "results", "detail"),
    [
        ("%x: f32[n], %y", "%b, %a", "output order: (%a, %b) → (%b, %a)"),
        ("%x: f32[n], %y", "%a", "output 1 removed: %b"),
        ("%x: f32[n], %y", "%a, %x", "output 1: %b → %x"),
        ("%x: f64[n], %y", "%a, %b", "input %x: f32[n] → f64[n]"),
        ("%x: f32[n], %y, %z", "%a, %b", "input added: %z"),
        ("%y, %x: f32[n]", "%a, %b", "input order: (%x, %y) → (%y, %x)"),
        ("%x: f32[n], %y = 2", "%a, %b", "input %y: required → default 2"),
    ],
)
def test_changed_inputs_and_outputs_are_seen(inputs, results, detail):
    body = "%a = exp(%x) %b = tanh(%y) return "
    (change,) = jit.diff(graph(body + "%a, %b", "%x: f32[n], %y"), graph(body + results, inputs)).changes
    assert (change.kind, change.before, change.after, change.details) == ("modified", [], [], (detail,))


def test_order_counts_across_a_write():
    read, write = "%a = exp(%x)", "%w = add(%x, %y, out=%x)"
    diff = jit.diff(graph(f"{read} {write} return %a"), graph(f"{write} {read} return %a"))
    assert brief(diff) == [("modified", ["w"], ["w"])]
    assert diff.changes[0].details == ("now runs before a",)


def test_order_counts_between_prints():
    diff = jit.diff(graph("print(%x) as p print(%y) as q return"), graph("print(%y) as q print(%x) as p return"))
    assert brief(diff) == [("modified", ["q"], ["q"])]


def test_text_and_repr():
    diff = jit.diff(graph("%a = sum[axis=0](%x) return %a"), graph("%a = sum[axis=1](%x) return %a"))
    assert repr(diff) == "<Diff f → f: 1 change: modified sum: axis; 1 node>"
    assert str(diff).splitlines()[2:] == [
        "modified: sum: axis",
        "@ a",
        "- %a = sum[axis=0](%x)",
        "+ %a = sum[axis=1](%x)",
        "  axis: 0 → 1",
    ]


def test_whatever_load_takes_is_taken(tmp_path):
    mlp(1).save(tmp_path / "mlp.jitscope")
    assert not jit.diff(tmp_path / "mlp.jitscope", mlp(1)).changes
    for wrong, words in [("absent.onnx", "no file"), (3, r"jit\.load takes"), (lambda x: x, r"jit\.script")]:
        with pytest.raises(jit.Error, match=words):
            jit.diff(wrong, mlp(1))


def test_a_long_chain_needs_no_recursion():
    ops = ["tanh"] * 10_000
    diff = jit.diff(chain(ops), scramble(chain([*ops[:6000], "exp", *ops[6000:]]), np.random.default_rng(0))[0])
    assert [(change.kind, change.title) for change in diff.changes] == [("added", "exp")]


def test_every_node_is_either_paired_or_in_one_change():
    a = mlp(4)
    for seed in range(40):
        b, _ = edited_copy(a, seed)
        diff = jit.diff(a, b)
        nodes = [node for change in diff.changes for node in change.before + change.after]
        assert len(nodes) == len(set(nodes)) > 0
        assert {*nodes, *diff.nodes, *diff.nodes.values()} == {*a.nodes(), *b.nodes()}


def tangle(seed):
    """A random graph of few ops and constants, so that it is full of duplicates, symmetry and dead code."""
    rng = np.random.default_rng(seed)
    result = jit.Graph("tangle")
    build = Builder(result)
    values = [build.add_input("x"), build.add_input("y")]
    for _ in range(rng.integers(3, 40)):
        if rng.random() < 0.2:
            values.append(build.constant(np.float32(rng.integers(2))))
        op, arity = [("onnx::Relu", 1), ("onnx::Add", 2)][rng.integers(2)]
        values.append(build.op(op, *(values[rng.integers(len(values))] for _ in range(arity))))
    result.body.end.set_inputs(values[-2:])
    return result


def test_symmetric_graphs_in_disguise_are_unchanged():
    for seed in range(400):
        a = tangle(seed)
        assert jit.diff(a, scramble(a, np.random.default_rng(seed), seed % 2)[0]).changes == [], seed


def test_what_is_not_listed_reads_what_it_read_or_something_listed():
    for seed in range(400):
        a = tangle(seed)
        b = edited_copy(a, seed, 2)[0] if seed % 2 else tangle(seed + 1)
        diff = jit.diff(a, b)
        for old, new in diff.nodes.items():
            if diff.change_of(old) is None:
                assert (old.op, old.attrs) == (new.op, new.attrs)
                for mine, theirs in zip(old.inputs, new.inputs, strict=True):
                    equal = mine.is_constant and theirs.is_constant and mine.constant == theirs.constant
                    explained = diff.change_of(mine.node) or diff.change_of(theirs.node)
                    assert diff.values.get(mine) is theirs or equal or explained, seed


def folded(computation, result):
    """A graph that multiplies by a computed weight, and one that has `result` as a constant in its place."""
    a = graph(f"%w = constant[value=0]() %k = {computation} %a = multiply(%x, %k) return %a")
    b = graph("%k = constant[value=0]() %a = multiply(%x, %k) return %a")
    a.node("w").attrs, b.node("k").attrs = {"value": WEIGHT}, {"value": result}
    return a, b


def nudged(array, steps=1):
    array = array.copy(order="C")
    array.view(np.int32)[1, 2] += steps
    return array


WEIGHT = np.random.default_rng(0).uniform(1, 2, (6, 6)).astype(np.float32)


@pytest.mark.parametrize(
    ("computation", "result", "quiet"),
    [
        ("transpose(%w)", WEIGHT.T, True),
        ("transpose(%w)", WEIGHT, False),
        ("transpose(%w)", nudged(WEIGHT.T), False),
        ("exp(%w)", nudged(np.exp(WEIGHT)), True),
        ("exp(%w)", nudged(np.exp(WEIGHT), 200), False),
    ],
)
def test_a_folded_constant_is_quiet_only_if_it_is_right(computation, result, quiet):
    (change,) = both_ways(*folded(computation, result)).changes
    assert (change.quiet, change.title) == (quiet, "folded constants" if quiet else "folded constant: value")
    assert quiet or "of 36 elements differ" in change.details[0]


@pytest.mark.parametrize(("sizes", "quiet"), [("3", True), ("4", False), ("n", True)])
def test_a_folded_shape_is_checked_where_the_type_fixes_it(sizes, quiet):
    inputs = f"%x: f32[{sizes}]"
    a = graph("%k = len(%x) %a = divide(%x, %k) return %a", inputs)
    (change,) = jit.diff(a, graph("%k = constant[value=3]() %a = divide(%x, %k) return %a", inputs)).changes
    assert change.quiet is quiet


def test_a_changed_weight_inside_a_fusion_is_named_with_no_names_to_go_by():
    b = mlp(2, fused=True)
    b.node("w1").attrs = {"value": nudged(b.node("w1").attrs["value"])}
    diff = jit.diff(mlp(2), scramble(b, np.random.default_rng(0))[0])
    assert [change.title for change in diff.changes] == ["MatMul, Add → Gemm", "MatMul, Add → Gemm: weight"]
    assert diff.changes[1].details[0].startswith("%w1: 1 of 256 elements differs, at [1, 2]")
