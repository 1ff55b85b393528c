"""Looks inside the code that Inductor generates. This file holds the private hooks for that.

Kernels call no operators, so a listener would hear nothing of them. Each compiled graph is therefore *rehearsed*: its
last FX graph is run on torch's own kernels, which shows the listener its nodes. Then the generated code runs, and each
buffer that it fills is attached to the node that it came from. Nodes that were fused away get no value.
"""

from __future__ import annotations

import contextlib
import functools
import linecache
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from types import FrameType, SimpleNamespace
from typing import Any

import torch
from torch import fx
from torch._inductor import debug, ir
from torch._inductor.graph import GraphLowering

from jitscope.base.hooking import hooked, private
from jitscope.base.trees import leaves
from jitscope.passes.history import Kernel
from jitscope.runtimes.torch.dynamo import Backend, Region
from jitscope.runtimes.torch.recorder import Listener, current_listener, unheard

NO_CACHES = {"fx_graph_cache": False, "fx_graph_remote_cache": False}
AUTOGRAD = {
    "enable_autograd_cache": False,
    "enable_remote_autograd_cache": False,
    "force_non_lazy_backward_lowering": True,
}
"""With these settings of Inductor and of AOTAutograd, all is compiled anew and at once, so hooks see it."""
_UNFUSED = {"max_fusion_size": 1, "allow_buffer_reuse": False, "inplace_buffers": False}
_RUNS_NO_KERNEL = re.compile(
    r"\s*(del |assert_|\w+ = (empty_strided|alloc_from_pool|reinterpret_tensor|\w+\s*(;|#|$)))"
)


@contextlib.contextmanager
def compiling_anew() -> Iterator[None]:
    with torch._inductor.config.patch(NO_CACHES), torch._functorch.config.patch(AUTOGRAD):
        yield


def compile_with(options: dict[str, Any], backend: Backend, graph: fx.GraphModule, inputs: Sequence[Any]) -> Any:
    """Compile with the user's backend, and with options for Inductor that go before the user's own."""
    if isinstance(backend, private(torch, "_TorchCompileInductorWrapper")):
        return backend(graph, inputs, config_patches=options)
    with torch._inductor.config.patch(options):
        return backend(graph, inputs)


class Look:
    """The user's code, compiled once more so that a listener can follow it.

    An `unfused` look keeps each node's result in a buffer. That is other code, which may not have the same fault.
    """

    def __init__(self, *, unfused: bool = False) -> None:
        self.graphs: list[Generated] = []  # those that Inductor compiled, in order
        self.count = 0  # of the graphs that any backend compiled
        self._unfused = unfused
        self.region = Region(self._compile, compiling_anew)

    def _compile(self, backend: Backend, graph: fx.GraphModule, inputs: Sequence[Any]) -> Callable[..., Any]:
        options = {"trace.provenance_tracking_level": 1, "triton.cudagraphs": False}
        with contextlib.ExitStack() as stack:
            stack.enter_context(hooked(GraphLowering, "compile_to_module", self._generate))
            if self._unfused:
                options |= _UNFUSED
                stack.enter_context(hooked(GraphLowering, "run_node", _with_buffer))
            compiled = compile_with(options, backend, graph, inputs)
        self.count += 1
        return functools.partial(_noting_results, compiled)

    def _generate(self, original: Callable[..., Any], lowering: GraphLowering) -> Any:
        before = kernel_handles()
        module = original(lowering)
        lines = linecache.getlines(module.__file__)
        generated = Generated(lowering, module.call, module.__file__, kernels_since(before, "".join(lines)))
        self.graphs.append(generated)
        return SimpleNamespace(**vars(module) | {"call": lambda args: generated.call(args)})


def _noting_results(compiled: Callable[..., Any], *args: Any) -> Any:
    """A backend may compute outside torch. Its results must not be taken for constants then."""
    results = compiled(*args)
    if (listener := current_listener()) is not None:
        for tensor in (each for each in leaves(results) if isinstance(each, torch.Tensor)):
            listener.attach(None, tensor)
    return results


def _with_buffer(original: Callable[..., Any], lowering: GraphLowering, node: fx.Node) -> Any:
    result = original(lowering, node)
    if isinstance(result, ir.TensorBox) and isinstance(result.data, ir.StorageBox):
        result.realize()
    return result


def kernel_handles() -> set[str]:
    """Those of all kernels that were generated with provenance tracking so far."""
    return set(private(debug, "_inductor_triton_kernel_to_post_grad_node_info"))


