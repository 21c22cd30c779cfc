"""Scorers, which turn features into a score for each label. There is one for each kind of `MonitorConfig`."""

from collections.abc import Callable
from typing import Any

from mdetorch.features import FeatureExtractor
from mdetorch.monitor.network import CustomParts
from mdetorch.monitor.scorers.base import ScoreOffsets, Scorer, Scores
from mdetorch.monitor.scorers.normal_only import NormalOnlyScorer
from mdetorch.monitor.scorers.novelty import NoveltyScorer
from mdetorch.monitor.scorers.open_set import OpenSetScorer
from mdetorch.monitor.scorers.paper import PaperScorer
from mdetorch.monitor.scorers.survey import SurveyScorer

SCORER_TYPES: dict[str, Callable[[Any, FeatureExtractor, CustomParts], Scorer]] = {
    "paper": PaperScorer,
    "survey": SurveyScorer,
    "normal_only": NormalOnlyScorer,
    "open_set": OpenSetScorer,
}

__all__ = [
    "SCORER_TYPES",
    "NormalOnlyScorer",
    "NoveltyScorer",
    "OpenSetScorer",
    "PaperScorer",
    "ScoreOffsets",
    "Scorer",
    "Scores",
    "SurveyScorer",
]
