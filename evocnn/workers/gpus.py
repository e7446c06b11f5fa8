"""NVIDIA GPU discovery and free device memory, without importing JAX in this process."""

import ctypes
import os
import re
import subprocess
import sys
from contextlib import ExitStack, suppress
from importlib.metadata import entry_points
from threading import Thread

NVIDIA_SMI_TIMEOUT_SECONDS, JAX_TIMEOUT_SECONDS = 15, 40
"""Their sum must stay below the 60 s timeout of a task on a Dask worker."""

CUDA13_MIN_DRIVER_VERSION, CUDA13_MIN_COMPUTE_CAPABILITY = 580, 7.5
CUDA_DRIVER_LIBRARY = "libcuda.so.1"


def find_gpus() -> tuple[str, ...]:
    """Return the visible GPUs, each as the `CUDA_VISIBLE_DEVICES` value of one worker process.

    JAX can use them only if `has_cuda_plugin()`.
    """
    platforms = (os.environ.get("JAX_PLATFORMS") or "cuda").split(",")
    entries = _parse_visible_devices()
    if entries == [] or {"cuda", "gpu"}.isdisjoint(platforms):
        return ()
    uuids = re.findall(r"\(UUID: (\S+)\)", _run_nvidia_smi("-L"))
    if not uuids:  # CUDA can work where nvidia-smi is missing, fails or times out.
        gpu_count = _count_jax_gpus() if has_cuda_plugin() else 0
        return tuple(entries[:gpu_count] if entries else map(str, range(gpu_count)))
    if entries is None:  # A partitioned GPU is listed directly before its MIG instances.
        return tuple(
            uuid
            for uuid, next_uuid in zip(uuids, [*uuids[1:], ""], strict=True)
            if uuid.startswith("MIG-") or not next_uuid.startswith("MIG-")
        )
    gpus: list[str] = []
    for entry in entries:
        if (gpu := _resolve_entry(entry, uuids)) is None:
            break
        if gpu in gpus:  # Undocumented: CUDA rejects a list that contains a duplicate.
            return ()
        gpus.append(gpu)
    return tuple(gpus)


def has_cuda_plugin() -> bool:
    return any("cuda" in plugin.name for plugin in entry_points(group="jax_plugins"))


def get_install_advice() -> str:
    """Return the message for a machine with a GPU and no JAX CUDA plugin."""
    output = _run_nvidia_smi("--query-gpu=driver_version,compute_cap", "--format=csv,noheader")
    rows = re.findall(r"^(\d+)[\d.]*, (\d+\.\d+)$", output, re.MULTILINE)
    supports_cuda13 = rows and all(
        int(driver_version) >= CUDA13_MIN_DRIVER_VERSION
        and float(compute_capability) >= CUDA13_MIN_COMPUTE_CAPABILITY
        for driver_version, compute_capability in rows
    )
    extra = "cuda13" if supports_cuda13 else "cuda12"
    return (
        "This machine has an NVIDIA GPU, but JAX has no CUDA plugin. "
        f'To train on the GPU, run pip install ".[{extra}]" in the evocnn source directory.'
    )


def get_free_memory_bytes() -> int | None:
    """Return the free memory of this process's first visible GPU, or None if CUDA fails.

    Memory held by any process counts as used, including unused parts of JAX's allocator pool.
    """
    device, context = ctypes.c_int(), ctypes.c_void_p()
    free_bytes, total_bytes = ctypes.c_size_t(), ctypes.c_size_t()
    with suppress(OSError, AttributeError), ExitStack() as cleanup:
        driver = ctypes.CDLL(CUDA_DRIVER_LIBRARY)

        def call_driver(function_name: str, *arguments: object) -> None:
            if status := getattr(driver, function_name)(*arguments):
                raise OSError(f"{function_name} returned CUresult {status}")

        call_driver("cuInit", 0)
        call_driver("cuDeviceGet", ctypes.byref(device), 0)
        # JAX also uses the primary context, so retaining it allocates no device memory.
        call_driver("cuDevicePrimaryCtxRetain", ctypes.byref(context), device)
        cleanup.callback(call_driver, "cuDevicePrimaryCtxRelease_v2", device)
        call_driver("cuCtxPushCurrent_v2", context)
        cleanup.callback(call_driver, "cuCtxPopCurrent_v2", ctypes.byref(context))
        call_driver("cuMemGetInfo_v2", ctypes.byref(free_bytes), ctypes.byref(total_bytes))
        return free_bytes.value
    return None


def _parse_visible_devices() -> list[str] | None:
    """Return the entries of `CUDA_VISIBLE_DEVICES` before the first malformed one; None if unset.

    The first entry determines whether the list holds indices or UUIDs. Like CUDA, this ignores
    whitespace before an index and any text after it.
    """
    if (value := os.environ.get("CUDA_VISIBLE_DEVICES")) is None:
        return None
    has_uuids = value.lstrip().startswith(("GPU-", "MIG-"))
    pattern = r"\s*((?:GPU|MIG)-\S+)" if has_uuids else r"\s*\+?0*([0-9]+)"
    entries = []
    for token in value.split(","):
        if not (match := re.match(pattern, token)):
            break
        entries.append(match[1])
    return entries


def _resolve_entry(entry: str, uuids: list[str]) -> str | None:
    """Return the canonical form of `entry`, or None unless it identifies exactly one device."""
    if entry.isdigit():  # Not converted to a UUID: CUDA and nvidia-smi may order GPUs differently.
        return entry if int(entry) < sum(uuid.startswith("GPU-") for uuid in uuids) else None
    # nvidia-smi does not list the legacy MIG format, so only its parent GPU can be validated.
    if legacy_mig := re.fullmatch(r"MIG-(GPU-[^/]+)/\d+/\d+", entry):
        return entry if _resolve_entry(legacy_mig[1], uuids) else None
    matches = [uuid for uuid in uuids if uuid.lower().startswith(entry.lower())]
    return matches[0] if len(matches) == 1 else None


def _count_jax_gpus() -> int:
    output = _run_command(
        [sys.executable, "-P", "-c", "import jax; print('gpu_count', jax.device_count('cuda'))"],
        JAX_TIMEOUT_SECONDS,
        PYTHONPATH=os.pathsep.join(sys.path),
        XLA_PYTHON_CLIENT_PREALLOCATE="false",
    )
    return int(match[1]) if (match := re.search(r"gpu_count (\d+)", output)) else 0


def _run_nvidia_smi(*arguments: str) -> str:
    return _run_command(["nvidia-smi", *arguments], NVIDIA_SMI_TIMEOUT_SECONDS)


def _run_command(command: list[str], timeout_seconds: float, **environment: str) -> str:
    """Return the stdout of `command`, or "" if it is missing, fails or times out."""
    try:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            env=os.environ | environment,
            text=True,
        )
        output, _ = process.communicate(timeout=timeout_seconds)
    except OSError:
        return ""
    except subprocess.TimeoutExpired:
        process.kill()
        # `subprocess.run` would block here on a process in uninterruptible sleep in the driver.
        Thread(target=process.communicate, daemon=True).start()
        return ""
    return "" if process.returncode else output
