"""Small objects of every kind that has a view, for the tests of exported files and of findings."""

import numpy as np

import jitscope as jit
from jitscope.ir.literals import quote
from jitscope.outside.compilers.compilation import Break, Compilation

HOSTILE = ["</script><script>window.hacked=1</script>", "<b>bold</b>", '"it\'s"', "back\\slash", "line\u2028break"]

BEFORE = """graph head(%x: f32[4,8], %w: f32[8,8], %b: f32[8]) {
  %m = onnx::MatMul(%x, %w)
  %h = onnx::Add(%m, %b)
  %r = onnx::Relu(%h)
  %e = constant[value=scalar(f32, 1e-9)]()
  %s = add(%r, %e)
  %l = log(%s)
  %t = sum[axis=0](%l)
  return %t
}"""
AFTER = """graph head(%x: f32[4,8], %w: f32[8,8], %b: f32[8]) {
  %g = onnx::Gemm(%x, %w, %b)
  %r = onnx::Relu(%g)
  %l = log(%r)
  %t = sum[axis=0](%l)
  return %t
}"""


def tower(x, w):
    return np.tanh(x @ w)


@jit.script
def towers(x, w):
    left = jit.fork(tower, x, w)
    right = jit.fork(tower, -x, w)
    return np.exp(jit.wait(left) * jit.wait(right)) + 1


@jit.script
def messy(x):
    y = np.exp(x.T.T) + np.exp(x)
    return y * 0 + np.sqrt(x - 0.5)


def fill(x):
    x[0] = 1


@jit.script
def racy(x):
    future = jit.fork(fill, x)
    total = x.sum()
    jit.wait(future)
    return total


INPUTS = (np.linspace(-1, 1, 24).reshape(4, 6), np.linspace(0, 1, 36).reshape(6, 6))


def diff():
    return jit.diff(jit.parse(BEFORE), jit.parse(AFTER.replace("axis=0", "axis=1")))


def comparison():
    return jit.compare(jit.parse(BEFORE), jit.parse(AFTER))


def wrong_rewrite():
    wrong = jit.rule(lambda x: x * 0, lambda x: np.ones_like(x), name="times_zero")
    return jit.check_rewrites(jit.optimize(messy, ["peephole", "cse", wrong, "dce"]), (np.ones(3),))


def first_nan():
    return jit.first_nonfinite(messy, (np.linspace(0, 1, 12),))


def race():
    return jit.check_schedules(racy, (np.zeros(2),))


def memory_plan():
    executor = jit.StaticExecutor(towers)
    executor(*INPUTS)
    return executor.memory_plan


def hostile(op="tanh"):
    """A chain in which the graph, the values, the nodes and a scope have the `HOSTILE` names."""
    names = [quote(name) for name in ("x", *HOSTILE)]
    lines = [f"%{names[at + 1]} = {op}(%{names[at]}) in {names[2]}" for at in range(len(HOSTILE) - 1)]
    return jit.parse(
        f"graph {names[1]}(%x: f32[3]) {{ {' '.join(lines)} %{names[-1]} = exp(%{names[-2]}) return %{names[-1]} }}"
    )


def chain(length):
    """Ops in a row, in an order that does not repeat soon."""
    ops = (("tanh", "negative", "sin", "cos")[int(at**1.5) % 4] for at in range(length))
    lines = (f"%v{at + 1} = {op}(%v{at})" for at, op in enumerate(ops))
    return jit.parse(f"graph deep(%v0: f32[4]) {{ {' '.join(lines)} return %v{length} }}")


def compilation():
    """Two graphs with a break between them. A wrong rule has changed the second."""
    wrong = jit.rule(lambda x: x * 2, lambda x: x + 2, name="wrong")
    good = jit.optimize(jit.trace(lambda x: np.sin(x) + np.sin(x), (np.ones(3),)))
    bad = jit.optimize(jit.trace(lambda x: np.sin(x) * 2, (np.ones(5),)), [wrong])
    return Compilation("model", [good, Break("Unsupported: it prints", None), bad])


def layers_compared():
    """Six layers of two modules. In the second graph, the result of layers.2.mlp is half as large again."""

    def build(factors):
        lines, x = ['graph "net"(%x: f64[2,6,8]) {'], "x"
        for at, factor in enumerate(factors):
            for module, ops in {"norm": ["tanh", "sin"], "mlp": ["exp", "cos", "arctan", "square", "sinh"]}.items():
                for op in ops:
                    lines.append(f"%layers/{at}/{module}/{op} = {op}(%{x})")
                    x = f"layers/{at}/{module}/{op}"
            lines.append(f"%layers/{at}/mlp/k = constant[value={factor}]()")
            lines.append(f"%layers/{at}/mlp/y = multiply(%{x}, %layers/{at}/mlp/k)")
            x = f"layers/{at}/mlp/y"
        graph = jit.parse("\n".join([*lines, f"return %{x} }}"]))
        for node in graph.body:
            node.scope = node.name.rpartition("/")[0]
        return graph

    x = np.random.default_rng(0).normal(size=(2, 6, 8))
    return jit.compare(build([2.0] * 6), build([2.0, 2.0, 3.0, 2.0, 2.0, 2.0]), (x,), edge_values=False)
