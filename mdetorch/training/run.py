"""A complete training run. The command line and the Python API both call `run_training`."""

import errno
import logging
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from lightning import seed_everything
from omegaconf import DictConfig, OmegaConf

import mdetorch
from mdetorch.errors import UserError
from mdetorch.io.atomic import write_bytes
from mdetorch.io.clips import find_clips
from mdetorch.io.corpus import Corpus
from mdetorch.io.model_file import MODEL_NAME
from mdetorch.io.paths import expand_path
from mdetorch.io.recordings import find_recordings
from mdetorch.messages import log_to_file, log_to_stderr
from mdetorch.training.composition import get_task
from mdetorch.training.config import RunConfig, validate_run_config
from mdetorch.training.run_directory import (
    CONFIG_FILE,
    DEMO_DATA_DIRECTORY,
    LOG_FILE,
    REPORT_FILE,
    create_scratch_directory,
    find_numbered_directory,
    has_checkpoints,
    is_finished,
    lock_run_directory,
)
from mdetorch.training.run_identity import Dataset, RunIdentity
from mdetorch.training.trainer import check_trainer_settings, is_rank_zero

if TYPE_CHECKING:
    from mdetorch.classifier import Classifier
    from mdetorch.monitor import Monitor

logger = logging.getLogger(__name__)


class RunResult(NamedTuple):
    """A trained model and its run directory."""

    directory: Path
    model: Monitor | Classifier


def run_training(
    data: str | Path | None,
    composed_config: DictConfig,
    output_directory: str | Path | None,
    initial_model: Monitor | Classifier | None = None,
    auto_number: bool = False,
    overrides: Sequence[str] = (),
) -> RunResult:
    """Start or resume a run in `output_directory`, or in a temporary directory if that is None.

    `data` is None for the built-in demo data. `initial_model` replaces the file that the setting `init` names. With
    `auto_number`, a directory that holds another run is skipped in favour of `NAME-2`, `NAME-3` and so on.
    `overrides` are those that `composed_config` was composed from; they show which settings the user set explicitly.
    """
    config = validate_run_config(composed_config, overrides)
    check_trainer_settings(config)
    if initial_model is None and config.init is not None:
        initial_model = mdetorch.load(config.init)
    _check_initial_model(initial_model, config, has_data=data is not None)
    # The data set is read first, so that invalid data leaves no directory behind.
    dataset = None if data is None else _find_dataset(expand_path(data), config, initial_model)
    identity = RunIdentity(config, composed_config, dataset, initial_model)
    if output_directory is None:
        with tempfile.TemporaryDirectory(prefix="mdetorch-") as name:
            return RunResult(Path(name), _complete_run(identity, Path(name), log_paths=False))
    directory = expand_path(output_directory)
    if auto_number:
        directory = find_numbered_directory(directory, identity)
    return RunResult(directory, _complete_run(identity, directory, log_paths=True))


def _complete_run(run: RunIdentity, directory: Path, log_paths: bool) -> Monitor | Classifier:
    if not is_rank_zero() and not is_finished(directory, run):
        with create_scratch_directory(directory) as scratch_directory:
            return _train_model(run.dataset, run.config, scratch_directory, run.initial_model)
    with log_to_stderr(), _translate_disk_errors(directory):
        if is_finished(directory, run):
            logger.info("%s already holds this run, finished with the same settings and data.", directory)
            return mdetorch.load(directory)
        with lock_run_directory(directory, run, is_demo=run.dataset is None), log_to_file(directory / LOG_FILE):
            logger.info("%s%s", _describe_action(run, directory), f" in {directory}" if log_paths else "")
            write_bytes(directory / CONFIG_FILE, OmegaConf.to_yaml(run.composed_config, resolve=True).encode())
            model = _train_model(run.dataset, run.config, directory, run.initial_model)
            model.save(directory / MODEL_NAME)  # written last, because it marks the run as finished
        if log_paths:
            logger.info("Saved %s. For the report, open %s", directory / MODEL_NAME, directory / REPORT_FILE)
    return model.cpu().eval()


def _describe_action(run: RunIdentity, directory: Path) -> str:
    if has_checkpoints(directory):
        return "Resuming"
    if run.initial_model is None:
        return "Training"
    return f"Fine-tuning {run.config.init or 'the model'}"


def _train_model(
    dataset: Dataset | None, config: RunConfig, directory: Path, initial_model: Any
) -> Monitor | Classifier:
    seed_everything(config.seed, verbose=False)
    if dataset is None:
        dataset = _find_dataset(_write_demo_data(directory / DEMO_DATA_DIRECTORY, config.task), config, initial_model)
    if not isinstance(dataset, Corpus):
        from mdetorch.training.classifier.train import train_classifier

        return train_classifier(dataset, config, directory, initial_model)
    from mdetorch.training.monitor.finetune import finetune_monitor
    from mdetorch.training.monitor.train import train_monitor

    if initial_model is None:
        return train_monitor(dataset, config, directory)
    return finetune_monitor(initial_model, dataset, config, directory)


def _find_dataset(data: Path, config: RunConfig, initial_model: Monitor | Classifier | None) -> Dataset:
    known_labels = [] if initial_model is None else initial_model.labels
    if config.task == "monitor":
        return find_recordings(data, config.data, known_labels, for_localization=True)
    return find_clips(data, config.data, known_labels)


def _write_demo_data(directory: Path, task: str) -> Path:
    from mdetorch.synthetic.household import write_household
    from mdetorch.synthetic.machine_room import write_machine_room

    if task != "monitor":
        return write_household(directory, seed=0)
    write_machine_room(directory, seed=0)
    return directory / "train"


def _check_initial_model(model: Monitor | Classifier | None, config: RunConfig, has_data: bool) -> None:
    if model is None:
        if config.freeze:
            raise UserError("freeze applies only to fine-tuning. Name the model to fine-tune with init=MODEL.")
        return
    task = get_task(model)
    if task != config.task:
        raise UserError(f"The model to fine-tune needs task={task}, but the settings have task={config.task}.")
    if not has_data:
        raise UserError("Fine-tuning needs DATA: mdetorch train DATA init=MODEL.")


@contextmanager
def _translate_disk_errors(directory: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, UserError) as error:
        cause = error if isinstance(error, OSError) else error.__cause__
        if isinstance(cause, OSError) and cause.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise UserError(
                f"Cannot write to {directory}: {cause.strerror}. Free disk space and repeat the command to resume."
            ) from cause
        raise
