"""Training losses."""

import jax
import jax.numpy as jnp

from evocnn.architecture.config import Loss


def compute_loss(
    logits: jax.Array, labels: jax.Array, label_smoothing: jax.Array, loss: Loss
) -> jax.Array:
    """Return the mean over the batch. `label_smoothing` applies to cross-entropy only."""
    class_count = logits.shape[1]
    is_label = labels[:, None] == jnp.arange(class_count)
    if loss == "cross-entropy":
        targets = is_label * (1 - label_smoothing) + label_smoothing / class_count
        return -(targets * jax.nn.log_softmax(logits)).sum(axis=1).mean()
    shortfall = 1 - jnp.where(is_label, logits, -logits)
    # The squared hinge loss trains a network better than the plain one (Tang, 2013).
    return jnp.square(jnp.maximum(shortfall, 0) if loss == "hinge" else shortfall).mean()


compute_loss_and_gradient = jax.jit(jax.value_and_grad(compute_loss), static_argnames="loss")
