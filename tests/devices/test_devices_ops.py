"""The op table on devices, and what it asks of them held against the real CuPy, which imports without a GPU."""

import contextlib
import functools
import inspect
import io
import re
from types import SimpleNamespace

import numpy as np
import pytest

import jitscope as jit
from jitscope.base.trees import leaves
from jitscope.devices import sim_array
from jitscope.devices.copies import snapshot
from jitscope.devices.sim_array import SimArray
from jitscope.ir.graph import Node
from jitscope.numerics.statistics import statistics
from jitscope.ops.numpy import portable
from jitscope.ops.record import OPS, Alias
from jitscope.runtime.placement.adapters import computes_on_device
from support.on_devices import assert_agrees, delays, device, devices_of  # noqa: F401
from support.op_samples import CORE, SAMPLES, one_node

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
UP_TO_SIGN_OR_ORDER = (
    "partition",
    "argpartition",
    "linalg.qr",
    "linalg.svd",
    "linalg.eig",
    "linalg.eigh",
    "linalg.eigvals",
)


def check_sample(op, sample, device):
    graph, _, inputs = one_node(op, sample)
    theirs, ours = snapshot(inputs), snapshot(inputs)
    with contextlib.redirect_stdout(io.StringIO()):
        want = jit.SimpleExecutor(graph, seed=0)(*theirs)
        got = jit.SimpleExecutor(graph, device, seed=0)(*ours)
    assert devices_of(got) <= {device}
    assert_agrees(ours, theirs)
    if device.startswith("cuda") and op.name in UP_TO_SIGN_OR_ORDER:
        assert [each.shape for each in leaves(got)] == [each.shape for each in leaves(want)]
    elif not type(want).__name__.endswith(("info", "_values")):
        assert_agrees(got, want)


@pytest.mark.parametrize(("op", "sample"), SAMPLES)
def test_an_op_gives_on_a_device_what_it_gives_on_the_host(op, sample, device):
    check_sample(op, sample, device)


@pytest.fixture(scope="module")
def cupy():
    return pytest.importorskip("cupy")


def signature_of(function):
    """Compiled functions and methods give theirs in the first line of their docstring."""
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):
        header = re.match(r"[\w.]+\((.*)\)", function.__doc__.partition("\n")[0].partition(" ->")[0])[1]
        untyped = re.sub(r"\b(?:int|Py_ssize_t|_ndarray_base) ", "", header.replace("\\", ""))
        scope = {}
        exec(f"def stub({untyped}): pass", scope)
        return inspect.signature(scope["stub"])


def counterpart(cupy, function):
    """What CuPy's `__array_ufunc__` and `__array_function__` hand a NumPy function to."""
    if isinstance(function, np.ufunc):
        import cupyx.scipy.special

        return getattr(cupy, function.__name__, None) or getattr(cupyx.scipy.special, function.__name__)
    return functools.reduce(getattr, [*function.__module__.split(".")[1:], function.__name__], cupy)


def is_operand(value):
    return isinstance(value, SimArray | np.generic | int | float | complex)


def check_call(cupy, name, function, args, kwargs):
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        assert function.__name__ == "__call__" and counterpart(cupy, owner)
        assert kwargs.keys() <= {"out", "dtype", "casting"} and all(map(is_operand, args))
    elif name in ("getitem", "setitem", "power"):
        assert all(map(is_operand, args[1 + (name != "power") :]))
        assert not any(isinstance(part, list) for part in (args[1] if isinstance(args[1], tuple) else args[1:2]))
    elif getattr(function, "__objclass__", None) is np.ndarray:
        signature_of(getattr(cupy.ndarray, function.__name__)).bind(*args, **kwargs)
    else:
        signature_of(counterpart(cupy, function)).bind(*args, **kwargs)
        if name == "may_share_memory":
            assert all(isinstance(arg, SimArray) for arg in args)
        elif name not in ("einsum", "arange"):  # CuPy's functions make no array of their first argument
            assert all(isinstance(each, SimArray) for each in leaves(args[0]))