def kernels_since(before: set[str], wrapper: str) -> dict[str, Kernel]:
    """The first kernel of each FX node by its name, given the handles from before a `wrapper` was generated."""
    found: dict[str, Kernel] = {}
    for handle, names in debug._inductor_triton_kernel_to_post_grad_node_info.items():
        if handle not in before:
            found = dict.fromkeys(names, Kernel(handle.rpartition(":")[0], _code_of(handle, wrapper))) | found
    return found


def _code_of(handle: str, wrapper: str) -> str:
    """A generated kernel's text, or the line that calls a library's."""
    name = re.escape(handle.rpartition(":")[0])
    found = re.search(rf"^{name} = async_compile\..*?'''(.*?)'''", wrapper, re.MULTILINE | re.DOTALL)
    found = found or re.search(rf"\] {re.escape(handle)}\n(?:\s*#.*\n)*\s*(.*)", wrapper)
    return found[1].strip() if found else ""


class Generated:
    """One graph's generated code."""

    def __init__(
        self, lowering: GraphLowering, call: Callable[[list[Any]], Any], file: str, kernels: dict[str, Kernel]
    ) -> None:
        self.module, self.kernels, self._call, self._file = lowering.module, kernels, call, file
        self._written = list(lowering.mutated_input_idxs)
        origins = ((each.get_name(), each.get_origin_node()) for each in lowering.buffers)
        self._origins = {name: node for name, node in origins if node is not None}

    def call(self, args: list[Any]) -> Any:
        """`args` is emptied, as Inductor's own code does."""
        if (listener := current_listener()) is None:
            return self._call(args)
        rehearsal = _Rehearsal(self.module, listener)
        expected = rehearsal.play(args, [args[at] for at in self._written])

        def hear(name: str, buffer: torch.Tensor) -> None:
            label, form = rehearsal.results.get(self._origins.get(name), (None, None))
            if label is not None and form == (buffer.shape, buffer.dtype):
                listener.attach(label, buffer.clone())

        with unheard():
            with _following_buffers(self._file, hear):
                results = self._call(args)
            for old, new in zip(expected, results, strict=False):
                if isinstance(old, torch.Tensor) and isinstance(new, torch.Tensor):
                    listener.attach(listener.label(old), new)
        return results


class _Rehearsal(fx.Interpreter):
    """`results` has the listener's label for each node, with the shape and dtype of its tensor."""

    def __init__(self, module: fx.GraphModule, listener: Listener) -> None:
        super().__init__(module)
        self.results: dict[fx.Node | None, tuple[Any, Any]] = {}
        self._listener = listener

    def run_node(self, node: fx.Node) -> Any:
        result = super().run_node(node)
        if isinstance(result, torch.Tensor):
            self.results[node] = self._listener.label(result), (result.shape, result.dtype)
        return result

    def play(self, args: Sequence[Any], written: Sequence[torch.Tensor]) -> Sequence[Any]:
        """The graph's results, or none if it has a node that only Inductor can run. It leaves no trace."""
        with unheard():
            saved = [each.clone() for each in written]
        cards = {each.device for each in args if isinstance(each, torch.Tensor) and each.is_cuda}
        self._listener.is_rehearsal = True
        try:
            with torch.random.fork_rng(list(cards)), torch._C._DisableAutocast():
                return self.run(*args, enable_io_processing=False)
        except Exception:
            return ()
        finally:
            self._listener.is_rehearsal = False
            with unheard():
                for tensor, old in zip(written, saved, strict=True):
                    tensor.data.copy_(old)


@contextlib.contextmanager
def _following_buffers(file: str, hear: Callable[[str, torch.Tensor], None]) -> Iterator[None]:
    """Follow generated Python line by line, and give each buffer's last content, just before it is freed or reused.

    A buffer that is reused before any kernel has run never held its own value, and is left out.
    """
    filled: set[str] = set()

    def at_line(frame: FrameType, event: str, argument: Any) -> Any:
        variables, text = frame.f_locals, linecache.getline(file, frame.f_lineno)
        freed = re.findall(r"\w+", text.partition("#")[0].partition("del ")[2])
        for name in list(variables) if event == "return" else freed:
            if name in filled and isinstance(variables.get(name), torch.Tensor):
                hear(name, variables[name])
        if not _RUNS_NO_KERNEL.match(text):
            filled.update(variables, re.findall(r"^\s*(\w+) = ", text))
        return at_line

    def at_call(frame: FrameType, event: str, argument: Any) -> Any:
        return at_line if frame.f_code.co_filename == file else None

    tracer = sys.gettrace()
    sys.settrace(at_call)
    try:
        yield
    finally:
        sys.settrace(tracer)
