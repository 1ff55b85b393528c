"""Faults that are planted in Inductor's lowerings, and wrong backward functions."""

import contextlib
import shutil

import pytest

from support.torch_models import nn, torch

aten = torch.ops.aten
needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="Inductor needs a C++ compiler")


@contextlib.contextmanager
def uncached():
    """Inductor's caches do not know of a planted fault."""
    with (
        torch._inductor.config.patch(fx_graph_cache=False),
        torch._functorch.config.patch(enable_autograd_cache=False),
    ):
        yield


@contextlib.contextmanager
def lowered_as(op, other):
    """Inductor generates the kernel of `other` for `op`."""
    from torch._inductor.lowering import lowerings

    right, lowerings[op] = lowerings[op], lowerings[other]
    try:
        with uncached():
            yield
    finally:
        lowerings[op] = right


class WithBackward(nn.Module):
    """Has the forward of a module, and `backward(module, x, gradient)` for the gradient of its input."""

    def __init__(self, module, backward):
        super().__init__()

        class Function(torch.autograd.Function):
            @staticmethod
            def forward(context, x):
                context.save_for_backward(x)
                return module(x)

            @staticmethod
            def backward(context, gradient):
                return backward(module, *context.saved_tensors, gradient)

        self.function = Function

    def forward(self, x):
        return self.function.apply(x)
