"""Compile every space's baselines for an H100, on a machine that needs no GPU.

It requires JAX's CUDA plugin: pip install ".[cuda13]". Nothing is autotuned or run, so it shows
compile time, kernel launches and memory, and no speed.
"""

import argparse
import os
import time
from collections.abc import Iterator
from math import prod

os.environ |= {"JAX_PLATFORMS": "cpu", "JAX_SKIP_CUDA_CONSTRAINTS_CHECK": "1"}

import jax
import numpy as np
from jax.experimental import topologies

from evocnn.architecture import Architecture
from evocnn.backends import create_backend
from evocnn.backends.cost_model import COST_MODELS
from evocnn.backends.fused.program import (
    Samples,
    create_network,
    get_compiler_options,
    lower_program,
)
from evocnn.data.info import DatasetInfo, Layout
from evocnn.space.baselines import scale_baselines
from evocnn.space.decoder import ArchitectureDecoder, Constraint
from evocnn.space.definition import parse_space
from evocnn.space.files import list_builtin_spaces, read_space

H100_CONFIG = """
    platform_name: "CUDA" dnn_version_info { major: 9 minor: 12 } runtime_version { major: 13 }
    gpu_device_info {
        cuda_compute_capability { major: 9 } core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98
        threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
        registers_per_block_limit: 65536 registers_per_core_limit: 65536
        shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448
        shared_memory_per_core: 233472 l2_cache_size: 52428800
        block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
        device_memory_size: 84825604096 memory_bandwidth: 3350000000000
    }
"""
SAMPLE_COUNT, CLASS_COUNT = 50_000, 10
INPUT_SHAPES = {"signal": (1, 1000, 3)}
DEFAULT_INPUT_SHAPE = (32, 32, 3)


def get_h100() -> jax.Device:
    jax.devices()  # Loads the plugins.
    topology = topologies.get_topology_desc(
        platform="cuda", target_config=H100_CONFIG, topology="1x1x1"
    )
    return topology.devices[0]


def iterate_baselines(space: str, seconds: float) -> Iterator[Architecture]:
    """Yield the baselines of `space`, sized for a final training of `seconds`."""
    shape, cost_model = INPUT_SHAPES.get(space, DEFAULT_INPUT_SHAPE), COST_MODELS["gpu"]
    decoder = ArchitectureDecoder(parse_space(read_space(space)), shape, CLASS_COUNT)
    target_cost = cost_model.get_target_sample_seconds(shape, seconds)
    baselines = scale_baselines(decoder, Constraint(cost_model.estimate_layer_seconds, target_cost))
    yield from dict.fromkeys(map(decoder.decode, baselines))


def count_kernels(hlo: str) -> tuple[int, int, int]:
    """Count the kernel launches, the convolutions and the cuBLAS calls, in one training step."""
    cudnn, cublas = (hlo.count(f'custom_call_target="__{name}') for name in ("cudnn", "cublas"))
    # Depending on the XLA version, a convolution is a cuDNN call or part of a fusion.
    return hlo.count(" fusion(") + cudnn + cublas, cudnn + hlo.count(" convolution("), cublas


def compile_baseline(architecture: Architecture, device: jax.Device) -> list[float]:
    backend, shape = create_backend("fused", "gpu"), architecture.input_shape
    info = DatasetInfo(Layout(shape), "uint8", (), {"train": SAMPLE_COUNT}, (), (), "")
    config = backend.select_search_config(info)
    samples = Samples(
        jax.ShapeDtypeStruct((SAMPLE_COUNT, *shape), np.uint8),
        jax.ShapeDtypeStruct((SAMPLE_COUNT,), np.int32),
    )
    start_time = time.perf_counter()
    lowered = lower_program(create_network(architecture, "bfloat16"), config, samples, device)
    lowered_time = time.perf_counter()
    compiled = lowered.compile(get_compiler_options(config))
    compile_seconds = time.perf_counter() - lowered_time
    kernels, memory = count_kernels(compiled.as_text()), compiled.memory_analysis()
    total_bytes = memory.temp_size_in_bytes + memory.argument_size_in_bytes
    return [
        lowered_time - start_time,
        compile_seconds,
        *kernels,
        (total_bytes - SAMPLE_COUNT * prod(shape)) / 1e6,
        backend.estimate_memory_bytes(architecture, config) / 1e6,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spaces", nargs="*", default=list(list_builtin_spaces()))
    parser.add_argument("--seconds", type=float, default=30, help="the final training's length")
    options = parser.parse_args()
    device = get_h100()
    columns = ("trace s", "compile s", "kernels", "convs", "cuBLAS", "MB", "est. MB")
    print(f"{'space':8}", *(f"{name:>9}" for name in columns))
    for space in options.spaces:
        for architecture in iterate_baselines(space, options.seconds):
            trace_seconds, compile_seconds, *counts = compile_baseline(architecture, device)
            times = f"{trace_seconds:9.2f} {compile_seconds:9.2f}"
            print(f"{space:8}", times, *(f"{n:9.0f}" for n in counts), architecture, flush=True)


if __name__ == "__main__":
    main()
