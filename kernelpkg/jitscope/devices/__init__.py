"""The devices that graphs run on."""

from __future__ import annotations

from jitscope.errors import DeviceError


def check_device(name: object) -> str:
    """The name of a device that can be used, or a DeviceError."""
    if name != "cpu":
        raise DeviceError(f"The device {name!r} is not available: this version of jitscope runs on 'cpu' only.")
    return "cpu"
