"""An architecture, its lowering to a graph, and its size."""

from functools import lru_cache
from statistics import geometric_mean

from msgspec import Struct, field
from msgspec.structs import replace

from evocnn.architecture.blocks import Block, DownsampleBlock
from evocnn.architecture.config import NetworkConfig
from evocnn.architecture.graph import INPUT_ID, Graph, GraphBuilder, LayerNode
from evocnn.architecture.layers import ONES, Conv, Dense, Shape, Size2D, WindowOp


class Architecture(Struct, frozen=True, omit_defaults=True):
    """Blocks for one input shape, followed by a dense layer with a logit for each class."""

    input_shape: Shape = field(name="shape")
    blocks: tuple[Block, ...]
    class_count: int = field(name="classes")
    config: NetworkConfig = field(name="style", default=NetworkConfig())

    def get_graph(self) -> Graph:
        return _lower_architecture(self)

    @property
    def downsampling(self) -> Size2D:
        """The factors by which it lowers the resolution of its input."""
        return first.factor if isinstance(first := self.blocks[0], DownsampleBlock) else ONES

    def remove_downsampling(self) -> "Architecture":
        """Return the network, with the same weights, for inputs that are already downsampled."""
        if not isinstance(self.blocks[0], DownsampleBlock):
            return self
        return replace(self, input_shape=self.get_graph()[0].output_shape, blocks=self.blocks[1:])

    @property
    def parameters(self) -> int:
        return sum(map(LayerNode.count_parameters, self.get_graph()))

    @property
    def macs(self) -> int:
        """The multiply-accumulate operations for one sample."""
        return sum(map(LayerNode.count_macs, self.get_graph()))

    @property
    def depth(self) -> int:
        return sum(isinstance(node.layer, Conv) for node in self.get_graph())

    @property
    def width(self) -> float:
        """The geometric mean of the filter counts, or without convolutions of the unit counts."""
        weighted = [node for node in self.get_graph() if node.weight_shapes]
        convs = [node for node in weighted if isinstance(node.layer, Conv)]
        return geometric_mean([node.output_shape[-1] for node in convs or weighted])

    def compute_receptive_fields(self) -> dict[int, float]:
        """Return receptive fields by block index, as fractions of the input's longer axis."""
        graph, fractions = self.get_graph(), dict[int, float]()
        lengths = next((n.input_shape[:2] for n in graph if isinstance(n.layer, WindowOp)), ())
        for axis in (axis for axis, length in enumerate(lengths) if length == max(lengths)):
            fields = {INPUT_ID: (1, 1)}  # The receptive field's size, and the cumulative stride.
            for node in graph:
                size, stride = max(map(fields.__getitem__, node.inputs))
                if isinstance(layer := node.layer, WindowOp):
                    size += (layer.effective_kernel_size[axis] - 1) * stride
                    stride *= layer.stride[axis]
                    index = node.block_index
                    fractions[index] = max(size / lengths[axis], fractions.get(index, 0))
                fields[node.id] = size, stride
        return fractions

    def __str__(self) -> str:
        blocks, config = " ".join(map(str, self.blocks)), str(self.config)
        return f"{blocks} with {config}" if config else blocks


@lru_cache(maxsize=512)
def _lower_architecture(architecture: Architecture) -> Graph:
    builder, x = GraphBuilder(architecture.input_shape), INPUT_ID
    for block in architecture.blocks:
        x = block.lower(builder, x, architecture.config)
        builder.block_index += 1
    builder.add_node(Dense(architecture.class_count), x)
    return Graph(builder.nodes)
