"""GPU discovery and free memory, against stubs of nvidia-smi, JAX and the CUDA driver."""

import os
import shutil
import subprocess
import time
from types import SimpleNamespace

import pytest

from evocnn.workers import gpus
from evocnn.workers.machine import detect_machine

UUIDS = ("GPU-aa11", "GPU-aa22", "GPU-bb33")
LISTING = "\n".join(f"GPU {index}: NVIDIA A100 (UUID: {uuid})" for index, uuid in enumerate(UUIDS))
MIG_LISTING = """GPU 0: NVIDIA A100 (UUID: GPU-aa11)
  MIG 3g.20gb     Device  0: (UUID: MIG-cc11)
  MIG 3g.20gb     Device  1: (UUID: MIG-cc22)
GPU 1: NVIDIA A100 (UUID: GPU-bb33)"""

JAX_STUB = """
import os
def device_count(backend):
    assert (backend, os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"]) == ("cuda", "false")
    print("plugin log line 7")
    return 2
"""

DRIVER_STUB = r"""
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#define CONTEXT ((void *)0x7f0012345678)
static int log_call(const char *name, int valid) {
    dprintf(1, "%s\n", name);
    return !valid || !strcmp(name, getenv("FAILING_FUNCTION"));
}
int cuInit(unsigned flags) { return log_call(__func__, flags == 0); }
int cuDeviceGet(int *device, int index) { *device = 5; return log_call(__func__, index == 0); }
int cuDevicePrimaryCtxRetain(void **context, int device) {
    *context = CONTEXT;
    return log_call(__func__, device == 5);
}
int cuCtxPushCurrent_v2(void *context) { return log_call(__func__, context == CONTEXT); }
int cuMemGetInfo_v2(size_t *free_bytes, size_t *total_bytes) {
    *free_bytes = 70000000000, *total_bytes = 80000000000;
    return log_call(__func__, 1);
}
int cuCtxPopCurrent_v2(void **context) { *context = CONTEXT; return log_call(__func__, 1); }
int cuDevicePrimaryCtxRelease_v2(int device) { return log_call(__func__, device == 5); }
"""
DRIVER_CALLS = [
    "cuInit",
    "cuDeviceGet",
    "cuDevicePrimaryCtxRetain",
    "cuCtxPushCurrent_v2",
    "cuMemGetInfo_v2",
    "cuCtxPopCurrent_v2",
    "cuDevicePrimaryCtxRelease_v2",
]


@pytest.fixture(autouse=True)
def isolate_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", str(tmp_path))
    for name in ("CUDA_VISIBLE_DEVICES", "JAX_PLATFORMS"):
        monkeypatch.delenv(name, raising=False)
    set_plugins(monkeypatch, "xla_cuda12")


def set_plugins(monkeypatch, *names):
    plugins = [SimpleNamespace(name=name) for name in names]
    monkeypatch.setattr(gpus, "entry_points", lambda group: plugins)


def write_nvidia_smi(directory, script):
    (directory / "nvidia-smi").write_text(f"#!/bin/sh\nPATH={os.defpath}\n{script}\n")
    (directory / "nvidia-smi").chmod(0o755)


def write_jax_stub(directory, monkeypatch, source=JAX_STUB):
    (directory / "jax.py").write_text(source)
    monkeypatch.syspath_prepend(directory)


@pytest.mark.parametrize(
    ("listing", "visible_devices", "expected"),
    [
        (LISTING, None, UUIDS),
        (LISTING, "", ()),
        (LISTING, "-1", ()),
        (LISTING, "NoDevFiles", ()),
        (LISTING, "2,1", ("2", "1")),
        (LISTING, "0,2,-1,1", ("0", "2")),
        (LISTING, "0,3,1", ("0",)),
        (LISTING, "0,,1", ("0",)),
        (LISTING, " 0 , 01,", ("0", "1")),
        (LISTING, "0 1", ("0",)),
        (LISTING, "0,1,0", ()),
        (LISTING, "0,3,0", ("0",)),
        (LISTING, "0,GPU-aa11", ("0",)),
        (LISTING, "GPU-aa11,0", ("GPU-aa11",)),
        (LISTING, "GPU-b, GPU-aa22", ("GPU-bb33", "GPU-aa22")),
        (LISTING, "GPU-b,GPU-aa,GPU-aa11", ("GPU-bb33",)),
        (LISTING, "GPU-b,GPU-bb33", ()),
        (LISTING, "GPU-ff", ()),
        (LISTING, "MIG-cc11", ()),
        (MIG_LISTING, None, ("MIG-cc11", "MIG-cc22", "GPU-bb33")),
        (MIG_LISTING, "MIG-cc22,MIG-cc11,MIG-ff", ("MIG-cc22", "MIG-cc11")),
        (MIG_LISTING, "MIG-GPU-aa11/1/0,MIG-GPU-ff/1/0", ("MIG-GPU-aa11/1/0",)),
        (MIG_LISTING, "1,2", ("1",)),
    ],
    ids=lambda value: {LISTING: "whole", MIG_LISTING: "mig"}.get(value, repr(value)),
)
def test_find_gpus_applies_visible_devices(
    tmp_path, monkeypatch, listing, visible_devices, expected
):
    write_nvidia_smi(tmp_path, f"echo '{listing}'")
    if visible_devices is not None:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible_devices)
    assert gpus.find_gpus() == expected


