"""Reading from pinned git clones, and writing labelled recordings."""

import csv
import io
import re
import subprocess
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import soundfile
import soxr

from benchmarks import BenchmarkError
from benchmarks.recordings import IRREGULAR, Event, write_events

SAMPLE_RATE = 16000


class Source(NamedTuple):
    """A commit of the GitHub repository OWNER/NAME, with the credit and the licence of its audio."""

    repository: str
    commit: str
    credit: str
    licence: str


class ClipRow(NamedTuple):
    """A row of a clip table. Clips of one `group` come from the same recording."""

    path: str
    label: str
    group: str
    fold: str


@dataclass(frozen=True)
class Clone:
    """The files of `source` in the git repository at `directory`."""

    source: Source
    directory: Path

    def list_paths(self, pattern: str) -> list[str]:
        """Return the sorted paths in which the regular expression `pattern` is found."""
        listing = self._run_git("ls-tree", "-r", "-z", "--name-only", "--full-tree", self.source.commit)
        if listing is None:
            raise BenchmarkError(f"{self.directory} lacks the commit {self.source.commit}. Clone its full history.")
        return sorted(path for path in listing.decode().split("\0") if re.search(pattern, path))

    def try_read_bytes(self, path: str) -> bytes | None:
        """Return the content of `path`, or None if the clone does not have it."""
        return self._run_git("show", f"{self.source.commit}:{path}")

    def read_bytes(self, path: str) -> bytes:
        content = self.try_read_bytes(path)
        if content is None:
            raise BenchmarkError(f"{self.directory} lacks {path} at the commit {self.source.commit}.")
        return content

    def read_text(self, path: str) -> str:
        return self.read_bytes(path).decode("utf-8-sig")

    def read_audio(self, path: str, sample_rate: int = SAMPLE_RATE, channels: slice = slice(None)) -> np.ndarray:
        """Return the float64 mean of `channels`, resampled to `sample_rate`."""
        samples, file_rate = soundfile.read(io.BytesIO(self.read_bytes(path)), always_2d=True)
        return soxr.resample(samples[:, channels].mean(1), file_rate, sample_rate)

    def _run_git(self, *arguments: str) -> bytes | None:
        process = subprocess.run(["git", "-C", self.directory, *arguments], capture_output=True, check=False)
        return process.stdout if process.returncode == 0 else None


@dataclass(frozen=True)
class Clones:
    """A directory that has the clone of each OWNER/NAME at NAME, OWNER/NAME or OWNER+NAME/repo."""

    directory: Path

    def open(self, source: Source) -> Clone:
        owner, name = source.repository.split("/")
        for relative_path in (f"{owner}+{name}/repo", source.repository, name):
            if (self.directory / relative_path).is_dir():
                return Clone(source, self.directory / relative_path)
        raise BenchmarkError(
            f"{self.directory} has no clone of {source.repository}. "
            f"Run: git clone https://github.com/{source.repository} {self.directory / name}"
        )


def write_recording(
    stem: Path,
    samples: np.ndarray,
    events: Iterable[Event] | None,
    sample_rate: int = SAMPLE_RATE,
    as_ogg: bool = False,
) -> None:
    """Write `samples` as 16-bit FLAC or as Ogg Vorbis, and a label file unless `events` is None."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    if as_ogg:
        with soundfile.SoundFile(f"{stem}.ogg", "w", sample_rate, 1, compression_level=0.3) as file:
            for block in np.array_split(samples, len(samples) // sample_rate + 1):
                file.write(block)
    else:
        clipped = samples if samples.dtype == np.int16 else np.clip(samples, -1, 1)
        soundfile.write(f"{stem}.flac", clipped, sample_rate, "PCM_16")
    if events is not None:
        write_events(Path(f"{stem}.txt"), events)


def write_machine_clip(stem: Path, samples: np.ndarray, is_anomalous: bool, as_ogg: bool = False) -> None:
    """Write a clip that is either normal or `irregular` throughout."""
    events = [Event(0, len(samples) / SAMPLE_RATE, IRREGULAR)] if is_anomalous else []
    write_recording(stem, samples, events, as_ogg=as_ogg)


def write_clip_table(directory: Path, rows: Sequence[ClipRow]) -> None:
    with (directory / "clips.csv").open("w", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows([ClipRow._fields, *rows])


def trim_silence(samples: np.ndarray) -> np.ndarray:
    """Remove the start and the end in which the 10 ms power is more than 25 dB below its peak."""
    power = np.convolve(samples**2, np.ones(160) / 160, "same")
    active_indices = np.flatnonzero(power > power.max() / 300)
    return samples[active_indices[0] : active_indices[-1] + 1]


def limit_peak(samples: np.ndarray) -> np.ndarray:
    return samples / max(1, np.abs(samples).max())


def clip_events(events: Iterable[Event], duration: float) -> list[Event]:
    """Restrict `events` to the first `duration` seconds."""
    return [Event(max(onset, 0), min(offset, duration), label) for onset, offset, label in events if onset < duration]
