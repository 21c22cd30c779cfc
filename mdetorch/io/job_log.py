"""The append-only log from which `detect`, `summary` and watched directories resume."""

import json
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from mdetorch.io.atomic import write_bytes


class JobLog:
    """A file with one JSON array per line, which survives a kill or a full disk at any point.

    An interrupted write leaves a torn line, which readers skip. Each record is written with a newline before it, so
    it is never joined to a torn line, even one left by another process. With `trailing_newline`, the newline follows
    the record instead. Such a log must have one writer, which calls `rewrite` first and after any failure.
    """

    def __init__(self, path: Path, trailing_newline: bool = False) -> None:
        self.path = path
        self.trailing_newline = trailing_newline

    def read_records(self) -> Iterator[list[Any]]:
        """Yield the intact records in order. A missing log has none. Raise `OSError` if it cannot be read."""
        try:
            file = self.path.open("rb")
        except FileNotFoundError, NotADirectoryError:
            return
        with file:
            for line in file:
                try:
                    record = json.loads(line)
                except ValueError:
                    continue
                if isinstance(record, list):
                    yield record

    def append(self, record: Sequence[Any], sync: bool = False) -> None:
        """Append `record`, or raise `OSError`. With `sync`, return only when it is on disk."""
        with self.path.open("ab") as file:
            file.write(self._encode_record(record))
            if sync:
                file.flush()
                os.fsync(file.fileno())

    def rewrite(self, records: Iterable[Sequence[Any]]) -> None:
        """Replace the log's content with `records` atomically, or raise `UserError`."""
        write_bytes(self.path, b"".join(map(self._encode_record, records)))

    def _encode_record(self, record: Sequence[Any]) -> bytes:
        line = json.dumps(record).encode()
        return line + b"\n" if self.trailing_newline else b"\n" + line
