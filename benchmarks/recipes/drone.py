"""`drone` and `drone2`: flights with intact and broken propellers. Levels are equalised, as they reveal the fault."""

from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.recipes.common import Clones, Source, write_machine_clip

SOURCE = Source(
    "tiiuae/UAV-Propeller-Anomaly-Audio-Dataset",
    "0d87dcdf87d2dd578de502f3f121f81822203a85",
    "Technology Innovation Institute, UAV propeller anomaly audio dataset, ICASSP 2022",
    "not stated",
)


class FlightCounts(NamedTuple):
    normal: int
    broken: int


def build_drone(clones: Clones, directory: Path, direction: str, splits: Mapping[str, FlightCounts]) -> None:
    """`direction` is the prefix of the flights' file names: cw or ccw."""
    clone = clones.open(SOURCE)
    rng = np.random.default_rng(3)
    paths = {
        "normal": iter(rng.permutation(clone.list_paths(rf"Dataset/normal/{direction}_.*wav$"))),
        "broken": iter(rng.permutation(clone.list_paths(rf"Dataset/1_broken/\d+/{direction}_.*wav$"))),
    }
    for split, counts in splits.items():
        for state, count in counts._asdict().items():
            for number in range(1, count + 1):
                samples = clone.read_audio(next(paths[state]))
                stem = directory / split / f"{state}_{number:02}"
                write_machine_clip(stem, samples * 0.05 / samples.std(), state == "broken", as_ogg=True)
