"""The frequency band of each class, from the frequency limits in its labels or from its signal-to-noise ratio."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from mdetorch.events import BACKGROUND, IGNORE, IRREGULAR, Band, Event
from mdetorch.features import FilterbankConfig
from mdetorch.features.noise_floor import estimate_static_floor
from mdetorch.io.audio import read_audio
from mdetorch.io.corpus import Recording
from mdetorch.training.features import FeaturesConfig

TOTAL_MEASURED_EVENTS = 120  # divided among the classes
MIN_MEASURED_EVENTS = 12  # per class
MAX_WINDOW_SECONDS = 0.5
MIN_WINDOW_SAMPLES = 32
MAX_WINDOW_SAMPLES = 1 << 16
CONTEXT_WINDOWS = 24  # measured from the start of an event, and on each side of it for the noise
NOISE_QUANTILE = 1 / 3
NOISE_GROUP_SIZE = 6  # frames that are averaged before the quantile is taken
BANDS_PER_OCTAVE = 12
MIN_SNR = 3.0  # linear power ratio from which a band counts as occupied
MIN_RELATIVE_SNR = 0.01  # the same, as a fraction of the class's highest SNR
TAIL_FRACTION = 0.02  # of the excess SNR is left outside the class's band, on each side
OTHER_CALL_FRACTION = 0.1  # an event with less than this fraction of its peak SNR inside the band is another call type
MAX_LABELLED_BANDWIDTH = 0.9  # of the Nyquist frequency; a wider label is a waveform selection and has no real limits
MIN_DISJOINT_RATIO = 1.25  # of the upper band's lowest frequency to the lower band's highest


class ClassBands(NamedTuple):
    """The lowest and highest frequency in Hz of each class that has a band, and whether any came from the labels."""

    bands: dict[str, list[float]]
    has_labelled_bands: bool


class _Example(NamedTuple):
    recording: Recording
    event: Event


def estimate_class_bands(recordings: Sequence[Recording], channel: int | None) -> ClassBands:
    """Take each class's band from its labels if they have frequency limits, and measure it in the audio otherwise."""
    examples_by_label = defaultdict(list)
    for recording in recordings:
        for event in recording.events:
            if event.label not in (BACKGROUND, IGNORE, IRREGULAR) and event.duration > 0:
                examples_by_label[event.label].append(_Example(recording, event))
    max_examples = max(MIN_MEASURED_EVENTS, TOTAL_MEASURED_EVENTS // max(1, len(examples_by_label)))
    labelled_bands = {label: _get_labelled_band(examples) for label, examples in examples_by_label.items()}
    bands = {}
    for label, examples in examples_by_label.items():
        band = labelled_bands[label] or _measure_band(examples, max_examples, channel)
        if band is not None:
            bands[label] = [round(hz, 1) for hz in band]
    return ClassBands(bands, has_labelled_bands=any(labelled_bands.values()))


def stack_class_bands(classes: Sequence[str], class_bands: Mapping[str, Sequence[float]]) -> Tensor:
    """Return the lowest and highest frequency [class, 2] in Hz. A class without a band covers all frequencies."""
    return torch.tensor([class_bands.get(label, (0.0, math.inf)) for label in classes], dtype=torch.float32).view(-1, 2)


def find_disjoint_classes(classes: Sequence[str], class_bands: Mapping[str, Sequence[float]]) -> Tensor:
    """Return a mask [class, class] of the pairs whose bands are far enough apart that neither masks the other."""
    low_hz, top_hz = stack_class_bands(classes, class_bands).T
    is_below = MIN_DISJOINT_RATIO * top_hz[:, None] < low_hz
    return is_below | is_below.T


def describe_out_of_range_classes(
    class_bands: Mapping[str, Sequence[float]], filterbank_config: FilterbankConfig
) -> list[str]:
    """Return a message for each class whose band is entirely outside the filterbank's frequency range."""
    return [
        f"The class {label!r} occupies {low_hz:,.0f} to {top_hz:,.0f} Hz, outside the monitor's frequency range of "
        f"{filterbank_config.low_hz:,.0f} to {filterbank_config.top_hz:,.0f} Hz."
        for label, (low_hz, top_hz) in class_bands.items()
        if top_hz < filterbank_config.low_hz or low_hz > filterbank_config.top_hz
    ]


def limit_frequency_range(
    features_config: FeaturesConfig, class_bands: Collection[Sequence[float]], margin_octaves: float
) -> FeaturesConfig:
    """Set `low_hz` and `top_hz`, where they are None, to `margin_octaves` outside all of `class_bands`."""
    margin = 2**margin_octaves
    low_hz = min(low_hz for low_hz, _ in class_bands) / margin
    top_hz = max(top_hz for _, top_hz in class_bands) * margin
    return features_config.replace(
        low_hz=low_hz if features_config.low_hz is None else features_config.low_hz,
        top_hz=features_config.top_hz or top_hz,
    )


def _get_labelled_band(examples: Sequence[_Example]) -> Band | None:
    """Return the 10th percentile of the labels' lower limits and the 90th of their upper limits, if they have any."""
    bands = []
    for recording, event in examples:
        if event.band is None:
            continue
        low_hz, top_hz = event.band
        if 0 < top_hz - low_hz < MAX_LABELLED_BANDWIDTH * recording.sample_rate / 2:
            bands.append(event.band)
    if not bands:
        return None
    lower_limits, upper_limits = np.array(bands).T
    return float(np.quantile(lower_limits, 0.1, method="lower")), float(np.quantile(upper_limits, 0.9, method="higher"))


def _measure_band(examples: Sequence[_Example], max_examples: int, channel: int | None) -> Band | None:
    """Return the band in which up to `max_examples` of `examples` exceed the noise around them, if there is one."""
    sample_rate = min(recording.sample_rate for recording, _ in examples)
    window_seconds = min(float(np.median([event.duration for _, event in examples])) / 2, MAX_WINDOW_SECONDS)
    window = int(np.clip(2 ** round(math.log2(window_seconds * sample_rate)), MIN_WINDOW_SAMPLES, MAX_WINDOW_SAMPLES))
    bin_edges = (2 ** torch.arange(1, math.log2(window / 2), 1 / BANDS_PER_OCTAVE)).round().long().unique()
    analyzer = _SpectrumAnalyzer(sample_rate, window, bin_edges, channel)

    indices = np.random.default_rng(0).permutation(len(examples))[:max_examples]
    measurements = [analyzer.measure_snr(examples[index]) for index in indices]
    snrs = [snr for snr in measurements if snr is not None]
    occupied_bands = _find_occupied_bands(torch.stack(snrs)) if snrs else None
    if occupied_bands is None:
        return None
    return analyzer.get_edge_hz(occupied_bands.start), analyzer.get_edge_hz(occupied_bands.stop)


def _find_occupied_bands(snrs: Tensor) -> range | None:
    """Return the bands that most events of `snrs` [event, band] occupy, extended recursively to other call types."""
    median_snr = snrs.median(0).values
    threshold = max(MIN_SNR, MIN_RELATIVE_SNR * float(median_snr.max()))
    cumulative_excess = (median_snr - threshold).clamp_min(0).sqrt().cumsum(0)
    total_excess = cumulative_excess[-1]
    if not total_excess:
        return None
    quantiles = torch.tensor([TAIL_FRACTION, 1 - TAIL_FRACTION])
    first, last = torch.searchsorted(cumulative_excess / total_excess, quantiles).tolist()
    other_snrs = snrs[snrs[:, first : last + 1].amax(1) < OTHER_CALL_FRACTION * snrs.amax(1)]
    other_bands = _find_occupied_bands(other_snrs) if 1 < len(other_snrs) < len(snrs) else None
    if other_bands is None:
        return range(first, last + 1)
    return range(min(first, other_bands.start), max(last + 1, other_bands.stop))


@dataclass(frozen=True, eq=False)
class _SpectrumAnalyzer:
    """Measures power between adjacent `bin_edges`, which index the bins of an FFT of `window` samples.

    Its result determines the monitor's filterbank, so it has rectangular fractional-octave bands of its own. They stay
    narrow from the lowest bin to the highest, which the mel and linear scales of `LogFilterbank` do not.
    """

    sample_rate: int
    window: int
    bin_edges: Tensor
    channel: int | None

    def get_edge_hz(self, edge_index: int) -> float:
        return (int(self.bin_edges[edge_index]) - 0.5) * self.sample_rate / self.window

    def measure_snr(self, example: _Example) -> Tensor | None:
        """Return the power [band] at the start of the event over that of the noise, or None if either is too short."""
        recording, event = example
        context_seconds = CONTEXT_WINDOWS * self.window / self.sample_rate
        event_power = self._read_power(recording, event.onset, min(event.offset, event.onset + context_seconds))
        preceding_power = self._read_power(recording, event.onset - context_seconds, event.onset)
        following_power = self._read_power(recording, event.offset, event.offset + context_seconds)
        context_power = torch.cat([preceding_power, following_power])
        if not len(event_power) or not len(context_power):
            return None
        floor = estimate_static_floor(context_power, NOISE_QUANTILE, NOISE_GROUP_SIZE)
        return event_power.mean(0) / floor.clamp_min(1e-20)

    def _read_power(self, recording: Recording, start: float, stop: float) -> Tensor:
        """Return the power [frame, band] from `start` to `stop` seconds, clipped to the recording."""
        start = max(start, 0.0)
        stop = min(stop, recording.duration)
        no_frames = torch.zeros(0, len(self.bin_edges) - 1)
        if start >= stop:
            return no_frames
        samples = torch.from_numpy(read_audio(recording.path, self.sample_rate, self.channel, start, stop))
        if samples.shape[1] < self.window:
            return no_frames
        frames = samples.unfold(1, self.window, self.window // 2) * torch.hann_window(self.window)
        cumulative_power = torch.fft.rfft(frames).abs().square().mean(0).double().cumsum(1)
        return cumulative_power[:, self.bin_edges - 1].diff().float()
