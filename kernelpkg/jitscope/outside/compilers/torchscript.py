"""The passes of TorchScript: those of `preoptimizeGraph`, and then freezing and its folds."""

from __future__ import annotations

import copy
import io
import re
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from jitscope.base.hooking import private
from jitscope.base.process import caught_warnings
from jitscope.errors import ArgumentError
from jitscope.outside.compilers.hooks import Notes, check_names, library

_PREOPTIMIZE = ("inline", "peephole", "constant_propagation_immutable_types", "constant_pooling")
_FOLDS = (
    "concat_frozen_linear",
    "fold_frozen_conv_bn",
    "fold_frozen_conv_add_or_sub",
    "fold_frozen_conv_mul_or_div",
    "fold_frozen_linear_bn",
)
_GRAPH = re.compile(r"(?<!= )\bgraph\((?=%|\):)")
_INPUT = re.compile(r"%([A-Za-z_]*)[\w.]* : (__torch__[\w.]*)?")
_PREFIX = re.compile(r"^\[\w+ (\w+)[^\]]*\]\s*")


def scripted(source: Any, inputs: Any) -> bytes:
    """A saved script module, from which true copies load. A deep copy would share its graphs with the user's."""
    torch = library("torch", "torch")
    from jitscope.outside.compilers.untouched import copied_inputs, untouched
    from jitscope.runtimes.torch import torch_object

    module, file = torch_object(source), io.BytesIO()
    with caught_warnings(), untouched():
        try:
            if not isinstance(module, torch.jit.ScriptModule | torch.jit.ScriptFunction):
                args, kwargs = copied_inputs(inputs)
                examples = {"example_kwarg_inputs": kwargs} if kwargs else {"example_inputs": args}
                module = copy.deepcopy(module)
                module = (
                    torch.jit.script(module)
                    if inputs is None
                    else torch.jit.trace(module, **examples, check_trace=False, strict=False)
                )
            torch.jit.save(module, file)
        except Exception as error:
            how = "script it; give `inputs` to have it traced" if inputs is None else "trace it"
            raise ArgumentError(f"torch cannot {how}. {str(error).strip()[:300]}") from error
    return file.getvalue()


def torchscript(saved: bytes, notes: Notes, options: dict[str, Any]) -> None:
    """A module in training mode cannot be frozen, so its passes end before that."""
    torch = library("torch", "torch")
    check_names(options, ("preserved_attrs", "optimize_numerics"), "The call")

    def run(module: Any, name: str) -> None:
        notes.running = name
        arguments = (module.graph, True) if name == "peephole" else (module.graph,)
        private(torch._C, f"_jit_pass_{name}")(*arguments)
        notes.add(name, module)

    with caught_warnings():
        module = torch.jit.load(io.BytesIO(saved))
        for name in _PREOPTIMIZE:
            run(module, name)
        if getattr(module, "training", False):
            return
        notes.running = "freeze"
        frozen = private(torch._C, "_freeze_module")(module._c, options.get("preserved_attrs") or [])
        notes.add("freeze", module := torch.jit._recursive.wrap_cpp_module(frozen))
        if options.get("optimize_numerics", True):
            for name in _FOLDS:
                run(module, name)
        notes.running = "optimize_frozen_graph"
        notes.add("optimize_frozen_graph", torch.jit.freeze(torch.jit.load(io.BytesIO(saved)), **options))


def dumps_in(log: str) -> list[tuple[str, str]]:
    """The dumps of the function with the longest dump in a JIT log: the one that the others are inlined into."""
    functions = defaultdict(list)
    for name, text in _all_dumps(log):
        inputs = _INPUT.findall(text.partition("):\n")[0])
        functions[tuple((each, re.sub(r"___torch_mangle_\d+\.", "", kind)) for each, kind in inputs)].append(
            (name, text)
        )
    return max(functions.values(), key=lambda dumps: max(text.count("\n") for _, text in dumps), default=[])


def _all_dumps(log: str) -> Iterator[tuple[str, str]]:
    """Each graph, with the words above it for a name."""
    lines = log.splitlines()
    starts = [at for at, line in enumerate(lines) if _GRAPH.search(line)]
    for number, (start, end) in enumerate(zip(starts, [*starts[1:], len(lines)], strict=True), 1):
        above = lines[start - 1] if start else ""
        words, origin = _PREFIX.sub("", above).strip(" :"), _PREFIX.match(lines[start])
        name = words if words and not words.startswith(("return", "->")) else origin[1] if origin else f"dump {number}"
        yield re.sub(r"^After ", "", name)[:80], "\n".join(lines[start:end])
