"""Incremental conversion of frame scores to timed events, for a batch of streams."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from mdetorch.features.stream_state import StatefulModule, StreamState
from mdetorch.monitor.label_set import LabelSet


class StreamPosition(NamedTuple):
    """Where a step's scores lie in each stream. Every field is [batch].

    Attributes:
        first_frame: The index of the first score's frame, which is negative until the lag has passed.
        frame_count: The number of frames in the audio received so far.
        seconds: The duration of that audio.
    """

    first_frame: Tensor
    frame_count: Tensor
    seconds: Tensor


class DecodedEvents(NamedTuple):
    """Events as float64 columns [n]. Times are in seconds, and `stream_index` is the position in the batch."""

    onset: Tensor
    offset: Tensor
    label_index: Tensor
    score: Tensor
    stream_index: Tensor

    def to_rows(self) -> Tensor:
        """Return [n, 4]: onset, offset, label index and score, as exported models give them."""
        return torch.stack([self.onset, self.offset, self.label_index, self.score], 1)


class Candidates(NamedTuple):
    """Events before filtering, as float64 columns. `offset` is infinite while the score is still positive."""

    onset: Tensor
    offset: Tensor
    score_sum: Tensor
    frame_count: Tensor


class DecoderState(NamedTuple):
    """For each track (a label of a stream): its last score, and any event that may continue, or else zeros."""

    last_score: Tensor
    open_event: Candidates


class _Edges(NamedTuple):
    """Zero crossings by track and time, with the sum and the number of the track's positive scores up to each."""

    track: Tensor
    previous_score: Tensor
    time: Tensor
    score_sum: Tensor
    frame_count: Tensor


