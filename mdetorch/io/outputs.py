"""The output directory of `detect --out`, which keeps edited label files and skips finished recordings.

Each directory of label files has a hidden `JobLog`. The record `[file name, entry]` is appended before a file is
replaced, and `[file name, null]` after. So wherever the process is killed, the file on disk matches a logged entry.
"""

import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Literal, NamedTuple

from mdetorch.errors import UserError
from mdetorch.io.atomic import replace_atomically
from mdetorch.io.file_identity import format_file_version, hash_bytes, hash_file
from mdetorch.io.job_log import JobLog
from mdetorch.io.paths import LABEL_SUFFIXES, make_absolute

LOG_NAME = ".mdetorch-detect.jsonl"
LOCK_PREFIX = ".mdetorch-running."
LOCK_TIMEOUT_SECONDS = 60
EMPTY_FILE_HASH = hash_bytes(b"")

OutputStatus = Literal["done", "todo", "edited"]


class OutputEntry(NamedTuple):
    """One write of a label file. The log stores the fields in this order."""

    content_hash: str
    job_fingerprint: str  # of the model and the settings
    audio_path: str  # relative to the log's directory, or absolute if it is on another drive
    audio_version: str  # the recording's `FileVersion`, followed by the context given to `get_status`


class OutputLogs:
    """A cache of the output logs of any directories and their ancestors. Each log is read once."""

    def __init__(self, directories: Iterable[Path] = ()) -> None:
        self._entries_by_directory: dict[Path, dict[str, list[OutputEntry]]] = {}
        self._content_hashes: set[str] = set()
        self._moved_empty_names: set[str] = set()  # of empty outputs that are no longer where they were written
        for directory in directories:
            self._load_log(make_absolute(directory))

    def get_entries(self, path: Path) -> list[OutputEntry]:
        """Return the last completed write to `path`, followed by any writes that were started since."""
        return self._load_log(make_absolute(path).parent).setdefault(path.name, [])

    def find_matching_entry(self, path: Path) -> OutputEntry | None:
        """Return the latest write whose content `path` still has, or None if the file is missing or edited."""
        entries = self.get_entries(path)
        if not entries or not path.is_file():
            return None
        content_hash = hash_file(path)
        return next((entry for entry in reversed(entries) if entry.content_hash == content_hash), None)

    def is_copy(self, path: Path) -> bool:
        """Return whether `path` is identical to an output logged in its directory, an ancestor or any loaded log.

        An empty file is matched by its name.
        """
        entries = self.get_entries(path)
        if not self._content_hashes:
            return False
        if path.stat().st_size:
            return hash_file(path) in self._content_hashes
        if entries:
            return self.find_matching_entry(path) is not None
        return path.name in self._moved_empty_names

    def _load_log(self, directory: Path) -> dict[str, list[OutputEntry]]:
        if directory not in self._entries_by_directory:
            entries_by_name = _read_entries(JobLog(directory / LOG_NAME))
            self._entries_by_directory[directory] = entries_by_name
            for name, entries in entries_by_name.items():
                content_hashes = {entry.content_hash for entry in entries}
                self._content_hashes |= content_hashes
                if EMPTY_FILE_HASH in content_hashes and not os.path.lexists(directory / name):
                    self._moved_empty_names.add(name)
            self._load_log(directory.parent)
        return self._entries_by_directory[directory]


