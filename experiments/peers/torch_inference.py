"""Print probabilities in plain PyTorch, with a run's architecture and random weights."""

import csv
import sys
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from evocnn.storage.run_directory import RunDirectory
from experiments.peers.torch_networks import build_modules

BATCH_SIZE = 64


def main() -> None:
    run_state, inputs = RunDirectory(Path(sys.argv[1])).read_state(), Path(sys.argv[2])
    network = torch.nn.Sequential(*build_modules(run_state.get_best().architecture))
    network = network.to(memory_format=torch.channels_last).eval()
    if inputs.suffix == ".npy":
        x = np.load(inputs)
    else:
        x = np.stack([Image.open(file) for file in list(inputs.glob("*")) or [inputs]])
    samples = torch.from_numpy(x.reshape(-1, *run_state.info.layout.shape)).permute(0, 3, 1, 2)
    with torch.inference_mode():
        for pixels in samples.split(BATCH_SIZE):
            logits = network(batch := (pixels - 128.0) / 64)
            if run_state.best_model.augmentation.mirror:
                logits = (logits + network(batch.flip(3))) / 2
            csv.writer(sys.stdout).writerows(logits.softmax(1).tolist())


if __name__ == "__main__":
    main()
