import itertools
import json
import shutil
from functools import partial
from typing import NamedTuple

import numpy as np
import pytest
import soundfile
import torch
from sklearn.metrics import accuracy_score, balanced_accuracy_score

import mdetorch
from mdetorch import UserError
from mdetorch.evaluation.classifier import evaluate_classifier
from mdetorch.io.clips import Clip
from mdetorch.reports.classifier import write_classifier_report
from mdetorch.reports.text import format_classifier_summary
from mdetorch.synthetic import household
from mdetorch.training.classifier import train
from mdetorch.training.classifier.dataset import assign_group_folds

LABELS = ["hiss", "hum", "warble"]
CORRECT_PREDICTIONS = [{label} for label in LABELS]
SMALL_SEARCH = ["classifier.hmm.states=[1,2]", "classifier.hmm.mixtures=[1,2]", "classifier.inner_folds=2"]
SHORT_RUN = ["trainer.max_steps=10", "trainer.enable_progress_bar=false", "classifier.jobs=1"]
FEW_SYSTEMS = ["classifier.kernel.summaries=[cepstra,wide_patches]", "classifier.hmm.features=[cepstra,wide_patches]"]
SMALL_CLASSIFIER = ["task=classify", *FEW_SYSTEMS, *SMALL_SEARCH, *SHORT_RUN]


class TableRow(NamedTuple):
    path: object
    label: str
    group: str = ""
    fold: int | str = ""


def write_table(directory, rows):
    directory.mkdir(exist_ok=True)
    lines = [",".join(map(str, row)) for row in [TableRow._fields, *rows]]
    (directory / "clips.csv").write_text("\n".join(lines))
    return directory / "clips.csv"


def list_rows(clip_directory, labels, indices):
    return [TableRow(clip_directory / label / f"{index}.wav", label) for label in labels for index in indices]


def predict_test_labels(classifier, clip_directory):
    """Return, for each true label, the set of labels predicted for its clips 8 and 9."""
    return [
        {classifier.classify(clip_directory / label / f"{index}.wav").label for index in (8, 9)} for label in LABELS
    ]


def write_noisy_copies(clip_directory, output_directory, indices):
    """Simulate another microphone by adding high-frequency noise to the clips."""
    for label, index in itertools.product(LABELS, indices):
        audio, sample_rate = soundfile.read(clip_directory / label / f"{index}.wav")
        noise = 0.15 * np.diff(np.random.default_rng(index).normal(size=len(audio) + 1))
        (output_directory / label).mkdir(parents=True, exist_ok=True)
        soundfile.write(output_directory / label / f"{index}.wav", audio + noise, sample_rate)
    return output_directory


def read_metrics(run_directory):
    return json.loads((run_directory / "metrics.json").read_text())


def find_changed_parts(original, finetuned):
    finetuned_state = finetuned.state_dict()
    changed_keys = [key for key, value in original.state_dict().items() if not torch.equal(value, finetuned_state[key])]
    return {part for part in ("hmms", "kernels", "mixture.experts") for key in changed_keys if key.startswith(part)}


def test_default_run_reports_search_and_systems(classifier_run):
    metrics = read_metrics(classifier_run)
    report = (classifier_run / "report.html").read_text()
    assert (metrics["accuracy"], metrics["clips"]) == (100, 30)
    search = metrics["search"]["hum on cepstra"]
    assert {"modulation", "joint", f"HMM {search['nominee']} on cepstra"} <= set(metrics["systems"])
    assert search["nominee"] == min(search["description_lengths"], key=search["description_lengths"].get)
    for text in ("Topology search", "Mixture and single systems", "wide_patches", "Training"):
        assert text in report