class OutputDirectory:
    """Writes one job's label files under `directory`. Each `name` is a path relative to it.

    `job_fingerprint` must change with everything but the audio that can change a result. `get_legacy_fingerprint`
    returns the fingerprint that an earlier release gave the same job, or None. It is called at most once, and only if
    an output was written under another fingerprint.
    """

    def __init__(
        self, directory: Path, job_fingerprint: str, get_legacy_fingerprint: Callable[[], str | None] | None = None
    ) -> None:
        if directory.exists() and not directory.is_dir():
            raise UserError(
                f"{directory} is a file. --out takes a directory, which receives a label file for each recording."
            )
        if not directory.exists() and directory.suffix.lower() in LABEL_SUFFIXES:
            raise UserError(
                f"--out takes a directory, not {directory}. For one CSV, leave out --out and add: > found.csv"
            )
        self.directory = directory
        self.job_fingerprint = job_fingerprint
        self._get_legacy_fingerprint = get_legacy_fingerprint
        self._logs = OutputLogs()
        self._audio_versions: dict[Path, str] = {}

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Lock the directory against other jobs. Processes that run the same job may share it.

        Each process holds a lock file named after its job. The operating system releases it if the process is killed.
        """
        from filelock import FileLock, Timeout

        job_prefix = LOCK_PREFIX + self.job_fingerprint[:16]
        lock_path = self.directory / f"{job_prefix}-{secrets.token_hex(6)}"
        with ExitStack() as stack:
            try:
                self.directory.mkdir(parents=True, exist_ok=True)
                with FileLock(self.directory / f"{LOCK_PREFIX}gate", timeout=LOCK_TIMEOUT_SECONDS):
                    for other_path in self.directory.glob(f"{LOCK_PREFIX}*-*"):
                        if not other_path.name.startswith(job_prefix):
                            FileLock(other_path, timeout=0).acquire().lock.release()  # raises unless it is stale
                            other_path.unlink(missing_ok=True)
                    stack.callback(lock_path.unlink, missing_ok=True)
                    stack.enter_context(FileLock(lock_path))
            except Timeout:
                raise UserError(
                    f"Another detect, with another model or settings, is writing to {self.directory}. "
                    "Wait for it, or use another --out."
                ) from None
            except OSError as error:
                raise UserError(f"{self.directory}: cannot be written to: {error.strerror}.") from error
            yield

    def get_status(
        self, name: str, audio_path: Path, context: str = "", get_legacy_context: Callable[[], str] | None = None
    ) -> OutputStatus:
        """Return whether the label file is up to date, has to be written, or was edited or written by another program.

        `context` encodes whatever else this one result depends on. `get_legacy_context` returns it as the earlier
        release encoded it, if that differs. Call this before reading the audio: `write` logs the version seen here,
        so a file that a recorder is still extending is processed again by the next run.
        """
        path = self._get_output_path(name)
        audio_version = format_file_version(audio_path)
        self._audio_versions[audio_path] = audio_version + context
        entry = self._logs.find_matching_entry(path)
        if entry is None:
            return "edited" if os.path.lexists(path) else "todo"
        if entry.audio_path != _get_logged_audio_path(audio_path, path):
            return "todo"
        if entry.job_fingerprint != self.job_fingerprint:
            if entry.job_fingerprint != self._legacy_fingerprint:
                return "todo"
            if get_legacy_context is not None:
                context = get_legacy_context()
        return "done" if entry.audio_version == audio_version + context else "todo"

    def write(self, name: str, audio_path: Path, text: str) -> Path:
        """Write and log the label file of `audio_path`, and return its path.

        Raise `UserError` if the existing file was edited or belongs to another recording.
        """
        path = self._get_output_path(name)
        content = text.encode(errors="replace")
        entry = OutputEntry(
            content_hash=hash_bytes(content),
            job_fingerprint=self.job_fingerprint,
            audio_path=_get_logged_audio_path(audio_path, path),
            audio_version=self._audio_versions.get(audio_path) or format_file_version(audio_path),
        )
        log = JobLog(path.parent / LOG_NAME)
        with replace_atomically(path) as temporary_path:
            temporary_path.write_bytes(content)
            self._check_replaceable(path, audio_path)
            log.append([path.name, entry], sync=True)
        self._logs.get_entries(path)[:] = [entry]
        with suppress(OSError):  # the first record is enough to identify the file
            log.append([path.name, None])
        return path

    @cached_property
    def _legacy_fingerprint(self) -> str | None:
        return None if self._get_legacy_fingerprint is None else self._get_legacy_fingerprint()

    def _check_replaceable(self, path: Path, audio_path: Path) -> None:
        if not os.path.lexists(path):
            return
        entry = self._logs.find_matching_entry(path)
        if entry is None:
            raise UserError(f"{path} was edited, or not written by detect, so it was kept. Use another --out.")
        logged_audio_path = (path.parent.resolve() / entry.audio_path).resolve()
        if logged_audio_path.exists() and not logged_audio_path.samefile(audio_path):
            raise UserError(f"{path} holds the events of {logged_audio_path}, so it was kept. Use another --out.")

    def _get_output_path(self, name: str) -> Path:
        if Path(name).anchor or ".." in Path(name).parts:
            raise UserError(f"{name!r} would be written outside {self.directory}.")
        return self.directory / name


def _get_logged_audio_path(audio_path: Path, output_path: Path) -> str:
    audio_path = audio_path.resolve()
    directory = output_path.parent.resolve()
    return os.path.relpath(audio_path, directory) if audio_path.drive == directory.drive else str(audio_path)


def _read_entries(log: JobLog) -> dict[str, list[OutputEntry]]:
    """Return each file name's last completed write and any later ones. An unreadable log counts as empty."""
    entries_by_name: dict[str, list[OutputEntry]] = {}
    if not os.access(log.path, os.R_OK):
        return entries_by_name
    for record in log.read_records():
        match record:
            case [str(name), list(fields)] if len(fields) == len(OutputEntry._fields):
                entries_by_name.setdefault(name, []).append(OutputEntry(*fields))
            case [str(name), None] if name in entries_by_name:
                del entries_by_name[name][:-1]
    return entries_by_name
