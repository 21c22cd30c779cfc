"""Settings that training or fine-tuning must apply, reject or report, and the independence of the validation model."""

import json
import re

import numpy as np
import pytest
import torch

import mdetorch
from mdetorch import UserError

SAMPLE_RATE = 8000
NO_STEPS = ("monitor.warm_up_steps=0", "monitor.steps=0", "monitor.held_out=0")


def generate_noise(seconds, seed=0):
    return 0.01 * np.random.default_rng(seed).normal(size=seconds * SAMPLE_RATE)


def read_metrics(run_directory):
    return json.loads((run_directory / "metrics.json").read_text())


@pytest.fixture(scope="module")
def noise_directory(write_audio, tmp_path_factory):
    return write_audio(tmp_path_factory.mktemp("noise") / "noise.wav", generate_noise(10))


@pytest.fixture(scope="module")
def normal_only_monitor(noise_directory):
    return mdetorch.train(noise_directory, *NO_STEPS, "monitor.novelty.long_term.gain=2")


@pytest.mark.parametrize("experiment", ["task=monitor", "experiment=survey", "experiment=kmeans"])
def test_unreachable_longest_delay_is_rejected_with_least_reachable_delay(scene, experiment):
    with pytest.raises(UserError, match=r"monitor\.longest_delay=0\.1 cannot be met") as raised:
        mdetorch.train(scene / "train", experiment, *NO_STEPS, "monitor.longest_delay=0.1")
    min_delay = float(re.search(r"least reachable delay of this monitor is ([\d.]+) s", str(raised.value))[1])
    monitor = mdetorch.train(scene / "train", experiment, *NO_STEPS, f"monitor.longest_delay={min_delay}")
    assert min_delay - 0.01 < monitor.delay <= min_delay


def test_unreachable_default_longest_delay_is_only_reported(noise_directory, tmp_path):
    monitor = mdetorch.train(noise_directory, *NO_STEPS, "features.hop_ms=200", out=tmp_path)
    assert monitor.delay > 2.46
    assert "exceeds monitor.longest_delay=2.46" in read_metrics(tmp_path)["notes"][0]


def test_validation_model_fits_duration_rules_to_training_labels_only(write_audio, tmp_path):
    """The last fifth of the recording is the validation audio, and only it has short events and gaps."""
    training_events = [(onset, onset + 0.8, "beep") for onset in range(1, 15, 2)]
    validation_events = [(onset, onset + 0.2, "beep") for onset in (17.0, 17.3, 17.6)]
    data = write_audio(tmp_path / "data" / "a.wav", generate_noise(20), training_events + validation_events)
    overrides = ["experiment=survey", "monitor.warm_up_steps=0", "monitor.steps=0"]
    monitor = mdetorch.train(data, *overrides, out=tmp_path / "run")
    validation_settings = read_metrics(tmp_path / "run")["settings"]
    assert validation_settings["min_durations"] == validation_settings["max_gaps"] == pytest.approx({"beep": 0.2})
    assert monitor.settings["min_durations"] == monitor.settings["max_gaps"] == pytest.approx({"beep": 0.05})


def test_finetuning_keeps_stored_novelty_settings_that_are_not_overridden(normal_only_monitor, noise_directory):
    finetuned = mdetorch.finetune(
        normal_only_monitor, noise_directory, *NO_STEPS, "monitor.novelty.threshold.prior_threshold=9"
    )
    assert finetuned.design.novelty.long_term.gain == 2
    assert finetuned.design.novelty.threshold.prior_threshold == 9
    assert finetuned.threshold > normal_only_monitor.threshold
    assert torch.equal(finetuned.anomaly_threshold.peaks, normal_only_monitor.anomaly_threshold.peaks)


def test_finetuning_applies_explicit_default_value_and_recalibrates(normal_only_monitor, noise_directory, caplog):
    finetuned = mdetorch.finetune(normal_only_monitor, noise_directory, *NO_STEPS, "monitor.novelty.long_term.gain=1.3")
    assert finetuned.design.novelty.long_term.gain == 1.3
    assert not torch.equal(finetuned.anomaly_threshold.peaks, normal_only_monitor.anomaly_threshold.peaks)
    assert "calibrated on the new audio alone" in caplog.text


@pytest.mark.parametrize(
    "setting", ["floor.past_blocks=6", "texture.bands=4", "long_term.radius=2", "banks.resolution.level=1.0"]
)
def test_finetuning_rejects_novelty_setting_that_stored_tensors_depend_on(
    normal_only_monitor, noise_directory, setting
):
    with pytest.raises(UserError, match=rf"cannot apply monitor\.novelty\.{re.escape(setting)},"):
        mdetorch.finetune(normal_only_monitor, noise_directory, f"monitor.novelty.{setting}")


def test_retraining_applies_novelty_setting_that_needs_new_banks(normal_only_monitor, noise_directory):
    overrides = ["monitor.retrain_encoder=true", "monitor.novelty.long_term.radius=2"]
    finetuned = mdetorch.finetune(normal_only_monitor, noise_directory, *NO_STEPS, *overrides)
    assert finetuned.design.novelty.long_term.radius == 2


def test_finetuning_reports_architecture_settings_that_differ_from_model(normal_only_monitor, noise_directory, caplog):
    overrides = ["features.bands=9", f"features.sample_rate={SAMPLE_RATE}", "monitor.encoder.width=8"]
    mdetorch.finetune(normal_only_monitor, noise_directory, *NO_STEPS, *overrides)
    assert "these settings have no effect: features.bands, monitor.encoder.width." in caplog.text


def test_finetuning_rejects_longest_delay_below_that_of_model(normal_only_monitor, noise_directory):
    with pytest.raises(UserError, match=r"monitor\.longest_delay=1 cannot be met"):
        mdetorch.finetune(normal_only_monitor, noise_directory, "monitor.longest_delay=1")
