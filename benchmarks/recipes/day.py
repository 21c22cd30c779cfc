"""`day`: 10 s in every 15 minutes for 24 hours at one site. Half of the test clips get a foreign sound."""

from pathlib import Path

from benchmarks.recipes.common import SAMPLE_RATE, Clones, Source, write_recording
from benchmarks.recipes.foreign_sounds import ForeignSoundMixer, Mixture

SOURCE = Source(
    "scikit-maad/scikit-maad", "a726add0f86b70a7c59f2a1b4ba5978f7ca8fdf1", "scikit-maad's sample data", "not verified"
)
CLIP_SECONDS = 10


def build_day(clones: Clones, directory: Path) -> None:
    clone = clones.open(SOURCE)
    mixer = ForeignSoundMixer(clones, ["helicopter", "rooster", "person_sneeze", "phone", "knock", "laughter"], seed=5)
    for index, path in enumerate(clone.list_paths(r"data/indices/S4A.*wav$")):
        samples = clone.read_audio(path)[: CLIP_SECONDS * SAMPLE_RATE]
        mixture = mixer.mix_into(samples, CLIP_SECONDS) if index % 3 == 2 else Mixture(samples, [])
        split = "test" if index % 3 else "train"
        write_recording(directory / split / Path(path).stem, mixture.samples * 0.5, mixture.events)