@pytest.mark.parametrize(
    "overrides",
    [
        ["experiment=moe_a", "features=paper", "classifier.posterior=paper", "classifier.mixture.shared=false"],
        ["experiment=moe_a", "classifier.mixture.gate=soft"],
        ["task=classify", "classifier.hmm.most_systems=0", "classifier.kernel.summaries=[onsets]"],
        ["task=classify", "classifier.hmm.features=[frames,onsets]", "classifier.kernel.summaries=[]"],
    ],
)
def test_each_variant_classifies_test_clips(overrides, clip_directory, tmp_path):
    table = write_table(tmp_path, list_rows(clip_directory, LABELS, range(8)))
    classifier = mdetorch.train(table, *overrides, *SMALL_SEARCH, *SHORT_RUN)
    assert predict_test_labels(classifier, clip_directory) == CORRECT_PREDICTIONS


def test_moe_b_cross_validation_reports_folds_and_groups(clip_directory, tmp_path):
    rows = [
        TableRow(clip_directory / label / f"{index}.wav", label, group=f"home {index // 2}", fold=1 + index // 4)
        for label, index in itertools.product(LABELS, range(8))
    ]
    overrides = ["experiment=moe_b", "classifier.mixture.groups=[[hum,warble]]", "classifier.test_fold=all"]
    mdetorch.train(write_table(tmp_path, rows), *overrides, *SMALL_SEARCH, *SHORT_RUN, out=tmp_path / "run")
    metrics = read_metrics(tmp_path / "run")
    assert [(fold["fold"], fold["clips"]) for fold in metrics["folds"]] == [("1", 12), ("2", 12)]
    assert (metrics["accuracy"], metrics["gate_error"]) == (100, 0)
    assert metrics["folds"][0]["groups"][0] == {"labels": ["hum", "warble"], "clips": 8, "accuracy": 100}
    assert metrics["groups"][0] == {"labels": ["hum", "warble"], "clips": 16, "accuracy": 100}
    assert "Gate and groups" in (tmp_path / "run" / "report.html").read_text()


def test_test_fold_and_validation_groups_do_not_leak_into_training(clip_directory, tmp_path):
    """Each clip has a duplicate in its group, and its label is independent of its sound."""
    rows = []
    for index, sound_index, copy_name in itertools.product(range(10), range(3), "ab"):
        path = tmp_path / f"{copy_name}{sound_index}{index}.wav"
        shutil.copy(clip_directory / LABELS[sound_index] / f"{index}.wav", path)
        rows.append(TableRow(path, "xy"[index % 2], group=f"{sound_index}{index}", fold=1 if index <= 5 else 2))
    table = write_table(tmp_path, rows)
    for run_name, overrides in {"inner": [], "outer": ["classifier.test_fold=2"]}.items():
        classifier = mdetorch.train(table, *SMALL_CLASSIFIER, *overrides, out=tmp_path / run_name)
        metrics = read_metrics(tmp_path / run_name)
        assert max(result["accuracy"] for result in [metrics, *metrics["systems"].values()]) < 80
    assert len(classifier.kernels[0].machine.exemplars) == 36


def test_training_without_data_learns_five_imbalanced_synthetic_classes(tmp_path, monkeypatch):
    monkeypatch.setattr(household, "write_household", partial(household.write_household, families=4, clips=16))
    classifier = mdetorch.train(None, *SMALL_CLASSIFIER, out=tmp_path)
    assert classifier.labels == ["distant_speech", "footsteps", "kitchen", "sudden_noise", "tv"]
    assert min(read_metrics(tmp_path)["recall"].values()) >= 50


def test_inner_folds_keep_groups_whole_and_stratify_minority_class():
    classes = np.repeat([0, 1], [465, 44])
    groups = np.arange(509) // 4
    folds = assign_group_folds(classes, groups.astype(str).tolist(), 5, seed=0)
    assert len(set(zip(groups, folds, strict=True))) == len(set(groups))
    assert np.bincount(folds[classes == 1]).min() >= 8


def test_resumed_run_gives_identical_model_and_other_seed_does_not(clip_directory, tmp_path, monkeypatch):
    mdetorch.train(clip_directory, *SMALL_CLASSIFIER, out=tmp_path / "uninterrupted")
    mdetorch.train(clip_directory, *SMALL_CLASSIFIER, "seed=1", out=tmp_path / "other_seed")
    with monkeypatch.context() as patch:
        patch.setattr(train, "write_classifier_report", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            mdetorch.train(clip_directory, *SMALL_CLASSIFIER, out=tmp_path / "resumed")
    mdetorch.train(clip_directory, *SMALL_CLASSIFIER, out=tmp_path / "resumed")
    expected = (tmp_path / "uninterrupted" / "model.ckpt").read_bytes()
    assert (tmp_path / "resumed" / "model.ckpt").read_bytes() == expected
    assert (tmp_path / "other_seed" / "model.ckpt").read_bytes() != expected
    assert read_metrics(tmp_path / "resumed") == read_metrics(tmp_path / "uninterrupted")


@pytest.mark.parametrize(("clip_counts", "validated_count"), [((1, 1, 1), 0), ((6, 6, 1), 12)])
def test_class_with_one_clip_is_trained_and_reported_unvalidated(
    clip_counts, validated_count, clip_directory, tmp_path
):
    rows = []
    for label, clip_count in zip(LABELS, clip_counts, strict=True):
        rows += list_rows(clip_directory, [label], range(clip_count))
    classifier = mdetorch.train(write_table(tmp_path, rows), *SMALL_CLASSIFIER, out=tmp_path / "run")
    metrics = read_metrics(tmp_path / "run")
    assert predict_test_labels(classifier, clip_directory) == CORRECT_PREDICTIONS
    assert metrics["clips"] == validated_count
    assert "warble" in metrics["notes"][0]


def test_silent_and_four_sample_clips_give_finite_model(tmp_path):
    for label, samples in {"silence": np.zeros(800), "click": np.array([0, 0.5, -0.5, 0])}.items():
        (tmp_path / label).mkdir()
        for index in range(3):
            soundfile.write(tmp_path / label / f"{index}.wav", samples, 8000)
    classifier = mdetorch.train(tmp_path, *SMALL_CLASSIFIER, out=tmp_path / "run")
    rejection_reasons = read_metrics(tmp_path / "run")["search"]["click on cepstra"]["rejected"]
    assert rejection_reasons["A1x1"].startswith("fewer than 10 frames")
    assert classifier.classify(np.zeros(300), 8000).label == "silence"
    assert classifier(torch.randn(8000)).isfinite().all()


@pytest.mark.parametrize(
    "overrides", [SMALL_CLASSIFIER, ["experiment=moe_b", "classifier.mixture.shared=false", *SMALL_SEARCH, *SHORT_RUN]]
)
def test_finetuning_adds_class_and_keeps_absent_classes(overrides, clip_directory, tmp_path):
    old_table = write_table(tmp_path / "old", list_rows(clip_directory, ["hum", "warble"], range(8)))
    new_table = write_table(tmp_path / "new", list_rows(clip_directory, ["hiss"], range(3)))
    classifier = mdetorch.train(old_table, *overrides)
    finetuned = mdetorch.finetune(classifier, new_table, *SHORT_RUN)
    assert classifier.labels == ["hum", "warble"]
    assert finetuned.labels == ["hum", "warble", "hiss"]
    assert predict_test_labels(finetuned, clip_directory) == CORRECT_PREDICTIONS
    assert torch.equal(finetuned.hmms[0].hmms.means[:2], classifier.hmms[0].hmms.means)


@pytest.mark.parametrize(
    ("freeze", "changed_parts"), [("[hmms]", {"kernels", "mixture.experts"}), ("[kernels,experts,gate]", {"hmms"})]
)
def test_finetuning_changes_only_unfrozen_parts(freeze, changed_parts, classifier, clip_directory, tmp_path):
    data_directory = write_noisy_copies(clip_directory, tmp_path, range(2))
    finetuned = mdetorch.finetune(classifier, data_directory, f"freeze={freeze}", *SHORT_RUN)
    assert find_changed_parts(classifier, finetuned) == changed_parts


def test_freezing_unknown_part_raises_error(classifier, clip_directory):
    with pytest.raises(UserError, match="no part encoder to freeze"):
        mdetorch.finetune(classifier, clip_directory, "freeze=[encoder]")


def test_finetuning_adapts_to_another_microphone(classifier, clip_directory, tmp_path):
    training_directory = write_noisy_copies(clip_directory, tmp_path / "training", range(4))
    test_directory = write_noisy_copies(clip_directory, tmp_path / "test", (8, 9))
    finetuned = mdetorch.finetune(classifier, training_directory, *SHORT_RUN)
    assert predict_test_labels(classifier, test_directory) != CORRECT_PREDICTIONS
    assert predict_test_labels(finetuned, test_directory) == CORRECT_PREDICTIONS
    assert predict_test_labels(finetuned, clip_directory) == CORRECT_PREDICTIONS


def test_evaluation_matches_sklearn_and_report_escapes_labels(classifier, clip_directory, tmp_path):
    sounds = ["hum"] * 3 + ["hiss"] * 3
    labels = ["hum", "hum", "hiss", "hiss", "hiss", "<b>$x$"]
    clips = [Clip(clip_directory / sounds[index] / f"{index}.wav", labels[index], "", None) for index in range(6)]
    metrics = evaluate_classifier(classifier, clips)
    write_classifier_report(metrics, tmp_path, classifier.sample_rate, None)
    assert metrics == read_metrics(tmp_path)
    assert metrics["accuracy"] == pytest.approx(100 * accuracy_score(labels, sounds))
    assert metrics["mean_recall"] == pytest.approx(100 * balanced_accuracy_score(labels, sounds))
    assert metrics["confusions"]["hiss"] == metrics["systems"]["cepstra"]["confusions"]["hiss"] == {"hiss": 2, "hum": 1}
    assert "no class for these labels" in format_classifier_summary(metrics)
    report = (tmp_path / "report.html").read_text()
    assert "&lt;b&gt;$x$" in report
    assert "<b>" not in report
    assert report.count("<audio") == 2


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("classifier.hmm.kinds=[E]", "kinds.0 is 'E', but must be 'A', 'B', 'C' or 'D'"),
        ("classifier.hmm.states=[0]", "states.0 is 0, but must be greater than or equal to 1"),
        ("classifier.hmm.mixtures=[]", r"mixtures is \[\], but must not be empty"),
        ("classifier.kernel.summaries=[frames]", "summaries.0 is 'frames', but must be one of cepstra, quantiles"),
        ("classifier.jobs=0", "classifier.jobs is 0"),
        ("classifier.mixture.groups=[[hum]]", "needs a gate"),
        ("classifier.test_fold=all", "column named fold"),
        ("features.hop_ms=-1", "hop_ms is -1, but must be greater than 0"),
        ("features.sample_rate=0", "features.sample_rate"),
    ],
)
def test_invalid_setting_raises_error_naming_key(override, message, clip_directory):
    with pytest.raises(UserError, match=message):
        mdetorch.train(clip_directory, "task=classify", override)


def test_single_class_and_all_empty_clips_are_reported(clip_directory, tmp_path):
    shutil.copytree(clip_directory / "hum", tmp_path / "hum")
    with pytest.raises(UserError, match="two classes or more"):
        mdetorch.train(tmp_path, *SMALL_CLASSIFIER)
    (tmp_path / "none").mkdir()
    for name in "ab":
        soundfile.write(tmp_path / "none" / f"{name}.wav", np.zeros(0), 8000)
    with pytest.raises(UserError, match=r"(?s)a\.wav has no samples.*b\.wav has no samples"):
        mdetorch.train(tmp_path, *SMALL_CLASSIFIER)
