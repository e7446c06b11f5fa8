"""Decodes and repairs the chromosomes of a search space, for one input shape."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import copy
from functools import cached_property
from itertools import chain, cycle, islice, product
from random import Random
from typing import Any, NamedTuple

from evocnn.architecture import Architecture, LayerNode, Shape
from evocnn.evolution import Gene
from evocnn.space.building import build_architecture
from evocnn.space.definition import GeneValues, Space, get_stage_names, is_gene_active
from evocnn.space.encoding import encode_architecture, extend_space
from evocnn.space.keys import get_magnitude, get_parameter_spec

# Repair changes the keys of a stage in these orders, to meet a cost or a receptive field bound.
COST_KEYS = ("kernel", "hidden", "filters", "layers")
FIELD_KEYS = ("dilation", "kernel", "layers", "window", "stride", "pooling", "pool_after")

INTERACTING_KEYS = (
    *FIELD_KEYS,
    "overlap",
    "padding",
    "separable",
    "hidden",
    "downsample",
    "fold",
    "norm",
)
"""The keys whose cheapest option depends on the values of other keys."""

RANDOM_RESTART_COUNT = 40

MIN_DOWNSAMPLED_SIZE = 12
"""A `downsample` option that leaves an axis shorter than this is dropped, except the lowest."""


class Constraint(NamedTuple):
    """An upper bound on the sum of a cost over the layers of an architecture."""

    get_layer_cost: Callable[[LayerNode], float]
    maximum: float

    def compute_total(self, architecture: Architecture) -> float:
        return sum(map(self.get_layer_cost, architecture.get_graph()))


class Violation(NamedTuple):
    """The constraint violation of a chromosome. The first two fields compare lexicographically."""

    receptive_field_excess: float
    """The total distance of the stages' receptive fields from their bounds."""
    cost_ratio: float
    """The largest ratio of a total cost to its maximum."""
    repair_order: tuple[str, ...] = ()

    @property
    def is_feasible(self) -> bool:
        return not self.receptive_field_excess and self.cost_ratio <= 1


