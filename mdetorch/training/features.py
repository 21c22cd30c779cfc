"""The `features.*` config, and inference of the filterbank settings that it leaves null.

The command line imports this module before torch, so `mdetorch.features` is imported lazily.
"""

import math
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from mdetorch import limits
from mdetorch.config import FrozenConfig
from mdetorch.errors import UserError

if TYPE_CHECKING:
    from mdetorch.features import FilterbankConfig

HOPS_PER_EVENT = 16  # in an event of typical duration
MIN_HOPS_PER_EVENT = 4  # in an event of the shortest class
MIN_TYPICAL_HOP_MS = 2
MAX_HOP_MS = 32
MIN_HOP_MS = 0.125  # only the shortest class can take the hop below MIN_TYPICAL_HOP_MS
MIN_WINDOW_SAMPLES = 64  # of an inferred window
MAX_WINDOW_SAMPLES = 1 << 16
MIN_BANDS = 8  # of an inferred band count, if the window resolves that many
MAX_BANDS = 64
BINS_PER_BAND = 4
PASSBAND_FRACTION = 0.94  # of the Nyquist frequency; above it, levels depend on the recorder's and resampler's filters
ULTRASOUND_HZ = 20_000  # above this, the mel scale has too few bands

UNRESOLVED_BANDS = 4  # a class that lies within this many of the lowest bands needs bass bands
MAX_BASS_BANDS = 16
BASS_WINDOW_CYCLES = 4  # periods of the lowest frequency in a bass window
MIN_BASS_HZ = 8.0
MAX_BASS_TOP_RATIO = 8  # of the top of the bass bands to the highest frequency of the classes in them
MAX_BASS_RANGE_RATIO = 128  # of the top of the bass bands to the lowest frequency of those classes


class FeaturesConfig(FrozenConfig):
    """The schema of conf/features/. A value of None is inferred from the data by `infer_filterbank_config`."""

    sample_rate: PositiveInt | None = None
    window_ms: PositiveFloat | None = None
    hop_ms: PositiveFloat | None = None
    bands: PositiveInt | None = None
    scale: Literal["mel", "linear"] | None = None
    low_hz: NonNegativeFloat | None = None
    top_hz: PositiveFloat | None = None


def infer_filterbank_config(
    config: FeaturesConfig,
    recorded_rate: int,
    event_seconds: float,
    shortest_event_seconds: float = math.inf,
    class_bands: Collection[Sequence[float]] = (),
) -> FilterbankConfig:
    """Complete `config` to a filterbank for audio that was recorded at `recorded_rate` Hz.

    The hop resolves events of the typical duration `event_seconds` and of `shortest_event_seconds`. The bands resolve
    `class_bands`, each a lowest and a highest frequency in Hz.
    """
    from mdetorch.features import FilterbankConfig

    sample_rate = config.sample_rate or _infer_sample_rate(config.top_hz, recorded_rate)
    limits.check_sample_rate(sample_rate, "features.sample_rate")
    low_hz = config.low_hz or 0.0
    top_hz = min(config.top_hz or math.inf, PASSBAND_FRACTION * sample_rate / 2)
    if low_hz >= top_hz:
        raise UserError(f"features.low_hz={low_hz:g} must be below the highest frequency, which is {top_hz:g} Hz.")

    hop_ms = config.hop_ms or _infer_hop_ms(event_seconds, shortest_event_seconds)
    hop = 2 * max(1, round(hop_ms * sample_rate / 2000))  # even, because training also uses frames at half hops
    if config.window_ms:
        window = round(config.window_ms * sample_rate / 1000)
    else:
        window = max(MIN_WINDOW_SAMPLES, int(_round_to_power_of_two(2 * hop)))
    if not hop <= window <= MAX_WINDOW_SAMPLES:
        raise UserError(
            f"The window has {window:,} samples, but must have from {hop:,} (the hop) to {MAX_WINDOW_SAMPLES:,}. "
            "Change features.window_ms or features.hop_ms."
        )

    has_ultrasound = any(class_low_hz > ULTRASOUND_HZ for class_low_hz, _ in class_bands)
    scale = config.scale or ("linear" if has_ultrasound else "mel")
    max_band_count = _count_resolvable_bands(sample_rate / window, low_hz, top_hz, scale)
    bin_count = (top_hz - low_hz) / PASSBAND_FRACTION / sample_rate * window
    preferred_band_count = max(int(bin_count / BINS_PER_BAND + 1e-6), MIN_BANDS)
    band_count = config.bands or min(MAX_BANDS, preferred_band_count, max_band_count)
    if not 1 <= band_count <= max_band_count:
        raise UserError(
            f"A window of {window} samples resolves at most {max(max_band_count, 0)} bands from {low_hz:g} to "
            f"{top_hz:g} Hz. Lower features.bands, or raise features.window_ms."
        )

    filterbank_config = FilterbankConfig(
        sample_rate=sample_rate, window=window, hop=hop, count=band_count, scale=scale, top_hz=top_hz, low_hz=low_hz
    )
    if config.window_ms or config.bands or not class_bands:
        return filterbank_config
    return _add_bass_bands(filterbank_config, class_bands)


