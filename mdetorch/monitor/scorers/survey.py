"""Detection of target classes in an open soundscape."""

import torch

from mdetorch.features import FeatureExtractor, Features, StreamState, subtract_floor
from mdetorch.features.stream_state import History
from mdetorch.monitor.config import SurveyConfig
from mdetorch.monitor.network import MIN_MARGIN, CustomParts, Network, build_floor_relative_network, split_margins
from mdetorch.monitor.scorers.base import ScoreOffsets, Scorer, Scores


class SurveyScorer(Scorer):
    """Each target's detector decides independently. All other sound is background, and the novelty is always 0."""

    detects_anomalies = False
    uses_replay = True

    def __init__(self, config: SurveyConfig, extractor: FeatureExtractor, custom: CustomParts) -> None:
        super().__init__()
        self.label_set = config.label_set
        self.network = build_floor_relative_network(config, custom)
        self.lag = self.network.right_context
        self.mask_delay = History(self.lag)

    def forward(self, features: Features, offsets: ScoreOffsets, state: StreamState) -> Scores:
        inputs = subtract_floor(features.log_bands, features.floor)
        outputs = self.network.step(inputs, features.imputed_mask, state).margins
        mask = self.mask_delay.delay(features.imputed_mask, state)
        margins = split_margins(torch.where(mask > 0, outputs.clamp_min(MIN_MARGIN), MIN_MARGIN).transpose(0, 1))
        event_scores = (margins.classes - offsets.classes[:, None, None])[self.label_set.first_event_index :]
        rows = [event_scores, torch.full_like(event_scores[:1], MIN_MARGIN)]
        if self.label_set.has_background:
            rows.insert(0, -event_scores.amax(0, keepdim=True))
        return Scores(torch.cat(rows).transpose(0, 1), torch.zeros_like(event_scores[0]))

    def get_network(self) -> Network:
        return self.network
