"""The ask-and-tell interface."""

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from typing import Any

import numpy as np
from numpy.random import Generator

from evocnn.errors import InputError
from evocnn.evolution import baselines
from evocnn.evolution.archive import Archive, Observations
from evocnn.evolution.genes import Chromosome, Gene
from evocnn.evolution.genotype import Genotype, GenotypeEncoder
from evocnn.evolution.immune import ImmuneSearch
from evocnn.evolution.isolation import isolate_global_state
from evocnn.evolution.offspring import Offspring
from evocnn.evolution.operators.tabu import Identity, Repair, SolutionMemory
from evocnn.evolution.pipeline import VariationPipeline
from evocnn.evolution.records import Exhausted, Proposal, Record
from evocnn.evolution.settings import (
    Settings,
    get_enabled_components,
    validate_integer,
    validate_number,
)

DEFAULT_BUDGET = 100


class Evolution:
    """A sample-efficient search for the chromosome with the highest score.

    Args:
        genes: the variables of the search space.
        seed: together with the reported results, it determines every proposal.
        strategy: one of `STRATEGIES`. For a given seed, all have the same initial population.
        without: names from `COMPONENTS` to disable.
        budget: the expected number of asks. It sets the annealing schedule and is not a limit.
        vaccines: mappings from gene name to an option that is known to be good. Those that set
            every gene are also the first proposals.
        repair: maps a chromosome to a valid one, or to None to reject it.
        identity: returns equal values for equivalent chromosomes, of which only one is proposed.
        settings: the hyperparameters.
    """

    def __init__(
        self,
        genes: Sequence[Gene],
        *,
        seed: int = 0,
        strategy: str = "immune",
        without: Iterable[str] = (),
        budget: int | None = None,
        vaccines: Sequence[Mapping[str, Any]] = (),
        repair: Repair | None = None,
        identity: Identity | None = None,
        settings: Settings = Settings(),  # noqa: B008 (it is frozen)
    ) -> None:
        components = get_enabled_components(strategy, without)
        self._seed, self._strategy, self._max_rejections = seed, strategy, settings.refusals
        self._budget = DEFAULT_BUDGET if budget is None else budget
        validate_integer("seed", seed, minimum=0)
        validate_integer("budget", self._budget, minimum=1)
        self._encoder = encoder = GenotypeEncoder(genes)
        self._archive, self._memory = Archive(encoder), SolutionMemory(encoder, repair, identity)
        encoded = [encoder.encode(vaccine, partial=True) for vaccine in vaccines]
        self._initial_population = baselines.create_initial_population(
            encoder, encoded, settings.population, self._create_rng()
        )
        prior_vaccines = np.array(encoded, dtype=int).reshape(-1, len(encoder))
        pipeline = VariationPipeline(encoder, settings, components, prior_vaccines)
        self._immune_search = ImmuneSearch(pipeline, self._memory)

    def ask(self, progress: float | None = None) -> Chromosome:
        """Return a new chromosome to evaluate, or raise `Exhausted`. Several may be pending.

        Under a time limit, `progress` (from 0 to 1) replaces the ratio of asks to `budget`.
        """
        ask_count = len(self._archive.records)
        if progress is None:
            progress = min(ask_count / self._budget, 1.0)
        validate_number("progress", progress, maximum=1)
        rng = self._create_rng(ask_count)
        with isolate_global_state(rng):
            for offspring in islice(self._generate_offspring(progress, rng), self._max_rejections):
                if genotype := self._memory.admit_genotype(offspring.genotype):
                    return self._add_proposal(self._create_proposal(offspring, genotype), genotype)
        raise Exhausted(f"No new valid chromosome remains after {ask_count} asks.")

    def tell(
        self,
        chromosome: Mapping[str, Any],
        score: float | None = None,
        *,
        cost: float | None = None,
        failure: str | None = None,
    ) -> None:
        """Report a `score` to maximize and optionally a `cost` to minimize, or a `failure`.

        A score that is NaN or infinite counts as a failure.
        """
        id = self.get_proposal(chromosome).id
        if self._archive.records[id].told is not None:
            raise InputError(f"{chromosome} already has a result.")
        if cost is not None and not math.isfinite(cost := _parse_number("cost", cost)):
            raise InputError(f"`cost` must be finite, got {cost}.")
        if failure is None and not math.isfinite(score := _parse_number("score", score)):
            failure = f"the score is {score}"
        self._archive.record_result(id, score if failure is None else None, cost, failure)

    def get_proposal(self, chromosome: Mapping[str, Any]) -> Proposal:
        """Return the provenance of a proposed chromosome, which `restore_proposal` accepts."""
        if (id := self._memory.ids.get(self._encoder.encode(chromosome))) is None:
            raise InputError(f"{chromosome} was never proposed. To propose it, use `vaccines`.")
        return self._archive.records[id].proposal

    def restore_proposal(self, proposal: Proposal) -> Chromosome:
        """Replay an earlier ask without generating offspring.

        Replaying the asks and tells of a search in order reproduces its subsequent proposals.
        """
        next_id = len(self._archive.records)
        if proposal.id != next_id or not all(0 <= id < next_id for id in proposal.parents):
            raise InputError(f"Restore proposals in order: {proposal.id} cannot be ask {next_id}.")
        return self._add_proposal(proposal, self._encoder.encode(proposal.chromosome))

    @property
    def history(self) -> list[Record]:
        """A record of every ask, in order."""
        return list(self._archive.records)

    @property
    def best(self) -> Record | None:
        """The earliest record with the highest score, or None if no record has a score."""
        ranking = Observations(self._archive).ranking
        return self._archive.records[ranking[0]] if len(ranking) else None

    @property
    def front(self) -> list[Record]:
        """The Pareto front by ascending cost, or only the best record if no cost was reported."""
        front = [self._archive.records[member.id] for member in self._archive.front]
        return [best] if not front and (best := self.best) else front

    def _generate_offspring(self, progress: float, rng: Generator) -> Iterator[Offspring]:
        """Yield offspring by descending priority, with random ones as the fallback."""
        archive = self._archive
        if len(archive.records) < len(self._initial_population):
            yield from self._initial_population
        elif self._strategy != "random" and len((observations := Observations(archive)).ranking):
            if self._strategy == "greedy":
                yield from baselines.generate_greedy_offspring(observations)
            else:
                yield from self._immune_search.generate_offspring(observations, progress, rng)
        yield from baselines.generate_random_offspring(archive, rng)

    def _create_proposal(self, offspring: Offspring, genotype: Genotype) -> Proposal:
        parents = [self._archive.records[id].proposal for id in offspring.parent_ids]
        return Proposal(
            id=len(self._archive.records),
            chromosome=dict(self._encoder.decode(genotype)),
            generation=max((parent.generation + 1 for parent in parents), default=0),
            parents=offspring.parent_ids,
            operators=offspring.operators,
            vaccinated=tuple(self._encoder.names[gene] for gene in offspring.vaccinated_genes),
        )

    def _add_proposal(self, proposal: Proposal, genotype: Genotype) -> Chromosome:
        self._memory.add_genotype(genotype, proposal.id)
        self._archive.add_proposal(proposal, genotype)
        return self._encoder.decode(genotype)

    def _create_rng(self, *spawn_key: int) -> Generator:
        return np.random.default_rng(np.random.SeedSequence(self._seed, spawn_key=spawn_key))


def _parse_number(name: str, value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise InputError(f"`{name}` must be a number, got {value!r}. Or pass `failure`.") from None
