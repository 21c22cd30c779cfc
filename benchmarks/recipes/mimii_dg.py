"""`fan`, `fan-normal` and `bearing`: small subsets of DCASE task 2, not comparable with its official results."""

from pathlib import Path

from benchmarks.recipes.common import Clone, Clones, Source, write_machine_clip

FAN_SOURCE = Source(
    "MinchalaVenkatSunil/Dcase2023Dataset",
    "369ff7099d500c92a8c003ac7130db4390ae6c23",
    "Dohi et al., MIMII DG, as used in DCASE task 2",
    "not verified",
)
BEARING_SOURCE = FAN_SOURCE._replace(
    repository="1010code/bearing-anomalous-sound-detection", commit="2eb1bc8782c964f1b6cc7480998a3af1d3d19cd9"
)
FAN_ROOT = "inputs/dev_data/dev_fan/fan"
CLIP_COUNTS = {  # by split, domain and state
    ("train", "source", "normal"): 45,
    ("train", "target", "normal"): 5,
    ("test", "source", "normal"): 25,
    ("test", "source", "anomaly"): 25,
    ("test", "target", "normal"): 25,
    ("test", "target", "anomaly"): 25,
}


def build_fan(clones: Clones, directory: Path) -> None:
    _write_section(clones.open(FAN_SOURCE), FAN_ROOT, 0, directory)


def build_bearing(clones: Clones, directory: Path) -> None:
    for section in range(3):
        _write_section(clones.open(BEARING_SOURCE), "dataset/2022/bearing", section, directory / f"section{section}")


def build_fan_normal(clones: Clones, directory: Path) -> None:
    """Normal clips that `fan` does not use: 10 minutes for training, and an hour for counting false alarms."""
    clone = clones.open(FAN_SOURCE)
    for index, path in enumerate(clone.list_paths(rf"^{FAN_ROOT}/train/section_00_source_.*wav$")[100:520]):
        name = Path(path).stem.removeprefix("section_00_source_train_normal_")
        write_machine_clip(directory / ("train" if index < 60 else "test") / name, clone.read_audio(path), False)


def _write_section(clone: Clone, root: str, section: int, directory: Path) -> None:
    """Levels are equalised, as they reveal some faults."""
    prefix = f"section_{section:02}_"
    for (split, domain, state), count in CLIP_COUNTS.items():
        for path in clone.list_paths(rf"^{root}/{split}/{prefix}{domain}_{split}_{state}_.*wav$")[:count]:
            name = Path(path).stem.removeprefix(prefix).replace(f"_{split}", "").replace(".", "-")
            samples = clone.read_audio(path)
            write_machine_clip(directory / split / name, samples * 0.02 / samples.std(), state == "anomaly")
