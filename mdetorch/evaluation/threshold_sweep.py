"""Counts the events that each class would have at other thresholds, in one pass over the audio."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from mdetorch.evaluation.matching import count_overlap_matches
from mdetorch.evaluation.tracks import EVENT_DTYPE, TICKS_PER_SECOND, EventTracks
from mdetorch.features import StreamState
from mdetorch.inference.audio import analyze_audio
from mdetorch.io.corpus import Recording
from mdetorch.monitor.event_decoder import DecodedEvents, StreamPosition

if TYPE_CHECKING:
    from mdetorch.monitor import Monitor

MAX_SCORES_PER_STEP = 1 << 17  # thresholds x labels x frames in one call of the decoder


def count_events_by_threshold(monitor: Monitor, recordings: Sequence[Recording], channel: int | None) -> Tensor:
    """Return the matched, detected and reference event counts [class, threshold, 3] for `monitor.operating_curves`.

    Events are selected and matched as for the metric `event_f1`.
    """
    curves = monitor.operating_curves
    label_set = monitor.label_set
    if not label_set.event_classes:
        return torch.zeros_like(curves.counts)
    matched_counts = np.zeros((len(label_set.classes), len(curves.thresholds)), int)
    detected_counts = np.zeros_like(matched_counts)
    reference_counts = np.zeros_like(matched_counts)
    for recording in recordings:
        tracks = EventTracks([recording], [[]], label_set.classes)
        if not tracks.evaluated:
            continue
        start_time = tracks.evaluated.starts[0] / TICKS_PER_SECOND
        steps = _decode_at_each_threshold(monitor, recording, channel, start_time)
        decoded = DecodedEvents(*map(torch.cat, zip(*steps, strict=True)))
        for class_index, label in enumerate(label_set.event_classes, label_set.first_event_index):
            reference = tracks.reference[label].events
            reference_counts[class_index] += len(reference)
            for threshold_index, events in _group_by_threshold(decoded, class_index).items():
                detected = tracks.select_evaluated_events(tracks.assign_ticks(events))
                matched_counts[class_index, threshold_index] += count_overlap_matches(reference, detected)
                detected_counts[class_index, threshold_index] += len(detected)
    return torch.from_numpy(np.stack([matched_counts, detected_counts, reference_counts], -1)).to(curves.counts)


def _decode_at_each_threshold(
    monitor: Monitor, recording: Recording, channel: int | None, start_time: float
) -> Iterator[DecodedEvents]:
    """Decode the recording's scores from about `start_time` seconds, as a batch with one stream for each threshold."""
    decoder = monitor.pipeline.event_decoder
    offsets = monitor.pipeline.offsets
    thresholds = monitor.operating_curves.thresholds.cpu()
    threshold_count = len(thresholds)
    current_thresholds = torch.cat([offsets.classes, offsets.irregular.reshape(1)]).cpu()
    score_shifts = (current_thresholds - thresholds[:, None])[:, :, None]  # [threshold, label, 1]
    state = StreamState.create([0] * threshold_count)

    def decode_scores(scores: Tensor, first_frame: int, frame_count: int) -> DecodedEvents:
        position = StreamPosition(
            first_frame=torch.full([threshold_count], first_frame),
            frame_count=torch.full([threshold_count], frame_count),
            seconds=torch.full([threshold_count], float(recording.duration), dtype=torch.float64),
        )
        return decoder(scores + score_shifts, position, state)

    frames_per_step = max(1, MAX_SCORES_PER_STEP // score_shifts.numel())
    frame_count = 0
    for result in analyze_audio(monitor, recording.path, channel=channel, explain=False):
        for scores in result.scores.split(frames_per_step, 1):
            first_frame = frame_count
            frame_count += scores.shape[1]
            if frame_count > first_frame and frame_count * monitor.hop_seconds > start_time - 1:
                yield decode_scores(scores, first_frame, frame_count)
    # One frame past the end closes the open events.
    yield decode_scores(torch.zeros(len(current_thresholds), 1), frame_count, frame_count)


def _group_by_threshold(decoded: DecodedEvents, class_index: int) -> dict[int, np.ndarray]:
    """Return one class's events as `EVENT_DTYPE` arrays, by the index of each threshold that has any."""
    is_in_class = decoded.label_index == class_index
    threshold_indices = decoded.stream_index[is_in_class].long().numpy()
    events = np.zeros(len(threshold_indices), EVENT_DTYPE)
    events["onset"] = decoded.onset[is_in_class].numpy()
    events["offset"] = decoded.offset[is_in_class].numpy()
    return {index: events[threshold_indices == index] for index in np.unique(threshold_indices).tolist()}
