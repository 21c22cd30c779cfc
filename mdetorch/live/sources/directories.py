"""A watched directory, to which a recorder writes audio files."""

import time
import zlib
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path, PurePath
from threading import Event
from typing import NamedTuple

from mdetorch.errors import UserError
from mdetorch.io.audio import read_audio, read_audio_header
from mdetorch.io.audio.triggered import read_recorded_blocks
from mdetorch.io.clock_time import Clock, resolve_local_time
from mdetorch.io.file_identity import FileVersion, get_file_version
from mdetorch.io.paths import SkippedFiles, list_recordings
from mdetorch.live.items import Chunk, Discontinuity, InputWarning, Item, SampleLocation, SignalLoss
from mdetorch.live.sources.progress_log import FileProgress, ProgressLog
from mdetorch.live.sources.source import ItemGenerator, Source

SCAN_INTERVAL_SECONDS = 1.0
MAX_SCAN_CPU_FRACTION = 0.02  # of one core, however many files there are
BLOCK_SECONDS = 30.0
CHECKSUM_SECONDS = 0.5
JOIN_TOLERANCE_SECONDS = 1.5  # file names have a resolution of 1 s


class _PendingFile(NamedTuple):
    version: FileVersion
    unchanged_since: float  # from time.monotonic


class DirectorySource(Source):
    """Reads each file once, in name order, when it has been unchanged for `settle_seconds`.

    Progress is stored in a hidden log in the directory, which is named after `input_name`.
    """

    is_live = False
    timeout = 7200.0

    def __init__(self, path: Path, input_name: str, settle_seconds: float, clock: Clock) -> None:
        self.path = path
        self.name = str(path)
        self.settle_seconds = settle_seconds
        self.clock = clock
        self._log_path = path / (f".mdetorch-listen-{input_name}.jsonl" if input_name else ".mdetorch-listen.jsonl")
        self._progress_log: ProgressLog | None = None
        self._is_log_writable = True
        self._failed_versions: dict[str, FileVersion] = {}
        self._segment_end: SampleLocation | None = None  # of the audio so far, while another file may continue it
        self._end_time_by_recorder: dict[str, datetime | None] = {}
        self._reported_skips: set[tuple[str, str]] = set()  # reason and suffix

    def read(self, stop_event: Event) -> ItemGenerator:
        pending_files: dict[str, _PendingFile] = {}
        while not stop_event.is_set():
            now = time.monotonic()
            cpu_start_time = time.thread_time()
            skipped = SkippedFiles()
            versions = self._find_unprocessed_files(skipped)
            cpu_seconds = time.thread_time() - cpu_start_time
            yield from self._report_skipped_files(skipped)

            pending_files = _update_pending_files(pending_files, versions, now)
            for name, pending_file in list(pending_files.items()):
                if now - pending_file.unchanged_since >= self.settle_seconds:
                    del pending_files[name]
                    yield from self._read_file(name, pending_file.version)
            pending_recorders = map(self._get_recorder_id, pending_files)
            if self._segment_end and self._get_recorder_id(self._segment_end.file) not in pending_recorders:
                self._segment_end = None
                yield Discontinuity()
            scan_interval = min(SCAN_INTERVAL_SECONDS, self.settle_seconds)
            stop_event.wait(max(scan_interval, cpu_seconds / MAX_SCAN_CPU_FRACTION))
        return None

    def _report_skipped_files(self, skipped: SkippedFiles) -> list[InputWarning]:
        """Report each reason and suffix only once, since a recorder may write a log file with every recording."""
        for reason, paths in skipped.items():
            paths[:] = [path for path in paths if (reason, path.suffix) not in self._reported_skips]
            self._reported_skips.update((reason, path.suffix) for path in paths)
        return [InputWarning(message) for message in skipped.format_messages()]

    def _find_unprocessed_files(self, skipped: SkippedFiles) -> dict[str, FileVersion]:
        self.path.stat()  # raises OSError, so that a missing directory is reported as "gone" and not as "invalid"
        versions = {}
        for path in list_recordings(self.path, skipped):
            with suppress(FileNotFoundError):  # it was removed after the listing
                versions[path.relative_to(self.path).as_posix()] = get_file_version(path)
        if not versions:  # the drive may be unmounted, so keep all progress
            return {}
        if self._progress_log is None:
            self._progress_log = ProgressLog(self._log_path)
        self._progress_log.remove_missing_files(versions)
        self._failed_versions = {name: version for name, version in self._failed_versions.items() if name in versions}
        return {
            name: version
            for name, version in versions.items()
            if version not in (self._failed_versions.get(name), self._progress_log.get_progress(name).finished_version)
        }

    def _read_file(self, name: str, version: FileVersion) -> Iterator[Item]:
        """Yield the file's new audio, and save its progress even if reading fails or the generator is closed."""
        assert self._progress_log
        try:
            yield from self._read_new_audio(name, version, self._progress_log)
        except UserError as error:
            self._failed_versions[name] = version
            self._segment_end = None
            yield SignalLoss("invalid", str(error))
        finally:
            warning = self._save_progress(name, self._progress_log)
        if warning:
            yield warning

    def _read_new_audio(self, name: str, version: FileVersion, progress_log: ProgressLog) -> Iterator[Item]:
        path = self.path / name
        header = read_audio_header(path)
        sample_rate = header.sample_rate
        path_timestamp = self.clock.parse_path(PurePath(name))
        start_time = self.clock.select_start(path_timestamp, header.start)
        if start_time and not start_time.tzinfo and self.clock.timezone:
            start_time = self._localize_start(name, start_time)
            if not start_time.tzinfo:
                yield InputWarning(
                    f"{name} starts in an hour that daylight saving repeats or skips, so its times have no time zone."
                )
        file_start = SampleLocation(start_time, name)
        resume_sample = _get_resume_sample(path, sample_rate, progress_log.get_progress(name))

        for block_time, block in read_recorded_blocks(path, None, BLOCK_SECONDS):
            if block is None:
                continue
            start_sample = round(block_time * sample_rate)
            stop_sample = start_sample + block.shape[1]
            if stop_sample <= resume_sample:
                continue
            location = file_start.add_seconds(max(start_sample, resume_sample) / sample_rate)
            if self._segment_end and not self._is_continuation(self._segment_end, location):
                yield Discontinuity()
            yield Chunk(block[:, max(0, resume_sample - start_sample) :], sample_rate, time.monotonic(), location)
            checksum = _compute_prefix_checksum(path, sample_rate, stop_sample)
            progress_log.files[name] = FileProgress(None, stop_sample, checksum)
            self._segment_end = file_start.add_seconds(stop_sample / sample_rate)
            if path_timestamp:
                self._end_time_by_recorder[path_timestamp.template] = self._segment_end.time
        progress_log.files[name] = progress_log.get_progress(name)._replace(finished_version=version)

    def _localize_start(self, name: str, start_time: datetime) -> datetime:
        """Convert a naive time in the clock's time zone to UTC, or return it unchanged if it is ambiguous or invalid.

        In the hour that daylight saving repeats, select the instant that continues the recorder's previous file.
        """
        zone = self.clock.get_timezone()
        assert zone
        candidates = [candidate.astimezone(UTC) for candidate in resolve_local_time(start_time, zone)]
        if len(candidates) > 1:
            previous_end_time = self._end_time_by_recorder.get(self._get_recorder_id(name))
            candidates = [candidate for candidate in candidates if _is_adjacent(previous_end_time, candidate)]
        return candidates[0] if len(candidates) == 1 else start_time

    def _is_continuation(self, end: SampleLocation, start: SampleLocation) -> bool:
        """Return whether audio at `start` continues from `end`, in the same file or the same recorder's next file."""
        if start.file == end.file:
            return start.file_seconds == end.file_seconds
        is_same_recorder = self._get_recorder_id(start.file) == self._get_recorder_id(end.file)
        return is_same_recorder and _is_adjacent(end.time, start.time)

    def _get_recorder_id(self, name: str) -> str:
        """Files belong to one recorder if their paths differ only in the timestamp."""
        path_timestamp = self.clock.parse_path(PurePath(name))
        return path_timestamp.template if path_timestamp else name

    def _save_progress(self, name: str, progress_log: ProgressLog) -> InputWarning | None:
        """Return a warning if the log has just become unwritable."""
        was_writable = self._is_log_writable
        self._is_log_writable = True
        try:
            if name in progress_log.files:
                progress_log.save_progress(name)
        except OSError, UserError:
            self._is_log_writable = False
        if was_writable and not self._is_log_writable:
            return InputWarning(
                f"{self._log_path} cannot be written, so after a restart the directory's files will be processed again."
            )
        return None


