"""Job fingerprints, and resuming the output directories of version 0.2.0."""

import hashlib
import json
import os
from pathlib import Path

import numpy as np
import pytest
import soundfile

import mdetorch
from mdetorch.inference.fingerprints import JobIdentity

MODEL_DIRECTORY = Path(__file__).parents[1] / "models"
MONITOR_PATH = MODEL_DIRECTORY / "monitor-2.ckpt"
CLASSIFIER_PATH = MODEL_DIRECTORY / "classifier-2.ckpt"
MTIME_NS = 1_700_000_000 * 10**9

# Version 0.2.0 computed the following values for the files of `audio_directory`.
FILE_VERSION = "64044 bytes at 1700000000000000000"
CONTEXT_DIGESTS = {"pump_20240601_220000": "35a48e6236997e04", "pump_20240601_220004": "b914ca413576682a"}
DETECT_JOBS = [
    ("paper-1", [], "9c8a3476846fbf4cf997ee0bdfced842748ad74398ff887c34fe090dd19051b0"),
    ("monitor-2", [], "e8c5a563091b919e534a0ea40df03538f55830e9c9426ceaf78b728962e12641"),
    ("normal-2", ["--sensitivity", 0.5], "82ad1197e4721c8642d3100eb9767e9dfaa29035ebc0868fa166b3e809749147"),
    (
        "monitor-2",
        ["--classifier", CLASSIFIER_PATH],
        "42bcec1b40458f656e4eca159f96f200ea2edb6718f26cd4ca94710c2b20170c",
    ),
]
SUMMARY_FINGERPRINT = "f57da6b2be1c04cca65c744034400ae6796f026d816c68334ff7e86dae2055e7"  # monitor-2, no options


def hash_text(text):
    return hashlib.sha256(text.encode()).hexdigest()


def write_log(path, records):
    path.write_text("".join(f"\n{json.dumps(record)}" for record in records))


@pytest.fixture
def audio_directory(tmp_path):
    """Two consecutive files of 4 s, with a fixed size and modification time."""
    directory = tmp_path / "audio"
    directory.mkdir()
    for stem in CONTEXT_DIGESTS:
        soundfile.write(directory / f"{stem}.wav", np.zeros(32_000), 8000)
        os.utime(directory / f"{stem}.wav", ns=(MTIME_NS, MTIME_NS))
    return directory


@pytest.fixture
def output_directory(tmp_path):
    (tmp_path / "out").mkdir()
    return tmp_path / "out"


@pytest.mark.parametrize(("model_name", "options", "fingerprint"), DETECT_JOBS)
def test_detect_resumes_legacy_directory(
    run_command, audio_directory, output_directory, model_name, options, fingerprint
):
    records = []
    for stem, context_digest in CONTEXT_DIGESTS.items():
        (output_directory / f"{stem}.txt").touch()
        entry = [hash_text(""), fingerprint, f"../audio/{stem}.wav", FILE_VERSION + context_digest]
        records += [[f"{stem}.txt", entry], [f"{stem}.txt", None]]
    write_log(output_directory / ".mdetorch-detect.jsonl", records)

    command = ["detect", MODEL_DIRECTORY / f"{model_name}.ckpt", audio_directory, "--out", output_directory, *options]
    assert "0 written, 2 skipped" in run_command(*command).stderr
    assert "2 written, 0 skipped" in run_command(*command, "--min-duration", 1).stderr


def test_summary_resumes_legacy_directory(run_command, audio_directory, output_directory):
    records = []
    for (stem, context_digest), start in zip(CONTEXT_DIGESTS.items(), ["22:00:00", "22:00:04"], strict=True):
        identity = {str(audio_directory / f"{stem}.wav"): [FILE_VERSION, context_digest, f"2024-06-01 {start}", None]}
        key = hash_text(json.dumps(["0.2.0", hash_text(SUMMARY_FINGERPRINT), identity]))
        period = [0.0, 4.0, f"2024-06-01T{start}", 1.25, 0.5, [3, 7], 1, 2.0]
        records.append([key, [[period], [period]]])
    write_log(output_directory / ".mdetorch-summary.jsonl", records)

    command = ["summary", MONITOR_PATH, audio_directory, "--out", output_directory]
    assert "2 recordings, 2 of them already done" in run_command(*command).stderr
    assert (output_directory / "summary.csv").read_text().count(",1.250000,0.500000,3,7\n") == 2
    assert "2 recordings, 0 of them already done" in run_command(*command, "--sensitivity", 1).stderr


def test_model_in_current_format_has_no_legacy_fingerprint(tmp_path):
    monitor = mdetorch.load(MONITOR_PATH)
    monitor.save(tmp_path / "monitor.ckpt")
    mdetorch.load(CLASSIFIER_PATH).save(tmp_path / "classifier.ckpt")
    assert JobIdentity(monitor, {}).compute_legacy_fingerprint() is not None
    assert JobIdentity(mdetorch.load(tmp_path / "monitor.ckpt"), {}).compute_legacy_fingerprint() is None
    assert JobIdentity(monitor, {}, mdetorch.load(tmp_path / "classifier.ckpt")).compute_legacy_fingerprint() is None


def test_fingerprint_depends_on_settings_models_and_version(monkeypatch):
    monitor = mdetorch.load(MONITOR_PATH)
    settings = {"a": 1, "b": 2}
    fingerprint = JobIdentity(monitor, settings).compute_fingerprint()
    assert JobIdentity(mdetorch.load(MONITOR_PATH), {"b": 2, "a": 1}).compute_fingerprint() == fingerprint
    assert JobIdentity(monitor, {"a": 1, "b": 3}).compute_fingerprint() != fingerprint
    assert JobIdentity(monitor, settings, mdetorch.load(CLASSIFIER_PATH)).compute_fingerprint() != fingerprint

    changed_monitor = mdetorch.load(MONITOR_PATH)
    changed_monitor.configure(sensitivity=1)
    assert JobIdentity(changed_monitor, settings).compute_fingerprint() != fingerprint

    monkeypatch.setattr("mdetorch.inference.fingerprints.__version__", "99.0.0")
    assert JobIdentity(monitor, settings).compute_fingerprint() != fingerprint
