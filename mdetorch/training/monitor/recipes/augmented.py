"""Training a network on augmented crops, which the open-set and survey recipes share."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from copy import deepcopy
from typing import ClassVar

from torch import Tensor

from mdetorch.dtw import load_kernel
from mdetorch.io.corpus import Recording
from mdetorch.monitor import Monitor, MonitorConfig
from mdetorch.training.monitor.augmentation.crops import AugmentedCrops
from mdetorch.training.monitor.calibration.banks import AnomalousSegment
from mdetorch.training.monitor.data.targets import Targets
from mdetorch.training.monitor.data.unlabelled import MIN_EVENT_HOPS
from mdetorch.training.monitor.event_durations import fit_duration_rules
from mdetorch.training.monitor.initialization import fit_input_statistics, scale_initial_margins
from mdetorch.training.monitor.lookahead import Reduction, limit_lookahead
from mdetorch.training.monitor.module import MdeModule
from mdetorch.training.monitor.plan import DataSplit, LabelledData, TrainingPlan, TrainingResult
from mdetorch.training.monitor.recipes.base import Recipe
from mdetorch.training.monitor.replay import ReplayModule, fill_replay_buffer
from mdetorch.training.monitor.stages import count_final_steps, freeze_parts, run_stage


class AugmentedRecipe(Recipe):
    """A warm-up on the training split, then a final stage that runs twice.

    A copy of the monitor runs the final stage on the training split and becomes the validation model. The monitor
    itself runs it on all of the audio.
    """

    lookahead_reductions: ClassVar[Sequence[Reduction]]

    @abstractmethod
    def compute_overlap_mask(self, design: MonitorConfig, targets: Targets) -> Tensor:
        """Return a mask [class, class] of the pairs of classes that augmentation may mix."""

    def prepare_final_stage(self, monitor: Monitor, crops: AugmentedCrops) -> None:
        """Adjust `crops` for the final stage of `monitor`."""

    def calibrate(
        self, monitor: Monitor, data: LabelledData, crops: AugmentedCrops, plan: TrainingPlan
    ) -> list[AnomalousSegment]:
        """Fit the rest of the scorer after the final stage, and return the most anomalous segments of `data`."""
        return []

    def create_monitor(self, design: MonitorConfig) -> Monitor:
        monitor = Monitor(limit_lookahead(design, self.lookahead_reductions, self.settings.longest_delay))
        assert monitor.network is not None
        monitor.configure(min_duration=MIN_EVENT_HOPS * monitor.hop_seconds)
        scale_initial_margins(monitor.network)
        return monitor

    def train(self, monitor: Monitor, data: DataSplit, plan: TrainingPlan) -> TrainingResult:
        load_kernel()  # its rounding differs from the torch implementation's, and a seed must give one model
        network = monitor.network
        assert network is not None and monitor.replay is not None
        if plan.standardize_inputs:
            fit_input_statistics(network, data.training.cache, data.training.targets, relative_to_floor=True)
        freeze_parts(network, self.config, ["encoder"] if plan.retain_encoder else [])
        crops = AugmentedCrops(
            data.training.cache,
            data.training.targets,
            self.settings.batch,
            self.settings.augment,
            monitor.design.class_bands,
            self.compute_overlap_mask(monitor.design, data.full.targets),
            [index for index, label in enumerate(monitor.labels) if label in plan.favored_labels],
        )
        # The learning rate stays constant in the warm-up, and anneals in the final stage.
        module = self._create_module(monitor, plan, mde_share=0, anneal=False)
        self._run_stage(module, crops, self.settings.warm_up_steps, "warm-up", plan)

        validation_model = monitor
        if data.has_validation_audio:
            validation_model = deepcopy(monitor)
            self._run_final_stage(validation_model, data.training, crops, "held-out", plan)
        anomalous_segments = self._run_final_stage(monitor, data.full, crops, "mde", plan)
        fill_replay_buffer(monitor.replay, network, crops.sample_batch, retain_contents=plan.retain_encoder)
        return TrainingResult(validation_model, anomalous_segments)

    def _run_final_stage(
        self, monitor: Monitor, data: LabelledData, crops: AugmentedCrops, stage: str, plan: TrainingPlan
    ) -> list[AnomalousSegment]:
        self._set_duration_rules(monitor, data.recordings, plan)
        crops.set_targets(data.targets)
        self.prepare_final_stage(monitor, crops)
        module = self._create_module(monitor, plan, self.settings.mde_share, anneal=True)
        self._run_stage(module, crops, count_final_steps(data.targets, self.settings), stage, plan)
        return self.calibrate(monitor, data, crops, plan)

    def _run_stage(
        self, module: MdeModule, crops: AugmentedCrops, step_count: int, stage: str, plan: TrainingPlan
    ) -> None:
        step_count = math.ceil(step_count * plan.step_fraction)
        run_stage(module, crops.sample_batch, step_count, stage, self.config, self.run_directory)

    def _create_module(self, monitor: Monitor, plan: TrainingPlan, mde_share: float, anneal: bool) -> MdeModule:
        network = monitor.network
        assert network is not None and monitor.replay is not None
        loss = self.settings.loss
        optimiser = self.settings.optimiser
        options = {"anneal": anneal, "has_background": monitor.label_set.has_background}
        if plan.retain_encoder:
            return ReplayModule(network, loss, optimiser, mde_share, replay=monitor.replay, **options)
        return MdeModule(network, loss, optimiser, mde_share, **options)

    def _set_duration_rules(self, monitor: Monitor, recordings: Sequence[Recording], plan: TrainingPlan) -> None:
        """Fit the rules of new classes only, because the user may have configured those of the known ones."""
        rules = fit_duration_rules(recordings, self.settings.whole_events)
        new_labels = [label for label in rules.max_gaps if label not in plan.known_labels]
        monitor.configure(
            max_gaps={label: rules.max_gaps[label] for label in new_labels},
            min_durations={label: rules.min_durations[label] for label in new_labels},
        )
