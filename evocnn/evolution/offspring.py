"""Offspring and their provenance, individually and in batches."""

from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from evocnn.evolution.genotype import Genotype


class Offspring(NamedTuple):
    genotype: Genotype
    operators: tuple[str, ...]
    parent_ids: tuple[int, ...] = ()
    vaccinated_genes: tuple[int, ...] = ()


@dataclass
class OffspringBatch:
    """Offspring as the rows of an array, which the operators modify in place."""

    genotypes: np.ndarray
    parent_ids: np.ndarray
    """For each row, the ids of the cloned parent and its mate. Random samples have no columns."""
    operator_masks: dict[str, np.ndarray] = field(default_factory=dict)
    """For each operator, a mask of the entries of `genotypes` that it was the last to change."""

    def set_genes(self, operator: str, mask: np.ndarray, options: np.ndarray) -> None:
        is_changed = mask & (options != self.genotypes)
        for previous_mask in self.operator_masks.values():
            previous_mask &= ~is_changed
        self.operator_masks[operator] = is_changed
        np.copyto(self.genotypes, options, where=is_changed)

    def replace_row(self, row: int, genotype: Genotype) -> None:
        for mask in self.operator_masks.values():
            mask[row] &= self.genotypes[row] == genotype
        self.genotypes[row] = genotype

    def get_offspring(self, row: int, labels: tuple[str, ...]) -> Offspring:
        """Return one row, attributed to `labels` and to the operators whose changes it retains."""
        genes = {name: np.flatnonzero(mask[row]) for name, mask in self.operator_masks.items()}
        operators = [name for name in genes if len(genes[name])]
        parent_ids = tuple(self.parent_ids[row, : 2 if "crossover" in operators else 1].tolist())
        operators = operators or ["repair" if parent_ids else "draw"]
        return Offspring(
            genotype=tuple(self.genotypes[row].tolist()),
            operators=tuple(dict.fromkeys([*labels, *operators])),
            parent_ids=parent_ids,
            vaccinated_genes=tuple(int(gene) for gene in genes.get("vaccination", ())),
        )
