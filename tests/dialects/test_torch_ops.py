"""Each op that jitscope runs itself, against torch: values, dtypes, shapes, what is shared and what is written."""

import inspect
import itertools

import numpy as np
import pytest

import jitscope as jit
from jitscope.dialects.aten import dtypes, schemas
from jitscope.importers.support import op_support
from jitscope.ir.types import Tensor
from jitscope.ops.record import Alias, Effect, all_ops
from support.torch_models import torch

from jitscope.dialects.aten.tensors import to_numpy  # isort: skip (it imports torch)
from jitscope.backends.native import machine
from support.on_devices import delays, device  # noqa: F401

F, A = torch.nn.functional, torch.ops.aten
OURS = {op.name: op for op in all_ops() if op.name.startswith(("aten::", "prim::")) and op.decomposition is not None}
pytestmark = pytest.mark.filterwarnings("ignore")


def tensors():
    """x is float32, h bfloat16, i and j int32, k int64 indices, m bool, s a float64 of no axes, and p images."""
    torch.manual_seed(0)
    x, i = torch.randn(3, 4), torch.tensor([[8, -8, 7, -7]] * 3, dtype=torch.int32)
    j = torch.tensor([-3, 3, -2, 2], dtype=torch.int32)
    k, s = torch.tensor([[2, 0], [1, 2]]), torch.tensor(1.5, dtype=torch.float64)
    return {"x": x, "h": x.bfloat16(), "i": i, "j": j, "k": k, "m": x > 0, "s": s, "p": torch.randn(2, 4, 5, 6)}


def _is_input(result, given):
    """An executor gives a copy for an output that is an input as it stands."""
    return result.__array_interface__ == given.__array_interface__


def check(function, device=None):
    """Trace a function of some of those tensors, and compare. Gives the ops that the graph holds."""
    given = [tensors()[name] for name in inspect.signature(function).parameters]
    arrays = [np.array(to_numpy(each)) for each in given]

    def results(*args):
        found = function(*args)
        return (*(found if isinstance(found, tuple | list) else [found]), args[0])

    traced = torch.jit.trace(results, tuple(each.clone() for each in given), check_trace=False)
    want = to_numpy(traced(*given))
    for graph in (jit.load(traced), jit.optimize(jit.load(traced, arrays))):
        assert not op_support(graph).delegated and not op_support(graph).opaque
        args = [each.copy() for each in arrays]
        if device is not None:
            got = jit.to(jit.SimpleExecutor(graph, device)(*args), "cpu")
            for a, b in zip(got, want, strict=True):
                tolerance = 2e-2 if a.dtype in dtypes.HALVES else 1e-4
                assert (a.dtype, a.shape) == (b.dtype, b.shape)
                np.testing.assert_allclose(a.astype(float), b.astype(float), tolerance, tolerance)
            continue
        with np.errstate(all="ignore"):
            got = jit.SimpleExecutor(graph)(*args)
            static = jit.StaticExecutor(graph, compile=machine.is_installed())
            compiled = [static(*(each.copy() for each in arrays)) for _ in range(2)][1]
        for a, b in zip(compiled, got, strict=True):
            np.testing.assert_allclose(a.astype(float), b.astype(float), 1e-5, 1e-5, strict=True)
        for a, b, value in zip(got, want, graph.outputs, strict=True):
            assert (type(a), a.dtype, a.shape) == (np.ndarray, b.dtype, b.shape)
            tolerance = 2e-2 if a.dtype in dtypes.HALVES else 1e-5
            np.testing.assert_allclose(a.astype(float), b.astype(float), tolerance, tolerance)
            np.testing.assert_allclose(args[0].astype(float), want[-1].astype(float), 2e-2, 2e-2)
            assert np.may_share_memory(a, args[0]) == np.may_share_memory(b, want[-1]) or _is_input(b, want[-1])
            assert isinstance(value.type, Tensor) and value.dtype in (None, a.dtype)
            assert all(size in (None, real) for size, real in zip(value.shape or a.shape, a.shape, strict=True))


def _arity(name):
    signature = OURS[name].signature
    return (
        {"x": 1, "x, other": 2}.get(signature.partition(";")[0])
        if OURS[name].family in ("elementwise", "nn", "write")
        else None
    )


POINTWISE = [
    name[6:]
    for name in OURS
    if _arity(name) and OURS[name].signature in ("x", "x, other", "x, other; alpha", "x, other; rounding_mode")
]


