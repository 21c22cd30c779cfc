"""Writing records as JSON lines to standard output, which is often a file on a disk that can fill up."""

import json
import os
import stat
from pathlib import Path

from mdetorch.live.records import Record


class RecordLog:
    """Writes to a file descriptor. A torn line, from this run or an earlier one, is terminated before the next."""

    def __init__(self, descriptor: int) -> None:
        self.descriptor = descriptor
        self.name = "standard output"
        self.dropped_count = 0
        self._is_mid_line = False
        status = os.fstat(descriptor)
        if stat.S_ISREG(status.st_mode):
            descriptor_path = Path(f"/dev/fd/{descriptor}")
            if descriptor_path.is_symlink():
                self.name += f" ({descriptor_path.resolve()})"
            self._is_mid_line = status.st_size > 0 and not _ends_with_newline(descriptor_path)

    def write(self, record: Record) -> None:
        """Write `record` or raise `OSError`. It is unbuffered, so the file's state after a failure is known."""
        remaining = json.dumps(record).encode() + b"\n"
        if self._is_mid_line:
            remaining = b"\n" + remaining
        try:
            while remaining:
                written_count = os.write(self.descriptor, remaining)
                self._is_mid_line = not remaining[:written_count].endswith(b"\n")
                remaining = remaining[written_count:]
        except OSError:
            self.dropped_count += 1
            raise


def _ends_with_newline(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            file.seek(-1, os.SEEK_END)
            return file.read(1) == b"\n"
    except OSError:  # an empty line does less harm than two records on one line
        return False
