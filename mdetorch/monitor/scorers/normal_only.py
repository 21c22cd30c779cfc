"""Anomaly detection for a monitor that was trained on normal audio alone, and so has no network."""

from functools import partial

import torch

from mdetorch.features import FeatureExtractor, Features, StreamState
from mdetorch.monitor.config import NormalOnlyConfig
from mdetorch.monitor.network import CustomParts
from mdetorch.monitor.scorers.decision import FrameScores
from mdetorch.monitor.scorers.novelty import FrameContext, FrameScorer, NoveltyScorer
from mdetorch.novelty import BankGroup, TransientNovelty
from mdetorch.novelty.memory_bank import MemoryBanks


class TransientFrameScorer(FrameScorer):
    """Scores every frame by `TransientNovelty`. There are no classes to vote for."""

    def __init__(self, config: NormalOnlyConfig, history_length: int) -> None:
        super().__init__()
        self.transient = TransientNovelty(config.bands.count, config.novelty.transient, history_length)

    def forward(self, features: Features, state: StreamState) -> FrameScores:
        novelty = self.transient(features, state)
        return FrameScores(
            activity_logit=torch.full_like(novelty, 1e3),
            votes=novelty[None][:0],
            event_novelty=novelty,
            transient_novelty=novelty,
            known_class_mask=torch.zeros_like(novelty),
        )

    def get_bank_groups(self) -> dict[BankGroup, MemoryBanks]:
        return {BankGroup.TRANSIENT: self.transient.banks}


class NormalOnlyScorer(NoveltyScorer):
    """The higher of transient and long-term novelty, against the calibrated threshold."""

    frame_scorer: TransientFrameScorer

    def __init__(self, config: NormalOnlyConfig, extractor: FeatureExtractor, custom: CustomParts) -> None:
        radius = config.novelty.transient.frames * config.novelty.transient.radius
        context = FrameContext(left=radius, right=radius)
        super().__init__(config, extractor, context, partial(TransientFrameScorer, config))
