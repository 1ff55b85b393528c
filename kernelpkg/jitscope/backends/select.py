"""Picks the back end for a device. The two that launch kernels on an accelerator are defined here."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

from jitscope.backends import cuda
from jitscope.backends.group import Backend, FusedOp, FusionGroup, Launch
from jitscope.backends.tiled import HostBackend, Tiled
from jitscope.devices.base import Array, Device
from jitscope.devices.cuda import Cuda
from jitscope.devices.sim import Sim
from jitscope.devices.sim_cupy import flushing

_THREADS, _MOST_BLOCKS = 256, 1 << 16


class CudaBackend(Backend):
    """Compiles a group's CUDA C through CuPy."""

    def __init__(self, device: Cuda) -> None:
        self.device = device

    def can_fuse(self, step: FusedOp, shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
        return cuda.supports(step)

    def fuse(self, group: FusionGroup) -> Launch:
        source = cuda.generate(group)
        kernel = self.device.cupy.RawKernel(source.text, cuda.NAME, cuda.OPTIONS)
        grid = (min(-(-math.prod(group.shape) // _THREADS), _MOST_BLOCKS),)

        def launch(operands: Sequence[Any], results: Sequence[Array]) -> None:
            self.device.select()
            kernel(grid, (_THREADS,), source.arguments(operands, results))

        return launch


class SimBackend(Backend):
    """Fuses what a card would, and queues the host's kernel on the simulated stream."""

    def __init__(self, device: Sim) -> None:
        self.device = device

    def can_fuse(self, step: FusedOp, shape: tuple[int, ...], strides: tuple[int, ...]) -> bool:
        return cuda.supports(step)

    def fuse(self, group: FusionGroup) -> Launch:
        steps = tuple(step._replace(function=flushing(step.function)) for step in group.steps)
        device, tiled, source = self.device, Tiled(group._replace(steps=steps)), cuda.generate(group)

        def launch(operands: Sequence[Any], results: Sequence[Array]) -> None:
            source.arguments(operands, results)  # a number that does not fit fails at the launch, as on a card
            buffers = [[each.buffer if device.owns(each) else each for each in side] for side in (operands, results)]
            device.current_stream().launch(functools.partial(tiled, *buffers))

        return launch


def backend_for(device: Device) -> Backend:
    if isinstance(device, Cuda):
        return CudaBackend(device)
    return SimBackend(device) if isinstance(device, Sim) else HostBackend()
