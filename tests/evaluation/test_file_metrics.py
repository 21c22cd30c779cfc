"""File-level AUC and pAUC, against scikit-learn."""

import json

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from mdetorch.evaluation.file_metrics import compute_file_auc


@pytest.mark.parametrize("max_rate", [1.0, 0.1])
@pytest.mark.parametrize("seed", range(20))
def test_file_auc_matches_scikit_learn(seed, max_rate):
    rng = np.random.default_rng(seed)
    anomalous_mask = np.repeat([False, True], [rng.choice([1, 7, 10, 20, 33]), rng.integers(1, 20)])
    scores = rng.normal(anomalous_mask).round(seed % 3)  # rounding creates ties
    expected = roc_auc_score(anomalous_mask, scores, max_fpr=max_rate)
    assert compute_file_auc(scores, anomalous_mask, max_rate) == pytest.approx(expected)


@pytest.mark.parametrize("anomalous_mask", [[], [True, True], [False]])
def test_file_auc_is_undefined_without_both_kinds_of_file(anomalous_mask):
    assert compute_file_auc(np.zeros(len(anomalous_mask)), np.array(anomalous_mask, bool), 1.0) is None


def test_evaluate_ranks_files_by_the_summary_score(monitor, monitor_run, write, run_command, tmp_path):
    rng = np.random.default_rng(0)
    anomalous_mask = np.arange(12) % 3 == 0
    for index, is_anomalous in enumerate(anomalous_mask):
        audio = 0.003 * rng.normal(size=16000) + rng.uniform(0, 0.01 + 0.01 * is_anomalous) * np.sin(np.arange(16000))
        write(tmp_path / "data" / f"{index:02}.wav", audio, [(0, 1, "irregular" if is_anomalous else "ignore")])
    result = run_command("evaluate", monitor_run, tmp_path / "data", "--out", tmp_path / "out")
    metrics = json.loads((tmp_path / "out" / "metrics.json").read_text())
    scores = monitor.summary(tmp_path / "data")["score"]
    report = (tmp_path / "out" / "report.html").read_text()
    for key, name, max_rate in [("file_auc", "AUC", None), ("file_pauc", "pAUC", 0.1)]:
        assert metrics[key] == pytest.approx(100 * roc_auc_score(anomalous_mask, scores, max_fpr=max_rate), abs=0.01)
        assert f"file {name} {metrics[key]:.2f}%" in result.stdout
        assert f"File {name}" in report
