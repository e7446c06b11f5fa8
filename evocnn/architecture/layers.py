"""Layers as immutable records, each with its output shape, weight shapes and MAC count."""

import re
from math import prod
from typing import Annotated, ClassVar, Literal

from msgspec import Meta, Struct

from evocnn.architecture.config import ActivationName

Shape = tuple[int, ...]
"""One sample's shape: (height, width, channels), or (features,) in the head."""

Size2D = Annotated[tuple[int, ...], Meta(min_length=2, max_length=2)]
"""(height, width)."""

Reduction = Literal["max", "average"]
Padding = Literal["zero", "reflect", "none"]

ONES = (1, 1)
RUNNING_STATISTICS = ("mean", "var")
"""Running statistics, which are weights but not trainable parameters."""

EPSILON = 1e-5
"""Added to the variance in normalization layers."""


def format_shape(shape: Shape) -> str:
    return "x".join(map(str, shape))


class Layer(Struct, frozen=True):
    """`shape` is the shape of the first input. By default a layer has no weights and no MACs."""

    name_prefix: ClassVar[str] = ""
    """Set for a layer that is exported as a submodule, such as `conv` for `conv2`."""

    def get_output_shape(self, shape: Shape) -> Shape:
        raise TypeError(f"Layer {self!r} has no shape inference implementation.")

    def get_weight_shapes(self, shape: Shape) -> dict[str, Shape]:
        return {}

    def count_macs(self, shape: Shape) -> int:
        return 0

    def __str__(self) -> str:
        return re.sub(r"\B(?=[A-Z])", " ", type(self).__name__).lower()


class ShapePreserving(Layer, frozen=True):
    def get_output_shape(self, shape: Shape) -> Shape:
        return shape


