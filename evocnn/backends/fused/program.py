"""The fused executables: indexing, augmentation, dropout, gradient and update in one program."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from evocnn.architecture import Architecture
from evocnn.architecture.layers import ONES
from evocnn.backends.batches import Batches
from evocnn.backends.config import ExecutionConfig
from evocnn.nn.augmentation import PARAM_COUNT, augment_and_normalize, downsample_samples
from evocnn.nn.inference import use_highest_precision
from evocnn.nn.layers.layout import ComputeConfig
from evocnn.nn.network import Network
from evocnn.nn.optimizers import compute_inverse_root, compute_muon_grams, update_parameters
from evocnn.nn.state import TrainState, create_state
from evocnn.nn.subgraphs import Arrays
from evocnn.nn.whitening import get_basis_size

MAX_STACKED_GRAM_SIZE = 512
"""Up to this size, a matrix product costs less than launching its kernel."""


class Samples(NamedTuple):
    """What `Batches.indices` refers to: the whole dataset, or the samples of one call."""

    x: Any
    labels: Any


class Constants(NamedTuple):
    """Arguments that are the same for every call of a job."""

    mean: Any
    std: Any
    whitening_basis: Any
    peak_learning_rates: Any
    """(subgraphs, 2): Muon's, and the base learning rate."""
    label_smoothing: Any


class Carry(NamedTuple):
    """What each call updates in place."""

    state: TrainState
    loss_sum: Any


Executable = Callable[[Carry, Constants, Samples, Batches], tuple[Carry, jax.Array]]
"""Returns the new carry, and logits as (steps, samples, classes). It donates the old carry."""


def create_network(architecture: Architecture, dtype: str) -> Network:
    return Network(architecture, ComputeConfig("NHWC", "grouped", dtype), is_for_training=True)


def get_compiler_options(config: ExecutionConfig) -> dict[str, Any]:
    """Return XLA's options for a GPU."""
    return {
        # Triton and the fusion autotuner would compile several kernels for each operation.
        "xla_gpu_enable_triton_gemm": False,
        "xla_gpu_experimental_enable_fusion_autotuner": False,
        # At level 0, XLA skips cuDNN's heuristics too, and every convolution uses engine 0.
        "xla_gpu_autotune_level": 1,
        # This makes XLA take the first algorithm that the heuristics suggest, without timing any.
        "xla_gpu_exclude_nondeterministic_ops": not config.autotune,
    }


def lower_program(
    network: Network, config: ExecutionConfig, samples: Samples, device: Any
) -> jax.stages.Lowered:
    """Only the shapes and dtypes of `samples` are used."""
    sharding = jax.sharding.SingleDeviceSharding(device)
    arguments = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=sharding),
        _create_example_arguments(network, config, samples),
    )

    def run_steps(
        carry: Carry, constants: Constants, samples: Samples, batches: Batches
    ) -> tuple[Carry, jax.Array]:
        run_step = _run_inference_step if config.inference_only else _run_training_step
        step = partial(run_step, network, constants, samples)
        return lax.scan(step, carry, batches, unroll=config.steps_per_call == 1)

    with use_highest_precision() if config.inference_only else nullcontext():
        return jax.jit(run_steps, donate_argnames="carry").lower(*arguments)


def _create_example_arguments(
    network: Network, config: ExecutionConfig, samples: Samples
) -> tuple[Carry, Constants, Samples, Batches]:
    def declare_array(*shape: int, dtype: type = np.float32) -> jax.ShapeDtypeStruct:
        return jax.ShapeDtypeStruct(shape, dtype)

    architecture, steps, batch_size = network.architecture, config.steps_per_call, config.batch_size
    weights = {
        f"{node.name}.{name}": declare_array(*shape)
        for node in architecture.get_graph()
        for name, shape in node.weight_shapes.items()
    }
    per_channel = declare_array(architecture.input_shape[-1])
    basis_size = get_basis_size(architecture)
    basis = declare_array(2, basis_size, basis_size) if basis_size else None
    rates, scalar = declare_array(len(network.nodes), 2), declare_array()
    batches: list[Any] = [
        declare_array(steps, batch_size, dtype=np.int32),
        declare_array(steps, PARAM_COUNT, batch_size),
        declare_array(steps, batch_size, dtype=np.uint32),
        declare_array(steps),
        declare_array(steps, dtype=np.bool_),
        declare_array(steps, dtype=np.bool_),
    ]
    constants = Constants(per_channel, per_channel, basis, rates, scalar)
    return Carry(create_state(network, weights), scalar), constants, samples, Batches(*batches)


