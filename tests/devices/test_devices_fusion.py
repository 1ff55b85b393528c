"""Fused kernels on each kind of device, and the replay of captured graphs."""

import ctypes
import itertools
import shutil
import subprocess

import numpy as np
import pytest

import jitscope as jit
from jitscope.backends import cuda as cuda_source
from jitscope.backends import tiled as host
from jitscope.backends.select import SimBackend, backend_for
from jitscope.devices import get_device
from support import programs
from support.asserts import assert_same, assert_sound, debugged
from support.formulas import DTYPES, assert_each_agrees, every_formula, mixing, mixing_inputs
from support.networks import attending, convolutional, weight
from support.on_devices import assert_agrees, delays, device  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
RNG = np.random.default_rng(0)


def spy(monkeypatch, target, method):
    """The arguments and results of the calls of a method that have succeeded."""
    real, calls = getattr(target, method), []
    monkeypatch.setattr(target, method, lambda *args: calls.append((args, result := real(*args))) or result)
    return calls


def fusable_cases():
    yield from map(every_formula, DTYPES)
    yield from ((jit.script(mixing), inputs) for inputs in mixing_inputs(5, 6))
    yield jit.script(programs.lstm_cell), programs.lstm_inputs(3, 4, 5)
    yield jit.script(convolutional), (weight(2, 3, 12, 12),)
    yield jit.script(attending), (RNG.integers(0, 50, (2, 9)),)
    yield from ((jit.script(function), inputs) for function, inputs in programs.CASES[:12])


@pytest.mark.parametrize("dtype", DTYPES)
def test_every_formula_is_fused_and_agrees_with_numpy(dtype, device, monkeypatch):
    (graph, inputs), fused = every_formula(dtype), spy(monkeypatch, type(backend_for(get_device(device))), "fuse")
    static = jit.StaticExecutor(graph, device)
    static(*inputs)
    assert_each_agrees(jit.to(static(*inputs), "cpu"), jit.SimpleExecutor(graph)(*inputs))
    assert sum(len(group.steps) for (_, group), _ in fused) >= len(graph.outputs) - 1


def test_a_run_with_broadcasts_strides_and_numbers_is_one_kernel(device, monkeypatch):
    static, fused = (
        jit.StaticExecutor(jit.script(mixing), device),
        spy(monkeypatch, type(backend_for(get_device(device))), "fuse"),
    )
    for inputs in mixing_inputs(5, 6):
        assert_agrees([static(*inputs) for _ in range(3)], [mixing(*inputs)] * 3)
        assert_sound(static.memory_plan)
    assert [len(group.steps) for (_, group), _ in fused[:3]] == [12] * 3
    assert [arena.device for arena in static.memory_plan.arenas] == [device]


@pytest.fixture(scope="module")
def launches():
    """Each kernel that the cases make: its group, and the operands and results of one launch."""
    found, real = {}, SimBackend.fuse

    def fuse(sim, group):
        def launch(operands, results):
            real(sim, group)(operands, results)
            found[cuda_source.generate(group).text] = group, operands, jit.to((operands, results), "cpu")

        return launch

    with pytest.MonkeyPatch.context() as patch, delays(0):
        patch.setattr(SimBackend, "fuse", fuse)
        for graph, inputs in fusable_cases():
            static = jit.StaticExecutor(graph, "sim:0")
            static(*inputs), static(*inputs)
    assert len(found) > len(DTYPES) + 5
    return found


@pytest.mark.slow
@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
def test_every_kernel_compiles_with_nvrtc(architecture, launches):
    nvrtc = pytest.importorskip("cupy").cuda.nvrtc
    pytest.importorskip("nvidia.cuda_nvrtc")
    for text in launches:
        program = nvrtc.createProgram(text, "fused.cu", [], [])
        try:
            nvrtc.compileProgram(program, [f"--gpu-architecture={architecture}", *cuda_source.OPTIONS])
        except nvrtc.NVRTCError:
            pytest.fail(f"{nvrtc.getProgramLog(program)}\n{text}")
        assert cuda_source.NAME.encode() in nvrtc.getCUBIN(program)
        nvrtc.destroyProgram(program)


