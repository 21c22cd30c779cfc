"""Anomaly scores: descriptors at several time scales, a memory bank for each, and one calibrated threshold."""

from mdetorch.novelty.config import NoveltyConfig
from mdetorch.novelty.long_term import LongTermNovelty
from mdetorch.novelty.memory_bank import MIN_NOVELTY, BankGroup, BankKey, MemoryBank
from mdetorch.novelty.threshold import AnomalyThreshold
from mdetorch.novelty.transient import TransientNovelty

__all__ = [
    "MIN_NOVELTY",
    "AnomalyThreshold",
    "BankGroup",
    "BankKey",
    "LongTermNovelty",
    "MemoryBank",
    "NoveltyConfig",
    "TransientNovelty",
]
