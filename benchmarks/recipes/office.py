"""`office` and `office2`: real office sounds, mixed 6 to 18 dB above a real motor. No clip is in two splits."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from benchmarks.recipes import motor
from benchmarks.recipes.common import SAMPLE_RATE, Clone, Clones, Source, trim_silence, write_recording
from benchmarks.recordings import IRREGULAR, Event

SOURCE = Source(
    "Stevens05/SASED", "66b1f3d1e2457689367a843b5f2566ecfb58ada8", "Lafay, DCASE 2016 task 2", "not stated in this copy"
)
SCENE_SAMPLES = 30 * SAMPLE_RATE
SCENE_COUNTS = {"train": 4, "dev": 4, "test": 8}


class LabelledClip(NamedTuple):
    samples: np.ndarray
    label: str


def list_event_paths(clone: Clone, classes: Sequence[str]) -> list[str]:
    return clone.list_paths(rf"data/train/sound/({'|'.join(classes)})\d+\.wav$")


def build_office(
    clones: Clones, directory: Path, known_classes: Sequence[str], unknown_classes: Sequence[str], unit: str, seed: int
) -> None:
    """`unit` is the background motor, whose speed differs between scenes. Each split has a third of its audio."""
    rng = np.random.default_rng(seed)
    motor_clone = clones.open(motor.SOURCE)
    motor_paths = motor_clone.list_paths(rf"dataset/Healthy/{unit}/\d+\.wav$")
    backgrounds = [motor.read_steady_audio(motor_clone, path) for path in motor_paths]
    clone = clones.open(SOURCE)
    clips = {
        name: [trim_silence(clone.read_audio(path)) for path in rng.permutation(list_event_paths(clone, [name]))]
        for name in [*known_classes, *unknown_classes, "pageturn"]
    }

    def select_clips(classes: Sequence[str], start: int, stop: int | None) -> list[LabelledClip]:
        return [
            LabelledClip(samples, name.lower() if name in known_classes else IRREGULAR)
            for name in classes
            for samples in clips[name][start:stop]
        ]

    unknown_dev_clips = select_clips(["pageturn"], 0, 4) + select_clips(unknown_classes, 12, 16)
    pools = {
        "train": select_clips(known_classes, 0, 10),
        "dev": 2 * select_clips(known_classes, 10, 14) + unknown_dev_clips,
        "test": 3 * select_clips(known_classes, 14, None) + select_clips(unknown_classes, 0, 12),
    }
    for split_index, (split, pool) in enumerate(pools.items()):
        order = rng.permutation(len(pool))
        scene_count = SCENE_COUNTS[split]
        for scene_index in range(scene_count):
            speed_index = scene_index if split == "test" else 2 * scene_index + split_index * (scene_index % 2)
            background = backgrounds[speed_index % len(backgrounds)]
            background = np.array_split(background / background.std(), len(pools))[split_index]
            samples = np.resize(np.concatenate([background, background[::-1]]), SCENE_SAMPLES).copy()
            events = _mix_clips(samples, [pool[index] for index in order[scene_index::scene_count]], rng)
            write_recording(directory / split / f"scene{scene_index + 1}", samples * 0.004, events)


def _mix_clips(samples: np.ndarray, clips: Sequence[LabelledClip], rng: np.random.Generator) -> list[Event]:
    """Add `clips` to `samples` in place, separated by random gaps, and return their events."""
    gap_count = len(clips) + 1
    total_gap = len(samples) - sum(len(clip.samples) for clip in clips)
    gaps = (0.5 / gap_count + 0.5 * rng.dirichlet(np.ones(gap_count))) * total_gap
    events = []
    stop = 0
    for clip, gap in zip(clips, gaps[:-1], strict=True):
        start = stop + int(gap)
        stop = start + len(clip.samples)
        samples[start:stop] += clip.samples / clip.samples.std() * 10 ** (rng.uniform(6, 18) / 20)
        events.append(Event(start / SAMPLE_RATE, stop / SAMPLE_RATE, clip.label))
    return events
