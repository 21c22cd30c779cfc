"""The recordings under AUDIO, which are the only files that the server reads audio from."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from mdetorch.errors import UserError
from mdetorch.io.audio import inspect_audio, read_audio
from mdetorch.io.labels.times import get_units_per_second
from mdetorch.io.paths import (
    SkippedFiles,
    deduplicate_files,
    get_relative_name,
    list_directory,
    require_recordings,
    select_recordings,
)


@dataclass
class AudioSource:
    """A recording under the directory `root`. One that cannot be opened has an `error` and a `duration` of 0."""

    listed_path: Path
    name: str
    root: Path
    channel: int | None
    duration: float = 0.0
    sample_rate: int = 0
    time_expansion: int = 1
    error: str = ""

    @property
    def path(self) -> Path:
        """`listed_path`, checked on each access, because the file can be replaced by a symbolic link at any time."""
        return require_inside(self.root, self.listed_path)

    def get_units_per_second(self, unit: str) -> float:
        """Return how many of a label file's time `unit`, such as samples, make one second of this recording."""
        return get_units_per_second(unit, self.sample_rate, self.time_expansion)

    def read_samples(self, start: float, stop: float, sample_rate: int | None = None) -> np.ndarray:
        """Return [channel, sample] from `start` to `stop` seconds, clipped to the end of the recording."""
        if not self.duration:
            raise UserError(self.error)
        samples = read_audio(self.path, sample_rate, self.channel, start, min(stop, self.duration))
        if not samples.size:
            raise UserError(f"{self.name} has no samples from {start:g} to {stop:g} s.")
        return samples


def require_inside(root: Path, path: Path) -> Path:
    """Return `path`, or raise a `UserError` if it resolves to a location outside the directory `root`."""
    if not path.resolve().is_relative_to(root.resolve()):
        raise UserError(
            f"{path} is a symbolic link to a location outside {root}, so it is not used. Review its target's directory."
        )
    return path


def find_sources(audio_path: Path, channel: int | None) -> list[AudioSource]:
    """Return the recordings at the absolute `audio_path`, a file or a directory.

    Skipped files are not reported here, because label discovery reports them.
    """
    if not audio_path.exists():
        raise UserError(f"{audio_path}: no such file or directory.")
    skipped = SkippedFiles()
    if audio_path.is_dir():
        root = audio_path
        files = list_directory(root, skipped).files
        paths = require_recordings(root, select_recordings(files, skipped), skipped)
    else:
        root = audio_path.parent
        paths = [audio_path]
    return [_open_source(path, root, channel) for path in deduplicate_files(paths, skipped)]


def _open_source(path: Path, root: Path, channel: int | None) -> AudioSource:
    source = AudioSource(path, get_relative_name(path, root), root, channel)
    try:
        info, header = inspect_audio(source.path)
    except UserError as error:
        source.error = str(error)
        return source
    source.duration = info.duration
    source.sample_rate = info.sample_rate
    source.time_expansion = header.time_expansion
    if not info.duration:
        source.error = f"{path} has no samples."
    return source
