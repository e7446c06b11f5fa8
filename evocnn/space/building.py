"""Builds an architecture from a value for every key of a search space."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from msgspec.structs import replace

from evocnn.architecture import (
    Architecture,
    Block,
    ConvBlock,
    DenseBlock,
    DownsampleBlock,
    DropoutBlock,
    NetworkConfig,
    PoolingHead,
    ResidualBlock,
    RowsToChannels,
    Shape,
)
from evocnn.architecture.blocks import fit_block
from evocnn.architecture.layers import Size2D
from evocnn.architecture.text import parse_size
from evocnn.space.definition import GeneValues, get_stage_names
from evocnn.space.keys import STAGE_KEYS, Option, parse_integers


def build_architecture(
    values: Mapping[str, Any], input_shape: Shape, output_count: int
) -> tuple[Architecture, list[str]]:
    """Also return the stage name, or `head`, of each block and of the output layer."""
    blocks: list[Block] = []
    shape = input_shape
    if (factor := values["downsample"]) > 1:
        downsample, shape = fit_block(DownsampleBlock((factor, factor)), shape)
        blocks.append(downsample)
    if values["fold"] and shape[0] > 1:
        fold, shape = fit_block(RowsToChannels(), shape)
        blocks.append(fold)
    block_stages = ["stage1"] * len(blocks)
    for stage in get_stage_names(values["stages"]):
        options = tuple(values[f"{stage}.{key}"] for key in STAGE_KEYS)
        stage_blocks, shape = _build_stage(options, shape, is_stem=stage == "stage1")
        blocks += stage_blocks
        block_stages += [stage] * len(stage_blocks)
    blocks += _build_head(values, shape)
    config = NetworkConfig(**{field: values[field] for field in NetworkConfig.__struct_fields__})
    block_stages += ["head"] * (len(blocks) + 1 - len(block_stages))
    return Architecture(input_shape, tuple(blocks), output_count, config), block_stages


@lru_cache(maxsize=2**14)
def _build_stage(
    options: tuple[Option, ...], shape: Shape, *, is_stem: bool
) -> tuple[list[Block], Shape]:
    """With `is_stem`, the first convolution is neither separable nor inside a residual block."""
    stage: GeneValues = dict(zip(STAGE_KEYS, options, strict=True))
    convs: list[Any] = []
    for index in range(stage["layers"]):
        # The kernel is clamped to the length of each axis, rounded up to an odd number.
        kernel = tuple(map(min, _parse_size(stage["kernel"]), (length | 1 for length in shape)))
        conv = ConvBlock(
            stage["filters"],
            kernel,
            dilation=_parse_size(stage["dilation"]),
            padding=stage["padding"],
            separable=stage["separable"] and max(kernel) > 1 and not (is_stem and index == 0),
        )
        if index == (0 if stage["pool_after"] == "first" else stage["layers"] - 1):
            conv = _add_downsampling(conv, stage, shape)
        fitted, shape = fit_block(conv, shape)
        convs.append(fitted)
    if span := stage["skip"]:
        start = (len(convs) - is_stem) % span + is_stem
        convs[start:] = [
            ResidualBlock(tuple(convs[i : i + span])) for i in range(start, len(convs), span)
        ]
    return convs + _build_dropout(stage["dropout"]), shape


def _add_downsampling(conv: ConvBlock, stage: GeneValues, shape: Shape) -> ConvBlock:
    """Apply the stage's stride and pooling on each axis that keeps at least two positions."""
    window, stride = _parse_size(stage["window"]), _parse_size(stage["stride"])
    steps = [max(w - o, 1) for w, o in zip(window, _parse_size(stage["overlap"]), strict=True)]
    if stage["pooling"] == "stride":
        stride = tuple(map(max, stride, steps))
    stride = tuple(s if n >= 2 * s else 1 for s, n in zip(stride, shape, strict=False))
    conv = replace(conv, stride=stride)
    if stage["pooling"] in ("none", "stride"):
        return conv
    axes = zip(window, steps, fit_block(conv, shape)[1], strict=False)
    window, overlap = zip(*((w, w - s) if n >= w + s else (1, 0) for w, s, n in axes), strict=True)
    return replace(conv, pooling=stage["pooling"], window=window, overlap=overlap)


def _build_head(values: Mapping[str, Any], shape: Shape) -> list[Block]:
    """Dropout follows each hidden layer or, if there is none, the global pooling."""
    pooling = PoolingHead("flatten" if shape[:2] == (1, 1) else values["head.kind"])
    dropout = _build_dropout(values["head.dropout"])
    hidden = [DenseBlock(units) for units in parse_integers(values["head.hidden"]) if units]
    return [pooling, *([block for dense in hidden for block in (dense, *dropout)] or dropout)]


def _build_dropout(rate: float) -> list[Block]:
    return [DropoutBlock(rate)] if rate else []


def _parse_size(option: Option) -> Size2D:
    return parse_size(str(option))
