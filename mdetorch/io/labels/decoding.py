"""Decoding of text label files into lines."""

import re
from pathlib import Path

import webencodings

from mdetorch import limits
from mdetorch.errors import UserError
from mdetorch.io.labels.errors import NotLabelFileError
from mdetorch.io.text import ENCODING_HINT

# ANSI colour sequences, control characters, and zero-width and text-direction marks.
NON_PRINTING = re.compile(r"\x1b\[[\d;]*m|[\x01-\x08\x0e-\x1b\x7f\u00ad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]")


def read_lines(path: Path, encoding: str | None) -> list[str]:
    """Return the lines of a text file, without line endings and non-printing characters.

    A byte-order mark overrides `encoding`, which defaults to UTF-8. Undecodable bytes become U+FFFD, so they cause
    an error only if they are in a cell that is used.
    """
    try:
        limits.check_label_file(path)
        text, _ = webencodings.decode(path.read_bytes(), encoding or "utf-8")
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}.") from error
    except LookupError:
        raise UserError(
            f"data.encoding={encoding} is not a known encoding. Examples are cp1252, cp1251, gbk and shift_jis."
        ) from None
    if "\0" in text:
        raise NotLabelFileError(f"{path} is not UTF-8 text. {ENCODING_HINT}")
    limits.check_label_lines(max(text.count("\n"), text.count("\r")), path)
    text = NON_PRINTING.sub("", text)
    for line_ending in ("\r\r\n", "\r\n", "\r"):
        text = text.replace(line_ending, "\n")
    return text.split("\n")
