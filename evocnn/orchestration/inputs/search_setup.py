"""Resolving the search space, the first network and the constraints, once the data is known."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

from evocnn.architecture import Architecture, LayerNode
from evocnn.architecture.text import fit_architecture, parse_architecture
from evocnn.data.info import Layout
from evocnn.errors import InputError, format_option
from evocnn.space.decoder import ArchitectureDecoder, Constraint
from evocnn.space.definition import Space, parse_space
from evocnn.space.files import read_space
from evocnn.storage.events import SearchSetup
from evocnn.storage.options import Options
from evocnn.storage.run_directory import RunDirectory

if TYPE_CHECKING:
    from evocnn.orchestration.inputs.transfer import PretrainedModel

DEFAULT_SPACES = {"image": "default", "signal": "signal", "sound": "default"}
"""On unseen speakers, a spectrogram was classified better as an image than as a time series."""


def resolve_setup(
    options: Options, layout: Layout, output_count: int, pretrained: "PretrainedModel | None"
) -> SearchSetup:
    pretrained_architecture = pretrained.architecture if pretrained else None
    start = None
    if options.start and not Path(options.start).is_absolute():
        start = parse_architecture(options.start, layout.shape, output_count)
    elif source := _read_architecture(options.start) if options.start else pretrained_architecture:
        start = fit_architecture(source.blocks, source.config, layout.shape, output_count)
    if pretrained and start:
        from evocnn.nn.weights import transfer_weights

        if not transfer_weights(start, pretrained.architecture, pretrained.weights):
            raise InputError(
                f"{start} can take no layer from {options.init_from}, whose model is "
                f"{pretrained.architecture}. It needs the same first layer and activation, and "
                "inputs of the same shape unless that layer is a plain convolution."
            )
    name, document = "", options.space if options.searching else None
    if options.searching and not isinstance(document, dict):
        name = document or DEFAULT_SPACES[layout.kind]
        document = read_space(name)
    assert not isinstance(document, str)
    return SearchSetup(document, name, start, pretrained_architecture)


def _read_architecture(reference: str) -> Architecture:
    """`reference` is the path of a run, for its best candidate, or `PATH:ID`."""
    match = re.fullmatch(r"(.+):(\d+)", reference)
    state = RunDirectory(Path(path := match[1] if match else reference)).read_state()
    if not (candidate := state.get_candidate(int(match[2])) if match else state.get_best()):
        raise InputError(f"{path} has no result yet. Continue it with `evocnn resume`.")
    return candidate.architecture


def create_decoder(
    options: Options, setup: SearchSetup, layout: Layout, output_count: int
) -> ArchitectureDecoder:
    """Reject constraints that no network meets. The members of an ensemble share them equally."""
    maxima: tuple[tuple[Callable[[LayerNode], float], int | None], ...] = (
        (LayerNode.count_parameters, options.max_params),
        (LayerNode.count_macs, options.max_macs),
        (LayerNode.count_file_bytes, options.max_bytes),
    )
    constraints = [Constraint(cost, total / options.ensemble) for cost, total in maxima if total]
    space = parse_space(setup.space) if setup.space else Space({}, {})
    decoder = ArchitectureDecoder(space, layout.shape, output_count, constraints, setup.start)
    if setup.start and any(c.compute_total(setup.start) > c.maximum for c in constraints):
        remark = "" if options.start else ", with the same first layers as the pretrained model"
        raise InputError(
            "The network to start from exceeds the constraints: "
            f"{_format_size(setup.start, options.ensemble)}. Raise the constraints, or specify a "
            f"smaller one with {format_option('start_from')}{remark}."
        )
    violation = decoder.compute_violation(decoder.smallest)
    smallest = decoder.decode(decoder.smallest)
    if violation.receptive_field_excess:
        raise InputError(
            f"On {layout}, no network of this search space keeps its receptive fields within "
            f"`least_field` and `most_field`. The nearest is {smallest}. Widen those bounds."
        )
    if violation.cost_ratio > 1:
        raise InputError(
            "No network of this search space meets the constraints. The smallest is "
            f"{_format_size(smallest, options.ensemble)}. "
            "Raise the constraints, or specify a search space with smaller options."
        )
    return decoder


def _format_size(network: Architecture, member_count: int) -> str:
    file_bytes = sum(map(LayerNode.count_file_bytes, network.get_graph()))
    sizes = (member_count * size for size in (network.parameters, network.macs, file_bytes))
    text = "{:,} parameters, {:,} MACs and {:,} bytes".format(*sizes)
    return f"{network}, with {text}" + f" for an ensemble of {member_count}" * (member_count > 1)
