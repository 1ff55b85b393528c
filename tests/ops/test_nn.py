"""jit.nn against torch, and the decompositions of mean, var and std against NumPy."""

import doctest
import warnings

import numpy as np
import pytest

import jitscope as jit
from jitscope import nn
from jitscope.ops.nn import convolution
from jitscope.ops.record import OPS

rng = np.random.default_rng(0)


def normal(*shape, scale=2.0):
    return (scale * rng.standard_normal(shape)).astype(np.float32)


def unit(*shape):
    return rng.uniform(0.05, 0.95, shape).astype(np.float32)


X, IMAGES, C = normal(5, 8), normal(2, 6, 9, 8), normal(6)
QKV = normal(2, 3, 4, 8), normal(2, 3, 5, 8), normal(2, 3, 5, 6)
CLASSES = np.array([0, 7, 2, 2, 5])


def cell(gates, states):
    return X, *(normal(5, 4) for _ in range(states)), normal(4 * gates, 8), normal(4 * gates, 4), *normal(2, 4 * gates)


def same_name(name, *args, **options):
    return name, args, options, lambda torch, F, *tensors: getattr(F, name)(*tensors, **options)


def window(name, theirs, *args, **options):
    return name, args, options, lambda torch, F, *tensors: getattr(F, theirs)(*tensors, **options)


CASES = [
    *(same_name(name, X * 4) for name in ["sigmoid", "silu", "gelu", "relu", "relu6", "leaky_relu", "elu", "selu"]),
    *(same_name(name, X * 4) for name in ["celu", "softplus", "softsign", "mish", "hardsigmoid", "hardswish", "glu"]),
    same_name("gelu", X, approximate="tanh"),
    same_name("elu", X, alpha=0.3),
    same_name("celu", X, alpha=0.3),
    same_name("prelu", X, normal(8)),
    window("log_sigmoid", "logsigmoid", X * 50),
    ("erf", (X,), {}, lambda torch, F, x: torch.erf(x)),
    ("softmax", (X * 50,), {}, lambda torch, F, x: F.softmax(x, -1)),
    ("softmax", (IMAGES,), {"axis": 1}, lambda torch, F, x: F.softmax(x, 1)),
    ("log_softmax", (X * 50,), {"axis": 0}, lambda torch, F, x: F.log_softmax(x, 0)),
    ("logsumexp", (IMAGES * 50,), {"axis": (1, 3)}, lambda torch, F, x: torch.logsumexp(x, (1, 3))),
    ("layer_norm", (X + 20, *normal(2, 8)), {}, lambda torch, F, x, w, b: F.layer_norm(x, (8,), w, b)),
    ("layer_norm", (IMAGES,), {"axis": (2, 3)}, lambda torch, F, x: F.layer_norm(x, (9, 8))),
    ("rms_norm", (X, normal(8)), {}, lambda torch, F, x, w: F.rms_norm(x, (8,), w, 1e-6)),
    same_name("batch_norm", IMAGES, C, unit(6), C + 1, C - 1),
    ("group_norm", (IMAGES, C, -C), {"num_groups": 3}, lambda torch, F, x, w, b: F.group_norm(x, 3, w, b)),
    ("instance_norm", (IMAGES, C, -C), {}, lambda torch, F, x, w, b: F.instance_norm(x, weight=w, bias=b)),
    same_name("normalize", X, p=3),
    same_name("cosine_similarity", X, normal(5, 8)),
    same_name("linear", X, normal(3, 8), normal(3)),
    same_name("linear", IMAGES, normal(3, 8)),
    ("addmm", (C, X, normal(8, 6)), {"beta": 2, "alpha": 3}, lambda torch, F, *xs: torch.addmm(*xs, beta=2, alpha=3)),
    same_name("embedding", CLASSES, normal(8, 3)),
    window("attention", "scaled_dot_product_attention", *QKV, is_causal=True),
    window("attention", "scaled_dot_product_attention", *QKV, normal(4, 5), scale=0.2),
    window("attention", "scaled_dot_product_attention", *QKV, np.tri(4, 5, 1, dtype=bool)),
    ("rnn_cell", cell(1, 1), {}, lambda torch, F, *xs: torch.rnn_tanh_cell(*xs)),
    ("gru_cell", cell(3, 1), {}, lambda torch, F, *xs: torch.gru_cell(*xs)),
    ("lstm_cell", cell(4, 2), {}, lambda torch, F, x, h, c, *ws: torch.stack(torch.lstm_cell(x, (h, c), *ws))),
    *(
        case
        for how in ("mean", "sum", "none")
        for case in [
            same_name("mse_loss", X, normal(5, 8), reduction=how),
            same_name("l1_loss", X, normal(5, 8), reduction=how),
            same_name("huber_loss", X, normal(5, 8), reduction=how, delta=1.5),
            same_name("binary_cross_entropy", unit(5, 8), unit(5, 8), reduction=how),
            same_name("binary_cross_entropy_with_logits", X * 30, unit(5, 8), reduction=how),
            same_name("kl_div", X, unit(5, 8) * (X > 0), reduction=how),
            same_name("nll_loss", X, CLASSES, unit(8), reduction=how, ignore_index=2),
            same_name("cross_entropy", IMAGES, rng.integers(0, 6, (2, 9, 8)), reduction=how),
        ]
    ),
    window("conv", "conv1d", normal(2, 4, 11), normal(6, 4, 4), C, padding="same"),
    window("conv", "conv2d", IMAGES, normal(4, 3, 3, 2), normal(4), stride=(2, 1), padding=(1, 2), groups=2),
    window("conv", "conv2d", IMAGES, normal(6, 1, 3, 3), dilation=2, padding=2, groups=6),
    window("conv", "conv2d", IMAGES, normal(5, 6, 1, 1), stride=2),
    window("conv", "conv3d", normal(1, 2, 5, 6, 4), normal(3, 2, 2, 3, 2), stride=2, padding=1),
    window("conv_transpose", "conv_transpose1d", normal(2, 4, 5), normal(4, 3, 3), dilation=2),
    window("conv_transpose", "conv_transpose2d", IMAGES, normal(6, 3, 3, 2), C, stride=3, padding=1, groups=2),
    window("conv_transpose", "conv_transpose2d", IMAGES, normal(6, 2, 2, 2), stride=3, output_padding=2),
    window("max_pool", "max_pool2d", IMAGES, kernel_size=3, stride=2, padding=1, ceil_mode=True),
    window("max_pool", "max_pool3d", normal(1, 2, 6, 7, 5), kernel_size=2, dilation=(1, 2, 1)),
    ("max_pool_indices", (IMAGES.round(),), {"kernel_size": 3, "padding": 1},
     lambda torch, F, x: F.max_pool2d(x, 3, padding=1, return_indices=True)[1]),
    window("avg_pool", "avg_pool2d", IMAGES, kernel_size=3, stride=2, padding=1, ceil_mode=True),
    window("avg_pool", "avg_pool2d", IMAGES, kernel_size=(2, 3), padding=1, ceil_mode=True, count_include_pad=False),
    window("adaptive_avg_pool", "adaptive_avg_pool2d", IMAGES, output_size=(4, 3)),
]  # fmt: skip
EACH_CASE = pytest.mark.parametrize(("name", "args", "options", "reference"), CASES, ids=[case[0] for case in CASES])


