"""What `ResultCollector` derives from frame scores: AUCs and ranked excerpts."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from sklearn.metrics import roc_auc_score

from mdetorch.evaluation.collector import ResultCollector
from mdetorch.evaluation.monitor import compute_monitor_metrics
from mdetorch.events import Event
from mdetorch.inference.files import FileAnalysis
from mdetorch.io.corpus import Recording
from mdetorch.monitor.label_set import LabelSet
from mdetorch.monitor.stream import InferenceResult

pytestmark = pytest.mark.filterwarnings("error")

LABEL_SET = LabelSet(["background", "pump", "door"])
LABELS = LABEL_SET.labels
FIRST_TIME = 0.0125
HOP_SECONDS = 0.01


@pytest.fixture
def collector():
    monitor = SimpleNamespace(
        label_set=LABEL_SET, hop_seconds=HOP_SECONDS, threshold=3.0, detects_anomalies=True, settings={}
    )
    return ResultCollector(monitor, None, labelled=True)


def add_recording(collector, seconds, reference, detected, noise_std=0.1):
    """Add noisy scores that agree with `detected`, in uneven blocks. Return the frame times and the scores."""
    times = FIRST_TIME + HOP_SECONDS * np.arange(round(seconds / HOP_SECONDS) - 2)
    rng = np.random.default_rng(len(collector.recordings))
    scores = rng.normal(-1, noise_std, (len(LABELS), len(times))).astype(np.float32)
    for onset, offset, label in detected:
        scores[LABELS.index(label), (times >= onset) & (times < offset)] += 2
    blocks = torch.from_numpy(scores).tensor_split([0, 7, 1500], 1)
    results = [InferenceResult(block, block[LABEL_SET.irregular_index] + 3, []) for block in blocks]
    results.append(InferenceResult(torch.zeros(len(LABELS), 0), torch.zeros(0), [Event(*event) for event in detected]))
    recording = Recording(Path("a.wav"), "a.wav", seconds, 8000, [Event(*event) for event in reference])
    collector.add_recording(recording, FileAnalysis(FIRST_TIME, results))
    return times, scores


def test_auc_matches_scikit_learn(collector):
    reference = [(5, 9, "irregular"), (20, 21, "irregular"), (24, 27, "ignore")]
    times, scores = add_recording(collector, 30, reference, [(5, 8, "irregular"), (23, 28, "irregular")], noise_std=1.0)
    metrics = compute_monitor_metrics(collector, collector.build_tracks())
    is_evaluated = abs(times - 25.5) > 1.5
    is_anomalous = (abs(times - 7) < 2) | (abs(times - 20.5) < 0.5)
    irregular_scores = scores[LABEL_SET.irregular_index]
    for key, max_fpr in [("irregular_auc", None), ("irregular_partial_auc", 0.1)]:
        expected = roc_auc_score(is_anomalous[is_evaluated], irregular_scores[is_evaluated], max_fpr=max_fpr)
        assert metrics[key] == pytest.approx(100 * expected, abs=0.015)


def test_excerpts_with_most_errors_and_most_activity_are_kept(collector):
    def get_positions(excerpts):
        return [(excerpt.recording_index, round(excerpt.times[0])) for excerpt in excerpts]

    add_recording(collector, 60, [(1, 2, "pump"), (31, 34, "door")], [])
    reference = [(1, 2, "pump"), (3, 4, "door")]
    add_recording(collector, 60, reference, [*reference, (51, 53, "door")])
    ranked = collector.select_excerpts()
    assert get_positions(ranked.most_errors) == [(0, 30), (1, 50)]
    assert get_positions(ranked.most_active)[0] == (1, 0)
    assert len(collector.excerpts) == 4
