"""The simulated device's array. Like CuPy's, it takes NumPy's functions by dispatch and never mixes with host arrays.

A call is first run dry, on whatever its operands hold so far. That tells which results are views, and the layout of
the others, which are then poisoned while the real work is queued. A call whose result's size depends on the numbers
synchronizes instead.
"""

from __future__ import annotations

import contextlib
import operator
import weakref
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn, cast

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from jitscope.base.trees import leaves, map_leaves
from jitscope.devices import sim_cupy
from jitscope.devices.base import Accelerator
from jitscope.devices.sim_stream import SimStream, poison
from jitscope.errors import DeviceError

_SIZED_BY_DATA = {"nonzero", "argwhere", "flatnonzero", "unique", "bincount", "compress", "histogram", "delete"}
_WRITES_FIRST = {
    "setitem",
    "fill",
    "copyto",
    "put",
    "putmask",
    "put_along_axis",
    "fill_diagonal",
    "at",
    "sort_in_place",
}
_LAYOUT_ONLY = {"shape", "ndim", "size", "result_type", "iscomplexobj", "may_share_memory", "shares_memory"}
_METHODS = (
    "all any argmax argmin argsort astype clip conj conjugate copy cumprod cumsum diagonal dot fill flatten max mean "
    "min nonzero prod ravel repeat reshape round squeeze std sum swapaxes take trace transpose var view"
)


class WrongDevice(DeviceError, TypeError):
    """Arrays of different devices meet in one call."""


class Allocation:
    """Lives as long as some array uses its memory. Queued kernels do not count, just as on a card."""

    __slots__ = ("memory", "stream")

    def __init__(self, memory: np.ndarray, stream: SimStream) -> None:
        self.memory, self.stream = memory, stream

    def __del__(self) -> None:
        self.stream.freed.append(weakref.ref(self.memory))


