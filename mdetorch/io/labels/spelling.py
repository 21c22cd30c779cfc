"""Merging spelling variants of a label into one class."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from mdetorch import limits
from mdetorch.errors import UserError
from mdetorch.events import BACKGROUND, IGNORE, IRREGULAR, REVIEWED
from mdetorch.io.text import fold_case

RESERVED_LABELS = (BACKGROUND, IGNORE, IRREGULAR, REVIEWED)


def resolve_spellings(
    labels: Iterable[str], known_labels: Sequence[str], case_sensitive: bool | None
) -> dict[str, str]:
    """Map each of `labels` to its class name.

    Unless `case_sensitive` is true, labels that differ only by case or a trailing period are one class. Its name is
    the spelling in `known_labels`, which are a model's classes, or else the most frequent spelling.
    """
    counts = Counter(labels)
    if case_sensitive is None and len(set(map(_normalize_spelling, known_labels))) < len(set(known_labels)):
        case_sensitive = True  # the model was trained with case-sensitive labels

    by_frequency = sorted(counts, key=lambda label: (-counts[label], label.swapcase()))
    variants: defaultdict[str, list[str]] = defaultdict(list)
    for label in dict.fromkeys([*known_labels, *by_frequency]):
        variants[_normalize_spelling(label)].append(label)
    if case_sensitive is None:
        _check_single_letter_labels(variants)

    class_names = {}
    for label in counts:
        key = _normalize_spelling(label)
        if label in known_labels:
            class_names[label] = label
        elif key in RESERVED_LABELS:
            class_names[label] = key
        else:
            class_names[label] = label if case_sensitive else variants[key][0]
    limits.check_classes(len({*class_names.values(), *known_labels} - {*RESERVED_LABELS}))
    return class_names


def _check_single_letter_labels(variants: Mapping[str, list[str]]) -> None:
    """Raise `UserError` for labels such as "A" and "a", which may well be different classes."""
    conflicts = [" and ".join(labels) for key, labels in variants.items() if len(key) == 1 and len(labels) > 1]
    if conflicts:
        raise UserError(
            f"Labels differ only by case: {', '.join(conflicts)}. "
            "Set data.case_sensitive=true if they are different classes, or data.case_sensitive=false to merge them."
        )


def _normalize_spelling(label: str) -> str:
    """Fold case and remove a period that follows a word."""
    return re.sub(r"(?<=\w\w)\.$", "", fold_case(label))
