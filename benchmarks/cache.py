"""A disk cache of decoded audio, generated audio and baseline results. It is safe to share and to delete."""

import hashlib
import inspect
import json
import os
import tempfile
from argparse import ArgumentParser
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any

import soundfile

from benchmarks.recordings import Recording


@dataclass(frozen=True)
class Cache:
    """Stores each entry in a subdirectory of `directory` that is named by the hash of the entry's key."""

    directory: Path

    def get_directory(self, kind: str, key: object, write_entry: Callable[[Path], object]) -> Path:
        """Return the directory of the JSON-serialisable `key`. If it is missing, `write_entry` fills it first."""
        entry = self.directory / kind / hashlib.sha256(json.dumps(key).encode()).hexdigest()[:24]
        if not entry.is_dir():
            entry.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=entry.parent) as name:
                partial_entry = Path(name, "entry")
                partial_entry.mkdir()
                write_entry(partial_entry)
                try:
                    partial_entry.rename(entry)
                except OSError:
                    if not entry.is_dir():  # otherwise another process has written the same entry
                        raise
        return entry

    def get_json(self, kind: str, key: object, compute_value: Callable[[], object]) -> Any:
        """Return the stored value of `key`, calling `compute_value` if there is none."""

        def write_value(directory: Path) -> None:
            (directory / "value.json").write_text(json.dumps(compute_value()))

        return json.loads((self.get_directory(kind, key, write_value) / "value.json").read_text())

    def decode_recordings(self, recordings: Iterable[Recording]) -> list[Recording]:
        """Return `recordings` with each compressed file replaced by a WAV file of the same samples and stem."""
        return [recording._replace(path=self._decode_file(recording.path)) for recording in recordings]

    def _decode_file(self, path: Path) -> Path:
        if path.suffix == ".wav":
            return path
        name = f"{path.stem}.wav"

        def write_wav(directory: Path) -> None:
            with soundfile.SoundFile(path) as file:
                is_16_bit = file.subtype == "PCM_16"
                samples = file.read(dtype="int16" if is_16_bit else "float32")
                soundfile.write(directory / name, samples, file.samplerate, "PCM_16" if is_16_bit else "FLOAT")

        return self.get_directory("audio", [name, _identify_file(path)], write_wav) / name


def identify_recordings(recordings: Iterable[Recording]) -> list[object]:
    """Return a cache key that changes with the audio files or the labels of `recordings`."""
    return [(_identify_file(recording.path), recording.events) for recording in recordings]


def identify_code(*modules: ModuleType) -> str:
    """Return a cache key that changes with the source code of `modules`."""
    return hashlib.sha256("".join(map(inspect.getsource, modules)).encode()).hexdigest()


def add_cache_option(parser: ArgumentParser) -> None:
    default = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "mdetorch-benchmarks")
    parser.add_argument("--cache", type=Path, default=default, metavar="DIRECTORY", help="default: %(default)s")


def _identify_file(path: Path) -> tuple[str, int, int]:
    status = path.stat()
    return str(path.resolve()), status.st_size, status.st_mtime_ns
