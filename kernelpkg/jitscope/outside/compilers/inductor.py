"""The hooks into AOTAutograd and Inductor: one of Dynamo's graphs after each of their FX passes.

Inductor's passes come in three phases, and each pass runs inside a `GraphTransformObserver`. What changes outside an
observer goes by the name of its phase.

    pre_grad_passes      on Dynamo's graph
    joint_graph_passes   on AOTAutograd's. For training, that holds the forward and the backward, and is then cut in two
    post_grad_passes     on each of the two

Arguments and results move on the way, so they are known by keys: AOTAutograd's descriptors, such as `args[0]`, and the
names of the values that are saved for the backward.
"""

from __future__ import annotations

import contextlib
import functools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import fx
from torch._dynamo import exc
from torch._functorch._aot_autograd import descriptors
from torch._inductor import compile_fx, pattern_matcher
from torch.fx.passes.graph_transform_observer import GraphTransformObserver

from jitscope.base.hooking import hooked, private
from jitscope.dialects.aten.schemas import WRITING
from jitscope.diffing.snapshots import history_of
from jitscope.errors import CannotRun
from jitscope.importers.torch.fx import example_type
from jitscope.importers.torch.lifted import WRITTEN, Argument, Call, Signature, from_lifted, to_aten
from jitscope.ir.extract import between
from jitscope.ir.graph import Graph
from jitscope.ir.types import Tensor
from jitscope.ops.record import record
from jitscope.passes.history import Kernel
from jitscope.runtime.executors import SimpleExecutor
from jitscope.runtimes.torch.inductor import AUTOGRAD, NO_CACHES, kernel_handles, kernels_since

_PHASES = ("pre_grad_passes", "joint_graph_passes", "post_grad_passes")
_HARMLESS = NO_CACHES | {"freezing_discard_parameters": False}


class _Done(BaseException):
    """Leaves Inductor before it builds anything. It would wrap an `Exception`."""


class Track:
    """The states of one graph: the forward, the backward, or the two as one."""

    def __init__(self, signature: Signature) -> None:
        self.signature = signature
        self.states: list[tuple[str, Graph]] = []
        self.failure: tuple[str, str] | None = None
        self.kernels: dict[str, Kernel] = {}
        self.notices: list[str] = []

    def add(self, name: str, *calls: Call) -> None:
        self.states.append((name, from_lifted(self.signature, *calls)))

    def add_forward_of(self, name: str, joint: Graph) -> None:
        inputs = [value for value in joint.inputs if not value.name.startswith("tangents_")]
        writes = [node for node in joint.body if record(node).alias in WRITING]
        graph = between(joint, inputs, joint.outputs[: len(self.signature.results)], writes)
        graph.name = self.signature.name
        self.states.append((name, graph))

    def graph(self, more: Mapping[str, Any] = {}) -> Graph:
        history = history_of(self.states[0][1], self.states[1:])
        history.failure, history.kernels, history.first_stage = self.failure, self.kernels, self.states[0][0]
        graph = history.at(-1)
        graph.history = history
        if self.notices:
            graph.meta["notices"] = tuple(self.notices)
        values = {each.name: more.get(key, each.value) for key, each in self.signature.arguments.items()}
        history.inputs = {value.name: values[value.name] for value in graph.inputs}
        return graph


