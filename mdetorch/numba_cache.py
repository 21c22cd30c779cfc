"""On-disk caching of functions compiled by numba."""

from contextlib import suppress
from typing import Any


def enable_disk_cache(dispatcher: Any) -> Any:
    """Cache the machine code of a `numba.njit` function between runs, and return the function.

    numba writes next to the source file or, in a read-only installation, to the user's cache directory. If neither
    is writable, each process compiles the function again, whereas `cache=True` would fail at import.
    """
    with suppress(RuntimeError):
        dispatcher.enable_caching()
    return dispatcher
