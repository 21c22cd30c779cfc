"""Praat TextGrids in the long, short and chronological text formats."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from mdetorch.errors import UserError
from mdetorch.io.labels.annotations import LabelFile
from mdetorch.io.labels.parsing import Entry, ParsedEntry, build_label_file, create_annotation
from mdetorch.io.labels.source import LabelSource
from mdetorch.io.labels.tiers import Tier, select_tier_items
from mdetorch.io.labels.times import PLAYED
from mdetorch.io.text import quote_text

CHRONOLOGICAL_HEADER = "Praat chronological TextGrid"
# Only strings, free-standing numbers and <flags> are data. A comment starts with "!".
TOKEN = re.compile(r'"(?:[^"]++|"")*+"|(?<![^\s=])(?:[-+]?\.?\d\S*|<\w+>)|!.*|\n')
NUMBER = re.compile(r"[-+]?(\d{1,20}(\.\d*)?|\.\d+)([eE][-+]?0?\d{1,2})?")


class _Item(NamedTuple):
    onset: float
    offset: float
    text: str


class _PraatTier(NamedTuple):
    """An interval tier or a point tier. `entries` omits the items without text."""

    name: str
    is_point_tier: bool
    entries: list[Entry[_Item]]


def parse_labels(source: LabelSource) -> LabelFile | None:
    """Parse the selected tiers. Intervals without text are background.

    A point tier is selected by default only if no interval tier has any text.
    """
    if not any("ooTextFile" in line or CHRONOLOGICAL_HEADER in line for line in source.lines[:5]):
        return None
    praat_tiers = _Parser(source.path, source.lines).parse_tiers()
    has_intervals = any(tier.entries and not tier.is_point_tier for tier in praat_tiers)
    tiers = [
        Tier(tier.name, tier.entries, is_candidate=bool(tier.entries) and not (has_intervals and tier.is_point_tier))
        for tier in praat_tiers
    ]

    def parse_entry(entry: Entry[_Item]) -> ParsedEntry:
        item = entry.value
        return ParsedEntry("", [create_annotation(source, item.onset, item.offset, item.text, entry.line)])

    entries = select_tier_items(source.path, tiers, source.options.tier)
    return build_label_file(source, "Praat TextGrid", entries, parse_entry, PLAYED)


class _Parser:
    """A recursive-descent parser. The long and the short format have the same token sequence."""

    def __init__(self, path: Path, lines: list[str]) -> None:
        self._path = path
        self._line = 1
        self._tokens = self._generate_tokens("\n".join(lines))

    def parse_tiers(self) -> list[_PraatTier]:
        if self._read_string().startswith(CHRONOLOGICAL_HEADER):
            return self._parse_chronological_tiers()
        object_class = self._read_string()
        if object_class != "TextGrid":
            raise UserError(f"{self._path} is a Praat {quote_text(object_class)}, not a TextGrid.")
        self._skip_time_domain()
        has_tiers = next(self._tokens, "") != "<absent>"
        tier_count = int(self._read_number()) if has_tiers else 0
        tiers = [self._parse_tier() for _ in range(tier_count)]
        if token := next(self._tokens, ""):
            raise self._build_syntax_error(token, "the end of the file")
        return tiers

    def _parse_chronological_tiers(self) -> list[_PraatTier]:
        """Parse all tier headers, and then the items, each of which is preceded by its tier number."""
        self._skip_time_domain()
        tier_count = int(self._read_number())
        tiers_by_number = {str(index + 1): self._parse_tier_header() for index in range(tier_count)}
        for token in self._tokens:
            if token not in tiers_by_number:
                raise self._build_syntax_error(token, "a tier number")
            self._append_item(tiers_by_number[token])
        return list(tiers_by_number.values())

    def _parse_tier(self) -> _PraatTier:
        tier = self._parse_tier_header()
        item_count = int(self._read_number())
        for _ in range(item_count):
            self._append_item(tier)
        return tier

    def _parse_tier_header(self) -> _PraatTier:
        is_point_tier = self._read_string() == "TextTier"
        name = self._read_string()
        self._skip_time_domain()
        return _PraatTier(name, is_point_tier, [])

    def _append_item(self, tier: _PraatTier) -> None:
        onset = self._read_number()
        line = self._line
        offset = onset if tier.is_point_tier else self._read_number()
        text = " ".join(self._read_string().split())
        if text:
            tier.entries.append(Entry(line, _Item(onset, offset, text)))

    def _skip_time_domain(self) -> None:
        self._read_number()  # xmin
        self._read_number()  # xmax

    def _read_string(self) -> str:
        token = next(self._tokens, "")
        if not token.startswith('"'):
            raise self._build_syntax_error(token, "a string")
        return token[1:-1].replace('""', '"')

    def _read_number(self) -> float:
        token = next(self._tokens, "")
        if not NUMBER.fullmatch(token):
            raise self._build_syntax_error(token, "a number")
        return float(token)

    def _build_syntax_error(self, token: str, expected: str) -> UserError:
        actual = quote_text(token) if token else "the end of the file"
        return UserError(
            f"{self._path}, line {self._line}: expected {expected}, but found {actual}. "
            "Save the TextGrid again in Praat."
        )

    def _generate_tokens(self, text: str) -> Iterator[str]:
        """Yield the data tokens, and keep `_line` at the line on which the latest token starts."""
        for match in TOKEN.finditer(text):
            token = match[0]
            if token[0] not in "!\n":
                yield token
            self._line += token.count("\n")
