"""A reader for the directory layout of DCASE task 2: MACHINE/train and MACHINE/test, with labels in the file names.

Names are `section_00_source_test_anomaly_0001.wav` since 2021, optionally with attributes after the number, and
`normal_id_00_00000001.wav` in 2020. A machine ID of 2020 counts as a section.
"""

import re
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import soundfile

from benchmarks import BenchmarkError
from benchmarks.recordings import IRREGULAR, Event, Recording

TEST_DIRECTORIES = ("test", "source_test", "target_test")  # the last two are the layout of 2021
NAME_PATTERNS = (
    re.compile(r"(?P<section>section_\d+)_(?:source|target)_(?:train|test)_(?P<state>normal|anomaly)_\d+"),
    re.compile(r"(?P<state>normal|anomaly)_(?P<section>id_\d+)_\d+"),
)


class ClipName(NamedTuple):
    section: str
    is_anomalous: bool


class Section(NamedTuple):
    """The clips of one section, with both domains pooled. `name` is like `fan/section_00`."""

    name: str
    train: list[Recording]
    test: list[Recording]


def parse_clip_name(path: Path) -> ClipName:
    for pattern in NAME_PATTERNS:
        if match := pattern.match(path.name):
            return ClipName(match["section"], match["state"] == "anomaly")
    raise BenchmarkError(
        f"{path} has no section and label in its name. Expected a name like section_00_source_test_anomaly_0001.wav "
        "or normal_id_00_00000001.wav. The clips of an evaluation set must first be renamed from its ground truth."
    )


def read_sections(root: Path) -> list[Section]:
    """Return each section that has test clips. `root` is one machine's directory, or contains several."""
    machine_directories = [path.parent for path in sorted([*root.glob("train"), *root.glob("*/train")])]
    sections = []
    for directory in machine_directories:
        training_clips = _read_clips([directory / "train"])
        for section, test_clips in _read_clips([directory / name for name in TEST_DIRECTORIES]).items():
            if section not in training_clips:
                raise BenchmarkError(f"{directory} has test clips of {section}, but no training clips of it.")
            sections.append(Section(f"{directory.resolve().name}/{section}", training_clips[section], test_clips))
    if not sections:
        raise BenchmarkError(f"{root} has no DCASE task 2 data: expected WAV files in MACHINE/train and MACHINE/test.")
    return sections


def _read_clips(directories: list[Path]) -> dict[str, list[Recording]]:
    clips = defaultdict(list)
    for path in sorted(path for directory in directories for path in directory.glob("*.wav")):
        name = parse_clip_name(path)
        duration = soundfile.info(path).duration
        events = [Event(0.0, duration, IRREGULAR)] if name.is_anomalous else []
        clips[name.section].append(Recording(path, duration, events))
    return dict(sorted(clips.items()))
