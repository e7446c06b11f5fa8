"""Blocks: the stored units that a search space varies, with their text form and lowering."""

from functools import lru_cache, reduce
from typing import Literal, Self

from msgspec import Struct
from msgspec.structs import replace

from evocnn.architecture import layers
from evocnn.architecture.config import NetworkConfig
from evocnn.architecture.graph import INPUT_ID, GraphBuilder
from evocnn.architecture.layers import ONES, Layer, Padding, Shape, Size2D

Pooling = Literal["none", "max", "average"]
HeadKind = Literal["average", "max", "flatten"]

PADDING_SUFFIXES = {"zero": "", "reflect": "-reflect", "none": "-unpadded"}
HEAD_KEYWORDS = {"average": "global-average", "max": "global-max", "flatten": "flatten"}


class BaseBlock(Struct, frozen=True, omit_defaults=True):
    """A sequential block implements `get_layers`. Any other overrides `lower`."""

    def get_layers(self, config: NetworkConfig) -> tuple[Layer, ...]:
        raise TypeError(f"Block {self!r} is not a sequence of layers.")

    def lower(self, builder: GraphBuilder, x: str, config: NetworkConfig) -> str:
        """Add this block's nodes with node `x` as their input, and return the output's id."""
        return builder.add_sequence(self.get_layers(config), x)

    def fit_to_shape(self, shape: Shape) -> Self:
        """Clamp kernels, strides and windows so that no feature map becomes empty."""
        return self


