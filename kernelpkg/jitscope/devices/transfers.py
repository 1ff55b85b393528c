"""Moving values between devices. Each transfer runs on the current streams of the two devices."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from jitscope.base.dtypes import bits
from jitscope.base.trees import CONTAINERS, children, leaves, map_leaves
from jitscope.devices.base import Accelerator, Array, Device, is_device_dtype
from jitscope.devices.cpu import CPU
from jitscope.devices.cuda import load_cupy
from jitscope.devices.registry import device_of
from jitscope.errors import DeviceError

_DLPACK_CPU, _DLPACK_PINNED = 1, 3


def is_movable(array: Array) -> bool:
    """Whether an array can leave the host."""
    return is_device_dtype(array.dtype)


def adopt(value: Any) -> Any:
    """An array of another library as a NumPy or CuPy array over the same memory. Any other value stays as it is."""
    if not hasattr(value, "__dlpack_device__") or isinstance(value, type) or device_of(value) is not None:
        return value
    library = np if value.__dlpack_device__()[0] in (_DLPACK_CPU, _DLPACK_PINNED) else load_cupy()
    try:
        return library.from_dlpack(value.detach() if getattr(value, "requires_grad", False) else value)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise DeviceError(f"This {type(value).__name__} cannot be read through DLPack: {error}") from error


def move(array: Any, target: Device) -> Any:
    """An array on a device: itself if it lies there. One with no axes reaches the host as a NumPy scalar."""
    source = device_of(array)
    if source is None or source is target or not is_movable(array):
        return array
    here = source.download(array)
    return here[()] if target is CPU and not here.ndim else target.upload(here)


def transfer(value: Any, target: Device, moved: dict[int, Any] | None = None) -> Any:
    """A value with all its arrays on a device. An array that it holds twice goes over once, as `moved` records."""
    done = {} if moved is None else moved

    def once(item: Any) -> Any:
        if id(item) not in done:
            done[id(item)] = move(item, target)
        return done[id(item)]

    return map_leaves(value, once)


def accelerators_in(value: Any) -> set[Accelerator]:
    """The devices, other than the host, on which a value has arrays."""
    return {device for device in map(device_of, leaves(value)) if isinstance(device, Accelerator)}


def finish(value: Any) -> Any:
    """Wait for the kernels that make a value, so that any stream may read it."""
    for device in accelerators_in(value):
        device.current_stream().synchronize()
    return value


def duplicate(array: Array) -> Array:
    """A copy on the same device that any stream may read."""
    device = device_of(array)
    if not isinstance(device, Accelerator):
        return array.copy(order="K")
    with device.current_stream().current():
        return finish(array.copy(order="K"))


class Residents:
    """The copies of weights that stay on devices from run to run, each for as long as its original lives."""

    def __init__(self) -> None:
        self._copies: dict[Hashable, tuple[Array, np.ndarray | None, Any]] = {}
        self._lock = threading.Lock()

    def get(self, array: Any, target: Device, *, constant: bool) -> Any:
        """An array on a device. Unless it is constant it is compared with what was sent, and sent again if need be."""
        if not isinstance(array, np.ndarray) or target is CPU or not is_movable(array):
            return move(array, target)
        key = CPU.address(array), array.shape, array.strides, array.dtype, target, constant
        with self._lock:
            copy, sent, _ = self._copies.get(key, (None, None, None))
            if copy is None or (sent is not None and not np.array_equal(bits(sent), bits(array))):
                owner, copies = array, self._copies
                while isinstance(owner.base, np.ndarray):
                    owner = owner.base
                copy, sent = finish(target.upload(array)), None if constant else array.copy(order="K")
                copies[key] = copy, sent, weakref.ref(owner, lambda _: copies.pop(key, None))
            return copy

    def __del__(self) -> None:
        self._copies.clear()  # its entries refer to it, and would else hold device memory until a collection

    def holds(self, array: Any) -> bool:
        """Whether an array is one of the copies, or a view of one."""
        device, copies = device_of(array), list(self._copies.values())
        return any(device is device_of(copy) and np.may_share_memory(array, copy) for copy, _, _ in copies)


class Loan:
    """Values that go to a device to be written there. `values` are the copies, and `settle` writes them back.

    Only elements that have changed go back, so tasks on several devices may each write their own part of one array.
    """

    def __init__(self, originals: Sequence[Any], target: Device) -> None:
        moved: dict[int, Any] = {}
        self.arrays: list[tuple[Array, Array, np.ndarray]] = []  # the original, the copy, and what was sent
        for array in leaves(originals):
            source = device_of(array)
            if source not in (None, target) and is_movable(array) and id(array) not in moved:
                assert source is not None
                sent = np.array(source.download(array))
                moved[id(array)] = target.upload(sent.copy(order="K") if target is CPU else sent)
                self.arrays.append((array, moved[id(array)], sent))
        self.values = [transfer(value, target, moved) for value in originals]
        self.containers: list[tuple[Any, Any]] = []
        pending = list(zip(originals, self.values, strict=True))
        for old, new in pending:
            if old is not new and isinstance(old, CONTAINERS):
                pending += zip(children(old), children(new), strict=True)
                self.containers.append((old, new))

    def settle(self) -> None:
        for original, copy, sent in self.arrays:
            now = np.asarray(move(copy, CPU))
            changed = np.asarray(bits(now) != bits(sent))
            if changed.any():
                self._refuse_overlap(original)
                device = device_of(original)
                assert device is not None
                with device.chosen():
                    np.copyto(original, device.upload(now), where=device.upload(changed))
        back = {id(new): old for old, new, *_ in (*self.arrays, *self.containers)}
        for old, new in self.containers:
            if isinstance(old, list):
                old[:] = [back.get(id(item), item) for item in new]
            elif isinstance(old, dict):
                old.clear()
                old.update((key, back.get(id(item), item)) for key, item in new.items())

    def _refuse_overlap(self, written: Array) -> None:
        shares = np.shares_memory if isinstance(written, np.ndarray) else np.may_share_memory
        for other, _, _ in self.arrays:
            if other is not written and device_of(other) is device_of(written) and shares(written, other):
                raise DeviceError(
                    "An array that is written overlaps another argument, and their copies on another device do not. "
                    "Pass one array and take its views inside, or move it with jit.to first."
                )
