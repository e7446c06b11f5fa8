"""Prediction with trained networks as one forward executable, in the caller's own process."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, contextmanager
from math import prod

import jax
import jax.numpy as jnp
import numpy as np

from evocnn.architecture import Architecture
from evocnn.data.info import DatasetInfo
from evocnn.errors import EvocnnError
from evocnn.nn.layers.layout import ComputeConfig, convert_layout
from evocnn.nn.network import Network
from evocnn.nn.state import split_weights
from evocnn.nn.subgraphs import Arrays
from evocnn.nn.weights import Weights

MAX_BATCH_SIZE, MAX_BATCH_PIXELS, MAX_THREAD_COUNT = 32, 32 * 32 * 32, 8
COMPUTE_CONFIG = ComputeConfig("HWNC", "dense")


def use_highest_precision() -> AbstractContextManager[object]:
    """Make a GPU multiply in float32. By default it rounds to about three decimal digits."""
    return jax.default_matmul_precision("highest")


@contextmanager
def _translate_device_errors() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        reason = str(error).partition("\n")[0]
        raise EvocnnError(
            f"JAX cannot run the model: {reason}\nFree the device, or set JAX_PLATFORMS=cpu."
        ) from error


class Predictor:
    @_translate_device_errors()
    def __init__(
        self,
        members: Sequence[tuple[Architecture, Weights]],
        info: DatasetInfo,
        output_activation: str,
        *,
        flip_tta: bool,
    ) -> None:
        # JAX would preallocate most of a GPU, which a search may need now or later.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        self._networks = [Network(architecture, COMPUTE_CONFIG) for architecture, _ in members]
        self._info, self._flip_tta = info, flip_tta
        self._activation = getattr(jax.nn, output_activation)
        self._weights = jax.device_put([weights for _, weights in members])
        self._executable = jax.jit(self._compute_probabilities)

    @_translate_device_errors()
    def predict_probabilities(self, x: np.ndarray) -> np.ndarray:
        """`x` contains raw NHWC samples."""
        max_batch_size = min(max(MAX_BATCH_PIXELS // prod(x.shape[1:3]), 1), MAX_BATCH_SIZE)
        batch_size = 1 if len(x) <= 8 else max_batch_size  # Each size is compiled separately.

        def predict_batch(start: int) -> np.ndarray:
            indices = np.minimum(np.arange(start, start + batch_size), len(x) - 1)
            return np.asarray(self._executable(self._weights, x[indices].astype(np.float32)))

        empty = np.empty((0, len(self._info.classes)), np.float32)
        # XLA's own threads gain nothing on a batch this small.
        with ThreadPoolExecutor(min(os.cpu_count() or 1, MAX_THREAD_COUNT)) as executor:
            batches = executor.map(predict_batch, range(0, len(x), batch_size))
            return np.concatenate([empty, *batches])[: len(x)]

    def _compute_probabilities(self, weights: list[Arrays], samples: jax.Array) -> jax.Array:
        mean, std = np.array([self._info.mean, self._info.std], np.float32)
        x = convert_layout((samples - mean) / std, "NHWC", COMPUTE_CONFIG.layout)
        x = jnp.concatenate([x, x[:, ::-1]], axis=2) if self._flip_tta else x
        with use_highest_precision():
            member_logits = [
                network.run_inference(*split_weights(network, member_weights), x)
                for network, member_weights in zip(self._networks, weights, strict=True)
            ]
        logits = jnp.stack(member_logits).reshape(-1, len(samples), len(self._info.classes))
        return self._activation(logits.mean(axis=0))
