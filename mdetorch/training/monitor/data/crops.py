"""Batches of crops from the feature cache, without augmentation."""

from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from mdetorch.training.monitor.config import BatchConfig
from mdetorch.training.monitor.data.feature_cache import ROWS_PER_FRAME, FeatureCache
from mdetorch.training.monitor.data.targets import Targets
from mdetorch.training.monitor.module import Batch


class BatchLoader:
    """A data loader that calls `sample_batch` `step_count` times per epoch.

    Batches come from torch's global random number generator, which is seeded per epoch and rank.
    """

    def __init__(self, sample_batch: Callable[[], Batch], step_count: int) -> None:
        self.sample_batch = sample_batch
        self.step_count = step_count

    def __len__(self) -> int:
        return self.step_count

    def __iter__(self) -> Iterator[Batch]:
        return (self.sample_batch() for _ in range(self.step_count))


def read_crops(cache: FeatureCache, rows: Tensor) -> Tensor:
    """Read log band powers [crop, frame, band] at `rows` [crop, frame], which ascend within each crop."""
    return torch.stack([cache.read_features(crop_rows, relative_to_floor=False).T for crop_rows in rows])


class PlainCrops:
    """Samples the paper's batches: uniformly placed crops, in which every frame with a loss has its full context.

    `left_context` and `right_context` are in frames. Only the detectors in `trained_class_mask` [class] get a loss.
    """

    def __init__(
        self,
        cache: FeatureCache,
        targets: Targets,
        batch_config: BatchConfig,
        left_context: int,
        right_context: int,
        trained_class_mask: Tensor,
    ) -> None:
        self.cache = cache
        self.targets = targets
        self.crop_count = batch_config.crops
        self.trained_class_mask = trained_class_mask
        self.sampler = targets.create_sampler()
        frame_indices = torch.arange(-left_context, batch_config.frames + right_context)
        self.row_offsets = ROWS_PER_FRAME * (frame_indices - batch_config.frames // 2)
        self.in_crop_mask = (frame_indices >= 0) & (frame_indices < batch_config.frames)

    def sample_batch(self) -> Batch:
        rows = self.sampler.sample_rows(self.crop_count)[:, None] + self.row_offsets
        labels = self.targets.get_labels(rows)
        loss_mask = (labels.usable & self.in_crop_mask)[:, None] & self.trained_class_mask[:, None]
        return Batch(features=read_crops(self.cache, rows).mT, present=labels.classes.mT, weight=loss_mask.float())
