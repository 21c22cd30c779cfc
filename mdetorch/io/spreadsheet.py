"""CSV output that a spreadsheet can open without evaluating text cells as formulas."""

import csv
import io
import re
from collections.abc import Iterable

# Leading apostrophes are matched so that text that already looks escaped also survives a round trip.
FORMULA_PREFIX = re.compile(r"'*[\s=+\-@]")
NEGATIVE_DECIMAL = re.compile(r"-\d+\.\d+")


def escape_formula(text: str) -> str:
    """Prefix `text` with an apostrophe if a spreadsheet would evaluate it. Negative decimals are not escaped."""
    if FORMULA_PREFIX.match(text) and not NEGATIVE_DECIMAL.fullmatch(text):
        return f"'{text}"
    return text


def unescape_formula(text: str) -> str:
    """Invert `escape_formula`."""
    if text.startswith("'") and FORMULA_PREFIX.match(text):
        return text[1:]
    return text


def format_csv_line(cells: Iterable[str]) -> str:
    """Join `cells` into one newline-terminated CSV line, quoted as needed. The caller applies `escape_formula`."""
    buffer = io.StringIO()
    csv.writer(buffer).writerow(cells)
    return buffer.getvalue().removesuffix("\r\n") + "\n"
