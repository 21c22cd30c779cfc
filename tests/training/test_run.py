"""Complete runs: resuming after a kill or a full disk, conflicts over the run directory, and DDP."""

import errno
import itertools
import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import soundfile
import torch
from filelock import FileLock

import mdetorch
from mdetorch import UserError
from mdetorch.io.model_file import RUN_RECORD

FAST_OVERRIDES = ["experiment=mde", "features=paper", "trainer.max_steps=3"]
MODEL_DIRECTORY = Path(__file__).parents[1] / "models"


def start_training(*arguments):
    arguments = [sys.executable, "-m", "mdetorch", "train", *map(str, arguments)]
    return subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)


def snapshot_files(directory):
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in directory.rglob("*") if path.is_file()}


def read_model_bytes(run):
    return (run / "model.ckpt").read_bytes()


def simulate_full_disk(monkeypatch, write_index):
    """Fail every atomic write from the zero-based `write_index` onwards with ENOSPC."""
    count = itertools.count()

    def fsync(descriptor):
        if next(count) >= write_index:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "fsync", fsync)


@pytest.fixture
def data(scene, tmp_path):
    return shutil.copytree(scene / "train", tmp_path / "data")


@pytest.fixture
def unfinished_run(data, tmp_path, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(UserError):
        simulate_full_disk(patch, 3)
        mdetorch.train(data, *FAST_OVERRIDES, out=tmp_path / "run")
    return tmp_path / "run"


def test_run_killed_during_stage_resumes_to_same_model(run_command, scene, tmp_path):
    arguments = [scene / "train", "trainer.max_steps=12", "trainer.limit_train_batches=2"]
    run = tmp_path / "killed"
    with start_training(*arguments, "--out", run) as process:
        while process.poll() is None and not any(run.glob("checkpoints/*.latest.ckpt")):
            time.sleep(0.01)
        process.kill()
    assert any(run.glob("checkpoints/*.latest.ckpt")) and not (run / "model.ckpt").exists()
    assert run_command("train", *arguments, "--out", run).status == 0
    assert "Resuming" in (run / "logs/train.log").read_text()
    run_command("train", *arguments, "--out", tmp_path / "uninterrupted")
    assert read_model_bytes(run) == read_model_bytes(tmp_path / "uninterrupted")


def test_run_resumes_to_same_model_after_full_disk_at_each_write(run_command, data, tmp_path, monkeypatch):
    mdetorch.train(data, *FAST_OVERRIDES, out=tmp_path / "uninterrupted")
    for write_index in itertools.count():
        with monkeypatch.context() as patch:
            simulate_full_disk(patch, write_index)
            status, _, stderr = run_command("train", data, *FAST_OVERRIDES, "--out", tmp_path / "run")
        if status == 0:
            break
        assert status == 2 and "No space left on device. Free disk space" in stderr
        assert not (tmp_path / "run/model.ckpt").exists()
    assert write_index > 3
    assert read_model_bytes(tmp_path / "run") == read_model_bytes(tmp_path / "uninterrupted")


def test_file_size_limit_is_reported_without_traceback(run_command, data, tmp_path):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (5000, limits[1]))
    try:
        status, _, stderr = run_command("train", data, *FAST_OVERRIDES, "--out", tmp_path / "run")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 2
    assert "Free disk space" in stderr and "Traceback" not in stderr
    assert run_command("train", data, *FAST_OVERRIDES, "--out", tmp_path / "run").status == 0


def test_finished_run_is_not_modified(data, tmp_path):
    run = tmp_path / "run"
    mdetorch.train(data, *FAST_OVERRIDES, out=run)
    before = snapshot_files(run)
    mdetorch.train(data, *FAST_OVERRIDES, out=run)
    with pytest.raises(UserError, match="finished run"):
        mdetorch.train(data, *FAST_OVERRIDES, "seed=1", out=run)
    with pytest.raises(UserError, match="finished run"):
        mdetorch.finetune(run, data, out=run)
    assert snapshot_files(run) == before


