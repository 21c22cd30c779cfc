"""The package's logger, its handlers and progress bars."""

import logging
import sys
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

from tqdm.auto import tqdm

logger = logging.getLogger("mdetorch")


def create_progress_bar(
    items: Iterable[Any] | None = None, description: str = "", enabled: bool = True, **options: Any
) -> tqdm:
    """Create a tqdm bar that is drawn only on a terminal or in a notebook, so that log files hold only messages."""
    return tqdm(items, description, disable=None if enabled else True, **options)


def log_info(message: str) -> None:
    """Log `message` at level INFO: to stderr, unless the application has configured logging."""
    with log_to_stderr():
        logger.info("%s", message)


def log_to_stderr() -> AbstractContextManager[None]:
    """Within the context, write the package's messages to stderr, unless the application has configured logging."""
    return _attach_handler(logging.NullHandler() if logger.hasHandlers() else _TqdmHandler())


def log_to_file(path: Path) -> AbstractContextManager[None]:
    """Within the context, append the package's messages to `path`."""
    return _attach_handler(_StrictFileHandler(path))


class _TqdmHandler(logging.Handler):
    """Writes to stderr, above any active progress bars."""

    def emit(self, record: logging.LogRecord) -> None:
        tqdm.write(self.format(record), file=sys.stderr)


class _StrictFileHandler(logging.Handler):
    """Raises on a full disk, where `logging.FileHandler` would print a traceback for each message."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.path = path

    def emit(self, record: logging.LogRecord) -> None:
        with self.path.open("a", encoding="utf-8", errors="replace") as file:
            print(self.format(record), file=file)


@contextmanager
def _attach_handler(handler: logging.Handler) -> Iterator[None]:
    previous_level = logger.level
    logger.setLevel(previous_level or logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(previous_level)
