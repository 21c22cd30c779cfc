"""Names the training audio whose out-of-fold anomaly score is far above that of all the rest."""

from collections.abc import Sequence

from mdetorch.io.text import format_list
from mdetorch.training.monitor.calibration.banks import AnomalousSegment

# An outlier raises the threshold itself, so it is compared with the other segments: the highest scores of normal audio
# lie close together.
MIN_SCORE_RATIO = 2.0


def describe_outliers(segments: Sequence[AnomalousSegment], threshold: float) -> list[str]:
    """Return a note on the `segments` above the last large gap in score, if they are a clear minority's.

    A gap counts if the scores above it are `MIN_SCORE_RATIO` times those below, and within that ratio of `threshold`.
    """
    ranked = sorted(segments, key=lambda segment: -segment["score"])
    outlier_count = 0
    for index in range(1, len(ranked) // 2 + 1):
        if ranked[index - 1]["score"] >= max(MIN_SCORE_RATIO * ranked[index]["score"], threshold / MIN_SCORE_RATIO):
            outlier_count = index
    if not outlier_count:
        return []
    names = ["{file} at {onset:.0f} s (score {score:.1f})".format(**segment) for segment in ranked[:outlier_count]]
    return [
        f"Outliers in the training audio: {format_list(names)}, where the rest scores at most "
        f"{ranked[outlier_count]['score']:.1f}. A fault there is learned as normal: label it `irregular`, or remove "
        "the recording, and train again."
    ]
