"""Timed events and reserved labels."""

from typing import Any, NamedTuple

BACKGROUND = "background"
IRREGULAR = "irregular"
IGNORE = "ignore"
REVIEWED = "reviewed"

Band = tuple[float, float]  # minimum and maximum frequency, in hertz


class Event(NamedTuple):
    """A labelled interval, in seconds from the start of its recording. A higher `score` means higher confidence."""

    onset: float
    offset: float
    label: str
    score: float = 1.0

    @property
    def duration(self) -> float:
        return self.offset - self.onset

    @property
    def reason(self) -> str:
        """A plain-language explanation of an `irregular` event. Empty for other events."""
        return getattr(self, "_reason", "")

    @property
    def band(self) -> Band | None:
        """The minimum and maximum frequency in hertz, or None if unknown."""
        return getattr(self, "_band", None)

    def with_reason(self, reason: str) -> Event:
        """Return a copy with `reason` and the same band."""
        return _attach_details(self, reason, self.band)

    def with_band(self, band: Band | None) -> Event:
        """Return a copy with `band` and the same reason."""
        return _attach_details(self, self.reason, band)


class _DetailedEvent(Event):
    """An event with a reason or a band. They are not tuple fields, so they do not affect unpacking or comparison."""

    _reason: str
    _band: Band | None

    def _replace(self, **fields: Any) -> Event:  # type: ignore[override]
        return _attach_details(super()._replace(**fields), self.reason, self.band)

    def __repr__(self) -> str:
        text = repr(Event(*self))
        if self.reason:
            text += f".with_reason({self.reason!r})"
        if self.band:
            text += f".with_band({self.band!r})"
        return text


def _attach_details(event: Event, reason: str, band: Band | None) -> Event:
    if not reason and band is None:
        return Event(*event)
    detailed_event = _DetailedEvent(*event)
    detailed_event._reason = reason
    detailed_event._band = band
    return detailed_event


def merge_bands(*bands: Band | None) -> Band | None:
    """Return the narrowest band that contains all of `bands`, ignoring None. Return None if no band is known."""
    known_bands = [band for band in bands if band]
    if not known_bands:
        return None
    return min(low for low, _ in known_bands), max(high for _, high in known_bands)
