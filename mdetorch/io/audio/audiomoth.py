"""AudioMoth's metadata comment, and its triggered files, in which a marker replaces each interval below the threshold.

A marker fills one 512-byte block of the file. Its first 32 samples are 1 or -1: the bits of the number of blocks that
it replaces, least significant first. Its other samples are 0.

The firmware decides for each buffer of 16,384 samples. It never replaces the first buffer or an incomplete last one,
but writes them as zeros if they are below the threshold. The vendor's expansion tool writes zeros for every marker.
"""

import re
from collections.abc import Iterator
from datetime import datetime
from functools import lru_cache, partial
from itertools import chain
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from mdetorch import limits
from mdetorch.intervals import Interval
from mdetorch.io.audio.chunks import FileLayout, get_metadata_chunk
from mdetorch.io.audio.reader import AudioReader
from mdetorch.io.file_identity import FileVersion, get_file_version

BLOCK_SAMPLES = 256
MARKER_BITS = 32
BLOCKS_PER_READ = 4096
MIN_ZERO_RUN_SAMPLES = 8192  # half a buffer, as the header overwrites the start of the first
MIN_FINAL_ZERO_RUN_SAMPLES = 16  # the last buffer may have any length
MONO_16_BIT_FORMAT_PATTERN = re.compile(rb"\x01\0\x01\0.{10}\x10\0", re.DOTALL)
START_PATTERN = re.compile(rb"Recorded at (\S+) (\d\d)/(\d\d)/(\d{4}) \(UTC(?:([-+])(\d\d?)(?:: ?(\d\d?))?)?\)")
TRIGGERED_NAME_PATTERN = re.compile(r"\d{6}T(?![\da-z])", re.IGNORECASE)
ORIGINAL_NAME_PATTERN = re.compile(r"(?<!\d)\d{6}T$")
TRIGGERED_COMMENT_PATTERN = re.compile(rb"AudioMoth.*(threshold|trigger)", re.DOTALL)


class RecordedSegment(NamedTuple):
    """Samples `start` to `stop` of the recording, which are stored from sample `stored_start` of the file."""

    start: int
    stop: int
    stored_start: int


class _Gap(NamedTuple):
    """Stored samples that are markers or zeros, and stand for `sample_count` samples of the recording."""

    stored_start: int
    stored_stop: int
    sample_count: int
    has_marker: bool = False


def parse_start(layout: FileLayout | None) -> datetime | None:
    """Parse a comment such as "Recorded at 22:00:00 31/05/2024 (UTC-3:30) by AudioMoth"."""
    match = START_PATTERN.search(get_metadata_chunk(layout, b"LIST"))
    if not match:
        return None
    time, day, month, year, sign, hours, minutes = (group.decode("latin-1") for group in match.groups(b""))
    try:
        return datetime.fromisoformat(f"{year}-{month}-{day}T{time}{sign or '+'}{hours:0>2}:{minutes:0>2}")
    except ValueError:
        return None


def parse_device(layout: FileLayout | None) -> str:
    """Return the serial number in the comment, or an empty string."""
    match = re.search(rb"AudioMoth ([0-9A-F]{16})", get_metadata_chunk(layout, b"LIST"))
    return match[1].decode() if match else ""


def find_recorded_segments(path: Path, layout: FileLayout | None) -> list[RecordedSegment]:
    """Return the segments between skipped intervals, or none if the file has no such interval.

    The last segment ends at the end of the recording, and may be empty.
    """
    if not layout or not MONO_16_BIT_FORMAT_PATTERN.match(get_metadata_chunk(layout, b"fmt ")):
        return []
    comment = get_metadata_chunk(layout, b"LIST")
    is_triggered = bool(TRIGGERED_COMMENT_PATTERN.search(comment) or ORIGINAL_NAME_PATTERN.search(path.stem))
    if not is_triggered and not TRIGGERED_NAME_PATTERN.search(path.stem):
        return []
    stored_count = layout.data_size // 2
    gaps = _scan_gaps(path.absolute(), layout.data_offset, stored_count, get_file_version(path))
    if not gaps or not (is_triggered or any(gap.has_marker for gap in gaps)):
        return []

    segments = []
    position = 0
    stored_start = 0
    for gap in gaps:
        recorded_count = gap.stored_start - stored_start
        if recorded_count:
            segments.append(RecordedSegment(position, position + recorded_count, stored_start))
        position += recorded_count + gap.sample_count
        stored_start = gap.stored_stop
    return [*segments, RecordedSegment(position, position + stored_count - stored_start, stored_start)]


