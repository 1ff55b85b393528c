"""The module and the source line that an exporter recorded for a node."""

from __future__ import annotations

import functools
import re

from onnx import NodeProto

from jitscope.dialects.onnx.protos import text
from jitscope.importers.stacks import scope_of_modules, source_of_stack
from jitscope.ir.graph import Source

_PATH = re.compile(r"[\w.:()\-/ ]+")


def origin_of(node: NodeProto) -> tuple[str, Source | None]:
    """The scope and the source of a node."""
    if not node.metadata_props:
        return _scope_in_name(text(node.name)), None
    metadata = {entry.key: text(entry.value) for entry in node.metadata_props}
    if "pkg.torch.onnx.name_scopes" in metadata:
        scope = scope_of_modules(re.findall(r"'([^']*)'", metadata["pkg.torch.onnx.name_scopes"])[:-1])
    elif "namespace" in metadata:
        scope = scope_of_modules([part.partition(": ")[0] for part in metadata["namespace"].split("/")[:-1]])
    else:
        scope = _scope_in_name(text(node.name))
    return scope, source_of_stack(metadata.get("pkg.torch.onnx.stack_trace", ""))


def _scope_in_name(name: str) -> str:
    """`/encoder/layer.0/Add` is in `encoder/layer.0`. TensorFlow joins the names of fused nodes with ";"."""
    return _scope_of_path(name.partition(";")[0].rpartition("/")[0]) if name else ""


@functools.lru_cache(maxsize=256)
def _scope_of_path(path: str) -> str:
    return "/".join(filter(None, path.split("/"))) if _PATH.fullmatch(path) else ""
