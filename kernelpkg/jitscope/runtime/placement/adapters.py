"""Wraps the kernels of a graph that uses devices, so that each gets its operands in a form that it can take.

NumPy's dispatch runs a kernel wherever its arrays lie, and the transfer nodes have already brought those over. The
wrappers deal with what only shows at run time, since a graph's types cannot tell it:

- A shape or an axis must be plain Python, even if a device computed it.
- A list or a small host array that meets a device array must be moved to that device.
- A result that had to be computed on the host must be moved to the node's device.
"""

from __future__ import annotations

import enum
import functools
import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from jitscope.analysis.aliases import alias_of
from jitscope.analysis.assignment import anchor_of
from jitscope.base.trees import leaves, map_leaves
from jitscope.devices import device_of, is_device_array
from jitscope.devices.base import Array, Device
from jitscope.devices.cpu import CPU
from jitscope.devices.transfers import finish, is_movable, move, transfer
from jitscope.ir.attributes import VARIANT
from jitscope.ir.graph import Node
from jitscope.ir.types import Scalar
from jitscope.ops.numpy import portable
from jitscope.ops.numpy.elementwise import DUNDERS
from jitscope.ops.record import Alias, Effect, Kernel, Trait, record
from jitscope.runtime.placement.transfers import is_small, runs_on_host


class Use(enum.Enum):
    """How a kernel for device arrays takes an input."""

    OPERAND = "an array on the device, or a number"
    ARRAY = "an array on the device"
    ARRAYS = "a sequence of those"
    INDEX = "what goes between square brackets"
    NESTED = "as it is, with any arrays in it on the device"
    SETTING = "plain Python, such as a shape or an axis"


_BY_NAME = {
    **dict.fromkeys(("shape", "indices_or_sections", "obj", "kind", "default"), Use.SETTING),
    **dict.fromkeys(("arrays", "tensors", "tup", "condlist", "choicelist"), Use.ARRAYS),
    **dict.fromkeys(("out", "where", "weights", "prepend", "append", "sorter", "min", "max"), Use.OPERAND),
    **dict.fromkeys(("condition", "test_elements", "v", "b", "x2", "arys", "args", "xi", "ind"), Use.ARRAY),
    "index": Use.INDEX,
}
_NUMBERS = frozenset({int, float, bool, complex, type(None), *(np.dtype(code).type for code in "?bhilqBHILQefdFD")})


def adapt(
    node: Node, meta: Mapping[str, Any], kernel: Kernel, device: Device, steady: Collection[int], *, kept: bool
) -> Kernel:
    """A node's kernel, for a node that runs on a device, be that the host.

    The inputs at the `steady` positions are the same on every run. A `kept` result is written or given to the caller,
    and so goes to the device however small it is.
    """
    op, alias = record(node), alias_of(node)
    if op.name == "np.broadcast_shapes":
        return lambda *shapes: kernel(*map_leaves(shapes, _as_python))
    if alias is Alias.METADATA:
        return kernel if Trait.PASSES_ON in op.traits else _on_stand_ins(kernel)
    if op.name == "unpack" and kept:
        return lambda items: kernel(list(map(portable.as_element, items)) if is_device_array(items) else items)
    if Trait.PASSES_ON in op.traits or alias is Alias.CONTAINER:
        return kernel
    if op.name == "net.op":
        return functools.partial(_selecting, device, kernel)
    if Trait.TAKES_POSITION in op.traits:
        return lambda items, *args: kernel(items, *transfer(args[:1], CPU), *args[1:])
    adapter = _Adapter(node, meta, kernel, device, steady, kept)
    if Trait.FILLS in op.traits and device is not CPU and "order" not in (*node.attrs, *node.keywords):
        return adapter.filled
    return adapter if computes_on_device(node, meta) else adapter.on_host


def computes_on_device(node: Node, meta: Mapping[str, Any]) -> bool:
    """Whether a node has a kernel for device arrays. Python's own ops, random ops and creation ops have none."""
    op = record(node)
    if op.traits & (Trait.DEVICE_KERNEL | Trait.NESTED_OPERANDS):
        return not runs_on_host(node, meta)
    plain = op.family in ("python", "creation", "control") or op.name.startswith("method.")
    return not plain and op.effect is Effect.NONE and not runs_on_host(node, meta)


