"""Makes the graph of one eager run from the operators that it called, with no export."""

from __future__ import annotations

import functools
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch.utils.weak import WeakIdKeyDictionary

from jitscope.base.trees import leaves
from jitscope.dialects.aten import tensors
from jitscope.dialects.aten.dtypes import BY_NAME
from jitscope.importers.torch.emit import Emitter, Entry, Store, settle
from jitscope.importers.torch.fx import example_type
from jitscope.importers.torch.origins import scope_of
from jitscope.ir.graph import Node, Value
from jitscope.ir.types import Type, type_of
from jitscope.runtimes.backward import Backward, Cut, OwnCode
from jitscope.runtimes.torch.flow import Flow, Function
from jitscope.runtimes.torch.places import Place
from jitscope.runtimes.torch.recorder import place_in
from jitscope.runtimes.torch.state import State, storage_key

_LIFT = torch.ops.aten.lift_fresh.default._schema.name
_DETACH = torch.ops.aten.detach.default._schema.name
_ADD = torch.ops.aten.add.Tensor._schema.name
_LEAST_GAP = 16  # elements


class Ref:
    """A tensor that a run was given or has made."""

    def __init__(self, tensor: torch.Tensor | None) -> None:
        self.type: Type = type_of(None) if tensor is None else example_type(tensor)


class Call(NamedTuple):
    """One call of an operator."""

    schema: Any
    given: dict[str, Any]
    results: list[Ref]
    place: Place
    seconds: float
    function: Function | None  # whose backward calls it


class Stop(NamedTuple):
    """The call at a `position` uses a value that needs a gradient, and autograd does not follow that."""

    value: Ref | torch.Tensor
    position: int
    by: str
    place: Place


def results_of(schema: Any, result: Any) -> list[torch.Tensor | None] | None:
    """A result that was not asked for is None, as the gradient of a bias is that a convolution lacks.

    There are none for a number that is taken out of a tensor. That is no value of the graph: its uses are literals.
    """
    results = list(result) if isinstance(result, list | tuple) else [result]
    if not schema.returns:
        return []
    made = [each for each in results if each is not None]
    return results if (made or not results) and all(isinstance(each, torch.Tensor) for each in made) else None


