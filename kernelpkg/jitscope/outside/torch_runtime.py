"""Eager torch as a `Runtime`.

The graph of a plain module is made from the operators that it really calls on some inputs, with no export. So it has
the branches that those inputs took, and other inputs get a graph of their own.
"""

from __future__ import annotations

import copy
import inspect
import linecache
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.weak import WeakIdKeyDictionary

from jitscope.base.words import a_kind
from jitscope.compiler.source import file_label
from jitscope.dialects.aten import tensors
from jitscope.dialects.aten.dtypes import BY_NAME
from jitscope.errors import ArgumentError
from jitscope.importers.torch.emit import Emitter, Entry, Store, settle
from jitscope.importers.torch.fx import example_type
from jitscope.importers.torch.origins import scope_of
from jitscope.ir.graph import Graph, Source, Value, as_graph, split_inputs
from jitscope.ir.types import Type
from jitscope.outside.runtime import RunFailed, Runtime, Timing
from jitscope.outside.torch_recorder import Call, own_tensors, run_module, tensors_in


class _Arguments:
    """The arguments of one call. Their tensors are the graph's inputs, and all else stays as it is."""

    def __init__(self, module: torch.nn.Module, inputs: Any) -> None:
        self.args, self.kwargs = tensors.to_torch(split_inputs(inputs))
        self._device = next((each.device for each in module.parameters()), None)
        named = {f"arg{at}": each for at, each in enumerate(self.args)} | self.kwargs
        try:
            bound = inspect.signature(module.forward).bind(*self.args, **self.kwargs)
        except TypeError as error:
            raise ArgumentError(f"{type(module).__name__}.forward does not take these inputs: {error}.") from error
        except ValueError:  # a built-in has no signature
            pass
        else:
            bound.apply_defaults()
            named = dict(bound.arguments)
            gathering = [x.name for x in bound.signature.parameters.values() if x.kind is x.VAR_KEYWORD]
            named |= named.pop(gathering[0], {}) if gathering else {}
        self.tensors = {"_".join(path): tensor for path, tensor in tensors_in(named)}
        self.plain = {name: x for name, x in named.items() if isinstance(x, bool | int | float | str)}

    def with_values(self, values: Sequence[Any]) -> tuple[Any, Any, list[torch.Tensor]]:
        """A deep copy that holds other tensors, and those. The module may do with them what it likes."""
        fresh = [tensors.to_torch(np.array(each)).to(self._device) for each in values]
        args, kwargs = self.args, self.kwargs
        olds = list(self.tensors.values())
        if len(set(map(id, olds))) < len(olds):  # one tensor was given twice, and its places get different values
            args, kwargs = tensors.to_torch(tensors.to_numpy((args, kwargs)))
            olds = [tensor for _, tensor in tensors_in((args, kwargs))]
        return *copy.deepcopy((args, kwargs), {id(old): new for old, new in zip(olds, fresh, strict=True)}), fresh


class _Ref:
    """A tensor that a run was given or has made."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.type: Type = example_type(tensor)


class _Trace:
    """The calls of one run, with a `_Ref` in place of each tensor. `keep` says which results' contents to hold."""

    def __init__(self, inputs: Sequence[torch.Tensor], keep: Callable[[int], bool] = lambda number: False) -> None:
        self._refs = WeakIdKeyDictionary()
        self._keep = keep
        self.made: list[_Ref] = []
        self.kept: dict[int, Any] = {}
        self.calls: list[Call] = []
        self.unwritten: dict[int, torch.Tensor] = {}  # by id: what a tensor that no operator made held at first
        self.inputs = [self._new(each) for each in inputs]

    def _new(self, tensor: torch.Tensor) -> _Ref:
        if self._keep(len(self.made)):
            self.kept[len(self.made)] = np.array(tensors.to_numpy(tensor))
        self.made.append(ref := _Ref(tensor))
        self._refs[tensor] = ref
        return ref

    def entry(self, item: Any) -> Any:
        if isinstance(item, list | tuple):
            return tuple(map(self.entry, item))
        if isinstance(item, torch.dtype | torch.layout | torch.memory_format | torch.device):
            return BY_NAME.get(tensors.name_of(item), tensors.name_of(item))
        return self._refs.get(item, item) if isinstance(item, torch.Tensor) else item

    def will_write(self, tensor: torch.Tensor) -> None:
        if tensor not in self._refs and id(tensor) not in self.unwritten:
            self.unwritten[id(tensor)] = tensor.clone()

    def hear(self, call: Call) -> None:
        """A number that the module takes out of a tensor is no value of the graph: its later uses are literals."""
        results = list(call.result) if isinstance(call.result, list | tuple) else [call.result]
        if call.schema.returns and not all(isinstance(each, torch.Tensor) for each in results):
            return
        given = {name: self.entry(item) for name, item in call.given.items()}
        self.calls.append(call._replace(given=given, result=[self._new(x) for x in results if x is not None]))


