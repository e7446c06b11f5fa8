"""Activations, group norm, and batch norm fused with its activation. All compute in float32.

Batch norm has a custom gradient because XLA's compile time grows with each loop that it generates.
Autodiff saves a dozen small vectors here, each from its own loop; the custom gradient saves one.
"""

from collections.abc import Callable, Mapping
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from evocnn.architecture.layers import EPSILON, GroupNorm
from evocnn.nn.layers.layout import (
    Layout,
    broadcast_to_positions,
    materialize_if_reduced,
    merge_spatial_axes,
)

ActivationFunction = Callable[[jax.Array], jax.Array]
Residuals = tuple[jax.Array, jax.Array]

BATCH_NORM_MOMENTUM = 0.1
"""The weight of one batch in the running statistics. Flax's 0.01 lags in a short training."""


def apply_activation(activation: ActivationFunction, x: jax.Array) -> jax.Array:
    """In reduced precision, the backward pass keeps only `x` and recomputes the rest."""
    if x.dtype == jnp.float32:
        return activation(x)
    return jax.checkpoint(lambda x: activation(x.astype(jnp.float32)).astype(x.dtype))(x)


def apply_group_norm(x: jax.Array, weights: Mapping[str, jax.Array], layout: Layout) -> jax.Array:
    channels, values = x.shape[-1], merge_spatial_axes(x, layout).astype(jnp.float32)
    group_count = GroupNorm.count_groups(channels)

    def compute_group_mean(values: jax.Array) -> jax.Array:
        means = values.mean(axis=1).reshape(-1, group_count, channels // group_count).mean(axis=2)
        return means.repeat(channels // group_count, axis=1)

    mean = compute_group_mean(values)
    variance = jnp.maximum(compute_group_mean(values * values) - mean * mean, 0)
    scale = weights["scale"] * lax.rsqrt(variance + EPSILON)
    scale, bias = (
        broadcast_to_positions(vector, values) for vector in (scale, weights["bias"] - mean * scale)
    )
    return (values * scale + bias).reshape(x.shape).astype(x.dtype)


def apply_batch_norm(
    x: jax.Array,
    weights: Mapping[str, jax.Array],
    running: Mapping[str, jax.Array],
    training: jax.Array,
    activation: ActivationFunction,
) -> tuple[jax.Array, dict[str, jax.Array]]:
    """Return the activated output and the new running statistics."""
    rows = x.reshape(-1, x.shape[-1])
    values = lax.stop_gradient(rows).astype(jnp.float32)  # `_run_backward` covers these moments.
    mean = values.mean(axis=0)
    measured = {"mean": mean, "var": jnp.maximum((values * values).mean(axis=0) - mean * mean, 0)}
    used = {name: jnp.where(training, measured[name], running[name]) for name in running}
    updated = {
        name: old + BATCH_NORM_MOMENTUM * (used[name] - old) for name, old in running.items()
    }
    vectors = used["mean"], used["var"], weights["scale"], weights["bias"]
    return _normalize_rows(activation, rows, *vectors).reshape(x.shape), updated


def _run_forward(
    activation: ActivationFunction,
    x: jax.Array,
    mean: jax.Array,
    variance: jax.Array,
    scale: jax.Array,
    bias: jax.Array,
) -> tuple[jax.Array, Residuals]:
    inv_std = lax.rsqrt(variance + EPSILON)
    factors = jnp.stack([mean, inv_std, scale * inv_std, bias])
    mean, _, gain, bias = factors
    return activation((x - mean) * gain + bias).astype(x.dtype), (x, factors)


def _run_backward(
    activation: ActivationFunction, residuals: Residuals, cotangent: jax.Array
) -> tuple[jax.Array, None, None, jax.Array, jax.Array]:
    (x, (mean, inv_std, gain, bias)), cotangent = materialize_if_reduced(
        (residuals, cotangent), cotangent.dtype
    )
    _, activation_pullback = jax.vjp(activation, (x - mean) * gain + bias)
    (cotangent,) = activation_pullback(cotangent.astype(jnp.float32))
    cotangent = materialize_if_reduced(cotangent.astype(x.dtype), x.dtype).astype(jnp.float32)
    bias_gradient = cotangent.sum(axis=0)
    scale_gradient = ((cotangent * x).sum(axis=0) - mean * bias_gradient) * inv_std
    moment_term = (bias_gradient + (x - mean) * inv_std * scale_gradient) / len(x)
    input_gradient = (gain * (cotangent - moment_term)).astype(x.dtype)
    return input_gradient, None, None, scale_gradient, bias_gradient


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _normalize_rows(activation: ActivationFunction, x: jax.Array, *vectors: jax.Array) -> jax.Array:
    """`vectors` are mean, variance, scale and bias. The gradient assumes `x`'s own moments."""
    return _run_forward(activation, x, *vectors)[0]


_normalize_rows.defvjp(_run_forward, _run_backward)
