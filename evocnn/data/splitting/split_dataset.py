"""Splitting samples into training, validation and test sets."""

from dataclasses import dataclass
from math import prod
from pathlib import Path

import numpy as np
from msgspec.structs import replace
from numpy.lib import format as npy

from evocnn.data.dataset import Dataset
from evocnn.data.description import describe_dataset
from evocnn.data.info import SPLITS, TEST, VALIDATION, DatasetInfo, Split
from evocnn.data.labels import encode_labels
from evocnn.data.limits import check_disk_space
from evocnn.data.options import DataOptions
from evocnn.data.samples import Samples, iterate_chunks
from evocnn.data.splitting import assignment, predefined
from evocnn.data.splitting.cache import SplitCache
from evocnn.data.splitting.grouping import group_samples


@dataclass(frozen=True)
class SplitDataset:
    samples: Samples
    info: DatasetInfo
    y: np.ndarray
    """Indices into `info.classes`."""
    indices: assignment.SplitIndices
    """A sample that overlaps another predefined split is in none of them."""
    group_ids: np.ndarray
    """Equal for samples that are not independent: members of a group, and near duplicates."""
    notes: tuple[str, ...] = ()

    def count_classes(self) -> dict[Split, list[int]]:
        return {
            split: np.bincount(self.y[indices], minlength=len(self.info.classes)).tolist()
            for split, indices in self.indices.items()
        }

    def get_sample_metadata(self, index: int) -> tuple[str, str, str]:
        """Return the sample's name, label and group."""
        spellings = self.samples.group_spellings
        groups = self.samples.groups if spellings is None else spellings
        group = "" if groups is None else str(groups[index])
        return self.samples.get_name(index), self.info.classes[self.y[index]], group

    def write_memmap(self, directory: Path) -> Dataset:
        """Write the splits to `directory` in chunks, and memory-map them."""
        layout, dtype = self.info.layout, self.samples.take(np.arange(0)).dtype
        check_disk_space(len(self.y) * prod(layout.shape) * dtype.itemsize, directory)
        for split, indices in self.indices.items():
            np.save(Dataset.get_array_path(directory, "y", split), self.y[indices])
            with Dataset.get_array_path(directory, "x", split).open("wb") as file:
                shape = (len(indices), *layout.shape)
                header = {"descr": dtype.str, "fortran_order": False, "shape": shape}
                npy.write_array_header_1_0(file, header)
                for chunk in iterate_chunks(len(indices), layout):
                    file.write(self.samples.take(indices[chunk]).tobytes())
        return Dataset.open_memmap(directory, self.info)


def split_dataset(
    samples: Samples,
    options: DataOptions = DataOptions(),
    seed: int = 0,
    source: Path | None = None,
    pretrained_mask: np.ndarray | None = None,
) -> SplitDataset:
    """With a `source`, samples keep the splits that they had when it was last read.

    `pretrained_mask` marks the samples that pretrained weights were trained on. They go to
    the training split.
    """
    assignment.check_class_counts(samples.labels, samples.splits, options)
    classes, y = encode_labels(samples.labels)
    grouping = group_samples(samples, y, options, seed)
    is_pretrained = np.zeros(len(y), bool) if pretrained_mask is None else pretrained_mask
    is_seen = grouping.find_overlapping(is_pretrained) if is_pretrained.any() else is_pretrained
    notes = [*samples.notes, *filter(None, [grouping.note])]

    given, fold_notes = predefined.apply_folds(samples, options, seed)
    if fold_notes:
        options = replace(options, folds=None, fold=None)
    given, pretraining_notes = predefined.move_pretrained_samples(given, is_seen, y, classes)
    given, overlap_notes = predefined.exclude_overlaps(given, samples, grouping, y, classes)
    if count := is_pretrained.sum():
        notes.append(f"{count:,} samples go to training, since they were used in pretraining")
    notes += [*pretraining_notes, *fold_notes, *overlap_notes]

    # Cross-validation folds must be consistent with each other, not with cached assignments.
    is_cacheable = not options.folds and not fold_notes and not is_pretrained.any()
    missing = assignment.list_missing_splits(given)
    cache = SplitCache(source, samples, options, seed, missing) if source and is_cacheable else None
    previous = cache.load_assignments() if cache else None
    splits = assignment.assign_splits(given, samples.labels, grouping, options, previous, is_seen)
    if cache and (previous is None or not np.array_equal(previous, splits)):
        cache.save_assignments(splits)

    if missing == [TEST]:
        notes.append(
            f"The data has a validation split of {(splits == VALIDATION).sum():,} samples, which "
            f"selects the model, but no test split: {(splits == TEST).sum():,} test samples are "
            "drawn from the training split"
        )
    if previous is not None and 0 < (previous != assignment.UNASSIGNED).sum() < len(y):
        notes.append(f"{(previous == splits).sum():,} samples keep their previous splits")
    content_ids = np.unique(samples.content_hashes, return_inverse=True)[1]
    if count := len(np.unique(content_ids * len(classes) + y)) - len(np.unique(content_ids)):
        notes.append(f"{count:,} of the samples are duplicates with conflicting labels")
    if options.folds:
        notes.append(f"Fold {options.fold} of {options.folds} is the {SPLITS[missing[0]]} split")

    indices = assignment.get_split_indices(splits, y, grouping.group_ids)
    info = describe_dataset(samples, classes, indices, int((splits == assignment.EXCLUDED).sum()))
    if assignment.list_missing_splits(samples.splits) == [TEST] and VALIDATION not in missing:
        info = replace(info, is_validation_published=True)
    return SplitDataset(samples, info, y, indices, grouping.group_ids, tuple(notes))
