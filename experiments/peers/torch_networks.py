"""Architectures as idiomatic PyTorch modules."""

from collections.abc import Sequence

import torch
from torch import nn

from evocnn.architecture import Architecture, LayerNode, Shape, layers
from evocnn.architecture.graph import INPUT_ID

ACTIVATIONS = {
    "relu": lambda: nn.ReLU(inplace=True),
    "leaky-relu": lambda: nn.LeakyReLU(inplace=True),
    "gelu": lambda: nn.GELU("tanh"),
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "softplus": nn.Softplus,
}


class GraphModule(nn.Module):
    def __init__(self, nodes: Sequence[LayerNode]) -> None:
        super().__init__()
        self.nodes, self.layers = nodes, nn.ModuleList(map(_create_module, nodes))
        self.last_consumers = {name: node for node in nodes for name in node.inputs}

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        values = {INPUT_ID: x}
        for node, layer in zip(self.nodes, self.layers, strict=True):
            x = layer(*(values[name] for name in node.inputs))
            values = {n: value for n, value in values.items() if self.last_consumers[n] is not node}
            values[node.id] = x
        return x


class Shortcut(nn.Module):
    def __init__(self, layer: layers.Shortcut, shape: Shape) -> None:
        super().__init__()
        self.slices, self.padding = layer.get_slices(shape), layer.count_padded_channels(shape)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        rows, columns, channels = self.slices
        return nn.functional.pad(x[:, channels, rows, columns], (0, 0, 0, 0, 0, self.padding))


class Add(nn.Module):
    def forward(self, x: torch.Tensor, shortcut: torch.Tensor) -> torch.Tensor:
        return x + shortcut


class RowsAsChannels(nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.flatten(1, 2).unsqueeze(2).contiguous(memory_format=torch.channels_last)


def build_modules(architecture: Architecture) -> list[nn.Module]:
    """Return the backbone and the output layer."""
    *backbone, output = architecture.get_graph()
    return [GraphModule(backbone), _create_module(output)]


def _create_module(node: LayerNode) -> nn.Module:
    shape, channels, is_spatial = node.input_shape, node.input_shape[-1], len(node.input_shape) > 1
    match layer := node.layer:
        case layers.Conv():
            return _create_conv(layer, channels)
        case layers.Pool():
            pool = nn.MaxPool2d if layer.reduction == "max" else nn.AvgPool2d
            return pool(layer.kernel, layer.stride)
        case layers.BatchNorm():
            return (nn.BatchNorm2d if is_spatial else nn.BatchNorm1d)(channels)
        case layers.GroupNorm():
            return nn.GroupNorm(layer.count_groups(channels), channels)
        case layers.Activation(function):
            return ACTIVATIONS[function]()
        case layers.Dropout(rate):
            return (nn.Dropout2d if is_spatial else nn.Dropout)(rate)
        case layers.Shortcut():
            return nn.Identity() if shape == node.output_shape else Shortcut(layer, shape)
        case layers.ResidualAdd():
            return Add()
        case layers.RowsAsChannels():
            return RowsAsChannels()
        case layers.GlobalPool(reduction):
            pool = nn.MaxPool2d(shape[:2]) if reduction == "max" else nn.AdaptiveAvgPool2d(1)
            return nn.Sequential(pool, nn.Flatten())
        case layers.Flatten():
            return nn.Flatten()
        case layers.Dense(units):
            return nn.Linear(channels, units)
    raise TypeError(f"Layer {layer!r} has no PyTorch implementation.")


def _create_conv(conv: layers.Conv, channels: int) -> nn.Module:
    before, after = zip(*conv.pads, strict=True)
    geometry = {
        "kernel_size": conv.kernel,
        "stride": conv.stride,
        "dilation": conv.dilation,
        "padding": before if before == after else "same",
        "padding_mode": "reflect" if conv.padding == "reflect" else "zeros",
    }
    if not conv.separable:
        return nn.Conv2d(channels, conv.filters, **geometry, bias=conv.bias)
    depthwise = nn.Conv2d(channels, channels, **geometry, groups=channels, bias=False)
    return nn.Sequential(depthwise, nn.Conv2d(channels, conv.filters, 1, bias=conv.bias))
