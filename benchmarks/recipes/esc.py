"""`esc10` and `esc50`: environmental sound clips in five folds, listed in clips.csv."""

from pathlib import Path

import numpy as np

from benchmarks.recipes.common import ClipRow, Clone, Clones, Source, write_clip_table, write_recording

ESC10_SOURCE = Source(
    "karolpiczak/ESC-10",
    "553c8f1743b9dba6b282e1323c3ca8fa76923448",
    "Piczak, ESC-10, 2015; clips by Freesound contributors",
    "CC BY 3.0",
)
ESC50_SOURCE = Source(
    "saraalemadi/DroneAudioDataset",
    "1f1ffb214c63215c95176dcb70dda246f8ad96c1",
    "Piczak, ESC-50, 2015; clips by Freesound contributors",
    "CC BY-NC 3.0",
)


def list_esc10_clips(clone: Clone) -> dict[str, list[str]]:
    """Return the paths of each class. The directory `001 - Dog bark` holds the class `dog_bark`."""
    clips: dict[str, list[str]] = {}
    for path in clone.list_paths(r"\.ogg$"):
        clips.setdefault(Path(path).parent.name[6:].lower().replace(" ", "_"), []).append(path)
    return clips


def build_esc10(clones: Clones, directory: Path) -> None:
    clone = clones.open(ESC10_SOURCE)
    rows = []
    for label, paths in list_esc10_clips(clone).items():
        (directory / label).mkdir(parents=True, exist_ok=True)
        for path in paths:
            name = Path(path).name
            (directory / label / name).write_bytes(clone.read_bytes(path))
            fold, recording_id, _ = name.split("-")
            rows.append(ClipRow(f"{label}/{name}", label, recording_id, fold))
    write_clip_table(directory, rows)


def build_esc50(clones: Clones, directory: Path) -> None:
    """This source stores each clip as five files of 1 s at 16 kHz, which are concatenated."""
    clone = clones.open(ESC50_SOURCE)
    rows = []
    for first_path in clone.list_paths(r"^Binary.*/[1-5]-\d+-[A-Z]-\d+0\.wav$"):
        prefix = first_path.removesuffix("0.wav")
        stem = Path(prefix).name
        samples = np.concatenate([clone.read_audio(f"{prefix}{index}.wav") for index in range(5)])
        write_recording(directory / stem, samples, events=None)
        fold, recording_id, _, class_index = stem.split("-")
        rows.append(ClipRow(f"{stem}.flac", f"class{class_index}", f"{fold}-{recording_id}", fold))
    write_clip_table(directory, rows)
