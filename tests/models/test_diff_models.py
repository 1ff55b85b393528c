"""jit.diff on real models, against disguised copies and against what outside optimizers make of them.

Set JITSCOPE_DIFF_TRIALS=100 for the full number of random trials.
"""

import math
import os

import numpy as np
import pytest

import jitscope as jit
from jitscope.ir.builder import clone
from support.diff_edits import edited_copy, listed, scramble
from support.models import light_model_path, minilm_path
from support.optimizers import by_onnxruntime, by_onnxscript, by_onnxslim, share_in_small_changes

TRIALS = int(os.environ.get("JITSCOPE_DIFF_TRIALS", "20"))


@pytest.fixture(scope="module")
def minilm():
    return jit.load(minilm_path())


def counts(diff):
    return {group.title: len(group.changes) for group in diff.groups}


@pytest.mark.parametrize("reuse_names", [False, True])
def test_minilm_in_disguise_is_unchanged(minilm, reuse_names):
    assert jit.diff(minilm, scramble(minilm, np.random.default_rng(0), reuse_names)[0]).changes == []


def test_seeded_edits_are_listed_and_nothing_else(minilm):
    failed = []
    for seed in range(TRIALS):
        edited, expected = edited_copy(minilm, seed)
        diff = jit.diff(minilm, edited)
        if listed(diff) != set(expected) or not all(change.before + change.after for change in diff.changes):
            failed.append(seed)
    print(f"{TRIALS - len(failed)} of {TRIALS} trials were exact; not the seeds {failed}")
    assert len(failed) <= math.floor(0.05 * TRIALS), failed


@pytest.mark.parametrize("optimizer", [by_onnxruntime, by_onnxslim, by_onnxscript])
def test_minilm_against_an_outside_optimizer(minilm, optimizer, tmp_path):
    optimized = optimizer(minilm_path(), tmp_path)
    diff = jit.diff(minilm, optimized)
    print(f"{share_in_small_changes(diff):.0%} in small changes. {diff.summary}")
    assert share_in_small_changes(diff) >= 0.9
    assert counts(jit.diff(minilm, scramble(optimized, np.random.default_rng(0))[0])) == counts(diff)
    assert not any(change.kind == "modified" and change.before for change in diff.changes)

    edited = clone(optimized)
    weight = next(node for node in edited.nodes() if node.name.endswith("layer.3.output.LayerNorm.weight"))
    array = weight.attrs["value"].copy()
    array[100] = np.nextafter(array[100], np.float32(9))
    weight.attrs = {"value": array}
    change = jit.diff(minilm, edited).change_of(weight)
    assert (change.kind, change.after, change.quiet) == ("modified", [weight], False)

    if optimizer is by_onnxruntime:
        norms = [group for group in diff.groups if group.title.endswith("→ LayerNormalization")]
        assert [(group.kind, len(group.changes)) for group in norms] == [("fused", 13)]
        edited = scramble(optimized, np.random.default_rng(0))[0]
        norm = next(node for node in edited.nodes() if node.op.endswith("LayerNormalization"))
        norm.attrs = {**norm.attrs, "epsilon": norm.attrs["epsilon"] * 1.0001}
        (change,) = jit.diff(optimized, edited).changes
        assert (change.title, change.after) == ("LayerNormalization: epsilon", [norm])
        assert jit.diff(minilm, edited).change_of(norm).title.endswith("→ LayerNormalization: epsilon")


@pytest.mark.parametrize("keeps_names", [True, False])
def test_resnet_against_onnxruntime(tmp_path, keeps_names):
    path = light_model_path("resnet50")
    optimized = by_onnxruntime(path, tmp_path)
    diff = jit.diff(jit.load(path), optimized if keeps_names else scramble(optimized, np.random.default_rng(0))[0])
    print(f"{share_in_small_changes(diff):.0%} in small changes. {diff.summary}")
    assert share_in_small_changes(diff) >= 0.9
    assert counts(diff)["Conv, BatchNormalization, Relu → FusedConv"] == 33
    assert counts(diff)["Conv, BatchNormalization → Conv"] == 20
