"""The node tests of the onnx package: each is a small model with inputs and the outputs that the standard expects."""

import functools
import os
import re
import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import jitscope as jit
from jitscope.backends.native import machine
from jitscope.ir.types import Tensor
from support.on_devices import delays, device  # noqa: F401

pytestmark = pytest.mark.slow
DIFFERENT = {
    r"test_bernoulli.*|test_training_dropout(_default)?(_mask)?": "it expects the draws of one particular generator",
    r"test_logsoftmax_small_log_probability.*_expanded(_ver18)?": "the expansion itself rounds the small value away",
    r"test_attention_4d_causal_fp16_expanded": "float16 rounding puts two values one unit away",
    r"test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": "it counts the overhang",
}
"""The cases that give another value, each with its reason. The manual lists them too."""
NOT_RUN = {
    r"test_flexattention_(score_mod|prob_mod|causal_mask|soft_cap|relative_positional)": "a modifier makes it opaque",
    r"test_image_decoder.*": "onnx.reference needs Pillow for it",
}
GROUPS = 8
STRIDE = 1 if os.environ.get("JITSCOPE_ALL_NODE_TESTS") else 8
"""Every case runs on the simple executor, and by default one in eight also optimized and on the static executor."""


@functools.cache
def node_cases():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        return collect_testcases(None)


def as_value(item):
    if isinstance(item, onnx.TensorProto):
        return numpy_helper.to_array(item)
    return [as_value(each) for each in item] if isinstance(item, list) else item


def assert_matches(got, expected, case):
    if expected is None or isinstance(expected, list):
        assert (got is None) == (expected is None) and len(got or ()) == len(expected or ())
        for pair in zip(got or (), expected or (), strict=True):
            assert_matches(*pair, case)
        return
    got, expected = np.asarray(got), np.asarray(expected)
    assert got.shape == expected.shape
    if expected.dtype.kind in "OUS":
        assert got.astype(str).tolist() == expected.astype(str).tolist()
        return
    assert got.dtype == expected.dtype
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(got, expected)
    else:  # onnx's own runner allows bfloat16 two units in the last place
        rtol = max(case.rtol, 2**-6) if expected.dtype.name == "bfloat16" else case.rtol
        np.testing.assert_allclose(got.astype(np.float64), expected.astype(np.float64), rtol=rtol, atol=case.atol)


def assert_has_type(array, kind):
    if isinstance(kind, Tensor):
        assert kind.dtype is None or kind.dtype == array.dtype, f"typed {kind}, and is {array.dtype}"
        if kind.shape is not None:
            sizes = zip(kind.shape, array.shape, strict=True)
            assert all(dim == size or not isinstance(dim, int) for dim, size in sizes), f"{kind} is {array.shape}"


def check(case, graph, executor, runs=1):
    run = executor(graph)
    weights = {tensor.name for tensor in case.model.graph.initializer}
    for inputs, expected in list(case.data_sets) * runs:
        given = zip(case.model.graph.input, inputs, strict=False)
        with warnings.catch_warnings(action="ignore"):
            got = run(*(as_value(item) for info, item in given if info.name not in weights))
        got = jit.to(got, "cpu")
        got = got if len(graph.outputs) > 1 else (got,)
        for value, result, wanted in zip(graph.outputs, got, expected, strict=True):
            assert_matches(result, as_value(wanted), case)
            assert_has_type(result, value.type)


def is_listed(case, table):
    return any(re.fullmatch(pattern, case.name) for pattern in table)


@functools.cache
def failure(position):
    """What goes wrong with a case, if anything does."""
    case = node_cases()[position]
    try:
        graph = jit.load(case.model)
        assert "flaws" not in graph.meta
        check(case, graph, jit.SimpleExecutor)
    except (AssertionError, jit.Error) as error:
        return error
    if position % STRIDE == 0:
        check(case, jit.optimize(graph), jit.SimpleExecutor)
        check(case, graph, jit.StaticExecutor, runs=2)  # the first run measures, and the second uses the arena
        if machine.is_installed():
            check(case, graph, functools.partial(jit.StaticExecutor, compile=True), runs=2)
    return None


@pytest.mark.parametrize("group", range(GROUPS))
def test_node_cases(group):
    size = -(-len(node_cases()) // GROUPS)
    unexpected = {
        case.name: error
        for at, case in list(enumerate(node_cases()))[group * size : (group + 1) * size]
        if (error := failure(at)) and not is_listed(case, DIFFERENT if isinstance(error, AssertionError) else NOT_RUN)
    }
    assert not unexpected


def test_the_listed_cases_are_few():
    """The patterns excuse the 44 that the manual counts, and none that passes, but for images where Pillow is."""
    listed = {case.name: at for at, case in enumerate(node_cases()) if is_listed(case, DIFFERENT | NOT_RUN)}
    assert len(listed) <= 44
    assert [name for name, at in listed.items() if not failure(at) and "image_decoder" not in name] == []


@pytest.mark.parametrize("group", range(GROUPS))
def test_node_cases_on_a_device(group, device):
    unexpected = {}
    for at, case in list(enumerate(node_cases()))[group :: GROUPS * STRIDE]:
        try:
            with delays(0):
                check(case, jit.load(case.model), functools.partial(jit.SimpleExecutor, device=device))
        except (AssertionError, jit.Error) as error:
            unexpected |= {} if failure(at) else {case.name: str(error)[:200]}
    assert not unexpected
