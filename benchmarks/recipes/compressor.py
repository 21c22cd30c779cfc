"""`compressor`: clips of 2 s of an air compressor in three normal states. The test split is from later days."""

import re
from pathlib import Path

from benchmarks.recipes.common import Clones, Source, write_recording

SOURCE = Source(
    "kingofrichnight/Air-compressor-sound-monitoring-system",
    "1c70c7b7e094e8f273b09c613e5c80696219be9c",
    "kingofrichnight, air compressor sound monitoring",
    "not stated",
)
EXCLUDED_DATE = "20260302"
LAST_TRAINING_DATE = "20260329"


def build_compressor(clones: Clones, directory: Path) -> None:
    clone = clones.open(SOURCE)
    for index, path in enumerate(clone.list_paths(r"^Audio/.*wav$")):
        date, time = re.findall(r"(2026\d{4})_(\d{6})", path)[0]
        if date != EXCLUDED_DATE and index % 3 == 0:
            split = "train" if date <= LAST_TRAINING_DATE else "test"
            state = Path(path).parts[1].lower()
            write_recording(directory / split / f"{date}_{time}_{state}_{index}", clone.read_audio(path) * 0.5, [])
