"""Traces a module that cannot be exported, so that the graph fails on inputs that would take another path.

A trace keeps no record of the numbers that Python took out of tensors. Here each becomes a condition, that the tensor
has that value again. The conditions leave the trace as further results, and then become assertions.
"""

from __future__ import annotations

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from jitscope.importers.torch.restoring import restored
from jitscope.ir.builder import Builder
from jitscope.ir.graph import Graph

_READS = {"item", "tolist", "numpy", "__array__", "__int__", "__index__", "__float__", "__complex__"}
_ANSWERS = {"__bool__": lambda x: x != 0, "is_nonzero": lambda x: x != 0, "equal": torch.eq, "allclose": torch.isclose}
"""The functions that give a bool, each with the elementwise test that must hold throughout for it to be true."""
_OTHER_PATH = "these inputs take another path through the module than those that it was traced with"


def tensors_in(result: Any) -> list[torch.Tensor]:
    if isinstance(result, Mapping | Sequence) and not isinstance(result, str):
        return [x for item in (result.values() if isinstance(result, Mapping) else result) for x in tensors_in(item)]
    return [result] if isinstance(result, torch.Tensor) else []


class _Conditions(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.found: list[torch.Tensor] = []

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = func(*args, **(kwargs or {})), getattr(func, "__name__", "")
        if not torch.jit.is_tracing():
            return result
        if name in _ANSWERS:
            answer = _ANSWERS[name](*args, **(kwargs or {})).all()
            self.found.append(answer if result else answer.logical_not())
        elif name == "__len__":
            self.found.append(args[0].size(0) == result)
        elif name in _READS:
            now = args[0].detach()
            then = torch.tensor(now.tolist(), dtype=now.dtype, device=now.device).reshape(list(map(int, now.shape)))
            self.found.append(((now == then) | (now.isnan() & then.isnan())).all())
        return result


def traced(module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, int]:
    """A script module that gives the tensors of the module's result and then some conditions, and their number."""
    conditions, twin = _Conditions(), copy.deepcopy(module)

    def results(module: Any, args: Any, result: Any) -> Any:
        tensors = (*tensors_in(result), *conditions.found)
        return result if len(tensors) == 1 and tensors[0] is result else tensors

    twin.register_forward_hook(results)
    examples: dict[str, Any] = {"example_kwarg_inputs": kwargs} if kwargs else {"example_inputs": args}
    with restored(module, twin, args, kwargs), conditions:  # the twin too, so that state starts as the module's
        script = torch.jit.trace(twin, **examples, check_trace=False, strict=False)
    return script, len(conditions.found)


def assert_path(graph: Graph, count: int) -> None:
    """Turn the last `count` outputs of a graph into assertions, each directly after the node that computes it."""
    first = len(graph.outputs) - count
    for condition in dict.fromkeys(graph.outputs[first:]):
        assert condition.node is not None
        builder = Builder(graph, condition.node.next)
        builder.scope, builder.source = condition.node.scope, condition.node.source
        builder.node("aten::_assert_async", [condition], {"assert_msg": _OTHER_PATH}, outputs=0, name="check_path")
    graph.body.end.set_inputs(graph.outputs[:first])
