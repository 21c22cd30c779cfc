"""Identifying a file: by its version, to detect a change cheaply, or by its content, to recognize a copy."""

import hashlib
import os
from pathlib import Path
from typing import NamedTuple

FINGERPRINT_BYTES = 7  # 56 bits fit a non-negative int64
FORMAT_2_SAMPLE_BYTES = 1 << 16


class FileVersion(NamedTuple):
    """A file's size in bytes and its modification time. Logs store `str(version)`, so its format is fixed."""

    size: int
    mtime_ns: int

    def __str__(self) -> str:
        return f"{self.size} bytes at {self.mtime_ns}"


def get_file_version(path: Path) -> FileVersion:
    """Return the current version of `path`, or raise `OSError`."""
    status = path.stat()
    return FileVersion(status.st_size, status.st_mtime_ns)


def format_file_version(path: Path) -> str:
    """Return the version of `path` as logs store it: "N bytes at MTIME", or "unreadable"."""
    try:
        return str(get_file_version(path))
    except OSError:
        return "unreadable"


def hash_bytes(content: bytes) -> str:
    """Return the SHA-256 digest of `content` in hexadecimal."""
    return hashlib.sha256(content).hexdigest()


def hash_file(path: Path) -> str:
    """Return the SHA-256 digest of the file's content in hexadecimal."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_fingerprint(path: Path) -> int:
    """Return a 56-bit hash of the file's whole content. A copy under another name has the same fingerprint."""
    return _truncate_digest(hash_file(path))


def compute_format_2_fingerprint(path: Path) -> int:
    """Return the fingerprint that model formats 1 and 2 store: a hash of the file's size and 64 KiB from its middle.

    Files of equal size that are silent in the middle collide, so use it only to compare with stored values.
    """
    with path.open("rb") as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(size // 2)
        sample = file.read(FORMAT_2_SAMPLE_BYTES)
    return _truncate_digest(hash_bytes(sample + str(size).encode()))


def _truncate_digest(hex_digest: str) -> int:
    return int(hex_digest[: 2 * FINGERPRINT_BYTES], 16)
