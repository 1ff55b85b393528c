"""A pasted `str(graph)` opens for drawing and diffing. None of this needs torch."""

import subprocess
import sys

import pytest

import jitscope as jit

DUMP = """\
graph(%self : __torch__.___torch_mangle_3.Net,
      %x.1 : Float(2, *, strides=[3, 1], requires_grad=0, device=cpu),
      %n.1 : int):
  %9 : str = prim::Constant[value="a, \\"b\\" = c::d(]"]() # net.py:9:8
  %8 : bool = prim::Constant[value=1]() # net.py:7:8
  %7 : NoneType = prim::Constant()
  %6 : int[] = prim::Constant[value=[1, -1]]()
  %5 : Double(requires_grad=0, device=cpu) = prim::Constant[value={0.5}]()
  %block : __torch__.torch.nn.modules.linear.Linear = prim::GetAttr[name="block"](%self)
  %weight : Tensor = prim::GetAttr[name="weight"](%block)
  %f.1 : Future[Tensor] = prim::fork_0(%block, %x.1) # net.py:5:12
  %h.1 : Float(2, 4, device=cpu) = aten::linear(%x.1, %weight, %7), scope: __module.a/__module.a.0 # net.py:6:12
  %h : Tensor = prim::Loop(%n.1, %8, %h.1) # net.py:7:8
    block0(%i : int, %h.9 : Tensor):
      %12 : bool = aten::gt(%i, %n.1)
      %h.7 : Tensor = prim::If(%12) # net.py:8:12
        block0():
           = prim::Print(%9)
          %h.3 : Tensor = aten::relu(%h.9)
          -> (%h.3)
        block1():
          %h.5 : Tensor = aten::mul(%h.9, %5)
          -> (%h.5)
      -> (%8, %h.7)
  %20 : Tensor = aten::wait(%f.1)
  %21 : Tensor = aten::view(%20, %6)
  %22 : (Tensor, Tensor) = prim::TupleConstruct(%h, %21)
  return (%22)
with prim::fork_0 = graph(%block : __torch__.torch.nn.modules.linear.Linear,
      %x.1 : Tensor):
  %2 : Tensor = prim::CallMethod[name="forward"](%block, %x.1) # net.py:5:12
  return (%2)
"""


def test_nodes_names_types_scopes_and_sources():
    graph = jit.load(DUMP)
    assert (graph.name, graph.meta) == ("Net", {"format": "torchscript-text"})
    assert list(map(repr, graph.inputs)) == ["%x.1: f32[2,?]", "%n.1: int"]
    assert [node.op for node in graph.nodes() if node.op != "constant"] == [
        *("fork", "prim::CallMethod", "aten::linear", "range", "loop", "aten::gt", "if", "print", "aten::relu"),
        *("aten::mul", "wait", "aten::view", "tuple"),
    ]
    assert [graph.node(name).output.constant for name in "98765"] == ['a, "b" = c::d(]', True, None, (1, -1), 0.5]
    linear = graph.node("h.1")
    assert (linear.scope, str(linear.source), str(linear.output.type)) == ("a/0", "net.py, line 6", "f32[2,4]")
    assert [value.name for value in linear.inputs] == ["x.1", "block.weight", "7"]
    assert graph.node("h.3").parent.name == "h.7"


def prefixed(prefix):
    return "".join(prefix + line for line in DUMP.splitlines(keepends=True))


@pytest.mark.parametrize(
    "content",
    [
        DUMP.encode("utf-8-sig"),
        DUMP.replace("\n", "\r\n").encode("utf-16"),
        DUMP.encode("utf-16-le"),
        f"loading...\nINFO:root:model is {DUMP}done -> (ok)\nreturn (%x)".encode(),
        prefixed("[DUMP dead_code_elimination.cpp:470] ").encode(),
        prefixed("2026-01-02T03:04:05Z \x1b[32m[rank0]:\x1b[0m").encode(),
        DUMP.replace("  %20 :", "WARNING slow disk (50% full)\n\n  %20 :").encode(),
        DUMP.replace("  ", "\xa0 ").encode(),
        "\n".join(line.strip() for line in DUMP.splitlines()).encode(),
    ],
    ids=["bom", "utf-16", "no bom", "log", "torch's log", "stamps", "interleaved", "from a page", "no indentation"],
)
def test_reads_like_clean_text(content, tmp_path):
    (tmp_path / "graph.LOG").write_bytes(content)
    assert str(jit.load(tmp_path / "graph.LOG")) == str(jit.load(DUMP))


def test_first_of_several_graphs():
    with pytest.warns(UserWarning, match="more than one graph"):
        assert "aten::relu" in str(jit.load(f"Before:\n{DUMP}After:\n{DUMP.replace('relu', 'tanh')}"))


@pytest.mark.slow
def test_opens_draws_and_diffs_without_torch():
    program = """
import sys; sys.modules["torch"] = None
import jitscope as jit
text = sys.stdin.read()
before, after = jit.load(text), jit.load(text.replace("aten::relu", "aten::digamma"))
assert "linear" in jit.to_graphviz(jit.optimize(after)).source
print([(change.before[0].op, change.after[0].op) for change in jit.diff(before, after).changes])
"""
    done = subprocess.run([sys.executable, "-c", program], input=DUMP, capture_output=True, text=True, check=True)
    assert done.stdout == "[('aten::relu', 'aten::digamma')]\n"


def test_importing_jitscope_and_its_ops_leaves_torch_alone():
    program = "import sys, jitscope as jit; assert 'aten::add' in jit.decompositions(); print('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "False\n"


def test_it_does_not_run_by_guessing_at_arguments():
    graph = jit.load(
        "graph(%x : Tensor):\n %0 : int = prim::Constant[value=0]()\n %y : Tensor = aten::max(%x, %0)\n return (%y)"
    )
    with pytest.raises(jit.Error, match="nothing here can run aten::max"):
        jit.SimpleExecutor(jit.optimize(graph))(jit.nn.relu([1.0]))


def test_every_cut_is_refused():
    for size in range(10, len(DUMP) - 2, 7):
        with pytest.raises(jit.Error):
            jit.load(DUMP[:size].encode())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (DUMP.replace("aten::relu(%h.9)", "aten::relu(%gone)"), "line 19 reads %gone"),
        (DUMP.replace("          -> (%h.3)\n", ""), "ends a block that is not the open one"),
        (DUMP.replace("-> (%h.3)", "-> ()"), "malformed node"),
        (DUMP.partition("with ")[0], "lacks the `with prim::fork` part"),
        ("graph():\n    %x : [num_users=1] = placeholder[target=x]\n    return x", "text of an fx graph"),
        ("graph(%c : bool):\n" + " = prim::If(%c)\nblock0():\n" * 100, "nested more than 64 deep"),
    ],
)
def test_faults_are_named(text, message):
    with pytest.raises(jit.Error, match=message):
        jit.load(text)
