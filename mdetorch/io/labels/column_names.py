"""The headings that identify a table's columns.

Each `*_PATTERNS` sequence holds regular expressions for the output of `normalize_heading`, in order of priority.
"""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from mdetorch.io.labels.times import UNIT_ALIASES
from mdetorch.io.text import fold_case


def _build_time_patterns(words: str) -> list[str]:
    """Match headings such as "event_start_time_ms": seconds first, then no unit, then others. Group 1 is the unit."""
    stem = f"(?:event|call|relative)?(?:time|t)?(?:{words})(?:time)?"
    return [f"{stem}(?:in)?(s|secs?|seconds?)", f"{stem}()", f"{stem}(?:in)?({'|'.join(UNIT_ALIASES)})"]


def _build_frequency_patterns(words: str) -> list[str]:
    """Match headings such as "Low Freq (Hz)", "f_min" and "freq_max_khz"."""
    stem = f"(?:(?:{words})(?:frequency|freq|f)|(?:frequency|freq|f)(?:{words}))"
    return [f"(?:{stem}|{words})(?:in)?(k?hz)", stem]


ONSET_PATTERNS = [
    *_build_time_patterns("start|onset|begin|beginning|from|tmin|xmin|t0"),
    *_build_time_patterns("time|timestamp"),
]
OFFSET_PATTERNS = _build_time_patterns("end|offset|stop|finish|to|tmax|xmax")
DURATION_PATTERNS = _build_time_patterns("duration|dur|length|delta")
TIME_PATTERNS = ONSET_PATTERNS + OFFSET_PATTERNS + DURATION_PATTERNS

LOW_FREQUENCY_PATTERNS = [*_build_frequency_patterns("low|lower|lowest|min|minimum"), "low"]
HIGH_FREQUENCY_PATTERNS = [*_build_frequency_patterns("high|upper|highest|max|maximum"), "high"]

FILE_PATTERNS = [
    "(audio|sound|wav|clip|recording|begin|relative|rel|full)?(file)?path",
    "(audio|sound|wav|clip|recording|begin|in|slice)?file(name|s)?|fname",
    "(audio|wav|clip|recording)(name|id)?|fileid",
]

PRIMARY_LABEL_PATTERNS = [
    "(event|class|sound|scene)?labels?",
    "annotations?|species|commonname|category|tags?|(event|sound)?class(name|es)?",
]
SPECIFIC_LABEL_PATTERNS = [
    *PRIMARY_LABEL_PATTERNS,
    "species(code|id|name)|alphacode",
    "scientificname",
    "(event|sound|call)(type|name)?|syllable",
]
# The last pattern is too generic to show that a table contains labels.
LABEL_PATTERNS = [*SPECIFIC_LABEL_PATTERNS, "name|type|text|description"]

# Text columns that do not contain labels. It also matches an empty heading.
METADATA_HEADING = re.compile(
    "view|.*(note|comment|remark|annotator|author|observer|user|date|time|site|file|path|freq).*|"
)


@lru_cache(4096)
def normalize_heading(heading: str) -> str:
    """Fold case and remove non-alphanumeric characters, so that "Start Time (s)" equals "start_time_s"."""
    return re.sub(r"[\W_]", "", fold_case(heading))


def has_heading(headings: Iterable[str], patterns: Sequence[str]) -> bool:
    """Return whether any of `headings`, once normalized, matches any of `patterns`."""
    pattern = re.compile("|".join(patterns))
    return any(map(pattern.fullmatch, map(normalize_heading, headings)))