class _Converter(Emitter):
    def __init__(self, name: str, store: Store, names: Mapping[int, str]) -> None:
        super().__init__(name, "torch.eager", store)
        self._names = names
        self.values: dict[_Ref, Value] = {}
        self.nodes: list[str] = []  # of each call
        self.has_gaps = False

    def entry(self, item: Any) -> Entry:
        if isinstance(item, tuple):
            return tuple(map(self.entry, item))
        if isinstance(item, torch.Tensor):
            self.has_gaps = self.has_gaps or (id(item) not in self._names and item.numel() > 1)
            return self.store.hold(self._names.get(id(item), "tensor"), self._unwritten.get(id(item), item), id(item))
        return self.values[item] if isinstance(item, _Ref) else item

    def convert(self, trace: _Trace, inputs: Sequence[str], outputs: Sequence[tuple[str, Any]]) -> Emitter:
        build, self._unwritten = self.builder, trace.unwritten
        self.values = {ref: build.add_input(name, ref.type) for ref, name in zip(trace.inputs, inputs, strict=True)}
        for call in trace.calls:
            build.scope, build.source = scope_of(call.modules), call.frame and _source(*call.frame)
            name = call.schema.name.rpartition("::")[2]
            given = {key: self.entry(item) for key, item in call.given.items()}
            is_list = len(call.schema.returns) == 1 and "List" in str(call.schema.returns[0].type)
            node = self.call(call.schema, given, [name] * len(call.result))
            results = node.outputs
            if is_list and len(results) == 1:
                results = [build.op("getitem", results[0], build.constant(0))]
            for ref, value in zip(call.result, results, strict=True):
                self.values[ref], value.type = value, ref.type
            self.nodes.append(node.name)
        results = [self.value(self.entry(item)) for _, item in outputs]
        for (name, _), value in zip(outputs, results, strict=True):
            if name and value.node is not None:
                value.name = self.graph.value_names.claim(name)
        self.graph.body.end.set_inputs(results)
        return self


def _source(file: str, line: int, function: str) -> Source:
    code = linecache.getline(file, line).strip()
    return Source(file_label(file), line, code + "…)" * code.endswith("("), function)


def _called(function: Callable[[], Any]) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            return function()
    except Exception as error:
        raise RunFailed(f"{type(error).__name__}: {error}") from error


def _outputs(result: Any) -> list[Any]:
    return [np.array(tensors.to_numpy(tensor)) for _, tensor in tensors_in(result)]


def _training(module: Any) -> list[str]:
    """Only where it makes a difference."""
    kinds = (torch.nn.modules.dropout._DropoutNd, torch.nn.modules.batchnorm._BatchNorm)
    found = any(isinstance(each, kinds) and each.training and getattr(each, "p", 1) for each in module.modules())
    return ["The module is in training mode, with its dropout or batch norms active. Call .eval() first."] * found


