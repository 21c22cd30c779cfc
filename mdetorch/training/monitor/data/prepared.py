"""The result of a step that changes the labels of the training recordings."""

from typing import NamedTuple

from mdetorch.io.corpus import Recording


class PreparedRecordings(NamedTuple):
    """Recordings with updated labels, and the `notes` that describe the changes in the training report."""

    recordings: list[Recording]
    notes: list[str]
