"""Where torch raises and NumPy would give a result, a graph raises too."""

import io

import numpy as np
import pytest

import jitscope as jit
from support.on_devices import device  # noqa: F401
from support.torch_models import torch

F = torch.nn.functional
pytestmark = pytest.mark.filterwarnings("ignore")
torch.manual_seed(0)
X, V, IMAGE, IDS = torch.randn(3, 3), torch.rand(3) + 1, torch.randn(2, 3, 4, 4), torch.tensor([2, 1, 2])


class Recurrent(torch.nn.LSTM):
    def forward(self, x):
        return super().forward(x)[0]


def double(x):
    return x.double()


def half(x):
    return x.half()


def negative(x):
    return x - 2


def one_channel(x):
    return x[:, :1]


CASES = {  # a function, its arguments, and how its first one is spoilt
    "embedding": (F.embedding, (IDS, X), negative),
    "embedding by bytes": (F.embedding, (IDS, X), torch.Tensor.byte),
    "gather": (lambda i, x: x.gather(0, i), (IDS, V), negative),
    "index_select": (lambda i, x: x.index_select(1, i), (IDS, X), negative),
    "scatter": (lambda i, x: x.scatter(0, i, 5.0), (IDS, V), negative),
    "cross_entropy": (lambda i, x: F.cross_entropy(x, i), (IDS, X), negative),
    "matmul": (torch.matmul, (X, X), double),
    "linear": (torch.nn.Linear(3, 2), (X,), double),
    "linear of halves": (torch.nn.Linear(3, 2), (X,), half),
    "a bias": (lambda b, x: F.linear(x, x, b), (V, X), double),
    "baddbmm": (torch.baddbmm, (X[None], X[None], X[None]), double),
    "conv": (torch.nn.Conv2d(3, 2, 1), (IMAGE,), double),
    "conv_transpose": (torch.nn.ConvTranspose2d(3, 2, 1), (IMAGE,), half),
    "attention": (F.scaled_dot_product_attention, (IMAGE, IMAGE, IMAGE), double),
    "a mask": (lambda m, x: F.scaled_dot_product_attention(x, x, x, m), (X, X[None]), double),
    "layer_norm": (torch.nn.LayerNorm(3), (X,), double),
    "layer_norm's width": (torch.nn.LayerNorm(3), (X,), one_channel),
    "group_norm": (torch.nn.GroupNorm(1, 3), (IMAGE,), double),
    "batch_norm": (torch.nn.BatchNorm2d(3).eval(), (IMAGE,), double),
    "batch_norm's channels": (torch.nn.BatchNorm2d(3).eval(), (IMAGE,), one_channel),
    "instance_norm": (torch.nn.InstanceNorm2d(3, affine=True), (IMAGE,), double),
    "prelu": (torch.nn.PReLU(3), (X,), double),
    "prelu's channels": (torch.nn.PReLU(3), (X,), one_channel),
    "lstm": (Recurrent(3, 2), (X[None],), double),
    "gru_cell": (torch.nn.GRUCell(3, 2), (X,), double),
    "index_put": (lambda v, x, i: x.index_put((i,), v), (V[:2], V, IDS[:2]), double),
    "floor_divide": (lambda b, a: a // b, (IDS, IDS), negative),
    "remainder": (lambda b, a: a % b, (IDS, IDS), negative),
    "div": (lambda b, a: torch.div(a, b, rounding_mode="trunc"), (IDS, IDS), negative),
    "a mirrored border": (lambda x: F.pad(x, (2, 2), "reflect"), (X,), lambda x: x[:, :2]),
}


def untyped_graph(function, args):
    """A saved trace records no types, so only the ops themselves can refuse."""
    saved = io.BytesIO()
    torch.jit.save(torch.jit.trace(function, args, check_trace=False), saved)
    return jit.load(torch.jit.load(io.BytesIO(saved.getvalue())))


def arrays(tensors):
    return [each.numpy() for each in tensors]


@pytest.mark.parametrize("case", CASES)
def test_a_graph_refuses_what_torch_refuses(case):
    function, args, spoil = CASES[case]
    args = tuple(each.clone() for each in args)
    bad, graph = (spoil(args[0]), *args[1:]), untyped_graph(function, args)
    with pytest.raises((RuntimeError, IndexError, ValueError)):
        function(*bad)
    for run in (jit.SimpleExecutor(graph), jit.StaticExecutor(jit.optimize(graph))):
        for _ in range(2):
            np.testing.assert_allclose(run(*arrays(args)), function(*args).detach().numpy(), 1e-4, 1e-5, strict=True)
        with pytest.raises(jit.ExecutionError):
            run(*arrays(bad))


def test_what_torch_allows_still_runs():
    norm, mask = torch.nn.LayerNorm(3), torch.tensor([1, 0, 1], dtype=torch.uint8)
    got = jit.SimpleExecutor(untyped_graph(norm, (X,)))(X.half().numpy())
    np.testing.assert_allclose(got, norm(X.half()).detach().numpy(), 1e-2, 1e-2, strict=True)
    pick = jit.SimpleExecutor(untyped_graph(lambda x, i: x[i], (X, IDS)))
    for index in (negative(IDS), mask):
        np.testing.assert_array_equal(pick(X.numpy(), index.numpy()), X[index].numpy())


def test_a_negative_token_fails_an_exported_model_on_a_device_too(device):  # noqa: F811
    model = torch.nn.Sequential(torch.nn.Embedding(5, 4), torch.nn.LayerNorm(4), torch.nn.Linear(4, 4), torch.nn.Tanh())
    ids = torch.arange(40).reshape(2, 20) % 5
    graph = jit.load(model, (ids,))
    for run in (jit.StaticExecutor(graph), jit.StaticExecutor(graph, device)):
        for _ in range(4):
            np.testing.assert_allclose(jit.to(run(ids.numpy().copy()), "cpu"), model(ids).detach().numpy(), atol=1e-5)
        with pytest.raises(IndexError, match=r"(?s)embedding.*index -1 is out of range"):
            run(ids.numpy() - 1)


def test_a_check_of_sizes_does_not_cut_a_compiled_kernel():
    pytest.importorskip("llvmlite")

    class Picking(torch.nn.LayerNorm):
        def forward(self, x):
            return super().forward(x[x[:, 0] > -9] * 2) + 1

    static = jit.StaticExecutor(jit.load(Picking(3), (X,)), compile=True)
    for _ in range(2):
        np.testing.assert_allclose(static(X.numpy()), Picking(3)(X).detach().numpy(), atol=1e-5)
    assert any(len(kernel.nodes) == 3 for kernel in static.memory_plan.kernels)