def test_unfinished_run_rejects_different_settings_or_data(data, unfinished_run):
    before = snapshot_files(unfinished_run)
    with pytest.raises(UserError, match="differs in its settings"):
        mdetorch.train(data, *FAST_OVERRIDES, "seed=1", out=unfinished_run)
    (data / "a.txt").write_text((data / "a.txt").read_text().replace("beep", "hiss", 1))
    with pytest.raises(UserError, match="differs in its data"):
        mdetorch.train(data, *FAST_OVERRIDES, out=unfinished_run)
    assert snapshot_files(unfinished_run) == before


def test_loading_unfinished_run_explains_how_to_resume(unfinished_run):
    with pytest.raises(UserError, match="repeat its command to resume"):
        mdetorch.load(unfinished_run)


def test_keyboard_interrupt_explains_how_to_resume(run_command, data, tmp_path, monkeypatch):
    monkeypatch.setattr("mdetorch.training.run._train_model", Mock(side_effect=KeyboardInterrupt))
    status, _, stderr = run_command("train", data, "--out", tmp_path / "run")
    assert status == 130 and stderr.endswith("Interrupted. Repeat the command to resume.\n")


def test_log_names_initial_model_stages_and_report(run_command, monitor_run, data, tmp_path, caplog):
    with (data / "a.txt").open("a") as labels:
        labels.write("0.1\t0.5\tclick\n")
    run = tmp_path / "run"
    status, stdout, _ = run_command("train", data, f"init={monitor_run}", "trainer.max_steps=2", "--out", run)
    assert (status, stdout) == (0, f"{run}\n")
    for message in (f"Fine-tuning {monitor_run} in {run}", "Stage warm-up: 2 steps", "single example", "Listen to"):
        assert caplog.text.count(message) == 1
    assert str(run / "report.html") in caplog.messages[-1]


def test_temporary_directory_is_not_logged(data, caplog):
    mdetorch.train(data, *FAST_OVERRIDES)
    assert caplog.messages[0] == "Training"
    assert "mdetorch-" not in caplog.text


@pytest.mark.parametrize("directory", ["runs/py", "~/runs", Path("runs")])
def test_path_passed_as_override_is_rejected(data, directory):
    with pytest.raises(UserError, match="out="):
        mdetorch.train(data, directory)


def test_locked_run_directory_is_rejected(data, unfinished_run):
    with FileLock(unfinished_run / ".lock"), pytest.raises(UserError, match="Another process"):
        mdetorch.train(data, *FAST_OVERRIDES, out=unfinished_run)


def test_directory_with_conflicting_user_files_is_not_modified(data, tmp_path):
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "checkpoints/thesis.pt").write_text("user data")
    before = snapshot_files(tmp_path)
    with pytest.raises(UserError, match="not a run directory"):
        mdetorch.train(data, *FAST_OVERRIDES, out=tmp_path)
    assert snapshot_files(tmp_path) == before


