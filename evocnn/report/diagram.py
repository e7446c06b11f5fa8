"""The architecture diagram: a box for each layer, scaled by its output's size and channel count."""

from itertools import groupby
from math import sqrt
from typing import NamedTuple

from evocnn.architecture import Architecture, Shape
from evocnn.architecture.layers import Conv, Dense, Pool, ShapePreserving, Shortcut

_KINDS = {Conv: "conv", Pool: "pool", Dense: "dense"}
"""The CSS class of each layer type."""


class LayerBox(NamedTuple):
    kind: str
    text: str
    shape: Shape
    height: float
    """A fraction of the maximum, as is `thickness`."""
    thickness: float


class BlockGroup(NamedTuple):
    boxes: list[LayerBox]
    is_residual: bool


def build_diagram(architecture: Architecture) -> list[BlockGroup]:
    """Shape-preserving layers are omitted. The layer table lists them."""
    graph = architecture.get_graph()
    shapes = [architecture.input_shape, *(node.output_shape for node in graph)]
    max_length = max(max(shape[:-1], default=1) for shape in shapes)
    max_channels = max(shape[-1] for shape in shapes)

    def create_box(kind: str, text: str, shape: Shape) -> LayerBox:
        channel_scale = sqrt(shape[-1] / max_channels)
        if len(shape) == 1:
            return LayerBox(kind, text, shape, channel_scale, 0)
        return LayerBox(kind, text, shape, (max(shape[:2]) / max_length) ** 0.7, channel_scale)

    groups = [BlockGroup([create_box("input", "input", architecture.input_shape)], False)]
    for nodes in (list(block) for _, block in groupby(graph, lambda node: node.block_index)):
        boxes = [
            create_box(_KINDS.get(type(node.layer), "reshape"), str(node.layer), node.output_shape)
            for node in nodes
            if not isinstance(node.layer, ShapePreserving | Shortcut)
        ]
        groups.append(BlockGroup(boxes, any(isinstance(node.layer, Shortcut) for node in nodes)))
    return [group for group in groups if group.boxes]