@pytest.mark.parametrize(
    ("platforms", "expected"),
    [("cpu", ()), ("tpu,cpu", ()), ("", UUIDS), ("gpu", UUIDS), ("cuda,cpu", UUIDS)],
)
def test_find_gpus_applies_jax_platforms(tmp_path, monkeypatch, platforms, expected):
    write_nvidia_smi(tmp_path, f"echo '{LISTING}'")
    monkeypatch.setenv("JAX_PLATFORMS", platforms)
    assert gpus.find_gpus() == expected


@pytest.mark.parametrize("script", [None, f"echo '{LISTING}'; exit 9", "exec sleep 30"])
def test_jax_is_queried_if_nvidia_smi_is_missing_or_fails(tmp_path, monkeypatch, script):
    if script:
        write_nvidia_smi(tmp_path, script)
    write_jax_stub(tmp_path, monkeypatch)
    monkeypatch.setattr(gpus, "NVIDIA_SMI_TIMEOUT_SECONDS", 0.2)
    start_time = time.monotonic()
    assert gpus.find_gpus() == ("0", "1")
    assert time.monotonic() - start_time < 20


def test_jax_device_count_truncates_visible_devices(tmp_path, monkeypatch):
    write_jax_stub(tmp_path, monkeypatch)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "3, 1,9")
    assert gpus.find_gpus() == ("3", "1")


@pytest.mark.parametrize("source", ["raise RuntimeError", "import time; time.sleep(30)" + JAX_STUB])
def test_no_gpus_if_jax_fails_or_times_out(tmp_path, monkeypatch, source):
    write_jax_stub(tmp_path, monkeypatch, source)
    monkeypatch.setattr(gpus, "JAX_TIMEOUT_SECONDS", 0.5)
    assert gpus.find_gpus() == ()


def test_jax_is_not_queried_without_a_cuda_plugin(tmp_path, monkeypatch):
    write_jax_stub(tmp_path, monkeypatch)
    set_plugins(monkeypatch, "xla_rocm7")
    assert gpus.find_gpus() == ()


@pytest.mark.parametrize(
    ("output", "expected_extra"),
    [
        ("580.65.06, 7.5", "cuda13"),
        ("590.44, 12.0", "cuda13"),
        ("575.57.08, 9.0", "cuda12"),
        ("580.65.06, 8.0\n580.65.06, 7.0", "cuda12"),
        ("580.65.06, [N/A]", "cuda12"),
    ],
)
def test_advice_names_the_supported_extra(tmp_path, output, expected_extra):
    write_nvidia_smi(tmp_path, f"echo '{output}'")
    assert f'".[{expected_extra}]"' in gpus.get_install_advice()


def test_each_gpu_gets_a_worker(tmp_path):
    write_nvidia_smi(tmp_path, f"echo '{LISTING}'")
    machine = detect_machine()
    assert (machine.gpus, machine.advice, machine.max_parallel_workers) == (UUIDS, "", 3)


def test_search_prints_advice_without_a_cuda_plugin(cli, small_space_args, tmp_path, monkeypatch):
    monkeypatch.undo()
    if gpus.has_cuda_plugin():
        pytest.skip("a JAX CUDA plugin is installed")
    write_nvidia_smi(tmp_path, f"echo '{LISTING}'")
    environment = {"PATH": str(tmp_path), "CUDA_VISIBLE_DEVICES": "0", "JAX_PLATFORMS": ""}
    arguments = "search", "digits", "--candidates", 1, *small_space_args, "--out", tmp_path / "run"
    lines = cli(*arguments, env=environment).stderr.splitlines()
    assert "[cuda12]" in lines[0]
    assert lines[1].startswith("Device  cpu")


@pytest.fixture(scope="module")
def driver_library(tmp_path_factory):
    if not shutil.which("cc"):
        pytest.skip("the CUDA driver stub needs a C compiler")
    path = tmp_path_factory.mktemp("driver") / "libcuda.so.1"
    command = ["cc", "-shared", "-fPIC", "-o", path, "-x", "c", "-"]
    subprocess.run(command, input=DRIVER_STUB, text=True, check=True)
    return str(path)


@pytest.mark.parametrize(
    ("failing_function", "expected_bytes", "expected_calls"),
    [
        ("", 70 * 10**9, DRIVER_CALLS),
        ("cuInit", None, DRIVER_CALLS[:1]),
        ("cuDevicePrimaryCtxRetain", None, DRIVER_CALLS[:3]),
        ("cuCtxPushCurrent_v2", None, DRIVER_CALLS[:4] + DRIVER_CALLS[-1:]),
        ("cuMemGetInfo_v2", None, DRIVER_CALLS),
    ],
)
def test_free_memory_query_releases_the_context(
    driver_library, monkeypatch, capfd, failing_function, expected_bytes, expected_calls
):
    monkeypatch.setattr(gpus, "CUDA_DRIVER_LIBRARY", driver_library)
    monkeypatch.setenv("FAILING_FUNCTION", failing_function)
    assert gpus.get_free_memory_bytes() == expected_bytes
    assert capfd.readouterr().out.split() == expected_calls


def test_free_memory_is_none_without_a_driver(tmp_path, monkeypatch):
    monkeypatch.setattr(gpus, "CUDA_DRIVER_LIBRARY", str(tmp_path / "libcuda.so.1"))
    assert gpus.get_free_memory_bytes() is None