AS_HOST_CODE = """#include <math.h>
#define __global__
#define __device__
struct Index { unsigned x; };
static Index gridDim = {3}, blockDim = {4}, blockIdx, threadIdx;
extern "C" void become(unsigned block, unsigned thread) { blockIdx.x = block; threadIdx.x = thread; }
"""


def laid_out(values, layout):
    """A copy with the strides that a kernel was made for."""
    low = sum(stride * (size - 1) for size, stride in zip(layout.shape, layout.strides, strict=True) if stride < 0)
    span = sum(abs(stride) * size for size, stride in zip(layout.shape, layout.strides, strict=True)) + 8
    array = np.ndarray(layout.shape, layout.dtype, np.zeros(span, np.uint8), -low, layout.strides)
    array[...] = values
    return array


@pytest.mark.skipif(not shutil.which("c++"), reason="needs a C++ compiler")
def test_every_kernel_gives_numpys_numbers_when_the_host_compiles_it(launches, tmp_path):
    parts = [
        f"#define fused fused{at}\nnamespace n{at} {{\n{text}}}\n#undef fused\n" for at, text in enumerate(launches)
    ]
    (tmp_path / "kernels.cpp").write_text(AS_HOST_CODE + "".join(parts))
    subprocess.run(
        ["c++", "-O1", "-ffp-contract=off", "-shared", "-fPIC", "-o", "kernels.so", "kernels.cpp"],
        cwd=tmp_path,
        check=True,
    )
    library = ctypes.CDLL(str(tmp_path / "kernels.so"))
    for at, (group, _, (operands, want)) in enumerate(launches.values()):
        pairs = zip(operands, group.operands, strict=True)
        operands = [each if layout.shape is None else laid_out(each, layout) for each, layout in pairs]
        got = [laid_out(1, layout) for layout in group.results.values()]
        arguments = [
            ctypes.c_void_p(each.ctypes.data)
            if isinstance(each, np.ndarray)
            else np.ctypeslib.as_ctypes_type(each.dtype)(each.item())
            for each in cuda_source.generate(group).arguments(operands, got)
        ]
        for thread in itertools.product(range(3), range(4)):
            library.become(*thread)
            getattr(library, f"fused{at}")(*arguments)
        assert_each_agrees(got, want)


def test_a_number_that_does_not_fit_fails_at_its_own_node(device):
    static, x = jit.StaticExecutor(jit.script(lambda x, n: x * x + n), device), np.arange(40, dtype=np.uint8)
    assert_agrees([static(x, n) for n in (1, 2, 3)], [x * x + n for n in (1, 2, 3)])
    with pytest.raises(jit.ExecutionError, match=r"add node.*300"):
        static(x, 300)


# On the host


@pytest.fixture
def tiled(monkeypatch):
    """Makes small arrays count as large, and gives the groups that are tiled."""
    monkeypatch.setattr(host, "SMALL_ELEMENTS", 0)
    monkeypatch.setattr(host, "LARGE_BYTES", 64)
    monkeypatch.setattr(host, "TILE_BYTES", 200)
    return spy(monkeypatch, host.HostBackend, "fuse")


def test_only_large_arrays_are_tiled_and_never_under_the_debugger(monkeypatch):
    fused, static = spy(monkeypatch, host.HostBackend, "fuse"), jit.StaticExecutor(jit.script(mixing), compile=False)
    small, large = mixing_inputs(5, 6)[1], mixing_inputs(1501, 1400)[1]
    static(*small), static(*small), debugged(jit.script(mixing), executor="static")(*large)
    assert not fused
    assert_same([static(*large), static(*large)], [mixing(*large)] * 2)
    assert len(fused) == 1


