"""The rows that a text format was parsed into, and their conversion to samples."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from evocnn.data.groups import infer_groups
from evocnn.data.info import Layout, Skipped
from evocnn.data.labels import parse_labels
from evocnn.data.layouts import infer_layout
from evocnn.data.options import DataOptions
from evocnn.data.samples import Samples
from evocnn.data.sources.arrays import compute_content_hashes
from evocnn.data.sources.columns import Columns, find_id_columns, find_missing_labels
from evocnn.data.sources.values import series
from evocnn.data.splitting.assignment import check_class_counts
from evocnn.errors import InputError, format_option


def find_labeled_rows(labels: Sequence[str]) -> np.ndarray:
    missing = find_missing_labels(labels)
    return np.array([label not in missing for label in labels], bool)


@dataclass(kw_only=True)
class ValueRows:
    """Every sequence has one item per row."""

    x: np.ndarray
    """The values as float32, with NaN for the missing steps of a time series."""
    names: Sequence[str]
    """Each row's file and line, as `FILE:LINE`."""
    labels: Sequence[str]
    splits: Sequence[int]
    id_columns: Columns = field(default_factory=dict)
    """The columns that may define groups."""
    group_name: str | None = None
    """The one of `id_columns` that is known to define groups."""
    folds: np.ndarray | None = None
    columns: tuple[str, ...] = ()
    skipped: list[Skipped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def create_samples(
        self, options: DataOptions, layout: Layout | None, *, keep_unlabeled: bool = False
    ) -> Samples:
        """`layout` overrides the inferred layout. `keep_unlabeled` makes `unlabeled` a class."""
        if options.group_pattern or options.label_pattern:
            role = "group" if options.group_pattern else "label"
            raise InputError(
                f"{format_option(f'{role}_pattern')} requires file names, and these samples have "
                f"none. Specify the {role}s as a column."
            )
        is_labeled = find_labeled_rows(self.labels) | keep_unlabeled
        rows = np.flatnonzero(is_labeled).tolist()
        skipped, notes = list(self.skipped), list(self.notes)
        if count := len(is_labeled) - len(rows):
            reason = f"{count:,} rows have no label and are left out, of which this is the first"
            skipped.append(Skipped(self.names[is_labeled.argmin()], reason))
        x, names = self.x[rows] if count else self.x, [self.names[row] for row in rows]
        labels = parse_labels([self.labels[row] for row in rows])
        check_class_counts(labels, splits := np.array(self.splits)[rows], options)
        if (is_nan := np.isnan(x)).any():
            layout = layout or series.infer_padded_layout(
                x, options, series.find_padded_axis(x) or 1
            )
            if layout.is_padded and x.shape[1:] == layout.source_shape:
                x = series.fill_series(x, layout)
                notes.append(series.PADDING_NOTE)
            if (is_empty := np.isnan(x).reshape(len(x), -1).any(axis=1)).any():
                raise InputError(
                    f"{names[is_empty.argmax()]} has a series without values. Fix or delete it."
                )
        if not is_nan.any() and (x == x.clip(0, 255).round()).all():
            x = x.astype(np.uint8)
        layout = layout or infer_layout(x, options)
        hashes = compute_content_hashes({"samples": x}, layout)
        id_columns = {name: [c[row] for row in rows] for name, c in self.id_columns.items()}
        grouping = infer_groups(
            find_id_columns(id_columns, self.group_name, options), labels, splits
        )
        return Samples(
            parts=[x],
            layout=layout,
            labels=labels,
            splits=splits,
            content_hashes=hashes,
            file_hashes=hashes,
            groups=grouping.names if grouping else None,
            group_spellings=grouping.spellings if grouping else None,
            folds=None if self.folds is None else self.folds[rows],
            names=names,
            columns=self.columns,
            skipped=tuple(skipped),
            notes=(*notes, *([grouping.note] if grouping else [])),
        )
