"""The forward and backward pass of a whole network, as a graph of jitted subgraphs.

Called eagerly, each subgraph is an executable that candidates share. Called under `jit`, the graph
becomes one executable, and candidates share the traces of its subgraphs.
"""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from evocnn.architecture import Architecture
from evocnn.architecture.graph import INPUT_ID
from evocnn.architecture.layers import ONES, Dropout
from evocnn.nn.layers.dropout import sample_dropout_mask
from evocnn.nn.layers.layout import ComputeConfig
from evocnn.nn.losses import compute_loss_and_gradient
from evocnn.nn.subgraphs import Arrays, Subgraph, SubgraphInputs, apply_subgraph, partition_graph

MAX_CACHED_SUBGRAPHS = 160
"""Each executable holds memory mappings, of which a process has a limited number."""

Masks = list[list[Any]]
"""For each subgraph, a (samples, channels) mask for each of its dropout layers."""


class JittedSubgraph(NamedTuple):
    forward: Callable[..., tuple[jax.Array, Any, Arrays]]
    """Maps (parameters, statistics, inputs, masks, training) to (y, pullback, statistics)."""
    backward: Callable[..., tuple[Arrays, Any]]
    """Maps (pullback, cotangent of y) to the gradients of (parameters, inputs)."""


class NetworkOutput(NamedTuple):
    logits: jax.Array
    loss: jax.Array
    gradients: list[Arrays]
    statistics: list[Arrays]


@lru_cache(maxsize=MAX_CACHED_SUBGRAPHS)
def _jit_subgraph(subgraph: Subgraph, config: ComputeConfig) -> JittedSubgraph:
    def run_forward(
        parameters: Arrays,
        statistics: Arrays,
        inputs: SubgraphInputs,
        masks: list[jax.Array],
        training: jax.Array,
    ) -> tuple[jax.Array, Any, Arrays]:
        def apply_layers(parameters: Arrays, differentiated: Any) -> tuple[jax.Array, Arrays]:
            used = inputs if subgraph.is_first else differentiated
            return apply_subgraph(subgraph, config, parameters, statistics, used, masks, training)

        differentiated = () if subgraph.is_first else inputs
        return jax.vjp(apply_layers, parameters, differentiated, has_aux=True)

    def run_backward(pullback: Any, cotangent: jax.Array) -> tuple[Arrays, Any]:
        return pullback(cotangent)

    return JittedSubgraph(jax.jit(run_forward), jax.jit(run_backward))


_add_cotangents = jax.jit(jnp.add)


class Network:
    """Parameters, statistics, masks and gradients are lists with one entry for each subgraph."""

    def __init__(
        self, architecture: Architecture, config: ComputeConfig, *, is_for_training: bool = False
    ) -> None:
        """For training, the caller lowers the input's resolution by `downsampling`."""
        self.downsampling = architecture.downsampling if is_for_training else ONES
        architecture = architecture.remove_downsampling() if is_for_training else architecture
        self.architecture, self.config = architecture, config
        self.nodes = partition_graph(architecture.get_graph())
        self._jitted = [_jit_subgraph(node.subgraph, config) for node in self.nodes]
        self._last_uses = {name: i for i, node in enumerate(self.nodes) for name in node.inputs}
        self._first_trained = sum(node.subgraph.is_first for node in self.nodes) - 1

    def sample_masks(self, keys: Any, training: Any) -> Masks:
        """`keys` is a NumPy or JAX array with a random uint32 for each sample."""
        masks, channels = [list[Any]() for _ in self.nodes], range(0)
        for node, node_masks in zip(self.nodes, masks, strict=True):
            for dropout in node.dropout_layers:
                assert isinstance(dropout.layer, Dropout)
                channels = range(channels.stop, channels.stop + dropout.input_shape[-1])
                rate = training * np.float32(dropout.layer.rate)
                node_masks.append(sample_dropout_mask(keys, channels, rate))
        return masks

    def compute_logits(
        self, parameters: list[Arrays], statistics: list[Arrays], masks: Masks, x: jax.Array
    ) -> jax.Array:
        """Evaluate with the executables of training, so that nothing more is compiled."""

        def apply_node(index: int, inputs: SubgraphInputs) -> jax.Array:
            forward = self._jitted[index].forward
            return forward(parameters[index], statistics[index], inputs, masks[index], np.False_)[0]

        return self._run_forward(apply_node, x)

    def update_statistics(
        self, parameters: list[Arrays], statistics: list[Arrays], masks: Masks, x: jax.Array
    ) -> list[Arrays]:
        """Return the running statistics after a forward pass in training mode."""
        updated = list(statistics)

        def apply_node(index: int, inputs: SubgraphInputs) -> jax.Array:
            y, _, updated[index] = self._jitted[index].forward(
                parameters[index], statistics[index], inputs, masks[index], np.True_
            )
            return y

        self._run_forward(apply_node, x)
        return updated

    def run_inference(
        self, parameters: list[Arrays], statistics: list[Arrays], x: jax.Array
    ) -> jax.Array:
        """Compute logits under `jit`, without tracing a backward pass."""
        batch_size = x.shape[self.config.layout.index("N")]
        masks = self.sample_masks(np.zeros(batch_size, np.uint32), np.False_)

        def apply_node(index: int, inputs: SubgraphInputs) -> jax.Array:
            apply_layers = partial(apply_subgraph, self.nodes[index].subgraph, self.config)
            state = parameters[index], statistics[index]
            return apply_layers(*state, inputs, masks[index], jnp.zeros((), bool))[0]

        return self._run_forward(apply_node, x)

    def compute_gradients(
        self,
        parameters: list[Arrays],
        statistics: list[Arrays],
        masks: Masks,
        x: jax.Array,
        labels: Any,
        label_smoothing: Any,
        training: Any = np.True_,
    ) -> NetworkOutput:
        """The gradients are valid only if `training` is true."""
        pullbacks, new_statistics = [], []

        def apply_node(index: int, inputs: SubgraphInputs) -> jax.Array:
            y, pullback, node_statistics = self._jitted[index].forward(
                parameters[index], statistics[index], inputs, masks[index], training
            )
            pullbacks.append(pullback)
            new_statistics.append(node_statistics)
            return y

        logits = self._run_forward(apply_node, x)
        loss, cotangent = compute_loss_and_gradient(
            logits, labels, label_smoothing, loss=self.architecture.config.loss
        )
        gradients: list[Arrays] = [{} for _ in self.nodes]
        cotangents = {self.nodes[-1].output: cotangent}
        for index in reversed(range(self._first_trained, len(self.nodes))):
            node, backward = self.nodes[index], self._jitted[index].backward
            gradients[index], results = backward(pullbacks.pop(), cotangents.pop(node.output))
            for name, cotangent in zip(node.inputs, results, strict=not node.subgraph.is_first):
                if name in cotangents:
                    cotangent = _add_cotangents(cotangent, cotangents[name])
                cotangents[name] = cotangent
        return NetworkOutput(logits, loss, gradients, new_statistics)

    def _run_forward(
        self, apply_node: Callable[[int, SubgraphInputs], jax.Array], x: jax.Array
    ) -> jax.Array:
        values = {INPUT_ID: x}
        for index, node in enumerate(self.nodes):
            operands = tuple([values[name] for name in node.inputs])
            for name in node.inputs:
                if self._last_uses[name] == index:  # Release each buffer with its last consumer.
                    values.pop(name, None)
            x = values[node.output] = apply_node(index, operands)
        return x
