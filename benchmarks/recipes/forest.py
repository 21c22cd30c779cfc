"""33 minutes from one recorder in a Kenyan forest, over 28 hours: `forest` for anomalies, `turaco` for weak labels."""

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.recipes.common import ClipRow, Clones, Source, write_clip_table, write_recording
from benchmarks.recipes.foreign_sounds import ForeignSoundMixer, Mixture
from benchmarks.recordings import BACKGROUND

SOURCE = Source(
    "ciiram/HTuraco",
    "125b1a2dc984a40b559272e32ddb5845c8df3209",
    "Ciira wa Maina, Hartlaub's turaco recordings",
    "not stated",
)
SPLITS = ("train", "dev", "test")


class Minute(NamedTuple):
    """Six clips of 10 s, and the weak label of each. `stem` is the start time."""

    stem: str
    clips: list[np.ndarray]
    labels: list[str]


def build_forest(clones: Clones, directory: Path) -> None:
    mixer = ForeignSoundMixer(clones, ["chainsaw", "dog_bark", "baby_cry", "speech", "cough"], seed=4)
    for index, minute in enumerate(_read_minutes(clones)):
        split = SPLITS[index % len(SPLITS)]
        samples = np.concatenate(minute.clips)
        mixture = Mixture(samples, []) if split == "train" else mixer.mix_into(samples, 20)
        write_recording(directory / split / minute.stem, mixture.samples * 0.5, mixture.events, as_ogg=True)


def build_turaco(clones: Clones, directory: Path) -> None:
    rows = []
    for index, minute in enumerate(_read_minutes(clones)):
        for number, (samples, label) in enumerate(zip(minute.clips, minute.labels, strict=True), 1):
            write_recording(directory / f"{minute.stem}_{number}", samples * 0.5, events=None, as_ogg=True)
            rows.append(ClipRow(f"{minute.stem}_{number}.ogg", label, minute.stem, str(index % len(SPLITS) + 1)))
    write_clip_table(directory, rows)


def _read_minutes(clones: Clones) -> Iterator[Minute]:
    clone = clones.open(SOURCE)
    rows = csv.reader(clone.read_text("Data/AllFilesAnnotation.csv").splitlines())
    labels = {row[0]: "turaco" if row[1] == "1" else BACKGROUND for row in rows if row and row[0].endswith(".wav")}
    for prefix in sorted({name.rpartition("_")[0] for name in labels}):
        names = [f"{prefix}_{number}.wav" for number in range(1, 7)]
        digits = prefix.replace("-", "")
        clips = [clone.read_audio(f"Data/HT/{name}") for name in names]
        yield Minute(f"{digits[:8]}_{digits[8:]}00", clips, [labels[name] for name in names])
