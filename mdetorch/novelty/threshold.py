"""The threshold on novelty, calibrated to a target false-alarm rate."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor

from mdetorch.novelty.config import ThresholdConfig
from mdetorch.novelty.memory_bank import ResizableModule

MIN_EXPECTED_ALARMS = 3  # the rule of three: observing no alarm in such audio bounds the rate with 95% confidence


class AnomalyThreshold(ResizableModule):
    """The threshold `value` at which normal audio raises `alarms_per_hour` false alarms.

    `peaks` has the maximum novelty in each `config.peak_seconds` of held-out normal audio.
    """

    peaks: Tensor
    alarms_per_hour: Tensor
    value: Tensor

    def __init__(
        self, config: ThresholdConfig, peaks: Tensor | None = None, alarms_per_hour: float | None = None
    ) -> None:
        super().__init__()
        self.config = config
        alarms_per_hour = alarms_per_hour or config.prior_rate
        self.register_buffer("peaks", torch.zeros(0) if peaks is None else peaks)
        self.register_buffer("alarms_per_hour", torch.tensor(alarms_per_hour, dtype=torch.float64))
        self.register_buffer("value", torch.tensor(compute_threshold(self.peaks, alarms_per_hour, config)))

    @property
    def calibration_hours(self) -> float:
        """The duration of the audio that `peaks` came from."""
        return len(self.peaks) * self.config.peak_seconds / 3600


def compute_required_hours(alarms_per_hour: float) -> float:
    """Return the hours of normal audio that it takes to validate a target of `alarms_per_hour`."""
    return MIN_EXPECTED_ALARMS / alarms_per_hour


def compute_threshold(peaks: Tensor, alarms_per_hour: float, config: ThresholdConfig) -> float:
    """Find by bisection the threshold that the target number of `peaks` exceed, counting those of a prior.

    Each peak is smoothed by a sigmoid, which gives the highest ones an exponential tail. With more audio, the
    smoothing and the prior both lose weight, and the threshold tends to a plain quantile.
    """
    target_count = alarms_per_hour * len(peaks) * config.peak_seconds / 3600
    prior_threshold = config.prior_threshold - config.tail_scale * math.log(alarms_per_hour / config.prior_rate)
    bandwidth = config.tail_scale / math.sqrt(1 + target_count)
    peaks = peaks.cpu().double()
    low = prior_threshold - 50
    high = prior_threshold + 50
    for _ in range(40):
        middle = (low + high) / 2
        prior_count = config.prior_alarms * math.exp(min((prior_threshold - middle) / config.tail_scale, 100))
        peak_count = float(((peaks - middle) / bandwidth).sigmoid().sum())
        if peak_count + prior_count > target_count + config.prior_alarms:
            low = middle
        else:
            high = middle
    return high


def compute_peaks(chunks: Iterable[Tensor], interval_frames: int) -> Tensor:
    """Return the maximum of each `interval_frames` values of the concatenated `chunks`.

    A remainder counts if it has at least half of `interval_frames`.
    """
    peaks = [torch.zeros(0)]
    remainder = torch.zeros(0)
    for chunk in chunks:
        values = torch.cat([remainder, chunk])
        complete, remainder = values.tensor_split([len(values) // interval_frames * interval_frames])
        peaks.append(complete.view(-1, interval_frames).amax(1))
    if 2 * len(remainder) >= interval_frames:
        peaks.append(remainder.amax(0, True))
    return torch.cat(peaks)
