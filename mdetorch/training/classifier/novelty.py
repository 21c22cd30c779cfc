"""Calibration of clip novelty on out-of-fold scores."""

import math

import torch
from torch import Tensor

from mdetorch.classifier.novelty import ClipNovelty, select_class_scores

MIN_SCORE_STD = 1e-3


def fit_novelty(scores: Tensor, predicted_classes: Tensor, typical_fraction: float) -> ClipNovelty:
    """Fit the novelty model to `scores` [clip, class, system]. Without clips, it stays uncalibrated.

    The bank holds only the `typical_fraction` of clips with the smallest deficits, because an outlier in the bank
    would make an unknown sound near it look normal.
    """
    novelty = ClipNovelty(scores.shape[2])
    class_scores = select_class_scores(scores, predicted_classes)
    if len(class_scores) == 0:
        return novelty
    novelty.score_median = class_scores.median(0).values
    novelty.score_std = class_scores.std(0, correction=0).clamp_min(MIN_SCORE_STD)
    deficits = novelty.compute_deficits(class_scores)
    bank_size = math.ceil(typical_fraction * len(deficits))
    novelty.bank.examples = deficits[deficits.norm(dim=1).argsort(stable=True)[:bank_size]]
    novelty.bank.is_fitted = torch.tensor(True)
    novelty.validation_novelty = novelty.bank(deficits).sort().values
    return novelty