def _selecting(device: Device, kernel: Kernel, *args: Any) -> Any:
    device.select()
    return kernel(*args)


def _on_stand_ins(kernel: Kernel) -> Kernel:
    def stand_in(value: Any) -> Any:
        return np.broadcast_to(np.zeros((), value.dtype), value.shape)[()] if is_device_array(value) else value

    return lambda *args: kernel(*map_leaves(args, stand_in))


def _uses(node: Node) -> list[Use]:
    op = record(node)
    if Trait.NESTED_OPERANDS in op.traits:
        return [Use.NESTED] * len(node.inputs)
    names = [name.strip("*?") for name in op.operands] or [""]
    takes_numbers = op.family == "write" or Trait.TAKES_NUMBERS in op.traits
    uses = []
    for at in range(len(node.operands)):
        name = names[min(at, len(names) - 1)]
        use = _BY_NAME.get(name, Use.OPERAND if at else Use.ARRAY)
        uses.append(Use.OPERAND if use is Use.ARRAY and takes_numbers and name not in ("condition", "ind") else use)
    return uses + [_BY_NAME.get(name, Use.OPERAND if name in names else Use.SETTING) for name in node.keywords]


def _as_python(value: Any) -> Any:
    value = move(value, CPU)
    if isinstance(value, np.ndarray | np.integer):
        value = value.tolist()
    return tuple(value) if isinstance(value, list) else value


def _as_array(value: Any, device: Device) -> Array:
    """What NumPy would make an array of, as one on a device."""
    if device_of(value) is not None:
        return move(value, device)
    if isinstance(value, tuple | list) and any(map(is_device_array, leaves(value))):
        return np.stack([_as_array(item, device) for item in value])
    return device.upload(np.asarray(value))


def _as_index(part: Any, device: Device) -> Any:
    if device_of(part) is not None and not part.ndim:
        return move(part, CPU)[()]  # a number, which picks a view
    if isinstance(part, tuple | list | range) and not len(part):
        return device.upload(np.zeros(0, np.intp))
    return _as_array(part, device) if device_of(part) or isinstance(part, tuple | list | range) else part


def _converted(value: Any, use: Use, device: Device) -> Any:
    if use is Use.SETTING:
        return map_leaves(value, _as_python)
    if use is Use.NESTED:
        return transfer(value, device)
    if use is Use.INDEX:
        return tuple(_as_index(part, device) for part in value) if type(value) is tuple else _as_index(value, device)
    if use is Use.ARRAYS and isinstance(value, tuple | list):
        return [_as_array(item, device) for item in value]
    if use is Use.OPERAND and isinstance(value, np.ndarray) and not value.ndim:
        return value[()]
    is_array = device_of(value) is not None or isinstance(value, tuple | list | range)
    return _as_array(value, device) if is_array or (use is Use.ARRAY and value is not None) else value


