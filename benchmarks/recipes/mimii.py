"""`mimii` and `mimii2`: fans, pumps, sliders and valves at -6 dB SNR in factory noise, with real faults."""

from collections.abc import Sequence
from pathlib import Path

from benchmarks.recipes.common import Clones, Source, write_machine_clip

SOURCE = Source(
    "kimsuckhyun/AudioAnomalyDetector",
    "6d88c875e1b9257bb78673544bcf83b0a87111c6",
    "Purohit et al., MIMII, Hitachi 2019",
    "CC BY-SA 4.0",
)
TRAINING_CLIP_COUNT = 6


def build_mimii(clones: Clones, directory: Path, machine_ids: Sequence[str], evaluation_split: str) -> None:
    """Write a member for each machine type and ID, from the first channel."""
    clone = clones.open(SOURCE)
    for path in clone.list_paths(rf"sample_data/-6dB_\w+/\w+/id_({'|'.join(machine_ids)})/.*wav$"):
        machine_type, machine_id, state, number = Path(path).with_suffix("").parts[-4:]
        is_anomalous = state == "abnormal"
        split = evaluation_split if is_anomalous or int(number) >= TRAINING_CLIP_COUNT else "train"
        stem = directory / f"{machine_type}-{machine_id.removeprefix('id_')}" / split / f"{state}_{int(number)}"
        write_machine_clip(stem, clone.read_audio(path, channels=slice(1)), is_anomalous)
