"""Runs one training stage under Lightning, with logging and automatic resume."""

import difflib
import inspect
import logging
import re
import signal
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from hydra.utils import instantiate
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.accelerators import MPSAccelerator
from lightning.pytorch.loggers import Logger, TensorBoardLogger
from lightning.pytorch.plugins.environments import ClusterEnvironment, LightningEnvironment
from lightning.pytorch.strategies import SingleDeviceStrategy
from lightning.pytorch.utilities import rank_zero_only
from lightning.pytorch.utilities.exceptions import SIGTERMException

from mdetorch.errors import UserError
from mdetorch.features.fast_paths import raise_mmap_threshold
from mdetorch.training.callbacks import (
    AtomicCheckpointIO,
    ResumableCSVLogger,
    ResumeCheckpoint,
    StageProgressBar,
    seed_from_key,
)
from mdetorch.training.run_directory import CHECKPOINT_DIRECTORY, LOG_DIRECTORY

if TYPE_CHECKING:
    from mdetorch.training.config import RunConfig

_DEVICE_ARGUMENTS = ("accelerator", "devices", "strategy", "num_nodes")


def fit_stage(
    module: LightningModule, loader: Any, config: RunConfig, run_directory: Path, stage: str, **trainer_defaults: Any
) -> None:
    """Train `module` in place. `trainer_defaults` are Trainer arguments, which `config.trainer` overrides.

    An interrupted stage resumes from its latest checkpoint, and a finished stage only reloads its weights. Everything
    that the caller needs afterwards must therefore be in `module.state_dict()`.
    """
    latest_path = run_directory / CHECKPOINT_DIRECTORY / f"{stage}.latest.ckpt"
    finished_path = run_directory / CHECKPOINT_DIRECTORY / f"{stage}.finished.ckpt"
    if finished_path.exists():
        module.load_state_dict(torch.load(finished_path, map_location="cpu", weights_only=True))
    else:
        with _suppress_lightning_messages():
            trainer = _create_trainer(config, run_directory, stage, latest_path, trainer_defaults)
            seed_from_key(f"{config.seed} {stage}")
            raise_mmap_threshold()
            _run_trainer(trainer, module, loader, latest_path if latest_path.exists() else None)
        if trainer.is_global_zero:
            AtomicCheckpointIO().save_checkpoint(module.state_dict(), finished_path)
    seed_from_key(f"{config.seed} after {stage}")


def is_rank_zero() -> bool:
    """Return False in the additional DDP processes, whose files are discarded."""
    return rank_zero_only.rank == 0  # type: ignore[attr-defined]


def check_trainer_settings(config: RunConfig) -> None:
    """Raise a `UserError` if Lightning cannot run with `config.trainer` and `config.logger`."""
    _check_argument_names(config.trainer)
    try:
        with _suppress_lightning_messages():
            _create_loggers(config, Path(), "")
            arguments: dict[str, Any] = {"logger": False} | _instantiate_user_arguments(config)
            arguments["plugins"] = [*_select_environment(config), *_to_list(arguments.get("plugins"))]
            trainer = Trainer(**arguments)
    except (MisconfigurationException, ModuleNotFoundError, RuntimeError, TypeError, ValueError) as error:
        settings = " ".join(f"trainer.{name}={value}" for name, value in config.trainer.items())
        raise UserError(f"Lightning cannot run with logger={config.logger} {settings}: {error}") from error
    if trainer.precision.endswith("-true") and trainer.precision != "32-true":
        raise UserError(
            f"trainer.precision={config.trainer.get('precision')} would convert the model's float32 parameters. "
            "Choose 32-true, bf16-mixed or 16-mixed."
        )
    if config.task != "monitor" and isinstance(trainer.accelerator, MPSAccelerator):
        raise UserError("A classifier needs float64, which Apple's MPS lacks. Set trainer.accelerator=cpu.")