class _Adapter:
    def __init__(
        self, node: Node, meta: Mapping[str, Any], kernel: Kernel, device: Device, steady: Collection[int], kept: bool
    ) -> None:
        self.kernel, self.device, self.kept = kernel, device, kept
        self.for_devices = portable.kernel_for(node, meta, kernel)
        self.uses = _uses(node)
        self.anchor = anchor_of(node)
        self.writes = "out" in node.keywords or alias_of(node) in (Alias.UPDATE, Alias.WRITE, Alias.UNKNOWN)
        self.steady = () if kept and self.anchor is not None else steady
        self.ready: dict[tuple[int, Device], Any] = {}  # steady inputs, converted
        self.gives_python = all(isinstance(value.type, Scalar) for value in node.outputs)
        is_operator = node.op in DUNDERS or (node.op[0] == "i" and node.op[1:] in DUNDERS)
        on_first = node.op in ("getitem", "setitem", "copy") or node.op.startswith("method.")
        # Python's own meaning holds unless one of so many inputs is an array.
        self.deciding = 0 if node.attrs.get(VARIANT) == "numpy" else 2 if is_operator else 1 if on_first else 0
        if node.op == "copy" and VARIANT not in node.attrs:
            self.deciding = 0
        self.copies_element = node.op == "getitem" and kept

    def __call__(self, *args: Any, **extra: Any) -> Any:
        device, found = self.device, False
        for arg, use in zip(args, self.uses, strict=True):
            if use is not Use.SETTING and use is not Use.INDEX and device.owns(arg):
                found = True
            elif type(arg) not in _NUMBERS or use is Use.ARRAY:
                return self.in_general(args, extra)
        return self.launch(device, args, extra) if found else self.in_general(args, extra)

    def launch(self, device: Device, args: Sequence[Any], extra: Mapping[str, Any]) -> Any:
        if device is CPU:
            return self.kernel(*args, **extra)
        device.select()
        result = self.for_devices(*args, **extra)
        if self.copies_element:
            return portable.as_element(result)
        return result.item() if self.gives_python and device.owns(result) else result

    def in_general(self, args: Sequence[Any], extra: Mapping[str, Any]) -> Any:
        if self.deciding and not any(map(device_of, args[: self.deciding])):
            pairs = zip(args, self.uses, strict=True)
            return self.kernel(*[transfer(arg, CPU) if use is Use.INDEX else arg for arg, use in pairs], **extra)
        data = [arg for arg, use in zip(args, self.uses, strict=True) if use is not Use.SETTING]
        arrays = [each for each in leaves([data, *extra.values()]) if device_of(each) is not None]
        anchor = None if self.anchor is None else device_of(args[self.anchor])
        device = anchor if anchor is not None and (anchor is not CPU or self.writes) else self.device
        steering = all(isinstance(each, np.ndarray) and is_small(each.shape, each.dtype) for each in arrays)
        lacking = any(portable.lacks_dtype(arg) for arg in args if not isinstance(arg, str))
        if device is CPU or steering or lacking or not all(map(is_movable, arrays)):
            return self.on_host(*args, **extra)
        device.select()
        return self.launch(device, [self.convert(at, arg, device) for at, arg in enumerate(args)], extra)

    def convert(self, at: int, arg: Any, device: Device) -> Any:
        if at not in self.steady:
            return _converted(arg, self.uses[at], device)
        if (at, device) not in self.ready:
            converted = _converted(arg, self.uses[at], device)
            self.ready[at, device] = converted if converted is arg else finish(converted)
        return self.ready[at, device]

    def on_host(self, *args: Any, **extra: Any) -> Any:
        """Run the host's kernel on copies, and write those back that it may have changed."""
        out = extra.pop("out") if is_device_array(extra.get("out")) else None
        here = transfer(args, CPU)
        result = self.kernel(*here, **extra)
        if out is not None:
            return _overwrite(out, result)
        if self.writes:
            for at in range(len(args)) if self.anchor is None else [self.anchor]:
                if is_device_array(args[at]):
                    _overwrite(args[at], here[at])
            if self.anchor is not None and result is here[self.anchor]:
                return args[self.anchor]
        return map_leaves(result, self.arriving)

    def arriving(self, value: Any) -> Any:
        stays = not isinstance(value, np.ndarray) or (not self.kept and is_small(value.shape, value.dtype))
        return value if stays else move(value, self.device)

    def filled(self, shape: Any, *args: Any) -> Any:
        """An array of one value is made where it is needed."""
        sizes = _converted(shape, Use.SETTING, CPU)
        sizes, args = tuple(sizes) if isinstance(sizes, tuple | list) else (sizes,), transfer(args, CPU)
        if math.prod(sizes) <= 1 or any(isinstance(arg, tuple | list) or getattr(arg, "ndim", 0) for arg in args):
            return self.on_host(sizes, *args)
        one = self.kernel((), *args)
        if not is_movable(one) or (not self.kept and is_small(sizes, one.dtype)):
            return self.kernel(sizes, *args)
        self.device.select()
        result = self.device.empty(sizes, one.dtype)
        result.fill(one[()])
        return result


def _overwrite(target: Array, content: Any) -> Array:
    device = device_of(target)
    assert device is not None
    device.select()
    np.copyto(target, device.upload(np.asarray(content)))
    return target
