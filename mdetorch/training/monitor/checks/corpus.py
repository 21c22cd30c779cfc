"""Runs the checks that precede training on a whole data set."""

from collections.abc import Sequence

from mdetorch.io.corpus import Recording
from mdetorch.io.text import format_list
from mdetorch.messages import create_progress_bar
from mdetorch.training.monitor.checks.duplicates import group_duplicates, merge_labels
from mdetorch.training.monitor.checks.quality import describe_defects
from mdetorch.training.monitor.checks.statistics import compute_statistics
from mdetorch.training.monitor.data.prepared import PreparedRecordings


def check_recordings(recordings: Sequence[Recording], channel: int | None) -> PreparedRecordings:
    """Return `recordings` without their duplicates, and notes that name those and any defective recordings."""
    min_sample_rate = min(recording.sample_rate for recording in recordings)
    progress_bar = create_progress_bar(recordings, "checking", unit="file")
    statistics = [compute_statistics(recording, channel, min_sample_rate) for recording in progress_bar]
    groups = group_duplicates(recordings, statistics, channel)
    originals = [merge_labels([recordings[index] for index in group]) for group in groups]
    notes = []
    duplicate_names = [
        f"{recordings[index].name} (copy of {original.name})"
        for original, group in zip(originals, groups, strict=True)
        for index in group[1:]
    ]
    if duplicate_names:
        notes.append(f"Duplicates were dropped, and their labels kept: {format_list(duplicate_names)}.")
    notes += describe_defects(originals, [statistics[group[0]] for group in groups])
    return PreparedRecordings(originals, notes)
