"""Generated programs against plain NumPy. `pytest tests/passes/test_properties.py --programs 10000` is the long run."""

import concurrent.futures
import contextlib
import functools
import io

import numpy as np
import pytest

import jitscope as jit
from jitscope.analysis.chains import STRATEGIES
from jitscope.analysis.check import verify
from jitscope.analysis.inference import with_input_types
from jitscope.devices.copies import joint_copy
from jitscope.ir.literals import UNDEFINED
from jitscope.ir.types import ANY, NUMBER, Future, refine, type_of
from jitscope.passes.pipeline import PASSES
from support.asserts import assert_same, debugged, observe
from support.on_devices import assert_agrees
from support.random_programs import generate

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")
BATCH = 25


def pytest_generate_tests(metafunc):
    count = metafunc.config.getoption("--programs")
    batches = [range(start, min(start + BATCH, count)) for start in range(0, count, BATCH)]
    marks = [pytest.mark.slow if batch.start else () for batch in batches]  # the quick loop takes the first batch
    cases = [pytest.param(b, id=f"{b[0]}-{b[-1]}", marks=mark) for b, mark in zip(batches, marks, strict=True)]
    metafunc.parametrize("seeds", cases)


@functools.lru_cache(maxsize=256)
def program(seed):
    """The graph (with the inputs' types for an odd seed), its inputs, what NumPy gives, and the source."""
    function, source, inputs = generate(seed)
    graph = jit.script(function).graph
    return with_input_types(graph, inputs) if seed % 2 else graph, inputs, observe(function, inputs), source


@contextlib.contextmanager
def showing(seed, what):
    try:
        yield
    except Exception as error:
        error.add_note(f"seed {seed}, {what}:\n{program(seed)[3]}")
        raise


def test_no_pass_and_no_pipeline_changes_what_a_caller_sees(seeds):
    for seed in seeds:
        graph, inputs, want, _ = program(seed)
        flat = jit.optimize(graph, ["inline"])
        rewritten = {name: jit.optimize(flat if seed % 4 > 1 else graph, [name]) for name in PASSES}
        rewritten |= {
            "none": graph,
            "inline": flat,
            "preoptimize": jit.preoptimize(graph),
            "optimize": jit.optimize(graph),
        }
        rewritten["all"] = jit.optimize(graph, list(PASSES))
        for name, result in rewritten.items():
            if result.history is None or result.history.rewrites:
                with showing(seed, name):
                    assert_same(observe(jit.SimpleExecutor(result), inputs), want)


def test_end_to_end(seeds):
    """The cheapest check of the whole, for long runs: the final passes, and then each executor."""
    for seed in seeds:
        graph, inputs, want, _ = program(seed)
        graph = jit.optimize(graph)
        static = jit.StaticExecutor(graph)
        for executor in (jit.SimpleExecutor(graph), static, static, jit.ParallelExecutor(graph)):
            with showing(seed, repr(executor)):
                assert_same(observe(executor, inputs), want)


def test_compiled_kernels_agree_to_rounding(seeds):
    pytest.importorskip("llvmlite")
    for seed in seeds:
        graph, inputs, want, _ = program(seed)
        static = jit.StaticExecutor(graph, compile=True)
        with showing(seed, "compiled"):
            got = [observe(static, inputs) for _ in range(3)][-1]
            assert_agrees(*([each[part] for part in ("result", "inputs", "sharing")] for each in (got, want)))


def test_the_three_executors_agree_twice_and_from_eight_threads(seeds):
    for seed in seeds:
        graph, inputs, want, _ = program(seed)
        strategy = STRATEGIES[seed // 2 % len(STRATEGIES)]
        for executor in (
            jit.SimpleExecutor(graph),
            jit.StaticExecutor(graph),
            jit.ParallelExecutor(graph, strategy=strategy),
        ):
            with showing(seed, repr(executor)):
                for _ in range(2):
                    assert_same(observe(executor, inputs), want)
                with contextlib.redirect_stdout(io.StringIO()), concurrent.futures.ThreadPoolExecutor(8) as pool:
                    copies = [joint_copy(inputs) for _ in range(8)]
                    results = [pool.submit(executor, *each) for each in copies]
                for result, after in zip(results, copies, strict=True):
                    assert_same((result.result(), after), (want["result"], want["inputs"]))


def test_any_schedule_of_chains_gives_the_same_result(seeds):
    for seed in seeds:
        graph, inputs, want, _ = program(seed)
        with showing(seed, "a random schedule"):
            got = observe(debugged(graph, executor="parallel", schedule=seed), inputs)
            assert_same((got["result"], got["printed"]), (want["result"], want["printed"]))


def test_every_graph_of_a_history_is_valid_and_right(seeds):
    for seed in seeds[:2]:
        graph, inputs, want, _ = program(seed)
        result = jit.optimize(graph, list(PASSES))
        history = result.history
        assert (str(history.at(0)), str(history.at(len(history.rewrites)))) == (str(graph), str(result))
        for k in np.random.default_rng(seed).permutation(len(history.rewrites)):
            with showing(seed, f"after {k} rewrites"):
                verify(history.at(k))
                assert_same(observe(jit.SimpleExecutor(history.at(k)), inputs), want)


def test_inferred_types_are_true(seeds):
    for seed in seeds[1:12:2]:
        graph, inputs, _, _ = program(seed)
        with showing(seed, "types"), contextlib.redirect_stdout(io.StringIO()):
            debugger = jit.debug(graph, inputs)
            while not debugger.done:
                debugger.step()
                for value, data in zip(debugger.node.outputs, debugger.outputs, strict=True):
                    if value.type not in (ANY, NUMBER) and data is not UNDEFINED and not isinstance(value.type, Future):
                        assert is_instance(type_of(data), value.type), f"{value!r} is {type_of(data)}"


def is_instance(actual, claimed):
    if hasattr(claimed, "items"):
        return all(map(is_instance, actual.items, claimed.items))
    return claimed in (ANY, NUMBER) or refine(actual, claimed) == actual
