"""The path from samples to events. Files, streams and batches all run `Pipeline.step`."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mdetorch.features import FeatureExtractor, LogFilterbank, StreamState
from mdetorch.features.fast_paths import is_capturing
from mdetorch.monitor.config import MonitorConfig
from mdetorch.monitor.event_decoder import DecodedEvents, EventDecoder, StreamPosition
from mdetorch.monitor.network import CustomParts
from mdetorch.monitor.scorers import SCORER_TYPES, ScoreOffsets, Scores

MAX_CHUNK_FRAMES = 8192  # per call of `step`: enough to amortise each operation's overhead, and still cache-friendly


class StepOutput(NamedTuple):
    """The scores of as many frames as the step took, from `Pipeline.lag` frames earlier, and the events that ended."""

    scores: Scores
    events: DecodedEvents


class Pipeline(nn.Module):
    """Feature extractor, scorer and event decoder.

    Attributes:
        step_frames: `step` takes a multiple of this many frames.
        lag: The frames between an input frame and its score.
        first_time: The centre of the first frame, in seconds.
        delay: The most seconds between a sound and its score, including the wait for a whole step.
    """

    def __init__(self, config: MonitorConfig, custom: CustomParts) -> None:
        super().__init__()
        self.labels = config.label_set.labels
        self.sample_rate = config.bands.sample_rate
        self.hop_seconds = config.bands.hop_seconds
        self.first_time = config.bands.window / 2 / self.sample_rate

        self.offsets = ScoreOffsets(len(config.classes))
        self.extractor = FeatureExtractor(config.create_extractor_config())
        self.scorer = SCORER_TYPES[config.kind](config, self.extractor, custom)
        self.event_decoder = EventDecoder(config.label_set, self.hop_seconds, self.first_time)

        self.step_frames = self.extractor.step_frames
        self.lag = self.extractor.lag + self.scorer.lag
        self.flush_frames = self.step_frames * math.ceil(self.lag / self.step_frames)
        self.max_chunk_frames = self.step_frames * math.ceil(MAX_CHUNK_FRAMES / self.step_frames)
        self.delay = self.first_time + (self.lag + self.step_frames + 1) * self.hop_seconds

    def step(self, samples: Tensor, state: StreamState, is_last: bool = False) -> StepOutput:
        """Process whole steps of `samples` [batch, channel, sample] and advance `state`.

        `state.sample_count` must already include the real samples among them. With `is_last`, the lag is flushed too.
        """
        first_frame = state.frame_count - self.lag
        features = self.extractor(samples, state, self.flush_frames if is_last else 0)
        scores = self.scorer(features, self.offsets, state)
        events = self.event_decoder(scores.labels, self._locate_step(first_frame, state), state)
        return StepOutput(scores, events)

    def forward(self, samples: Tensor) -> Tensor:
        """Return the scores [batch, label, frame] of whole recordings [batch, channel, sample], without events."""
        batch_size, _, sample_count = samples.shape
        frame_count = self.front_end.count_frames(sample_count)
        if batch_size == 0 or frame_count == 0:
            return samples.new_zeros(batch_size, len(self.labels), frame_count)
        sample_counts = torch.full([batch_size], sample_count, dtype=torch.int64)
        return self.score_padded(self.pad_final_samples(samples, frame_count), sample_counts)[:, :, :frame_count]

    def score_padded(self, samples: Tensor, sample_counts: Tensor) -> Tensor:
        """Return the scores of recordings of `sample_counts` samples that are padded to whole steps, from frame 0."""
        state = StreamState(sample_counts, torch.zeros_like(sample_counts), is_single_step=not is_capturing())
        features = self.extractor(samples, state, self.flush_frames)
        return self.scorer(features, self.offsets, state).labels[:, :, self.lag :]

    @property
    def front_end(self) -> LogFilterbank:
        """The filter bank, which defines the window, the hop and the bands."""
        return self.extractor.filterbank

    def count_final_samples(self, frame_count: int) -> int:
        """Return the length to which the last `frame_count` frames are padded: whole steps, and at least one frame."""
        return self.front_end.count_samples((frame_count // self.step_frames + 1) * self.step_frames)

    def pad_final_samples(self, samples: Tensor, frame_count: int) -> Tensor:
        return nn.functional.pad(samples, [0, self.count_final_samples(frame_count) - samples.shape[-1]])

    def get_finalized_time(self, state: StreamState) -> Tensor:
        """Return the time [batch] of the last frame that has been scored."""
        return self.first_time + (state.frame_count - self.lag - 1).double() * self.hop_seconds

    def get_open_events(self, state: StreamState) -> DecodedEvents:
        """Return the events of a single stream that have begun and will be reported."""
        return self.event_decoder.get_open_events(state, self.get_finalized_time(state))

    def _locate_step(self, first_frame: Tensor, state: StreamState) -> StreamPosition:
        seconds = state.sample_count.double() / self.sample_rate
        return StreamPosition(first_frame, self.extractor.count_received_frames(state), seconds)
