"""A torch module, function or program in torch.

The graph of eager code is made from the operators that it really calls on some inputs. So it has the branches that
those inputs took, and other inputs get a graph of their own.
"""

from __future__ import annotations

import contextlib
import copy
import functools
import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from torch.utils.weak import WeakIdKeyDictionary

from jitscope.base.words import a_kind
from jitscope.dialects.aten import tensors
from jitscope.errors import ArgumentError, Error
from jitscope.ir.graph import Node, as_graph
from jitscope.numerics.rounding import BFLOAT16, TF32, Format, coarsest, format_of
from jitscope.ops.record import Effect, Kernel, kernel_of, record
from jitscope.runtimes.session import Control, Run, RunFailed, Session, Tap, Timing
from jitscope.runtimes.torch.arguments import Arguments
from jitscope.runtimes.torch.dynamo import Region, Uncompiled
from jitscope.runtimes.torch.flow import Flow
from jitscope.runtimes.torch.gradients import gradients, vanishing
from jitscope.runtimes.torch.graphs import Calls, Ref, graph_of, results_of
from jitscope.runtimes.torch.recorder import Listener, adopt_modules, no_fast_path, run_plain, run_recorded, unheard
from jitscope.runtimes.torch.state import State, tensors_in


class _Tapper:
    """Gives the results of a run to a tap, under the names that they have in its graph."""

    is_rehearsal = False

    def __init__(self, results: Sequence[tuple[str, list[str]]], tap: Tap) -> None:
        self._results = iter(results)
        self._tap: Tap | None = tap
        self._rehearsed = WeakIdKeyDictionary()
        self._given: set[str] = set()
        self.flow = Flow(self.label)

    def will_write(self, tensor: torch.Tensor) -> bool:
        return False

    def hear(self, schema: Any, given: dict[str, Any], result: Any, seconds: float) -> None:
        if self._tap is not None and (results := results_of(schema, result)) is not None:
            op, names = next(self._results, ("", []))
            if op != schema.name:  # the names say nothing of the rest of this run
                self._tap = None
                return
            for name, tensor in zip(names, results, strict=False):
                if tensor is None:
                    continue
                if self.is_rehearsal:
                    self._rehearsed[tensor] = name
                else:
                    self.attach(name, tensor)

    def alias(self, tensor: torch.Tensor, other: torch.Tensor) -> None:
        if tensor in self._rehearsed:
            self._rehearsed[other] = self._rehearsed[tensor]

    def label(self, tensor: torch.Tensor) -> str | None:
        return self._rehearsed.get(tensor)

    def attach(self, label: str | None, tensor: torch.Tensor) -> None:
        if self._tap is not None and label is not None and label in self._tap.wanted and label not in self._given:
            self._given.add(label)
            self._tap.hear(label, tensors.to_numpy(tensor))