class WindowOp(Layer, frozen=True):
    """A sliding-window operation. An incomplete window at the end of an axis is dropped."""

    kernel: Size2D
    stride: Size2D = ONES
    dilation: Size2D = ONES
    padding: Padding = "none"

    @property
    def effective_kernel_size(self) -> Size2D:
        return tuple((k - 1) * d + 1 for k, d in zip(self.kernel, self.dilation, strict=True))

    @property
    def supports_winograd(self) -> bool:
        return self.stride == self.dilation == ONES and min(self.kernel) > 1

    @property
    def pads(self) -> tuple[tuple[int, int], ...]:
        """The padding before and after each axis. It does not depend on the stride."""
        spans = ONES if self.padding == "none" else self.effective_kernel_size
        return tuple(((span - 1) // 2, span // 2) for span in spans)

    def get_output_shape(self, shape: Shape) -> Shape:
        rows, columns = self.effective_kernel_size if self.padding == "none" else ONES
        height = (shape[0] - rows) // self.stride[0] + 1
        return height, (shape[1] - columns) // self.stride[1] + 1, shape[2]

    def _format_window(self, default_stride: Size2D = ONES) -> str:
        fields = ("stride", self.stride, default_stride), ("dilation", self.dilation, ONES)
        return format_shape(self.kernel) + "".join(
            f", {name} {format_shape(size)}" for name, size, default in fields if size != default
        )


class Conv(WindowOp, frozen=True, kw_only=True):
    name_prefix = "conv"
    filters: int
    separable: bool = False
    """A depthwise convolution followed by a pointwise convolution."""
    bias: bool = False

    def get_output_shape(self, shape: Shape) -> Shape:
        return (*WindowOp.get_output_shape(self, shape)[:2], self.filters)

    def get_weight_shapes(self, shape: Shape) -> dict[str, Shape]:
        if self.separable:
            prefix = "pointwise."
            shapes: dict[str, Shape] = {"depthwise.kernel": (*self.kernel, 1, shape[2])}
            shapes["pointwise.kernel"] = (*ONES, shape[2], self.filters)
        else:
            prefix, shapes = "", {"kernel": (*self.kernel, shape[2], self.filters)}
        return shapes | {f"{prefix}bias": (self.filters,)} if self.bias else shapes

    def count_macs(self, shape: Shape) -> int:
        kernel_area = prod(self.kernel)
        per_channel = kernel_area + self.filters if self.separable else kernel_area * self.filters
        return prod(self.get_output_shape(shape)[:2]) * shape[2] * per_channel

    def __str__(self) -> str:
        padding = {"zero": "", "reflect": ", reflecting", "none": ", unpadded"}[self.padding]
        return f"{'separable ' * self.separable}convolution {self._format_window()}{padding}"


class Pool(WindowOp, frozen=True, kw_only=True):
    reduction: Reduction

    def __str__(self) -> str:
        return f"{self.reduction} pool {self._format_window(self.kernel)}"


class BatchNorm(ShapePreserving, frozen=True):
    name_prefix = "norm"

    def get_weight_shapes(self, shape: Shape) -> dict[str, Shape]:
        return dict.fromkeys(("scale", "bias", *RUNNING_STATISTICS), shape[-1:])


class GroupNorm(ShapePreserving, frozen=True):
    name_prefix = "norm"

    def get_weight_shapes(self, shape: Shape) -> dict[str, Shape]:
        return dict.fromkeys(("scale", "bias"), shape[-1:])

    @staticmethod
    def count_groups(channels: int) -> int:
        """Return the largest group count up to 8 that leaves at least 4 channels in each group."""
        return max((n for n in range(1, 9) if channels % n == 0 and channels >= 4 * n), default=1)


class Activation(ShapePreserving, frozen=True):
    function: ActivationName

    @property
    def flax_name(self) -> str:
        return self.function.replace("-", "_")

    def __str__(self) -> str:
        return self.function


class Dropout(ShapePreserving, frozen=True):
    """On a feature map it drops whole channels, because adjacent values are correlated."""

    name_prefix = "dropout"
    rate: float

    def __str__(self) -> str:
        return f"dropout {self.rate}"


class Shortcut(Layer, frozen=True):
    """Subsamples its input, and crops or zero-pads its channels (option A of He et al., 2016)."""

    output_shape: Shape

    def get_output_shape(self, shape: Shape) -> Shape:
        return self.output_shape

    def get_slices(self, shape: Shape) -> tuple[slice, ...]:
        """Select evenly spaced, centered rows and columns, and the leading channels."""
        slices = []
        for length, count in zip(shape[:2], self.output_shape[:2], strict=True):
            step = min((length - 1) // max(count - 1, 1), -(-length // count)) or 1
            start = (length - 1 - (count - 1) * step) // 2
            slices.append(slice(start, start + (count - 1) * step + 1, step))
        return (*slices, slice(0, min(shape[2], self.output_shape[2]), 1))

    def count_padded_channels(self, shape: Shape) -> int:
        return max(self.output_shape[2] - shape[2], 0)


class ResidualAdd(ShapePreserving, frozen=True):
    """Adds two inputs of equal shape: a residual branch and its shortcut."""


class RowsAsChannels(Layer, frozen=True):
    def get_output_shape(self, shape: Shape) -> Shape:
        return (1, shape[1], shape[0] * shape[2])


class GlobalPool(Layer, frozen=True):
    reduction: Reduction

    def get_output_shape(self, shape: Shape) -> Shape:
        return shape[-1:]

    def __str__(self) -> str:
        return f"global {self.reduction} pool"


class Flatten(Layer, frozen=True):
    def get_output_shape(self, shape: Shape) -> Shape:
        return (prod(shape),)


class Dense(Layer, frozen=True):
    name_prefix = "dense"
    units: int

    def get_output_shape(self, shape: Shape) -> Shape:
        return (self.units,)

    def get_weight_shapes(self, shape: Shape) -> dict[str, Shape]:
        return {"kernel": (shape[0], self.units), "bias": (self.units,)}

    def count_macs(self, shape: Shape) -> int:
        return shape[0] * self.units
