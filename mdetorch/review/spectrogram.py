"""Spectrogram images of any part of a recording, from milliseconds to many hours."""

import io
import math
from collections import OrderedDict
from threading import Lock, Thread
from typing import NamedTuple

import matplotlib
import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from mdetorch.errors import UserError
from mdetorch.io.audio import read_blocks
from mdetorch.review.recordings import AudioSource

MAX_READ_SAMPLES = 1 << 22  # per request; a longer span is rendered from the recording's overview
MIN_WINDOW_SAMPLES = 64
MAX_WINDOW_SAMPLES = 1024
OVERVIEW_WINDOW_SAMPLES = 512
OVERVIEW_COLUMN_SAMPLES = 1 << 13
OVERVIEW_CACHE_SIZE = 2
MIN_LEVEL_DB = -160.0

# The range of levels that the palette covers.
MIN_DYNAMIC_RANGE_DB = 30.0
MAX_DYNAMIC_RANGE_DB = 80.0
RANGE_PERCENTILES = (20, 99.95)
MAX_PERCENTILE_VALUES = 100_000
PALETTE = matplotlib.colormaps["magma"](np.arange(256), bytes=True)[:, :3].tobytes()


class SpectrogramImage(NamedTuple):
    """A PNG file's content. If it is not complete, the overview is still being computed: request it again."""

    png: bytes
    is_complete: bool


