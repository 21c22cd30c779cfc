"""A detector's output without rows. It predicts that there are no events, which is not reviewed background."""

import math
from itertools import islice

from mdetorch.events import IGNORE
from mdetorch.io.labels.annotations import Annotation, LabelFile
from mdetorch.io.labels.source import LabelSource
from mdetorch.io.labels.verdicts import identify_detector


def parse_labels(source: LabelSource) -> LabelFile | None:
    """Parse a file that is blank or has only a header, if its name or its header identifies a detector."""
    content_lines = list(islice((line for line in source.lines if line.strip().strip(",;")), 2))
    if len(content_lines) > 1 or (content_lines and source.first_event):
        return None
    detector = identify_detector(source, source.table if content_lines else None)
    if detector is None and source.find_table("infile", "offset", "duration"):
        detector = "Kaleidoscope"
    if detector is None:
        return None
    prediction = Annotation(0, math.inf, IGNORE, 1, "absent", is_prediction=True)
    return LabelFile(source.path, {"": [prediction]}, f"{detector}'s output without detections")
