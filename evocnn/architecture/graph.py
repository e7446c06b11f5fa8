"""The directed acyclic graph of layers that an architecture is lowered to.

Adding a layer type touches four files: its record and arithmetic in `architecture/layers.py`, its
JAX forward pass in `nn/subgraphs.py`, and its export in `export/flax_module.py` and
`export/onnx_graph.py`. Each of them raises for a layer that it does not implement.
"""

from collections import Counter
from collections.abc import Iterable
from math import prod
from typing import NamedTuple

from evocnn.architecture.layers import RUNNING_STATISTICS, Layer, Shape

INPUT_ID = "input"

HEADER_BYTES = 78
"""An upper bound for one tensor in a safetensors header, excluding its name and shape."""


class LayerNode(NamedTuple):
    id: str
    """Unique in its graph. It also identifies the node's output."""
    inputs: tuple[str, ...]
    """The ids of earlier nodes, or `INPUT_ID`."""
    layer: Layer
    input_shape: Shape
    """The shape of the first input."""
    output_shape: Shape
    block_index: int
    name: str
    """The attribute in an exported module, such as `conv2`. Empty for a stateless layer."""

    @property
    def weight_shapes(self) -> dict[str, Shape]:
        return self.layer.get_weight_shapes(self.input_shape)

    def count_parameters(self) -> int:
        shapes = self.weight_shapes
        return sum(prod(shapes[name]) for name in shapes if name not in RUNNING_STATISTICS)

    def count_macs(self) -> int:
        return self.layer.count_macs(self.input_shape)

    def count_file_bytes(self) -> int:
        """Return an upper bound on the bytes that this node adds to an exported weights file."""
        return sum(
            4 * prod(shape) + HEADER_BYTES + len(f"{self.name}.{name}{','.join(map(str, shape))}")
            for name, shape in self.weight_shapes.items()
        )


class Graph(tuple[LayerNode, ...]):
    """Nodes in topological order. The last one outputs the logits."""

    def count_consumers(self) -> Counter[str]:
        return Counter(input_id for node in self for input_id in node.inputs)


class GraphBuilder:
    """Assigns ids and infers shapes. Its methods return the id of the last node that they add."""

    def __init__(self, input_shape: Shape) -> None:
        self.nodes: list[LayerNode] = []
        self.shapes, self.block_index = {INPUT_ID: input_shape}, 0
        self._prefix_counts: dict[str, int] = {}

    def add_node(self, layer: Layer, *inputs: str) -> str:
        prefix = layer.name_prefix or type(layer).__name__.lower()
        self._prefix_counts[prefix] = count = self._prefix_counts.get(prefix, 0) + 1
        node_id, shape = f"{prefix}{count}", self.shapes[inputs[0]]
        self.shapes[node_id] = output_shape = layer.get_output_shape(shape)
        name = node_id if layer.name_prefix else ""
        node = LayerNode(node_id, inputs, layer, shape, output_shape, self.block_index, name)
        self.nodes.append(node)
        return node_id

    def add_sequence(self, layers: Iterable[Layer], x: str) -> str:
        for layer in layers:
            x = self.add_node(layer, x)
        return x
