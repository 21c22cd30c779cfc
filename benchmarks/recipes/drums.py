"""`drums`: dense audio without silence. Each onset becomes an event of up to 60 ms."""

import math
from pathlib import Path

from benchmarks.recipes.common import SAMPLE_RATE, Clones, Source, clip_events, limit_peak, write_recording
from benchmarks.recordings import IGNORE, Event

SOURCE = Source(
    "CarlSouthall/MDBDrums",
    "b29e2d63c3a023506f4bf353c5b2e8a558eed135",
    "Southall et al., MDB Drums",
    "CC BY-NC-SA 4.0",
)
EVENT_SECONDS = 0.06
MERGE_SECONDS = 0.03  # strokes this close together are one event
MAX_RECORDING_SECONDS = 40
CYMBALS = {"HH", "CY"}
LABELS = {(): "cymbal", ("KD",): "kick", ("SD",): "snare"}  # by the event's other drums; any other mix is ignored


def build_drums(clones: Clones, directory: Path) -> None:
    clone = clones.open(SOURCE)
    for index, path in enumerate(clone.list_paths(r"audio/drum_only/.*wav$")):
        track = Path(path).stem.removesuffix("_Drum")
        samples = clone.read_audio(path)[: MAX_RECORDING_SECONDS * SAMPLE_RATE]
        events = _parse_strokes(clone.read_text(f"MDB Drums/annotations/class/{track}_class.txt"))
        stem = directory / ("test" if index % 2 else "train") / track.removeprefix("MusicDelta_")
        write_recording(stem, limit_peak(samples), clip_events(events, len(samples) / SAMPLE_RATE))


def _parse_strokes(annotation: str) -> list[Event]:
    drums_by_onset: dict[float, set[str]] = {}
    onset = -math.inf
    for line in annotation.splitlines():
        time, drum = line.split()
        if float(time) - onset > MERGE_SECONDS:
            onset = float(time)
        drums_by_onset.setdefault(onset, set()).add(drum)
    next_onsets = [*list(drums_by_onset)[1:], math.inf]
    return [
        Event(onset, min(onset + EVENT_SECONDS, next_onset), LABELS.get(tuple(drums - CYMBALS), IGNORE))
        for (onset, drums), next_onset in zip(drums_by_onset.items(), next_onsets, strict=True)
    ]
