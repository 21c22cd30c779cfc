"""`owl` and `pitta`: field recordings in which only one species is labelled."""

import csv
from collections.abc import Sequence
from pathlib import Path

from benchmarks.recipes.common import SAMPLE_RATE, Clone, Clones, Source, write_recording
from benchmarks.recordings import Event

SOURCE = Source(
    "QutEcoacoustics/recognizer_workshop",
    "d4b96af03fc035d83efe47da73cf6e44b593da59",
    "QUT Ecoacoustics, recognizer workshop",
    "CC BY-SA 4.0",
)
SUBDIRECTORY_PATTERNS = {"with": "(positive|pos)", "without": "(negative/neg_1|neg)"}


def build_survey(clones: Clones, directory: Path, root: str, label: str, split_cycle: Sequence[str]) -> None:
    """Assign the recordings below `root` to the splits of `split_cycle` in turn."""
    clone = clones.open(SOURCE)
    for presence, pattern in SUBDIRECTORY_PATTERNS.items():
        candidates = clone.list_paths(rf"{root}/{pattern}/.*wav$")
        paths = [path for path in candidates if "(1)" not in path and clone.try_read_bytes(path)]
        for index, path in enumerate(paths):
            samples = clone.read_audio(path)
            events = _read_selections(clone, path, label, len(samples) / SAMPLE_RATE) if presence == "with" else []
            split = split_cycle[index % len(split_cycle)]
            write_recording(directory / split / f"{presence}_{index + 1:02}", samples * 0.9, events)


def _read_selections(clone: Clone, audio_path: str, label: str, duration: float) -> list[Event]:
    table = clone.read_text(audio_path.removesuffix(".wav") + ".Table.1.selections.txt")
    rows = csv.DictReader(table.splitlines(), delimiter="\t")
    spans = sorted({(float(row["Begin Time (s)"]), float(row["End Time (s)"])) for row in rows})
    return [Event(onset, min(offset, duration), label) for onset, offset in spans if offset > onset]
