"""The devices that graphs run on: "cpu", "cuda:N" through CuPy, and "sim:N", which is simulated."""

from jitscope.devices.registry import check_device, device_of, get_device, is_device_array, is_simulated

__all__ = ["check_device", "device_of", "get_device", "is_device_array", "is_simulated"]
