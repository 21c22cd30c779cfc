"""`gear`: a gear rig with a real fault. `rig`: its normal audio alone, for false alarms and synthetic faults."""

from pathlib import Path

import numpy as np

from benchmarks.recipes.common import Clone, Clones, Source, write_machine_clip

SOURCE = Source(
    "phungbatruonggiang1/ESCA_Anomaly_Detection",
    "a09e6e95ca8b093a09ddbf03e4f7ffd6a3009f1d",
    "Phung Ba Truong Giang, ESCA anomaly detection",
    "MIT",
)
NORMAL_MINUTES = [minute for minute in range(32) if minute not in (20, 25)]  # those two duplicate others
FAULTY_MINUTE_COUNT = 11
RIG_SPLITS = {"train": range(5, 10), "dev": range(10, 17), "test": range(17, 25)}


def build_gear(clones: Clones, directory: Path) -> None:
    clone = clones.open(SOURCE)
    for minute in NORMAL_MINUTES:
        stem = directory / ("train" if minute < 5 else "test") / f"normal_{minute:02}"
        write_machine_clip(stem, _read_minute(clone, minute, is_anomalous=False), is_anomalous=False)
    for minute in range(FAULTY_MINUTE_COUNT):
        stem = directory / "test" / f"fault_{minute:02}"
        write_machine_clip(stem, _read_minute(clone, minute, is_anomalous=True), is_anomalous=True)


def build_rig(clones: Clones, directory: Path) -> None:
    clone = clones.open(SOURCE)
    for split, minutes in RIG_SPLITS.items():
        for minute in minutes:
            if minute in NORMAL_MINUTES:
                samples = _read_minute(clone, minute, is_anomalous=False)
                write_machine_clip(directory / split / f"minute_{minute:02}", samples, is_anomalous=False, as_ogg=True)


def _read_minute(clone: Clone, minute: int, is_anomalous: bool) -> np.ndarray:
    prefix = "anomaly/splited0803_err1_1" if is_anomalous else "normal/splited0803_s1"
    return np.concatenate([clone.read_audio(f"data_gear/{prefix}_{minute}_{index}.wav") for index in range(30)])