def _infer_sample_rate(top_hz: float | None, recorded_rate: int) -> int:
    """Halve `recorded_rate` while it is at least 16 times `top_hz`."""
    sample_rate = recorded_rate
    while top_hz and sample_rate >= max(16 * top_hz, 2 * limits.MIN_SAMPLE_RATE):
        sample_rate //= 2
    return sample_rate


def _infer_hop_ms(event_seconds: float, shortest_event_seconds: float) -> float:
    typical_hop_ms = _round_to_power_of_two(1000 * event_seconds / HOPS_PER_EVENT)
    typical_hop_ms = min(max(typical_hop_ms, MIN_TYPICAL_HOP_MS), MAX_HOP_MS)
    short_hop_ms = _round_to_power_of_two(min(1000 * shortest_event_seconds / MIN_HOPS_PER_EVENT, typical_hop_ms))
    return min(typical_hop_ms, max(short_hop_ms, MIN_HOP_MS))


def _add_bass_bands(config: FilterbankConfig, class_bands: Collection[Sequence[float]]) -> FilterbankConfig:
    """Add bands with a longer window if a class is too low in frequency for the window of `config`."""
    from mdetorch.features import LogFilterbank

    center_frequencies = LogFilterbank(config).get_band_layout().centres
    unresolved_hz = float(center_frequencies[:UNRESOLVED_BANDS][-1])
    unresolved_bands = [(low_hz, top_hz) for low_hz, top_hz in class_bands if top_hz < unresolved_hz]
    if not unresolved_bands:
        return config
    lowest_hz = max(MIN_BASS_HZ, config.low_hz, min(low_hz for low_hz, _ in unresolved_bands))
    highest_hz = max(top_hz for _, top_hz in unresolved_bands)
    if BASS_WINDOW_CYCLES * config.sample_rate / lowest_hz < 2 * config.window:
        return config

    bass_hz = min(unresolved_hz, MAX_BASS_TOP_RATIO * highest_hz, MAX_BASS_RANGE_RATIO * lowest_hz)
    hop_divisors = [divisor for divisor in range(1, config.hop + 1) if config.hop % divisor == 0]
    stride = max((divisor for divisor in hop_divisors if 6 * bass_hz * divisor < config.sample_rate), default=1)
    bass_window = int(_round_to_power_of_two(BASS_WINDOW_CYCLES * config.sample_rate / stride / lowest_hz))
    bin_hz = config.bass_bin_hz
    frequency_scale = config.sample_rate / stride / bass_window / bin_hz
    max_count = _count_resolvable_bands(bin_hz, config.low_hz / frequency_scale, bass_hz / frequency_scale, "mel")
    bass_count = min(MAX_BASS_BANDS, max_count)
    if bass_count < 1:
        return config
    return config.replace(
        window=(bass_window + config.bass_taps - 1) * stride,
        count=config.count + bass_count,
        bass_count=bass_count,
        bass_hz=bass_hz,
        bass_stride=stride,
        fine_window=config.window,
    )


def _count_resolvable_bands(bin_hz: float, low_hz: float, top_hz: float, scale: str) -> int:
    """Return the most bands for which the lowest, which is the narrowest, is wider than one FFT bin of `bin_hz`."""

    def warp_frequency(hz: float) -> float:
        return math.log(700 + hz) if scale == "mel" else hz

    start_hz = max(bin_hz, low_hz)
    total_width = warp_frequency(top_hz) - warp_frequency(start_hz)
    min_band_width = warp_frequency(start_hz + 1.1 * bin_hz) - warp_frequency(start_hz)
    return int(2 * total_width / min_band_width) - 1


def _round_to_power_of_two(value: float) -> float:
    return 2.0 ** round(math.log2(value))
