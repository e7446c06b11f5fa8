"""evocnn's recipe in eager PyTorch, as airbench writes it: Muon for kernels, and fused Adam.

The dataset stays on the device in bfloat16, and feature maps are channels-last.
"""

from collections.abc import Iterator

import torch
from torch import nn

from evocnn.nn.optimizers import MUON_MOMENTUM, NEWTON_SCHULZ_COEFFICIENTS, NEWTON_SCHULZ_STEPS
from evocnn.nn.recipe import Recipe, get_lr_multiplier
from experiments.peers.torch_training import DEVICE, LabeledData

STEPS_PER_GATHER = 32
"""Gathering the batches of many steps at once saves kernel launches."""


def orthogonalize(matrix: torch.Tensor) -> torch.Tensor:
    a, b, c = NEWTON_SCHULZ_COEFFICIENTS
    is_tall = len(matrix) > matrix.shape[1]
    x = matrix.T if is_tall else matrix
    x = x / (x.norm() + 1e-7)
    for _ in range(NEWTON_SCHULZ_STEPS):
        gram = x @ x.T
        x = torch.addmm(x, torch.addmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.T if is_tall else x


def iterate_batches(data: LabeledData, batch_size: int) -> Iterator[LabeledData]:
    x, y = data
    while True:
        indices = torch.randint(len(x), (STEPS_PER_GATHER, batch_size), device=DEVICE)
        yield from zip(x[indices].permute(0, 1, 4, 2, 3), y[indices], strict=True)


def iterate_steps(
    network: nn.Module, batches: Iterator[LabeledData], recipe: Recipe, step_count: int
) -> Iterator[None]:
    kernels = [parameter for parameter in network.parameters() if parameter.ndim == 4]
    other_parameters = [parameter for parameter in network.parameters() if parameter.ndim < 4]
    momenta = [torch.zeros_like(kernel) for kernel in kernels]
    adam = torch.optim.Adam(other_parameters, betas=(0.9, 0.99), fused=True)
    is_gpu = DEVICE == "cuda"
    network.train()
    for step, (x, y) in zip(range(step_count), batches, strict=False):
        with torch.autocast(DEVICE, torch.bfloat16, enabled=is_gpu):
            logits = network(x)
        nn.functional.cross_entropy(logits, y, label_smoothing=recipe.label_smoothing).backward()
        multiplier = get_lr_multiplier((step + 0.5) / step_count)
        with torch.no_grad():
            for kernel, momentum in zip(kernels, momenta, strict=True):
                momentum.mul_(MUON_MOMENTUM).add_(kernel.grad)
                direction = kernel.grad.add(momentum, alpha=MUON_MOMENTUM).flatten(1)
                update = orthogonalize(direction.bfloat16() if is_gpu else direction)
                kernel.mul_(len(kernel) ** 0.5 / kernel.norm())
                kernel.sub_(update.reshape_as(kernel), alpha=multiplier * recipe.muon_learning_rate)
        adam.param_groups[0]["lr"] = multiplier * recipe.base_learning_rate
        adam.step()
        network.zero_grad()
        yield
