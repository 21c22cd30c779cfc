"""Training of the experts and the gate on out-of-fold system scores."""

from copy import deepcopy
from pathlib import Path
from typing import NamedTuple, cast

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.utils import parameters_to_vector
from torch.utils.data import DataLoader

from mdetorch.classifier.config import MixtureConfig
from mdetorch.classifier.mixture import Mixture
from mdetorch.training.classifier.config import ClassifierTrainingConfig, MixtureTrainingConfig
from mdetorch.training.classifier.groups import cluster_confused_classes, resolve_groups
from mdetorch.training.classifier.weighting import compute_balanced_weights
from mdetorch.training.config import RunConfig
from mdetorch.training.trainer import fit_stage

BATCH_SIZE = 512
STEPS_PER_EPOCH = 25
DEFAULT_LOG_TEMPERATURE = -2.0  # used if there are no out-of-fold scores


class ScoreBatch(NamedTuple):
    """The mixture's training data."""

    scores: Tensor  # [clip, class, system], out of fold
    classes: Tensor  # [clip]
    weights: Tensor  # [clip]
    folds: Tensor  # [clip]


class MixtureTraining(LightningModule):
    """Trains `mixture` on all clips, and in parallel one copy of it without each fold.

    The copies are only used to validate the mixture on clips that it was not trained on.
    """

    def __init__(self, mixture: Mixture, fold_count: int, clip_count: int, config: MixtureTrainingConfig) -> None:
        super().__init__()
        # The index of the last mixture is no clip's fold, so it excludes none.
        self.mixtures = nn.ModuleList([*(deepcopy(mixture) for _ in range(fold_count)), mixture])
        # The attribute name is a key in the checkpoints that an interrupted run resumes from.
        self.start = deepcopy(mixture).requires_grad_(False)
        self.penalty_weight = config.restraint / clip_count
        self.learning_rate = config.learning_rate

    def training_step(self, batch: ScoreBatch) -> Tensor:
        total_loss = torch.zeros((), device=self.device)
        validation_loss = torch.zeros((), device=self.device)
        for fold, mixture in enumerate(cast(list[Mixture], self.mixtures)):
            losses = batch.weights * mixture.compute_loss(batch.scores, batch.classes) / len(batch.classes)
            displacement = parameters_to_vector(mixture.parameters()) - parameters_to_vector(self.start.parameters())
            training_loss = losses[batch.folds != fold].sum()
            total_loss = total_loss + training_loss + self.penalty_weight * displacement.square().sum()
            validation_loss = validation_loss + losses[batch.folds == fold].sum()
        self.log_dict({"loss": training_loss, "held-out loss": validation_loss})
        return total_loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.mixtures.parameters(), self.learning_rate)


def train_mixture(
    mixture: Mixture,
    scores: Tensor,
    classes: Tensor,
    folds: Tensor,
    run_config: RunConfig,
    run_directory: Path,
    stage: str,
) -> list[Mixture]:
    """Train `mixture` in place, and return for each inner fold the copy that was trained without it."""
    config = cast(ClassifierTrainingConfig, run_config.classifier)
    weights = compute_balanced_weights(classes)

    def sample_batch(step: int) -> ScoreBatch:
        indices = torch.randperm(len(classes))[:BATCH_SIZE]
        return ScoreBatch(scores[indices], classes[indices], weights[indices], folds[indices])

    module = MixtureTraining(mixture, config.inner_folds, len(classes), config.mixture)
    loader: DataLoader = DataLoader(range(STEPS_PER_EPOCH), batch_size=None, collate_fn=sample_batch)  # type: ignore[arg-type]
    fit_stage(module, loader, run_config, run_directory, stage, max_steps=config.mixture.steps, log_every_n_steps=5)
    return cast(list[Mixture], list(module.cpu().mixtures)[:-1])


def initialize_mixture(scores: Tensor, classes: Tensor, labels: list[str], config: ClassifierTrainingConfig) -> Mixture:
    """Create an untrained mixture whose temperatures and groups are estimated from `scores` [clip, class, system]."""
    learn_temperature = config.posterior != "paper"
    system_count = scores.shape[2]
    log_temperature = estimate_log_temperatures(scores, classes) if learn_temperature else torch.zeros(system_count)
    if config.mixture.gate == "none":
        groups = [list(range(len(labels)))]
    elif config.mixture.groups is not None:
        groups = resolve_groups(config.mixture.groups, labels)
    else:
        groups = cluster_confused_classes((scores / log_temperature.exp()).softmax(1).mean(2), classes)
    mixture_config = MixtureConfig(
        groups=groups,
        hidden_size=config.mixture.hidden,
        shared=config.mixture.shared,
        direct=config.mixture.direct,
        soft_gate=config.mixture.gate == "soft",
        learn_temperature=learn_temperature,
    )
    mixture = Mixture(len(labels), system_count, mixture_config)
    mixture.log_temperature.data = log_temperature
    return mixture


def estimate_log_temperatures(scores: Tensor, classes: Tensor) -> Tensor:
    """Find each system's log temperature with the lowest cross-entropy, by grid search.

    The targets are smoothed, because the optimal temperature of a system without errors would otherwise be 0.
    """
    system_count = scores.shape[2]
    if len(classes) == 0:
        return torch.full((system_count,), DEFAULT_LOG_TEMPERATURE)
    targets = classes[:, None].expand(-1, system_count)
    grid = torch.linspace(-5, 5, 41)
    smoothing = 1 / (len(classes) + 1)
    losses = [
        functional.cross_entropy(scores / value.exp(), targets, reduction="none", label_smoothing=smoothing).mean(0)
        for value in grid
    ]
    return grid[torch.stack(losses).argmin(0)]