def compute_spectrogram(samples: np.ndarray, window: int, hop: int, frames_per_column: int = 1) -> np.ndarray:
    """Return levels in dB [column, bin] for `samples` [channel, sample], without the DC bin.

    Channels are summed in power. A column is the maximum of its frames, so that short clicks remain visible.
    """
    sample_count = samples.shape[1]
    frame_count = frames_per_column * math.ceil(sample_count / hop / frames_per_column)
    padding = ((window - hop) // 2, frame_count * hop + window - sample_count)
    padded = np.pad(samples, [(0, 0), padding], "reflect")
    taper = np.hanning(window).astype(np.float32)
    power = np.zeros((frame_count, window // 2), np.float32)
    for channel_frames in sliding_window_view(padded, window, 1)[:, : frame_count * hop : hop]:
        spectrum = scipy.fft.rfft(channel_frames * taper, norm="forward")[:, 1:]
        power += spectrum.real**2 + spectrum.imag**2
    column_power = power.reshape(-1, frames_per_column, window // 2).max(1)
    return 10 * np.log10(column_power + 10 ** (MIN_LEVEL_DB / 10))


class Overview:
    """A coarse spectrogram of a whole recording, which a background thread computes from the start.

    `levels` [column, bin] is in whole dB above `MIN_LEVEL_DB`. Its first `computed_columns` columns are final.
    """

    def __init__(self, source: AudioSource) -> None:
        column_count = math.ceil(source.duration * source.sample_rate / OVERVIEW_COLUMN_SAMPLES)
        self.levels = np.zeros((column_count, OVERVIEW_WINDOW_SAMPLES // 2), np.uint8)
        self.computed_columns = 0
        self.error = ""
        self._is_cancelled = False
        Thread(target=self._compute_levels, args=(source,), daemon=True).start()

    def cancel(self) -> None:
        self._is_cancelled = True

    def _compute_levels(self, source: AudioSource) -> None:
        remainder = None
        try:
            for block in read_blocks(source.path, source.channel):
                if self._is_cancelled:
                    return
                samples = block if remainder is None else np.concatenate([remainder, block], 1)
                split_index = samples.shape[1] // OVERVIEW_COLUMN_SAMPLES * OVERVIEW_COLUMN_SAMPLES
                self._append_columns(samples[:, :split_index])
                remainder = samples[:, split_index:]
            if remainder is not None:
                self._append_columns(remainder)
        except UserError as error:
            self.error = str(error)
        self.computed_columns = len(self.levels)

    def _append_columns(self, samples: np.ndarray) -> None:
        if not samples.size:
            return
        hop = OVERVIEW_WINDOW_SAMPLES // 2
        start = self.computed_columns
        columns = compute_spectrogram(samples, OVERVIEW_WINDOW_SAMPLES, hop, OVERVIEW_COLUMN_SAMPLES // hop)
        columns = columns[: len(self.levels) - start]
        self.levels[start : start + len(columns)] = (columns - MIN_LEVEL_DB).clip(0, 255)
        self.computed_columns += len(columns)


class SpectrogramRenderer:
    """Renders images, and caches the overviews of the most recently used recordings. It is thread-safe."""

    def __init__(self) -> None:
        self._overviews: OrderedDict[str, Overview] = OrderedDict()
        self._lock = Lock()

    def render_image(
        self, source: AudioSource, start: float, stop: float, max_hz: float, width: int
    ) -> SpectrogramImage:
        """Render `start` to `stop` seconds and 0 to `max_hz`, about `width` pixels wide."""
        if (stop - start) * source.sample_rate <= MAX_READ_SAMPLES:
            samples = source.read_samples(start, stop, sample_rate=max(1, round(2 * max_hz)))
            return SpectrogramImage(_encode_png(_compute_detailed_levels(samples, width)), is_complete=True)
        overview = self._get_overview(source)
        if overview.error:
            raise UserError(overview.error)
        computed_columns = overview.computed_columns  # read before the levels, which the thread is still writing
        edges = (np.linspace(start, stop, width + 1) * source.sample_rate / OVERVIEW_COLUMN_SAMPLES).astype(int)
        edges = edges.clip(0, len(overview.levels) - 1)
        bin_count = math.ceil(OVERVIEW_WINDOW_SAMPLES * max_hz / source.sample_rate)
        levels = np.maximum.reduceat(overview.levels[: edges[-1] + 1, :bin_count], edges[:-1])
        return SpectrogramImage(_encode_png(levels + MIN_LEVEL_DB), is_complete=bool(computed_columns > edges[-1]))

    def _get_overview(self, source: AudioSource) -> Overview:
        with self._lock:
            if source.name not in self._overviews:
                self._overviews[source.name] = Overview(source)
            self._overviews.move_to_end(source.name)
            if len(self._overviews) > OVERVIEW_CACHE_SIZE:
                _, evicted_overview = self._overviews.popitem(last=False)
                evicted_overview.cancel()
            return self._overviews[source.name]


def _compute_detailed_levels(samples: np.ndarray, width: int) -> np.ndarray:
    """Use a window proportional to the square root of the length, which balances time and frequency resolution."""
    sample_count = samples.shape[1]
    window = 2 ** round(math.log2(1.5 * math.sqrt(sample_count)))
    window = int(np.clip(window, MIN_WINDOW_SAMPLES, MAX_WINDOW_SAMPLES))
    frames_per_column = math.ceil(2 * sample_count / width / window)
    hop = max(1, sample_count // (width * frames_per_column))
    return compute_spectrogram(samples, window, hop, frames_per_column)


def _encode_png(levels: np.ndarray) -> bytes:
    """Map `levels` [column, bin] in dB to the palette, scaled to the percentiles of the non-silent values."""
    nonsilent_levels = levels[levels > MIN_LEVEL_DB]
    low = high = 0.0
    if nonsilent_levels.size:
        stride = 1 + nonsilent_levels.size // MAX_PERCENTILE_VALUES
        low, high = np.percentile(nonsilent_levels[::stride], RANGE_PERCENTILES)
    low = max(low, high - MAX_DYNAMIC_RANGE_DB)
    pixels = ((levels - low) / max(high - low, MIN_DYNAMIC_RANGE_DB) * 255).clip(0, 255).astype(np.uint8)
    image = Image.fromarray(pixels.T[::-1])
    image.putpalette(PALETTE)
    buffer = io.BytesIO()
    image.save(buffer, "PNG", compress_level=1)
    return buffer.getvalue()
