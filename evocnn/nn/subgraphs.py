"""A network partitioned into subgraphs: one layer with weights, and the layers around it.

Subgraphs are the unit of tracing, and on the blockwise backend of compilation. They are smaller
than blocks, so that more of them recur between candidates: the norm after a convolution does not
depend on that convolution's input channels.
"""

from itertools import count
from typing import NamedTuple

import jax
import jax.numpy as jnp

from evocnn.architecture import Graph, LayerNode, Shape, layers
from evocnn.architecture.layers import Activation, BatchNorm, Dropout, Layer, ResidualAdd, Shortcut
from evocnn.nn.layers.convolution import apply_conv
from evocnn.nn.layers.dropout import apply_dropout
from evocnn.nn.layers.layout import ComputeConfig, convert_layout, order_axes
from evocnn.nn.layers.normalization import apply_activation, apply_batch_norm, apply_group_norm
from evocnn.nn.layers.pooling import apply_global_pool, apply_pool

Arrays = dict[str, jax.Array]
SubgraphInputs = tuple[jax.Array, ...]


class Subgraph(NamedTuple):
    """Everything that its executables depend on, except the batch size and the `ComputeConfig`.

    It contains no node ids, so that equal subgraphs of different networks share executables.
    """

    layers: tuple[Layer, ...]
    operands: tuple[tuple[int, ...], ...]
    """Each layer's inputs, as indices into the subgraph's inputs followed by its layer outputs."""
    input_shapes: tuple[Shape, ...]
    is_first: bool
    """No weights precede it, so its inputs need no gradient."""


class SubgraphNode(NamedTuple):
    """A subgraph at its position in a network."""

    subgraph: Subgraph
    inputs: tuple[str, ...]
    """A node id for each edge that enters the subgraph."""
    output: str
    weight_layer: LayerNode
    """Its layer with weights, or its last layer if it has none."""
    dropout_layers: tuple[LayerNode, ...]


def partition_graph(graph: Graph) -> list[SubgraphNode]:
    """Checkpoints name optimizer state by subgraph index, so this is part of the stored format."""
    shapes = {node.inputs[0]: node.input_shape for node in graph}
    shapes |= {node.id: node.output_shape for node in graph}
    nodes, is_first = [], True
    for group in _group_nodes(graph):
        ids, input_indices = [node.id for node in group], count()
        inputs = tuple(name for node in group for name in node.inputs if name not in ids)
        indices = {name: index for index, name in enumerate(ids, len(inputs))}
        operands = tuple(
            tuple(indices[name] if name in ids else next(input_indices) for name in node.inputs)
            for node in group
        )
        dropouts = tuple(node for node in group if isinstance(node.layer, Dropout))
        # The dropout rate is in the mask, so that one executable serves every rate.
        group_layers = tuple(Dropout(0) if node in dropouts else node.layer for node in group)
        subgraph = Subgraph(group_layers, operands, tuple(shapes[n] for n in inputs), is_first)
        weight_layer = next((node for node in group if node.weight_shapes), group[-1])
        nodes.append(SubgraphNode(subgraph, inputs, ids[-1], weight_layer, dropouts))
        is_first = is_first and not weight_layer.weight_shapes
    return nodes


def _group_nodes(graph: Graph) -> list[list[LayerNode]]:
    """Only a group's last node has consumers outside it. A shortcut joins its consumer's group."""
    groups, consumer_counts = list[list[LayerNode]](), graph.count_consumers()
    shortcuts = {node.id: node for node in graph if isinstance(node.layer, Shortcut)}
    for node in (node for node in graph if node.id not in shortcuts):
        group, source = groups[-1] if groups else [], node.inputs[0]
        is_sole_consumer = group and group[-1].id == source and consumer_counts[source] == 1
        has_weights = any(member.weight_shapes for member in group)
        is_epilogue = isinstance(node.layer, Activation | ResidualAdd)
        if not is_sole_consumer or (has_weights and not is_epilogue):
            groups.append([])
        groups[-1] += [*(shortcuts[name] for name in node.inputs if name in shortcuts), node]
    return groups


def apply_subgraph(
    subgraph: Subgraph,
    config: ComputeConfig,
    parameters: Arrays,
    statistics: Arrays,
    inputs: SubgraphInputs,
    masks: list[jax.Array],
    training: jax.Array,
) -> tuple[jax.Array, Arrays]:
    """Return the output and the new running statistics.

    `training` is a traced flag, so that one executable both trains and evaluates.
    """
    values, remaining_masks, layout = list(inputs), iter(masks), config.layout
    for index, layer in enumerate(subgraph.layers):
        x, *other_operands = (values[operand] for operand in subgraph.operands[index])
        match layer:
            case layers.Conv():
                x = apply_conv(x, layer, parameters, config)
            case layers.Pool():
                x = apply_pool(x, layer, layout)
            case BatchNorm():  # It is fused with an activation that directly follows it.
                activation, next_layers = jnp.asarray, subgraph.layers[index + 1 :]
                if next_layers and isinstance(next_layers[0], Activation):
                    activation = getattr(jax.nn, next_layers[0].flax_name)
                x, statistics = apply_batch_norm(x, parameters, statistics, training, activation)
            case layers.GroupNorm():
                x = apply_group_norm(x, parameters, layout)
            case Activation():
                if not (index and isinstance(subgraph.layers[index - 1], BatchNorm)):
                    x = apply_activation(getattr(jax.nn, layer.flax_name), x)
            case Dropout():
                x = apply_dropout(x, next(remaining_masks), layout)
            case Shortcut():
                shape = tuple(x.shape[layout.index(axis)] for axis in "HWC")
                rows, columns, channels = layer.get_slices(shape)
                x = x[order_axes(layout, N=slice(None), H=rows, W=columns, C=channels)]
                x = jnp.pad(x, ((0, 0), (0, 0), (0, 0), (0, layer.count_padded_channels(shape))))
            case ResidualAdd():
                x = x + other_operands[0]
            case layers.RowsAsChannels():
                x = jnp.moveaxis(x, layout.index("H"), 2)
                x = jnp.expand_dims(x.reshape(*x.shape[:2], -1), layout.index("H"))
            case layers.GlobalPool():
                x = apply_global_pool(x, layer, layout)
            case layers.Flatten():
                x = convert_layout(x, layout, "NHWC")
                x = x.reshape(len(x), -1).astype(jnp.float32)
            case layers.Dense():
                x = x @ parameters["kernel"] + parameters["bias"]
            case _:
                raise TypeError(f"Layer {layer!r} has no forward implementation.")
        values.append(x)
    return values[-1], statistics