class ArchitectureDecoder:
    """With `start`, `start_chromosome` decodes to exactly that network and is never repaired."""

    def __init__(
        self,
        space: Space,
        shape: Shape,
        output_count: int,
        constraints: Sequence[Constraint] = (),
        start: Architecture | None = None,
    ) -> None:
        self.shape, self.output_count = shape, output_count
        self.constraints, self.start = constraints, start
        factors = sorted(space.options.get("downsample", ()))
        max_factor = (
            min(size for size in shape[:2] if size > 1 or size == shape[1]) / MIN_DOWNSAMPLED_SIZE
        )
        usable = (*factors[:1], *(factor for factor in factors[1:] if factor <= max_factor))
        space = space._replace(options=space.options | {"downsample": usable})
        self.space = space = extend_space(space, encode_architecture(start)) if start else space
        self.options = {
            name: tuple(sorted(v, key=get_magnitude)) if get_parameter_spec(name).is_ordered else v
            for name, v in space.options.items()
            if is_gene_active(name, max(space.options["stages"]))
        }
        self._defaults = {name: options[0] for name, options in self.options.items()}
        self.genes = tuple(
            _create_gene(name, options)
            for name, options in self.options.items()
            if len(options) > 1 or name == "stages"
        )
        self.start_chromosome = self.normalize_genes(encode_architecture(start)) if start else None

    def add_constraint(self, constraint: Constraint) -> "ArchitectureDecoder":
        """Return a copy with one more constraint, which `smallest` must satisfy."""
        decoder = copy(self)
        decoder.smallest, decoder.constraints = self.smallest, (*self.constraints, constraint)
        return decoder

    def normalize_genes(self, values: Mapping[str, Any]) -> GeneValues:
        """Keep only genes, and reset inactive ones so that they do not mislead the surrogate."""
        values = self._defaults | dict(values)
        return {
            g.name: values[g.name] if is_gene_active(g.name, values["stages"]) else g.options[0]
            for g in self.genes
        }

    def decode(self, chromosome: Mapping[str, Any]) -> Architecture:
        return self._build_architecture(chromosome)[0]

    def _build_architecture(self, chromosome: Mapping[str, Any]) -> tuple[Architecture, list[str]]:
        if self.start and self.normalize_genes(chromosome) == self.start_chromosome:
            return self.start, ["head"] * (len(self.start.blocks) + 1)
        return build_architecture(self._defaults | dict(chromosome), self.shape, self.output_count)

    def repair(self, chromosome: Mapping[str, Any]) -> GeneValues:
        """Move one gene at a time toward `smallest` until the chromosome is feasible."""
        if (values := self.normalize_genes(chromosome)) == self.start_chromosome:
            return values
        violation = self.compute_violation(values)
        while not violation.is_feasible and values != self.smallest:
            values, violation = self._select_step(values, violation)
        return self.normalize_genes(values)

    def _select_step(self, values: GeneValues, current: Violation) -> tuple[GeneValues, Violation]:
        """Return the first repair step that reduces the violation, or else the first step."""
        steps = self._generate_steps(values, current.repair_order)
        first = next(results := ((step, self.compute_violation(step)) for step in steps))
        return next((pair for pair in chain([first], results) if pair[1][:2] < current[:2]), first)

    def _generate_steps(self, values: GeneValues, order: Sequence[str]) -> Iterator[GeneValues]:
        for name in dict.fromkeys((*order, "stages", *values)):
            if name in values and values[name] != (option := self.smallest[name]):
                if get_parameter_spec(name).is_ordered:
                    target, current = map(self.options[name].index, (option, values[name]))
                    option = self.shift_option(name, values[name], 1 if target > current else -1)
                yield {**values, name: option}

    def shift_option(self, name: str, option: Any, offset: int) -> Any:
        """Return the option of gene `name` at `offset` from `option`, clamped to the range."""
        options = self.options[name]
        return options[min(max(options.index(option) + offset, 0), len(options) - 1)]

    def compute_violation(self, chromosome: Mapping[str, Any]) -> Violation:
        architecture, block_stages = self._build_architecture(chromosome)
        nodes, max_ratio, binding_costs = list(architecture.get_graph()), 0.0, dict[str, float]()
        for constraint in self.constraints:
            stage_costs = defaultdict[str, float](float)
            for node in nodes:
                stage_costs[block_stages[node.block_index]] += constraint.get_layer_cost(node)
            if (ratio := sum(stage_costs.values()) / constraint.maximum) > max_ratio:
                max_ratio, binding_costs = ratio, stage_costs
        if self.space.receptive_field_bounds:
            block_fields = architecture.compute_receptive_fields()
            fields = {block_stages[index]: field for index, field in block_fields.items()}
            errors = {
                stage: max(minimum - fields[stage], fields[stage] - maximum, 0)
                for stage, (minimum, maximum) in self.space.receptive_field_bounds.items()
                if stage in fields
            }
            if first_violated := next((stage for stage in errors if errors[stage]), None):
                stages = get_stage_names(list(fields).index(first_violated) + 1)[::-1]
                return Violation(sum(errors.values()), max_ratio, _join_names(stages, FIELD_KEYS))
        stages = sorted(binding_costs, key=lambda stage: -binding_costs[stage])
        return Violation(0, max_ratio, _join_names(stages, COST_KEYS))

    @cached_property
    def smallest(self) -> GeneValues:
        """The chromosome with the lowest violation, then the fewest MACs, by coordinate descent.

        It starts from every depth and head, since another stage can make a flatten head cheaper.
        """
        genes = [gene for gene in self.genes if gene.name.rpartition(".")[2] in INTERACTING_KEYS]

        def compute_objective(values: Mapping[str, Any]) -> tuple[float, ...]:
            return *self.compute_violation(values)[:2], self.decode(values).macs

        def find_local_minimum(best: GeneValues) -> GeneValues:
            previous = None
            while best is not previous:
                previous = best
                for name, options in ((gene.name, gene.options) for gene in genes):
                    if is_gene_active(name, best["stages"]):
                        neighbors = ({**best, name: o} for o in options if o != best[name])
                        best = min((best, *neighbors), key=compute_objective)
            return best

        layouts = product(self.options["stages"], self.options["head.kind"])
        starts = [self._defaults | {"stages": n, "head.kind": kind} for n, kind in layouts]
        if self.space.receptive_field_bounds:  # Two-sided bounds create many local minima.
            rng = Random(0)
            starts += [
                start | {gene.name: rng.choice(gene.options) for gene in genes}
                for start in islice(cycle(starts[:]), RANDOM_RESTART_COUNT)
            ]
        return self.normalize_genes(min(map(find_local_minimum, starts), key=compute_objective))


def _create_gene(name: str, options: tuple[Any, ...]) -> Gene:
    table, _, key = name.rpartition(".")
    stage, is_depth = table or (None if name == "stages" else "style"), key in ("stages", "layers")
    return Gene(name, options, get_parameter_spec(name).is_ordered, stage, is_depth)


def _join_names(stages: Sequence[str], keys: Sequence[str]) -> tuple[str, ...]:
    return tuple(f"{stage}.{key}" for stage in stages for key in keys)
