"""The graphs inside torch.compile, which take everything as an argument: inputs, weights and sizes.

A `Signature` says what each argument is, so that they read like any other model: weights are constants under their
module's names, and a dynamic size is read from the input that has it.
"""

from __future__ import annotations

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import fx
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import _disable_current_modes

from jitscope.importers.torch.emit import Entry, Store, settle
from jitscope.importers.torch.fx import Converter, example_type, is_aten_level
from jitscope.importers.torch.program import AnyModule
from jitscope.ir.graph import Graph

_ROOT = re.compile(r"[LG]\['([^']*)'\]")
_STEP = re.compile(r"(?:\._modules|\._parameters|\._buffers)?\['?([^'\]]*)'?\]")


class Argument(NamedTuple):
    name: str
    example: Any  # torch's fake tensor or symbolic number
    value: Any  # what the recorded run had, as an array or a number
    is_weight: bool = False


class Call(NamedTuple):
    """An fx graph of `aten` ops, with a key for each of its arguments and results."""

    module: fx.GraphModule
    takes: Sequence[str]
    gives: Sequence[str]


class Signature(NamedTuple):
    name: str
    arguments: Mapping[str, Argument]  # by key, in the order of the graph's inputs
    results: Sequence[str]  # keys
    modules: Mapping[str, str]  # the name within the user's model of each variable that holds a module


WRITTEN = "new "
"""Ahead of an argument's key, this is the key of a result that is to be written to that argument."""


def dotted(path: str, modules: Mapping[str, str]) -> str:
    """`block.0.weight` for Dynamo's `L['self']._modules['block'][0]._parameters['weight']`."""
    if (root := _ROOT.search(path)) is None:
        return path
    rest = _STEP.sub(r".\1", path[root.end() :]).partition(")")[0].replace("._modules.", ".")
    return (modules.get(root[1], root[1]) + rest).strip(".")


def from_lifted(signature: Signature, *calls: Call) -> Graph:
    """The graph that makes these calls in turn."""
    store = Store(copy=False)
    with _disable_current_modes():
        return settle(store, lambda: _Lifted(signature, store).run(calls))


class _Lifted(Converter):
    def __init__(self, signature: Signature, store: Store) -> None:
        super().__init__(signature.name, "torch.fx", store)
        self.signature = signature

    def module_names(self, paths: list[str]) -> list[str]:
        modules = self.signature.modules
        return [modules.get("self", ""), *(dotted(path, modules) for path in paths)]

    def attribute(self, module: AnyModule, node: fx.Node, value: Any) -> Entry:
        if (known := next((x for x in self.signature.arguments.values() if x.example is value), None)) is not None:
            return self.store.hold(known.name, known.value)
        return super().attribute(module, node, value)

    def run(self, calls: Sequence[Call]) -> Converter:
        self.reserve({node.name for call in calls for node in call.module.graph.nodes if node.op != "placeholder"})
        entries = self._bind()
        for module, takes, gives in calls:
            for key, result in zip(gives, self.inline(module, [entries[key] for key in takes]), strict=True):
                entries[key] = result
                if key.startswith(WRITTEN):
                    self.node("aten::copy_", [entries[key.removeprefix(WRITTEN)], result], {}, ["write_back"])
        self.graph.body.end.set_inputs(self.value(entries[key]) for key in self.signature.results)
        for size in [node for node in self.graph.body if node.op == "aten::sym_size" and not node.output.uses]:
            size.unlink()
        return self

    def _bind(self) -> dict[str, Entry]:
        entries: dict[str, Entry] = {}
        arguments = list(self.signature.arguments.items())
        axes = {
            str(size): (key, axis)
            for key, each in reversed(arguments)
            if isinstance(each.example, torch.Tensor) and not each.is_weight
            for axis, size in enumerate(each.example.shape)
        }
        sizes = {key for key, each in arguments if isinstance(each.example, torch.SymInt) and str(each.example) in axes}
        for key, each in arguments:
            if each.is_weight:
                entries[key] = self.store.hold(each.name, each.value)
            elif key not in sizes:
                entries[key] = self.builder.add_input(each.name, example_type(each.example))
        for key, each in arguments:
            if key in sizes and not each.is_weight:
                tensor, axis = axes[str(each.example)]
                entries[key] = self.node("aten::sym_size", [entries[tensor]], {"dim": axis}, [str(each.example)]).output
        return entries


class _Plain(fx.Interpreter):
    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        if getattr(target, "__name__", "") == "tag_activation_checkpoint":  # it matters to the backward alone
            return _Plain(args[0]).run(*args[1:])
        return super().call_function(target, args, kwargs)


def to_aten(module: fx.GraphModule, examples: Sequence[Any]) -> fx.GraphModule:
    """One of Dynamo's graphs, which call torch's Python functions, with the operators that those come to.

    Composite operators stay whole, unless autocast is on: its casts are made below them.
    """

    def run(*args: Any) -> Any:
        return _Plain(module).run(*args)

    for whole in (True, False)[torch._C._is_any_autocast_enabled() :]:
        with _tracing(examples):
            traced = make_fx(run, pre_dispatch=whole)(*examples)
        for node in traced.graph.find_nodes(op="call_function", target=torch._C._set_grad_enabled):
            traced.graph.erase_node(node)
        if is_aten_level(traced):
            break
    return traced


@contextlib.contextmanager
def _tracing(examples: Sequence[Any]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        stack.enter_context(_disable_current_modes())
        fakes = (x.fake_mode for x in examples if isinstance(x, torch._subclasses.FakeTensor))
        mode = next(fakes, None) or torch._guards.TracingContext.get().fake_mode
        for context in (mode, torch.no_grad(), fx.traceback.preserve_node_meta()):
            stack.enter_context(context)
        stack.enter_context(mode.shape_env.ignore_fresh_unbacked_symbols())
        stack.enter_context(mode.shape_env.suppress_guards())
        stack.callback(setattr, mode, "allow_non_fake_inputs", mode.allow_non_fake_inputs)
        mode.allow_non_fake_inputs = True  # under freezing, the weights are real
        yield
