"""The parser for architecture text, as `str(architecture)` formats it, and for preset names."""

import re
from collections.abc import Iterator
from typing import Any

from msgspec.structs import replace

from evocnn.architecture.blocks import (
    HEAD_KEYWORDS,
    PADDING_SUFFIXES,
    Block,
    ConvBlock,
    DenseBlock,
    DownsampleBlock,
    DropoutBlock,
    PoolingHead,
    ResidualBlock,
    RowsToChannels,
    fit_blocks,
)
from evocnn.architecture.bounds import BOUNDS, MAX_PARAMETER_COUNT, MAX_TOKEN_COUNT
from evocnn.architecture.config import CONFIG_KEYWORDS, NetworkConfig
from evocnn.architecture.layers import Shape, Size2D
from evocnn.architecture.network import Architecture
from evocnn.errors import InputError, suggest_close_match

PRESETS = {
    # LeCun et al. (1998), with C3 connected to every feature map, and a dense output layer.
    "lenet5": "conv5-6 average2 conv5-16-unpadded average2 flatten dense-120 dense-84 "
    "with tanh no-norm late-pooling",
    # Fukushima (1980): ReLU S layers alternate with C layers of overlapping average pooling.
    "neocognitron": "conv5-12 average3-stride2 conv5-38 average3-stride2 conv5-35 "
    "average3-stride2 flatten with no-norm late-pooling",
    # One column of Ciresan, Meier and Schmidhuber (2012).
    "ciresan": "conv4-20 max2 conv5-40-unpadded max3 flatten dense-150 with tanh no-norm",
    # Waibel et al. (1989), with the increasing dilations of Peddinti et al. (2015).
    "tdnn": "fold conv1x5-64 conv1x3-64-dilation1x2 conv1x3-64-dilation1x3 global-average",
    "mlp": "flatten dense-512 dense-256",
}

SIZE_PATTERN = r"\d{1,9}(?:x\d{1,9})?"
_NUMBER = r"(?:\d+\.?\d*|\.\d+)(?:e-?\d+)?"
_SUFFIX = rf"-(stride|dilation)({SIZE_PATTERN})|(-reflect|-unpadded)"
_POOLING = rf"(max|average)({SIZE_PATTERN})(?:-stride({SIZE_PATTERN}))?"
_HEAD_KINDS = {keyword: kind for kind, keyword in HEAD_KEYWORDS.items()}
_PADDINGS = {suffix: kind for kind, suffix in PADDING_SUFFIXES.items()}
_CONFIG_FIELDS = {
    keyword: {field: value}
    for field, keywords in CONFIG_KEYWORDS.items()
    for value, keyword in keywords.items()
}
_EXAMPLE_TOKENS = (
    *("conv3-32", "conv3-32-stride2", "conv3-32-dilation2", "conv3-32-reflect"),
    *("conv3-32-unpadded", "sepconv3-32", "max2", "average3-stride2", "skip(", "dropout-0.2"),
    *("downsample2", "fold", *_HEAD_KINDS, "dense-128", "with", *PRESETS),
)


def parse_architecture(text: str, shape: Shape, class_count: int) -> Architecture:
    return fit_architecture(*parse_blocks(text), shape, class_count)


def fit_architecture(
    blocks: tuple[Block, ...], config: NetworkConfig, shape: Shape, class_count: int
) -> Architecture:
    """Build the architecture for inputs of `shape`, clamping oversized kernels and windows."""
    if shape[0] == 1:
        blocks = tuple(block for block in blocks if block != RowsToChannels())
    architecture = Architecture(shape, fit_blocks(blocks, shape), class_count, config)
    if architecture.parameters > MAX_PARAMETER_COUNT:
        raise InputError(
            f"On this dataset the network has {architecture.parameters:,} parameters; the maximum "
            f"is {MAX_PARAMETER_COUNT:,}. Add pooling before the head, or reduce the layer widths."
        )
    return architecture


def parse_blocks(text: str) -> tuple[tuple[Block, ...], NetworkConfig]:
    text = re.sub(r"skip\s*\(", "skip( ", text.lower().replace("_", "-").replace("\u00d7", "x"))
    tokens = text.replace(")", " ) ").replace(",", " ").split()
    if tokens and (preset := PRESETS.get(tokens[0].replace("-", ""))):
        if tokens[1:2] == ["with"] and " with " in preset:
            del tokens[1]
        tokens[:1] = preset.split()
    if (count := len(tokens)) > MAX_TOKEN_COUNT:
        raise InputError(f"An architecture has at most {MAX_TOKEN_COUNT:,} tokens, got {count:,}.")
    end = tokens.index("with") if "with" in tokens else len(tokens)
    blocks = _parse_sequence(iter(tokens[:end]))
    _check_order(blocks)
    return tuple(blocks), _parse_config(tokens[end + 1 :])


def parse_size(text: str) -> Size2D:
    """Parse `3` or `1x3`."""
    return (*map(int, text.split("x")),) * (1 if "x" in text else 2)