def assert_close(got, expected, tolerance=1e-5):
    got, expected = np.asarray(got), np.asarray(expected)
    assert (got.dtype, got.shape) == (expected.dtype, expected.shape)
    np.testing.assert_allclose(got, expected, rtol=0, atol=tolerance * np.abs(expected).max())


def test_every_function_has_a_case():
    assert {case[0] for case in CASES} == set(nn.__all__)


@EACH_CASE
def test_kernel_and_decomposition_match_torch(name, args, options, reference):
    torch = pytest.importorskip("torch", reason="torch is the reference")
    with warnings.catch_warnings(action="ignore"):
        expected = reference(torch, torch.nn.functional, *map(torch.from_numpy, args)).numpy()
    assert_close(getattr(nn, name)(*args, **options), expected)
    if OPS[name].decomposition:
        assert_close(OPS[name].decomposition(*args, **options), expected)


@EACH_CASE
@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 3e-2), ("float64", 1e-5)])
def test_floating_dtypes_are_kept(name, args, options, reference, dtype, tolerance):
    cast = [x.astype(dtype) if x.dtype == np.float32 else x for x in args]
    expected = np.asarray(getattr(nn, name)(*args, **options))
    expected = expected.astype(dtype) if expected.dtype == np.float32 else expected
    assert_close(getattr(nn, name)(*cast, **options), expected, tolerance)


@pytest.mark.parametrize("case", [case for case in CASES if OPS[case[0]].takes_out], ids=lambda case: case[0])
def test_out_may_be_strided_or_the_input(case):
    name, args, options, _ = case
    function = getattr(nn, name)
    expected = function(*args, **options)
    strided = np.empty((*expected.shape, 2), np.float32)[..., 0]
    assert function(*args, **options, out=strided) is strided
    np.testing.assert_array_equal(strided, expected)
    if args[0].shape == expected.shape:
        x = args[0].copy()
        np.testing.assert_array_equal(function(x, *args[1:], **options, out=x), expected)


