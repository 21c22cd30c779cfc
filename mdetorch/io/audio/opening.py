"""Opening an audio file: selecting a decoder by its content, and reading the recorder's metadata."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

from soundfile import LibsndfileError

from mdetorch import limits
from mdetorch.errors import UserError
from mdetorch.intervals import Interval
from mdetorch.io.audio import audiomoth, bwf, frontier_labs, guano, wamd
from mdetorch.io.audio.chunks import FileLayout, read_layout
from mdetorch.io.audio.reader import CONVERSION_HINT, AudioReader
from mdetorch.io.audio.sndfile import open_sndfile
from mdetorch.io.paths import expand_path
from mdetorch.io.proprietary_formats import reject_proprietary_format

VALID_YEARS = range(1900, 2100)  # any other year is a placeholder for an unknown date


class AudioHeader(NamedTuple):
    """The properties of a recording that are known without decoding it."""

    sample_rate: int
    start: datetime | None  # from the metadata; naive unless that states a time zone
    time_expansion: int  # the factor by which a player or an editor slows the recording down
    skipped_intervals: list[Interval]  # in seconds: what a triggered recorder omitted, which is read as zeros
    device: str  # the recorder's serial number or name, if the metadata has one


class OpenedAudio(NamedTuple):
    """The value of the `open_audio` context."""

    reader: AudioReader
    header: AudioHeader


@contextmanager
def open_audio(path: str | Path) -> Iterator[OpenedAudio]:
    """Open an audio or video file. Decoding and I/O errors within the context are raised as `UserError`."""
    path = expand_path(path)
    try:
        _check_file(path)
        with ExitStack() as stack:
            yield _open_file(path, stack)
    except LibsndfileError as error:
        cause = error.error_string.removeprefix("Error : ").rstrip(".")
        raise UserError(f"{path} is damaged or truncated ({cause}). {CONVERSION_HINT}") from error
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}.") from error


def _check_file(path: Path) -> None:
    if path.is_dir():
        raise UserError(f"{path} is a directory. Give one audio file; mdetorch.batch.Batch processes a directory.")
    if not path.is_file():
        raise UserError(f"{path}: no such audio file.")
    if not path.stat().st_size:
        raise UserError(f"{path} is empty.")
    reject_proprietary_format(path)
    frontier_labs.reject_stub(path)


def _open_file(path: Path, stack: ExitStack) -> OpenedAudio:
    layout = read_layout(path)
    reader = open_sndfile(path, layout, stack)
    if reader is None:
        from mdetorch.io.audio.ffmpeg import open_ffmpeg

        reader = open_ffmpeg(path, layout, stack)
    playback_rate = reader.sample_rate
    sample_rate = guano.get_recording_rate(path, layout, playback_rate, wamd.parse_time_expansion(layout))
    limits.check_sample_rate(sample_rate, path)
    limits.check_channels(reader.channels, path)
    segments = audiomoth.find_recorded_segments(path, layout)
    if layout and segments:
        reader = audiomoth.create_expanding_reader(path, layout, reader, segments)
    header = AudioHeader(
        sample_rate=sample_rate,
        start=_parse_start(layout, playback_rate),
        time_expansion=sample_rate // playback_rate,
        skipped_intervals=audiomoth.list_skipped_intervals(segments, sample_rate),
        device=_parse_device(layout),
    )
    return OpenedAudio(reader._replace(sample_rate=sample_rate), header)


def _parse_device(layout: FileLayout | None) -> str:
    return next(filter(None, (module.parse_device(layout) for module in (guano, wamd, audiomoth, bwf))), "")


def _parse_start(layout: FileLayout | None, playback_rate: int) -> datetime | None:
    starts = (
        guano.parse_start(layout),
        wamd.parse_start(layout),
        audiomoth.parse_start(layout),
        bwf.parse_start(layout, playback_rate),
    )
    return next((start for start in starts if start and start.year in VALID_YEARS), None)
