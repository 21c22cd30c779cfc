"""Detection on audio that arrives in chunks: buffering, resampling, and batching of several streams."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import batched
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mdetorch.errors import UserError
from mdetorch.events import IRREGULAR, Band, Event
from mdetorch.explanation.explainer import Explainer
from mdetorch.explanation.reference import NormalReference
from mdetorch.features import StreamState
from mdetorch.features.fast_paths import raise_mmap_threshold
from mdetorch.io.audio import Resampler, to_channels
from mdetorch.monitor.event_decoder import DecodedEvents
from mdetorch.monitor.pipeline import Pipeline, StepOutput
from mdetorch.monitor.traced_step import TracedStep, can_trace

STEPS_BEFORE_TRACING = 4  # tracing takes as long as about 40 steps
MAX_BATCH_FRAMES = 1024  # over all streams of a batch; more would not fit in the CPU cache
MAX_PADDING_FRAMES = 512  # in a batch of whole recordings; so many cost about as much as another batch


class InferenceResult(NamedTuple):
    """The `scores` [label, frame] and `novelty` [frame] of newly finalised frames, and the `events` that have ended."""

    scores: Tensor
    novelty: Tensor
    events: list[Event]


class Stream:
    """Takes audio in chunks of any size, and returns each event once it has ended. Its memory use is constant.

    Create one with `Monitor.stream`. Without a `reference`, irregular events get no reason and keep their label's band.
    """

    def __init__(
        self, pipeline: Pipeline, reference: NormalReference | None, sample_rate: float, label_bands: Mapping[str, Band]
    ) -> None:
        self.pipeline = pipeline
        self.reference = reference
        self.sample_rate = sample_rate
        self.label_bands = label_bands
        self.resampler = Resampler(sample_rate, pipeline.sample_rate)
        self.traced_step: TracedStep | None = None
        self._single_step_count = 0
        self._reset()
        raise_mmap_threshold()

    def _reset(self) -> None:
        vars(self).pop("state", None)
        self.channels: int | None = None
        self.input_sample_count = 0  # at `sample_rate`
        self.buffered_samples = 0  # at the model's rate: `_remainder` and `_chunks` together
        self._chunks: list[np.ndarray] = []
        self._remainder: Tensor | None = None  # the samples that the next step starts with
        self._open_events: list[Event] | None = []
        self._explainer = None if self.reference is None else Explainer(self.reference)

    @cached_property
    def state(self) -> StreamState:
        """Created on first use, since a recording in a batch of `process_recordings` needs none."""
        return StreamState.create()

    @property
    def delay(self) -> float:
        """The most seconds of further audio that it takes to finalise a frame."""
        return self.pipeline.delay + self.resampler.delay

    @property
    def open_events(self) -> list[Event]:
        """The events that have begun and will be reported, each with its offset and score so far."""
        if self._open_events is None:
            self._open_events = self._build_events(self.pipeline.get_open_events(self.state).to_rows())
        return list(self._open_events)

    @property
    def pending_steps(self) -> int:
        """The number of whole steps in the buffer."""
        return self.pipeline.front_end.count_frames(self.buffered_samples) // self.pipeline.step_frames

    def push(self, chunk: Any) -> list[Event]:
        """Process `chunk`, of [samples] or [channels, samples], and return the events that have ended."""
        return self.process_chunk(chunk).events

    def flush(self) -> list[Event]:
        """End the input and return the remaining events. A further `push` starts a new recording."""
        return self.process_chunk(np.zeros(0), is_last=True).events

    def advance(self, chunk: Any) -> tuple[Tensor, list[Event]]:
        """Like `push`, and also return the scores [label, frame] of the frames that were finalised."""
        result = self.process_chunk(chunk)
        return result.scores, result.events

    def finish(self) -> tuple[Tensor, list[Event]]:
        """Like `flush`, and also return the scores [label, frame] of the last frames."""
        result = self.process_chunk(np.zeros(0), is_last=True)
        return result.scores, result.events

    def process_chunk(self, chunk: Any, is_last: bool = False) -> InferenceResult:
        """Process `chunk` and, if `is_last`, end the input."""
        self.buffer_chunk(chunk, is_last)
        if is_last or self.buffered_samples >= self._step_samples:
            return self._run_steps(is_last)
        return self._create_empty_result()

    def buffer_chunk(self, chunk: Any, is_last: bool = False) -> None:
        """Validate and resample `chunk`, without running the model."""
        samples = to_channels(chunk, channel_count=self.channels)
        parts = []
        if samples.size:
            if self.channels not in (None, len(samples)):
                raise UserError(f"This chunk has {len(samples)} channels, but the stream began with {self.channels}.")
            self.channels = len(samples)
            self.input_sample_count += samples.shape[1]
            parts.append(self.resampler.push(samples))
        if is_last:
            parts.append(self.resampler.flush())
        for part in parts:
            if part.size:
                self._chunks.append(part if is_last else part.copy())  # the caller may reuse its array
                self.buffered_samples += part.shape[1]

    @cached_property
    def _step_samples(self) -> int:
        return self.pipeline.front_end.count_samples(self.pipeline.step_frames)

    @cached_property
    def _empty_scores(self) -> tuple[Tensor, Tensor]:
        return torch.zeros(len(self.pipeline.labels), 0), torch.zeros(0)

    def _create_empty_result(self) -> InferenceResult:
        return InferenceResult(*self._empty_scores, events=[])

    def _drain_buffer(self) -> Tensor:
        """Return the samples [channel, sample] that were buffered since the last call."""
        if len(self._chunks) == 1:
            samples = self._chunks[0]
        else:
            samples = np.concatenate([np.zeros((self.channels or 1, 0), np.float32), *self._chunks], 1)
        self._chunks = []
        if self._explainer is not None:
            self._explainer.append_samples(samples)
        return torch.from_numpy(samples)

    def _take_steps(self, new_samples: Tensor, is_last: bool = False) -> Tensor:
        """Return the whole steps [1, channel, sample] that `new_samples` complete, and store the remainder."""
        front_end = self.pipeline.front_end
        samples = new_samples.to(self.pipeline.offsets.classes)
        if self._remainder is not None:
            samples = torch.cat([self._remainder, samples], 1)
        self.state.sample_count = self.state.sample_count + new_samples.shape[1]
        frame_count = front_end.count_frames(samples.shape[1])
        if is_last:
            return self.pipeline.pad_final_samples(samples, frame_count)[None]
        frame_count -= frame_count % self.pipeline.step_frames
        self._remainder = samples[:, frame_count * front_end.hop :].clone()
        self.buffered_samples -= frame_count * front_end.hop
        return samples[None, :, : front_end.count_samples(frame_count) if frame_count else 0]

    @torch.inference_mode()
    def _run_steps(self, is_last: bool) -> InferenceResult:
        is_single_step = self.pending_steps == 1 and not is_last
        if is_single_step and self.traced_step is not None and self.state.buffers:
            output = self.traced_step(self._take_steps(self._drain_buffer()), self.state)
            return self._build_result([self._trim_padding(output)], is_last)
        self._single_step_count += is_single_step
        if is_single_step and self._single_step_count == STEPS_BEFORE_TRACING and can_trace(self.pipeline):
            self.traced_step = TracedStep(self.pipeline, self.state)

        outputs = []
        chunks = self._drain_buffer().split(self.pipeline.max_chunk_frames * self.pipeline.front_end.hop, 1)
        for index, chunk in enumerate(chunks):
            is_last_chunk = is_last and index == len(chunks) - 1
            samples = self._take_steps(chunk, is_last_chunk)
            if samples.shape[2] > 0:
                self.state.is_single_step = is_last_chunk and not self.state.buffers
                outputs.append(self._trim_padding(self.pipeline.step(samples, self.state, is_last_chunk)))
        return self._build_result(outputs, is_last)

    def _trim_padding(self, output: StepOutput, batch_index: int = 0) -> _TrimmedOutput:
        """Select this stream's part of the latest `output`, without frames before or after its audio."""
        scores, events = output
        first_frame = int(self.state.frame_count) - self.pipeline.lag - scores.novelty.shape[1]
        frame_count = self.pipeline.front_end.count_frames(int(self.state.sample_count))
        frames = slice(max(0, -first_frame), max(0, frame_count - first_frame))
        rows = events.to_rows()
        if len(rows) and len(scores.novelty) > 1:
            rows = rows[events.stream_index == batch_index]
        return _TrimmedOutput(scores.labels[batch_index, :, frames], scores.novelty[batch_index, frames], rows)

    def _build_result(self, outputs: list[_TrimmedOutput], is_last: bool) -> InferenceResult:
        with torch.inference_mode(False):  # the caller gets ordinary tensors
            result = InferenceResult(
                scores=torch.cat([output.scores for output in outputs], 1).cpu(),
                novelty=torch.cat([output.novelty for output in outputs]).cpu(),
                events=self._build_events(torch.cat([output.event_rows for output in outputs]), self._get_duration()),
            )
        if is_last:
            self._reset()
            return result
        self._open_events = None
        if self._explainer is not None:
            open_event = self.pipeline.event_decoder.get_state(self.state).open_event
            onset, offset, _, frame_count = torch.stack(open_event)[:, self.pipeline.labels.index(IRREGULAR)].tolist()
            finalized_time = float(self.pipeline.get_finalized_time(self.state))
            self._explainer.advance(finalized_time, onset if frame_count else None, offset)
        return result

    def _get_duration(self) -> float:
        return self.input_sample_count / self.sample_rate

    def _build_events(self, rows: Tensor, end_time: float = math.inf) -> list[Event]:
        """Convert the result of `DecodedEvents.to_rows` to sorted events, with their bands and reasons."""
        labels = self.pipeline.labels
        events = sorted(
            Event(onset, min(offset, end_time), labels[int(label_index)], score)
            for onset, offset, label_index, score in rows.tolist()
        )
        events = [event.with_band(self.label_bands[event.label]) for event in events]
        if self._explainer is None:
            return events
        return [self._explainer.explain_event(event) if event.label == IRREGULAR else event for event in events]


