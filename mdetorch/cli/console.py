"""Console output of the commands: results on standard output, and messages and progress on standard error."""

import sys
from collections.abc import Iterable, Sequence
from typing import TextIO

EXIT_USER_ERROR = 2


def print_message(message: str) -> None:
    """Print `message` to standard error."""
    print(message, file=sys.stderr, flush=True)


def report_error(error: Exception | str) -> int:
    """Print `error` to standard error and return the exit status for a user error."""
    print_message(f"mdetorch: {error}")
    return EXIT_USER_ERROR


def report_failures(failures: Sequence[str], file_count: int) -> int:
    """Print the error messages of a command that processed `file_count` files, and return its exit status."""
    if not failures:
        return 0
    if file_count == 1:
        return report_error(failures[0])
    return report_error("\n  ".join([f"{len(failures)} of {file_count} files failed:", *failures]))


def track_files[T](files: Iterable[T]) -> Iterable[T]:
    """Wrap `files` in a progress bar."""
    from mdetorch.messages import create_progress_bar  # imported lazily: tqdm would slow down --help

    return create_progress_bar(files, unit="file", leave=False)


def write_output(text: str, file: TextIO | None = None) -> None:
    """Write `text` to `file` (default: standard output) without corrupting an active progress bar."""
    from tqdm import tqdm

    tqdm.write(text, file=file or sys.stdout, end="")
