"""The layout, labels and determinism of the synthetic data sets."""

import csv
from collections import Counter
from itertools import pairwise

import numpy as np
import pytest
import soundfile

from mdetorch.synthetic.household import write_household
from mdetorch.synthetic.machine_room import generate_recording, write_machine_room


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*.*")}


def test_machine_room_has_irregular_events_only_in_test_split(tmp_path):
    write_machine_room(tmp_path)
    known_labels = {"voice", "phone", "clap"}
    for split, file_count, expected_labels in [("train", 4, known_labels), ("test", 1, known_labels | {"irregular"})]:
        paths = list((tmp_path / split).glob("*.wav"))
        assert len(paths) == file_count
        for path in paths:
            assert soundfile.info(path).samplerate == 8000
            assert soundfile.info(path).duration == 30
            lines = path.with_suffix(".txt").read_text().splitlines()
            assert {line.split("\t")[2] for line in lines} == expected_labels


@pytest.mark.parametrize("seed", range(10))
def test_machine_room_labels_cover_the_events(seed):
    samples, events = generate_recording(np.random.default_rng(seed), 10, include_irregular=True)
    indices = np.arange(len(samples))
    event_masks = [(indices >= round(8000 * event.onset)) & (indices < round(8000 * event.offset)) for event in events]
    background = samples[~np.any(event_masks, axis=0)]
    assert len({event.label for event in events}) == 4
    assert all(first.offset < second.onset for first, second in pairwise(events))
    assert all(samples[mask].var() > 1.5 * background.var() for mask in event_masks)
    assert np.abs(background).max() < 6 * background.std()
    assert np.abs(samples).max() < 1


def test_household_classes_are_imbalanced_and_occur_in_every_family(tmp_path):
    with write_household(tmp_path, families=3, clips=15, seconds=0.5).open() as file:
        rows = list(csv.DictReader(file))
    class_sizes = Counter(row["label"] for row in rows)
    assert len(class_sizes) == 5
    assert max(class_sizes.values()) > 2 * min(class_sizes.values())
    assert len({(row["group"], row["label"]) for row in rows}) == 15
    for row in rows:
        samples, sample_rate = soundfile.read(tmp_path / row["path"])
        assert 0.25 < len(samples) / sample_rate <= 0.5
        assert 0.05 < np.abs(samples).max() < 1


@pytest.mark.parametrize(
    ("write_dataset", "options"),
    [(write_machine_room, {"seconds": 4, "recordings": 1}), (write_household, {"families": 1})],
)
def test_seed_determines_files(write_dataset, options, tmp_path):
    for name, seed in [("first", 0), ("repeat", 0), ("other", 1)]:
        write_dataset(tmp_path / name, seed, **options)
    assert read_files(tmp_path / "first") == read_files(tmp_path / "repeat") != read_files(tmp_path / "other")
