"""Training on normal audio alone: there is no network, only memory banks and a threshold."""

from copy import deepcopy
from functools import partial
from typing import Any

from mdetorch.monitor import Monitor, NormalOnlyConfig
from mdetorch.monitor.scorers import NormalOnlyScorer
from mdetorch.training.monitor.calibration.banks import AnomalousSegment
from mdetorch.training.monitor.calibration.examples import describe_transients
from mdetorch.training.monitor.calibration.scorer import calibrate_scorer
from mdetorch.training.monitor.data.unlabelled import MIN_EVENT_HOPS
from mdetorch.training.monitor.plan import DataSplit, LabelledData, TrainingPlan, TrainingResult
from mdetorch.training.monitor.recipes.base import Recipe


class NormalOnlyRecipe(Recipe):
    """Calibrates a validation model on the training split, and the monitor on all of the audio."""

    def create_design(self, **fields: Any) -> NormalOnlyConfig:
        return NormalOnlyConfig(**fields, novelty=self.settings.novelty)

    def create_monitor(self, design: NormalOnlyConfig) -> Monitor:
        monitor = Monitor(design)
        monitor.configure(min_duration=MIN_EVENT_HOPS * monitor.hop_seconds)
        return monitor

    def train(self, monitor: Monitor, data: DataSplit, plan: TrainingPlan) -> TrainingResult:
        validation_model = monitor
        if data.has_validation_audio:
            validation_model = deepcopy(monitor)
            self._calibrate(validation_model, data.training, plan)
        return TrainingResult(validation_model, self._calibrate(monitor, data.full, plan))

    def _calibrate(self, monitor: Monitor, data: LabelledData, plan: TrainingPlan) -> list[AnomalousSegment]:
        scorer = monitor.pipeline.scorer
        assert isinstance(scorer, NormalOnlyScorer) and isinstance(monitor.design, NormalOnlyConfig)
        describe_frames = partial(describe_transients, scorer.frame_scorer.transient)
        novelty = monitor.design.novelty
        return calibrate_scorer(scorer, describe_frames, {}, data, plan, novelty, self.settings.alarms_per_hour)