class ConvBlock(BaseBlock, frozen=True, tag="conv"):
    filters: int
    kernel: Size2D
    pooling: Pooling = "none"
    window: Size2D = (2, 2)
    overlap: Size2D = (0, 0)
    """The overlap of adjacent pooling windows."""
    stride: Size2D = ONES
    dilation: Size2D = ONES
    padding: Padding = "zero"
    separable: bool = False

    def create_conv(self, *, bias: bool = False) -> layers.Conv:
        geometry = self.kernel, self.stride, self.dilation, self.padding
        return layers.Conv(*geometry, filters=self.filters, separable=self.separable, bias=bias)

    @property
    def pooling_stride(self) -> Size2D:
        return tuple(size - n for size, n in zip(self.window, self.overlap, strict=True))

    def get_layers(self, config: NetworkConfig) -> tuple[Layer, ...]:
        conv = self.create_conv(bias=config.norm == "none")  # Normalization has its own bias.
        tail = _get_norm_and_activation(config)
        if self.pooling == "none":
            return conv, *tail
        pool = layers.Pool(self.window, self.pooling_stride, reduction=self.pooling)
        return (conv, pool, *tail) if config.pooling_order == "early" else (conv, *tail, pool)

    def fit_to_shape(self, shape: Shape) -> Self:
        # On a padded axis, kernel elements beyond this span would read only padding.
        max_spans = [n if self.padding == "none" else 2 * n - 1 for n in shape[:2]]
        kernel = tuple(map(min, self.kernel, max_spans))
        axes = zip(self.dilation, kernel, max_spans, strict=True)
        block = replace(
            self,
            kernel=kernel,
            dilation=tuple(min(d, (span - 1) // (k - 1)) if k > 1 else 1 for d, k, span in axes),
            stride=tuple(map(min, self.stride, shape)),
            padding="zero" if kernel == ONES else self.padding,
        )
        window = tuple(map(min, self.window, block.create_conv().get_output_shape(shape)))
        if self.pooling == "none" or window == ONES:
            return replace(block, pooling="none", window=(2, 2), overlap=(0, 0))
        overlap = (max(w - s, 0) for w, s in zip(window, self.pooling_stride, strict=True))
        return replace(block, window=window, overlap=tuple(overlap))

    def __str__(self) -> str:
        text = f"{'sep' * self.separable}conv{format_size(self.kernel)}-{self.filters}"
        text += _format_suffix("stride", self.stride) + _format_suffix("dilation", self.dilation)
        text += PADDING_SUFFIXES[self.padding]
        if self.pooling != "none":
            text += f" {self.pooling}{format_size(self.window)}"
            text += _format_suffix("stride", self.pooling_stride, self.window)
        return text


class ResidualBlock(BaseBlock, frozen=True, tag="skip"):
    """Convolutions with a shortcut that is added before their last activation."""

    blocks: tuple[ConvBlock, ...]

    def lower(self, builder: GraphBuilder, x: str, config: NetworkConfig) -> str:
        body = [layer for block in self.blocks for layer in block.get_layers(config)]
        end = max(index for index, layer in enumerate(body) if isinstance(layer, layers.Activation))
        shape = reduce(lambda s, layer: layer.get_output_shape(s), body[:end], builder.shapes[x])
        shortcut = builder.add_node(layers.Shortcut(shape), x)
        x = builder.add_node(layers.ResidualAdd(), builder.add_sequence(body[:end], x), shortcut)
        return builder.add_sequence(body[end:], x)

    def fit_to_shape(self, shape: Shape) -> Self:
        return replace(self, blocks=fit_blocks(self.blocks, shape))

    def __str__(self) -> str:
        return f"skip({' '.join(map(str, self.blocks))})"


class DropoutBlock(BaseBlock, frozen=True, tag="dropout"):
    rate: float

    def get_layers(self, config: NetworkConfig) -> tuple[Layer, ...]:
        return (layers.Dropout(self.rate),)

    def __str__(self) -> str:
        return f"dropout-{self.rate}"


class DownsampleBlock(BaseBlock, frozen=True, tag="downsample"):
    """Lowers the input's resolution by averaging. Training applies it before augmentation."""

    factor: Size2D

    def get_layers(self, config: NetworkConfig) -> tuple[Layer, ...]:
        return (layers.Pool(self.factor, self.factor, reduction="average"),)

    def fit_to_shape(self, shape: Shape) -> Self:
        return replace(self, factor=tuple(map(min, self.factor, shape)))

    def __str__(self) -> str:
        return f"downsample{format_size(self.factor)}"


class RowsToChannels(BaseBlock, frozen=True, tag="fold"):
    """Turns a spectrogram into a signal with a channel for each band, for a time-delay network."""

    def get_layers(self, config: NetworkConfig) -> tuple[Layer, ...]:
        return (layers.RowsAsChannels(),)

    def __str__(self) -> str:
        return "fold"


class PoolingHead(BaseBlock, frozen=True, tag="gather"):
    """The first block of the head, which reduces the last feature map to a vector."""

    kind: HeadKind

    def get_layers(self, config: NetworkConfig) -> tuple[Layer, ...]:
        return (layers.Flatten() if self.kind == "flatten" else layers.GlobalPool(self.kind),)

    def __str__(self) -> str:
        return HEAD_KEYWORDS[self.kind]


class DenseBlock(BaseBlock, frozen=True, tag="dense"):
    units: int

    def get_layers(self, config: NetworkConfig) -> tuple[Layer, ...]:
        return layers.Dense(self.units), *_get_norm_and_activation(config)

    def __str__(self) -> str:
        return f"dense-{self.units}"


Block = (
    ConvBlock
    | ResidualBlock
    | DropoutBlock
    | DownsampleBlock
    | RowsToChannels
    | PoolingHead
    | DenseBlock
)


def fit_blocks(blocks: tuple[Block, ...], shape: Shape) -> tuple[Block, ...]:
    fitted_blocks = []
    for block in blocks:
        block, shape = fit_block(block, shape)
        fitted_blocks.append(block)
    return tuple(fitted_blocks)


@lru_cache(maxsize=2**14)
def fit_block(block: Block, shape: Shape) -> tuple[Block, Shape]:
    """Return `block` fitted to an input of `shape`, and its output shape."""
    block, builder = block.fit_to_shape(shape), GraphBuilder(shape)
    return block, builder.shapes[block.lower(builder, INPUT_ID, NetworkConfig())]


def format_size(size: Size2D) -> str:
    return str(size[0]) if size[0] == size[1] else layers.format_shape(size)


def _format_suffix(name: str, size: Size2D, default: Size2D = ONES) -> str:
    return "" if size == default else f"-{name}{format_size(size)}"


def _get_norm_and_activation(config: NetworkConfig) -> tuple[Layer, ...]:
    norms = {"batch": (layers.BatchNorm(),), "group": (layers.GroupNorm(),), "none": ()}
    return *norms[config.norm], layers.Activation(config.activation)
