"""The decision rule of Watanabe et al., section 2."""

import torch

from mdetorch.features import FeatureExtractor, Features, StreamState
from mdetorch.monitor.config import PaperConfig
from mdetorch.monitor.network import CustomParts, Network
from mdetorch.monitor.scorers.base import ScoreOffsets, Scorer, Scores


class PaperScorer(Scorer):
    """Each detector decides independently on the log bands. A frame that every detector rejects is irregular."""

    def __init__(self, config: PaperConfig, extractor: FeatureExtractor, custom: CustomParts) -> None:
        super().__init__()
        self.network = Network(config.bands.count, len(config.classes), config, custom)
        self.lag = self.network.right_context

    def forward(self, features: Features, offsets: ScoreOffsets, state: StreamState) -> Scores:
        margins = self.network.step(features.log_bands, features.valid_mask, state).margins
        class_scores = margins - offsets.classes[:, None]
        novelty = -class_scores.amax(1, keepdim=True)
        scores = torch.cat([class_scores, novelty - offsets.irregular], 1)
        has_enough_frames = margins[:, :1] > -torch.inf
        return Scores(torch.where(has_enough_frames, scores, -1.0), torch.where(has_enough_frames, novelty, -1.0)[:, 0])

    def get_network(self) -> Network:
        return self.network
