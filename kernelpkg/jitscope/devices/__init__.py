"""The devices that graphs run on: "cpu", "cuda:N" through CuPy, and "sim:N", which is simulated.

This package knows arrays, streams, events and transfers, and generates no code. Start with `base`, the interface that
`cpu`, `cuda` and `sim` implement.
"""

from jitscope.devices.registry import check_device, device_of, get_device, is_device_array, is_simulated

__all__ = ["check_device", "device_of", "get_device", "is_device_array", "is_simulated"]
