"""The order of a monitor's labels, which is the order of the rows of its scores."""

from collections.abc import Sequence

from mdetorch.events import BACKGROUND, IRREGULAR


class LabelSet:
    """A monitor's labels: `background` if it is a class, then the event classes, and `irregular` last.

    Attributes:
        classes: The classes that have a detector, including any background.
        event_classes: `classes` without the background.
        labels: `classes`, followed by `irregular`.
        has_background: Whether the training audio had unlabelled time.
        first_event_index: The index of the first event class, in both `classes` and `labels`.
        irregular_index: The index of `irregular` in `labels`.
    """

    def __init__(self, classes: Sequence[str]) -> None:
        self.classes = list(classes)
        self.has_background = BACKGROUND in classes
        self.first_event_index = int(self.has_background)
        self.event_classes = self.classes[self.first_event_index :]
        self.labels = [*classes, IRREGULAR]
        self.irregular_index = len(classes)