class EventDecoder(StatefulModule):
    """An event is a run of positive scores, or several runs separated by less than its label's `max_gaps`.

    Its onset and offset are interpolated zero crossings, and its score is the mean over its runs. It must be longer
    than `min_duration` and, unless an end of the recording truncates it, than its label's `min_durations`. All three
    settings are in seconds. Background events are dropped.
    """

    min_duration: Tensor
    min_durations: Tensor
    max_gaps: Tensor

    def __init__(self, label_set: LabelSet, hop_seconds: float, first_time: float) -> None:
        super().__init__()
        self.label_count = len(label_set.labels)
        self.first_event_index = label_set.first_event_index
        self.hop_seconds = hop_seconds
        self.first_time = first_time
        self.register_buffer("min_duration", torch.zeros(()))
        self.register_buffer("min_durations", torch.zeros(self.label_count))
        self.register_buffer("max_gaps", torch.zeros(self.label_count))

    def forward(self, scores: Tensor, position: StreamPosition, state: StreamState) -> DecodedEvents:
        """Return the events that have ended, given the next `scores` [batch, label, frame], and update `state`."""
        previous = self.get_state(state)
        frame_count = scores.shape[2]
        frame_indices = (position.first_frame[:, None] + torch.arange(frame_count))[:, None]
        is_in_range = (frame_indices >= 0) & (frame_indices < position.frame_count[:, None, None])
        scores = torch.where(is_in_range, scores.cpu(), -1.0).flatten(0, 1).double()
        max_gaps = self.max_gaps.cpu().repeat(position.first_frame.shape[0])

        edges = _bridge_gaps(self._find_edges(scores, position, previous), max_gaps)
        following = _get_following_edges(edges)
        is_onset = edges.previous_score <= 0
        tracks = edges.track.long()
        candidates = Candidates(
            onset=edges.time,
            offset=following.time,
            score_sum=following.score_sum - edges.score_sum,
            frame_count=following.frame_count - edges.frame_count,
        )

        streams = tracks // self.label_count
        last_frame = position.first_frame + (frame_count - 1)
        last_time = last_frame.double() * self.hop_seconds + self.first_time
        finalized_time = torch.where(last_frame < position.frame_count, last_time, math.inf)
        may_continue = finalized_time[streams] - candidates.offset < max_gaps[tracks]
        open_events = torch.where((is_onset & may_continue)[:, None], torch.stack(list(candidates), 1), 0.0)
        open_by_track = scores.new_zeros(scores.shape[0], len(candidates))
        open_by_track = open_by_track.scatter_add(0, tracks[:, None].expand(-1, len(candidates)), open_events)
        last_score = torch.cat([previous.last_score[:, None], scores], 1)[:, -1:]
        state.buffers[self.buffer_key] = torch.cat([last_score, open_by_track], 1).unflatten(0, [-1, self.label_count])
        return self._select_events(candidates, tracks, is_onset & ~may_continue, position.seconds[streams])

    def get_state(self, state: StreamState) -> DecoderState:
        """Return this decoder's part of `state`, with one entry per track."""
        if self.buffer_key in state.buffers:
            table = state.buffers[self.buffer_key].flatten(0, 1)
        else:
            track_count = state.frame_count.shape[0] * self.label_count
            table = torch.zeros(track_count, 1 + len(Candidates._fields), dtype=torch.float64)
        last_score, *open_event = table.unbind(1)
        return DecoderState(last_score, Candidates(*open_event))

    def get_open_events(self, state: StreamState, finalized_time: float | Tensor) -> DecodedEvents:
        """Return the events that have begun and will be reported, truncated at `finalized_time`."""
        events = self.get_state(state).open_event
        events = events._replace(
            onset=events.onset.clamp_max(finalized_time), offset=events.offset.clamp_max(finalized_time)
        )
        tracks = torch.arange(events.onset.shape[0])
        return self._select_events(events, tracks, events.frame_count > 0, torch.full_like(events.onset, math.inf))

    def decode_recording(self, scores: Tensor, seconds: float) -> DecodedEvents:
        """Return the events in the `scores` [label, frame] of a whole recording that lasts `seconds`."""
        duration = torch.tensor([seconds], dtype=torch.float64)
        position = StreamPosition(torch.tensor([0]), torch.tensor([scores.shape[1]]), duration)
        return self(pad(scores[None], [0, 1]), position, StreamState.create())

    def get_max_latency(self) -> float:
        """Return the most seconds, beyond the scores' delay, that it takes to confirm an event or its end."""
        return float(self.max_gaps.max() + self.min_durations.max().maximum(self.min_duration))

    def _find_edges(self, scores: Tensor, position: StreamPosition, previous: DecoderState) -> _Edges:
        """Find the zero crossings of `scores` [track, frame], after those of each track's open event.

        The table has the columns: 0, a run that stands for the open event, 0, the last score, the new scores, and 0. So
        every run has two edges. The ends of a recording count as crossings.
        """
        open_event = previous.open_event
        prefix = pad(open_event.frame_count[:, None], [1, 1])
        table = torch.cat([prefix, previous.last_score[:, None], pad(scores, [0, 1])], 1)
        first_column = 4  # of the new scores
        is_active = table > 0
        tracks, columns = (is_active[:, 1:] != is_active[:, :-1]).nonzero().unbind(1)
        before = table[tracks, columns]
        after = table[tracks, columns + 1]
        streams = tracks // self.label_count

        next_frame = position.first_frame[streams] + (columns + 1 - first_column)
        time = (next_frame - 1 + before / (before - after)) * self.hop_seconds + self.first_time
        is_recording_end = next_frame == position.frame_count[streams]
        time = torch.where(is_recording_end, position.seconds[streams], time * (next_frame > 0))
        time = torch.where(columns + 1 >= first_column + scores.shape[1], math.inf, time)
        time = torch.where(columns == 0, open_event.onset[tracks], time)
        time = torch.where(columns == 1, open_event.offset[tracks], time)

        open_totals = pad(torch.stack([open_event.score_sum, open_event.frame_count])[:, :, None], [1, 2])
        increments = torch.stack([scores.relu(), (scores > 0).double()])
        score_sum, frame_count = torch.cat([open_totals, increments], 2).cumsum(2)[:, tracks, columns].unbind(0)
        return _Edges(tracks.double(), before, time, score_sum, frame_count)

    def _select_events(self, candidates: Candidates, tracks: Tensor, mask: Tensor, end_time: Tensor) -> DecodedEvents:
        """Return the `candidates` in `mask` that are long enough and are not background."""
        onset, offset, score_sum, frame_count = candidates
        streams = tracks // self.label_count
        labels = tracks - streams * self.label_count
        duration = offset - onset
        is_long_enough = (duration > self.min_durations.cpu()[labels]) | (onset == 0) | (offset == end_time)
        mask = mask & is_long_enough & (duration > self.min_duration.cpu()) & (labels >= self.first_event_index)
        rows = torch.stack([onset, offset, labels.double(), score_sum / frame_count, streams.double()], 1)
        return DecodedEvents(*rows[mask].unbind(1))


def _get_following_edges(edges: _Edges) -> _Edges:
    """Return the successor of each edge. That of the last is on no track."""
    return _Edges(*pad(torch.stack(list(edges)), [0, 1], value=-1.0)[:, 1:].unbind(0))


def _bridge_gaps(edges: _Edges, max_gaps: Tensor) -> _Edges:
    """Remove both edges of each gap that is shorter than its track's `max_gaps`."""
    following = _get_following_edges(edges)
    starts_gap = (edges.previous_score > 0) & (following.track == edges.track)
    starts_short_gap = starts_gap & (following.time - edges.time < max_gaps[edges.track.long()])
    is_removed = starts_short_gap | pad(starts_short_gap, [1, 0])[:-1]
    return _Edges(*torch.stack(list(edges))[:, ~is_removed].unbind(0))
