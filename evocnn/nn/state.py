"""A network's training state by subgraph, and its conversion from and to named weights."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax

from evocnn.architecture.layers import RUNNING_STATISTICS
from evocnn.nn.network import Network
from evocnn.nn.optimizers import init_optimizer_state
from evocnn.nn.subgraphs import Arrays
from evocnn.nn.weights import Weights


class TrainState(NamedTuple):
    parameters: list[Arrays]
    statistics: list[Arrays]
    optimizer_state: list[Any]


def split_weights(
    network: Network, weights: Mapping[str, Any]
) -> tuple[list[Arrays], list[Arrays]]:
    """Return the parameters and the running statistics of each subgraph."""
    layers = [node.weight_layer for node in network.nodes]

    def select_weights(is_statistic: bool) -> list[Arrays]:
        return [
            {
                name: weights[f"{layer.name}.{name}"]
                for name in layer.weight_shapes
                if (name in RUNNING_STATISTICS) == is_statistic
            }
            for layer in layers
        ]

    return select_weights(False), select_weights(True)


def create_state(network: Network, weights: Mapping[str, Any]) -> TrainState:
    """The optimizer state is initialized unless `weights` is a checkpoint that contains it."""
    parameters, statistics = split_weights(network, weights)
    optimizer = network.architecture.config.optimiser
    optimizer_state = jax.tree.map_with_path(
        lambda path, initial: weights.get(_get_optimizer_key(path), initial),
        jax.tree.map(lambda parameter: init_optimizer_state(parameter, optimizer), parameters),
    )
    return TrainState(parameters, statistics, optimizer_state)


def fetch_weights(network: Network, state: TrainState, *, with_optimizer_state: bool) -> Weights:
    """Copy the state to the host, under the names that checkpoints use."""
    nodes = zip(network.nodes, state.parameters, state.statistics, strict=True)
    weights = {
        f"{node.weight_layer.name}.{name}": value
        for node, parameters, statistics in nodes
        for name, value in (parameters | statistics).items()
    }
    if with_optimizer_state:
        leaves = jax.tree.leaves_with_path(state.optimizer_state)
        weights |= {_get_optimizer_key(path): value for path, value in leaves}
    return jax.device_get(weights)


def _get_optimizer_key(path: jax.tree_util.KeyPath) -> str:
    return f"moments.{jax.tree_util.keystr(path, simple=True, separator='.')}"
