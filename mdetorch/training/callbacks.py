"""Lightning plugins that make an interrupted stage resume to the same result, and a progress bar on stderr."""

import io
import math
import time
import zlib
from pathlib import Path
from typing import Any

import torch
from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint, ProgressBar
from lightning.pytorch.loggers import CSVLogger
from lightning.pytorch.plugins import TorchCheckpointIO

from mdetorch.io.atomic import write_bytes
from mdetorch.messages import create_progress_bar, logger

CHECKPOINT_INTERVAL_SECONDS = 2.0


def seed_from_key(key: str) -> None:
    """Seed torch from `key`, so that later random draws do not depend on earlier ones or on a resume."""
    torch.manual_seed(zlib.crc32(key.encode()))


class AtomicCheckpointIO(TorchCheckpointIO):
    """Writes checkpoints atomically, so a killed process never leaves a partial file."""

    def save_checkpoint(self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None) -> None:
        content = io.BytesIO()
        torch.save(checkpoint, content)
        write_bytes(path, content.getvalue())


class ResumableCSVLogger(CSVLogger):
    """A CSV logger that keeps its `rows` for the checkpoint, because Lightning truncates the file on resume."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.rows: list[tuple[dict[str, Any], int | None]] = []

    def log_metrics(self, metrics: dict[str, Any], step: int | None = None) -> None:  # type: ignore[override]
        self.rows.append((dict(metrics), step))
        super().log_metrics(metrics, step)


class ResumeCheckpoint(Checkpoint):
    """Seeds each epoch from `seed_key` and, if `enabled`, saves a checkpoint to `path` between epochs."""

    def __init__(self, path: Path, seed_key: str, enabled: bool) -> None:
        self.path = path
        self.seed_key = seed_key
        self.is_saving = False
        self.next_save_time = 0.0 if enabled else math.inf

    def on_train_epoch_start(self, trainer: Trainer, module: LightningModule) -> None:
        seed_from_key(f"{self.seed_key} {trainer.current_epoch} {trainer.global_rank}")
        if trainer.fit_loop.is_resuming:
            # Otherwise Lightning uses an iterator that it created before the epoch was set and seeded.
            iter(trainer.fit_loop._data_fetcher)  # type: ignore[arg-type]

    def on_train_epoch_end(self, trainer: Trainer, module: LightningModule) -> None:
        is_last_epoch = trainer.current_epoch + 1 == trainer.max_epochs or trainer.global_step == trainer.max_steps
        if is_last_epoch or trainer.should_stop:
            return  # resuming from the end of the stage would skip the module's closing hooks
        if trainer.strategy.broadcast(time.monotonic() >= self.next_save_time):
            self.is_saving = True
            trainer.save_checkpoint(self.path, weights_only=False)
            self.is_saving = False
            self.next_save_time = time.monotonic() + CHECKPOINT_INTERVAL_SECONDS

    def on_save_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        checkpoint["logged_rows"] = trainer.logger.rows if isinstance(trainer.logger, ResumableCSVLogger) else []
        if not self.is_saving:  # a user's own callback may save in the middle of an epoch
            return
        # Mark the epoch as complete. Under max_steps, Lightning would otherwise resume by adding a batch to it.
        loop_state = checkpoint["loops"]["fit_loop"]
        for counts in loop_state["epoch_progress"].values():
            counts["completed"] = counts["processed"]
        batch_progress = loop_state["epoch_loop.batch_progress"]
        batch_progress.update(current=dict.fromkeys(batch_progress["current"], 0), is_last_batch=False)

    def on_load_checkpoint(self, trainer: Trainer, module: LightningModule, checkpoint: dict[str, Any]) -> None:
        if isinstance(trainer.logger, ResumableCSVLogger):
            for metrics, step in checkpoint["logged_rows"]:
                trainer.logger.log_metrics(metrics, step)


class StageProgressBar(ProgressBar):
    """One bar on stderr for a whole stage, or one log line if stderr is not a terminal.

    Lightning's default draws one bar per epoch, on stdout.
    """

    def __init__(self, stage: str) -> None:
        super().__init__()
        self.stage = stage
        self.is_enabled = True
        self.bar: Any = None

    def disable(self) -> None:
        self.is_enabled = False

    def on_train_start(self, trainer: Trainer, module: LightningModule) -> None:
        step_count = trainer.estimated_stepping_batches
        self.bar = create_progress_bar(
            None, self.stage, self.is_enabled, total=step_count, initial=trainer.global_step, unit="step"
        )
        if self.bar.disable and self.is_enabled:
            logger.info("Stage %s: %s steps", self.stage, step_count)

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        self.bar.set_postfix(trainer.progress_bar_metrics, refresh=False)
        self.bar.update(trainer.global_step - self.bar.n)

    def on_train_end(self, trainer: Trainer, module: LightningModule) -> None:
        self.bar.close()

    def on_exception(self, trainer: Trainer, module: LightningModule, exception: BaseException) -> None:
        if self.bar is not None:
            self.bar.close()
