"""Blocks of a self-contained HTML page, rendered from templates/. `Markup` is inserted as is; other text is escaped."""

import base64
import json
from collections.abc import Iterable, Mapping, Sequence
from numbers import Integral, Real
from pathlib import Path
from typing import NamedTuple

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup
from numpy.typing import ArrayLike

from mdetorch.io.atomic import write_bytes
from mdetorch.reports.style import Chart

MAX_CONFUSION_CLASSES = 24
MAX_EXPANDED_ITEMS = 10  # further table rows or notes are collapsed


class Card(NamedTuple):
    """A headline metric. A numeric `value` is formatted like a table cell."""

    value: object
    name: str
    description: str


def _format_value(value: object) -> object:
    if value is None:
        return "–"
    if isinstance(value, Real):
        return f"{value:,}" if isinstance(value, Integral) else f"{value:,.2f}"
    return value


_TEMPLATES = Environment(
    loader=PackageLoader("mdetorch.reports"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["format_value"] = _format_value


def write_page(path: Path, title: str, subtitle: str, sections: Iterable[Markup]) -> None:
    """Write a page of the `sections` that are not empty."""
    _write_text(path, _TEMPLATES.get_template("page.html").render(title=title, subtitle=subtitle, sections=sections))


def write_json(path: Path, metrics: Mapping[str, object]) -> None:
    """Write `metrics` as indented JSON. Paths and other objects become strings."""
    _write_text(path, json.dumps(metrics, indent=2, ensure_ascii=False, default=str) + "\n")


def render_macro(name: str, *arguments: object) -> Markup:
    """Call the macro `name` of templates/blocks.html."""
    return getattr(_TEMPLATES.get_template("blocks.html").module, name)(*arguments)


def render_section(title: str, *blocks: str) -> Markup:
    """Render the `blocks` that are not empty under `title`. Without any, the section is empty too."""
    content = [block for block in blocks if block]
    return render_macro("section", title, content) if content else Markup()


def render_heading(text: str) -> Markup:
    return render_macro("heading", text)


def render_paragraph(text: str) -> Markup:
    return render_macro("paragraph", text)


def render_small_text(text: str) -> Markup:
    return render_macro("small", text)


def render_note(text: str) -> Markup:
    return render_macro("note", text)


def render_collapsible_notes(texts: Sequence[str]) -> Markup:
    """Render a highlighted note for each text, with those beyond `MAX_EXPANDED_ITEMS` collapsed."""
    notes = [render_note(text) for text in texts]
    blocks = notes[:MAX_EXPANDED_ITEMS]
    if collapsed_notes := notes[MAX_EXPANDED_ITEMS:]:
        blocks.append(render_details(f"{len(collapsed_notes)} more", *collapsed_notes))
    return Markup("\n").join(blocks)


def render_details(title: str, *blocks: str) -> Markup:
    """Render `blocks` collapsed, until `title` is clicked."""
    return render_macro("details", title, blocks)


def render_cards(cards: Iterable[Card]) -> Markup:
    return render_macro("cards", cards)


def render_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> Markup:
    """Render a table whose cells are text, `Markup`, numbers, or None for an undefined value."""
    column_classes = [
        "text" if any(isinstance(row[column_index], str) for row in rows) else "number"
        for column_index in range(len(header))
    ]
    return render_macro("table", header, rows, column_classes)


def render_collapsible_table(header: Sequence[str], rows: Sequence[Sequence[object]]) -> Markup:
    """Like `render_table`, with the rows beyond `MAX_EXPANDED_ITEMS` collapsed."""
    table = render_table(header, rows[:MAX_EXPANDED_ITEMS])
    if collapsed_rows := rows[MAX_EXPANDED_ITEMS:]:
        table += render_details(f"{len(collapsed_rows)} more", render_table(header, collapsed_rows))
    return table


def render_confusion_matrix(labels: Sequence[str], counts: ArrayLike, totals: ArrayLike | None = None) -> Markup:
    """Render `counts` [true, predicted] in percent of `totals` [true], which default to the row sums.

    Of more than `MAX_CONFUSION_CLASSES` labels, those with the most errors are shown.
    """
    counts = np.asarray(counts, float)
    totals = counts.sum(1) if totals is None else np.asarray(totals, float)
    error_counts = counts.sum(0) + counts.sum(1) - 2 * counts.diagonal()
    indices = np.sort(np.argsort(-error_counts, kind="stable")[:MAX_CONFUSION_CLASSES])
    rows = [(labels[index], counts[index, indices] / totals[index]) for index in indices if totals[index]]
    return render_macro("confusion_matrix", [labels[index] for index in indices], rows, len(labels))


def render_figure(chart: Chart, caption: str) -> Markup:
    """Embed `chart` as an SVG image."""
    return render_macro("figure", to_data_url("image/svg+xml", chart.to_svg().encode()), caption)


def to_data_url(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def _write_text(path: Path, text: str) -> None:
    write_bytes(path, text.encode(errors="replace"))  # the text may hold a file name that is not valid Unicode