@pytest.mark.parametrize("sizes", [(7, 10), (3, 130)])
def test_tiles_cover_any_layout(sizes, tiled):
    static = jit.StaticExecutor(jit.script(mixing), compile=False)
    for inputs in mixing_inputs(*sizes):
        got, want = [static(*inputs) for _ in range(3)][-1], mixing(*inputs)
        assert_agrees(got, want, 1e-6)
        assert [each.strides for each in got] == [each.strides for each in want]
    assert len(tiled) >= 4


def reusing(x):
    total = x
    for _ in range(3):
        wide = total @ x
        flipped = wide.T
        total = np.exp(-np.abs(np.sin(flipped + x) * 2)) + x[0]
        total = (total @ x) @ x
    a = (x @ x)[::-1]
    return np.cos(np.cos(np.cos(a + 1))) @ total


def test_a_result_is_never_planned_over_an_operand_of_its_own_kernel(tiled):
    static, x = jit.StaticExecutor(jit.script(reusing), compile=False), weight(20, 20)
    assert_agrees([static(x) for _ in range(3)], [reusing(x)] * 3, 1e-6)
    assert len(tiled) == 2


def test_an_error_in_a_tile_is_raised_at_its_own_node(tiled):
    static, x = jit.StaticExecutor(jit.script(lambda x: np.log(x - 1) * 2), compile=False), np.arange(2.0, 99.0)
    static(x), static(x)
    with np.errstate(all="raise"), pytest.raises(jit.ExecutionError, match="log node"):
        static(x - 50)
    assert tiled


# Replay


def layers(x, w, gain):
    for_later = np.sin(x @ w)
    return np.tanh(for_later @ w) @ w * gain, for_later.sum(axis=0)


def test_a_straight_program_is_captured_and_replayed(monkeypatch):
    static, captures = jit.StaticExecutor(jit.script(layers), "sim:0"), spy(monkeypatch, get_device("sim:0"), "capture")
    w, xs = weight(8, 8), [weight(3, 8) for _ in range(8)]
    there, inputs = jit.to(w, "sim:0"), jit.to(xs, "sim:0")
    with delays((0, 0.0005)):
        results = [static(x, there, 2) for x in inputs[:4]]
        launches = spy(monkeypatch, type(get_device("sim:0").current_stream()), "launch")
        results += [static(x, there, 2) for x in inputs[4:]]
    assert len(captures) == 1 and len(launches) == 4 * 10  # x in, four graphs around three products, two results out
    assert_agrees(results, [layers(x, w, 2) for x in xs])


def test_a_replay_follows_its_operands(device, monkeypatch):
    captures = spy(monkeypatch, get_device(device), "capture")
    static, w, x = jit.StaticExecutor(jit.script(layers), device), weight(8, 8), weight(3, 8)
    there, moved = jit.to(w, device), jit.to(w * 3, device)
    for given, gain in [(there, 2)] * 4 + [
        (there, 5),
        (moved, 2),
        (there, 2),
        (w, 2),
        (there.T, 2),
        (there[::-1], 2),
    ] * 3:
        there += 0.01
        assert_agrees(static(x, given, gain), layers(x, jit.to(given, "cpu"), gain))
    assert captures


def synchronizing(x, w, gain):
    y = layers(x, w, gain)[0]
    return y[y > 0].sum() * float(y.max())


def branching(x, w, gain):
    return layers(x, w, gain) if x.sum() > 0 else layers(-x, w, gain)


@pytest.mark.parametrize("function", [synchronizing, branching])
def test_a_program_that_asks_the_device_for_numbers_is_launched_plainly(function, device, monkeypatch):
    static, captures = jit.StaticExecutor(jit.script(function), device), spy(monkeypatch, get_device(device), "capture")
    for _ in range(5):
        inputs = weight(3, 8), weight(8, 8), 2
        assert_agrees(static(*inputs), function(*inputs))
    assert not captures
