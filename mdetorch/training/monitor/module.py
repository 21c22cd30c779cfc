"""The Lightning module for minimum detection error (MDE) training."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from mdetorch.monitor import GPD, detection_errors, logistic_loss, mde_loss
from mdetorch.training.monitor.config import LossConfig, OptimiserConfig

ENCODER_WEIGHT_DECAY = 0.05  # with Adam
GPD_HALF_LIFE_COUNT = 10  # per stage: the GPD step size ends at 1 / (1 + this) of its initial value
RAMP_UP_STEPS = 20  # of Adam's learning rate
ANNEALING_FRACTION = 0.7  # of a stage's steps, over which Adam's learning rate falls to zero


class Batch(NamedTuple):
    """A training batch. `features` is the network's input; `present` and `weight` broadcast to [batch, class, frame].

    `phase` [batch] is the time of the labels after their frames, as a fraction of a hop. The margin is interpolated to
    that time, so it learns to cross zero at the true event boundary, between two frames.
    """

    features: Tensor
    present: Tensor
    weight: Tensor | None = None
    phase: Tensor | None = None


class BatchMetrics(NamedTuple):
    """The loss per frame, summed over classes, and the detection error (Watanabe et al., eq. 5) in percent."""

    loss: Tensor
    detection_error: Tensor


class MdeModule(LightningModule):
    """Trains any `network` that returns margins [batch, class, frame], on batches with the fields of `Batch`.

    The last `mde_share` of the steps use the MDE loss, and the earlier steps use the logistic loss. With `anneal`,
    Adam's learning rate falls to zero by the last step. With `has_background`, class 0 is the background: missing it
    is a false positive to the user and the reverse, so its two error costs are swapped.
    """

    def __init__(
        self,
        network: nn.Module,
        loss: LossConfig,
        optimiser: OptimiserConfig,
        mde_share: float = 1,
        *,
        anneal: bool = True,
        has_background: bool = False,
    ) -> None:
        super().__init__()
        self.network = network
        self.loss = loss
        self.optimiser = optimiser
        self.mde_share = mde_share
        self.anneal = anneal
        self.has_background = has_background

    def training_step(self, batch: Any, batch_index: int) -> Tensor:
        metrics = self.compute_metrics(self.network, Batch(*batch))
        self.log_dict(metrics._asdict(), on_step=False, on_epoch=True, batch_size=1)
        return metrics.loss

    def compute_metrics(self, compute_margins: Callable[[Tensor], Tensor], batch: Batch) -> BatchMetrics:
        """Compare `compute_margins(batch.features)` with the labels, using the loss of the current step."""
        margin = compute_margins(batch.features)
        present = batch.present.bool()
        if batch.phase is not None:
            next_margin = torch.cat([margin[..., 1:], margin[..., -1:]], -1)
            margin = torch.lerp(margin, next_margin, batch.phase[:, None, None].to(margin.dtype))
        if self.global_step >= (1 - self.mde_share) * self.step_count:
            losses = 2 * mde_loss(margin, present, self.loss.miss_slope, self.loss.alarm_slope)
        else:
            losses = logistic_loss(margin, present)
        weight = torch.ones_like(margin) if batch.weight is None else batch.weight.expand_as(margin)
        total_weight = weight.sum().clamp_min(1)
        class_count = margin.shape[1]
        is_background = torch.arange(class_count, device=margin.device)[:, None] < int(self.has_background)
        costs = weight * torch.where(present ^ is_background, self.loss.miss_weight, self.loss.alarm_weight)
        errors = (detection_errors(margin.detach(), present) * weight).sum()
        return BatchMetrics((losses * costs).sum() / total_weight * class_count, 100 * errors / total_weight)

    def configure_optimizers(self) -> Any:
        self.step_count = max(1, self.trainer.estimated_stepping_batches)
        parameters_by_part: dict[str, list[nn.Parameter]] = {}
        for name, parameter in self.network.named_parameters():
            if parameter.requires_grad:
                parameters_by_part.setdefault(get_network_part(name), []).append(parameter)
        if self.optimiser.name == "gpd":
            return self._create_gpd(parameters_by_part)
        return self._create_adam(parameters_by_part)

    def on_train_end(self) -> None:
        # Batch-norm statistics differ between DDP ranks, and all ranks must calibrate the same network.
        for buffer in self.network.buffers():
            buffer.copy_(self.trainer.strategy.broadcast(buffer.cpu()))

    def _create_gpd(self, parameters_by_part: dict[str, list[nn.Parameter]]) -> GPD:
        groups = [
            {"params": parameters, "scale": self.optimiser.scales.get(part, 1.0)}
            for part, parameters in parameters_by_part.items()
        ]
        return GPD(groups, self.optimiser.rate, self.step_count / GPD_HALF_LIFE_COUNT)

    def _create_adam(self, parameters_by_part: dict[str, list[nn.Parameter]]) -> dict[str, Any]:
        groups = [
            {
                "params": parameters,
                "lr": self.optimiser.rate * self.optimiser.scales.get(part, 1.0),
                "weight_decay": ENCODER_WEIGHT_DECAY if part == "encoder" else 0.0,
            }
            for part, parameters in parameters_by_part.items()
        ]
        adam = torch.optim.AdamW(groups, betas=(0.9, 0.98), fused="mixed" not in self.trainer.precision)
        last_step = self.step_count if self.anneal else math.inf

        def compute_rate_factor(step: int) -> float:
            return min((step + 1) / RAMP_UP_STEPS, 1, (1 - step / last_step) / ANNEALING_FRACTION)

        scheduler = torch.optim.lr_scheduler.LambdaLR(adam, compute_rate_factor)
        return {"optimizer": adam, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}


def get_network_part(parameter_name: str) -> str:
    """Return the part that a parameter belongs to, as `monitor.optimiser.scales` and `freeze` name it."""
    components = parameter_name.split(".")
    return components[-1] if components[-1] in ("kernels", "metrics", "thresholds") else components[0]
