"""A clip's novelty: how far the system scores of its predicted class fall below their typical values."""

import torch
from torch import Tensor

from mdetorch.novelty.memory_bank import MemoryBank, ResizableModule


class ClipNovelty(ResizableModule):
    """Ranks a clip's score deficits by their distance to `bank`, which holds the deficits of typical training clips.

    All buffers are fitted to out-of-fold scores. `validation_novelty` is empty if there were none.
    """

    score_median: Tensor  # [system]
    score_std: Tensor  # [system]
    validation_novelty: Tensor  # [training clip], sorted

    def __init__(self, system_count: int) -> None:
        super().__init__()
        self.bank = MemoryBank(system_count)
        self.register_buffer("score_median", torch.zeros(system_count))
        self.register_buffer("score_std", torch.ones(system_count))
        self.register_buffer("validation_novelty", torch.zeros(0))

    @property
    def is_calibrated(self) -> bool:
        return len(self.validation_novelty) > 0

    def forward(self, scores: Tensor, predicted_classes: Tensor) -> Tensor:
        """Return the fraction [clip] of training clips that are less novel, from `scores` [clip, class, system]."""
        novelty = self.bank(self.compute_deficits(select_class_scores(scores, predicted_classes)))
        return torch.searchsorted(self.validation_novelty, novelty) / len(self.validation_novelty)

    def compute_deficits(self, class_scores: Tensor) -> Tensor:
        """Compute how many standard deviations `class_scores` [clip, system] are below the median, or 0 if above."""
        return ((self.score_median - class_scores) / self.score_std).relu()


def select_class_scores(scores: Tensor, classes: Tensor) -> Tensor:
    """Select each clip's row of `scores` [clip, class, system] for its entry in `classes` [clip]."""
    return scores[torch.arange(len(classes), device=classes.device), classes]