@pytest.fixture
def only_what_cupy_offers(cupy, monkeypatch):
    """Simulated arrays refuse any call that CuPy's would. Gives the names of those that they have taken."""
    launch, taken = sim_array._call, []

    def checked(device, name, function, args, kwargs):
        check_call(cupy, name, function, args, kwargs)
        taken.append(name)
        return launch(device, name, function, args, kwargs)

    def flags(array):
        offered = [name for name in dir(cupy._core.flags.Flags) if not name.startswith("_")]
        return SimpleNamespace(**{name: getattr(array.buffer.flags, name) for name in offered})

    monkeypatch.setattr(sim_array, "_call", checked)
    monkeypatch.setattr(SimArray, "flags", property(flags))
    monkeypatch.delattr(np.lib.mixins.NDArrayOperatorsMixin, "__imatmul__")
    with delays(0):
        yield taken


@pytest.mark.slow
@pytest.mark.parametrize(("op", "sample"), SAMPLES)
def test_an_op_asks_only_for_what_cupy_offers(op, sample, only_what_cupy_offers):
    check_sample(op, sample, "sim:0")
    graph, node, inputs = one_node(op, sample)
    computes = computes_on_device(node, graph.meta) and op.alias is not Alias.METADATA
    if computes and any(isinstance(each, np.ndarray) for each in leaves(inputs)):
        assert only_what_cupy_offers, "it ran on the host"


def test_kernels_that_write_into_the_arena_ask_only_for_what_cupy_offers(only_what_cupy_offers):
    for op, sample in (each.values for each in SAMPLES if each.values[0].takes_out):
        operands, options = sample.make(np.random.default_rng(0))
        want = op.kernel(*operands, **options)
        if np.ndim(want):
            out, kernel = jit.to(np.empty_like(want), "sim:0"), portable.KERNELS.get(op.name)
            (kernel or op.variants.get("numpy", op.kernel))(*jit.to(operands, "sim:0"), **options, out=out)
            assert_agrees(out, want)


def test_statistics_ask_only_for_what_cupy_offers(only_what_cupy_offers):
    for x in [np.array([[1, np.nan], [np.inf, -3e38]], np.float32), np.arange(9) % 4 == 0, np.full(3, 2j), np.zeros(0)]:
        assert statistics(jit.to(x, "sim:0")) == statistics(x)


def test_the_check_refuses_what_cupy_lacks(only_what_cupy_offers):
    x = jit.to(np.ones((2, 2)), "sim:0")
    for call in [lambda: np.vecdot(x, x), lambda: np.sum(x, initial=1), lambda: x + (1, 2), lambda: x.flags.writeable]:  # noqa: RUF005
        with pytest.raises((AssertionError, AttributeError, TypeError)):
            call()


def test_a_simulated_array_has_nothing_that_cupys_lacks(cupy):
    assert {name for name in dir(SimArray) if name[0] != "_" and not hasattr(cupy.ndarray, name)} == {
        "allocate",
        "allocation",
        "buffer",
    }


def test_each_option_is_cupys_or_sends_its_node_to_the_host(cupy):
    unmatched = []
    for op in CORE:
        own = op.name in portable.KERNELS or not getattr(op.kernel, "__module__", "").startswith("numpy")
        if own or op.alias is Alias.METADATA or not computes_on_device(Node(op.name, ""), {}):
            continue
        taken = signature_of(counterpart(cupy, op.kernel)).parameters if not isinstance(op.kernel, np.ufunc) else None
        if taken is not None and "kwargs" not in taken:
            unmatched += [(op.name, name) for name in {*op.options} - {*taken, "*", *portable.host_options(op.name)}]
    assert unmatched == [] and portable.KERNELS.keys() <= OPS.keys()


def lacking(x, mask):
    total = np.sum(x, axis=0, where=mask, initial=1)
    np.add(x, total, out=x, where=mask)
    upper = np.linalg.cholesky(x.T @ x + np.eye(3), upper=True)
    return (
        total,
        upper,
        np.insert(x, [0, 2], total, axis=0),
        np.clip(x, max=0.5),
        np.count_nonzero(mask, 1, keepdims=True),
    )


def test_options_that_cupy_lacks_still_work(only_what_cupy_offers):
    x = np.random.default_rng(0).standard_normal((4, 3))
    theirs, ours = x.copy(), x.copy()
    assert_agrees(
        (jit.SimpleExecutor(jit.script(lacking), "sim:0")(ours, x > 0), ours), (lacking(theirs, x > 0), theirs)
    )
