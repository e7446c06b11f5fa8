"""Getting samples to the device: once for the whole dataset, or streamed if it does not fit."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import accumulate

import jax
import numpy as np

from evocnn.backends.batches import Batches
from evocnn.backends.fused.program import Samples
from evocnn.data.dataset import Dataset
from evocnn.data.info import Split

MAX_RESIDENT_FRACTION = 0.4
"""Of the free memory, both on the device and on the host, where the splits are concatenated."""


class DeviceData(ABC):
    resident_bytes = 0
    prefetch_depth: int
    """The calls whose inputs are prepared in advance."""

    @abstractmethod
    def describe_samples(self, samples_per_call: int) -> Samples:
        """Return arrays, or their shapes and dtypes, like those that `_stage_call` returns."""

    @abstractmethod
    def _stage_call(self, split: Split, batches: Batches) -> tuple[Samples, Batches]: ...

    def prefetch_calls(
        self, split: Split, groups: Iterator[Batches]
    ) -> Iterator[tuple[Samples, Batches]]:
        """Return each call's arguments on the device. A thread starts to prepare them at once."""

        def stage_next() -> tuple[Samples, Batches] | None:
            batches = next(groups, None)
            return batches and self._stage_call(split, batches)

        def iterate_staged() -> Iterator[tuple[Samples, Batches]]:
            with executor:
                while staged := pending.popleft().result():
                    pending.append(executor.submit(stage_next))
                    yield staged

        executor = ThreadPoolExecutor(1)
        pending = deque(executor.submit(stage_next) for _ in range(self.prefetch_depth))
        return iterate_staged()


class ResidentData(DeviceData):
    """All splits are in one buffer, so that one executable can read any of them."""

    prefetch_depth = 64

    def __init__(self, dataset: Dataset) -> None:
        starts = accumulate(map(len, dataset.y.values()), initial=0)
        self._offsets = dict(zip(dataset.y, starts, strict=False))
        x, labels = (np.concatenate([*arrays.values()]) for arrays in (dataset.x, dataset.y))
        self._samples = jax.block_until_ready(jax.device_put(Samples(x, labels.astype(np.int32))))
        self.resident_bytes = self._samples.x.nbytes

    def describe_samples(self, samples_per_call: int) -> Samples:
        return self._samples

    def _stage_call(self, split: Split, batches: Batches) -> tuple[Samples, Batches]:
        indices = batches.indices + self._offsets[split]
        return self._samples, jax.device_put(batches._replace(indices=indices))


class StreamedData(DeviceData):
    """The host gathers the raw samples of each call. The device still augments them."""

    prefetch_depth = 2

    def __init__(self, dataset: Dataset) -> None:
        self._dataset = dataset

    def describe_samples(self, samples_per_call: int) -> Samples:
        x = self._dataset.x["train"]
        dtype = jax.dtypes.canonicalize_dtype(x.dtype)
        return Samples(
            jax.ShapeDtypeStruct((samples_per_call, *x.shape[1:]), dtype),
            jax.ShapeDtypeStruct((samples_per_call,), np.int32),
        )

    def _stage_call(self, split: Split, batches: Batches) -> tuple[Samples, Batches]:
        indices = batches.indices.ravel()
        x, labels = self._dataset.x[split][indices], self._dataset.y[split][indices]
        positions = np.arange(len(indices), dtype=np.int32).reshape(batches.indices.shape)
        return jax.device_put(
            (Samples(x, labels.astype(np.int32)), batches._replace(indices=positions))
        )


def load_device_data(dataset: Dataset, free_bytes: float) -> DeviceData:
    fits = sum(x.nbytes for x in dataset.x.values()) <= MAX_RESIDENT_FRACTION * free_bytes
    return ResidentData(dataset) if fits else StreamedData(dataset)
