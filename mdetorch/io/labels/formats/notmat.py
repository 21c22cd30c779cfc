"""The NAME.not.mat files of evsonganaly: onsets and offsets in milliseconds, and one letter per syllable."""

import numpy as np

from mdetorch import limits
from mdetorch.errors import UserError
from mdetorch.io.labels.annotations import LabelFile
from mdetorch.io.labels.parsing import Entry, ParsedEntry, build_label_file, create_annotation, enumerate_entries
from mdetorch.io.labels.source import LabelSource
from mdetorch.io.labels.times import PLAYED


def parse_labels(source: LabelSource) -> LabelFile | None:
    """Parse a MATLAB file of version 7 or older, in which `labels` holds characters or character codes."""
    from scipy.io import loadmat

    if not source.path.name.lower().endswith(".not.mat"):
        return None
    limits.check_label_file(source.path)
    try:
        variables = loadmat(source.path, variable_names=("onsets", "offsets", "labels"))
        onsets = (np.ravel(variables["onsets"]).astype(float) / 1000).tolist()
        offsets = (np.ravel(variables["offsets"]).astype(float) / 1000).tolist()
        letters = "".join(item if isinstance(item, str) else chr(int(item)) for item in np.ravel(variables["labels"]))
        entries = enumerate_entries(zip(onsets, offsets, letters, strict=True))
    except Exception as error:  # SciPy raises many exception types for a corrupt file
        raise UserError(
            f"{source.path} must have equally many onsets, offsets and labels, "
            f"saved by MATLAB with -v7 or older ({error!r})."
        ) from error

    def parse_entry(entry: Entry[tuple[float, float, str]]) -> ParsedEntry:
        onset, offset, letter = entry.value
        return ParsedEntry("", [create_annotation(source, onset, offset, letter, entry.line)])

    return build_label_file(source, ".not.mat", entries, parse_entry, PLAYED, "syllable")
