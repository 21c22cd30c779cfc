"""The training of Watanabe et al., section 4.2: segmental k-means, then minimum detection error."""

import math
from collections.abc import Sequence
from typing import Any

from mdetorch.dtw import load_kernel
from mdetorch.errors import UserError
from mdetorch.io.corpus import Recording
from mdetorch.monitor import KernelDetector, Monitor, PaperConfig
from mdetorch.training.monitor.data.crops import PlainCrops
from mdetorch.training.monitor.initialization import fit_input_statistics, initialize_detectors
from mdetorch.training.monitor.module import MdeModule
from mdetorch.training.monitor.plan import DataSplit, TrainingPlan, TrainingResult
from mdetorch.training.monitor.recipes.base import Recipe
from mdetorch.training.monitor.stages import count_final_steps, freeze_parts, run_stage


class PaperRecipe(Recipe):
    """Trains on the training split alone, without augmentation, so the monitor is its own validation model."""

    def create_design(self, **fields: Any) -> PaperConfig:
        return PaperConfig(**fields)

    def create_monitor(self, design: PaperConfig) -> Monitor:
        return Monitor(design)

    def label_recordings(self, monitor: Monitor, recordings: Sequence[Recording]) -> list[Recording]:
        raise UserError("A monitor with rule=paper needs labels to be fine-tuned, or it would forget its classes.")

    def train(self, monitor: Monitor, data: DataSplit, plan: TrainingPlan) -> TrainingResult:
        load_kernel()  # its rounding differs from the torch implementation's, and a seed must give one model
        settings = self.settings
        network = monitor.network
        assert network is not None
        cache = data.training.cache
        targets = data.training.targets
        has_examples = targets.class_row_counts > 0
        if plan.known_labels and not has_examples.all() and not isinstance(network.detector, KernelDetector):
            raise UserError("Fine-tuning a monitor with rule=paper and an mlp needs data with all of its classes.")

        if plan.standardize_inputs:
            fit_input_statistics(network, cache, targets, relative_to_floor=False)
        new_class_indices = [
            index
            for index, label in enumerate(monitor.label_set.classes)
            if label not in plan.known_labels and has_examples[index]
        ]
        initialize_detectors(network, cache, targets, new_class_indices)
        # Kernel detectors are independent, so a class without examples is retained if the shared parts are frozen.
        freeze_parts(network, self.config, () if has_examples.all() else ("encoder", "projection"))

        crops = PlainCrops(cache, targets, settings.batch, network.left_context, network.right_context, has_examples)
        for stage, step_count, mde_share in [
            ("warm-up", settings.warm_up_steps, 0.0),
            ("mde", count_final_steps(targets, settings), settings.mde_share),
        ]:
            module = MdeModule(network, settings.loss, settings.optimiser, mde_share)
            step_count = math.ceil(step_count * plan.step_fraction)
            run_stage(module, crops.sample_batch, step_count, stage, self.config, self.run_directory)
        return TrainingResult(monitor, [])
