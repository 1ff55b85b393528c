"""The peephole rules for `aten::` nodes. The graphs are text, so none of this needs torch."""

import numpy as np
import pytest

import jitscope as jit
from support.asserts import assert_same, observe

X = np.arange(24, dtype=np.float32).reshape(2, 3, 4) - 5


@pytest.mark.parametrize(
    ("body", "left"),
    [
        ("%a = aten::detach(%x) %y = aten::alias(%a)", []),
        ("%n = aten::neg(%x) %a = aten::clone(%n) %y = aten::contiguous(%a)", ["neg"]),
        ("%y = aten::dropout[p=0.5, train=False](%x)", []),
        ("%y = aten::dropout[p=0.5, train=True, draw=(0,)](%x)", ["dropout"]),
        ("%a = aten::to[dtype=dtype(f32)](%x) %y = aten::_to_copy(%a)", []),
        ("%y = aten::to[dtype=dtype(f64)](%x)", ["to"]),
        ("%a = aten::view[size=(2, -1, 4)](%x) %b = aten::expand[size=(-1, 3, 4)](%a) %y = aten::slice[dim=1](%b)", []),
        ("%y = aten::slice[dim=1, start=1](%x)", ["slice"]),
        ("%a = aten::transpose[dim0=0, dim1=-1](%x) %y = aten::permute[dims=(2, 1, 0)](%a)", []),
        ("%a = aten::transpose[dim0=0, dim1=1](%x) %y = aten::transpose[dim0=1, dim1=2](%a)", ["permute"]),
        ('%c = constant[value=1]() %y = aten::mul[overload="Tensor"](%x, %c)', []),
        ("%c = constant[value=0]() %y = aten::add(%x, %c)", ["add"]),  # -0.0 + 0 is 0.0
        ('%c = constant[value=1]() %y = aten::div[rounding_mode="floor"](%x, %c)', ["div"]),
        (
            "%n = aten::size[dim=0](%x) %t = prim::NumToTensor(a=%n) %m = aten::Int(%t) %k = aten::numel(%x) "
            "%size = tuple(%m, %k) %y = aten::new_ones(%x, size=%size)",
            ["new_ones"],
        ),
        ("%y, %mean, %rstd = aten::native_layer_norm[normalized_shape=(4,), eps=0.1](%x)", ["layer_norm"]),
        ("%a, %y, %rstd = aten::native_layer_norm[normalized_shape=(4,), eps=0.1](%x)", ["native_layer_norm"]),
        ("%y = aten::clone(%x) %w = aten::neg_(%y)", ["clone", "neg_"]),
        ("%y = aten::_to_copy(%x) %w = aten::neg_(%x)", ["_to_copy", "neg_"]),
    ],
)
def test_rule(body, left):
    graph = jit.parse(f"graph g(%x: f32[2,3,4]) {{ {body} %z = aten::tanh(%y) return %z }}")
    optimized = jit.optimize(graph)
    assert [node.op[6:] for node in optimized.nodes() if node.op != "constant"] == [*left, "tanh"]
    assert_same(*(observe(jit.SimpleExecutor(each, seed=0), (X,)) for each in (optimized, graph)))


def test_a_returned_copy_stays_a_copy():
    graph = jit.optimize(jit.parse("graph g(%x: f32[2,3,4]) { %y = aten::clone(%x) return %y }"))
    assert not np.shares_memory(jit.SimpleExecutor(graph)(X), X)


def test_sizes_that_are_not_fixed_stay():
    graph = jit.parse(
        "graph g(%x: f32[N,3,4]) { %a = aten::size[dim=0](%x) %b = aten::size[dim=-1](%x) return %a, %b }"
    )
    optimized = jit.optimize(graph)
    assert sorted(node.op for node in optimized.nodes()) == ["aten::size", "constant"]
    assert jit.SimpleExecutor(optimized)(X) == (2, 4)
