"""The default training on labelled audio: detectors for the classes, then memory banks and a threshold."""

from functools import partial
from typing import Any

import torch
from torch import Tensor

from mdetorch.monitor import Monitor, MonitorConfig, OpenSetConfig
from mdetorch.monitor.scorers import OpenSetScorer
from mdetorch.monitor.scorers.open_set import OpenSetFrameScorer
from mdetorch.novelty import BankGroup
from mdetorch.training.monitor.augmentation.crops import AugmentedCrops
from mdetorch.training.monitor.calibration.banks import AnomalousSegment
from mdetorch.training.monitor.calibration.boundaries import fit_boundary_refiner
from mdetorch.training.monitor.calibration.examples import (
    EMBEDDING_KEY,
    describe_embeddings,
    sample_augmented_embeddings,
)
from mdetorch.training.monitor.calibration.scorer import calibrate_scorer
from mdetorch.training.monitor.calibration.tolerances import measure_class_statistics
from mdetorch.training.monitor.data.class_bands import find_disjoint_classes
from mdetorch.training.monitor.data.targets import Targets
from mdetorch.training.monitor.lookahead import OPEN_SET_REDUCTIONS
from mdetorch.training.monitor.plan import LabelledData, TrainingPlan
from mdetorch.training.monitor.recipes.augmented import AugmentedRecipe


class OpenSetRecipe(AugmentedRecipe):
    """Trains the network on augmented crops, then calibrates the anomaly score on its embeddings."""

    lookahead_reductions = OPEN_SET_REDUCTIONS

    def create_design(self, **fields: Any) -> OpenSetConfig:
        return OpenSetConfig(**fields, novelty=self.settings.novelty)

    def compute_overlap_mask(self, design: MonitorConfig, targets: Targets) -> Tensor:
        """Two classes may be mixed if both overlap others in the labels, or if their frequency bands are disjoint."""
        is_overlapping = targets.find_overlapping_classes()
        return (is_overlapping & is_overlapping[:, None]) | find_disjoint_classes(design.classes, design.class_bands)

    @torch.no_grad()
    def calibrate(
        self, monitor: Monitor, data: LabelledData, crops: AugmentedCrops, plan: TrainingPlan
    ) -> list[AnomalousSegment]:
        scorer = monitor.pipeline.scorer
        design = monitor.design
        assert isinstance(scorer, OpenSetScorer) and isinstance(design, OpenSetConfig)
        accumulate = BankGroup.EMBEDDING in plan.retained_bank_groups
        _update_class_statistics(scorer.frame_scorer, design, data, accumulate)
        fit_boundary_refiner(scorer, data.cache, data.targets)

        network = scorer.get_network()
        augmented_count = round(design.novelty.banks.augmented_fraction * design.novelty.banks.frame_size)
        augmented_points = sample_augmented_embeddings(network, crops.sample_batch, monitor.label_set, augmented_count)
        return calibrate_scorer(
            scorer,
            partial(describe_embeddings, network),
            {EMBEDDING_KEY: augmented_points},
            data,
            plan,
            design.novelty,
            self.settings.alarms_per_hour,
        )


def _update_class_statistics(
    scorer: OpenSetFrameScorer, design: OpenSetConfig, data: LabelledData, accumulate: bool
) -> None:
    """With `accumulate`, the tolerances also cover the examples of earlier training runs."""
    scorer.overlap_mask = scorer.overlap_mask | data.targets.find_overlapping_classes()
    scorer.separation_mask = find_disjoint_classes(design.classes, design.class_bands)
    variety_tolerance, example_counts = measure_class_statistics(data.cache, data.targets, design.novelty.tolerance)
    if accumulate:
        variety_tolerance = torch.maximum(scorer.variety_tolerance, variety_tolerance)
        example_counts = scorer.example_counts + example_counts
    scorer.variety_tolerance = variety_tolerance
    scorer.example_counts = example_counts
