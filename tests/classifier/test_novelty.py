from pathlib import Path

import numpy as np
import pytest
import torch

import mdetorch
from mdetorch import UserError
from mdetorch.training.classifier.novelty import fit_novelty

SAMPLE_RATE = 8000
TIMES = np.arange(SAMPLE_RATE // 2) / SAMPLE_RATE
CHIRP = np.sin(2 * np.pi * 3000 * TIMES**2)
CLICKS = 1.0 * (np.arange(len(TIMES)) % 900 == 0)
UNKNOWN_SOUNDS = [CHIRP, CLICKS, np.zeros_like(TIMES)]


def test_unknown_sounds_are_irregular_only_if_requested(classifier, clip_directory):
    known_paths = sorted(clip_directory.glob("*/[0-2].wav"))
    assert classifier.classify_many(known_paths, irregular=0.05) == classifier.classify_many(known_paths)
    expected = [("irregular", 1.0)] * len(UNKNOWN_SOUNDS)
    assert classifier.classify_many(UNKNOWN_SOUNDS, SAMPLE_RATE, irregular=0.05) == expected
    assert {label for label, _ in classifier.classify_many(UNKNOWN_SOUNDS, SAMPLE_RATE)} <= set(classifier.labels)


def test_finetuning_keeps_novelty_calibration(classifier, clip_directory, tmp_path):
    (tmp_path / "clips.csv").write_text(f"path,label\n{clip_directory / 'hum/0.wav'},hum")
    finetuned = mdetorch.finetune(classifier, tmp_path / "clips.csv", "classifier.jobs=1")
    assert finetuned.classify(CHIRP, SAMPLE_RATE, irregular=0.05).label == "irregular"
    assert finetuned.classify(clip_directory / "hiss/0.wav", irregular=0.05).label == "hiss"


@pytest.mark.parametrize("target_rate", [0.02, 0.2])
def test_false_positive_rate_matches_target(target_rate):
    torch.manual_seed(0)
    validation_scores, test_scores = torch.randn(2, 4000, 3, 5) * torch.arange(1, 6)
    classes = torch.randint(3, (4000,))
    novelty = fit_novelty(validation_scores, classes, 0.25)
    false_positive_rate = float((novelty(test_scores, classes) > 1 - target_rate).float().mean())
    assert false_positive_rate == pytest.approx(target_rate, rel=0.3)
    assert (novelty(test_scores + 100, classes) <= 1 - target_rate).all()


def test_format_1_classifier_rejects_irregular():
    classifier = mdetorch.load(Path(__file__).parents[1] / "models" / "classifier-1.ckpt")
    with pytest.raises(UserError, match="Train it again"):
        classifier.classify(CHIRP, SAMPLE_RATE, irregular=0.05)
