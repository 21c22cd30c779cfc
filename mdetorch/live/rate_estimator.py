"""Detecting that raw samples arrive at a different rate than the user stated."""

from mdetorch.live.items import Chunk, InputWarning

WINDOW_SECONDS = 3.0
MAX_RELATIVE_VARIATION = 0.04  # between consecutive windows
MIN_RELATIVE_ERROR = 0.06  # 44.1 and 48 kHz are 8% apart
MIN_RATE_RATIO = 1 / 16  # slower input is intermittent
MAX_RATE_RATIO = 32  # faster input is a file


class SampleRateEstimator:
    """Measures the ratio of the actual to the stated rate. It warns once, when two windows agree on a wrong ratio."""

    def __init__(self) -> None:
        self._has_warned = False
        self.reset()

    def reset(self) -> None:
        """Discard the measurement, after an interruption or after the reader has blocked the writer."""
        self._window_start_time: float | None = None
        self._window_audio_seconds = 0.0
        self._previous_ratio = 0.0

    def update(self, chunk: Chunk) -> InputWarning | None:
        """Add `chunk` to the measurement, and return the warning if it is due."""
        if self._window_start_time is None:
            self._window_start_time = chunk.arrival_time
            return None
        self._window_audio_seconds += chunk.duration
        elapsed_seconds = chunk.arrival_time - self._window_start_time
        if elapsed_seconds < WINDOW_SECONDS:
            return None
        ratio = self._window_audio_seconds / elapsed_seconds
        previous_ratio = self._previous_ratio
        self._window_start_time = chunk.arrival_time
        self._window_audio_seconds = 0.0
        self._previous_ratio = ratio

        is_wrong = abs(ratio - 1) >= MIN_RELATIVE_ERROR and MIN_RATE_RATIO < ratio < MAX_RATE_RATIO
        if self._has_warned or not is_wrong or abs(previous_ratio / ratio - 1) > MAX_RELATIVE_VARIATION:
            return None
        self._has_warned = True
        return InputWarning(_format_warning((ratio + previous_ratio) / 2, chunk))


def _format_warning(ratio: float, chunk: Chunk) -> str:
    is_double = abs(ratio / 2 - 1) < MAX_RELATIVE_VARIATION
    factor = "twice" if is_double else f"{ratio:.2f} times"
    message = (
        f"Audio arrives at {factor} the stated rate of {chunk.sample_rate} Hz, so its events and times are wrong. "
    )
    if is_double and len(chunk.samples) == 1:
        message += "If it is stereo, give --channels 2. "
    return message + (
        f"It may be near {ratio * chunk.sample_rate:.0f} Hz, or not 16-bit: check --rate, --channels and the program "
        "that writes it."
    )
