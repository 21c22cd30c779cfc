"""String helpers: normalizing names for comparison, and formatting values for messages."""

import re
import unicodedata
from collections.abc import Sequence
from functools import lru_cache

from mdetorch.errors import UserError

# Translation table from the full-width forms that East Asian input methods produce to ASCII.
FULL_WIDTH_TO_ASCII = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
REPLACEMENT_CHARACTER = "\ufffd"
ENCODING_HINT = "Save the file as UTF-8, or set its encoding, such as data.encoding=cp1252 for Western Windows."
MAX_QUOTED_LENGTH = 80


@lru_cache(4096)
def normalize_name(text: str) -> str:
    """Return a label or file name in Unicode NFC form, with whitespace collapsed to single spaces.

    Raises `UserError` if `text` has undecodable bytes, or appears to contain several table rows.
    """
    if REPLACEMENT_CHARACTER in text:
        raise UserError(f"{quote_text(text)} has bytes that cannot be decoded. {ENCODING_HINT}")
    if re.search("\n.*[,;]", text):
        raise UserError(f"{quote_text(text)} spans several rows. Check for an unmatched quotation mark.")
    return " ".join(unicodedata.normalize("NFC", text).split())


def fold_case(text: str) -> str:
    """Return a comparison key for `text` that ignores case, Unicode composition and full-width forms."""
    if text.isascii():
        return text.lower()
    return unicodedata.normalize("NFC", text).translate(FULL_WIDTH_TO_ASCII).casefold()


def quote_text(text: str) -> str:
    """Return the `repr` of `text`, truncated to `MAX_QUOTED_LENGTH` characters."""
    if len(text) > MAX_QUOTED_LENGTH:
        text = text[: MAX_QUOTED_LENGTH - 3] + "..."
    return repr(text)


def format_list(items: Sequence[str], max_items: int = 12, separator: str = ", ") -> str:
    """Join the first `max_items` of `items`, followed by "and N more" if any are omitted."""
    if len(items) > max_items:
        items = [*items[:max_items], f"and {len(items) - max_items:,} more"]
    return separator.join(items)


def format_count(count: int, noun: str) -> str:
    """Return `count` followed by `noun`, with a plural "s" unless `count` is 1."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"
