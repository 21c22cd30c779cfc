"""Markdown tables on standard output."""

import statistics
from collections.abc import Iterable, Sequence


def print_header(headings: Sequence[str], text_column_count: int = 1) -> None:
    """Start a table. All but its first `text_column_count` columns are right-aligned."""
    print()
    print_row(headings)
    print("|---" * text_column_count + "|--:" * (len(headings) - text_column_count) + "|", flush=True)


def print_row(cells: Iterable[object]) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def format_mean_and_deviation(values: Sequence[float]) -> str:
    mean = f"{statistics.mean(values):.2f}"
    return f"{mean} ± {statistics.stdev(values):.2f}" if len(values) > 1 else mean
