"""The module and the source line that an exporter recorded for a node."""

from __future__ import annotations

import re

from onnx import NodeProto

from jitscope.importers.onnx.protos import text
from jitscope.ir.graph import Source

_PATH = re.compile(r"[\w.:()\-/ ]+")
_FRAME = re.compile(r'File "([^"\n]+)", line (\d{1,9}), in (\S+)\n(?!\s*File ")[ \t]*([^\n]*)')


def origin_of(node: NodeProto) -> tuple[str, Source | None]:
    """The scope and the source of a node."""
    if not node.metadata_props:
        return _scope_in_name(text(node.name)), None
    metadata = {entry.key: text(entry.value) for entry in node.metadata_props}
    if "pkg.torch.onnx.name_scopes" in metadata:
        scope = _nested(re.findall(r"'([^']*)'", metadata["pkg.torch.onnx.name_scopes"])[:-1])
    elif "namespace" in metadata:
        scope = _nested([part.partition(": ")[0] for part in metadata["namespace"].split("/")[:-1]])
    else:
        scope = _scope_in_name(text(node.name))
    return scope, _source(metadata.get("pkg.torch.onnx.stack_trace", ""))


def _scope_in_name(name: str) -> str:
    """`/encoder/layer.0/Add` is in `encoder/layer.0`. TensorFlow joins the names of fused nodes with ";"."""
    path = name.partition(";")[0].rpartition("/")[0]
    return "/".join(filter(None, path.split("/"))) if _PATH.fullmatch(path) else ""


def _nested(modules: list[str]) -> str:
    """torch lists each module by its full name: `encoder`, `encoder.layer.0`."""
    parts = (module.removeprefix(f"{outer}.") for outer, module in zip(["", *modules], modules, strict=False))
    return "/".join(filter(None, parts))


def _source(stack_trace: str) -> Source | None:
    """The innermost frame that is not in torch itself."""
    frames = _FRAME.findall(stack_trace)
    own = [frame for frame in frames if not re.search(r"-packages[/\\]torch[/\\]", frame[0])] or frames
    if not own:
        return None
    file, line, function, code = own[-1]
    return Source(file, int(line), code, function)