@pytest.mark.slow
@pytest.mark.parametrize("name", POINTWISE)
def test_pointwise(name):
    """On each mix of dtypes that torch takes."""
    op = getattr(A, name)
    calls = [lambda x: op(x), lambda i: op(i), lambda h: op(h), lambda s: op(s)]
    if _arity(f"aten::{name}") == 2:
        calls = [lambda x, j: op(x, j), lambda i, j: op(i, j.abs() if "shift" in name else j), lambda h, s: op(h, s)]
        calls += [lambda i: op(i, 2.5), lambda m: op(m, 1)]
    taken = 0
    for call in calls:
        try:
            call(*(tensors()[each] for each in inspect.signature(call).parameters))
        except RuntimeError:
            continue
        check(call)
        taken += 1
    assert taken


def conv_weight(p, *shape):
    return p.flatten()[: int(np.prod(shape))].view(shape)


CASES = [
    lambda i, j: (
        i / j,
        i // j,
        i.div(j, rounding_mode="trunc"),
        i % j,
        i.fmod(j),
        (i * 1.0).div(j, rounding_mode="trunc"),
    ),
    lambda x, i: (
        x**2,
        x**3,
        x.abs() ** 0.5,
        i**2,
        2**x,
        i.abs() ** x,
        1 - x,
        torch.add(x, i, alpha=2),
        x.round(decimals=1),
    ),
    lambda x, i, m: (torch.where(m, x, i), torch.where(m, 1, 0.5), i.masked_fill(m, 2), x.masked_fill(m, -torch.inf)),
    lambda x, i: (
        i.clamp(0, 2.5),
        x.clamp(max=i),
        x.clamp_min(0),
        x.clamp_max(0),
        x.lerp(x * 2, 0.3),
        x.addcmul(x, x, value=2),
    ),
    lambda x, m: x.pow_(2).sub_(1, alpha=2).clamp_(-1, 1).masked_fill_(m, 3).div_(2, rounding_mode="floor"),
    lambda x: F.elu(F.leaky_relu(F.hardtanh(x, inplace=True), 0.2, True), inplace=True),
    lambda x: (F.gelu(x), F.gelu(x, approximate="tanh"), F.elu(x, 2), F.softplus(x, 2, 1), F.glu(x), F.prelu(x, x[0])),
    lambda i, m, h: (
        i.sum(),
        m.sum(0),
        h.sum((0, 1), True),
        i.prod(1),
        i.cumsum(1),
        m.cumprod(0),
        i.sum(dtype=torch.float64),
    ),
    lambda x: (
        x.mean(),
        x.mean(1, True),
        x.var(),
        x.var(0, False),
        x.std(1, correction=2),
        x.logsumexp(1),
        x.norm(1, 0),
    ),
    lambda x, j: (x.max(), *x.max(1), *x.min(0, True), x.max(j), x.amax((0, 1)), x.amin(1), x.argmax(), x.argmin(1)),
    lambda m, s: (m.any(), m.all(1), m.any((0, 1), True), m.byte().any(0), s.sum(0), s.softmax(0), s.cumsum(0)),
    lambda i, x: (*i.sort(stable=True, dim=0, descending=True), x.argsort(), *x.topk(2), *x.topk(1, 0, False)),
    lambda x, i, m: (
        x.softmax(0),
        i.softmax(1, torch.float32),
        x.log_softmax(1),
        A._safe_softmax(x.masked_fill(m, -torch.inf), 0),
    ),
    lambda x: (
        x.view(2, -1),
        x.t().reshape(-1),
        x.flatten(),
        x.unflatten(1, (2, -1)),
        x.view_as(x.T),
        x.detach(),
        x.mT,
    ),
    lambda p: (
        p.flatten(1, 2),
        p.permute(0, -1, 1, 2),
        p.transpose(1, -1),
        p.movedim(0, 2),
        p[:1].squeeze(),
        p.squeeze(1),
    ),
    lambda p: (p[:1, :, :1].squeeze((0, 1, 2)), p.unsqueeze(-2), p[..., 1:-1:2], p[0, 1, 2, 3], p.narrow(-1, -3, 2)),
    lambda x: (
        x[:1].expand(2, 5, -1),
        x[0].expand_as(x),
        x.diagonal(1),
        x.diagonal(-1, 1, 0),
        x.contiguous(),
        x.t().contiguous(),
    ),
    lambda x: (*x.split(3, 1), *x.split([1, 2]), *x.chunk(3, -1), *x.unbind(1), *x.split(9)),
    lambda x, i: (
        x.to(i),
        x.type_as(x),
        x.to(torch.float32, copy=True),
        x.bool(),
        x.clone(),
        A._to_copy(x, dtype=torch.half),
    ),
    lambda x, i: (torch.cat([x, i]), torch.cat([torch.tensor([]), x], -2), torch.stack([i, x], -1), x.repeat(2, 1, 2)),
    lambda x, j: (
        x.repeat_interleave(2, 0),
        x.repeat_interleave(j.abs(), 1),
        x.flip(0),
        x.roll(1),
        x.roll((1, 2), (0, 1)),
    ),
    lambda x, m: (
        x.tril(),
        m.triu(1),
        x.diff(),
        x.diff(dim=0, prepend=x[:1], append=x),
        m.nonzero(),
        x.masked_select(m),
    ),
    lambda p: (
        F.pad(p, (1, -2, 0, 1), value=3),
        *(F.pad(p, (2, 1, 0, 1), x) for x in ("reflect", "replicate", "circular")),
    ),
    lambda p: (A.reflection_pad2d(p, (1, 1, 2, 0)), A.replication_pad2d(p, (1, 1, 2, 0)), F.pixel_shuffle(p, 2)),
    lambda p, k, x: (
        p[:, k],
        p[k[1] - 1, :, k[0]],
        p[:, k, k],
        x[x > 0],
        p.index_select(1, k[0]),
        x.gather(1, k),
        F.embedding(k, x),
    ),
    lambda x, k: (x.scatter(1, k, x), x.scatter(0, k, 2.0), x.index_put((k[0],), x[0]), x.select_scatter(x[0], 0, 1)),
    lambda x: (x.slice_scatter(x[:, :2], 1, 1, 3), A.copy(x, x[0]), x[0].fill_(1), x[1].copy_(x[2])),
    lambda i: (
        torch.zeros(2),
        i.new_ones(2),
        torch.full((2,), 1),
        torch.full_like(i, 2.5),
        i.new_full((1,), 3),
        torch.eye(2, 3),
    ),
    lambda i: (
        torch.arange(i.size(0)),
        torch.arange(1, 2, 0.25),
        torch.linspace(0, 1, 4),
        torch.scalar_tensor(2),
        torch.ones_like(i),
    ),
    lambda x, h: (
        x @ x.T,
        x[0] @ x[1],
        h @ h.T,
        F.linear(x, x, x[:, 0]),
        torch.addmm(x[:, 0], x, x.T, beta=2, alpha=3),
    ),
    lambda x, p: (
        torch.outer(x[0], x[1]),
        torch.einsum("ij,bjkl->bil", x, p),
        torch.einsum("ij->ji", x * 1),
        p[0].bmm(p[1].mT),
    ),
    lambda p: (
        F.conv2d(p, conv_weight(p, 6, 2, 2, 3), None, (2, 1), 1, 1, 2),
        F.conv1d(p[0, 0], conv_weight(p, 2, 5, 2), padding="same"),
    ),
    lambda p: F.conv_transpose2d(p, conv_weight(p, 4, 3, 3, 3), p[0, 0, 0], 2, 1, 1, 2),
    lambda p: (
        F.max_pool2d(p, 3, 2, 1, ceil_mode=True),
        *F.max_pool2d(p[0], 2, return_indices=True),
        F.max_pool1d(p[0], 2),
    ),
    lambda p: (F.avg_pool2d(p, 3, 2, 1, True, False), F.avg_pool3d(p, 2), F.adaptive_avg_pool2d(p, (3, 4))),
    lambda p, x: (
        F.layer_norm(p, (5, 6), p[0, 0]),
        F.group_norm(p, 2, x[0], x[1]),
        F.instance_norm(p),
        F.rms_norm(p, (6,)),
    ),
    lambda x, p: (F.batch_norm(p, x[0], x[1].exp()), F.batch_norm(p, x[0], x[1], training=True, momentum=0.3)),
    lambda x, p: F.instance_norm(p, x[0], x[1]),
    lambda p: (*A.native_layer_norm(p, (6,), None, None, 0.1), *A.native_group_norm(p, None, None, 2, 4, 30, 2, 0.1)),
    lambda p: [
        F.interpolate(p, scale_factor=1.7, mode=mode) for mode in ("nearest", "nearest-exact", "bilinear", "bicubic")
    ],
    lambda p: (
        F.interpolate(p, (3, 9), mode="bicubic", align_corners=True),
        F.interpolate(p[0], 4, mode="linear"),
        F.interpolate(p[None], 3),
    ),
    lambda p: (F.scaled_dot_product_attention(p, p[:, :2], p[:, 2:], is_causal=True, enable_gqa=True, scale=0.3),),
    lambda p: [
        F.scaled_dot_product_attention(p, p, p, x) for x in (p[0, 0, :, :5] > 1, p[0, 0, :, :5].sub(1).relu().log())
    ],
    lambda x, k: (F.mse_loss(x, x * 2), F.mse_loss(x, x * 2, reduction="none")),
    lambda x, p: torch.lstm_cell(x, (x[:, :1], x[:, 1:2]), conv_weight(p, 4, 4), conv_weight(p, 4, 1)),
    lambda x, p: (
        torch.gru_cell(x, x[:, :1], x, x[:, :1]),
        torch.rnn_relu_cell(x, x[:, :3], x, x[:, 1:], x[0, 1:], x[1, 1:]),
    ),
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"line {case.__code__.co_firstlineno}")
def test_case(case):
    check(case)


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"line {case.__code__.co_firstlineno}")
def test_case_on_a_device(case, device):
    with delays(0):
        check(case, device)