def list_skipped_intervals(segments: list[RecordedSegment], sample_rate: int) -> list[Interval]:
    """Return the gap before each segment that has one, in seconds."""
    intervals = []
    previous_stop = 0
    for segment in segments:
        if previous_stop < segment.start:
            intervals.append(Interval(previous_stop / sample_rate, segment.start / sample_rate))
        previous_stop = segment.stop
    return intervals


def create_expanding_reader(
    path: Path, layout: FileLayout, reader: AudioReader, segments: list[RecordedSegment]
) -> AudioReader:
    """Return a reader that yields zeros for the skipped intervals. No block crosses the edge of a segment."""
    sample_count = segments[-1].stop
    limits.check_gap(sample_count / reader.sample_rate, path)
    return reader._replace(sample_count=sample_count, read_blocks=partial(_read_blocks, path, layout, segments))


@lru_cache(16)
def _scan_gaps(path: Path, data_offset: int, stored_count: int, _version: FileVersion) -> list[_Gap]:
    """Return the skipped intervals among `stored_count` samples. `_version` is only part of the cache key."""
    lead_count = min(-data_offset // 2 % BLOCK_SAMPLES, stored_count)  # samples before the first whole block
    tail_start = stored_count - (stored_count - lead_count) % BLOCK_SAMPLES
    runs: list[_Gap] = []
    with path.open("rb") as file:
        file.seek(data_offset)
        for gap in chain(
            _find_zero_samples(file, 0, lead_count),
            _find_gap_blocks(file, lead_count, tail_start),
            _find_zero_samples(file, tail_start, stored_count),
        ):
            if runs and runs[-1].stored_stop == gap.stored_start:
                previous = runs[-1]
                sample_count = previous.sample_count + gap.sample_count
                has_marker = previous.has_marker or gap.has_marker
                runs[-1] = _Gap(previous.stored_start, gap.stored_stop, sample_count, has_marker)
            else:
                runs.append(gap)

    def is_skipped(run: _Gap) -> bool:
        min_count = MIN_FINAL_ZERO_RUN_SAMPLES if run.stored_stop == stored_count else MIN_ZERO_RUN_SAMPLES
        return run.has_marker or run.sample_count >= min_count

    return list(filter(is_skipped, runs))


def _find_zero_samples(file: BinaryIO, start: int, stop: int) -> Iterator[_Gap]:
    """Yield one gap if stored samples `start` to `stop` are all zero. `file` must be positioned at `start`."""
    if start < stop and not any(file.read(2 * (stop - start))):
        yield _Gap(start, stop, stop - start)


def _find_gap_blocks(file: BinaryIO, start: int, stop: int) -> Iterator[_Gap]:
    """Yield the markers and the runs of zero blocks, in order. `file` must be positioned at stored sample `start`."""
    for offset in range(start, stop, BLOCKS_PER_READ * BLOCK_SAMPLES):
        block_count = min(BLOCKS_PER_READ, (stop - offset) // BLOCK_SAMPLES)
        blocks = np.fromfile(file, "<i2", block_count * BLOCK_SAMPLES).reshape(-1, BLOCK_SAMPLES)
        has_zero_body = ~blocks[:, MARKER_BITS:].any(1)
        is_zero = has_zero_body & ~blocks[:, :MARKER_BITS].any(1)
        edges = offset + BLOCK_SAMPLES * np.flatnonzero(np.diff(is_zero, prepend=False, append=False))
        gaps = [_Gap(first, last, last - first) for first, last in edges.reshape(-1, 2).tolist()]
        for index in np.flatnonzero(has_zero_body & (np.abs(blocks[:, :MARKER_BITS]) == 1).all(1)).tolist():
            set_bits = np.flatnonzero(blocks[index, :MARKER_BITS] == 1).tolist()
            if sample_count := BLOCK_SAMPLES * sum(1 << bit for bit in set_bits):
                marker_start = offset + index * BLOCK_SAMPLES
                gaps.append(_Gap(marker_start, marker_start + BLOCK_SAMPLES, sample_count, has_marker=True))
        yield from sorted(gaps)


def _read_blocks(
    path: Path, layout: FileLayout, segments: list[RecordedSegment], block_size: int, start_sample: int
) -> Iterator[np.ndarray]:
    position = start_sample
    for segment in segments:
        while position < segment.stop:
            if position < segment.start:
                sample_count = min(block_size, segment.start - position)
                yield np.zeros((1, sample_count), np.float32)
            else:
                sample_count = min(block_size, segment.stop - position)
                byte_offset = layout.data_offset + 2 * (segment.stored_start + position - segment.start)
                yield np.fromfile(path, "<i2", sample_count, offset=byte_offset)[None] / np.float32(32768)
            position += sample_count
