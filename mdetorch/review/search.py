"""Query-by-example search with a sliding window over all audio, including audio without detections."""

import time
from collections.abc import Sequence
from threading import Thread
from typing import NamedTuple

import numpy as np
from scipy.ndimage import minimum_filter1d

from mdetorch.errors import UserError
from mdetorch.review.embeddings import CHUNK_SECONDS, MAX_SPAN_SECONDS, SpanEmbedder
from mdetorch.review.recordings import AudioSource
from mdetorch.training.features import FeaturesConfig, infer_filterbank_config

MAX_HITS = 48
IDLE_TIMEOUT_SECONDS = 5.0  # a search pauses if its hits have not been polled for this long
PAUSE_POLL_SECONDS = 0.25
HOPS_PER_WINDOW = 8


class SearchHit(NamedTuple):
    """A window in the recording with index `recording`, and its embedding distance from the query."""

    distance: float
    recording: int
    onset: float
    offset: float


class SimilaritySearch:
    """A search for the span from `onset` to `offset` seconds of `sources[recording]`.

    It starts at once in a background thread, with the query's own recording.
    """

    def __init__(self, sources: Sequence[AudioSource], recording: int, onset: float, offset: float) -> None:
        self.is_running = True
        self.processed_seconds = 0.0
        self.errors: list[str] = []
        self._sources = sources
        self._window_seconds = min(offset - onset, MAX_SPAN_SECONDS)
        source = sources[recording]
        source.read_samples(onset, onset + self._window_seconds)  # raises a UserError if the span has no samples
        features = FeaturesConfig(sample_rate=None, window_ms=None, hop_ms=None, bands=None, scale=None)
        self._embedder = SpanEmbedder(infer_filterbank_config(features, source.sample_rate, self._window_seconds))
        self._query_embedding = self._embedder.compute_embeddings(source, np.array([[onset, offset]]))[0]
        self._hits: list[SearchHit] = []
        self._last_poll_time = time.monotonic()
        Thread(target=self._search_recordings, args=(recording,), daemon=True).start()

    def poll_hits(self) -> list[SearchHit]:
        """Return the nearest hits so far, and reset the idle timeout."""
        self._last_poll_time = time.monotonic()
        return self._hits

    def cancel(self) -> None:
        self.is_running = False

    def _search_recordings(self, first_recording: int) -> None:
        try:
            for recording in [*range(first_recording, len(self._sources)), *range(first_recording)]:
                try:
                    self._search_recording(recording)
                except UserError as error:
                    self.errors.append(str(error))
        finally:
            self.is_running = False

    def _search_recording(self, recording: int) -> None:
        duration = self._sources[recording].duration
        for start in np.arange(0, duration, CHUNK_SECONDS):
            self._wait_while_idle()
            if not self.is_running:
                return
            self._hits = _suppress_overlaps([*self._hits, *self._search_chunk(recording, start)])
            self.processed_seconds += min(CHUNK_SECONDS, duration - start)

    def _wait_while_idle(self) -> None:
        while self.is_running and time.monotonic() > self._last_poll_time + IDLE_TIMEOUT_SECONDS:
            time.sleep(PAUSE_POLL_SECONDS)

    def _search_chunk(self, recording: int, start: float) -> list[SearchHit]:
        """Return the local minima of the distance among the windows that begin in one chunk."""
        source = self._sources[recording]
        hop_seconds = max(self._window_seconds / HOPS_PER_WINDOW, self._embedder.config.hop_seconds)
        stop = min(start + CHUNK_SECONDS, source.duration - self._window_seconds + hop_seconds / 2)
        onsets = np.arange(start, stop, hop_seconds)
        offsets = np.minimum(onsets + self._window_seconds, source.duration)
        times = np.stack([onsets, offsets], 1).round(6)
        distances = np.linalg.norm(self._embedder.compute_embeddings(source, times) - self._query_embedding, axis=1)
        local_minima = np.flatnonzero(distances == minimum_filter1d(distances, HOPS_PER_WINDOW + 1))
        nearest_indices = local_minima[distances[local_minima].argsort()[:MAX_HITS]]
        return [SearchHit(float(distances[index]), recording, *times[index].tolist()) for index in nearest_indices]


def _suppress_overlaps(hits: list[SearchHit]) -> list[SearchHit]:
    """Apply non-maximum suppression: return the nearest `MAX_HITS` hits that overlap no nearer retained hit."""
    retained_hits: list[SearchHit] = []
    for hit in sorted(hits):
        if not any(_is_overlapping(hit, retained_hit) for retained_hit in retained_hits):
            retained_hits.append(hit)
    return retained_hits[:MAX_HITS]


def _is_overlapping(first: SearchHit, second: SearchHit) -> bool:
    return first.recording == second.recording and first.onset < second.offset and second.onset < first.offset
