"""Formatting events as Audacity labels, Raven selection tables and CSV."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

from mdetorch.errors import UserError
from mdetorch.events import Event
from mdetorch.io.labels.delimited import quote_cell
from mdetorch.io.spreadsheet import escape_formula, format_csv_line

OUTPUT_SUFFIXES = {"audacity": ".txt", "raven": ".Table.1.selections.txt", "csv": ".csv"}
CSV_COLUMNS = ("file", "onset", "offset", "label", "score")
BAND_COLUMNS = ("low_hz", "high_hz")
RAVEN_COLUMNS = ("Selection", "View", "Channel", "Begin Time (s)", "End Time (s)", "Low Freq (Hz)", "High Freq (Hz)")
RAVEN_MULTI_FILE_COLUMNS = ("Begin Path", "File Offset (s)")

type ExtraColumns = Mapping[str, Sequence[str]]  # maps a heading to one cell per event


class TableOffset(NamedTuple):
    """The position of one recording in a Raven table that concatenates several.

    Attributes:
        path: Path of the recording.
        start_time: Total duration of the preceding recordings, in seconds.
        row_count: Number of preceding rows.
    """

    path: Path
    start_time: float
    row_count: int


def format_events(
    events: Iterable[Event],
    format: str,
    audio_name: str,
    max_hz: float = 24_000,
    extra_columns: ExtraColumns | None = None,
    channel: int | None = None,
    include_bands: bool = False,
) -> str:
    """Return the text of a label file in `format`, which is a key of `OUTPUT_SUFFIXES`.

    Only CSV has `audio_name`, only Raven has `channel`, and Audacity has no `extra_columns`. Without `include_bands`,
    Raven boxes span 0 to `max_hz` and the other formats have no frequencies.
    """
    extra_names = list(extra_columns or ())
    if format == "audacity":
        return "".join(_format_audacity_label(event, include_bands) for event in events)
    if format == "raven":
        rows = format_raven_rows(events, max_hz, extra_columns, channel, include_bands=include_bands)
        return format_raven_header(extra_names) + rows
    if format == "csv":
        rows = format_csv_rows(events, audio_name, extra_columns, include_bands)
        return format_csv_header(extra_names, include_bands) + rows
    raise UserError(f"Unknown label format {format!r}. Use one of: {', '.join(OUTPUT_SUFFIXES)}.")


def format_raven_header(extra_names: Iterable[str] = (), multi_file: bool = False) -> str:
    """Return the header line of a Raven table. Set `multi_file` if its rows are formatted with a `table_offset`."""
    file_columns = RAVEN_MULTI_FILE_COLUMNS if multi_file else ()
    return "\t".join([*RAVEN_COLUMNS, *file_columns, "Annotation", "Score", *extra_names]) + "\n"


def format_raven_rows(
    events: Iterable[Event],
    max_hz: float,
    extra_columns: ExtraColumns | None,
    channel: int | None,
    table_offset: TableOffset | None = None,
    include_bands: bool = False,
) -> str:
    """Return one recording's rows of a Raven table. The zero-based `channel` is written one-based, as Raven counts."""
    start_time = table_offset.start_time if table_offset else 0.0
    first_selection = table_offset.row_count + 1 if table_offset else 1
    rows = zip(events, *(extra_columns or {}).values(), strict=True)
    lines = []
    for selection, (event, *extra_cells) in enumerate(rows, first_selection):
        band = event.band if include_bands and event.band else (0.0, max_hz)
        cells = [str(selection), "Spectrogram 1", str((channel or 0) + 1)]
        cells += [f"{start_time + event.onset:.6f}", f"{start_time + event.offset:.6f}"]
        cells += [f"{min(frequency, max_hz):.1f}" for frequency in band]
        if table_offset:
            cells += [re.sub(r"[\t\r\n]", " ", str(table_offset.path)), f"{event.onset:.6f}"]
        cells += [format_tab_cell(event.label), f"{event.score:.4f}", *map(format_tab_cell, extra_cells)]
        lines.append("\t".join(cells) + "\n")
    return "".join(lines)


def format_csv_header(extra_names: Iterable[str] = (), include_bands: bool = False) -> str:
    """Return the header line that matches `format_csv_rows`."""
    band_columns = BAND_COLUMNS if include_bands else ()
    return format_csv_line([*CSV_COLUMNS, *extra_names, *band_columns])


def format_csv_rows(
    events: Iterable[Event], audio_name: str, extra_columns: ExtraColumns | None = None, include_bands: bool = False
) -> str:
    """Return one recording's rows of a CSV table, with text cells escaped for spreadsheets."""
    file_cell = escape_formula(audio_name)
    lines = []
    for event, *extra_cells in zip(events, *(extra_columns or {}).values(), strict=True):
        cells = [file_cell, f"{event.onset:.6f}", f"{event.offset:.6f}"]
        cells += [escape_formula(event.label), f"{event.score:.4f}", *map(escape_formula, extra_cells)]
        if include_bands:
            cells += [f"{frequency:.1f}" for frequency in event.band] if event.band else ["", ""]
        lines.append(format_csv_line(cells))
    return "".join(lines)


def format_tab_cell(text: str) -> str:
    """Return `text` as a cell of a tab-separated table, which a spreadsheet does not evaluate as a formula.

    Whitespace is collapsed to single spaces. The reader removes the quotes and formula escapes that are added.
    """
    text = " ".join(text.split())
    return quote_cell(text) if text.startswith('"') else escape_formula(text)


def is_detect_table(path: Path) -> bool:
    """Return whether every line is formatted as `detect` prints it. Saving in a spreadsheet or Raven changes that."""
    csv_header = format_csv_header().strip()
    raven_header = format_raven_header(multi_file=True).strip()
    with path.open("rb") as file:
        header = file.readline(1000)
        if header.startswith(csv_header.encode()):
            row_pattern = rb",\d+\.\d{6},\d+\.\d{6},.*,-?\d+\.\d{4}(,|\s*$)"
        elif header.startswith(raven_header.encode()):
            row_pattern = rb"\t\d+\.\d{6}\t\d+\.\d{6}\t\d+\.\d\t.*\t-?\d+\.\d{4}(\t|\s*$)"
        else:
            return False
        return all(re.search(row_pattern, line) for line in file)


def get_label_file_names(audio_names: Iterable[str], format: str) -> list[str]:
    """Return each recording's label file name: "a.txt" for "a.wav", or "a.wav.txt" if there is also an "a.flac"."""
    names = list(audio_names)
    stems = [name.removesuffix(PurePath(name).suffix) for name in names]
    counts = Counter(text.casefold() for text in stems + names)
    return [
        (stem if counts[stem.casefold()] == 1 else name) + OUTPUT_SUFFIXES[format]
        for name, stem in zip(names, stems, strict=True)
    ]


def _format_audacity_label(event: Event, include_bands: bool) -> str:
    # Audacity shows a label verbatim, so it is quoted or escaped only if the reader would otherwise change it.
    label = " ".join(event.label.split())
    if label.startswith("'") or (label.startswith('"') and label.endswith('"')):
        label = format_tab_cell(label)
    text = f"{event.onset:.6f}\t{event.offset:.6f}\t{label}\n"
    if include_bands and event.band:
        low, high = event.band
        text += f"\\\t{low:.6f}\t{high:.6f}\n"
    return text
