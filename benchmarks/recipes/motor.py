"""`motor`: healthy brushless motors, and the same with a damaged propeller. Levels are equalised."""

from pathlib import Path

import numpy as np

from benchmarks.recipes.common import SAMPLE_RATE, Clone, Clones, Source, write_machine_clip

SOURCE = Source(
    "MUTHUSINGAM/HearAI-EVehicle",
    "09f9d2a494b596e688209a43c3d1054a0b063f07",
    "Brushless DC motor sounds, Universidad del Cauca, Data in Brief 2023",
    "CC BY 4.0, according to a secondary source",
)
TRAINING_SPEEDS = ("1400", "1550", "1750", "1850", "2000")


def read_steady_audio(clone: Clone, path: str) -> np.ndarray:
    """Read a motor's recording without its first and last 0.5 s."""
    return clone.read_audio(path)[SAMPLE_RATE // 2 : -SAMPLE_RATE // 2]


def build_motor(clones: Clones, directory: Path) -> None:
    clone = clones.open(SOURCE)
    for path in clone.list_paths(r"dataset/(Healthy|Propeller)/M[12]/\d+\.wav$"):
        _, state, unit, speed = Path(path).with_suffix("").parts
        samples = read_steady_audio(clone, path)
        samples *= 0.03 / samples.std()
        if state == "Healthy" and speed in TRAINING_SPEEDS:
            stem = directory / "train" / f"{unit}_{speed}"
        else:
            stem = directory / ("dev" if unit == "M1" else "test") / f"{unit}_{speed}_{state.lower()}"
        write_machine_clip(stem, samples, is_anomalous=state != "Healthy")