def _parse_sequence(tokens: Iterator[str], *, in_skip: bool = False) -> list[Block]:
    blocks: list[Block] = []
    for token in tokens:
        if token == ")" and in_skip:
            return blocks
        if token == "skip(" and not in_skip:
            body = _parse_sequence(tokens, in_skip=True)
            convs = tuple(block for block in body if isinstance(block, ConvBlock))
            if not convs or len(convs) < len(body):
                raise InputError("skip( ) must contain only convolutions and their pooling.")
            blocks.append(ResidualBlock(convs))
        elif token in ("skip(", ")"):
            raise InputError(f"Unexpected {token!r}. Use skip(conv3-32 conv3-32), without nesting.")
        elif match := re.fullmatch(_POOLING, token):
            blocks[-1:] = [_add_pooling(blocks[-1] if blocks else None, match)]
        elif (block := _parse_block(token)) != DropoutBlock(0):
            blocks.append(block)
    if in_skip:
        raise InputError("A 'skip(' in the architecture is not closed. Add ')'.")
    return blocks


def _parse_block(token: str) -> Block:
    if match := re.fullmatch(rf"(sep)?conv({SIZE_PATTERN})-(\d{{1,9}})((?:{_SUFFIX})*)", token):
        fields: dict[str, Any] = {"separable": bool(match[1])}
        for name, size, padding in re.findall(_SUFFIX, match[4]):
            value = _parse_bounded_size(name, size, token) if name else _PADDINGS[padding]
            fields[name or "padding"] = value
        filters = int(_parse_bounded_number("filters", match[3], token))
        return ConvBlock(filters, _parse_bounded_size("kernel", match[2], token), **fields)
    if match := re.fullmatch(r"dense-?(\d{1,9})", token):
        return DenseBlock(int(_parse_bounded_number("units", match[1], token)))
    if match := re.fullmatch(rf"dropout-?({_NUMBER})", token):
        return DropoutBlock(_parse_bounded_number("dropout", match[1], token))
    if match := re.fullmatch(rf"downsample-?({SIZE_PATTERN})", token):
        return DownsampleBlock(_parse_bounded_size("downsample", match[1], token))
    if token in _HEAD_KINDS:
        return PoolingHead(_HEAD_KINDS[token])  # type: ignore[arg-type]
    if token == "fold":
        return RowsToChannels()
    if token in _CONFIG_FIELDS:
        raise InputError(f"{token!r} applies to the whole network. Move it after `with`.")
    raise InputError(
        f"Unknown architecture token {token!r}.{suggest_close_match(token, _EXAMPLE_TOKENS)} "
        "Specify text such as 'conv3-32 max2 conv3-64 global-average', a run directory, or a "
        f"preset: {', '.join(PRESETS)}."
    )


def _add_pooling(block: Block | None, match: re.Match[str]) -> ConvBlock:
    token, window = match[0], _parse_bounded_size("window", match[2], match[0])
    stride = _parse_bounded_size("stride", match[3], token) if match[3] else window
    overlap = tuple(size - step for size, step in zip(window, stride, strict=True))
    if not isinstance(block, ConvBlock) or block.pooling != "none":
        raise InputError(f"{token} must directly follow a convolution, inside the same skip( ).")
    if min(overlap) < 0:
        raise InputError(f"In {token}, the stride must not exceed the window size.")
    return replace(block, pooling=match[1], window=window, overlap=overlap)


def _check_order(blocks: list[Block]) -> None:
    heads = [index for index, block in enumerate(blocks) if isinstance(block, PoolingHead)]
    if len(heads) != 1:
        keywords = ", ".join(_HEAD_KINDS)
        raise InputError(f"After its convolutions, an architecture needs one of: {keywords}.")
    input_index = int(isinstance(blocks[0], DownsampleBlock))
    for index, block in enumerate(blocks):
        if isinstance(block, DenseBlock) and index < heads[0]:
            raise InputError(f"Move {block} after {blocks[heads[0]]}.")
        if isinstance(block, ConvBlock | ResidualBlock) and index > heads[0]:
            raise InputError(f"Move {block} before {blocks[heads[0]]}.")
        if isinstance(block, DropoutBlock) and index == input_index:
            raise InputError(f"{block} would drop whole input channels. Move it after a layer.")
        if isinstance(block, RowsToChannels) and index > input_index:
            raise InputError(
                "fold must be the first token of the architecture, after any downsample."
            )
        if isinstance(block, DownsampleBlock) and index:
            raise InputError(f"{block} must be the first token of the architecture.")


def _parse_config(tokens: list[str]) -> NetworkConfig:
    fields: dict[str, Any] = {}
    for token in tokens:
        if match := re.fullmatch(rf"(rate|decay|strength)-?({_NUMBER})", token):
            fields[match[1]] = _parse_bounded_number(match[1], match[2], token)
        elif token in _CONFIG_FIELDS:
            fields |= _CONFIG_FIELDS[token]
        else:
            choices = (*_CONFIG_FIELDS, "rate-0.01", "decay-0.0005", "strength-2")
            raise InputError(
                f"{token!r} cannot follow `with`.{suggest_close_match(token, choices)} "
                f"Choose from: {', '.join(choices)}."
            )
    return NetworkConfig(**fields)


def _parse_bounded_number(name: str, text: str, token: str) -> float:
    if not BOUNDS[name].contains(float(text)):
        raise InputError(f"In {token}, the {name} must be {BOUNDS[name]}, got {text}.")
    return float(text)


def _parse_bounded_size(name: str, text: str, token: str) -> Size2D:
    return tuple(int(_parse_bounded_number(name, str(n), token)) for n in parse_size(text))