class Calls:
    """Listens to one run, and keeps its calls with a `Ref` in place of each tensor."""

    is_rehearsal = False

    def __init__(self, inputs: Sequence[torch.Tensor], state: State, *, follows_gradients: bool = False) -> None:
        self._state, self._follows_gradients = state, follows_gradients
        self.flow = Flow(self.entry)
        self.stops: list[Stop] = []
        self._detached = WeakIdKeyDictionary()  # for each such tensor, where it was detached
        self.unseen: dict[int, torch.Tensor] = {}  # by id: the results of work that called no operators
        self.calls: list[Call] = []
        self.unwritten: dict[int, torch.Tensor] = {}  # by id: what a tensor that no operator made held at first
        self.lifted: set[int] = set()  # the ids of those that were made from arrays or lists during the run
        self._refs = WeakIdKeyDictionary()
        self._outside: set[int] = set()  # the storages of those tensors
        self.inputs = [self._new(each) for each in inputs]

    def _new(self, tensor: torch.Tensor) -> Ref:
        self._refs[tensor] = ref = Ref(tensor)
        return ref

    def entry(self, item: Any) -> Any:
        if isinstance(item, torch.Tensor):
            if (ref := self._refs.get(item)) is None:
                self._outside.add(storage_key(item))
            return ref or item
        if isinstance(item, list | tuple):
            return tuple(map(self.entry, item))
        if isinstance(item, torch.dtype | torch.layout | torch.memory_format | torch.device):
            return BY_NAME.get(tensors.name_of(item), tensors.name_of(item))
        return item

    def will_write(self, tensor: torch.Tensor) -> bool:
        if tensor not in self._refs and id(tensor) not in self.unwritten:
            self.unwritten[id(tensor)] = tensor.clone()
        return tensor not in self._refs or storage_key(tensor) in self._outside

    def hear(self, schema: Any, given: dict[str, Any], result: Any, seconds: float) -> None:
        if (results := results_of(schema, result)) is not None:
            if schema.name == _LIFT:
                self.lifted.add(id(given["self"]))
            entries = {name: self.entry(item) for name, item in given.items()}
            place = place_in(self._state, is_backward=self.flow.has_begun)
            if self._follows_gradients and not place.is_backward:
                self._follow(schema, given, place)
            refs = [Ref(None) if each is None else self._new(each) for each in results]
            self.calls.append(Call(schema, entries, refs, place, seconds, self.flow.function))
        elif self._follows_gradients and not self.flow.has_begun and getattr(given.get("self"), "requires_grad", False):
            self._stop_at_maker(given["self"], "its conversion to a number", place_in(self._state, is_backward=False))

    def _follow(self, schema: Any, given: dict[str, Any], place: Place) -> None:
        """Note the operands that need a gradient, and those that get none from this call."""
        for tensor in (each for each in leaves(given) if isinstance(each, torch.Tensor)):
            if tensor.requires_grad:
                self.flow.note_value(tensor)
            if place.applied is not None:
                continue
            if tensor in self._detached:
                self.stops.append(Stop(self.entry(tensor), len(self.calls), "a detach", self._detached[tensor]))
            elif tensor.requires_grad and (schema.name == _DETACH or not torch.is_grad_enabled()):
                by = "a detach" if schema.name == _DETACH else "torch.no_grad()"
                self.stops.append(Stop(self.entry(tensor), len(self.calls), by, place))

    def note_outputs(self, outputs: Iterable[torch.Tensor]) -> None:
        for tensor in (each for each in outputs if each in self._detached):
            self._stop_at_maker(tensor, "a detach", self._detached[tensor])

    def _stop_at_maker(self, tensor: torch.Tensor, by: str, place: Place) -> None:
        """For a value that leaves the graph, so that no op reads it."""
        value = self.entry(tensor)
        made = (at for at in reversed(range(len(self.calls))) if any(x is value for x in self.calls[at].results))
        self.stops.append(Stop(value, next(made, 0), by, place))

    def alias(self, tensor: torch.Tensor, other: torch.Tensor) -> None:
        if self._follows_gradients and not self.flow.has_begun:
            if tensor.requires_grad:
                self._detached[other] = place_in(self._state, is_backward=False)
            elif tensor in self._detached:  # `numpy` detaches once more
                self._detached[other] = place = self._detached[tensor]
                if place.applied is None:
                    self._stop_at_maker(tensor, "a detach", place)
        if tensor in self._refs:
            self._refs[other] = self._refs[tensor]

    def label(self, tensor: torch.Tensor) -> Ref | None:
        return self._refs.get(tensor)

    def attach(self, label: Ref | None, tensor: torch.Tensor) -> None:
        if label is not None:
            self._refs[tensor] = label
        elif tensor not in self._refs and storage_key(tensor) not in self._state.storages:
            self.unseen[id(tensor)] = tensor


