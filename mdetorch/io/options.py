"""The `data.*` settings, which control how recordings and label files are read."""

from dataclasses import dataclass


@dataclass
class DataOptions:
    """Values of the `data.*` config keys.

    Attributes:
        labels: A directory of label files, or one label table, if the labels are not stored next to the audio.
        channel: Zero-based channel index. None uses all channels.
        case_sensitive: Whether labels that differ only by case are different classes. None merges "Pump" with
            "pump", but raises an error for single letters such as "A" and "a".
        label_column: Name or one-based number of the table column that holds the labels.
        default_label: Class of events whose label text is empty.
        tier: Name or one-based number of a tier, layer or sheet, or "all" for all tiers.
        time_unit: "s", "ms", "min", "samples" or "played". None uses the unit of the format or column heading.
        encoding: Encoding of label files that are not Unicode, such as "cp1252".
        use_detections: Accept unreviewed output of `mdetorch detect` and other detectors as labels.
    """

    labels: str | None = None
    channel: int | None = None
    case_sensitive: bool | None = None
    label_column: str | None = None
    default_label: str | None = None
    tier: str | None = None
    time_unit: str | None = None
    encoding: str | None = None
    use_detections: bool = False
