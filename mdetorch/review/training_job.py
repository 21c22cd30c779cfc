"""The child process that retrains for the review page. It sends `TrainingStatus` messages through a pipe."""

import os
import signal
from multiprocessing import parent_process
from multiprocessing.connection import Connection
from threading import Thread
from typing import Any, ClassVar, cast

from lightning.pytorch import Callback, Trainer

import mdetorch
from mdetorch.errors import UserError
from mdetorch.io.recordings import find_recordings
from mdetorch.monitor import Monitor
from mdetorch.review.comparison import compare_monitors
from mdetorch.review.retraining import TrainingRequest, TrainingStatus
from mdetorch.training.composition import compose_config
from mdetorch.training.config import validate_run_config
from mdetorch.training.run import run_training


class ProgressCallback(Callback):
    """Sends progress to the server. Hydra instantiates one per training stage, so `sender` is a class attribute."""

    sender: ClassVar[Connection]

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        stage = f"Training: {trainer.loggers[0].name}" if trainer.loggers else "Training"
        progress = trainer.global_step / trainer.estimated_stepping_batches
        self.sender.send(TrainingStatus("running", stage, progress))

    def on_train_end(self, *_: Any, **__: Any) -> None:
        self.sender.send(TrainingStatus("running", stage="Calibrating"))


def run_training_job(request: TrainingRequest, sender: Connection) -> None:
    """Carry out `request`. The last message to `sender` has the state "done" or "failed"."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the server handles Ctrl-C, and this process exits with it
    Thread(target=_exit_with_parent, daemon=True).start()
    ProgressCallback.sender = sender
    try:
        sender.send(TrainingStatus("done", result=_train_and_compare(request, sender)))
    except (UserError, OSError) as error:
        sender.send(TrainingStatus("failed", error=str(error)))


def _train_and_compare(request: TrainingRequest, sender: Connection) -> dict[str, Any]:
    overrides = [
        *request.overrides,
        f"trainer.callbacks=[{{_target_:{__name__}.{ProgressCallback.__name__}}}]",
        "trainer.enable_progress_bar=false",
    ]
    if request.base_model:
        overrides.insert(0, f"init={request.base_model}")
    composed_config = compose_config(overrides)
    options = validate_run_config(composed_config, overrides).data
    baseline = cast(Monitor, mdetorch.load(request.baseline_model)) if request.baseline_model else None
    corpus = find_recordings(request.audio_path, options, baseline.labels if baseline else [])
    if not corpus.has_labels:
        raise UserError(f"All labels in {request.audio_path} were removed before training started.")
    run = run_training(
        request.audio_path, composed_config, request.output_directory, auto_number=True, overrides=overrides
    )
    sender.send(TrainingStatus("running", stage="Comparing on the reviewed audio"))
    comparison = compare_monitors(baseline, cast(Monitor, run.model), corpus.recordings, options.channel)
    return {"model": str(run.directory), "baseline_model": request.baseline_model, **comparison}


def _exit_with_parent() -> None:
    if parent := parent_process():
        parent.join()
        os._exit(1)
