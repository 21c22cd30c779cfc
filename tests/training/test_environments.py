"""Training on clusters and in read-only installations, and with other precisions and devices."""

import os
import subprocess
import sys

import pytest
from lightning.pytorch.accelerators import MPSAccelerator
from lightning.pytorch.utilities import rank_zero_only

import mdetorch
from mdetorch import UserError
from mdetorch.inference.audio import analyze_audio

FAST_OVERRIDES = ["experiment=mde", "features=paper", "trainer.max_steps=3"]


@pytest.mark.parametrize(
    "extra_variables", [{}, {"SLURM_NTASKS_PER_NODE": "4", "SLURM_LOCALID": "3", "SLURM_NODEID": "0"}]
)
def test_single_device_run_in_any_slurm_task_writes_outputs(scene, tmp_path, monkeypatch, extra_variables):
    for name, value in {"SLURM_NTASKS": "4", "SLURM_PROCID": "3", "SLURM_JOB_NAME": "train", **extra_variables}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(rank_zero_only, "rank", 3)  # as Lightning sets it when it is imported there
    model = mdetorch.train(scene / "train", *FAST_OVERRIDES, out=tmp_path)
    assert mdetorch.load(tmp_path).labels == model.labels
    assert (tmp_path / "report.html").is_file() and list(tmp_path.glob("logs/*/metrics.csv"))


def test_mixed_precision_gives_finite_scores(scene):
    monitor = mdetorch.train(scene / "train", "trainer.max_steps=2", "trainer.precision=bf16-mixed")
    assert all(result.scores.isfinite().all() for result in analyze_audio(monitor, scene / "train" / "a.wav"))


@pytest.mark.parametrize("precision", ["64-true", "64", "bf16-true"])
def test_non_float32_precision_is_rejected_before_writing(scene, tmp_path, precision):
    with pytest.raises(UserError, match=rf"trainer\.precision={precision} "):
        mdetorch.train(scene / "train", f"trainer.precision={precision}", out=tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_classifier_is_rejected_on_mps(clip_directory, classifier_run, run_command, monkeypatch):
    monkeypatch.setattr(MPSAccelerator, "is_available", staticmethod(lambda: True))
    monkeypatch.setattr(MPSAccelerator, "parse_devices", staticmethod(lambda devices: [0]))
    with pytest.raises(UserError, match="float64"):
        mdetorch.train(clip_directory, "task=classify", "trainer.accelerator=mps")
    status, _, stderr = run_command("classify", classifier_run, clip_directory, "--device", "mps")
    assert status == 2 and "float64" in stderr


@pytest.mark.parametrize("home_is_writable", [True, False])
def test_hmm_kernels_load_in_read_only_installation(tmp_path, home_is_writable):
    """File permissions do not restrict root, so `os.makedirs` is patched to fail for numba's cache directories."""
    program = f"""
import os
original_makedirs = os.makedirs
def deny_cache_directories(path, *arguments, **options):
    if "__pycache__" in str(path) or ("numba" in str(path) and not {home_is_writable}):
        raise PermissionError(13, "Permission denied")
    original_makedirs(path, *arguments, **options)
os.makedirs = deny_cache_directories
from mdetorch.hmm import lattice, mixtures
values = [*vars(lattice).values(), *vars(mixtures).values()]
print([value.stats.cache_path for value in values if hasattr(value, "py_func")])
"""
    environment = {**os.environ, "HOME": str(tmp_path), "XDG_CACHE_HOME": str(tmp_path), "NUMBA_CACHE_DIR": ""}
    process = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert (str(tmp_path) in process.stdout) == home_is_writable