def test_a_scripted_cat_joins_different_shapes_on_a_device(device):
    def joined(x, y):
        return torch.cat([x, y, x[:1]])

    x, y = torch.randn(3, 9), torch.randn(5, 9)
    got = jit.SimpleExecutor(jit.load(torch.jit.script(joined)), device)(x.numpy(), y.numpy())
    np.testing.assert_array_equal(jit.to(got, "cpu"), joined(x, y))


def test_promotion_equals_torch():
    kinds = ["bool", "uint8", "int8", "int32", "int64", "float16", "bfloat16", "float32", "float64", "complex64"]
    operands = [torch.ones(shape, dtype=getattr(torch, kind)) for kind in kinds for shape in ((), (2,))]
    for a, b in itertools.product(operands, [*operands, True, 1, 1.0]):
        want = str(torch.result_type(a, b)).removeprefix("torch.")
        want = "complex64" if want.endswith("complex32") else want  # NumPy has no pairs of halves
        assert dtypes.result_type(*to_numpy((a, b))).name == want, (a, b)


@pytest.mark.parametrize("name", OURS)
def test_record_agrees_with_torchs_schemas(name):
    """The importer leaves out an argument that equals its default, so the function's default must be torch's."""
    op, overloads = OURS[name], schemas.schemas_of(name)
    assert overloads or name in ("prim::NumToTensor", "prim::ConstantChunk")
    parameters = inspect.signature(op.decomposition).parameters
    for schema in overloads.values():
        if schemas.is_plain(schema) or "Dict" in str(schema) or any(each.is_out for each in schema.arguments):
            continue
        for argument in schema.arguments:
            if argument.has_default_value() and argument.name in parameters and argument.name != "dtype":
                ours, theirs = parameters[argument.name].default, argument.default_value
                same = np.array_equal(ours, theirs) or (isinstance(theirs, list) and set(theirs) == {ours})
                assert same or argument.name == "memory_format" or (ours == 0 and theirs in ("valid", None)), (
                    schema,
                    argument.name,
                )
        alias = schemas.alias_of(schema)
        assert (alias is Alias.FRESH) <= (op.alias not in schemas.WRITING), schema
        assert alias is not Alias.VIEW or op.alias is Alias.VIEW, schema
        assert schemas.effect_of(schema) is Effect.NONE or op.effect is not Effect.NONE or "cell" in name, schema


def test_random_ops_have_torchs_distributions():
    def draws(x):
        return (
            torch.rand_like(x),
            torch.randn(x.shape),
            torch.randint(2, 5, x.shape),
            torch.bernoulli(x),
            F.dropout(x, 0.25),
        )

    x = torch.full((20_000,), 0.25)
    got = jit.SimpleExecutor(jit.load(torch.jit.trace(draws, x, check_trace=False)), seed=0)(x.numpy())
    for a, b in zip(got, to_numpy(draws(x)), strict=True):
        assert a.dtype == b.dtype and abs(a.mean() - b.mean()) < 0.04 and abs(a.std() - b.std()) < 0.04


@pytest.mark.slow
def test_everyday_ops_specialize_to_one_kernel():
    module = torch.nn.Sequential(
        torch.nn.Linear(4, 4), torch.nn.LayerNorm(4), torch.nn.GELU(), torch.nn.Dropout()
    ).eval()
    lowered = jit.SimpleExecutor(jit.load(module, (torch.ones(3, 4),)))._program.body.walk()
    assert [each.lowered.op for each in lowered] == ["linear", "layer_norm", "gelu"]
