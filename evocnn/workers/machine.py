"""This machine's cores, memory and GPUs, found without starting JAX."""

import os
import platform
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil

from evocnn.workers.gpus import find_gpus, get_install_advice, has_cuda_plugin
from evocnn.workers.messages import DeviceSlot

IDLE_PROCESS_BYTES, BUSY_WORKER_BYTES = 4 * 10**8, 10**9
BYTES_PER_COMPILE_THREAD = 7 * 10**8

CGROUP_ROOT, PROCESS_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


class _CgroupFiles(NamedTuple):
    limit: str
    usage: str
    reclaimable_keys: tuple[str, ...]
    """In `memory.stat`."""


_CGROUP_FILES = {
    "": _CgroupFiles(
        "memory.max", "memory.current", ("active_file", "inactive_file", "slab_reclaimable")
    ),
    "memory": _CgroupFiles(
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        ("total_active_file", "total_inactive_file"),
    ),
}
"""By the controller's name in `PROCESS_CGROUPS`, which is empty for cgroup v2."""


@dataclass(frozen=True)
class Machine:
    name: str
    cores: tuple[int, ...]
    cpu_quota: int
    """The cores that a container may keep busy."""
    free_bytes: int
    """At most a container's limit minus its usage."""
    gpus: tuple[str, ...] = ()
    """Those that JAX can use, as `CUDA_VISIBLE_DEVICES` names them."""
    advice: str = ""

    @property
    def identity(self) -> object:
        """Cluster jobs that are confined to different cores of one computer count as different."""
        return self.name, self.cores

    @property
    def max_parallel_workers(self) -> int:
        return len(self.gpus) or min(len(self.cores), self.cpu_quota)

    @property
    def max_workers_in_memory(self) -> int:
        return max((self.free_bytes - IDLE_PROCESS_BYTES) // BUSY_WORKER_BYTES, 1)

    @property
    def default_worker_count(self) -> int:
        return min(self.max_parallel_workers, self.max_workers_in_memory)

    def get_available_bytes(self, worker_count: int) -> int:
        """Return the memory that the coordinator and the idle workers leave for jobs."""
        return max(self.free_bytes - IDLE_PROCESS_BYTES * (worker_count + 1), 0)

    def allocate_slot(self, allocated: Sequence[DeviceSlot], worker_count: int) -> DeviceSlot:
        """With fewer workers than cores none is pinned, since other programs may use the cores."""
        available_bytes = self.get_available_bytes(worker_count)
        shared = DeviceSlot(self.cores, host_bytes=available_bytes // worker_count)
        if self.gpus:
            gpu = min(self.gpus, key=[slot.gpu for slot in allocated].count)
            threads_in_memory = available_bytes // BYTES_PER_COMPILE_THREAD
            core_count = min(len(self.cores), self.cpu_quota, threads_in_memory)
            return shared._replace(gpu=gpu, core_count=max(core_count // worker_count, 1))
        if worker_count < len(self.cores):
            return shared
        core = min(self.cores, key=[slot.cores[0] for slot in allocated].count)
        return shared._replace(cores=(core,))


def detect_machine() -> Machine:
    from loky import cpu_count

    free_bytes = min([psutil.virtual_memory().available, *_read_cgroup_free_bytes()])
    gpus, host = find_gpus(), (platform.node(), _get_cores(), cpu_count(), free_bytes)
    if gpus and not has_cuda_plugin():
        return Machine(*host, advice=get_install_advice())
    return Machine(*host, gpus)


def _read_cgroup_free_bytes() -> list[int]:
    """Return the memory left under the limits of this process's cgroups and their ancestors."""
    free_bytes = []
    for line in PROCESS_CGROUPS.read_text().splitlines() if PROCESS_CGROUPS.exists() else ():
        _, controller, path = line.split(":", 2)
        if files := _CGROUP_FILES.get(controller):
            for group in (leaf := Path(path.lstrip("/")), *leaf.parents):
                directory = CGROUP_ROOT / controller / group
                with suppress(OSError, ValueError):  # No such group, or `max` for no limit.
                    limit = int((directory / files.limit).read_text())
                    free_bytes.append(max(limit - _read_cgroup_used_bytes(directory, files), 0))
    return free_bytes


def _read_cgroup_used_bytes(directory: Path, files: _CgroupFiles) -> int:
    """Exclude the caches that the kernel reclaims before it kills a process."""
    used_bytes = 0
    with suppress(OSError, ValueError):  # A sandbox may provide only some of the files.
        used_bytes = int((directory / files.usage).read_text())
        statistics = dict(map(str.split, (directory / "memory.stat").read_text().splitlines()))
        used_bytes -= sum(int(statistics.get(key, 0)) for key in files.reclaimable_keys)
    return max(used_bytes, 0)


def _get_cores() -> tuple[int, ...]:
    if hasattr(os, "sched_getaffinity"):
        return tuple(sorted(os.sched_getaffinity(0)))
    return tuple(range(os.cpu_count() or 1))


def set_affinity(cores: Collection[int], *, all_threads: bool = False) -> None:
    """Pin the calling thread, and the threads that it starts, where the platform allows it."""
    if hasattr(os, "sched_setaffinity"):
        for thread_id in [t.id for t in psutil.Process().threads()] if all_threads else [0]:
            with suppress(OSError):  # The thread has exited, or a sandbox forbids it.
                os.sched_setaffinity(thread_id, cores)
