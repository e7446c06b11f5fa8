"""Conventional PyTorch training: channels-last tensors, AdamW and a one-cycle schedule."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import nn

from evocnn.architecture import Architecture
from experiments.peers.torch_networks import build_modules

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
BATCH_SIZE, PEAK_LEARNING_RATE, WARMUP_FRACTION = 128, 6e-3, 0.1

LabeledData = tuple[torch.Tensor, torch.Tensor]


def create_tensors(x: np.ndarray, y: np.ndarray, mean: float, std: float) -> LabeledData:
    """Return standardized NHWC images and their labels, on the device."""
    images = (torch.tensor(x, dtype=torch.float32, device=DEVICE) - mean) / std
    return images, torch.tensor(y, dtype=torch.long, device=DEVICE)


def build_network(architecture: Architecture, dropout: float = 0.0) -> nn.Module:
    *body, classifier = build_modules(architecture)
    network = nn.Sequential(*body, nn.Dropout(dropout), classifier)
    return network.to(DEVICE, memory_format=torch.channels_last)


def iterate_batches(data: LabeledData, flip: bool = False, shift: int = 0) -> Iterator[LabeledData]:
    """Yield shuffled batches indefinitely. Each image is translated and flipped independently."""
    x, y = data
    count, height, width, _ = x.shape

    def sample_positions(length: int) -> torch.Tensor:
        offsets = torch.randint(-shift, shift + 1, (BATCH_SIZE, 1), device=DEVICE)
        return (torch.arange(length, device=DEVICE) + offsets).clamp(0, length - 1)

    pixels, epoch_size = x.flatten(0, 2), count - count % BATCH_SIZE
    while True:
        for indices in torch.randperm(count, device=DEVICE)[:epoch_size].split(BATCH_SIZE):
            if flip or shift:
                rows, columns = sample_positions(height), sample_positions(width)
                if flip:
                    is_flipped = torch.rand(BATCH_SIZE, 1, device=DEVICE) < 0.5
                    columns = torch.where(is_flipped, columns.flip(1), columns)
                offsets = (indices[:, None] * height + rows)[:, :, None] * width + columns[:, None]
                images = pixels.index_select(0, offsets.flatten()).view(-1, *x.shape[1:])
            else:
                images = x[indices]
            yield images.permute(0, 3, 1, 2), y[indices]


def iterate_steps(
    network: nn.Module,
    batches: Iterator[LabeledData],
    get_progress: Callable[[int], float],
    bfloat16: bool = False,
) -> Iterator[int]:
    """Train until `get_progress(step)` reaches 1, and yield each step's number."""
    optimizer = torch.optim.AdamW(network.parameters(), weight_decay=0.05, fused=True)
    for step, (x, y) in enumerate(batches, 1):
        if (progress := get_progress(step)) >= 1:
            return
        multiplier = min(progress / WARMUP_FRACTION, (1 - progress) / (1 - WARMUP_FRACTION))
        optimizer.param_groups[0]["lr"] = PEAK_LEARNING_RATE * multiplier
        network.train()
        with torch.autocast(DEVICE, torch.bfloat16, enabled=bfloat16):
            loss = nn.functional.cross_entropy(network(x), y, label_smoothing=0.1)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        yield step


@torch.inference_mode()
def compute_accuracy(network: nn.Module, data: LabeledData, batch_size: int = BATCH_SIZE) -> float:
    x, y = data
    network.eval()
    predictions = [network(batch.permute(0, 3, 1, 2)).argmax(1) for batch in x.split(batch_size)]
    return (torch.cat(predictions) == y).float().mean().item()
