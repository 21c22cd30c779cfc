"""How much of each file in a watched directory has been processed, persisted across restarts."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mdetorch.io.file_identity import FileVersion
from mdetorch.io.job_log import JobLog


class FileProgress(NamedTuple):
    """The processed part of a file. The log stores the file's name and then these fields, in this order."""

    finished_version: FileVersion | None = None  # the version that was processed to its end
    sample_count: int = 0
    prefix_checksum: int = 0  # of the first samples; it distinguishes a file that grew from one that was replaced


class ProgressLog:
    """The `FileProgress` of each file name, backed by a `JobLog` in which a name's last record is the valid one."""

    def __init__(self, path: Path) -> None:
        self.log = JobLog(path, trailing_newline=True)
        self.files: dict[str, FileProgress] = {}
        self._record_count = 0  # 0 makes the next `save_progress` rewrite the log
        for record in self.log.read_records():
            with suppress(ValueError, TypeError):
                name, version, sample_count, prefix_checksum = record
                finished_version = FileVersion(*version) if version else None
                self.files[name] = FileProgress(finished_version, sample_count, prefix_checksum)

    def get_progress(self, name: str) -> FileProgress:
        return self.files.get(name, FileProgress())

    def remove_missing_files(self, versions: Mapping[str, FileVersion]) -> None:
        """Remove the files that are not in `versions`. A finished file that was renamed keeps its progress."""
        removed = [self.files.pop(name) for name in self.files.keys() - versions.keys()]
        progress_by_version = {progress.finished_version: progress for progress in removed}
        for name in versions.keys() - self.files.keys():
            if versions[name] in progress_by_version:
                self.files[name] = progress_by_version[versions[name]]
                self._record_count = 0

    def save_progress(self, name: str) -> None:
        """Persist the progress of `name`, or raise `OSError` or `UserError`.

        The whole log is rewritten on the first call, after a failure or a rename, and when over half of it is obsolete.
        """
        record_count = self._record_count
        self._record_count = 0  # in case the write fails
        if 0 < record_count <= 2 * len(self.files):
            self.log.append([name, *self.files[name]])
            self._record_count = record_count + 1
        else:
            self.log.rewrite([file_name, *progress] for file_name, progress in self.files.items())
            self._record_count = len(self.files)
