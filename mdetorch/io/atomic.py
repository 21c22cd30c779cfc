"""Atomic file writes: a file is replaced completely or not at all."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mdetorch.errors import UserError
from mdetorch.io.paths import expand_path


@contextmanager
def replace_atomically(path: str | Path) -> Iterator[Path]:
    """Yield a hidden temporary path with the same suffix, which replaces `path` if the block succeeds.

    Missing parent directories are created. An `OSError` is raised as `UserError`.
    """
    target_path = Path(os.path.realpath(expand_path(path)))  # follow a symbolic link, as open() would
    temporary_path = target_path.with_name(f".partial-{secrets.token_hex(6)}{target_path.suffix}")
    if target_path.exists() and not target_path.is_file():
        raise UserError(f"{path} is a directory or a device. Give the name of a file.")
    try:
        target_path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary_path
        with temporary_path.open("rb+") as file:
            os.fsync(file.fileno())
        temporary_path.replace(target_path)
    except OSError as error:
        raise UserError(f"{path}: cannot be written: {error.strerror or error}. Nothing was overwritten.") from error
    finally:
        with suppress(OSError):
            temporary_path.unlink()


def write_bytes(path: str | Path, content: bytes) -> None:
    """Write `content` to `path` atomically."""
    with replace_atomically(path) as temporary_path:
        temporary_path.write_bytes(content)
