"""An exported model takes the nested arguments that its module takes."""

import numpy as np
import pytest

import jitscope as jit
from support.torch_models import torch

A, B, C = torch.tensor([1.0, 2.0]), torch.tensor([3.0, 5.0]), torch.tensor([7.0, 11.0])


class Nested(torch.nn.Module):
    def forward(self, X, extra, mask=None, flag=True, pairs=()):
        y = X * extra["attn_mask"] - extra["mask"] + extra["inner"]["a.B"] * extra["inner"]["rate"]
        return (y if flag and mask is None else -y) + sum(a / b for a, b in pairs)


def extra(*order):
    items = {"attn_mask": B, "mask": C, "inner": {"off": None, "a.B": A + 1, "rate": 2.5}}
    return {key: items[key] for key in order or items}


def test_keywords_with_none_a_bool_and_a_nested_dict():
    keywords = {"X": A, "mask": None, "flag": False, "extra": extra(), "pairs": [(A + 2, B + 2)]}
    graph, want = jit.load(Nested(), keywords), Nested()(**keywords).numpy()
    debugger = jit.debug(graph, keywords)
    debugger.resume()
    np.testing.assert_allclose(debugger.result, want)
    run, reordered = jit.SimpleExecutor(graph), extra("inner", "mask", "attn_mask")
    np.testing.assert_allclose(run(pairs=keywords["pairs"], extra=reordered, X=A), want)
    with pytest.raises(jit.Error, match="flag=False"):
        run(**keywords | {"flag": True})
    with pytest.raises(jit.Error, match="no input named"):
        run(**keywords | {"extra": {"misspelt": B, **extra("mask", "inner")}})


def test_a_dict_by_position_is_matched_by_its_keys():
    run = jit.SimpleExecutor(jit.load(Nested(), (A, extra(), None)))
    np.testing.assert_allclose(run(A, extra("mask", "attn_mask", "inner"), None), Nested()(A, extra()).numpy())
