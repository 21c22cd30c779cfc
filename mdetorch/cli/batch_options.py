"""The options that `detect` and `summary` share: clock times, parallelism and the report."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from mdetorch.errors import UserError
from mdetorch.io.clock_time import Clock

DEFAULT_REPORT_NAME = "report.html"


def create_clock(arguments: Namespace) -> Clock:
    """Build a `Clock` from --timezone, --time-format and --join-within."""
    join_within = Clock.join_within if arguments.join_within is None else arguments.join_within
    return Clock(arguments.timezone, arguments.time_format, join_within)


def get_job_count(arguments: Namespace) -> int | None:
    """Return --jobs. With --dask it defaults to -1, which uses the whole cluster."""
    return -1 if arguments.dask and arguments.jobs is None else arguments.jobs


def get_report_path(arguments: Namespace) -> Path | None:
    """Return the path for --report: its value, or else `report.html` in --out or the working directory."""
    if arguments.report is None:
        return None
    if not isinstance(arguments.report, Path):
        return (arguments.out or Path()) / DEFAULT_REPORT_NAME
    if arguments.report.suffix.lower() not in (".html", ".htm"):
        raise UserError(
            f"--report writes an .html file, not {arguments.report}. Put --report last to write {DEFAULT_REPORT_NAME}."
        )
    return arguments.report


@contextmanager
def use_dask_cluster(scheduler_address: str | None) -> Iterator[None]:
    """Send joblib's tasks to the Dask scheduler at `scheduler_address`. Does nothing for None."""
    if scheduler_address is None:
        yield
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise UserError('--dask needs Dask: pip install "dask[distributed]"') from error
    from joblib import parallel_config

    with Client(scheduler_address), parallel_config(backend="dask"):
        yield
