"""The items that a source yields, in order: chunks of audio, and notices between them."""

from datetime import datetime, timedelta
from typing import NamedTuple

import numpy as np

OUTAGE_REASONS = ("stalled", "gone", "invalid")  # these last until audio resumes
LOSS_REASONS = ("overflow", "gap", *OUTAGE_REASONS)


class SampleLocation(NamedTuple):
    """A sample's wall-clock time, if known, and its file and offset in that file, if it came from one."""

    time: datetime | None
    file: str = ""
    file_seconds: float = 0.0

    def add_seconds(self, seconds: float) -> SampleLocation:
        time = self.time and self.time + timedelta(seconds=seconds)
        return SampleLocation(time, self.file, self.file_seconds + seconds)


class Chunk(NamedTuple):
    """Contiguous audio from a source."""

    samples: np.ndarray  # float32 [channel, sample]
    sample_rate: int
    arrival_time: float  # from time.monotonic
    location: SampleLocation = SampleLocation(None)  # of the first sample

    @property
    def duration(self) -> float:
        return self.samples.shape[1] / self.sample_rate


class SignalLoss(NamedTuple):
    """Audio is missing, for one of `LOSS_REASONS`. The fields are those of a "lost" record."""

    reason: str
    error: str | None = None
    seconds: float | None = None


class Discontinuity:
    """The following audio is a separate recording, although none is missing."""


class InputWarning(NamedTuple):
    """A message for the user, which does not interrupt the audio."""

    message: str


class EndOfInput(NamedTuple):
    """The last item of a source, with the failure that ended it, if any."""

    failure: SignalLoss | None = None


Notice = SignalLoss | Discontinuity | InputWarning | EndOfInput
Item = Chunk | Notice

OVERFLOW = SignalLoss("overflow")
STALLED = SignalLoss("stalled")


def is_interruption(notice: Notice) -> bool:
    """Return whether open events end at `notice`.

    A driver's overflow is not an interruption: it usually loses a few milliseconds, and a longer one causes a gap.
    """
    return not isinstance(notice, InputWarning) and notice != OVERFLOW
