"""Gap bridging and minimum durations in the event decoder, checked against a direct enumeration."""

from itertools import groupby, pairwise

import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from mdetorch.features import StreamState
from mdetorch.monitor.event_decoder import EventDecoder, StreamPosition
from mdetorch.monitor.label_set import LabelSet

HOP_SECONDS = 0.01
FIRST_TIME = 0.016
LAG_FRAMES = 3
DURATIONS = st.sampled_from([0, 0.00567, 0.01234, 0.03456, 0.5])


def enumerate_events(scores, end_time, max_gap, label_min_duration, global_min_duration):
    """Yield the onset, offset and mean score of one label's events, from its runs of positive `scores`."""

    def get_crossing_time(frame):
        return FIRST_TIME + HOP_SECONDS * (frame - 1 + scores[frame - 1] / (scores[frame - 1] - scores[frame]))

    events = []
    for is_active, run in groupby(range(len(scores)), lambda frame: scores[frame] > 0):
        if not is_active:
            continue
        frames = list(run)
        onset = 0.0 if frames[0] == 0 else get_crossing_time(frames[0])
        offset = end_time if frames[-1] == len(scores) - 1 else get_crossing_time(frames[-1] + 1)
        if events:
            previous_onset, previous_offset, previous_frames = events[-1]
            if onset - previous_offset < max_gap:
                events[-1] = (previous_onset, offset, previous_frames + frames)
                continue
        events.append((onset, offset, frames))
    for onset, offset, frames in events:
        is_truncated = onset == 0 or offset == end_time
        if offset - onset > global_min_duration and (offset - onset > label_min_duration or is_truncated):
            yield [onset, offset, np.mean([scores[frame] for frame in frames])]


def to_rows(*columns):
    return list(zip(*(column.tolist() for column in columns), strict=True))


@settings(derandomize=True, deadline=None, max_examples=200)
@given(
    frames=st.lists(st.tuples(*[st.integers(-3, 3)] * 4), max_size=20),
    split_frames=st.lists(st.integers(0, 24), max_size=8),
    max_gaps=st.tuples(DURATIONS, DURATIONS),
    min_durations=st.tuples(DURATIONS, DURATIONS),
    min_duration=st.sampled_from([0, 0.01234]),
)
def test_batched_streaming_decoder_matches_enumeration(frames, split_frames, max_gaps, min_durations, min_duration):
    decoder = EventDecoder(LabelSet(["beep"]), HOP_SECONDS, FIRST_TIME)
    decoder.max_gaps = torch.tensor(max_gaps).float()
    decoder.min_durations = torch.tensor(min_durations).float()
    decoder.min_duration.fill_(min_duration)
    end_time = HOP_SECONDS * len(frames) + 0.025
    scores = torch.tensor(frames).float().reshape(-1, 4).T.reshape(2, 2, len(frames))  # [stream, label, frame]
    padded_scores = torch.nn.functional.pad(scores, [LAG_FRAMES, 4], value=9.0)
    padded_count = padded_scores.shape[2]

    state = StreamState.create([0, 0])
    decoded = []
    announced = set()
    for start, stop in pairwise(sorted(min(frame, padded_count) for frame in [0, *split_frames, padded_count])):
        position = StreamPosition(
            first_frame=torch.full([2], start - LAG_FRAMES),
            frame_count=torch.full([2], len(frames)),
            seconds=torch.full([2], end_time, dtype=torch.float64),
        )
        events = decoder(padded_scores[..., start:stop], position, state)
        decoded += to_rows(events.stream_index, events.label_index, events.onset, events.offset, events.score)
        open_events = decoder.get_open_events(state, FIRST_TIME + HOP_SECONDS * (stop - LAG_FRAMES - 1))
        announced.update(to_rows(open_events.stream_index, open_events.label_index, open_events.onset))

    expected = [
        [stream_index, label_index, *event]
        for stream_index in range(2)
        for label_index in range(2)
        for event in enumerate_events(
            scores[stream_index, label_index].tolist(),
            end_time,
            max_gaps[label_index],
            min_durations[label_index],
            min_duration,
        )
    ]
    np.testing.assert_allclose(np.ravel(sorted(decoded)), np.ravel(expected), atol=1e-12)
    assert announced <= {(stream_index, label_index, onset) for stream_index, label_index, onset, _, _ in decoded}


def test_event_is_emitted_as_soon_as_max_gap_has_elapsed():
    decoder = EventDecoder(LabelSet([]), hop_seconds=1.0, first_time=0.0)
    decoder.max_gaps.fill_(3.2)
    state = StreamState.create()
    emitted = []
    for frame, score in enumerate([-1.0, 1, -1, -1, 1, -1, -1, -1, -1, -1]):
        position = StreamPosition(torch.tensor([frame]), torch.tensor([99]), torch.tensor([99.0]).double())
        events = decoder(torch.tensor([[[score]]]), position, state)
        emitted += [(frame, onset, offset) for onset, offset in to_rows(events.onset, events.offset)]
    assert emitted == [(8, 0.5, 4.5)]
