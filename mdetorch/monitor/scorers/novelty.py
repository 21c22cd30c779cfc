"""What the normal-only and open-set scorers share: long-term novelty, the threshold, and alignment in time."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import nn

from mdetorch.features import FeatureExtractor, Features, StreamState
from mdetorch.features.frame_ops import slice_at_lag, upsample_frames
from mdetorch.features.stream_state import History
from mdetorch.monitor.config import NoveltyMonitorConfig
from mdetorch.monitor.scorers.base import ScoreOffsets, Scorer, Scores
from mdetorch.monitor.scorers.decision import DECISION_RADIUS, FrameScores, decide_frames
from mdetorch.novelty import AnomalyThreshold, BankGroup, BankKey, LongTermNovelty, MemoryBank
from mdetorch.novelty.memory_bank import MemoryBanks


class FrameContext(NamedTuple):
    """The frames that a `FrameScorer` depends on.

    Attributes:
        left, right: Its output frames on either side that a final score needs.
        lag: The lag of its output, which is its network's right context.
        network_left: Its network's left context.
        known_class_radius: The output frames on either side that `known_class_mask` needs.
    """

    left: int
    right: int
    lag: int = 0
    network_left: int = 0
    known_class_radius: int = 0


class FrameScorer(nn.Module, ABC):
    """Computes `FrameScores`, for a fixed number of past frames followed by the new ones."""

    @abstractmethod
    def forward(self, features: Features, state: StreamState) -> FrameScores: ...

    @abstractmethod
    def get_bank_groups(self) -> dict[BankGroup, MemoryBanks]: ...


class NoveltyScorer(Scorer):
    """Runs a frame scorer and `LongTermNovelty`, aligns their outputs, and passes them to `decide_frames`.

    `create_frame_scorer` takes the number of past frames to return. `left_context` is the input that a score needs
    before its frame, in whole blocks.
    """

    def __init__(
        self,
        config: NoveltyMonitorConfig,
        extractor: FeatureExtractor,
        context: FrameContext,
        create_frame_scorer: Callable[[int], FrameScorer],
    ) -> None:
        super().__init__()
        assert extractor.block_statistics is not None and extractor.noise_floor is not None
        self.label_set = config.label_set
        self.block_frames = extractor.step_frames

        # These lags count from the extractor's input, since its block features are not delayed.
        frame_lag = extractor.lag + context.lag
        mask_lag_blocks = math.ceil((frame_lag + context.known_class_radius) / self.block_frames)
        has_classes = self.label_set.has_background and bool(self.label_set.event_classes)
        long_term = LongTermNovelty(extractor.block_statistics.row_counts, config.novelty, mask_lag_blocks, has_classes)
        self.long_term_lag = long_term.lag * self.block_frames
        total_lag = max(self.long_term_lag, frame_lag + context.right + DECISION_RADIUS)

        self.lag = total_lag - extractor.lag
        self.mask_lag = self.long_term_lag - frame_lag
        self.decision_lag = total_lag - frame_lag
        self.history_length = 4 * math.ceil((self.decision_lag + context.left + DECISION_RADIUS) / 4)
        context_blocks = math.ceil((self.history_length + context.network_left) / self.block_frames)
        self.left_context = self.block_frames * (context_blocks + extractor.noise_floor.window_blocks)

        self.frame_scorer = create_frame_scorer(self.history_length)
        self.threshold = AnomalyThreshold(config.novelty.threshold)
        self.long_term = long_term
        self.long_term_delay = History(total_lag - self.long_term_lag, time_dim=1)

    def forward(self, features: Features, offsets: ScoreOffsets, state: StreamState) -> Scores:
        frame_count = features.log_bands.shape[2]
        frames = self.frame_scorer(features, state)

        known_class_mask = slice_at_lag(frames.known_class_mask, self.mask_lag, frame_count)
        known_class_mask = known_class_mask.unflatten(1, [-1, self.block_frames]).amax(2)
        long_term = upsample_frames(self.long_term(features.blocks, known_class_mask, state), self.block_frames)
        long_term = self.long_term_delay.delay(long_term, state)
        long_term = nn.functional.pad(long_term, [self.history_length - self.decision_lag, self.decision_lag])

        decisions = decide_frames(frames, long_term, self.threshold.value + offsets.irregular)
        class_scores = decisions.event_classes
        if self.label_set.has_background:
            background = -torch.cat([class_scores, decisions.irregular[None]]).amax(0, keepdim=True)
            class_scores = torch.cat([background, class_scores])
        label_scores = torch.cat([class_scores - offsets.classes[:, None, None], decisions.irregular[None]])
        return Scores(
            labels=slice_at_lag(label_scores, self.decision_lag, frame_count).transpose(0, 1),
            novelty=slice_at_lag(decisions.novelty, self.decision_lag, frame_count),
        )

    def get_anomaly_threshold(self) -> AnomalyThreshold:
        return self.threshold

    def get_memory_banks(self) -> dict[BankKey, MemoryBank]:
        groups = self._get_bank_groups()
        return {BankKey(group, name): banks.get_bank(name) for group, banks in groups.items() for name in banks}

    def set_memory_bank(self, key: BankKey, bank: MemoryBank) -> None:
        self._get_bank_groups()[key.group][key.descriptor] = bank

    def _get_bank_groups(self) -> dict[BankGroup, MemoryBanks]:
        return self.frame_scorer.get_bank_groups() | self.long_term.get_bank_groups()