class SimArray(NDArrayOperatorsMixin):
    """An array on "sim:N". `jit.to(x, "cpu")` or `x.get()` gives its numbers."""

    __slots__ = ("allocation", "buffer", "device")

    def __init__(self, device: Accelerator, buffer: np.ndarray, allocation: Allocation) -> None:
        self.device, self.buffer, self.allocation = device, buffer, allocation

    @classmethod
    def allocate(cls, device: Accelerator, buffer: np.ndarray) -> SimArray:
        return cls(device, buffer, Allocation(buffer, cast(SimStream, device.current_stream())))

    shape = property(operator.attrgetter("buffer.shape"))
    dtype = property(operator.attrgetter("buffer.dtype"))
    strides = property(operator.attrgetter("buffer.strides"))
    ndim = property(operator.attrgetter("buffer.ndim"))
    size = property(operator.attrgetter("buffer.size"))
    itemsize = property(operator.attrgetter("buffer.itemsize"))
    nbytes = property(operator.attrgetter("buffer.nbytes"))
    flags = property(operator.attrgetter("buffer.flags"))
    T = property(np.transpose)
    mT = property(np.matrix_transpose)
    real = property(np.real)
    imag = property(np.imag)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *args: Any, **kwargs: Any) -> Any:
        if any(hasattr(type(arg), "__jit_op__") for arg in args):
            return NotImplemented
        return _call(
            self.device, ufunc.__name__ if method == "__call__" else method, getattr(ufunc, method), args, kwargs
        )

    def __array_function__(self, function: Any, types: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        return _call(self.device, function.__name__, function, args, kwargs)

    def __getitem__(self, index: Any) -> SimArray:
        return _call(self.device, "getitem", _item, (self, index), {})

    def __setitem__(self, index: Any, value: Any) -> None:
        _call(self.device, "setitem", operator.setitem, (self, index, value), {})

    def sort(self, *args: Any, **kwargs: Any) -> None:
        _call(self.device, "sort_in_place", np.ndarray.sort, (self, *args), kwargs)

    def __len__(self) -> int:
        return len(self.buffer)

    def __iter__(self) -> Iterator[SimArray]:
        return (self[at] for at in range(len(self)))

    def __copy__(self) -> SimArray:
        return np.copy(self)  # type: ignore[return-value]

    def __deepcopy__(self, memo: Any) -> SimArray:
        return self.__copy__()

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise WrongDevice(f'An array on {self.device.name} is not a NumPy array. Fetch it with jit.to(x, "cpu").')

    def get(self) -> np.ndarray:
        return self.device.download(self)

    def item(self) -> Any:
        return self.get().item()

    def tolist(self) -> Any:
        return self.get().tolist()

    def __bool__(self) -> bool:
        return bool(self.get())

    def __int__(self) -> int:
        return int(self.get())

    def __float__(self) -> float:
        return float(self.get())

    def __complex__(self) -> complex:
        return complex(self.get())

    def __format__(self, spec: str) -> str:
        return format(self.get(), spec)

    def __str__(self) -> str:
        return str(self.get())

    def __repr__(self) -> str:
        return f"{repr(self.get())[:-1]}, device={self.device.name!r})"


def _add_method(name: str) -> None:
    def method(self: SimArray, *args: Any, **kwargs: Any) -> Any:
        return _call(self.device, name, getattr(np.ndarray, name), (self, *args), kwargs)

    setattr(SimArray, name, method)


for _name in _METHODS.split():
    _add_method(_name)


def _item(array: np.ndarray, index: Any) -> np.ndarray:
    """One element is a view with no axes, as in CuPy."""
    parts = index if isinstance(index, tuple) else (index,)
    return array[parts if any(part is Ellipsis for part in parts) else (*parts, ...)]


def _synchronizes(name: str, function: Any, args: Sequence[Any]) -> bool:
    if name in ("getitem", "setitem"):
        return any(type(part) is SimArray and part.dtype == np.bool_ for part in leaves(args[1]))
    factorizes = getattr(function, "__module__", "") == "numpy.linalg" and name != "norm"
    counted = (name == "where" and len(args) == 1) or (name == "repeat" and type(args[-1]) is SimArray)
    return name in _SIZED_BY_DATA or factorizes or counted


def _call(
    device: Accelerator, name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> Any:
    """Launch a NumPy function on the current stream."""
    arrays: list[Any] = [each for each in leaves((args, kwargs)) if isinstance(each, SimArray | np.ndarray)]
    for array in arrays:
        if not device.owns(array):
            there = array.device.name if isinstance(array, SimArray) else "the host"
            raise WrongDevice(
                f"{name} was given an array on {device.name} and one on {there}. "
                f"Bring them together with jit.to(x, {device.name!r})."
            )
    stream = cast(SimStream, device.current_stream())
    sim_cupy.check_call(name, args, capturing=stream.captured is not None)
    kernel = sim_cupy.kernel_for(function)
    written = [
        each for each in leaves((args[:1] if name in _WRITES_FIRST else (), kwargs.get("out"))) if each is not None
    ]
    targets = {id(each.buffer): each for each in written}

    def bound(stand_in: Callable[[np.ndarray], np.ndarray]) -> Callable[[], Any]:
        """The call on buffers alone, so that it keeps no allocation alive."""
        given, named = map_leaves((args, kwargs), lambda each: stand_in(each.buffer) if device.owns(each) else each)
        return lambda: kernel(*given, **named)

    def scratch(buffer: np.ndarray) -> np.ndarray:
        if id(buffer) not in targets:
            return buffer
        twin = np.empty_like(buffer)
        twins[id(twin)] = twin, targets[id(buffer)]
        return twin

    twins: dict[int, tuple[np.ndarray, SimArray]] = {}
    work, result, dry = bound(lambda buffer: buffer), None, False
    if name in _LAYOUT_ONLY:
        return work()
    with np.errstate(all="ignore"):
        if not _synchronizes(name, function, args):
            with contextlib.suppress(Exception):  # poison is no valid index; an error of the call itself comes again
                result, dry = bound(scratch)(), True
            if not dry and stream.captured is not None:
                result, dry = bound(lambda buffer: scratch(buffer) if id(buffer) in targets else buffer * False)(), True
        if not dry:
            stream.synchronize()
            result = work()

    fresh: dict[int, np.ndarray] = {}  # by position among the results

    def adopt(position: int, item: Any) -> Any:
        if id(item) in twins:
            return twins[id(item)][1]
        if not isinstance(item, np.ndarray | np.generic) and not (dry and isinstance(item, int | float)):
            return item
        for array in arrays:
            if item is array.buffer:
                return array
            if isinstance(item, np.ndarray) and np.may_share_memory(item, array.buffer):
                return SimArray(device, item, array.allocation)
        buffer = item if isinstance(item, np.ndarray) and item.flags.writeable else np.array(item)
        sim_cupy.check_dtype(buffer.dtype)
        fresh[position] = poison(buffer) if dry else buffer
        return SimArray.allocate(device, buffer)

    positions = iter(range(1 << 62))
    adopted = map_leaves(result, lambda item: adopt(next(positions), item))
    if dry and (fresh or targets):
        stream.launch(_storing(work, fresh))
    return adopted


def _storing(work: Callable[[], Any], fresh: dict[int, np.ndarray]) -> Callable[[], None]:
    def kernel() -> None:
        for position, item in enumerate(leaves(work())):
            if position in fresh:
                fresh[position][...] = item

    return kernel
