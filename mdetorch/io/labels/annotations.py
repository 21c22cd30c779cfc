"""The parsed contents of a label file, before conversion to the events of a recording."""

from pathlib import Path
from typing import Literal, NamedTuple

from mdetorch.events import Band

type AnnotationKind = Literal["event", "weak", "absent"]

EMPTY_FORMAT = "empty file"


class Annotation(NamedTuple):
    """One labelled interval, with times in the `unit` of its `LabelFile`.

    Attributes:
        onset: Start time.
        offset: End time. It equals `onset` for a point label, and infinity means the end of the recording.
        label: Class name as written in the file.
        line: One-based number of the line or entry that the annotation was read from.
        kind: "event" for a timed event, "weak" if the class occurs somewhere in the interval, and "absent" if the
            interval was checked and the class does not occur.
        is_prediction: Whether it is unreviewed detector output.
        channel: Zero-based channel index, or None for all channels.
        end_file: Name of a later recording that a Raven selection continues into.
        file_start: Start of the recording within Raven's file sequence, or None if the table describes no sequence.
        band: Frequency limits in Hz, at playback speed if the times are. Not validated: it may be empty or exceed
            the Nyquist frequency.
    """

    onset: float
    offset: float
    label: str
    line: int
    kind: AnnotationKind = "event"
    is_prediction: bool = False
    channel: int | None = None
    end_file: str = ""
    band: Band | None = None
    file_start: float | None = None


class LabelFile(NamedTuple):
    """The annotations of one label file.

    Attributes:
        path: Path of the label file.
        annotations: Annotations keyed by the recording name in their row, or by "" if the row has none.
        format: Description of the format and of the columns that were read, for messages.
        unit: Time unit of the annotations: "s", "ms", "min", "samples" or "played".
        entry_name: What `Annotation.line` counts, such as "line" or "task".
    """

    path: Path
    annotations: dict[str, list[Annotation]]
    format: str
    unit: str = "s"
    entry_name: str = "line"

    def format_location(self, line: int) -> str:
        """Return an error message prefix such as "a.txt, line 3"."""
        return f"{self.path}, {self.entry_name} {line}"