class EagerModule(Runtime):
    name = "torch"
    takes_any_size = True

    def __init__(self, module: torch.nn.Module, inputs: Any, seed: int) -> None:
        title = type(module).__name__
        if inputs is None:
            raise ArgumentError(f"{title} has to be run to be read. Give it inputs, as a tuple or a dict by name.")
        self._module, self._seed, self._arguments = module, seed, _Arguments(module, inputs)
        try:
            self._record(self.bind(inputs))
        except RunFailed as error:
            raise ArgumentError(f"{title} does not run on these inputs. {error}") from error.__cause__

    def _trace(self, inputs: Sequence[Any], keep: Callable[[int], bool] = lambda number: False) -> tuple[_Trace, Any]:
        args, kwargs, fresh = self._arguments.with_values(inputs)
        trace = _Trace(fresh, keep)
        return trace, _called(lambda: run_module(self._module, args, kwargs, self._seed, trace))

    def _record(self, inputs: Sequence[Any]) -> None:
        trace, result = self._trace(inputs)
        title = type(self._module).__name__
        outputs = [
            (path[0] if len(path) == 1 and path[0].isidentifier() else "", trace.entry(x))
            for path, x in tensors_in(result)
        ]
        if not outputs:
            raise ArgumentError(f"{title} gives {a_kind(result)} that holds no tensor.")
        names = {id(tensor): name for name, tensor in reversed(own_tensors(self._module).items())}
        store, converters = Store(copy=False), list[_Converter]()

        def attempt() -> Emitter:
            converters.append(_Converter(title, store, names))
            return converters[-1].convert(trace, list(self._arguments.tensors), outputs)

        self.graph: Graph = settle(store, attempt)
        self._inputs, self._nodes, self.has_gaps = inputs, converters[-1].nodes, converters[-1].has_gaps
        self._names = [converters[-1].values[ref].name for ref in trace.made]
        self._ops = [call.schema.name for call in trace.calls]

    def bind(self, inputs: Any) -> list[Any]:
        given, first = _Arguments(self._module, inputs), self._arguments
        if list(given.tensors) != list(first.tensors) or given.plain != first.plain:
            raise ArgumentError(
                f"Each set of inputs needs the tensors {', '.join(first.tensors)}, and all else as in the first."
            )
        return [tensors.to_numpy(each) for each in given.tensors.values()]

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        args, kwargs, _ = self._arguments.with_values(inputs)
        outputs = _outputs(_called(lambda: run_module(self._module, args, kwargs, self._seed)))
        if len(outputs) != len(self.graph.outputs):
            raise RunFailed(f"It gives {len(outputs)} tensors, and {len(self.graph.outputs)} on the first inputs.")
        return outputs

    def on(self, inputs: Sequence[Any]) -> Runtime:
        if all(map(_are_same, inputs, self._inputs)):
            return self
        other = copy.copy(self)
        try:
            other._record(inputs)
        except RunFailed:
            return self
        return other

    def values(self, inputs: Sequence[Any], names: Sequence[str]) -> Mapping[str, Any] | None:
        wanted = set(names)
        numbers = {at for at, name in enumerate(self._names) if name in wanted}
        try:
            trace, _ = self._trace(inputs, numbers.__contains__)
        except RunFailed:
            return None
        is_same_run = [call.schema.name for call in trace.calls] == self._ops
        return {self._names[at]: item for at, item in trace.kept.items()} if is_same_run else None

    def timings(self, inputs: Sequence[Any]) -> list[Timing]:
        calls = self._trace(inputs)[0].calls
        if [call.schema.name for call in calls] != self._ops:
            raise ArgumentError(f"{self.graph.name} calls other operators each time it runs, so they cannot be timed.")
        return [
            Timing([name], x.seconds, sum(map(_bytes, x.result))) for name, x in zip(self._nodes, calls, strict=True)
        ]

    def numbers(self) -> dict[str, Any]:
        return {name: x for name, x in self._arguments.plain.items() if not isinstance(x, str)}

    def remarks(self) -> list[str]:
        return _training(self._module)


def _are_same(one: Any, other: Any) -> bool:
    return one is other or (np.shape(one) == np.shape(other) and np.array_equal(one, other))


def _bytes(ref: _Ref) -> int:
    dtype, shape = getattr(ref.type, "dtype", None), getattr(ref.type, "shape", ())
    return 0 if dtype is None else int(dtype.itemsize * np.prod(shape))


class Compiled(Runtime):
    """TorchScript or an exported program. It has a graph of its own, and torch gives only its outputs."""

    name = "torch"

    def __init__(self, source: Any, seed: int) -> None:
        self.graph, self._seed = as_graph(source), seed
        self._program = source if isinstance(source, torch.export.ExportedProgram) else None
        self._function = source if self._program is None else self._program.module()

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        args, kwargs = tensors.to_torch(copy.deepcopy(tuple(inputs))), {}
        if self._program is not None:
            args, kwargs = self._program.call_spec.in_spec.unflatten(args)
        function = self._function
        with torch.no_grad(), torch.random.fork_rng([]), torch.jit.optimized_execution(False):
            torch.default_generator.manual_seed(self._seed)
            held = list(function.buffers()) if isinstance(function, torch.nn.Module) else []
            before = [each.clone() for each in held]
            try:
                result = _called(lambda: function(*args, **kwargs))
            finally:
                for buffer, old in zip(held, before, strict=True):
                    buffer.data.copy_(old)
        is_flat = self._program is not None or len(self.graph.outputs) > 1
        return _outputs(result) if is_flat else [copy.deepcopy(tensors.to_numpy(result))]


def open_torch(source: Any, inputs: Any, seed: int) -> Runtime:
    scripted = torch.jit.ScriptModule | torch.jit.ScriptFunction | torch.ScriptMethod
    if isinstance(source, torch.export.ExportedProgram | scripted):
        return Compiled(source, seed)
    return EagerModule(source, inputs, seed)
