"""The passes of onnxscript's optimizer and of onnxslim."""

from __future__ import annotations

import contextlib
import functools
from typing import Any

from jitscope.base.hooking import hooked, private
from jitscope.outside.compilers.hooks import Notes, check_names, library

_SLIM_PASSES = {
    "graph_fusion": "graph_fusion",
    "dead_node_elimination": "dead_node_elimination",
    "subexpression_elimination": "subexpression_elimination",
    "tie_weights": "weight_tying",
}
"""Each function, with the name of its switch."""
_SLIM_OPTIONS = (
    *("inputs", "outputs", "input_shapes", "dtype", "size_threshold", "no_shape_infer", "skip_optimizations"),
    *("skip_fusion_patterns", "model_check", "model_check_inputs", "verbose"),
)
"""The keywords that `onnxslim.slim` reads when it returns a model. It takes any other, and ignores it."""


def onnxscript(model: Any, notes: Notes, options: dict[str, Any]) -> None:
    optimizer, ir = library("onnxscript.optimizer", "onnxscript"), library("onnx_ir", "onnxscript")

    def around(original: Any, self: Any, given: Any) -> Any:
        if isinstance(self, ir.passes.Sequential) or notes.running:
            return original(self, given)
        notes.running = name = type(self).__name__
        if (result := original(self, given)).modified:
            notes.add(name, ir.to_proto(result.model))
        notes.running = ""
        return result

    with hooked(private(ir.passes, "PassBase"), "__call__", around):
        result = optimizer.optimize(model, **options)
    notes.add("onnxscript", result)


def onnxslim(model: Any, notes: Notes, options: dict[str, Any]) -> None:
    slim, passes = library("onnxslim", "onnxslim"), library("onnxslim.core.optimization", "onnxslim")
    surgeon, settings = private(passes, "gs"), private(passes, "OptimizationSettings")
    check_names(options, _SLIM_OPTIONS, "The call")
    check_names(options.get("skip_optimizations") or (), settings.keys(), "skip_optimizations")
    patterns = private(passes, "get_fusion_patterns")()
    check_names(options.get("skip_fusion_patterns") or (), patterns, "skip_fusion_patterns")

    def around(name: str, original: Any, graph: Any, *args: Any, **kwargs: Any) -> Any:
        if notes.running:  # a pass calls itself for each subgraph
            return original(graph, *args, **kwargs)
        notes.running = name
        result = original(graph, *args, **kwargs)
        notes.add(name, surgeon.export_onnx(graph.copy().cleanup().toposort()))
        return result

    with contextlib.ExitStack() as stack:
        for switch, state in settings.stats().items():
            stack.callback(setattr, settings, switch, state)
        for function, name in _SLIM_PASSES.items():
            stack.enter_context(hooked(passes, function, functools.partial(around, name)))
        stack.enter_context(hooked(surgeon.Graph, "fold_constants", functools.partial(around, "constant_folding")))
        result = slim.slim(model, **options)
    notes.add("onnxslim", result)
