"""`cattle`: bites, chews and chew-bites of grazing cows. The labels are wider than the sounds."""

from pathlib import Path

from benchmarks.recipes.common import Clones, Source, write_recording
from benchmarks.recordings import Event

SOURCE = Source(
    "sinc-lab/dataset-jaw-movements",
    "4f581e53d866ff72a0c64bdd659233085ab04737",
    "Vanrell et al., Data in Brief 2020; labelled by two experts",
    "not stated",
)
SPLIT_CYCLE = ("train", "test", "dev", None)


def build_cattle(clones: Clones, directory: Path) -> None:
    clone = clones.open(SOURCE)
    paths = [path for path in clone.list_paths(r"audios/.*\.wav$") if clone.try_read_bytes(path)]
    for index, path in enumerate(paths):
        if split := SPLIT_CYCLE[index % len(SPLIT_CYCLE)]:
            stem = Path(path).stem
            rows = [line.split() for line in clone.read_text(f"labels/{stem}.txt").splitlines() if line.strip()]
            events = [Event(float(onset), float(offset), label) for onset, offset, label in rows]
            write_recording(directory / split / stem, clone.read_audio(path) * 0.9, events)
