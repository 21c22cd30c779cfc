"""Raven selections that continue into later recordings of a file sequence.

Raven concatenates the files that are opened together, and lists a selection only under the file in which it begins.
Times here are at playback speed, as in the table, unless they are those of an `Event`.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import cache
from pathlib import Path

from mdetorch.errors import UserError
from mdetorch.events import Event
from mdetorch.io.audio import inspect_audio
from mdetorch.io.labels.annotations import Annotation, LabelFile
from mdetorch.io.labels.frequencies import convert_band
from mdetorch.io.labels.search import LabelSearch
from mdetorch.io.labels.timeline import compute_overrun_tolerance

ROUNDING_TOLERANCE_SECONDS = 0.01


def find_continued_events(search: LabelSearch) -> dict[Path, list[Event]]:
    """Return, by recording, the parts of selections that began in an earlier one. Errors go to `search.errors`."""
    resolver = _SequenceResolver(search)
    events: defaultdict[Path, list[Event]] = defaultdict(list)
    for path, files in search.label_files.items():
        for file in files:
            for annotation in file.annotations[""]:
                if annotation.file_start is None or annotation.is_prediction:
                    continue
                with search.errors.catch_errors():
                    for next_path, next_events in resolver.split_selection(path, file, annotation):
                        events[next_path] += next_events
    return events


class _SequenceResolver:
    """Determines the order of a table's recordings from its times, its End File column and the file names."""

    def __init__(self, search: LabelSearch) -> None:
        self.search = search
        self._inspect_audio = cache(inspect_audio)
        self._starts_by_table: defaultdict[Path, dict[Path, float]] = defaultdict(dict)
        for path, files in search.label_files.items():
            for file in files:
                for annotation in file.annotations[""]:
                    if annotation.file_start is not None:
                        self._starts_by_table[file.path].setdefault(path, annotation.file_start)

    def split_selection(
        self, path: Path, file: LabelFile, annotation: Annotation
    ) -> Iterator[tuple[Path, list[Event]]]:
        """Yield each recording after `path` that `annotation` covers, with its part unless on another channel."""
        try:
            remainder = annotation.offset - self._get_duration(path)
        except UserError:  # reported when the recording is validated
            return
        if remainder <= ROUNDING_TOLERANCE_SECONDS:
            return
        starts = self._starts_by_table[file.path]
        end_path = self.search.index.resolve_cell(annotation.end_file, file.path) if annotation.end_file else None
        if annotation.end_file and end_path is None:  # that recording is not part of the data
            return
        position = (annotation.file_start or 0.0) + self._get_duration(path)
        visited = {path}
        while remainder > ROUNDING_TOLERANCE_SECONDS:
            next_path = None if path == end_path else self._find_next(path, position, remainder, end_path, starts)
            if next_path is None or next_path in visited:
                self._check_remainder(path, remainder, file.format_location(annotation.line))
                return
            path = next_path
            visited.add(path)
            yield path, self._create_events(path, remainder, annotation)
            position += self._get_duration(path)
            remainder -= self._get_duration(path)

    def _find_next(
        self, path: Path, position: float, remainder: float, end_path: Path | None, starts: Mapping[Path, float]
    ) -> Path | None:
        """Return the recording that follows `path` at `position`, where `remainder` of the selection is left.

        A recording in which no selection begins has no start in the table. It is the End File, or else the next file
        by name, provided that its duration agrees with the table.
        """
        for candidate, start in starts.items():
            if candidate != path and abs(start - position) <= ROUNDING_TOLERANCE_SECONDS:
                return candidate
        unlisted_end = None if end_path in starts else end_path
        candidate_by_name = self.search.index.find_next_recording(path)
        if candidate_by_name is None or candidate_by_name in starts or candidate_by_name == end_path:
            return unlisted_end
        duration = self._get_duration(candidate_by_name)
        if end_path and duration >= remainder:
            return unlisted_end
        if any(position < start < position + duration - ROUNDING_TOLERANCE_SECONDS for start in starts.values()):
            return unlisted_end
        return candidate_by_name

    def _check_remainder(self, path: Path, remainder: float, location: str) -> None:
        info, header = self._inspect_audio(path)
        if remainder / header.time_expansion > compute_overrun_tolerance(info.duration, header.time_expansion):
            raise UserError(
                f"{location}: the selection ends {remainder:g} s after the end of {path}, and no recording that "
                "follows it was found. Add the missing recording or, in Raven, the measurement End File."
            )

    def _create_events(self, path: Path, remainder: float, annotation: Annotation) -> list[Event]:
        info, header = self._inspect_audio(path)
        channel = self.search.options.channel if info.channels > 1 else None
        if channel is not None and annotation.channel not in (None, channel):
            return []
        event = Event(0.0, min(remainder / header.time_expansion, info.duration), annotation.label)
        return [event.with_band(convert_band(annotation.band, header.time_expansion, info.sample_rate))]

    def _get_duration(self, path: Path) -> float:
        info, header = self._inspect_audio(path)
        return info.duration * header.time_expansion
