"""Training targets for the rows of a feature cache, stored as intervals in continuous time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from mdetorch.events import BACKGROUND, IGNORE, IRREGULAR
from mdetorch.io.corpus import Recording
from mdetorch.monitor.label_set import LabelSet
from mdetorch.training.monitor.data.feature_cache import FOLD_COUNT, ROWS_PER_FRAME, FeatureCache

FAVORED_WEIGHT = 0.6  # extra sampling weight of all favored labels together; the other weights sum to 1
MAX_ACCIDENTAL_OVERLAP = 0.05  # fraction of a class's duration that imprecise labels may share with other classes


@dataclass(frozen=True, eq=False)
class LabelMasks:
    """Boolean labels of rows, frames or intervals.

    `present` [..., label] has a column for each class of `label_set`, then one for `irregular`. `usable` [...] is false
    where the labels must not be trained on. `classes`, `event_classes` and `irregular` are writable views of `present`.
    """

    label_set: LabelSet
    present: Tensor
    usable: Tensor

    @property
    def classes(self) -> Tensor:
        """[..., class], including the background class if there is one."""
        return self.present[..., :-1]

    @property
    def event_classes(self) -> Tensor:
        """[..., event class]."""
        return self.classes[..., self.label_set.first_event_index :]

    @property
    def irregular(self) -> Tensor:
        return self.present[..., -1]

    @property
    def background(self) -> Tensor:
        """[...]: a writable view of the background column, or all false if there is no background class."""
        if self.label_set.has_background:
            return self.present[..., 0]
        return torch.zeros_like(self.usable)

    @property
    def in_known_event(self) -> Tensor:
        """[...]: whether any event class is present."""
        return self.event_classes.any(-1)

    @property
    def in_any_event(self) -> Tensor:
        """[...]: whether any event class or `irregular` is present."""
        return self.in_known_event | self.irregular

    def select(self, index: Tensor | slice | int) -> LabelMasks:
        """Index the first axis. An integer or a slice gives views."""
        return LabelMasks(self.label_set, self.present[index], self.usable[index])


class RowSampler:
    """Samples usable cache rows: an interval of `targets` by its entry in `weights`, then a row uniformly within it."""

    def __init__(self, targets: Targets, weights: Tensor) -> None:
        self.targets = targets
        self.cumulative_weights = weights.cumsum(0)

    def sample_rows(self, count: int) -> Tensor:
        interval_values, position_values = torch.rand(2, count, dtype=torch.float64)
        total_weight = self.cumulative_weights[-1]
        indices = torch.searchsorted(self.cumulative_weights, interval_values * total_weight, right=True)
        return (self.targets.boundaries[indices] + position_values * self.targets.interval_lengths[indices]).long()


class Targets:
    """The labels of `recordings`, as a partition of the rows of `cache` into intervals with constant labels.

    Attributes:
        boundaries: [interval + 1] fractional row indices.
        interval_labels: The labels of each interval. Ignored time and padding are not usable, and neither is unlabelled
            time if there is no background class.
        interval_lengths: [interval] lengths in rows, or 0 for an interval that is not usable.
        label_row_counts: [label] usable rows of each class, then of `irregular`.
        has_events: Whether any event class has usable rows.
        fold_starts: The first row of each fold: the cache's folds, subdivided where one contains all of a class.
    """

    def __init__(self, cache: FeatureCache, recordings: Sequence[Recording], label_set: LabelSet) -> None:
        self.label_set = label_set
        self.boundaries, self.interval_labels = _partition_rows(cache, recordings, label_set)
        self.interval_lengths = self.boundaries.diff() * self.interval_labels.usable
        self.label_row_counts = self.interval_lengths @ self.interval_labels.present.double()
        self.has_events = bool(self.class_row_counts[label_set.first_event_index :].any())
        extra_starts = [self._subdivide_fold(index, cache.fold_starts) for index in range(len(label_set.classes))]
        self.fold_starts = torch.cat([cache.fold_starts, *extra_starts]).unique()

    @property
    def class_row_counts(self) -> Tensor:
        """[class]: the usable rows of each class."""
        return self.label_row_counts[: len(self.label_set.classes)]

    @property
    def usable_row_count(self) -> float:
        return float(self.interval_lengths.sum())

    @property
    def normal_row_count(self) -> float:
        """The usable rows that are not labelled `irregular`."""
        return float(self.interval_lengths[~self.interval_labels.irregular].sum())

    def get_labels(self, rows: Tensor) -> LabelMasks:
        """Return the labels at `rows` [...], which may be fractional and wrap around as the cache's rows do."""
        return self.interval_labels.select(self.get_interval_indices(rows))

    def get_interval_indices(self, rows: Tensor) -> Tensor:
        return torch.bucketize(rows.double() % self.boundaries[-1], self.boundaries, right=True) - 1

    def get_fold_indices(self, rows: Tensor) -> Tensor:
        return torch.bucketize(rows, self.fold_starts, right=True) - 1

    def get_intervals(self, label_index: int) -> Tensor:
        """Return the start and stop rows [interval, 2] of the usable intervals of one label."""
        intervals = torch.stack([self.boundaries[:-1], self.boundaries[1:]], 1)
        return intervals[self.interval_labels.present[:, label_index] & self.interval_labels.usable]

    def create_sampler(self, balanced_fraction: float = 0, favored_indices: Sequence[int] = ()) -> RowSampler:
        """Create a sampler that divides `balanced_fraction` of its rows equally among the labels, and the rest by time.

        The labels in `favored_indices` share a further `FAVORED_WEIGHT`.
        """
        row_counts = self.label_row_counts
        label_weights = balanced_fraction / (row_counts > 0).sum() * torch.ones_like(row_counts)
        label_weights[list(favored_indices)] += FAVORED_WEIGHT / max(1, len(favored_indices))
        balanced_row_weights = self.interval_labels.present.double() @ (label_weights / row_counts.clamp_min(1e-9))
        uniform_row_weight = (1 - balanced_fraction) / self.interval_lengths.sum()
        return RowSampler(self, self.interval_lengths * (uniform_row_weight + balanced_row_weights))

    def sample_label_row(self, label_index: int) -> Tensor:
        """Sample one usable row of a label, as a scalar tensor."""
        sampler = RowSampler(self, self.interval_lengths * self.interval_labels.present[:, label_index])
        return sampler.sample_rows(1)[0]

    def find_overlapping_classes(self) -> Tensor:
        """Return a mask [class] of the classes that overlap others by more than `MAX_ACCIDENTAL_OVERLAP`."""
        classes = self.interval_labels.classes
        overlap_row_counts = (self.interval_lengths * (classes.sum(1) > 1)) @ classes.double()
        return overlap_row_counts > MAX_ACCIDENTAL_OVERLAP * self.class_row_counts

    def compute_median_event_frames(self) -> float | None:
        """Return the median length in frames of the usable event intervals, or None if there are none."""
        lengths = self.interval_lengths[self.interval_labels.in_known_event & self.interval_labels.usable]
        return float(lengths.median()) / ROWS_PER_FRAME if len(lengths) else None

    def _subdivide_fold(self, class_index: int, fold_starts: Tensor) -> Tensor:
        """Return further fold starts that spread a class over several folds. Empty unless one fold holds all of it."""
        starts, stops = self.get_intervals(class_index).long().T
        occupied_folds = torch.bucketize(torch.cat([starts, stops - 1]), fold_starts, right=True).unique()
        if len(occupied_folds) != 1:
            return fold_starts[:0]
        if len(starts) == 1:
            starts = torch.linspace(starts[0], stops[0], FOLD_COUNT).long()
        return starts[torch.arange(1, FOLD_COUNT) * len(starts) // FOLD_COUNT]


class _Annotation(NamedTuple):
    """A label from `start` to `stop`, in fractional cache rows."""

    start: float
    stop: float
    label: str


def _list_annotations(cache: FeatureCache, recordings: Sequence[Recording]) -> list[_Annotation]:
    """Convert all events but `background` to cache rows, and ignore the padding after each recording."""
    annotations = []
    for rows, recording in zip(cache.recording_rows, recordings, strict=True):
        padding = -rows.stop % cache.rows_per_block
        annotations.append(_Annotation(rows.stop, rows.stop + padding, IGNORE))
        for event in recording.events:
            if event.label == BACKGROUND:
                continue
            start = _convert_time_to_row(cache, rows, event.onset)
            stop = rows.stop if event.offset >= recording.duration else _convert_time_to_row(cache, rows, event.offset)
            annotations.append(_Annotation(start, stop, event.label))
    return annotations


def _convert_time_to_row(cache: FeatureCache, recording_rows: range, time: float) -> float:
    row = (time - cache.first_time) / cache.row_seconds
    return recording_rows.start + min(max(row, 0), len(recording_rows))


def _partition_rows(
    cache: FeatureCache, recordings: Sequence[Recording], label_set: LabelSet
) -> tuple[Tensor, LabelMasks]:
    """Return the boundaries [interval + 1] at which any label changes, and the labels between them."""
    annotations = _list_annotations(cache, recordings)
    column_by_label = {label: column for column, label in enumerate([*label_set.classes, IRREGULAR, IGNORE])}
    columns = torch.tensor([column_by_label[annotation.label] for annotation in annotations])
    limits = [(annotation.start, annotation.stop) for annotation in annotations]
    all_limits = torch.tensor([*limits, (0, cache.row_count)], dtype=torch.float64)
    boundaries, boundary_indices = all_limits.unique(return_inverse=True)
    start_indices, stop_indices = boundary_indices[: len(annotations)].T

    count_changes = torch.zeros(len(boundaries), len(column_by_label), dtype=torch.int16)
    count_changes.index_put_((start_indices, columns), count_changes.new_tensor(1), accumulate=True)
    count_changes.index_put_((stop_indices, columns), count_changes.new_tensor(-1), accumulate=True)
    active = count_changes.cumsum(0, dtype=torch.int16)[:-1] > 0

    ignore_column = column_by_label[IGNORE]
    labels = LabelMasks(label_set, present=active[:, :ignore_column], usable=~active[:, ignore_column])
    if label_set.has_background:
        labels.background.copy_(~active.any(1))
    else:
        labels.usable.logical_and_(labels.present.any(1))
    return boundaries, labels
