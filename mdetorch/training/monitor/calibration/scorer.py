"""Calibrates a `NoveltyScorer`: its memory banks, then its anomaly threshold."""

from collections.abc import Mapping

import torch
from torch import Tensor

from mdetorch.monitor.scorers import NoveltyScorer
from mdetorch.novelty import AnomalyThreshold, BankKey, MemoryBank, NoveltyConfig
from mdetorch.training.monitor.calibration.banks import (
    AnomalousSegment,
    create_fold_scorers,
    fit_banks,
    score_out_of_fold,
)
from mdetorch.training.monitor.calibration.examples import FrameDescriber, sample_examples
from mdetorch.training.monitor.plan import LabelledData, TrainingPlan


@torch.no_grad()
def calibrate_scorer(
    scorer: NoveltyScorer,
    describe_frames: FrameDescriber,
    extra_points: Mapping[BankKey, Tensor],
    data: LabelledData,
    plan: TrainingPlan,
    config: NoveltyConfig,
    alarms_per_hour: float,
) -> list[AnomalousSegment]:
    """Fit the banks and the threshold of `scorer` in place, and return the most anomalous segments of `data`.

    `describe_frames` gives the points of the frame scorer's banks, and `extra_points` are added to them.
    """
    initial_banks = scorer.get_memory_banks()
    retained_banks = {key: bank for key, bank in initial_banks.items() if key.group in plan.retained_bank_groups}
    samples = sample_examples(scorer, describe_frames, data.cache, data.targets, config)
    banks = fit_banks(samples, retained_banks, extra_points, config.banks)
    get_fold_scorer = create_fold_scorers(scorer, banks, samples, retained_banks, config.banks)
    scores = score_out_of_fold(scorer, get_fold_scorer, data.cache, data.targets, data.recordings)

    for key, initial_bank in initial_banks.items():
        if key in banks:
            scorer.set_memory_bank(key, banks[key])
        elif key not in retained_banks:
            scorer.set_memory_bank(key, MemoryBank(len(initial_bank.whitening)))

    if not plan.retain_peaks:
        peaks = scores.peaks
    elif len(retained_banks) == len(initial_banks):  # the scale of the anomaly score is unchanged
        peaks = scorer.threshold.peaks
    else:
        peaks = torch.cat([scorer.threshold.peaks, scores.peaks])
    scorer.threshold = AnomalyThreshold(config.threshold, peaks, alarms_per_hour)
    return scores.anomalous_segments
