"""Handling of unlabelled audio, so that sounds of known classes in it are not learned as background."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mdetorch.events import BACKGROUND, IGNORE, IRREGULAR
from mdetorch.inference.audio import analyze_audio
from mdetorch.intervals import IntervalSet
from mdetorch.io.corpus import Recording
from mdetorch.monitor import Monitor
from mdetorch.monitor.label_set import LabelSet
from mdetorch.novelty.memory_bank import compute_nearest_squared_distances
from mdetorch.training.monitor.data.feature_cache import FeatureCache
from mdetorch.training.monitor.data.prepared import PreparedRecordings
from mdetorch.training.monitor.data.split import ignore_interval
from mdetorch.training.monitor.data.targets import Targets

MIN_EVENT_HOPS = 1.5  # the default minimum event duration; a shorter event is an artifact at another's boundary
# At this sensitivity, known sounds keep their class in a new room, while very different sounds get none.
PSEUDO_LABEL_SENSITIVITY = -10.0
MIN_GAP_SECONDS = 20.0
MIN_GAP_PERIODS = 10  # a gap is checked if it is longer than this many median inter-onset intervals
SAMPLED_ROW_COUNT = 1000
MIN_EVENT_FRACTION = 0.01  # a gap is ignored if more than this fraction of it resembles labelled events,
MIN_RELATIVE_EVENT_FRACTION = 0.3  # and more than this multiple of that fraction in the labelled audio


class _Gap(NamedTuple):
    recording_index: int
    onset: float
    offset: float


def pseudo_label_recordings(monitor: Monitor, recordings: Sequence[Recording], channel: int | None) -> list[Recording]:
    """Label `recordings` with the events of known classes that `monitor` detects. Anomalies become background."""
    # Any event that the user's settings suppress would be learned as background, so a copy runs with lenient ones.
    labeller = deepcopy(monitor)
    labeller.configure(
        sensitivity=min(PSEUDO_LABEL_SENSITIVITY, monitor.settings["sensitivity"]),
        min_duration=MIN_EVENT_HOPS * monitor.hop_seconds,
        thresholds={label: min(0, threshold) for label, threshold in monitor.settings["thresholds"].items()},
        min_durations=0,
    )
    labelled_recordings = []
    for recording in recordings:
        results = analyze_audio(labeller, recording.path, channel=channel, explain=False)
        events = sorted(event for result in results for event in result.events if event.label != IRREGULAR)
        labelled_recordings.append(replace(recording, events=events))
    return labelled_recordings


def ignore_unlabelled_gaps(
    recordings: Sequence[Recording], cache: FeatureCache, label_set: LabelSet
) -> PreparedRecordings:
    """Label as `ignore` each long gap between labels whose audio resembles the labelled events, with a note each."""
    result = PreparedRecordings(list(recordings), notes=[])
    gaps = _find_long_gaps(recordings)
    if not gaps or not label_set.has_background:
        return result
    recordings_without_gaps = list(recordings)
    for index, onset, offset in gaps:
        recordings_without_gaps[index] = ignore_interval(recordings_without_gaps[index], onset, offset)
    targets = Targets(cache, recordings_without_gaps, label_set)
    if not targets.has_events:
        return result

    reference_rows = targets.create_sampler(balanced_fraction=0.5).sample_rows(2 * SAMPLED_ROW_COUNT)
    in_event = targets.get_labels(reference_rows).in_known_event
    if in_event.sum() < 2:
        return result
    matcher = _EventMatcher(cache, reference_rows, in_event)
    labelled_fraction = matcher.compute_event_fraction(targets.create_sampler().sample_rows(SAMPLED_ROW_COUNT))
    threshold = max(MIN_RELATIVE_EVENT_FRACTION * labelled_fraction, MIN_EVENT_FRACTION)
    for index, onset, offset in gaps:
        times = torch.linspace(onset, offset, SAMPLED_ROW_COUNT // 4, dtype=torch.float64)
        recording_rows = cache.recording_rows[index]
        rows = recording_rows.start + (times / cache.row_seconds).long().clamp_max(len(recording_rows) - 1)
        if matcher.compute_event_fraction(rows) > threshold:
            result.recordings[index] = ignore_interval(result.recordings[index], onset, offset)
            result.notes.append(
                f"{recordings[index].name} has no labels from {onset:.0f} to {offset:.0f} s, but its audio there "
                "resembles the labelled classes, so that interval is excluded. Mark the time that you have checked "
                "with a `reviewed` label, or label the interval `background` if it has no events."
            )
    return result


def is_soundscape(cache: FeatureCache, targets: Targets) -> bool:
    """Return whether the background has more salient time than the labelled events have in total.

    A frame is salient if it exceeds the noise floor by more than the quietest quarter of the event frames do.
    """
    if not targets.label_set.has_background or not targets.has_events:
        return False
    rows = targets.create_sampler(balanced_fraction=0.5).sample_rows(SAMPLED_ROW_COUNT)
    saliences = _read_patches(cache, rows).topk(3).values.mean(1)
    labels = targets.get_labels(rows)
    event_saliences = saliences[labels.in_known_event]
    background_saliences = saliences[labels.background]
    if not len(event_saliences) or not len(background_saliences):
        return False
    salient_fraction = (background_saliences > event_saliences.quantile(0.25)).float().mean()
    background_row_count = targets.class_row_counts[targets.label_set.classes.index(BACKGROUND)]
    event_row_count = targets.class_row_counts[targets.label_set.first_event_index :].sum()
    return bool(salient_fraction * background_row_count > event_row_count)


class _EventMatcher:
    """A nearest-neighbor classifier of spectrogram patches, with `reference_rows` labelled by the mask `in_event`."""

    def __init__(self, cache: FeatureCache, reference_rows: Tensor, in_event: Tensor) -> None:
        self.cache = cache
        patches = _read_patches(cache, reference_rows)
        self.event_patches = patches[in_event]
        self.other_patches = patches[~in_event]
        neighbor_distances = torch.cdist(self.event_patches, self.event_patches).fill_diagonal_(torch.inf).amin(1)
        self.event_radius = neighbor_distances.quantile(0.9)

    def compute_event_fraction(self, rows: Tensor) -> float:
        """Return the fraction of `rows` that are clearly nearer to an event patch than to any other patch."""
        patches = _read_patches(self.cache, rows)
        event_distances = compute_nearest_squared_distances(patches, self.event_patches).sqrt()
        if len(self.other_patches):
            other_distances = compute_nearest_squared_distances(patches, self.other_patches).sqrt()
        else:
            other_distances = 1.5 * event_distances
        max_distance_ratios = torch.where(event_distances < 2 * self.event_radius, 0.9, 0.5)
        return float((event_distances < other_distances * max_distance_ratios).float().mean())


def _find_long_gaps(recordings: Sequence[Recording]) -> list[_Gap]:
    """Find unlabelled intervals that are far longer than the usual spacing of events.

    A recording without any event has no gaps: its labels are trusted to mean that it is all background.
    """
    gaps = []
    inter_onset_intervals = []
    for index, recording in enumerate(recordings):
        onsets = [event.onset for event in recording.events if event.label not in (IGNORE, BACKGROUND)]
        if onsets:
            inter_onset_intervals += torch.tensor(onsets).diff().tolist()
            unlabelled_time = IntervalSet.from_pairs(recording.events).complement(0.0, recording.duration)
            gaps += [_Gap(index, onset, offset) for onset, offset in unlabelled_time]
    median_period = float(torch.tensor(inter_onset_intervals or [0.0]).median())
    min_seconds = max(MIN_GAP_SECONDS, MIN_GAP_PERIODS * median_period)
    return [gap for gap in gaps if gap.offset - gap.onset > min_seconds]


def _read_patches(cache: FeatureCache, rows: Tensor) -> Tensor:
    """Return the log power above the floor [row, 3 * band] in three groups of four rows, centered on each of `rows`."""
    log_power = torch.stack([cache.read_rows(row - 6, 12) for row in rows.tolist()]).unflatten(1, [3, 4]).mean(2)
    return nn.functional.softplus(log_power - cache.get_floor(rows)[:, None] - 1.5).flatten(1)
