"""`mdetorch train` as a Hydra application."""

import shutil
import subprocess
import sys

import hydra
import pytest
import torch
from omegaconf import OmegaConf

import mdetorch
from mdetorch.training.composition import CONFIG_DIRECTORY, compose_config, load_run_config

FAST_OVERRIDES = ["experiment=mde", "features=paper", "trainer.max_steps=3"]
CONFIG_CHOICES = sorted(f"{path.parent.name}={path.stem}" for path in CONFIG_DIRECTORY.glob("*/*.yaml"))


def has_equal_weights(model, other_model):
    state = model.state_dict()
    other_state = other_model.state_dict()
    return state.keys() == other_state.keys() and all(torch.equal(state[name], other_state[name]) for name in state)


@pytest.mark.parametrize("choice", CONFIG_CHOICES)
def test_config_choice_composes_and_validates(choice):
    config = load_run_config([choice])
    assert (config.monitor is None) == (config.task == "classify")
    assert (config.classifier is None) == (config.task == "monitor")


@pytest.mark.parametrize("experiment", [choice for choice in CONFIG_CHOICES if choice.startswith("experiment=")])
def test_paper_features_combine_with_each_experiment(experiment):
    assert compose_config([experiment, "features=paper"]).features == compose_config(["features=paper"]).features


def test_composition_works_inside_another_hydra_application(tmp_path):
    (tmp_path / "application.yaml").write_text("answer: 42")
    with hydra.initialize_config_dir(str(tmp_path), version_base=None):
        assert compose_config(["seed=3"]).seed == 3
        assert hydra.compose("application").answer == 42


def test_flags_overrides_and_config_directory_parse_in_any_order(run_command, tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/custom.yaml").write_text("# @package _global_\nseed: 7\n")
    argv = ["trainer.precision=64", "--cfg", "job", "my data", "--config-dir", tmp_path, "experiment=custom"]
    result = run_command("train", *argv, "--labels", "it's ${here}, é\\", "--resolve")
    config = OmegaConf.to_container(OmegaConf.create(result.stdout))
    assert result.status == 0
    assert config["seed"] == 7
    assert config["trainer"]["precision"] == 64
    assert config["data"]["labels"] == "it's ${here}, é\\"


def test_relative_paths_with_special_characters_need_no_escaping(run_command, scene, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = "site=north, café"
    labels = "labels (día 1)"
    run = "run [1], é=x"
    shutil.copytree(scene / "train", data, ignore=shutil.ignore_patterns("*.txt"))
    shutil.copytree(scene / "train", labels, ignore=shutil.ignore_patterns("*.wav"))
    result = run_command("train", *FAST_OVERRIDES, data, "--out", run, "--labels", labels)
    assert (result.status, result.stdout) == (0, f"{run}\n")
    file_names = {path.name for path in (tmp_path / run).iterdir() if not path.name.startswith(".")}
    assert file_names == {"model.ckpt", "config.yaml", "logs", "metrics.json", "report.html", "normal.npz"}
    assert {"beep", "hiss"} < set(mdetorch.load(run).labels)

    result = run_command("train", data, f"init={run}", f"data.labels={labels}", "trainer.max_steps=3")
    assert (result.status, result.stdout) == (0, "runs/site-north-café\n")
    assert {path.name for path in tmp_path.iterdir()} == {data, labels, run, "runs"}


def test_monitor_on_clip_directory_logs_hint_and_omits_label_metrics(clip_directory, caplog):
    mdetorch.train(clip_directory, *FAST_OVERRIDES)
    assert "hiss, hum, warble are classes of clips, train with task=classify" in caplog.text
    assert "of validation audio" in caplog.text
    assert "event F1" not in caplog.text


def test_finetuning_paper_monitor_keeps_its_rule(paper_run, scene):
    assert mdetorch.finetune(mdetorch.load(paper_run), scene / "train", "trainer.max_steps=1").design.rule == "paper"


def test_default_run_directory_is_reused_only_for_equal_config(run_command, scene, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    outputs = [run_command("train", scene / "train", *FAST_OVERRIDES, f"seed={seed}").stdout for seed in (0, 1, 0)]
    assert outputs == ["runs/train\n", "runs/train-2\n", "runs/train\n"]


def test_task_is_inferred_from_initial_model(classifier_run, monitor_run, paper_run):
    assert compose_config([f"init={paper_run}"]).monitor.rule == "paper"
    assert compose_config([f"init={classifier_run}"]).task == "classify"
    assert compose_config([f"init={monitor_run}"]).task == "monitor"


def test_joblib_sweep_matches_python_training(scene, tmp_path):
    launcher = ["hydra/launcher=joblib", "hydra.launcher.n_jobs=2"]
    argv = [scene / "train", "--multirun", "seed=0,1", *FAST_OVERRIDES, *launcher]
    subprocess.run([sys.executable, "-m", "mdetorch", "train", *argv], cwd=tmp_path, check=True)
    (sweep_directory,) = (tmp_path / "runs").iterdir()
    assert not [path for path in sweep_directory.rglob("*") if "=" in str(path.relative_to(tmp_path))]
    expected = mdetorch.train(scene / "train", *FAST_OVERRIDES, "seed=1")
    assert has_equal_weights(mdetorch.load(sweep_directory / "1"), expected)
    assert not has_equal_weights(mdetorch.load(sweep_directory / "0"), expected)
