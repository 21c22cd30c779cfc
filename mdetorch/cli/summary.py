"""`mdetorch summary`: print or write the anomaly score and the event counts of each recording or period."""

import math
from argparse import Namespace
from collections.abc import Iterable

from mdetorch.cli.batch_options import create_clock, get_job_count, get_report_path, use_dask_cluster
from mdetorch.cli.console import print_message, report_failures, track_files, write_output
from mdetorch.cli.models import load_monitor
from mdetorch.errors import UserError
from mdetorch.inference.summary import get_summary_columns
from mdetorch.inference.summary_job import SummaryJob
from mdetorch.io.spreadsheet import escape_formula, format_csv_line


def run_command(arguments: Namespace) -> int:
    """Process every recording, then report those that failed. With --out, the table is written at the end."""
    report_path = get_report_path(arguments)
    clock = create_clock(arguments)
    monitor = load_monitor(arguments)
    job = SummaryJob(
        monitor,
        arguments.audio,
        every=arguments.every,
        output_directory=arguments.out,
        channel=arguments.channel,
        jobs=get_job_count(arguments),
        clock=clock,
    )
    table_parts: list[str] = []
    write = write_output if job.log is None else table_parts.append
    hourly_summaries = []
    failures = []
    with use_dask_cluster(arguments.dask):
        write(_format_row(get_summary_columns(monitor)))
        for file, outcome in track_files(job):
            if isinstance(outcome, UserError):
                failures.append(str(outcome))
                continue
            write("".join(_format_row(period.to_row(file.name)) for period in outcome.periods))
            if report_path:
                hourly_summaries.append((file, outcome.hours))
    if job.log is not None:
        job.log.write_table("".join(table_parts))
        done_count = len(job) - len(failures)
        print_message(f"{job.log.table_path}: {done_count:,} recordings, {job.resumed_count:,} of them already done.")
    if report_path:
        from mdetorch.reports.summary import write_summary_report

        notes = [*job.warnings, *failures]
        write_summary_report(report_path, monitor, arguments.channel, job.timeline, hourly_summaries, notes)
        print_message(f"Wrote {report_path}")
    return report_failures(failures, len(job))


def _format_row(values: Iterable[str | int | float]) -> str:
    return format_csv_line(map(_format_cell, values))


def _format_cell(value: str | int | float) -> str:
    if isinstance(value, float):
        return "" if math.isnan(value) else f"{value:.6f}"
    return escape_formula(str(value))
