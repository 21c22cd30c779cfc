"""`xeno`: a survey for each of five neotropical birds. Labels are imprecise, and the negatives are unchecked."""

import csv
import io
from collections import defaultdict
from itertools import islice
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.recipes.common import Clone, Clones, Source, clip_events, limit_peak, write_recording
from benchmarks.recordings import Event
from mdetorch.intervals import IntervalSet

SOURCE = Source(
    "UCSD-E4E/passive-acoustic-biodiversity",
    "2cb891707c0d3cd074805830832fcad3985c099c",
    "xeno-canto's recordists; labels by UCSD Engineers for Exploration",
    "per recording, on xeno-canto",
)
SPECIES = {
    "toucan": "White-throated Toucan",
    "trogon": "Green-backed Trogon",
    "sparrow": "Rufous-collared Sparrow",
    "woodcreeper": "Buff-throated Woodcreeper",
    "whitestart": "Slate-throated Whitestart",
}
LABEL_TABLE = "COSMOS_Labeling_Experiment/COSMOS_Manual_Labels_Anonymized_SRS.csv"
SAMPLE_RATE = 22050
MAX_RECORDING_SECONDS = 30
MAX_CALL_SECONDS = 12  # a longer label covers a whole bout or file


def build_xeno(clones: Clones, directory: Path) -> None:
    """Each species has up to 24 recordings, and 12 of the other species as negatives."""
    clone = clones.open(SOURCE)
    calls = _read_calls(clone)
    shuffled_paths = np.random.default_rng(1).permutation(clone.list_paths(r"cosmos_random_sample_processing/XC.*mp3$"))
    paths = [path for path in shuffled_paths if _get_recording_id(path) in calls]
    for species_index, (label, common_name) in enumerate(SPECIES.items()):
        positives = (path for path in paths if common_name in path)
        negatives = (path for path in paths[species_index :: len(SPECIES)] if common_name not in path)
        for presence, candidates, count in (("with", positives, 24), ("without", negatives, 12)):
            for index, path in enumerate(islice((path for path in candidates if _is_readable(clone, path)), count)):
                recording_id = _get_recording_id(path)
                samples = clone.read_audio(path, SAMPLE_RATE)[: MAX_RECORDING_SECONDS * SAMPLE_RATE]
                intervals = calls[recording_id] if presence == "with" else IntervalSet()
                events = clip_events((Event(*interval, label) for interval in intervals), len(samples) / SAMPLE_RATE)
                stem = directory / label / ("test" if index % 3 else "train") / f"{presence}_{recording_id}"
                write_recording(stem, limit_peak(samples), events, SAMPLE_RATE)


def _read_calls(clone: Clone) -> dict[str, IntervalSet]:
    """Return the merged labels by recording ID, for the recordings whose labels mark single calls."""
    spans = defaultdict(list)
    for row in csv.DictReader(io.StringIO(clone.read_text(LABEL_TABLE))):
        onset = float(row["OFFSET"])
        spans[row["IN FILE"].split("_")[0]].append((onset, onset + float(row["DURATION"])))
    calls = {recording_id: IntervalSet.from_pairs(pairs) for recording_id, pairs in spans.items()}
    return {
        recording_id: intervals
        for recording_id, intervals in calls.items()
        if all(stop - start < MAX_CALL_SECONDS for start, stop in intervals)
    }


def _get_recording_id(path: str) -> str:
    return Path(path).name.split()[0]


def _is_readable(clone: Clone, path: str) -> bool:
    try:
        return soundfile.info(io.BytesIO(clone.try_read_bytes(path) or b"")).frames > 0
    except soundfile.LibsndfileError:
        return False
