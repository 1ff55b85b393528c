"""Runs one node in torch, on the host and on the arrays' own memory."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from jitscope.base.trees import leaves, map_leaves
from jitscope.dialects.aten import schemas
from jitscope.dialects.aten.computing import only_computes
from jitscope.dialects.aten.dtypes import BY_NAME, CODES
from jitscope.ir.attributes import OVERLOAD
from jitscope.ir.builder import frozen
from jitscope.ir.graph import Node
from jitscope.ops.record import Alias, Kernel, record

DUMP = "torchscript-text"
"""The format of a pasted graph. It names neither overloads nor arguments, so nothing can tell what its nodes mean."""


def delegate(node: Node, meta: Mapping[str, Any]) -> Kernel | None:
    """A function of the node's inputs, or None if torch is absent, cannot run it, or may not."""
    if node.blocks or meta.get("format") in (DUMP, "onnx"):
        return None
    schema = schemas.schemas_of(node.op).get(node.attrs.get(OVERLOAD, ""))
    if schema is None or not only_computes(schema):
        return None
    if not all(map(schemas.is_tensor, schemas.written(schema))):
        return None  # torch would change a copy of a list or a dict
    try:
        return _Delegated(node, schema)
    except (AttributeError, RuntimeError):  # only TorchScript's interpreter has it
        return None


def _left_out(argument: Any) -> Any:
    """What stands for an argument that the importer dropped."""
    if argument.has_default_value():
        return argument.default_value
    return {"Device": "cpu", "bool": False}.get(str(argument.type))


def _named_constant(name: str) -> Any:
    """The dtype, layout or memory format of this name. Any other string stays one."""
    import torch

    found = vars(torch).get(name)
    return found if isinstance(found, torch.dtype | torch.layout | torch.memory_format) else name


class _Delegated:
    def __init__(self, node: Node, schema: schemas.Schema) -> None:
        self.operator = schemas.operator_of(schema)
        self.arguments = schema.arguments
        self.fixed = {each.name: node.attrs.get(each.name, _left_out(each)) for each in self.arguments}
        self.names = [*(each.name for each in self.arguments[: len(node.operands)]), *node.keywords]
        self.fresh = record(node).alias is Alias.FRESH and "out" not in node.keywords

    def __call__(self, *inputs: Any) -> Any:
        import torch

        from jitscope.dialects.aten.tensors import name_of, to_numpy, to_torch

        given = self.fixed | dict(zip(self.names, inputs, strict=False))
        args, kwargs = [], {}
        for each in self.arguments:
            value = to_torch(given[each.name])
            if isinstance(value, str) and each.name in ("dtype", "layout", "memory_format"):
                value = _named_constant(value)
            if each.kwarg_only:
                kwargs[each.name] = value
            else:
                args.append(value)
        with torch.no_grad(), torch._C._DisableAutocast():  # the graph has the casts that autocast made
            result = self.operator(*args, *to_torch(inputs[len(self.names) :]), **kwargs)
        if isinstance(result, torch.dtype):
            return CODES[BY_NAME[name_of(result)]]
        arrays = [each for each in leaves(inputs) if isinstance(each, np.ndarray)]
        return map_leaves(to_numpy(result), lambda each: self._own(each, arrays))

    def _own(self, result: Any, inputs: list[np.ndarray]) -> Any:
        """A result that keeps the record's promise of new storage, and that opens no way to write to a constant."""
        shared = [x for x in inputs if isinstance(result, np.ndarray) and np.may_share_memory(result, x)]
        if shared and self.fresh:
            return result.copy()
        return result if all(x.flags.writeable for x in shared) else frozen(result)
