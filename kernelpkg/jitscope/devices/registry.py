"""Finds a device by its name, or the device on which an array lies."""

from __future__ import annotations

import re
import sys
from typing import Any

import numpy as np

from jitscope.devices.base import Device
from jitscope.devices.cpu import CPU
from jitscope.devices.cuda import Cuda
from jitscope.devices.sim import Sim
from jitscope.devices.sim_array import SimArray
from jitscope.errors import DeviceError

_devices: dict[str, Device] = {"cpu": CPU}


def full_name(name: object) -> str:
    """A device's name with its index, which is 0 if it has none. The device need not exist."""
    return f"{name}:0" if name in ("cuda", "sim") else str(name)


def get_device(name: object) -> Device:
    """The device of a name, or a DeviceError that says why it cannot be used.

    >>> get_device("sim:0")
    <Device sim:0 (simulated)>
    """
    full = full_name(name) if isinstance(name, str) else ""
    if full not in _devices:
        parts = re.fullmatch(r"(cuda|sim):(0|[1-9][0-9]{0,3})", full)
        if parts is None:
            raise DeviceError(
                f'There is no device {name!r}. A device is "cpu", "cuda", "cuda:N", or "sim:N" for a simulated one.'
            )
        _devices.setdefault(full, (Cuda if parts[1] == "cuda" else Sim)(int(parts[2])))
    return _devices[full]


def check_device(name: object) -> str:
    """The full name of a device that can be used, or a DeviceError."""
    return get_device(name).name


def is_simulated(name: str) -> bool:
    """Whether a name is that of a simulated device. It loads nothing, so a view may ask about any name.

    >>> is_simulated("sim:1"), is_simulated("cuda:0")
    (True, False)
    """
    return name.partition(":")[0] == "sim"


def device_of(value: Any) -> Device | None:
    """Where an array lies, or None for any other value.

    >>> device_of(jit.to(np.ones(2), "sim:0")).name, device_of(np.ones(2)).name, device_of(2.0)
    ('sim:0', 'cpu', None)
    """
    if isinstance(value, np.ndarray):
        return CPU
    if type(value) is SimArray:
        return value.device
    if (kind := getattr(sys.modules.get("cupy"), "ndarray", None)) and issubclass(type(value), kind):
        return get_device(f"cuda:{value.device.id}")
    return None


def is_device_array(value: Any) -> bool:
    """Whether a value is an array that lies elsewhere than on the host.

    >>> is_device_array(jit.to(np.ones(2), "sim:0")), is_device_array(np.ones(2))
    (True, False)
    """
    return device_of(value) not in (None, CPU)
