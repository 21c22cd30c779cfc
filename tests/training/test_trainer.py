"""`fit_stage` on a toy module with shuffling, dropout and a scheduler, whose states a resume must restore."""

import csv
import signal
import sys
from functools import cache

import pytest
import torch
from lightning.pytorch import Callback, LightningModule
from torch.utils.data import DataLoader

from mdetorch.errors import UserError
from mdetorch.training import callbacks
from mdetorch.training.composition import load_run_config
from mdetorch.training.trainer import check_trainer_settings, fit_stage


class ToyModule(LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.ones(3))
        self.steps_run = 0

    def training_step(self, batch):
        self.steps_run += 1
        loss = (torch.nn.functional.dropout(batch) @ self.weight - 1).square().mean()
        self.log("loss", loss, on_step=True, on_epoch=False)
        return loss

    def on_train_end(self):
        self.weight.data *= 2

    def configure_optimizers(self):
        optimizer = torch.optim.Adam(self.parameters(), 0.1)
        return [optimizer], [torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.8)]


class CallAtStep(Callback):
    def __init__(self, step, action):
        self.step = step
        self.action = action

    def on_train_batch_end(self, trainer, *_):
        if trainer.global_step == self.step:
            self.action()


def raise_memory_error():
    raise MemoryError


@cache
def create_config(*overrides):
    return load_run_config(overrides)


def train_toy(run_directory, config=None, **defaults):
    module = ToyModule()
    loader = DataLoader(torch.linspace(-1, 1, 36).reshape(12, 3), batch_size=4, shuffle=True)
    fit_stage(
        module,
        loader,
        config or create_config(),
        run_directory,
        "toy",
        **{"max_epochs": 4, "log_every_n_steps": 1} | defaults,
    )
    return module


def read_logged_rows(run_directory):
    with (run_directory / "logs/toy/metrics.csv").open() as file:
        return list(csv.DictReader(file))


@pytest.mark.parametrize(("step", "remaining_steps"), [(2, 12), (4, 9), (9, 6), (12, 3)])
def test_stage_resumes_to_same_weights_log_and_random_state(tmp_path, monkeypatch, step, remaining_steps):
    monkeypatch.setattr(callbacks, "CHECKPOINT_INTERVAL_SECONDS", 0)
    uninterrupted = train_toy(tmp_path / "uninterrupted")
    next_random = torch.rand(1)
    with pytest.raises(MemoryError):
        train_toy(tmp_path / "interrupted", callbacks=[CallAtStep(step, raise_memory_error)])
    resumed = train_toy(tmp_path / "interrupted")
    assert torch.rand(1) == next_random
    assert resumed.steps_run == remaining_steps
    assert torch.equal(resumed.weight, uninterrupted.weight)
    assert read_logged_rows(tmp_path / "interrupted") == read_logged_rows(tmp_path / "uninterrupted")


@pytest.mark.parametrize("limits", [{"max_steps": 10}, {"max_steps": 7, "limit_train_batches": 2}])
def test_stage_with_max_steps_resumes_to_same_weights(tmp_path, monkeypatch, limits):
    monkeypatch.setattr(callbacks, "CHECKPOINT_INTERVAL_SECONDS", 0)
    uninterrupted = train_toy(tmp_path / "uninterrupted", **limits)
    with pytest.raises(MemoryError):
        train_toy(tmp_path / "interrupted", callbacks=[CallAtStep(5, raise_memory_error)], **limits)
    assert torch.equal(train_toy(tmp_path / "interrupted", **limits).weight, uninterrupted.weight)
    assert read_logged_rows(tmp_path / "interrupted") == read_logged_rows(tmp_path / "uninterrupted")


def test_finished_stage_reloads_weights_without_training(tmp_path):
    first = train_toy(tmp_path)
    repeated = train_toy(tmp_path)
    assert repeated.steps_run == 0
    assert torch.equal(repeated.weight, first.weight)
    assert len(read_logged_rows(tmp_path)) == 12


def test_user_trainer_settings_override_stage_defaults(tmp_path):
    assert train_toy(tmp_path, create_config("trainer.max_epochs=1")).steps_run == 3


@pytest.mark.parametrize("terminal", [True, False])
def test_only_output_is_progress_bar_on_terminal(tmp_path, capfd, caplog, recwarn, monkeypatch, terminal):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    train_toy(tmp_path)
    stdout, stderr = capfd.readouterr()
    assert not stdout and not caplog.records and not recwarn.list
    assert "12/12" in stderr if terminal else not stderr
    assert all(line.startswith("toy:") for line in stderr.splitlines() if line)


def test_tensorboard_log_matches_csv(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    train_toy(tmp_path, create_config("logger=tensorboard"))
    accumulator = EventAccumulator(str(tmp_path / "logs/tensorboard/toy")).Reload()
    expected = [float(row["loss"]) for row in read_logged_rows(tmp_path)]
    assert [point.value for point in accumulator.Scalars("loss")] == pytest.approx(expected)


def test_sigterm_exits_with_status_143(tmp_path):
    with pytest.raises(SystemExit) as raised:
        train_toy(tmp_path, callbacks=[CallAtStep(4, lambda: signal.raise_signal(signal.SIGTERM))])
    assert raised.value.code == 143


def test_sigint_raises_keyboard_interrupt_and_restores_handler(tmp_path):
    handler = signal.getsignal(signal.SIGINT)
    with pytest.raises(KeyboardInterrupt):
        train_toy(tmp_path, callbacks=[CallAtStep(4, lambda: signal.default_int_handler(signal.SIGINT, None))])
    assert signal.getsignal(signal.SIGINT) == handler


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("trainer.max_epocs=1", "Did you mean trainer.max_epochs"),
        ("trainer.max_epochs=many", "trainer.max_epochs=many"),
        ("trainer.accelerator=abacus", "abacus"),
        ("logger=paper", "logger.*'csv' or 'tensorboard'"),
    ],
)
def test_invalid_trainer_setting_is_named(override, message):
    with pytest.raises(UserError, match=message):
        check_trainer_settings(create_config(override))
