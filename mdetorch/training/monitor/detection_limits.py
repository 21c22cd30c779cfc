"""Detection limits: the lowest SNR at which a monitor flags each synthetic fault, added to the user's own audio."""

from bisect import bisect_left
from collections.abc import Sequence
from typing import TypedDict

import numpy as np
import torch

from mdetorch.evaluation.monitor import DETECTION_LIMIT_SNRS_DB
from mdetorch.io.corpus import Recording
from mdetorch.monitor import Monitor
from mdetorch.synthetic.faults import FAULT_KINDS, describe_fault, generate_fault
from mdetorch.training.monitor.data.excerpts import read_normal_excerpts

EXCERPT_COUNT = 2
EXCERPT_SECONDS = 8.0
MIN_FLAGGED_FRACTION = 0.75  # of the frames, for a fault to count as detected


class DetectionLimit(TypedDict):
    """An entry of metrics.json: a fault's `kind`, its description `sound`, and the SNR `db`, or None if undetected."""

    kind: str
    sound: str
    db: int | None


def measure_detection_limits(
    monitor: Monitor, recordings: Sequence[Recording], channel: int | None
) -> list[DetectionLimit]:
    """Return the limit for each kind of fault, or nothing if the normal audio is too short or is itself flagged."""
    sample_rate = monitor.sample_rate
    excerpts = read_normal_excerpts(recordings, EXCERPT_SECONDS, EXCERPT_COUNT, sample_rate, channel)
    audible_excerpts = [excerpt for excerpt in excerpts if excerpt.std() > 0]
    if not audible_excerpts or audible_excerpts[0].shape[1] < sample_rate or _is_flagged(monitor, audible_excerpts):
        return []
    return [
        DetectionLimit(
            kind=kind, sound=describe_fault(kind, sample_rate), db=_find_min_snr(monitor, audible_excerpts, kind)
        )
        for kind in FAULT_KINDS
    ]


def _find_min_snr(monitor: Monitor, excerpts: Sequence[np.ndarray], kind: str) -> int | None:
    faults = [excerpt.std() * generate_fault(kind, excerpt.shape[1], monitor.sample_rate) for excerpt in excerpts]

    def is_detected(snr_db: int) -> bool:
        gain = 10 ** (snr_db / 20)
        return _is_flagged(monitor, [excerpt + fault * gain for excerpt, fault in zip(excerpts, faults, strict=True)])

    index = bisect_left(DETECTION_LIMIT_SNRS_DB, True, key=is_detected)
    return DETECTION_LIMIT_SNRS_DB[index] if index < len(DETECTION_LIMIT_SNRS_DB) else None


@torch.no_grad()
def _is_flagged(monitor: Monitor, waveforms: Sequence[np.ndarray]) -> bool:
    """Return whether most frames of `waveforms`, each [channel, sample], are irregular."""
    scores = torch.cat([monitor(torch.from_numpy(waveform).float()[None])[0] for waveform in waveforms], 1)
    return bool((scores[monitor.label_set.irregular_index] > 0).float().mean() >= MIN_FLAGGED_FRACTION)