def _called(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        with warnings.catch_warnings(action="ignore"):
            return function(*arguments)
    except Error:
        raise
    except Exception as error:
        raise RunFailed(f"{type(error).__name__}: {error}") from error


def _outputs(result: Any, shared: Callable[[torch.Tensor], bool] = lambda tensor: True) -> list[Any]:
    """Copies of those that may be `shared` with the model, which a later run would change."""
    return [np.array(tensors.to_numpy(x), copy=shared(x) or None) for _, x in tensors_in(result)]


class EagerSession(Session):
    """A module, or a function over tensors. The modules that a function calls are found by running it.

    A plain run calls it as its user does. A recorded run has `torch.compile` switched off.
    """

    name = "torch"
    is_eager = gives_gradients = True

    def __init__(self, model: Callable[..., Any], inputs: Any, seed: int, backward: bool = False) -> None:
        is_module = isinstance(model, torch.nn.Module)
        self._original = original = getattr(model, "_orig_mod", model)
        self._title = (
            type(original).__name__ if is_module else getattr(model, "__name__", type(model).__name__).strip("<>")
        )
        if inputs is None:
            raise ArgumentError(
                f"{self._title} has to be run to be read. Give it inputs, as a tuple or a dict by name."
            )
        self._model, self._seed, self._state, self._backward = model, seed, State(), backward
        self.uncompiled, self._regions = Uncompiled(), list[Region]()
        if is_module:
            self._state.adopt(model, "")
        failures = []
        for dtype in self._dtypes(inputs):
            self._arguments = self._parse(inputs, dtype)
            try:
                if not is_module:
                    self._find_modules()
                self._record(self._arguments.values())
                return
            except RunFailed as error:
                failures.append(error)
        raise ArgumentError(f"{self._title} does not run on these inputs. {failures[0]}") from failures[0].__cause__

    def _parse(self, inputs: Any, dtype: torch.dtype | None) -> Arguments:
        model: Any = self._original
        is_module = isinstance(model, torch.nn.Module)
        function, title = (model.forward, f"{self._title}.forward") if is_module else (model, self._title)
        device = next((each.device for each in model.parameters()), None) if is_module else None
        return Arguments(function, title, inputs, device, dtype)

    def _dtypes(self, inputs: Any) -> Any:
        """What to cast the inputs' floats to, in turn. A model whose weights have one dtype takes that first."""
        given = {x.dtype for x in self._parse(inputs, None).tensors.values() if x.is_floating_point()}

        def own() -> list[torch.dtype]:
            weights = (x for x in self._state.tensors.values() if isinstance(x, torch.nn.Parameter))
            found = dict.fromkeys(x.dtype for x in weights if x.is_floating_point())
            return [dtype for dtype in found if given - {dtype}]

        uniform = len({x.dtype for x in self._state.tensors.values() if isinstance(x, torch.nn.Parameter)}) == 1
        first = [dtype for dtype in own() if uniform and dtype not in given]
        yield from (*first, None)
        yield from (dtype for dtype in own() if dtype not in first)  # by now, a function's modules are known

    def _find_modules(self) -> None:
        args, kwargs, fresh = self._arguments.with_values(self._arguments.values())
        if self._backward:  # it may take gradients itself
            self._leaves(fresh)

        def call() -> Any:
            with torch.set_grad_enabled(self._backward):
                return self._model(*args, **kwargs)

        with self.uncompiled.entered():
            modules = _called(adopt_modules, call, self._state, self._seed, Calls(fresh, self._state))
        if len(modules) == 1:  # its paths need no prefix
            self._state.rename(modules[0], "")

    def _call(self, inputs: Sequence[Any]) -> tuple[Callable[[], Any], list[torch.Tensor]]:
        """A function that gives the outputs and any gradients, each with its name or "", and the tensors it takes."""
        args, kwargs, fresh = self._arguments.with_values(inputs)
        leaves = self._leaves(fresh) if self._backward else {}

        def call() -> list[tuple[str, torch.Tensor]]:
            with torch.set_grad_enabled(self._backward):
                result = self._model(*args, **kwargs)
                found = [(x[0] if len(x) == 1 and x[0].isidentifier() else "", y) for x, y in tensors_in(result)]
                if not found:
                    raise ArgumentError(f"{self._title} gives {a_kind(result)} that holds no tensor.")
                if self._backward:
                    made = gradients([tensor for _, tensor in found], leaves, self._seed)
                    found += zip((f"{name}.grad" for name in leaves), made, strict=True)
            return found

        return call, fresh

    def _leaves(self, fresh: Sequence[torch.Tensor]) -> dict[str, torch.Tensor]:
        """The tensors that get a gradient, by name: the parameters, the last one first, and the inputs' floats."""
        held = {id(x): (name, x) for name, x in reversed(self._state.tensors.items()) if x.requires_grad and x.is_leaf}
        given = zip(self._arguments.tensors, fresh, strict=True)
        return dict(held.values()) | {name: x.requires_grad_() for name, x in given if x.is_floating_point()}

    def _run_recorded(self, call: Callable[[], Any], listener: Listener) -> Any:
        with self.uncompiled.entered():
            return run_recorded(call, self._state, self._seed, listener, whole=not self._backward)

    def _run_plain(self, call: Callable[[], Any]) -> Any:
        if self.uncompiled.needs_dynamo and not self._regions:
            self._regions.append(Region())
        with self._regions[0].entered() if self._regions else contextlib.nullcontext():
            return run_plain(call, self._state, self._seed)

    def _calls(self, inputs: Sequence[Any]) -> tuple[Calls, Any]:
        call, fresh = self._call(inputs)
        run = Calls(fresh, self._state, follows_gradients=self._backward)
        return run, _called(self._run_recorded, call, run)

    def _record(self, inputs: Sequence[Any]) -> Calls:
        run, result = self._calls(inputs)
        run.note_outputs(tensor for _, tensor in result)
        outputs = [(name, run.entry(tensor)) for name, tensor in result]
        names = {id(tensor): name for name, tensor in reversed(self._state.tensors.items())}
        made = graph_of(run, self._title, names, list(self._arguments.tensors), outputs)
        self.graph, self.gaps, self.backward = made.graph, made.gaps, made.backward
        self._inputs, self._nodes, self._results = inputs, made.nodes, made.results
        if self._backward and (format := coarsest(format_of(value.dtype) for value in self.graph.values())):
            self.vanishing = vanishing({name: tensor for name, tensor in result if name.endswith(".grad")}, format)
        return run

    def bind(self, inputs: Any) -> list[Any]:
        given, first = self._parse(inputs, self._arguments.dtype), self._arguments
        if list(given.tensors) != list(first.tensors) or given.plain != first.plain:
            raise ArgumentError(
                f"Each set of inputs needs the tensors {', '.join(first.tensors)}, and all else as in the first."
            )
        return given.values()

    def run(self, inputs: Sequence[Any], tap: Tap | None = None) -> Run:
        if tap is None:
            return Run(self._outputs(self._run_plain, inputs))
        return Run(self._outputs(functools.partial(self._run_recorded, listener=_Tapper(self._results, tap)), inputs))

    def _outputs(self, run: Callable[[Callable[[], Any]], Any], inputs: Sequence[Any]) -> list[Any]:
        model_call = self._call(inputs)[0]

        def call() -> list[Any]:
            """The outputs are taken before the model's own tensors are put back."""
            result = model_call()
            with unheard():
                return _outputs(result, self._state.is_saved)

        outputs = _called(run, call)
        if len(outputs) != len(self.graph.outputs):
            raise RunFailed(f"It gives {len(outputs)} tensors, and {len(self.graph.outputs)} on the first inputs.")
        return outputs

    def on(self, inputs: Sequence[Any]) -> Session:
        if all(map(_are_same, inputs, self._inputs)):
            return self
        other = copy.copy(self)
        try:
            other._record(inputs)
            other.vanishing = self.vanishing  # the same outputs are compared on all inputs
        except RunFailed:
            return self
        return other

    def kernel(self, node: Node) -> Kernel | None:
        """Views are ours, since they take operands of any strides."""
        op = record(node)
        if op.delegate is None or op.family == "shape" or kernel_of(node) is not None:
            return None
        kernel = op.delegate(node, self.graph.meta)
        return functools.partial(_with_own_generator, kernel) if kernel and op.effect is Effect.RANDOM else kernel

    def precision(self) -> Format | None:
        """torch's settings only allow a coarser format, so a product is tried to see what this device does."""
        weights = (x for x in self._state.tensors.values() if x.dtype == torch.float32)
        if (device := next((x.device for x in weights), None)) is None:
            return None
        has_convolution = any("conv" in op for op, _ in self._results)
        return coarsest([_probe(device, 0), _probe(device, 2) if has_convolution else None])

    def controls(self) -> list[Control]:
        kinds = torch.nn.TransformerEncoder, torch.nn.TransformerEncoderLayer, torch.nn.MultiheadAttention
        paths = [path for each, path in self._state.paths.items() if isinstance(each, kinds)]
        if not paths:
            return []
        is_one = paths[0] and all(path.startswith(paths[0]) for path in paths)
        culprit = f"the fast path of {paths[0]}" if is_one else "its fast path for attention"
        return [Control("torch.backends.mha.set_fastpath_enabled(False)", culprit, self._without_fast_path)]

    def _without_fast_path(self, inputs: Sequence[Any]) -> list[Any]:
        with no_fast_path():
            return self._outputs(self._run_plain, inputs)

    def timings(self, inputs: Sequence[Any]) -> list[Timing]:
        calls = self._calls(inputs)[0].calls
        if [call.schema.name for call in calls] != [op for op, _ in self._results]:
            raise ArgumentError(f"{self.graph.name} calls other operators each time it runs, so they cannot be timed.")
        return [
            Timing([name], x.seconds, sum(map(_bytes, x.results))) for name, x in zip(self._nodes, calls, strict=True)
        ]

    def numbers(self) -> dict[str, Any]:
        return {name: x for name, x in self._arguments.plain.items() if not isinstance(x, str)}

    def unread_weights(self) -> dict[str, Any]:
        held = {value.name for value in self.graph.values()}
        weights = ((name, x) for name, x in self._state.tensors.items() if isinstance(x, torch.nn.Parameter))
        return {name: tensors.to_numpy(x) for name, x in weights if name not in held and not x.is_meta}

    def remarks(self) -> list[str]:
        kinds = (torch.nn.modules.dropout._DropoutNd, torch.nn.modules.batchnorm._BatchNorm)
        if any(isinstance(x, kinds) and x.training and getattr(x, "p", 1) for x in self._state.paths):
            return ["The module is in training mode, with its dropout or batch norms active. Call .eval() first."]
        return []

    def close(self) -> None:
        for region in self._regions:
            region.close()


def _with_own_generator(kernel: Kernel, *operands: Any) -> Any:
    with torch.random.fork_rng([]):
        return kernel(*operands)


def _probe(device: torch.device, extra_axes: int) -> Format | None:
    """The format of a float32 product, or with two more axes of a convolution, if it is coarser than float32."""
    numbers = torch.randn(2, 128, 128, generator=torch.Generator().manual_seed(0))

    def product(x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
        return torch.conv2d(x.view(2, 128, 8, 8), y[..., None, None]) if extra_axes else x @ y

    exact = product(*numbers.double())
    error = float((product(*numbers.to(device)).cpu() - exact).norm() / exact.norm())
    return BFLOAT16 if error > 1e-3 else TF32 if error > 2e-5 else None


def _are_same(one: Any, other: Any) -> bool:
    return one is other or (np.shape(one) == np.shape(other) and np.array_equal(one, other))


def _bytes(ref: Ref) -> int:
    dtype, shape = getattr(ref.type, "dtype", None), getattr(ref.type, "shape", ())
    return 0 if dtype is None else dtype.itemsize * math.prod(shape)


class ProgramSession(Session):
    """TorchScript or an exported program. It has a graph of its own, and torch gives only its outputs."""

    name = "torch"

    def __init__(self, source: Any, seed: int) -> None:
        self.graph, self._seed = as_graph(source), seed
        self._program = source if isinstance(source, torch.export.ExportedProgram) else None
        self._function = source if self._program is None else self._program.module()

    def run(self, inputs: Sequence[Any], tap: Tap | None = None) -> Run:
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
        return Run(_outputs(result) if is_flat else [copy.deepcopy(tensors.to_numpy(result))])
