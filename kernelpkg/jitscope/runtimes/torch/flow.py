"""Follows autograd through one run: which tensor is the gradient of which value, and where none flows back.

Autograd has a node for each op that needs a gradient. A node's number and one of its outputs stand for a forward value.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import inspect
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import torch

from jitscope.ir.graph import Source
from jitscope.runtimes.torch.places import definition_of


class Function(NamedTuple):
    """One use of an `autograd.Function` of the user's. It has no `name` if torch made it for a custom operator."""

    name: str
    sequence: int
    definition: Source | None  # of its backward


class Flow:
    """`label` gives what a listener knows a tensor by, and `values`, `gradients` and `parts` hold such labels."""

    def __init__(self, label: Callable[[torch.Tensor], Any]) -> None:
        self._label = label
        self.has_begun = False
        self.function: Function | None = None  # whose backward is running
        self.values: dict[Hashable, Any] = {}
        self.gradients: dict[Hashable, Any] = {}
        self.parts: dict[Hashable, list[Any]] = collections.defaultdict(list)
        self.withheld: list[tuple[Hashable, Function]] = []  # the values for which a backward gave None

    def note_value(self, tensor: torch.Tensor) -> None:
        """The forward uses a tensor that needs a gradient."""
        with contextlib.suppress(RuntimeError):  # torch refuses to tell the node of some views that were written to
            self.values.setdefault(_key_of(tensor), self._label(tensor))

    def note_ends(
        self, outputs: Mapping[torch.Tensor, torch.Tensor], leaves: Mapping[torch.Tensor, torch.Tensor]
    ) -> None:
        """The gradients that the backward began with, and those that it gave."""
        for output, gradient in outputs.items():
            self.note_value(output)
            self.parts[_key_of(output)].append(self._label(gradient))
        for leaf, gradient in leaves.items():
            self.note_value(leaf)
            self.gradients[_key_of(leaf)] = self._label(gradient)

    @contextlib.contextmanager
    def following(self, outputs: Sequence[torch.Tensor]) -> Iterator[None]:
        """A block in which the backward from some outputs runs."""
        self.has_begun = True
        with contextlib.ExitStack() as hooks:
            for node in _nodes(outputs):
                hooks.enter_context(node.register_prehook(functools.partial(self._enter, node)))
                hooks.enter_context(node.register_hook(functools.partial(self._leave, node)))
            yield

    def _enter(self, node: Any, gradients: Sequence[torch.Tensor | None]) -> None:
        self.function = _function_of(node)
        for at, gradient in enumerate(gradients):
            if gradient is not None:
                self.gradients[_key(node, at)] = self._label(gradient)

    def _leave(self, node: Any, made: Sequence[torch.Tensor | None], given: Sequence[torch.Tensor | None]) -> Any:
        """A gradient that is only passed on gets an alias, so that each is a value of its own in the graph."""
        seen, parts = {id(each) for each in given}, []
        for part, (target, at) in zip(made, node.next_functions, strict=True):
            if target is not None and part is not None:
                is_passed_on = id(part) in seen and part.layout == torch.strided
                seen.add(id(part))
                part = torch.ops.aten.alias(part) if is_passed_on else part
                self.parts[_key(target, at)].append(self._label(part))
            elif target is not None and self.function is not None:
                self.withheld.append((_key(target, at), self.function))
            parts.append(part)
        self.function = None
        return tuple(parts)


def _key_of(tensor: torch.Tensor) -> Hashable:
    return id(tensor) if tensor.grad_fn is None else _key(tensor.grad_fn, tensor.output_nr)


def _key(node: Any, output: int) -> Hashable:
    return id(node.variable) if _is_leaf(node) else (node._sequence_nr(), output)


def _is_leaf(node: Any) -> bool:
    return isinstance(node, torch._C._functions.AccumulateGrad)


def _nodes(outputs: Iterable[torch.Tensor]) -> set[Any]:
    pending, found = [each.grad_fn for each in outputs], set()
    while pending:
        if (node := pending.pop()) is not None and node not in found and not _is_leaf(node):
            found.add(node)
            pending += [target for target, _ in node.next_functions]
    return found


def _function_of(node: Any) -> Function | None:
    """None for torch's own nodes, among which are the Functions for compiled code and for a module's hooks."""
    if (kind := getattr(node, "_forward_cls", None)) is None:
        return None
    if kind.__name__.startswith("GeneratedBackwardFor"):
        return Function("", node._sequence_nr(), None)
    backward = kind.backward if kind.vjp is torch.autograd.Function.vjp else kind.vjp
    definition = definition_of(inspect.unwrap(backward))
    return None if definition is None else Function(kind.__name__, node._sequence_nr(), definition)
