"""Retraining in a child process, so that the server stays responsive and cancellation is immediate."""

import multiprocessing
import re
from collections.abc import Sequence
from dataclasses import dataclass
from multiprocessing.connection import Connection
from multiprocessing.process import BaseProcess
from pathlib import Path
from threading import Thread
from typing import Any, Literal

from mdetorch.errors import UserError


@dataclass(frozen=True)
class TrainingRequest:
    """Train on `audio_path` from `base_model`, if any, and compare the result with `baseline_model`, if any.

    The run directory is `output_directory`, with a number appended if that holds another run.
    """

    audio_path: Path
    base_model: str | None
    baseline_model: str | None
    output_directory: Path
    overrides: Sequence[str]


@dataclass(frozen=True)
class TrainingStatus:
    """A message from the training process. `progress` is the completed fraction of `stage`, if known."""

    state: Literal["idle", "running", "done", "failed"]
    stage: str = ""
    progress: float | None = None
    error: str = ""
    result: dict[str, Any] | None = None


class RetrainingManager:
    """Runs one training process at a time, and tracks its `status` and the `models` that the page may use.

    Each run starts from `base_model` and trains on all labels, so an undone decision does not affect later models.
    `needs_background` is true if there is no trained network yet, which would already model the background.
    """

    def __init__(
        self,
        audio_path: Path,
        base_model: str | None,
        needs_background: bool,
        runs_directory: Path,
        overrides: Sequence[str],
    ) -> None:
        self.audio_path = audio_path
        self.base_model = base_model
        self.needs_background = needs_background
        self.overrides = overrides
        run_name = re.sub(r"[^\w-]+", "-", audio_path.resolve().stem).strip("-") or "run"
        self.output_directory = runs_directory / run_name
        self.models = [base_model] if base_model else []
        self.status = TrainingStatus("idle")
        self._process: BaseProcess | None = None

    def start_training(self, baseline_model: str | None) -> None:
        if self.status.state == "running":
            raise UserError("Training is already running.")
        request = TrainingRequest(
            self.audio_path, self.base_model, baseline_model, self.output_directory, self.overrides
        )
        context = multiprocessing.get_context("spawn")
        receiver, sender = context.Pipe(duplex=False)
        self._process = context.Process(target=_run_child_process, args=(request, sender), daemon=True)
        self._process.start()
        sender.close()
        self.status = TrainingStatus("running", stage="Reading the reviewed audio")
        Thread(target=self._receive_status, args=(receiver, self._process), daemon=True).start()

    def cancel_training(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()

    def _receive_status(self, receiver: Connection, process: BaseProcess) -> None:
        try:
            status: TrainingStatus = receiver.recv()
            while status.state == "running":
                self.status = status
                status = receiver.recv()
        except EOFError, OSError:
            is_cancelled = self._process is not process
            error = "Cancelled." if is_cancelled else "The training process exited. See the server's terminal."
            status = TrainingStatus("failed", error=error)
        if status.result and status.result["model"] not in self.models:
            self.models = [*self.models, status.result["model"]]
        self.status = status
        process.join()


def _run_child_process(request: TrainingRequest, sender: Connection) -> None:
    from mdetorch.review.training_job import run_training_job  # imports Lightning

    run_training_job(request, sender)
