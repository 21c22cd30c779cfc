"""`places` and `places2`: busy soundscapes. The first half of each is normal, and the second gets foreign sounds."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from benchmarks.recipes.common import SAMPLE_RATE, Clones, Source, write_recording
from benchmarks.recipes.foreign_sounds import ForeignSoundMixer

SOURCE = Source(
    "remvze/moodist",
    "983f7412e8cd054e76d156977c563da2028e4428",
    "Ambiences collected by Moodist",
    "Pixabay licence and CC0",
)


def build_places(
    clones: Clones, directory: Path, scenes: Sequence[str], foreign_classes: Sequence[str], evaluation_split: str
) -> None:
    clone = clones.open(SOURCE)
    mixer = ForeignSoundMixer(clones, foreign_classes, seed=6)
    for scene in scenes:
        samples = clone.read_audio(f"public/sounds/{scene}.mp3")[3 * SAMPLE_RATE : -3 * SAMPLE_RATE]
        first_half, second_half = np.array_split(samples * 0.01 / samples.std(), 2)
        member = directory / Path(scene).name
        write_recording(member / "train" / "first", first_half, [])
        mixture = mixer.mix_into(second_half, 12)
        write_recording(member / evaluation_split / "second", mixture.samples, mixture.events)