def _update_pending_files(
    pending_files: dict[str, _PendingFile], versions: dict[str, FileVersion], now: float
) -> dict[str, _PendingFile]:
    """Return an entry for each file in `versions`. The timer of a new or changed file starts at `now`."""
    updated_files = {}
    for name, version in versions.items():
        previous = pending_files.get(name)
        updated_files[name] = previous if previous and previous.version == version else _PendingFile(version, now)
    return updated_files


def _get_resume_sample(path: Path, sample_rate: int, progress: FileProgress) -> int:
    """Return the number of samples already processed, or 0 if the file has been replaced since."""
    if not progress.sample_count:
        return 0
    is_same_recording = progress.prefix_checksum == _compute_prefix_checksum(path, sample_rate, progress.sample_count)
    return progress.sample_count if is_same_recording else 0


def _compute_prefix_checksum(path: Path, sample_rate: int, sample_count: int) -> int:
    return zlib.crc32(read_audio(path, stop=min(sample_count / sample_rate, CHECKSUM_SECONDS)).tobytes())


def _is_adjacent(end: datetime | None, start: datetime | None) -> bool:
    if not (start and end) or (start.tzinfo is None) != (end.tzinfo is None):
        return False
    return abs((start - end).total_seconds()) <= JOIN_TOLERANCE_SECONDS