class Lowering:
    """Takes one of Dynamo's graphs through Inductor. `backward` and `joint` are there if it needs gradients."""

    def __init__(self, signature: Signature, code: bool) -> None:
        self.signature, self.code = signature, code
        self.forward = self.track = Track(signature)
        self.backward: Track | None = None
        self.joint: Track | None = None
        self.running: list[str] = []  # the phase, and the observers that are open in it
        self.root: fx.GraphModule | None = None  # the graph of the phase, as against those of its branches
        self.text = ""
        self.patterns: list[str] = []  # those that the running pass has applied
        self.failure: tuple[str, str] | None = None
        self.saved: list[str] = []  # the keys of the forward graph's results, once it is cut from the joint one
        self.saving: Graph | None = None
        self.calls: list[Call] = []

    def run(self, module: fx.GraphModule, values: Sequence[Any], settings: dict[str, Any]) -> None:
        self.examples = [self.signature.arguments[f"args[{at}]"].example for at in range(len(values))]
        self.root, self.running = module, [_PHASES[0]]
        self.note("Dynamo")
        self.running = []
        patches = settings | _HARMLESS | ({"trace.provenance_tracking_level": 1} if self.code else {})
        try:
            with self._hooks(), torch._functorch.config.patch(AUTOGRAD):
                compile_fx.compile_fx(module, values, inner_compile=self._inner, config_patches=patches)
        except (exc.RestartAnalysis, *exc.exceptions_allowed_to_be_fallback, CannotRun):  # Dynamo tries another way
            raise
        except Exception as error:
            self._fail("AOTAutograd", error)
            if not self.track.states:
                raise
            self.track.failure = self.failure

    def _fail(self, name: str, error: BaseException) -> None:
        self.failure = self.failure or (name, f"{type(error).__name__}: {error}")

    @contextlib.contextmanager
    def _hooks(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for phase in _PHASES:
                stack.enter_context(hooked(compile_fx, f"_recursive_{phase}", functools.partial(self._phase, phase)))
            stack.enter_context(hooked(GraphTransformObserver, "__enter__", self._enter))
            stack.enter_context(hooked(GraphTransformObserver, "__exit__", self._exit))
            for kind in ("GraphPatternEntry", "LoweringPatternEntry", "ReplacementPatternEntry"):
                stack.enter_context(hooked(private(pattern_matcher, kind), "apply", self._apply))
            stack.enter_context(hooked(compile_fx, "partition_fn", self._partition))
            lowering = private(compile_fx, "GraphLowering")
            stack.enter_context(hooked(lowering, "compile_to_module" if self.code else "run", self._generate))
            yield

    # Following the passes.

    def _phase(self, phase: str, original: Callable[..., Any], module: fx.GraphModule, *args: Any, **more: Any) -> Any:
        if self.running:
            return original(module, *args, **more)
        if phase == _PHASES[1] and self.text and _tangents(module):
            self.joint = Track(self._with_tangents(module))
        self.running, self.root = [phase], module
        try:
            is_frozen = torch._inductor.config.freezing and self.joint is None
            ahead = {_PHASES[1]: "AOTAutograd", _PHASES[2]: "freezing" if is_frozen else "view_to_reshape"}
            self.note(ahead.get(phase, phase))
            result = original(module, *args, **more)
            self.root = result if isinstance(result, fx.GraphModule) else module
            self.note(phase)
            return result
        except Exception as error:
            self._fail(phase, error)
            raise
        finally:
            self.running = []

    def _enter(self, original: Callable[..., Any], observer: Any) -> Any:
        if len(self.running) == 1:
            self.note(self.running[0])
            self.patterns = []
        if self.running:
            self.running.append(observer.passname)
        return original(observer)

    def _exit(self, original: Callable[..., Any], observer: Any, kind: Any, error: Any, trace: Any) -> Any:
        result = original(observer, kind, error, trace)
        if len(self.running) > 1:
            name = self.running.pop()
            if error is not None:
                self._fail([*self.running, name][1], error)
            elif len(self.running) == 1:
                is_numbered = re.fullmatch(r"pass_pattern_\d+|patterns?|pattern_matcher", name)
                self.note(", ".join(dict.fromkeys(self.patterns)) if is_numbered and self.patterns else name)
        return result

    def _apply(self, original: Callable[..., Any], entry: Any, match: Any, graph: fx.Graph, node: fx.Node) -> Any:
        """A pattern goes by the function that rewrites it, or else by its own name, or by the op that it ends in."""
        name = getattr(getattr(entry, "handler", None), "__name__", None) or getattr(entry, "pattern_name", None)
        self.patterns.append((name or f"a pattern of {getattr(node.target, '__name__', node.target)}").lstrip("_"))
        return original(entry, match, graph, node)

    def note(self, name: str) -> None:
        """Add the graph as it is now to its track, if it has changed."""
        assert self.root is not None
        phase, module = self.running[0], self.root
        text = "\n".join(str(each.graph) for each in module.modules() if isinstance(each, fx.GraphModule))
        if text == self.text:
            return
        self.text = text
        try:
            if phase == _PHASES[0]:
                takes = [f"args[{at}]" for at in range(len(self.examples))]
                self.track.add(name, Call(to_aten(module, self.examples), takes, self.signature.results))
            elif phase == _PHASES[1] and self.joint is not None:
                self.joint.add(name, self._call(module))
                self.track.add_forward_of(name, self.joint.states[-1][1])
            else:
                self.track.add(name, self._call(module))
        except Exception as error:
            if phase != _PHASES[0]:
                self.failure = self.failure or (name, f"jitscope cannot read the graph that it left. {error!r}")
                raise
            self.track.notices.append(
                f"The graph after {name} cannot be read, so its stage is missing. {error!r}"[:300]
            )

    # Arguments and results.

    def _call(self, module: fx.GraphModule) -> Call:
        nodes = module.graph.find_nodes(op="placeholder")
        if self.track is self.backward:
            return Call(module, [_key(node) for node in nodes], self.gradients)
        return Call(module, [_key(node) for node in nodes], self.saved or _result_keys(module))

    def _with_tangents(self, module: fx.GraphModule) -> Signature:
        arguments = dict(self.signature.arguments) | {_key(node): _tangent(node) for node in _tangents(module)}
        results = [*self.signature.results, *_gradients(module)]
        return self.signature._replace(name=f"{self.signature.name}_joint", arguments=arguments, results=results)

    def _partition(self, original: Callable[..., Any], *args: Any, **more: Any) -> Any:
        is_nested = bool(self.running)
        forward, backward = original(*args, **more)
        if is_nested or self.joint is None:
            return forward, backward
        takes = {node.name: node for node in backward.graph.find_nodes(op="placeholder")}
        results = zip(_result_keys(forward), forward.graph.output_node().args[0], strict=True)
        self.saved = [_key(takes[x.name]) if key.startswith("__saved") else key for key, x in results]
        known = self.joint.signature.arguments
        arguments = {
            _key(node): known.get(_key(node)) or Argument(node.name, node.meta["val"], None) for node in takes.values()
        }
        self.gradients = _result_keys(backward)
        name = f"{self.signature.name}_backward"
        self.backward = Track(self.signature._replace(name=name, arguments=arguments, results=_gradients(backward)))
        self.backward.add("partition", Call(backward, list(arguments), self.gradients))
        self.forward.add("partition", self._call(forward))
        self.wanted = [key for key in arguments if key not in known]
        self.saving = from_lifted(self.signature._replace(results=self.wanted), self._call(forward))
        return forward, backward

    def saved_values(self) -> dict[str, Any]:
        """What the forward graph saves for the backward, on the recorded inputs."""
        assert self.saving is not None
        given = {each.name: each.value for each in self.signature.arguments.values()}
        found = SimpleExecutor(self.saving, seed=0)(
            *(
                np.copy(given[value.name]) if isinstance(value.type, Tensor) else given[value.name]
                for value in self.saving.inputs
            )
        )
        return dict(zip(self.wanted, [found] if len(self.wanted) == 1 else found or (), strict=True))

    # The end.

    def _inner(self, module: fx.GraphModule, *args: Any, **more: Any) -> Any:
        self.track = self.backward if more.get("is_backward") and self.backward else self.forward
        try:
            compile_fx.compile_fx_inner(module, *args, **more)
        except _Done:
            self.calls.append(self._call(module))
        if self.joint is not None and len(self.calls) == 2:
            self.joint.add("partition and post_grad_passes", *self.calls)
        return torch._functorch.aot_autograd.make_boxed_func(module)

    def _generate(self, original: Callable[..., Any], lowering: Any, *args: Any) -> Any:
        if self.running:  # a pass may lower a piece, to measure it
            return original(lowering, *args)
        if self.code:
            before = kernel_handles()
            try:
                wrapper = lowering.codegen()[0].value
            except Exception as error:
                raise CannotRun(f"Inductor cannot generate code here. {type(error).__name__}: {error}") from error
            self.track.kernels |= kernels_since(before, wrapper)
        raise _Done


def _key(node: fx.Node) -> str:
    described = node.meta.get("desc")
    if isinstance(described, descriptors.ParamAOTInput | descriptors.BufferAOTInput):
        return described.target
    is_known = isinstance(described, descriptors.PlainAOTInput | descriptors.TangentAOTInput)
    return described.expr() if is_known else node.name


def _result_keys(module: fx.GraphModule) -> list[str]:
    return [
        WRITTEN + each.mutated_input.expr()
        if isinstance(each, descriptors.InputMutationAOTOutput)
        else str(each and each.expr())
        for each in module.graph.output_node().meta["desc"]
    ]


def _gradients(module: fx.GraphModule) -> list[str]:
    end = module.graph.output_node()
    pairs = zip(end.meta["desc"], torch.utils._pytree.tree_leaves(end.args[0]), strict=True)
    return [key.expr() for key, value in pairs if isinstance(key, descriptors.GradAOTOutput) and value is not None]


def _tangents(module: fx.GraphModule) -> list[fx.Node]:
    nodes = module.graph.find_nodes(op="placeholder")
    return [node for node in nodes if isinstance(node.meta.get("desc"), descriptors.TangentAOTInput)]


def _tangent(node: fx.Node) -> Argument:
    """The gradient of a result. The recording has none, so it is made up."""
    example = node.meta["val"]
    shape = [size.node.hint or 1 if isinstance(size, torch.SymInt) else size for size in example.shape]
    kind = example_type(example)
    assert isinstance(kind, Tensor)
    return Argument(node.name, example, np.random.default_rng(0).standard_normal(shape).astype(kind.dtype))