@pytest.mark.parametrize("name", nn.__all__)
def test_docstring_example(name):
    test = doctest.DocTestParser().get_doctest(getattr(nn, name).__doc__, {"np": np, "jit": jit}, name, None, 0)
    failed, attempted = doctest.DocTestRunner().run(test)
    assert attempted and not failed


def test_float32_erf_is_exact_to_a_few_units_in_the_last_place():
    from scipy import special

    x = np.concatenate([np.linspace(-6, 6, 200_001), np.logspace(-30, 38, 999), [np.inf, -np.inf, np.nan]], dtype="f4")
    np.testing.assert_allclose(nn.erf(x), special.erf(x.astype(np.float64)), rtol=4e-7)


def test_half_precision_statistics_do_not_overflow():
    np.testing.assert_array_equal(nn.layer_norm(np.array([[-60000, 60000]], np.float16)), [[-1, 1]])


def test_unsigned_integers_do_not_wrap_round():
    assert_close(nn.softmax(np.array([1, 2], np.uint8)), nn.softmax(np.array([1.0, 2.0])))


def test_infinite_and_empty_input():
    rows = np.array([[-np.inf, -np.inf], [np.inf, 0], [0, -np.inf]])
    np.testing.assert_array_equal(nn.logsumexp(rows, axis=1), [-np.inf, np.inf, 0])
    assert nn.softmax(np.zeros((3, 0))).shape == (3, 0)
    assert nn.conv(np.zeros((0, 2, 5)), np.ones((3, 2, 2))).shape == (0, 3, 4)


def test_convolution_in_bands_equals_convolution_at_once(monkeypatch):
    weight = normal(4, 3, 3, 3)
    whole = nn.conv(IMAGES, weight, stride=2, padding=1, groups=2)
    monkeypatch.setattr(convolution, "_UNFOLDED_ELEMENTS", 500)
    assert_close(nn.conv(IMAGES, weight, stride=2, padding=1, groups=2), whole)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.conv(IMAGES, normal(4, 5, 3, 3)), "should have 5 channels"),
        (lambda: nn.conv(IMAGES, normal(4, 6, 3, 3), stride=(1, 1, 1)), "stride has 3 entries"),
        (lambda: nn.max_pool(IMAGES, 20), "window of 20 does not fit"),
        (lambda: nn.max_pool(IMAGES, 2, padding="full"), "not 'full'"),
        (lambda: nn.group_norm(IMAGES, num_groups=4), "6 channels do not divide"),
        (lambda: nn.gelu(X, "fast"), "not 'fast'"),
        (lambda: nn.mse_loss(X, X, "avg"), "not 'avg'"),
    ],
)
def test_bad_arguments_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize("name", ["mean", "var", "std"])
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int64", "float16", "float32", "float64", "complex64"])
@pytest.mark.parametrize("options", [{}, {"axis": ()}, {"axis": (0, -1), "keepdims": True}, {"axis": 1, "ddof": 1}])
def test_statistics_decompose_to_what_numpy_gives(name, dtype, options):
    options = {key: value for key, value in options.items() if (name, key) != ("mean", "ddof")}
    x = np.abs(normal(3, 4, 5, scale=8)) + (1j * normal(3, 4, 5) if dtype == "complex64" else 0)
    x = x > 4 if dtype == "bool" else x.astype(dtype)
    assert_close(OPS[name].decomposition(x, **options), getattr(np, name)(x, **options), 1e-6)


@pytest.mark.parametrize(
    ("text", "covered"),
    [
        ("graph g(%x) { %y = var[axis=0, ddof=1](%x) return %y }", True),
        ("graph g(%x, %m) { %y = mean(%x, where=%m) return %y }", False),
        ("graph g(%x) { %y = std[dtype=dtype(f64)](%x) return %y }", False),
        ("graph g(%x: f16[2,3]) { %y = layer_norm(%x) return %y }", False),
        ("graph g(%x: u8[2,3]) { %y = softmax(%x) return %y }", False),
        ("graph g(%x, %o) { %y = softmax(%x, out=%o) return %y }", False),
    ],
)
def test_decompositions_decline_what_they_do_not_cover(text, covered):
    node = jit.parse(text).node("y")
    assert OPS[node.op].decomposes(node, {}) is covered
