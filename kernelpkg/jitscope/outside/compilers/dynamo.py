"""The hooks into Dynamo: its graphs with their arguments, and its breaks.

Each graph goes to `inductor` to be recorded, and then runs as Dynamo captured it. So a wrong pass does not spoil the
inputs of the next graph, and no kernel has to be built.
"""

from __future__ import annotations

import contextlib
import copy
import itertools
import linecache
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import fx, nn
from torch._dynamo import convert_frame, symbolic_convert
from torch.utils._pytree import tree_leaves, tree_map_only

from jitscope.base.hooking import hooked, private
from jitscope.compiler.source import file_label
from jitscope.dialects.aten import tensors
from jitscope.errors import ArgumentError, CannotRun, Error
from jitscope.importers.torch.lifted import Argument, Signature, dotted
from jitscope.importers.torch.origins import is_torchs_own
from jitscope.ir.graph import Graph, Source
from jitscope.outside.compilers.compilation import Break, Compilation, Compiled
from jitscope.outside.compilers.inductor import Lowering
from jitscope.outside.compilers.untouched import copied_inputs, untouched
from jitscope.runtimes.torch.dynamo import Region


def record(fn: Any, inputs: Any, backward: bool, code: bool, options: dict[str, Any]) -> Compilation:
    fn = getattr(fn, "_orig_mod", None) or getattr(fn, "_torchdynamo_orig_callable", fn)  # if it is compiled already
    name = type(fn).__name__ if isinstance(fn, nn.Module) else getattr(fn, "__name__", type(fn).__name__)
    args, kwargs = copied_inputs(inputs)
    users_options = dict(options)
    variables = _variables(fn, tree_leaves((args, kwargs)))
    models = {name: each for name, each in variables.items() if isinstance(each, nn.Module)}
    held = [x for model in models.values() for x in model.parameters()]
    if backward and not any(getattr(x, "requires_grad", False) for x in (*held, *tree_leaves((args, kwargs)))):
        args, kwargs = tree_map_only(torch.Tensor, lambda x: x.requires_grad_(x.is_floating_point()), (args, kwargs))
    with untouched(*variables.values()):
        try:
            inductor = private(torch, "_TorchCompileInductorWrapper")
            settings = inductor(options.pop("mode", None), options.pop("options", None), options.get("dynamic")).config
            recorder = _Recorder(models, settings, code)
            compiled = torch.compile(fn, backend=recorder.backend, **options)
        except (TypeError, RuntimeError) as error:
            raise ArgumentError(f"torch.compile does not take these options. {str(error)[:300]}") from error
        with recorder.hooks(), torch.set_grad_enabled(backward):
            try:
                compiled(*args, **kwargs)
            except Exception as error:
                if isinstance(cause := getattr(error, "inner_exception", error), Error):
                    raise cause from None
                raise CannotRun(f"{name} fails under torch.compile. {type(error).__name__}: {error}") from error
    found = recorder.result(name)
    if code:
        args, kwargs = copied_inputs(inputs)
        found.compiled = Compiled(fn, torch.compile(fn, **users_options), kwargs or args, backward)
    return found


def _variables(fn: Any, arguments: Sequence[Any]) -> dict[str, Any]:
    """What a call starts with, besides the copies of its inputs. A module is under the name that its parts go by."""
    found = {"": getattr(fn, "__self__", fn)}
    found |= {f"module_{at}": each for at, each in enumerate(arguments) if isinstance(each, nn.Module)}
    if (code := getattr(fn, "__code__", None)) is not None:
        found |= {name: fn.__globals__.get(name) for name in code.co_names}
        found |= dict(zip(code.co_freevars, (cell.cell_contents for cell in fn.__closure__ or ()), strict=True))
    return found