def _check_argument_names(arguments: dict[str, Any]) -> None:
    parameters = inspect.signature(Trainer).parameters
    for name, value in arguments.items():
        if name not in parameters:
            message = f"There is no setting trainer.{name}: Lightning's Trainer has no such argument."
            if matches := difflib.get_close_matches(name, parameters, 1):
                message += f" Did you mean trainer.{matches[0]}?"
            raise UserError(message)
        accepts_string = re.search(r"\b(str|Literal)\b", str(parameters[name].annotation))
        if isinstance(value, str) and not accepts_string:
            raise UserError(f"trainer.{name}={value} is a string, which this Trainer argument does not accept.")


def _create_trainer(
    config: RunConfig, run_directory: Path, stage: str, checkpoint_path: Path, defaults: dict[str, Any]
) -> Trainer:
    user_arguments = _instantiate_user_arguments(config)
    arguments: dict[str, Any] = {
        "logger": _create_loggers(config, run_directory, stage),
        "default_root_dir": run_directory / LOG_DIRECTORY,
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
        **defaults,
        **user_arguments,
    }
    enable_checkpointing = arguments.pop("enable_checkpointing", True)
    callbacks = [
        *defaults.get("callbacks", []),
        *_to_list(user_arguments.get("callbacks")),
        ResumeCheckpoint(checkpoint_path, f"{config.seed} {stage}", enable_checkpointing),
    ]
    if arguments.get("enable_progress_bar", True):
        callbacks.append(StageProgressBar(stage))
    arguments["callbacks"] = callbacks
    arguments["plugins"] = [AtomicCheckpointIO(), *_select_environment(config), *_to_list(arguments.get("plugins"))]
    return Trainer(**arguments)


def _select_environment(config: RunConfig) -> list[ClusterEnvironment]:
    """Return the plugins that make a single-device run rank zero, even in a later task of a Slurm job."""
    arguments = _instantiate_user_arguments(config)
    if any(isinstance(plugin, ClusterEnvironment) for plugin in _to_list(arguments.get("plugins"))):
        return []
    device_arguments = {name: arguments[name] for name in _DEVICE_ARGUMENTS if name in arguments}
    strategy = Trainer(logger=False, plugins=[LightningEnvironment()], **device_arguments).strategy
    if not isinstance(strategy, SingleDeviceStrategy):
        return []
    rank_zero_only.rank = 0  # type: ignore[attr-defined]
    return [LightningEnvironment()]


def _run_trainer(trainer: Trainer, module: LightningModule, loader: Any, checkpoint_path: Path | None) -> None:
    try:
        trainer.fit(module, loader, ckpt_path=checkpoint_path, weights_only=True)
    except SIGTERMException:  # would exit with status 0
        raise SystemExit(128 + signal.SIGTERM) from None
    except SystemExit as error:  # Lightning turns KeyboardInterrupt into SystemExit, which ends a notebook's kernel
        raise error.__context__ or error from None


def _instantiate_user_arguments(config: RunConfig) -> dict[str, Any]:
    return dict(instantiate(config.trainer, _convert_="all"))


def _to_list(value: Any) -> list[Any]:
    if isinstance(value, list):
        return value
    return [value] if value else []


def _create_loggers(config: RunConfig, run_directory: Path, stage: str) -> list[Logger]:
    log_directory = run_directory / LOG_DIRECTORY
    loggers: list[Logger] = [ResumableCSVLogger(log_directory, name=stage, version="")]
    if config.logger == "tensorboard":
        loggers.append(TensorBoardLogger(log_directory, name="tensorboard", version=stage, default_hp_metric=False))
    return loggers


@contextmanager
def _suppress_lightning_messages() -> Iterator[None]:
    """Hide Lightning's banners and advisory warnings, which address the author of the training code."""
    loggers = [logging.getLogger("lightning.pytorch"), logging.getLogger("lightning.fabric")]
    original_levels = {logger: logger.level for logger in loggers}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"lightning\.")
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        try:
            yield
        finally:
            for logger, level in original_levels.items():
                logger.setLevel(level)
