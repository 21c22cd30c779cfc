"""Detection over many recordings: in parallel, continuing past unreadable files, and resuming finished work."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from mdetorch.errors import UserError
from mdetorch.events import Event
from mdetorch.inference.boundaries import FileEvents, clip_event_to_file, merge_boundary_events
from mdetorch.inference.detection import DetectionResult, Detections, DetectionTask, collect_events
from mdetorch.inference.files import FileConsumer, FileSequenceProcessor
from mdetorch.inference.fingerprints import JobIdentity, compute_context_digests
from mdetorch.inference.formatting import ResultFormatter
from mdetorch.inference.workers import check_job_count, dispatch_segments, restore_order
from mdetorch.io.audio import find_audio
from mdetorch.io.clock_time import Clock
from mdetorch.io.consecutive import FileTimeline, TimedFile
from mdetorch.io.labels.writers import OUTPUT_SUFFIXES, get_label_file_names
from mdetorch.io.outputs import OutputDirectory
from mdetorch.io.paths import expand_path
from mdetorch.messages import log_info

if TYPE_CHECKING:
    from mdetorch.classifier.model import Classifier
    from mdetorch.monitor import Monitor


class Batch:
    """An iterable that runs `monitor` on each recording in `audio` and yields a `DetectionResult` for it.

    - `out` is a directory that receives a label file in `format` for each recording.
    - `classifier` adds a prediction to each `irregular` event.
    - `jobs` is joblib's `n_jobs`, so `joblib.parallel_config` selects the backend. Workers only read audio, and this
      process writes all output.
    - `report` is the path of an HTML report, which is written after the last result.
    - `reasons` and `times` add each event's reason and clock time to tables.
    - `clock` sets how files are timed, and which are joined.
    - `bands` writes each event's frequency band. It defaults to true for Raven, and for Audacity if the training labels
      had bands.
    """

    def __init__(
        self,
        monitor: Monitor,
        audio: str | Path | Iterable[str | Path],
        out: str | Path | None = None,
        format: str = "audacity",
        channel: int | None = None,
        classifier: Classifier | None = None,
        jobs: int | None = None,
        report: str | Path | None = None,
        reasons: bool = False,
        times: bool = False,
        clock: Clock | None = None,
        bands: bool | None = None,
    ) -> None:
        if format not in OUTPUT_SUFFIXES:
            raise UserError(f"There is no format {format!r}. Choose from {', '.join(OUTPUT_SUFFIXES)}.")
        check_job_count(jobs)
        if report is not None and jobs is not None:
            raise UserError("A report is built in one process. Give either report or jobs, not both.")
        if bands is None:
            bands = format == "raven" or (format == "audacity" and monitor.design.has_labelled_bands)
        self.monitor = monitor
        self.channel = channel
        self.classifier = classifier
        self.jobs = jobs
        self.report = report
        self.formatter = ResultFormatter(
            format,
            channel,
            include_guesses=classifier is not None,
            include_reasons=reasons,
            include_times=times,
            include_bands=bands,
        )
        self.timeline = FileTimeline(find_audio([audio] if isinstance(audio, str | Path) else audio), clock or Clock())
        if times:
            for warning in self.timeline.format_warnings(times_expected=True):
                log_info(warning)
        self._processor = FileSequenceProcessor(monitor, channel, explain=reasons or bands or report is not None)
        self._label_file_names = get_label_file_names([file.name for file in self.timeline.files], format)
        self._output = None if out is None else self._open_output_directory(expand_path(out))

    def __len__(self) -> int:
        return len(self.timeline.files)

    def __iter__(self) -> Iterator[DetectionResult]:
        with nullcontext() if self._output is None else self._output.lock():
            planned_results = self._plan_results()
            if self.report is None:
                yield from self._detect_pending_files(planned_results)
            else:
                yield from self._detect_with_report(planned_results, Path(self.report))

    def _open_output_directory(self, directory: Path) -> OutputDirectory:
        settings = {
            "format": self.formatter.format,
            "channel": self.channel,
            "columns": self.formatter.extra_column_names,
            "bands": self.formatter.include_bands,
            **self.monitor.settings,
        }
        identity = JobIdentity(self.monitor, settings, self.classifier)
        return OutputDirectory(directory, identity.compute_fingerprint(), identity.compute_legacy_fingerprint)

    def _plan_results(self) -> list[DetectionResult]:
        """Return an empty result for each file. The status `detected` marks the files that need processing."""
        results = [DetectionResult(file.path, file.name, start=file.start) for file in self.timeline.files]
        if self._output is None:
            return results
        context_digests = compute_context_digests(self._processor, self.timeline)
        for file in self.timeline.files:
            context = context_digests[file.index]
            if self.formatter.include_times:
                context += f" from {file.start} in {self.timeline.clock.timezone}"
            label_file_name = self._label_file_names[file.index]
            status = self._output.get_status(label_file_name, file.path, context)
            if status == "done":
                results[file.index] = replace(results[file.index], status="skipped")
            elif status == "edited":
                label_path = self._output.directory / label_file_name
                message = f"{label_path} was edited, or not written by detect, so it was kept."
                results[file.index] = replace(results[file.index], status="kept", message=message)
        return results

    def _detect_pending_files(self, planned_results: list[DetectionResult]) -> Iterator[DetectionResult]:
        """Yield the skipped and kept results, then process the remaining files."""
        yield from (result for result in planned_results if result.status != "detected")
        pending_indices = [index for index, result in enumerate(planned_results) if result.status == "detected"]
        yield from self._detect_files(planned_results, pending_indices, collect_events)

    def _detect_with_report(self, planned_results: list[DetectionResult], path: Path) -> Iterator[DetectionResult]:
        """Process every file, because the report also covers those whose label files are not written."""
        from mdetorch.reports.detection import DetectionReport

        report = DetectionReport(self.monitor, self.channel)
        failures = []
        for result in self._detect_files(planned_results, range(len(planned_results)), report.add_file):
            if result.status == "failed":
                failures.append(result.message)
            yield result
        report.write(path, notes=failures)

    def _detect_files(
        self,
        planned_results: list[DetectionResult],
        file_indices: Sequence[int],
        find_events: FileConsumer[list[Event]],
    ) -> Iterator[DetectionResult]:
        """Yield the results of `file_indices`, in that order.

        A label file is written as soon as its recording is processed. The result is held back until every event that
        continues into later files has ended.
        """
        segments = self._processor.split_segments(self.timeline.sequences, set(file_indices))
        task = DetectionTask(find_events, self.classifier, self.channel)
        unmerged_results: dict[int, DetectionResult] = {}

        def process_files() -> Iterator[FileEvents]:
            for outcome in dispatch_segments(self._processor, segments, task, self.jobs):
                file = self.timeline.files[outcome.file_index]
                result = self._complete_result(planned_results[file.index], file, outcome.value)
                unmerged_results[file.index] = result
                yield FileEvents(file, list(result.events))

        def merge_results() -> Iterator[tuple[int, DetectionResult]]:
            for file, events in merge_boundary_events(process_files()):
                # An event with a negative onset is reported for the earlier file where it begins.
                own_events = [event if event.onset >= 0 else None for event in events]
                yield file.index, _replace_events(unmerged_results.pop(file.index), own_events)

        return restore_order(merge_results(), file_indices)

    def _complete_result(
        self, planned_result: DetectionResult, file: TimedFile, detections: Detections | UserError
    ) -> DetectionResult:
        """Add `detections` to `planned_result`, and write the label file if it is out of date."""
        if isinstance(detections, UserError):
            return replace(planned_result, status="failed", message=str(detections))
        result = replace(planned_result, events=detections.events, guesses=detections.guesses)
        if self._output is None or result.status != "detected":
            return result
        overrun_seconds = self.monitor.design.context.overrun_seconds
        clipped_events = [clip_event_to_file(event, file, overrun_seconds) for event in result.events]
        try:
            text = self.formatter.format_label_file(_replace_events(result, clipped_events))
            self._output.write(self._label_file_names[file.index], file.path, text)
        except UserError as error:
            return replace(result, status="failed", message=str(error))
        return result


def _replace_events(result: DetectionResult, events: Sequence[Event | None]) -> DetectionResult:
    """Replace each event of `result` with the corresponding one of `events`. None drops the event and its guess."""
    guesses = result.guesses
    if guesses is not None:
        guesses = [guess for guess, event in zip(guesses, events, strict=True) if event is not None]
    return replace(result, events=[event for event in events if event is not None], guesses=guesses)
