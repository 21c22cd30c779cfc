"""One stage of gradient descent on a monitor's network, as every recipe runs it."""

import math
from collections.abc import Callable, Collection
from pathlib import Path

from lightning.pytorch.callbacks import EarlyStopping

from mdetorch.errors import UserError
from mdetorch.monitor.network import Network
from mdetorch.training.config import RunConfig
from mdetorch.training.monitor.config import MonitorTrainingConfig
from mdetorch.training.monitor.data.crops import BatchLoader
from mdetorch.training.monitor.data.feature_cache import ROWS_PER_FRAME
from mdetorch.training.monitor.data.targets import Targets
from mdetorch.training.monitor.module import Batch, MdeModule, get_network_part
from mdetorch.training.trainer import fit_stage

EPOCH_COUNT = 25  # per stage; an epoch is only the interval at which a stage logs and can resume


def run_stage(
    module: MdeModule,
    sample_batch: Callable[[], Batch],
    step_count: int,
    stage: str,
    config: RunConfig,
    run_directory: Path,
) -> None:
    """Train `module` for `step_count` steps, and leave it on the CPU in evaluation mode.

    A module that does not anneal its learning rate stops early once its loss is constant. Batches never repeat, so the
    training loss serves as a validation loss.
    """
    settings = config.get_monitor_config()
    network = module.network
    if not step_count or not any(parameter.requires_grad for parameter in network.parameters()):
        return
    encoder = network.get_submodule("encoder")
    encoder.train(any(parameter.requires_grad for parameter in encoder.parameters()))
    loader = BatchLoader(sample_batch, math.ceil(step_count / EPOCH_COUNT))
    callbacks = []
    if not module.anneal:
        patience = math.ceil(settings.patience * EPOCH_COUNT)
        callbacks.append(EarlyStopping("loss", patience=patience, check_on_train_epoch_end=True))
    fit_stage(
        module,
        loader,
        config,
        run_directory,
        stage,
        max_epochs=math.ceil(step_count / len(loader)),
        gradient_clip_val=1.0 if settings.optimiser.name == "adam" else None,
        callbacks=callbacks,
    )
    module.cpu().eval()
    if not all(parameter.isfinite().all() for parameter in network.parameters()):
        raise UserError(f"Training diverged in stage {stage}. Lower monitor.optimiser.rate={settings.optimiser.rate}.")


def count_final_steps(targets: Targets, settings: MonitorTrainingConfig) -> int:
    """Return the length of the final stage: `settings.steps`, or `settings.epochs` passes over `targets` if set."""
    if settings.epochs is None:
        return settings.steps
    frame_count = settings.epochs * targets.usable_row_count / ROWS_PER_FRAME
    return math.ceil(frame_count / settings.batch.crops / settings.batch.frames)


def freeze_parts(network: Network, config: RunConfig, extra_parts: Collection[str] = ()) -> None:
    """Freeze `config.freeze`, `extra_parts` and the parts whose learning-rate scale is 0. Unfreeze all others."""
    scales = config.get_monitor_config().optimiser.scales
    frozen_parts = {*config.freeze, *extra_parts, *(part for part, scale in scales.items() if not scale)}
    for name, parameter in network.named_parameters():
        submodule = name.partition(".")[0]
        parameter.requires_grad_(frozen_parts.isdisjoint([submodule, get_network_part(name)]))
