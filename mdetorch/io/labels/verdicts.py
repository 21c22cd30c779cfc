"""Recognition of detector output, and of the verdicts and corrections that a reviewer added to a table."""

import re

from mdetorch.errors import UserError
from mdetorch.io.labels.annotations import Annotation
from mdetorch.io.labels.delimited import Row
from mdetorch.io.labels.source import LabelSource
from mdetorch.io.labels.tables import Table
from mdetorch.io.text import fold_case, normalize_name, quote_text

VERDICT_PATTERN = "(is)?(valid|correct)|truepositive"
DETECTOR_VERDICT_PATTERN = "validat(ed|ion)|verif(ied|ication)|confirmed|review(ed)?|outcome|verdict"
CORRECTION_PATTERN = "labels?|annotations?|manual(id|label)"
PREDICTION_PATTERNS = ["commonname", "speciescode", "scientificname", "class"]

ACCEPTED = re.compile(r"1([.,]0+)?|y(es)?|t(rue)?|tp|ok|correct|valid|positive|confirmed|wahr|vrai|ja|oui")
REJECTED = re.compile(r"(0|-1)([.,]0+)?|no?|f(alse)?|fp|wrong|incorrect|invalid|negative|rejected|falsch|faux|nein|non")
UNREVIEWED = re.compile(r"\?*|n/?a|nan|unk(nown)?|unsure|maybe")


def identify_detector(source: LabelSource, table: Table | None) -> str | None:
    """Return the name of the detector that wrote the file, based on the file name and the table's headings."""
    headings = set(table.normalized_headings) if table else set()
    if {"commonname", "confidence"} <= headings or re.search(r"\.BirdNET\.|^BirdNET_", source.path.name):
        return "BirdNET"
    if {"detprob", "classprob"} <= headings:
        return "BatDetect2"
    return None


def find_prediction_column(table: Table, detector: str | None) -> int | None:
    """Return the column of the detector's own labels, or None if `detector` is None."""
    return table.find_column(PREDICTION_PATTERNS) if detector else None


class VerdictColumns:
    """The columns in which a reviewer accepted, rejected or corrected rows.

    Attributes:
        verdict_column: Marks each row as valid, invalid or unreviewed.
        correction_column: The reviewer's own label. Only detector output has one.
        is_applicable: Whether the table is detector output or has verdicts, so that rows need `apply_verdict`.
    """

    def __init__(self, source: LabelSource, table: Table, label_column: int | None) -> None:
        self._detector = identify_detector(source, table)
        patterns = [VERDICT_PATTERN, DETECTOR_VERDICT_PATTERN] if self._detector else [VERDICT_PATTERN]
        column = table.find_column(patterns)
        self.verdict_column = column if column != label_column and table.has_values(column) else None
        self.correction_column = table.find_column([CORRECTION_PATTERN]) if self._detector else None
        self.is_applicable = self._detector is not None or self.verdict_column is not None

    def apply_verdict(self, row: Row, annotation: Annotation) -> Annotation:
        """Return `annotation` relabelled if `row` is corrected, absent if rejected, or a prediction if unreviewed."""
        verdict = fold_case(row.get_cell(self.verdict_column))
        correction = normalize_name(row.get_cell(self.correction_column))
        is_rejected = REJECTED.fullmatch(verdict) is not None
        is_unreviewed = UNREVIEWED.fullmatch(verdict) is not None
        if not (is_rejected or is_unreviewed or ACCEPTED.fullmatch(verdict)):
            raise UserError(
                f"{quote_text(verdict)} is not a known verdict. Use 1 for a valid row, 0 for an invalid row, "
                "or an empty cell."
            )
        if correction and not (is_rejected and correction == annotation.label):
            return annotation._replace(label=correction)
        is_absent = is_rejected or (self._detector is not None and annotation.label == "nocall")
        return annotation._replace(kind="absent" if is_absent else "event", is_prediction=is_unreviewed)
