"""Converters for argparse's `type=`. Each raises `ArgumentTypeError` for an invalid value."""

import math
from argparse import ArgumentTypeError
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from mdetorch.io.paths import expand_path

ALL_LABELS = ""  # the label of a value that was given without `LABEL=`


class LabelValue(NamedTuple):
    """A parsed `[LABEL=]X` option."""

    label: str
    value: float


def parse_path(text: str) -> Path:
    """Parse a non-empty path, expanding `~`."""
    if not text:
        raise ArgumentTypeError("the path is empty")
    return expand_path(text)


def parse_number(text: str) -> float:
    """Parse a finite float."""
    with suppress(ValueError):
        value = float(text)
        if math.isfinite(value):
            return value
    raise ArgumentTypeError(f"{text!r} is not a number such as 0.5")


def parse_positive_number(text: str) -> float:
    """Parse a finite float above 0."""
    value = parse_number(text)
    if value <= 0:
        raise ArgumentTypeError(f"{text} is not above 0")
    return value


def create_integer_parser(minimum: int, maximum: int) -> Callable[[str], int]:
    """Return a converter for decimal integers from `minimum` to `maximum`, inclusive."""

    def parse_integer(text: str) -> int:
        if not (text.isdecimal() and minimum <= int(text) <= maximum):
            raise ArgumentTypeError(f"{text!r} is not an integer from {minimum} to {maximum}")
        return int(text)

    return parse_integer


def parse_label_value(text: str) -> LabelValue:
    """Parse `LABEL=X`. The label may itself contain `=`."""
    label, _, value = text.rpartition("=")
    if not label:
        raise ArgumentTypeError(f"{text!r} is not of the form LABEL=X, such as voice=0.5")
    return LabelValue(label, parse_number(value))


def parse_optional_label_value(text: str) -> LabelValue:
    """Parse `LABEL=X`, or a plain `X` that applies to `ALL_LABELS`."""
    return parse_label_value(text) if "=" in text else LabelValue(ALL_LABELS, parse_number(text))