def _load_inputs(
    network: Network, constants: Constants, samples: Samples, batch: Batches
) -> tuple[jax.Array, jax.Array]:
    x, labels = (
        array.at[batch.indices].get(mode="promise_in_bounds", wrap_negative_indices=False)
        for array in samples
    )
    params = batch.augmentation_params
    if network.downsampling != ONES:
        x = downsample_samples(x, params, network.downsampling)
    return augment_and_normalize(x, params, constants.mean, constants.std, network.config), labels


def _run_inference_step(
    network: Network, constants: Constants, samples: Samples, carry: Carry, batch: Batches
) -> tuple[Carry, jax.Array]:
    x, _ = _load_inputs(network, constants, samples, batch)
    return carry, network.run_inference(carry.state.parameters, carry.state.statistics, x)


def _run_training_step(
    network: Network, constants: Constants, samples: Samples, carry: Carry, batch: Batches
) -> tuple[Carry, jax.Array]:
    """A step whose `is_training` is false updates no parameter, so one executable evaluates too."""
    (parameters, statistics, optimizer_state), is_training = carry.state, batch.is_training
    x, labels = _load_inputs(network, constants, samples, batch)
    masks = network.sample_masks(batch.dropout_keys, is_training)
    output = network.compute_gradients(
        parameters,
        statistics,
        masks,
        x,
        labels,
        constants.label_smoothing,
        batch.updates_statistics,
    )
    optimizer, decay = network.architecture.config.optimiser, network.architecture.config.decay
    bases = [constants.whitening_basis, *[None] * (len(parameters) - 1)]
    grams = [
        _compute_grams(*arguments, optimizer=optimizer)
        for arguments in zip(optimizer_state, output.gradients, bases, strict=True)
    ]
    rates = list(batch.lr_multipliers * constants.peak_learning_rates)
    inputs = parameters, optimizer_state, output.gradients, rates, bases
    updates = [
        _update_if_training(is_training, *arguments, optimizer=optimizer, decay=decay)
        for arguments in zip(*inputs, _compute_preconditioners(grams), strict=True)
    ]
    new_parameters, new_optimizer_state = map(list, zip(*updates, strict=True))
    state = TrainState(new_parameters, output.statistics, new_optimizer_state)
    return Carry(state, carry.loss_sum + jnp.where(is_training, output.loss, 0)), output.logits


# These are jitted so that networks with a subgraph in common share its trace.
_compute_grams = jax.jit(compute_muon_grams, static_argnames="optimizer")
_compute_inverse_root = jax.jit(compute_inverse_root)


@partial(jax.jit, static_argnames=("optimizer", "decay"))
def _update_if_training(
    is_training: jax.Array,
    parameters: Arrays,
    state: Any,
    gradients: Arrays,
    rates: jax.Array,
    basis: jax.Array | None,
    preconditioners: Arrays,
    *,
    optimizer: Any,
    decay: float,
) -> tuple[Arrays, Any]:
    updated = update_parameters(
        parameters, state, [gradients], rates, basis, optimizer, decay or None, preconditioners
    )
    return jax.tree.map(partial(lax.select, is_training), updated, (parameters, state))


def _compute_preconditioners(grams: list[Arrays]) -> list[Arrays]:
    """Run Newton-Schulz on all small matrices as one padded stack, which saves most launches."""
    matrices, structure = jax.tree.flatten(grams)
    small = [matrix for matrix in matrices if len(matrix) <= MAX_STACKED_GRAM_SIZE]
    if small:
        size = max(map(len, small))
        padded = [lax.pad(m, np.float32(0), [(0, size - len(m), 0)] * 2) for m in small]
        stacked_roots = iter(_compute_inverse_root(jnp.stack(padded)))
    roots = [
        lax.slice(next(stacked_roots), (0, 0), matrix.shape)
        if len(matrix) <= MAX_STACKED_GRAM_SIZE
        else _compute_inverse_root(matrix)
        for matrix in matrices
    ]
    return jax.tree.unflatten(structure, roots)
