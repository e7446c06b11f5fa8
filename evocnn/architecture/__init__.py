"""Architectures as immutable records, with their graph, size and text form. Imports no JAX."""

from evocnn.architecture.blocks import (
    Block,
    ConvBlock,
    DenseBlock,
    DownsampleBlock,
    DropoutBlock,
    PoolingHead,
    ResidualBlock,
    RowsToChannels,
)
from evocnn.architecture.config import NetworkConfig
from evocnn.architecture.graph import Graph, LayerNode
from evocnn.architecture.layers import Shape
from evocnn.architecture.network import Architecture

__all__ = [
    "Architecture",
    "Block",
    "ConvBlock",
    "DenseBlock",
    "DownsampleBlock",
    "DropoutBlock",
    "Graph",
    "LayerNode",
    "NetworkConfig",
    "PoolingHead",
    "ResidualBlock",
    "RowsToChannels",
    "Shape",
]
