"""The other ways to compile a model, by which a fault is put down to a stage of `torch.compile`.

Each stage is taken away in turn, from Dynamo down to Inductor. Within Inductor, single settings are tried.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch._inductor import lowering

from jitscope.base.hooking import private
from jitscope.ir.graph import Node
from jitscope.runtimes.session import Control
from jitscope.runtimes.torch.dynamo import Region
from jitscope.runtimes.torch.inductor import compile_with, compiling_anew

RunIn = Callable[[Region, Sequence[Any]], list[Any]]

_BACKENDS = (
    ("eager", "AOTAutograd"),
    ("aot_eager", "a decomposition"),
    ("aot_eager_decomp_partition", "Inductor"),
)
"""Each has one more stage than the last. It stands with the stage that it lacks and the next one has."""
_PASSES = (
    ({"pattern_matcher": False}, "one of Inductor's pattern rewrites"),
    ({"use_joint_graph_passes": False}, "one of Inductor's joint graph passes"),
    ({"use_post_grad_passes": False}, "one of Inductor's post-grad passes"),
    ({"use_pre_grad_passes": False}, "one of Inductor's pre-grad passes"),
)
_KERNELS = (
    ({"cpp.simdlen": 1}, "Inductor's vectorized code"),
    ({"allow_buffer_reuse": False, "inplace_buffers": False}, "Inductor's reuse of buffers"),
    ({"max_fusion_size": 1}, "Inductor's fusion of kernels"),
    ({"emulate_precision_casts": True}, "the precision that Inductor keeps inside a kernel"),
    ({"layout_optimization": False}, "Inductor's choice of layouts"),
)
_MOST_OPS = 6  # whose lowerings are tried, since each takes a compilation


def stages(run: RunIn, of_inductor: Callable[[], list[Control]] | None) -> list[Control]:
    """The controls that are finer than not compiling at all. Any other backend than Inductor is taken as a whole."""
    finer: Callable[[], list[Control]] = of_inductor or list
    for name, culprit in reversed(_BACKENDS if of_inductor else [("eager", "its backend")]):
        region = functools.partial(Region, functools.partial(_compile_by, name), compiling_anew)
        finer = [_control(f'backend="{name}"', culprit, run, region)._replace(finer=finer)].copy
    return finer()


def _compile_by(name: str, backend: Any, graph: torch.fx.GraphModule, inputs: Sequence[Any]) -> Any:
    return torch._dynamo.lookup_backend(name)(graph, inputs)


def of_inductor(run: RunIn, operators: Mapping[Any, Sequence[Node]], *, in_kernel: bool) -> list[Control]:
    """`operators` has the suspected nodes, the likeliest first. With `in_kernel`, the last FX graph is right."""
    found = []
    if in_kernel:
        lowered = (op for op in operators if isinstance(op, torch._ops.OpOverload) and op in lowering.lowerings)
        own = [op for op in lowered if op not in lowering.fallbacks and not op.is_view]
        found += [_with_fallback(run, op)._replace(nodes=operators[op]) for op in own[:_MOST_OPS]]
    return found + [_with_options(run, *each) for each in (_KERNELS if in_kernel else _PASSES)]


def _control(setting: str, culprit: str, run: RunIn, new_region: Callable[[], Region]) -> Control:
    def run_once(inputs: Sequence[Any]) -> list[Any]:
        with contextlib.closing(new_region()) as region:
            return run(region, inputs)

    return Control(setting, culprit, run_once)


def _with_options(run: RunIn, options: dict[str, Any], culprit: str) -> Control:
    region = functools.partial(Region, functools.partial(compile_with, options), compiling_anew)
    return _control(f"options={options}".replace("'", '"'), culprit, run, region)


def _with_fallback(run: RunIn, op: Any) -> Control:
    region = functools.partial(Region, functools.partial(compile_with, {}), functools.partial(_falling_back, op))
    setting = f"torch._inductor.lowering.make_fallback(torch.ops.{op})"
    return _control(setting, f"Inductor's kernel for {op.overloadpacket}", run, region)


@contextlib.contextmanager
def _falling_back(op: Any) -> Iterator[None]:
    """Have Inductor call torch's own kernel for one operator."""
    tables = [private(lowering, name) for name in ("lowerings", "fallbacks", "needs_realized_inputs")]
    saved = [table.copy() for table in tables]
    try:
        lowering.make_fallback(op, warn=False)
        with compiling_anew():
            yield
    finally:
        for table, content in zip(tables, saved, strict=True):
            table.clear()
            table.update(content)