def test_finetune_modifies_neither_initial_model_nor_working_directory(
    monitor, monitor_run, data, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    for labels in data.glob("*.txt"):
        labels.write_text(labels.read_text().replace("hiss", "steam"))
    before = snapshot_files(tmp_path)
    finetuned = mdetorch.finetune(monitor, data, "trainer.max_steps=3")
    assert set(finetuned.labels) == {*monitor.labels, "steam"}
    torch.testing.assert_close(monitor.state_dict(), mdetorch.load(monitor_run).state_dict(), rtol=0, atol=0)
    assert snapshot_files(tmp_path) == before


def test_ddp_ranks_produce_same_model_and_only_rank_zero_writes(scene, tmp_path):
    """A wrapper script saves the final model of each rank."""
    (tmp_path / "each_rank.py").write_text(
        "import os\n"
        "from mdetorch.cli.main import main\n"
        "from mdetorch.training import run\n"
        "train = run._train_model\n"
        "def train_and_save(data, config, directory, init):\n"
        "    model = train(data, config, directory, init)\n"
        "    model.save(f'rank{os.environ[\"LOCAL_RANK\"]}.ckpt')\n"
        "    return model\n"
        "run._train_model = train_and_save\n"
        "raise SystemExit(main())\n"
    )
    arguments = ["train", scene / "train", "trainer.max_steps=4", "trainer.strategy=ddp", "trainer.devices=2"]
    environment = os.environ | {
        "MASTER_ADDR": "127.0.0.1",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }
    process = subprocess.run(
        [sys.executable, "each_rank.py", *arguments],
        cwd=tmp_path,
        env=environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert (process.returncode, process.stdout) == (0, "runs/train\n"), process.stderr
    assert (tmp_path / "rank0.ckpt").read_bytes() == (tmp_path / "rank1.ckpt").read_bytes()
    assert (tmp_path / "rank0.ckpt").read_bytes() == read_model_bytes(tmp_path / "runs/train")
    assert [path.name for path in (tmp_path / "runs").iterdir()] == ["train"]
    assert (tmp_path / "runs/train/logs/train.log").read_text().count("Training in") == 1


def test_training_command_exits_without_leak_report(data, tmp_path):
    """Objects that are left frozen by `gc.freeze` make triton's bindings report leaks at exit."""
    with start_training(data, *FAST_OVERRIDES, "--out", tmp_path / "run") as process:
        _, stderr = process.communicate(timeout=300)
    assert process.returncode == 0, stderr
    assert "nanobind" not in stderr


def test_unfinished_run_of_format_2_is_rejected_with_instructions(data, unfinished_run):
    record = json.loads((unfinished_run / RUN_RECORD).read_text())
    del record["version"]
    (unfinished_run / RUN_RECORD).write_text(json.dumps(record))
    with pytest.raises(UserError, match=r"another mdetorch version .* delete .*checkpoints and repeat"):
        mdetorch.train(data, *FAST_OVERRIDES, out=unfinished_run)
    shutil.rmtree(unfinished_run / "checkpoints")
    mdetorch.train(data, *FAST_OVERRIDES, out=unfinished_run)
    assert (unfinished_run / "model.ckpt").is_file()


@pytest.mark.parametrize(
    ("override", "settings_digest", "model_digest"),
    [
        (
            "task=classify",
            "0682e8ecd5666132ee672064d12faaf61c01fb7a392a2519afb8950bc3c42b46",
            "1391876e63685b7da0e6a923dc6c4c106590930a70cdf4665088614cae243c44",
        ),
        (
            f"init={MODEL_DIRECTORY / 'monitor-2.ckpt'}",
            "c333f0f8fbec8d6ba20adb334cd238be6e0a95208be52e9199050443db8bf500",
            "952abb811582d034a52a6d38e14bada7a6c2a2f9fd7ea9024acb2577e7e92c3c",
        ),
    ],
    ids=["demo classifier", "fine-tuned monitor"],
)
def test_finished_run_of_format_2_is_recognized(tmp_path, caplog, override, settings_digest, model_digest):
    """The digests are those that release 0.2.0 records for these commands."""
    data = None
    data_digest = "453eccc362af224cd9d825899caa1bf9ba0572d753f01d144ac8df5f94e98912"
    if override.startswith("init="):
        data = tmp_path / "data"
        data.mkdir()
        soundfile.write(data / "a.wav", np.zeros(8000), 8000)
        os.utime(data / "a.wav", ns=(10**18, 10**18))
        (data / "a.txt").write_text("0.25\t0.5\tbeep\n0.75\t0.75\tbeep\n")
        data_digest = "e5c3f6d3d92758883e69417c8cb3de47e18862c2f67cd03c49cb6d48c4bb672f"
    run = tmp_path / "run"
    run.mkdir()
    shutil.copy(MODEL_DIRECTORY / "monitor-2.ckpt", run / "model.ckpt")
    record = {"settings": settings_digest, "data": data_digest, "initial model": model_digest}
    (run / RUN_RECORD).write_text(json.dumps(record))
    before = snapshot_files(run)
    mdetorch.train(data, override, out=run)
    assert "already holds this run" in caplog.text
    with pytest.raises(UserError, match="holds a finished run"):
        mdetorch.train(data, override, "seed=1", out=run)
    assert snapshot_files(run) == before
