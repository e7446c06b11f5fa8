"""Optimizers, applied to one subgraph at a time. The default is Muon with Adam.

The code uses only operations that NumPy and JAX arrays share. On a CPU, compiling it for a new
kernel shape takes as long as running it in NumPy for a whole rung, so the search does the latter.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from evocnn.architecture.config import OptimizerName

Array = Any
"""A NumPy or JAX array."""

OptimizerState = Mapping[str, Array]
"""Of one parameter. Its keys are part of the stored format."""

Update = tuple[Array, dict[str, Array]]
"""A parameter and its optimizer state after a step."""

NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
"""Jordan et al. (2024): this polynomial moves singular values quickly to about 1."""

NEWTON_SCHULZ_STEPS = 3
MUON_MOMENTUM, SGD_MOMENTUM = 0.85, 0.9
ADAM_BETA1, ADAM_BETA2 = 0.9, 0.99

MAX_GRAD_NORM = 2.0
"""For SGD. Without clipping, a squared loss on a wide layer diverges at common learning rates."""


def init_optimizer_state(
    parameter: Array, optimizer: OptimizerName = "muon"
) -> dict[str, np.ndarray]:
    zeros = np.zeros(parameter.shape, np.float32)
    match _select_rule(parameter, optimizer):
        case "adam":
            return {"first": zeros, "second": zeros, "steps": np.zeros((), np.float32)}
        case "adagrad":
            return {"second": zeros}
    return {"first": zeros}


def update_parameters(
    parameters: Mapping[str, Array],
    state: Mapping[str, OptimizerState],
    gradients: Sequence[Mapping[str, Array]],
    learning_rates: Array,
    basis: Array | None = None,
    optimizer: OptimizerName = "muon",
    weight_decay: Array | None = None,
    preconditioners: Mapping[str, Array] | None = None,
) -> tuple[dict[str, Array], dict[str, dict[str, Array]]]:
    """Take one step for one subgraph, given the `gradients` of every thread.

    They are summed, and averaged only for the rules that depend on their scale. With a whitening
    `basis`, Muon steps as if the convolution's input were whitened. Only kernels decay.
    `preconditioners` are `compute_inverse_root` of `compute_muon_grams`, if they are known already.
    """
    muon_rate, base_rate = learning_rates
    if optimizer == "muon" and "kernel" in parameters and parameters["kernel"].ndim == 2:
        # Every input of a dense layer moves its outputs, so a wide one takes smaller steps.
        base_rate = base_rate * (16 / len(parameters["kernel"])) ** 0.5
    new_parameters, new_state = {}, {}
    for name, parameter in parameters.items():
        first, *others = (thread_gradients[name] for thread_gradients in gradients)
        gradient, rule = sum(others, first), _select_rule(parameter, optimizer)
        has_decay = weight_decay is not None and parameter.ndim > 1
        decay_term = weight_decay * parameter if has_decay else None
        if rule == "muon":
            preconditioner = preconditioners[name] if preconditioners else None
            update = _step_muon(parameter, state[name], gradient, muon_rate, basis, preconditioner)
        elif rule == "adam":
            decayed = parameter if decay_term is None else parameter - base_rate * decay_term
            update = _step_adam(decayed, state[name], gradient, base_rate)
        else:
            gradient = gradient / len(gradients) + (0 if decay_term is None else decay_term)
            step = _step_sgd if rule == "sgd" else _step_adagrad
            update = step(parameter, state[name], gradient, base_rate)
        new_parameters[name], new_state[name] = update
    return new_parameters, new_state


def _select_rule(parameter: Array, optimizer: OptimizerName) -> OptimizerName:
    return "adam" if optimizer == "muon" and parameter.ndim <= 2 else optimizer


def _step_sgd(parameter: Array, state: OptimizerState, gradient: Array, rate: Array) -> Update:
    """Use Nesterov momentum."""
    norm = (gradient * gradient).sum() ** 0.5
    gradient = gradient * (MAX_GRAD_NORM / norm.clip(min=MAX_GRAD_NORM))
    first = gradient + SGD_MOMENTUM * state["first"]
    return parameter - rate * (gradient + SGD_MOMENTUM * first), {"first": first}


def _step_adagrad(parameter: Array, state: OptimizerState, gradient: Array, rate: Array) -> Update:
    second = state["second"] + gradient * gradient
    return parameter - rate * gradient / (second + 1e-10) ** 0.5, {"second": second}


def _step_adam(parameter: Array, state: OptimizerState, gradient: Array, rate: Array) -> Update:
    first = ADAM_BETA1 * state["first"] + (1 - ADAM_BETA1) * gradient
    second = ADAM_BETA2 * state["second"] + (1 - ADAM_BETA2) * gradient * gradient
    steps = state["steps"] + 1
    rate = rate * (1 - ADAM_BETA2**steps) ** 0.5 / (1 - ADAM_BETA1**steps)
    new_state = {"first": first, "second": second, "steps": steps}
    return parameter - rate * first / (second**0.5 + 1e-8), new_state


def _step_muon(
    kernel: Array,
    state: OptimizerState,
    gradient: Array,
    rate: Array,
    basis: Array | None,
    preconditioner: Array | None,
) -> Update:
    whitening, inverse_whitening = (None, None) if basis is None else basis
    direction, first = _compute_muon_direction(state, gradient, whitening)
    step = transform_filters(whitening, orthogonalize(direction, rate, preconditioner))
    # The norm layer that follows cancels the kernel's scale, so a fixed scale fixes the step size.
    values = transform_filters(inverse_whitening, kernel).ravel()
    return kernel * (kernel.shape[-1] / (values @ values)) ** 0.5 - step, {"first": first}


def _compute_muon_direction(
    state: OptimizerState, gradient: Array, whitening: Array | None
) -> tuple[Array, Array]:
    """Return the Nesterov direction in the whitened basis, and the new momentum."""
    first = gradient + MUON_MOMENTUM * state["first"]
    return transform_filters(whitening, gradient + MUON_MOMENTUM * first), first


def compute_muon_grams(
    state: Mapping[str, OptimizerState],
    gradients: Mapping[str, Array],
    basis: Array | None,
    optimizer: OptimizerName,
) -> dict[str, Array]:
    """Return the Gram matrix of the next Muon step of each kernel in one subgraph."""
    whitening = None if basis is None else basis[0]
    return {
        name: _compute_gram(_compute_muon_direction(state[name], gradient, whitening)[0])
        for name, gradient in gradients.items()
        if _select_rule(gradient, optimizer) == "muon"
    }


def transform_filters(matrix: Array | None, kernel: Array) -> Array:
    """Multiply each filter of `kernel` by `matrix`. None is the identity."""
    if matrix is None:
        return kernel
    return (matrix @ kernel.reshape(len(matrix), -1)).reshape(kernel.shape)


def orthogonalize(kernel: Array, norm: Array = 1.0, preconditioner: Array | None = None) -> Array:
    """Approximate the nearest kernel whose filters are orthogonal and have this `norm`.

    The iteration runs on the small Gram matrix and reads the kernel only twice, which halves the
    cost of `optax.contrib.muon`.
    """
    if preconditioner is None:
        preconditioner = compute_inverse_root(_compute_gram(kernel))
    x, preconditioner = kernel.reshape(-1, kernel.shape[-1]), preconditioner * norm
    is_wide = x.shape[0] < x.shape[1]
    return (preconditioner @ x if is_wide else x @ preconditioner).reshape(kernel.shape)


def _compute_gram(kernel: Array) -> Array:
    x = kernel.reshape(-1, kernel.shape[-1])
    return x @ x.T if x.shape[0] < x.shape[1] else x.T @ x


def compute_inverse_root(gram: Array) -> Array:
    """Approximate `gram ** -0.5` by Newton-Schulz steps, for one matrix or a stack of them.

    Zero padding of a matrix does not change the corresponding block of the result.
    """
    # This bounds the largest singular value more tightly than the kernel's Frobenius norm does.
    bound = (gram * gram).sum(axis=(-2, -1), keepdims=True) ** 0.5 + 1e-20
    gram, xp = gram / bound, gram.__array_namespace__()
    identity = xp.eye(gram.shape[-1], dtype=xp.float32)
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS

    def evaluate_polynomial(gram: Array) -> Array:
        return a * identity + b * gram + c * (gram @ gram)

    product = factor = evaluate_polynomial(gram)
    for _ in range(NEWTON_SCHULZ_STEPS - 1):
        gram = factor @ gram @ factor
        factor = evaluate_polynomial(gram)
        product = product @ factor
    return product / bound**0.5
