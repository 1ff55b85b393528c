"""What the device tests share. A test that takes `device` runs on "sim:0", and under `-m gpu` on "cuda:0"."""

import contextlib
import threading

import numpy as np
import pytest

import jitscope as jit
from jitscope.base.trees import leaves
from jitscope.devices import device_of, get_device

EXECUTORS = [jit.SimpleExecutor, jit.StaticExecutor, jit.ParallelExecutor]
each_executor = pytest.mark.parametrize("executor", EXECUTORS, ids=lambda each: each.name)


@contextlib.contextmanager
def delays(delay):
    sims = [get_device(f"sim:{at}") for at in range(2)]
    before = [sim.delay for sim in sims]
    for sim in sims:
        sim.delay = delay
    try:
        yield
    finally:
        for sim, old in zip(sims, before, strict=True):
            sim.delay = old


@pytest.fixture(params=["sim:0", pytest.param("cuda:0", marks=pytest.mark.gpu)])
def device(request):
    """The name of a device. Simulated ones delay each kernel at random."""
    try:
        get_device(request.param)
    except jit.Error as error:
        pytest.skip(str(error))
    with delays((0, 0.0005)):
        yield request.param


@contextlib.contextmanager
def held_up(name):
    """Lets no kernel that is queued on a simulated device's current stream run until the end of the `with`."""
    gate = threading.Event()
    get_device(name).current_stream().launch(lambda: gate.wait(60))
    try:
        yield gate
    finally:
        gate.set()


def devices_of(value):
    return {device.name for device in map(device_of, leaves(value)) if device}


def assert_agrees(got, want, tolerance=1e-4):
    """Equal in structure, dtype, shape, NaN and inf, and to a fraction of the largest value."""
    for ours, theirs in zip(leaves(jit.to(got, "cpu")), leaves(want), strict=True):
        if isinstance(theirs, np.ndarray | np.generic) and theirs.dtype.kind in "fc":
            scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
            atol = max(tolerance, 4 * np.finfo(theirs.dtype).eps) * scale
            np.testing.assert_allclose(ours, theirs, rtol=0, atol=atol, strict=True)
        elif isinstance(theirs, float):
            assert float(ours) == pytest.approx(theirs, rel=tolerance, nan_ok=True)
        elif isinstance(theirs, np.ndarray | np.generic):
            np.testing.assert_array_equal(ours, theirs, strict=True)
        else:
            assert ours == theirs
