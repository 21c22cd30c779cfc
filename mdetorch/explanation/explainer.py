"""Explains the anomalous events of one audio stream, in constant memory."""

import math
from functools import cached_property

import numpy as np

from mdetorch.events import Event
from mdetorch.explanation.comparison import Explanation, exceeds_baseline, explain_difference
from mdetorch.explanation.profiles import EXCERPT_SECONDS, Profile, find_nearest, rank_by_distance
from mdetorch.explanation.reference import NormalReference

SILENCE_DB = -120
NEIGHBOR_COUNT = 4
MIN_PRECEDING_SECONDS = EXCERPT_SECONDS / 4  # less audio before an event is not used as a baseline


class Explainer:
    """Buffers enough of a stream's recent audio to explain each event by its first `EXCERPT_SECONDS`.

    All times are seconds from the start of the stream.
    """

    def __init__(self, reference: NormalReference) -> None:
        self.reference = reference
        self.profiler = reference.profiler
        self.chunks: list[np.ndarray] = []
        self.buffer_start = 0  # stream position of the first buffered sample
        self.cached_explanations: dict[float, Explanation] = {}  # of the latest long event, by its onset

    def append_samples(self, samples: np.ndarray) -> None:
        """Buffer `samples` [channel, sample], which are at the model's sample rate."""
        if samples.size:
            self.chunks.append(samples)

    def advance(self, finalized_time: float, open_onset: float | None, open_offset: float = math.inf) -> None:
        """Discard the audio that no future event needs, given that scores are final up to `finalized_time`.

        `open_onset` and `open_offset` bound the anomalous event that has not been reported yet, if there is one. Once
        it has lasted `EXCERPT_SECONDS`, its explanation is cached, so that its audio can be discarded too.
        """
        earliest_onset = finalized_time - EXCERPT_SECONDS
        if open_onset is not None:
            if min(finalized_time, open_offset) - open_onset >= EXCERPT_SECONDS:
                self.cached_explanations = {open_onset: self.explain_interval(open_onset, finalized_time)}
            else:
                earliest_onset = min(earliest_onset, open_onset)
        # Keep the excerpt that precedes the earliest onset, and a margin of 1 s.
        start = max(self.buffer_start, math.floor((earliest_onset - EXCERPT_SECONDS - 1) * self.profiler.sample_rate))
        self.chunks = [self._merge_chunks()[:, start - self.buffer_start :].copy()]
        self.buffer_start = start

    def explain_event(self, event: Event) -> Event:
        """Return `event` with its reason, and with the band of the difference unless that is broadband."""
        explanation = self.explain_interval(event.onset, event.offset)
        return event.with_reason(explanation.reason).with_band(explanation.band or event.band)

    def explain_interval(self, onset: float, offset: float) -> Explanation:
        """Explain the buffered audio from `onset` to `offset`, by at most its first `EXCERPT_SECONDS`."""
        if onset in self.cached_explanations:
            return self.cached_explanations[onset]
        samples = self._get_samples(onset, min(offset, onset + EXCERPT_SECONDS))
        profile = self.profiler.compute_profile(samples)
        if np.median(profile.spectrum) < SILENCE_DB:
            return Explanation("silence: no signal from the microphone")
        neighbors = self._select_neighbors(profile, onset, offset)
        if len(neighbors) == 0:
            return Explanation("unlike the training audio from the start")
        return explain_difference(samples, profile, self.profiler.unpack_vectors(neighbors), self.profiler)

    @cached_property
    def _reference_vectors(self) -> np.ndarray:
        return self.reference.get_vectors()

    def _select_neighbors(self, profile: Profile, onset: float, offset: float) -> np.ndarray:
        """Return the profile vectors [neighbor, value] to compare an event with.

        These are the nearest training profiles, or else the audio just before the event. That is the better baseline
        for a transient, and the only one for a model of format 1, which stores no profiles.
        """
        neighbors = self._reference_vectors[rank_by_distance(profile, self._reference_vectors)[:NEIGHBOR_COUNT]]
        if onset <= MIN_PRECEDING_SECONDS:
            return neighbors
        preceding = self.profiler.compute_profile(self._get_samples(onset - EXCERPT_SECONDS, onset))
        preceding_vector = preceding.to_vector()
        if len(neighbors) == 0:
            return preceding_vector[None]
        is_preceding_nearer = find_nearest(profile, np.stack([neighbors[0], preceding_vector])) == 1
        is_transient = offset - onset < EXCERPT_SECONDS
        if exceeds_baseline(profile, preceding) and (is_preceding_nearer or is_transient):
            return preceding_vector[None]
        return neighbors

    def _get_samples(self, start_time: float, stop_time: float) -> np.ndarray:
        start, stop = (
            max(0, round(time * self.profiler.sample_rate) - self.buffer_start) for time in (start_time, stop_time)
        )
        return self._merge_chunks()[:, start : max(stop, start + 1)]

    def _merge_chunks(self) -> np.ndarray:
        if len(self.chunks) > 1:
            self.chunks = [np.concatenate(self.chunks, 1)]
        return self.chunks[0]
