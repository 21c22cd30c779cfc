"""Training for a survey: detectors of the target classes against an open soundscape."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from mdetorch.errors import UserError
from mdetorch.events import BACKGROUND
from mdetorch.features.frame_ops import apply_max_filter
from mdetorch.monitor import LabelSet, Monitor, MonitorConfig, SurveyConfig
from mdetorch.monitor.network import Network, split_margins
from mdetorch.training.features import FeaturesConfig
from mdetorch.training.monitor.augmentation.crops import AugmentedCrops
from mdetorch.training.monitor.data.class_bands import limit_frequency_range
from mdetorch.training.monitor.data.feature_cache import FeatureCache
from mdetorch.training.monitor.data.targets import Targets
from mdetorch.training.monitor.lookahead import SURVEY_REDUCTIONS
from mdetorch.training.monitor.recipes.augmented import AugmentedRecipe

MINING_WINDOW_FRAMES = 32  # each window gives at most one hard negative
EVENT_GUARD_FRAMES = 4  # frames on either side of an event that cannot be hard negatives


class SurveyRecipe(AugmentedRecipe):
    """Trains the network on augmented crops, with hard negative mining before the final stage."""

    lookahead_reductions = SURVEY_REDUCTIONS

    def select_features(self, label_set: LabelSet, class_bands: Mapping[str, Sequence[float]]) -> FeaturesConfig:
        """Limit the frequency range to that around the targets, if the band of every target is known."""
        if class_bands and all(label in class_bands for label in label_set.event_classes):
            return limit_frequency_range(
                self.config.features, class_bands.values(), self.settings.survey.margin_octaves
            )
        return self.config.features

    def create_design(self, **fields: Any) -> SurveyConfig:
        design = SurveyConfig(**fields, floor=self.settings.novelty.floor)
        if not design.label_set.event_classes:
            raise UserError("A survey needs labels of its targets. To learn normal audio, leave out the experiment.")
        return design

    def compute_overlap_mask(self, design: MonitorConfig, targets: Targets) -> Tensor:
        is_target = torch.tensor([label != BACKGROUND for label in design.classes])
        return is_target & is_target[:, None]

    def prepare_final_stage(self, monitor: Monitor, crops: AugmentedCrops) -> None:
        assert monitor.network is not None
        count = self.settings.survey.hard_negatives
        crops.hard_negative_rows = mine_hard_negatives(monitor.network, crops.cache, crops.targets, count)


@torch.no_grad()
def mine_hard_negatives(network: Network, cache: FeatureCache, targets: Targets, count: int) -> Tensor:
    """Return the cache rows of up to `count` background frames with the highest margin of any target class."""
    top_margins = torch.zeros(0)
    top_rows = torch.zeros(0, dtype=torch.long)
    for segment in cache.iterate_segments():
        outputs = network(cache.read_features(segment.rows, relative_to_floor=True)[None])[0]
        margins = split_margins(outputs).classes[targets.label_set.first_event_index :].amax(0)
        labels = targets.get_labels(segment.rows)
        is_excluded = apply_max_filter((labels.in_known_event | ~labels.usable)[None].float(), EVENT_GUARD_FRAMES) > 0
        margins = margins[None].masked_fill(is_excluded, -torch.inf)
        peaks, frames = nn.functional.max_pool1d(margins, MINING_WINDOW_FRAMES, ceil_mode=True, return_indices=True)
        candidate_margins = torch.cat([top_margins, peaks[0]])
        candidate_rows = torch.cat([top_rows, segment.rows[frames[0]]])
        top_margins, indices = candidate_margins.topk(min(count, len(candidate_margins)))
        top_rows = candidate_rows[indices]
    return top_rows[top_margins.isfinite()]
