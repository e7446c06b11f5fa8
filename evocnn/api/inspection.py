"""`inspect`: how a dataset would be read and split, without training."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec import Struct

from evocnn.api.options import add_keyword_options
from evocnn.data.class_names import get_class_names
from evocnn.data.info import Skipped, Split
from evocnn.data.options import create_data_options
from evocnn.data.samples import iterate_chunks
from evocnn.data.sources.reader import read_samples
from evocnn.data.splitting.split_dataset import SplitDataset, split_dataset
from evocnn.orchestration.inputs.sources import Data, resolve_source
from evocnn.orchestration.progress import report_progress
from evocnn.tasks.objective import describe_classes, select_objective


class Summary(Struct, frozen=True, kw_only=True):
    classes: tuple[str, ...]
    class_names: dict[str, str]
    """The names of a built-in dataset's numbered classes, by label."""
    kind: str
    """`image`, `signal` or `sound`."""
    shape: tuple[int, ...]
    """(height, width, channels), or (length, channels) for a signal."""
    dtype: str
    range: tuple[float, float]
    counts: dict[Split, int]
    class_counts: dict[Split, list[int]]
    groups: dict[Split, int] | None
    copies: int
    """The number of samples that duplicate a previous sample."""
    metric: str
    """The default metric for this class balance."""
    positive: str | None
    is_positive_known: bool
    """Whether the class names determined `positive`, and not the class sizes."""
    overlap_count: int
    """The number of samples that were left out because predefined splits overlap."""
    skipped: tuple[Skipped, ...]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Inspection:
    summary: Summary
    dataset: SplitDataset

    def __repr__(self) -> str:
        return f"<Inspection: {self.dataset.info}>"

    def samples(self) -> Iterator[tuple[str, str, str, str]]:
        """Yield the name, label, split and group of each sample."""
        for split, indices in self.dataset.indices.items():
            for index in np.sort(indices).tolist():
                name, label, group = self.dataset.get_sample_metadata(index)
                yield name, label, split, group


@add_keyword_options
def inspect(data: Data, **options: Any) -> Inspection:
    """Read and split `data` as `search` would with the same options."""
    source, data_options = resolve_source(data, options["groups"]), create_data_options(options)
    with report_progress(quiet=options["quiet"]) as progress:
        samples = read_samples(source.content, data_options, progress=progress)
    dataset = split_dataset(samples, data_options, options["split_seed"], source.path)
    info, layout, class_counts = dataset.info, samples.layout, dataset.count_classes()
    class_names = get_class_names(source.name)
    objective = select_objective(info.classes, class_counts["train"], None, None, class_names)
    positive = objective.get_positive_class(info.classes)
    class_info = describe_classes(info.classes, class_names, positive)
    chunks = (part[rows] for part in samples.parts for rows in iterate_chunks(len(part), layout))
    minima, maxima = zip(*((chunk.min(), chunk.max()) for chunk in chunks), strict=True)
    group_counts = None
    if (groups := samples.groups) is not None:
        group_counts = {
            split: len(set(groups[indices]) - {""}) for split, indices in dataset.indices.items()
        }
    summary = Summary(
        classes=info.classes,
        class_names=class_info.names,
        kind=layout.kind,
        shape=layout.input_shape,
        dtype=info.dtype,
        range=(float(min(minima)), float(max(maxima))),
        counts=info.counts,
        class_counts=class_counts,
        groups=group_counts,
        copies=len(samples.content_hashes) - len(np.unique(samples.content_hashes)),
        metric=objective.metric,
        positive=positive,
        is_positive_known=class_info.is_positive_known,
        overlap_count=info.overlap_count,
        skipped=info.skipped,
        notes=dataset.notes,
    )
    return Inspection(summary, dataset)