class Converter(Emitter):
    """`results` has each call's operator and the names of its results, and `nodes` the name of its node."""

    def __init__(self, title: str, store: Store, names: Mapping[int, str], run: Calls) -> None:
        super().__init__(title, "torch.eager", store)
        self._names, self._run = names, run
        self._values: dict[Ref, Value] = {}
        self._gaps: list[Entry] = []
        self.nodes: list[str] = []
        self.backward = Backward()
        self._forward: dict[Hashable, tuple[Node, Place]] = {}  # the op of each number in autograd's sequence

    def _entry(self, item: Any) -> Entry:
        if isinstance(item, tuple):
            return tuple(map(self._entry, item))
        if not isinstance(item, torch.Tensor):
            return self._values[item] if isinstance(item, Ref) else item
        held = self.store.hold(self._names.get(id(item), "tensor"), self._run.unwritten.get(id(item), item), id(item))
        is_lifted = id(item) in self._run.lifted and item.is_floating_point() and item.numel() >= _LEAST_GAP
        if is_lifted or id(item) in self._run.unseen:
            self._gaps.append(held)
        return held

    def convert(self, inputs: Sequence[str], outputs: Sequence[tuple[str, Any]]) -> Converter:
        build = self.builder
        self._values = {x: build.add_input(name, x.type) for x, name in zip(self._run.inputs, inputs, strict=True)}
        for call in self._run.calls:
            place = call.place
            build.scope, build.source = _scope(place.modules), place.source
            name = call.schema.name.rpartition("::")[2]
            given = {key: self._entry(item) for key, item in call.given.items()}
            node = self.call(call.schema, given, [name] * len(call.results))
            results = node.outputs
            if len(results) == 1 and _gives_list(call.schema):
                results = [build.op("getitem", results[0], build.constant(0))]
            for ref, value in zip(call.results, results, strict=True):
                self._values[ref], value.type = value, ref.type
            self.nodes.append(node.name)
            if place.is_backward:
                self._place_backward(node, call)
            elif place.sequence not in self._forward or (place.applied and self._forward[place.sequence][1].applied):
                self._forward[place.sequence] = node, place  # of a Function, the last op
        results = [self.value(self._entry(item)) for _, item in outputs]
        for (name, _), value in zip(outputs, results, strict=True):
            if name and value.node is not None:
                value.name = self.graph.value_names.claim(name)
        self.graph.body.end.set_inputs(results)
        self._name_flow()
        return self

    def _place_backward(self, node: Node, call: Call) -> None:
        """A backward op stands in the module of its forward op. It has that op's line, unless it has its own."""
        place, function, own = call.place, call.function, None
        forward, origin = self._forward.get(function.sequence if function else place.sequence, (None, None))
        self.backward.forward_of[node.name] = forward.name if forward else ""
        if place.is_checkpointed:
            own = OwnCode("checkpoint", "", 0)
        elif function is not None:
            applied = origin.applied[1] if origin and origin.applied else None
            own = OwnCode("function", function.name or (forward.op if forward else ""), function.sequence, applied)
            node.source = place.source or function.definition
        elif place.entry and not place.entry.startswith("__torch_"):  # a tensor subclass only computes torch's ops
            own = OwnCode("hook", place.entry, hash(place.sequence))
        if own is not None:
            self.backward.own_code[node.name] = own
        if forward is None or origin is None:  # as in a hook on a parameter
            node.scope = node.scope or next((x.node.scope for x in node.inputs if x.node and x.node.scope), "")
        elif not (place.is_checkpointed and place.modules):
            node.scope = _scope(origin.applied[0]) if origin.applied else forward.scope
            node.source = (node.source if own else None) or forward.source

    def _name_flow(self) -> None:
        """Say in the names of the graph what the run's `Flow` has seen."""
        flow, found = self._run.flow, self.backward

        def name(item: Any) -> str:
            entry = self._entry(item)
            value = entry if isinstance(entry, Value) else self.visible.get(entry)
            return value.name if value else ""

        for key, item in flow.values.items():
            if key in flow.gradients and (gradient := name(flow.gradients[key])):
                found.gradients.setdefault(name(item), gradient)
                found.parts[gradient] = list(map(name, flow.parts[key]))
        terms = {each for parts in found.parts.values() if parts[1:] for each in parts}
        for node in self.graph.body:
            if node.op == _ADD and node.name not in found.own_code and terms.issuperset(x.name for x in node.inputs):
                found.sums.add(node.name)
                terms.update({node.output.name}.difference(found.parts))
        for stop in self._run.stops:
            place = stop.place
            found.cuts.append(
                Cut(name(stop.value), self.nodes[stop.position], stop.by, _scope(place.modules), place.source)
            )
        for key, function in flow.withheld:
            if key in flow.values and function.sequence in self._forward:
                node, place = self._forward[function.sequence]
                by = f"a None from the backward of {function.name or node.op}"
                scope = _scope(place.applied[0]) if place.applied else node.scope
                found.cuts.append(Cut(name(flow.values[key]), node.name, by, scope, function.definition or node.source))

    @property
    def results(self) -> list[tuple[str, list[str]]]:
        return [(call.schema.name, [self._values[ref].name for ref in call.results]) for call in self._run.calls]

    @property
    def gaps(self) -> frozenset[str]:
        """The constants that were made outside torch during the run, as by NumPy from a tensor."""
        results = (value for held, value in self.placed if held in self._gaps)
        return frozenset(value.name for value in results)


def graph_of(run: Calls, title: str, names: Mapping[int, str], inputs: Sequence[str], outputs: Any) -> Converter:
    """`names` are those of the user's tensors, by id. The graph shares their memory."""
    store, converters = Store(copy=False), list[Converter]()

    def attempt() -> Emitter:
        converters.append(Converter(title, store, names, run))
        return converters[-1].convert(inputs, outputs)

    settle(store, attempt)
    return converters[-1]


_scope = functools.lru_cache(maxsize=4096)(scope_of)


def _gives_list(schema: Any) -> bool:
    return len(schema.returns) == 1 and schema.returns[0].type.kind() == "ListType"
