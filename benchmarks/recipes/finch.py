"""`finch`, `finch2` and `koumura`: song syllables of three Bengalese finches, at 32 kHz."""

import io
import re
import shutil
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import scipy.io
import soundfile

from benchmarks.recipes.common import Clone, Clones, Source, write_recording
from benchmarks.recordings import IGNORE, IRREGULAR, Event, read_split, replace_labels, write_events

SOURCE = Source(
    "NickleDave/hybrid-vocal-classifier",
    "782f21289ea71265b25a4a43e189fa763d57c629",
    "Nicholson, Queen and Sober, Bengalese Finch Song Repository; labelled by Nicholson and Queen",
    "CC BY 4.0",
)
DEV_SOURCE = SOURCE._replace(commit="3b3e272d31bd15d2e469f006d2f16c27b9cbf12a")
KOUMURA_SOURCE = Source(
    "NickleDave/birdsong-recognition-dataset",
    "7064f29eb06196451dc51f94742aeb83d078471b",
    "Koumura, BirdsongRecognition",
    "not verified",
)
CBIN_SAMPLE_RATE = 32000
KOUMURA_TRAINING_SECONDS = 120
KOUMURA_TOTAL_SECONDS = 360


def build_finch(clones: Clones, directory: Path, bird: str, syllables: str, training_days: Sequence[str]) -> None:
    """The test split is from the days after `training_days`. Labels other than `syllables` become `ignore`."""
    clone = clones.open(SOURCE)
    for path in clone.list_paths(rf"/{bird}/.*\.cbin$"):
        split = "train" if Path(path).parent.name in training_days else "test"
        _convert_song(clone, path, syllables, directory / split)
    clone = clones.open(DEV_SOURCE)
    for path in clone.list_paths(rf"test_data/cbins/032412/{bird}.*\.cbin$")[-48::4]:
        _convert_song(clone, path, syllables, directory / "dev")


def build_koumura(clones: Clones, directory: Path) -> None:
    clone = clones.open(KOUMURA_SOURCE)
    root = "tests/test_data/Bird0"
    total_seconds = 0.0
    for index, song in enumerate(ElementTree.fromstring(clone.read_bytes(f"{root}/Annotation.xml")).iter("Sequence")):
        content = clone.read_bytes(f"{root}/Wave/{song.findtext('WaveFileName')}")
        samples, sample_rate = soundfile.read(io.BytesIO(content), dtype="int16")
        events = []
        for note in song.iter("Note"):
            span = _read_span(note)
            events.append(Event(span.start / sample_rate, span.stop / sample_rate, note.findtext("Label", "")))
        split = "train" if total_seconds < KOUMURA_TRAINING_SECONDS else "test"
        span = _read_span(song)
        write_recording(directory / split / f"{index:03}", samples[span], events, sample_rate)
        total_seconds += (span.stop - span.start) / sample_rate
        if total_seconds > KOUMURA_TOTAL_SECONDS:
            break


def build_open_set(
    clones: Clones, directory: Path, build_closed_set: Callable[[Clones, Path], None], withheld_class: str
) -> None:
    """Build a data set in which `withheld_class` is `ignore` in training and `irregular` in the other splits."""
    with tempfile.TemporaryDirectory() as name:
        build_closed_set(clones, Path(name))
        for split in Path(name).iterdir():
            label = IGNORE if split.name == "train" else IRREGULAR
            for recording in replace_labels(read_split(split), {withheld_class}, label):
                write_events(recording.path.with_suffix(".txt"), recording.events)
            shutil.copytree(split, directory / split.name, dirs_exist_ok=True)


def _convert_song(clone: Clone, path: str, syllables: str, directory: Path) -> None:
    """Write one EvTAF recording, unless its audio or annotation is missing or inconsistent."""
    audio = clone.try_read_bytes(path)
    annotation = clone.try_read_bytes(f"{path}.not.mat")
    if audio is None or annotation is None:
        return
    notes = scipy.io.loadmat(io.BytesIO(annotation), squeeze_me=True)
    labels = [label if label in syllables else IGNORE for label in str(notes["labels"])]
    if len(labels) != np.size(notes["onsets"]):
        return
    channel_count = int(re.findall(rb"Chans\s*=\s*(\d+)", clone.read_bytes(path.removesuffix(".cbin") + ".rec"))[0])
    samples = np.frombuffer(audio, ">i2")[::channel_count].astype("<i2")
    events = map(Event, notes["onsets"] / 1e3, notes["offsets"] / 1e3, labels, strict=True)
    write_recording(directory / Path(path).stem.replace(".", "_"), samples, events, CBIN_SAMPLE_RATE)


def _read_span(element: ElementTree.Element) -> slice:
    start = int(element.findtext("Position", ""))
    return slice(start, start + int(element.findtext("Length", "")))
