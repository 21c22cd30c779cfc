"""Audio players and spectrogram thumbnails, embedded in a page as data URLs."""

import io
import math
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import matplotlib
import numpy as np
import soundfile
import soxr
from markupsafe import Markup
from PIL import Image

from mdetorch.io.audio import read_audio
from mdetorch.reports.page import render_macro, to_data_url
from mdetorch.reports.spectrograms import compute_spectrogram_images

MAX_CLIP_SECONDS = 4.0
CONTEXT_SECONDS = 0.25  # played before and after a segment
THUMBNAIL_COLUMNS = 200
MARKER_RGB = (42, 180, 143)

MAX_AUDIBLE_HZ = 15_000
ULTRASONIC_SAMPLE_RATE = 100_000  # audio at a higher sample rate is always slowed down
MAX_SLOWED_HZ = 12_500  # the highest frequency after slowing down
MAX_SLOWED_SECONDS = 8.0  # playing time


class AudioSegment(NamedTuple):
    """`samples` [channel, sample] of a segment with its context. `target` selects the segment's own samples."""

    samples: np.ndarray
    target: slice


def read_segment(path: Path, start: float, stop: float, sample_rate: int, channel: int | None) -> AudioSegment:
    """Read from `start` to `stop` seconds, with `CONTEXT_SECONDS` on each side, up to `MAX_CLIP_SECONDS` in all."""
    read_start = max(start - CONTEXT_SECONDS, 0.0)
    read_stop = min(stop + CONTEXT_SECONDS, read_start + MAX_CLIP_SECONDS)
    samples = read_audio(path, sample_rate, channel, read_start, read_stop)
    target = slice(int((start - read_start) * sample_rate), int((stop - read_start) * sample_rate) + 1)
    return AudioSegment(samples, target)


def render_clip(path: Path, start: float, stop: float, sample_rate: int, channel: int | None = None) -> Markup:
    """Render a thumbnail and a player for a segment of a file. A green bar marks the segment within its context."""
    (clip,) = render_clips([read_segment(path, start, stop, sample_rate, channel)], sample_rate)
    return clip


def render_clips(segments: Sequence[AudioSegment], sample_rate: int) -> list[Markup]:
    """Render a thumbnail and a player for each segment.

    They share one color scale, one gain and the slowdown of the first, so that they can be compared.
    """
    waveforms = [segment.samples for segment in segments]
    peak = max(np.abs(samples - samples.mean()).max() if samples.size else 0 for samples in waveforms)
    slowdown = _compute_slowdown(waveforms[0], sample_rate)
    clips = []
    for segment, image in zip(segments, compute_spectrogram_images(waveforms, THUMBNAIL_COLUMNS), strict=True):
        image_url = to_data_url("image/jpeg", _encode_thumbnail(image, segment))
        clips.append(render_macro("clip", image_url, render_player(segment.samples, sample_rate, peak, slowdown)))
    return clips


def render_player(samples: np.ndarray, sample_rate: int, peak: float = 0.0, slowdown: int | None = None) -> Markup:
    """Render an MP3 player for the loudest channel of `samples` [channel, sample].

    The larger of its own peak and `peak` is scaled to half of full scale. Ultrasound is played `slowdown` times slower,
    by default as much as it needs, and then only for `MAX_SLOWED_SECONDS` around its loudest sample.
    """
    if not samples.size:
        return Markup()
    waveform = samples[samples.std(1).argmax()]
    slowdown = slowdown or _compute_slowdown(samples, sample_rate)
    if slowdown > 1:
        length = round(MAX_SLOWED_SECONDS * sample_rate / slowdown)
        loudest_index = int(np.abs(np.diff(waveform, prepend=waveform[0])).argmax())
        start = max(0, min(loudest_index - length // 2, len(waveform) - length))
        waveform = waveform[start : start + length]
    seconds = len(waveform) / sample_rate
    output_rate = 16_000 if sample_rate <= 16_000 else 32_000  # MP3 supports only a few sample rates
    waveform = soxr.resample(waveform - waveform.mean(), sample_rate / slowdown, output_rate)
    waveform *= 0.5 / max(np.abs(waveform).max(initial=0), peak, 1e-4)
    buffer = io.BytesIO()
    soundfile.write(buffer, waveform, output_rate, format="MP3", compression_level=0.7)
    return render_macro("player", to_data_url("audio/mpeg", buffer.getvalue()), slowdown, seconds)


def _compute_slowdown(samples: np.ndarray, sample_rate: int) -> int:
    """Return the factor that makes the whole bandwidth audible if `samples` are ultrasonic, and otherwise 1.

    They are ultrasonic above `ULTRASONIC_SAMPLE_RATE`, or if most of their power is above `MAX_AUDIBLE_HZ`.
    """
    if sample_rate <= 2 * MAX_AUDIBLE_HZ or not samples.size:
        return 1
    power = np.square(np.abs(np.fft.rfft(samples - samples.mean(1, keepdims=True)))).sum(0)
    inaudible_power = power[np.fft.rfftfreq(samples.shape[1], 1 / sample_rate) > MAX_AUDIBLE_HZ].sum()
    is_ultrasonic = sample_rate > ULTRASONIC_SAMPLE_RATE or 2 * inaudible_power > power.sum()
    return math.ceil(sample_rate / 2 / MAX_SLOWED_HZ) if is_ultrasonic else 1


def _encode_thumbnail(image: np.ndarray, segment: AudioSegment) -> bytes:
    """Encode the spectrogram `image` [frequency, column] as a JPEG, with a bar under the segment's `target`."""
    pixels = matplotlib.colormaps["magma"](image[::-1], bytes=True)[..., :3]
    pixels = np.pad(pixels, ((0, 12), (0, 0), (0, 0)), constant_values=255)
    column_edges = np.linspace(0, segment.samples.shape[1], pixels.shape[1] + 1)
    is_marked = (column_edges[1:] > segment.target.start) & (column_edges[:-1] < segment.target.stop)
    pixels[-10:, is_marked] = MARKER_RGB
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "JPEG")
    return buffer.getvalue()