class _TrimmedOutput(NamedTuple):
    scores: Tensor
    novelty: Tensor
    event_rows: Tensor


def hear_together(streams: Sequence[Stream], chunks: Sequence[Any]) -> list[InferenceResult]:
    """Call `process_chunk` for each stream and its chunk. Streams of one monitor that are ready run as a batch."""
    for stream, chunk in zip(streams, chunks, strict=True):
        stream.buffer_chunk(chunk)
    groups = defaultdict(list)
    for stream in streams:
        if step_count := stream.pending_steps:
            groups[stream.pipeline, step_count, stream.channels, bool(stream.state.buffers)].append(stream)
    results = {stream: stream._create_empty_result() for stream in streams}
    for (pipeline, step_count, *_), group in groups.items():
        for batch in batched(group, max(1, MAX_BATCH_FRAMES // (step_count * pipeline.step_frames)), strict=False):
            batch_results = _step_batch(pipeline, batch) if len(batch) > 1 else [batch[0]._run_steps(is_last=False)]
            results.update(zip(batch, batch_results, strict=True))
    return [results[stream] for stream in streams]


@torch.inference_mode()
def _step_batch(pipeline: Pipeline, streams: Sequence[Stream]) -> list[InferenceResult]:
    samples = torch.cat([stream._take_steps(stream._drain_buffer()) for stream in streams])
    state = StreamState.concatenate([stream.state for stream in streams])
    output = pipeline.step(samples, state)
    results = []
    for index, (stream, stream_state) in enumerate(zip(streams, state.split(), strict=True)):
        stream.state = stream_state
        results.append(stream._build_result([stream._trim_padding(output, index)], is_last=False))
    return results


def process_recordings(streams: Sequence[Stream]) -> dict[Stream, InferenceResult]:
    """Process new streams of one monitor that have each buffered a whole recording, in batches of similar length."""
    batches: list[list[Stream]] = []
    padding_frames = 0
    for stream in sorted(streams, key=lambda stream: (stream.channels, -stream.buffered_samples)):
        pipeline = stream.pipeline
        if batches and batches[-1][0].channels == stream.channels:
            longest = batches[-1][0]
            padding_frames += (longest.buffered_samples - stream.buffered_samples) // pipeline.front_end.hop
            batch_frames = (len(batches[-1]) + 1) * (longest.pending_steps + 1) * pipeline.step_frames
            if padding_frames <= MAX_PADDING_FRAMES and batch_frames <= pipeline.max_chunk_frames:
                batches[-1].append(stream)
                continue
        batches.append([stream])
        padding_frames = 0
    return {stream: result for batch in batches for stream, result in zip(batch, _process_batch(batch), strict=True)}


def _process_batch(streams: list[Stream]) -> list[InferenceResult]:
    pipeline = streams[0].pipeline
    recordings = [stream._drain_buffer() for stream in streams]
    frame_counts = [pipeline.front_end.count_frames(recording.shape[1]) for recording in recordings]
    with torch.inference_mode():
        shape = (len(recordings), recordings[0].shape[0], pipeline.count_final_samples(max(frame_counts)))
        samples = pipeline.offsets.classes.new_zeros(shape)
        for padded, recording in zip(samples, recordings, strict=True):
            padded[:, : recording.shape[1]] = recording
        state = StreamState.create([recording.shape[1] for recording in recordings])
        state.is_single_step = True
        scores, events = pipeline.step(samples, state, is_last=True)
    label_scores = scores.labels[:, :, pipeline.lag :].to("cpu", copy=True)
    novelty = scores.novelty[:, pipeline.lag :].to("cpu", copy=True)
    columns = zip(streams, label_scores, novelty, _split_by_stream(events, len(streams)), frame_counts, strict=True)
    return [
        InferenceResult(scores[:, :count], novelty[:count], stream._build_events(rows, stream._get_duration()))
        for stream, scores, novelty, rows, count in columns
    ]


def _split_by_stream(events: DecodedEvents, stream_count: int) -> tuple[Tensor, ...]:
    counts = events.stream_index.long().bincount(minlength=stream_count)
    return events.to_rows()[events.stream_index.argsort(stable=True)].split(counts.tolist())
