"""The parallel executor's worker pools, one for each device and NUMA node, and its share of the BLAS threads."""

from __future__ import annotations

import functools
import os
import threading
from pathlib import Path
from typing import Any

from jitscope.analysis.chains import DeviceOption
from jitscope.errors import DeviceError
from jitscope.runtime.tasks.launchers import Pool, core_count

MAX_DEVICE_INDEX = 15
MAX_NUMA_NODE = 7


def check_device_option(option: DeviceOption) -> None:
    index = option.device.partition(":")[2]
    if index.isdecimal() and int(index) > MAX_DEVICE_INDEX:
        raise DeviceError(f"There is no pool for {option.device!r}: devices are numbered from 0 to {MAX_DEVICE_INDEX}.")
    if option.numa_node is not None and not 0 <= option.numa_node <= MAX_NUMA_NODE:
        raise DeviceError(f"There is no pool for NUMA node {option.numa_node}: they go from 0 to {MAX_NUMA_NODE}.")


def _cores_of(numa_node: int | None) -> set[int]:
    """The cores of a NUMA node that this process may use, or none where the machine has no such node."""
    folder = Path(f"/sys/devices/system/node/node{numa_node}")
    cores = {int(entry.name[3:]) for entry in folder.glob("cpu[0-9]*")}
    return cores & os.sched_getaffinity(0) if cores else set()


class Pools:
    """Pools by device and size, each made when it is first asked for."""

    def __init__(self) -> None:
        self._pools: dict[tuple[str, int | None, int], Pool] = {}

    def get(self, option: DeviceOption, workers: int) -> Pool:
        check_device_option(option)
        numa_node = option.numa_node if option.device == "cpu" else None
        key = option.device, numa_node, workers
        if key not in self._pools:
            name = option.device + ("" if numa_node is None else f"-numa{numa_node}")
            self._pools.setdefault(key, Pool(workers, name, _cores_of(numa_node)))
        return self._pools[key]

    def close(self) -> None:
        for pool in self._pools.values():
            pool.close()


SHARED_POOLS = Pools()


@functools.cache
def _blas() -> Any:
    import threadpoolctl

    return threadpoolctl.ThreadpoolController().select(user_api="blas")


class BlasShare:
    """While it is held, each BLAS call gets no more threads than its worker's share of the cores.

    The setting belongs to the whole process, so runs that overlap keep the limit of the first until the last ends.
    """

    _lock = threading.Lock()
    _holders = 0
    _limit: Any = None

    def __init__(self, workers: int) -> None:
        self.threads = max(1, core_count() // workers)

    def hold(self) -> None:
        with BlasShare._lock:
            BlasShare._holders += 1
            if BlasShare._limit is None and any(each.num_threads > self.threads for each in _blas().lib_controllers):
                BlasShare._limit = _blas().limit(limits=self.threads)

    def release(self, *, retire: bool) -> None:
        with BlasShare._lock:
            BlasShare._holders -= 1
            if not BlasShare._holders and BlasShare._limit is not None:
                BlasShare._limit.restore_original_limits()
                BlasShare._limit = None
