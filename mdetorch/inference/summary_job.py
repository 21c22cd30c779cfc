"""Summarizing many recordings: in parallel, continuing past unreadable files, and resuming finished work."""

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from mdetorch.errors import UserError
from mdetorch.inference.files import FileOutcome, FileSequenceProcessor
from mdetorch.inference.fingerprints import JobIdentity, SummaryKeys
from mdetorch.inference.summary import PeriodSummary, RecordingSummary, check_period, summarize_file
from mdetorch.inference.workers import check_job_count, dispatch_segments, restore_order
from mdetorch.io.audio import find_audio
from mdetorch.io.clock_time import Clock
from mdetorch.io.consecutive import FileTimeline, TimedFile
from mdetorch.io.paths import expand_path
from mdetorch.io.summary_log import SummaryLog
from mdetorch.messages import log_info

if TYPE_CHECKING:
    from mdetorch.monitor import Monitor


class SummaryResult(NamedTuple):
    """The summary of one recording, or the error that it failed with."""

    file: TimedFile
    outcome: RecordingSummary | UserError


class SummaryJob:
    """An iterable that processes each recording in `audio` and yields its `SummaryResult`, in input order.

    `jobs` is as for `mdetorch.batch.Batch`. Results are logged in `output_directory`, and a later job reuses them:
    `resumed_count` is the number that the current iteration reuses.
    """

    def __init__(
        self,
        monitor: Monitor,
        audio: str | Path | Iterable[str | Path],
        every: float | None = None,
        output_directory: str | Path | None = None,
        channel: int | None = None,
        jobs: int | None = None,
        clock: Clock | None = None,
    ) -> None:
        check_period(every, monitor.hop_seconds)
        check_job_count(jobs)
        self.monitor = monitor
        self.every = every
        self.jobs = jobs
        self.processor = FileSequenceProcessor(monitor, channel)
        self.timeline = FileTimeline(find_audio([audio] if isinstance(audio, str | Path) else audio), clock or Clock())
        self.log = None if output_directory is None else SummaryLog(expand_path(output_directory))
        self.resumed_count = 0
        self.warnings = self.timeline.format_warnings(times_expected=False)
        for warning in self.warnings:
            log_info(warning)

    def __len__(self) -> int:
        return len(self.timeline.files)

    def __iter__(self) -> Iterator[SummaryResult]:
        file_indices = range(len(self))
        outcomes = self._process_files(file_indices) if self.log is None else self._resume_from_log(self.log)
        ordered_outcomes = restore_order(outcomes, file_indices)
        return (
            SummaryResult(file, outcome) for outcome, file in zip(ordered_outcomes, self.timeline.files, strict=True)
        )

    def _process_files(self, file_indices: Iterable[int]) -> Iterator[FileOutcome[RecordingSummary]]:
        segments = self.processor.split_segments(self.timeline.sequences, set(file_indices))
        return dispatch_segments(self.processor, segments, partial(summarize_file, self.monitor, self.every), self.jobs)

    def _resume_from_log(self, log: SummaryLog) -> Iterator[FileOutcome[RecordingSummary]]:
        """Return the results in `log`, followed by those of the other files, which are logged as they complete."""
        identity = JobIdentity(self.monitor, {"every": self.every, "channel": self.processor.channel})
        summary_keys = SummaryKeys(self.processor, self.timeline)
        keys = summary_keys.compute(identity.compute_fingerprint())
        records = log.read_results(keys, lambda: summary_keys.compute(identity.compute_legacy_fingerprint()))
        self.resumed_count = len(records)

        def process_remaining_files() -> Iterator[FileOutcome[RecordingSummary]]:
            for outcome in self._process_files(keys.keys() - records.keys()):
                if isinstance(outcome.value, RecordingSummary):
                    log.append_result(keys[outcome.file_index], outcome.value)
                yield outcome

        resumed = [FileOutcome(file_index, _parse_summary(*record)) for file_index, record in records.items()]
        return chain(resumed, process_remaining_files())


def _parse_summary(periods: list[list], hours: list[list]) -> RecordingSummary:
    return RecordingSummary([PeriodSummary(*period) for period in periods], [PeriodSummary(*hour) for hour in hours])
