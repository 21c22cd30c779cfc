"""The interface of a live audio source."""

from abc import ABC, abstractmethod
from collections.abc import Generator
from threading import Event

from mdetorch.live.items import Item, SignalLoss

ItemGenerator = Generator[Item, None, SignalLoss | None]


class Source(ABC):
    """A producer of audio chunks, which a `SourceReader` reads in its own thread."""

    name: str  # for messages
    timeout = 10.0  # seconds without audio, after which the source is reported as stalled
    sample_rate: int | None = None  # if it is known before any audio arrives
    has_unverified_rate = False  # the rate comes from the user, not from the data
    is_live = True  # chunks are timestamped by their arrival
    can_reconnect = True

    @abstractmethod
    def read(self, stop_event: Event) -> ItemGenerator:
        """Yield the items of one connection. Return why it failed, or None at the end of the input.

        Raise `UserError` for invalid data.
        """
