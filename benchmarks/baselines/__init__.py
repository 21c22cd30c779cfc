"""The systems that mdetorch is compared with. They import nothing from mdetorch."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from benchmarks.recordings import Recording
from benchmarks.scoring import SystemOutput

type Detector = Callable[[Recording], SystemOutput]


class Run(NamedTuple):
    start: int
    stop: int
    value: int


def find_runs(values: np.ndarray) -> list[Run]:
    """Return the maximal runs of equal integers or booleans in `values`."""
    starts = [0, *(np.flatnonzero(np.diff(values)) + 1).tolist()]
    stops = [*starts[1:], len(values)]
    return [Run(start, stop, int(values[start])) for start, stop in zip(starts, stops, strict=True)]
