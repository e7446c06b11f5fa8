"""Encodes a user's architecture as gene values, and extends a search space to contain them."""

from itertools import pairwise

from msgspec.structs import asdict

from evocnn.architecture import (
    Architecture,
    ConvBlock,
    DenseBlock,
    DropoutBlock,
    PoolingHead,
    ResidualBlock,
    RowsToChannels,
)
from evocnn.architecture.layers import ONES
from evocnn.space.definition import GeneValues, Space, get_stage_names
from evocnn.space.keys import STAGE_KEYS, encode_size, encode_units


def encode_architecture(architecture: Architecture) -> GeneValues:
    """Return a value for every key. The encoding is lossy if no space can express the network."""
    stages: list[GeneValues] = []
    head: GeneValues = {}
    for block in architecture.blocks:
        match block:
            case ConvBlock():
                _append_conv(stages, block, skip=0)
            case ResidualBlock(convs):
                for conv in convs:
                    _append_conv(stages, conv, skip=len(convs))
            case PoolingHead(kind):
                head = {"head.kind": kind, "head.dropout": 0.0}
            case DropoutBlock(rate) if head:
                head["head.dropout"] = rate
            case DropoutBlock(rate) if stages:
                stages[-1]["dropout"] = rate
    hidden = tuple(block.units for block in architecture.blocks if isinstance(block, DenseBlock))
    named_stages = zip(get_stage_names(len(stages)), stages, strict=True)
    return {
        "stages": len(stages),
        "downsample": max(architecture.downsampling),
        "fold": RowsToChannels() in architecture.blocks,
        **asdict(architecture.config),
        **{f"{name}.{key}": value for name, stage in named_stages for key, value in stage.items()},
        **head,
        "head.hidden": encode_units(hidden),
    }


def _append_conv(stages: list[GeneValues], conv: ConvBlock, skip: int) -> None:
    """Add `conv` to the last stage if it matches and does not downsample, or start a new stage."""
    values = {
        "filters": conv.filters,
        "kernel": encode_size(conv.kernel),
        "dilation": encode_size(conv.dilation),
        "padding": conv.padding,
        "separable": conv.separable,
        "dropout": 0.0,
    }
    is_downsampling = (conv.pooling, conv.stride) != ("none", ONES)
    if stages and values.items() <= stages[-1].items() and not is_downsampling:
        stages[-1] |= {"layers": stages[-1]["layers"] + 1, "skip": skip or stages[-1]["skip"]}
        return
    values |= {key: encode_size(getattr(conv, key)) for key in ("window", "overlap", "stride")}
    defaults = {key: spec.default for key, spec in STAGE_KEYS.items()}
    stages.append(defaults | values | {"layers": 1, "skip": skip, "pooling": conv.pooling})


def extend_space(space: Space, values: GeneValues) -> Space:
    """Add `values` to the options. A missing stage starts as a copy of the previous stage."""
    options = dict(space.options)
    for previous, stage in pairwise(get_stage_names(values["stages"])):
        for key in STAGE_KEYS:
            options.setdefault(f"{stage}.{key}", options.get(f"{previous}.{key}", ()))
    for name, value in values.items():
        options[name] = tuple(dict.fromkeys((*options.get(name, ()), value)))
    return space._replace(options=options)
