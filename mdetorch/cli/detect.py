"""`mdetorch detect`: print the events in recordings, or write them to label files."""

import sys
from argparse import Namespace
from collections import Counter

from mdetorch.batch import Batch
from mdetorch.cli.batch_options import create_clock, get_job_count, get_report_path, use_dask_cluster
from mdetorch.cli.console import print_message, report_failures, track_files, write_output
from mdetorch.cli.models import load_classifier, load_monitor
from mdetorch.errors import UserError
from mdetorch.inference.formatting import CsvTable, RavenTable


def run_command(arguments: Namespace) -> int:
    """Process every recording, then report those that failed."""
    batch = _create_batch(arguments)
    table = _select_printed_table(batch, writes_files=arguments.out is not None)
    status_counts: Counter[str] = Counter()
    failures = []
    with use_dask_cluster(arguments.dask):
        if table is not None:
            write_output(table.format_header())
        for result in track_files(batch):
            status_counts[result.status] += 1
            if result.status == "failed":
                failures.append(result.message)
            elif result.status == "kept":
                write_output(f"{result.message}\n", sys.stderr)
            elif table is not None:
                write_output(table.format_rows(result))
            elif arguments.out is None:
                write_output(batch.formatter.format_label_file(result))
    if arguments.out:
        print_message(
            f"{arguments.out}: {status_counts['detected']} written, {status_counts['skipped']} skipped as already "
            f"done, {status_counts['kept']} kept as edited."
        )
    if batch.report:
        print_message(f"Wrote {batch.report}")
    return report_failures(failures, len(batch))


def _create_batch(arguments: Namespace) -> Batch:
    report_path = get_report_path(arguments)
    classifier = load_classifier(arguments.classifier, arguments.device) if arguments.classifier else None
    clock = create_clock(arguments)
    return Batch(
        load_monitor(arguments),
        arguments.audio,
        out=arguments.out,
        format=arguments.format or ("audacity" if arguments.out else "csv"),
        channel=arguments.channel,
        classifier=classifier,
        jobs=get_job_count(arguments),
        report=report_path,
        reasons=arguments.reasons,
        times=arguments.time,
        clock=clock,
        bands=arguments.bands,
    )


def _select_printed_table(batch: Batch, writes_files: bool) -> CsvTable | RavenTable | None:
    """Return the table of all recordings to print. None prints nothing, or one label file without `writes_files`."""
    formatter = batch.formatter
    if formatter.format == "audacity":
        has_extra_columns = bool(formatter.extra_column_names)
        if not writes_files and (len(batch) > 1 or has_extra_columns):
            raise UserError("--format audacity needs --out DIR for several recordings, or for extra columns.")
        # Audacity's format has no column for a guess, a reason or a time, so a CSV table is printed as well.
        return CsvTable(formatter) if has_extra_columns else None
    if writes_files:
        return None
    if formatter.format == "csv":
        return CsvTable(formatter)
    return RavenTable(formatter) if len(batch) > 1 else None
