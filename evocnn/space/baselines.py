"""Scales the baseline architectures of a search space to the input size and the budget."""

from math import log, prod, sqrt

from evocnn.architecture import Architecture
from evocnn.architecture.layers import Conv
from evocnn.space.decoder import ArchitectureDecoder, Constraint
from evocnn.space.definition import Baseline, GeneValues

MIN_STAGE_COUNT, MAX_FEATURE_MAP_SIZE = 3, 5
"""A baseline without `stages` gets the fewest stages that meet both bounds."""

MAX_COST_RATIO = 2
"""To the plan's target. A costlier network could not be trained well within the budget."""


def scale_baselines(decoder: ArchitectureDecoder, target: Constraint) -> list[GeneValues]:
    """Return each baseline at the feasible width whose cost is nearest to `target.maximum`."""

    def compute_log_error(chromosome: GeneValues) -> float:
        network = decoder.decode(chromosome)
        # At a lower resolution, the same time is better spent on more samples.
        target_cost = target.maximum / sqrt(prod(network.downsampling))
        return abs(log(target.compute_total(network) / target_cost))

    chromosomes: dict[Architecture, GeneValues] = {}
    for baseline in decoder.space.baselines:
        if any(1 < size < baseline.min_input_size for size in decoder.shape[:2]):
            continue
        unscaled = _create_chromosome(baseline, decoder)
        variants = [_scale_width(unscaled, step_count, decoder) for step_count in range(-7, 8)]
        nearest_index = variants.index(min(variants, key=compute_log_error))
        widest = _select_widest_feasible(variants[: nearest_index + 1], decoder)
        if _count_max_filters(decoder.decode(widest)) >= baseline.min_filters:
            chromosomes.setdefault(decoder.decode(widest), widest)
    return list(chromosomes.values())


def limit_cost(decoder: ArchitectureDecoder, target: Constraint) -> ArchitectureDecoder:
    """Bound the cost of candidates, but not so far that none could keep the full resolution."""
    smallest = decoder.smallest | {"downsample": decoder.options["downsample"][0]}
    min_cost = target.compute_total(decoder.decode(smallest))
    max_cost = MAX_COST_RATIO * max(target.maximum, min_cost)
    return decoder.add_constraint(target._replace(maximum=max_cost))


def _count_max_filters(architecture: Architecture) -> int:
    layers = (node.layer for node in architecture.get_graph())
    return max((layer.filters for layer in layers if isinstance(layer, Conv)), default=0)


def _select_widest_feasible(variants: list[GeneValues], decoder: ArchitectureDecoder) -> GeneValues:
    """Return the widest variant that needs no repair, or the next wider one after repair.

    Repairing a still wider variant would shrink its most expensive stage to a bottleneck.
    """
    repaired = []
    for chromosome in reversed(variants):
        repaired.append(decoder.repair(chromosome))
        if decoder.decode(repaired[-1]) == decoder.decode(chromosome):
            break
    return max(repaired[-2:], key=lambda chromosome: decoder.decode(chromosome).width)


def _create_chromosome(baseline: Baseline, decoder: ArchitectureDecoder) -> GeneValues:
    values = {name: options[0] for name, options in decoder.space.options.items()} | baseline.values
    size, factors = max(decoder.shape[:2]), decoder.options["downsample"]
    factor = size / baseline.resolution if baseline.resolution else values["downsample"]
    values["downsample"] = min(factors, key=lambda option: abs(log(option / factor)))

    def is_deep_enough(stage_count: int) -> bool:
        nodes = decoder.decode(values | {"stages": stage_count}).get_graph()
        last_shape = [node.output_shape for node in nodes if len(node.output_shape) > 1][-1]
        return stage_count >= MIN_STAGE_COUNT and max(last_shape[:2]) <= MAX_FEATURE_MAP_SIZE

    counts = decoder.options["stages"]
    stage_count = baseline.values.get("stages") or next(filter(is_deep_enough, counts), counts[-1])
    return values | {"stages": stage_count}


def _scale_width(
    chromosome: GeneValues, step_count: int, decoder: ArchitectureDecoder
) -> GeneValues:
    return {
        name: decoder.shift_option(name, value, step_count) if name.endswith(".filters") else value
        for name, value in decoder.normalize_genes(chromosome).items()
    }