class _Recorder:
    def __init__(self, models: Mapping[str, nn.Module], settings: dict[str, Any], code: bool) -> None:
        self.settings, self.code = settings, code
        self.sequence: list[Lowering | Break] = []
        self.breaks: list[tuple[Break, int]] = []  # of the frame under way. They are met before its graph is complete
        self._depths: dict[object, int] = {}  # for the reason and source of each break, the fewest calls to it
        self.copies: dict[Any, Any] = {}
        self.names: dict[int, str] = {}
        for prefix, model in models.items():
            for name, each in itertools.chain(
                model.named_modules(prefix=prefix), model.named_parameters(prefix), model.named_buffers(prefix)
            ):
                self.names.setdefault(id(each), name)

    @contextlib.contextmanager
    def hooks(self) -> Iterator[None]:
        with (
            contextlib.closing(Region(remembers_sizes=False)) as region,
            region.entered(),
            hooked(convert_frame, "_compile", self._frame),
            hooked(private(symbolic_convert, "InstructionTranslatorBase"), "log_graph_break", self._break),
        ):
            yield

    def _frame(self, original: Callable[..., Any], code: Any, *args: Any, **kwargs: Any) -> Any:
        try:
            return original(code, *args, **kwargs)
        finally:
            for found, depth in self.breaks:
                self._place(found, depth)
            self.breaks = []

    def _place(self, found: Break, depth: int) -> None:
        """Each frame on the way down to a break meets it, from fewer calls away. It stands where the nearest did."""
        if depth < self._depths.get(place := found[:2], depth + 1):
            self._depths[place] = depth
            self.sequence[:] = [each for each in self.sequence if not (isinstance(each, Break) and each[:2] == place)]
            self.sequence.append(found)

    def _break(self, original: Callable[..., Any], translator: Any, options: Any, reason: str, exc: Any) -> Any:
        stack = getattr(exc, "real_stack", None) or torch._guards.TracingContext.extract_stack()
        places = [(each.filename, each.lineno, each.name) for each in stack]
        sources = [Source(file_label(x), at, linecache.getline(x, at).strip(), name) for x, at, name in places]
        own = [each for each in sources if not is_torchs_own(each)] or sources
        said = getattr(exc, "msg", reason)
        gist = re.search(r"Explanation: (.*)", said)
        title = getattr(exc, "gb_type", None) or said.partition("\n")[0]
        found = Break(f"{title}: {gist[1]}" if gist else title, own[-1] if own else None, reason)
        self.breaks.append((found, len(stack)))
        return original(translator, options, reason=reason, exc=exc)

    def backend(self, module: fx.GraphModule, values: Sequence[Any]) -> Callable[..., Any]:
        eager = fx.GraphModule(module, copy.deepcopy(module.graph))
        lowering = Lowering(self._signature(module, values), self.code)
        lowering.run(module, values, self.settings)
        self.sequence.append(lowering)
        return eager.forward

    def _signature(self, module: fx.GraphModule, values: Sequence[Any]) -> Signature:
        frame = symbolic_convert.InstructionTranslator.current_tx()
        variables = frame.f_globals | frame.f_locals
        modules = {
            name: self.names.get(id(each), "" if name == "self" else name)
            for name, each in variables.items()
            if isinstance(each, nn.Module)
        }
        arguments, order = {}, {name: at for at, name in enumerate(frame.f_code.co_varnames)}
        for at, (node, value) in enumerate(zip(module.graph.find_nodes(op="placeholder"), values, strict=True)):
            path = node.meta["grapharg"].source.name if "grapharg" in node.meta else node._dynamo_source.name
            root = re.search(r"([LG])\['([^']*)'", path)
            is_weight = id(value) in self.names or bool(root and (root[1] == "G" or root[2] in modules))
            name = self.names.get(id(value)) or dotted(path, modules).lstrip("_")
            argument = Argument(name, node.meta["example_value"], self._copy(value, name), is_weight)
            arguments[f"args[{at}]"] = order.get(root[2] if root else "", len(order)), path, argument
        ordered = {key: each[2] for key, each in sorted(arguments.items(), key=lambda item: item[1][:2])}
        for target, value in (*module.named_parameters(), *module.named_buffers()):  # freezing leaves them in the graph
            name = self.names.get(id(value), target)
            ordered[target] = Argument(name, value, self._copy(value, name), is_weight=True)
        results = [f"output[{at}]" for at in range(len(module.graph.output_node().args[0]))]
        count = sum(isinstance(each, Lowering) for each in self.sequence)
        return Signature(f"graph_{count}", ordered, results, modules)

    def _copy(self, value: Any, name: str) -> Any:
        """Graphs share a tensor's copy for as long as the tensor does not change."""
        if not isinstance(value, torch.Tensor) or value.is_inference():
            return value.node.hint if isinstance(value, torch.SymInt) else tensors.weight(value, name, copy=True)
        if (key := (id(value), value._version)) not in self.copies:
            self.copies[key] = value, tensors.weight(value, name, copy=True)  # holding the tensor keeps its id unique
        return self.copies[key][1]

    def result(self, name: str) -> Compilation:
        lowered = [each for each in self.sequence if isinstance(each, Lowering)]
        sequence: list[Graph | Break] = [x if isinstance(x, Break) else x.forward.graph() for x in self.sequence]
        sequence += [each.backward.graph(each.saved_values()) for each in lowered if each.backward]
        found = Compilation(name, sequence, [each.joint.graph() for each in lowered if each.joint])
        for graph in found.graphs:
            if (failure := graph.history.failure) is not None:
                warnings.warn(
                    f"{failure[0]} failed, and the history of {graph.name} ends there. {failure[1]}", stacklevel=4
                )
        return found
