"""Assigning label files to recordings, with a recorded reason for every file that is not used."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path, PureWindowsPath

from mdetorch.errors import UserError
from mdetorch.events import IRREGULAR, REVIEWED
from mdetorch.io.error_collector import ErrorCollector
from mdetorch.io.labels import read_labels
from mdetorch.io.labels.annotations import Annotation, LabelFile
from mdetorch.io.labels.errors import NotLabelFileError, UnsupportedLabelFileError
from mdetorch.io.labels.formats import SUPPORTED_SUFFIXES, build_unsupported_format_error, uem
from mdetorch.io.labels.matching import AudioIndex
from mdetorch.io.labels.recorder_files import is_recorder_file
from mdetorch.io.labels.writers import is_detect_table
from mdetorch.io.options import DataOptions
from mdetorch.io.outputs import OutputLogs
from mdetorch.io.paths import LABEL_SUFFIXES, SkippedFiles, is_audio
from mdetorch.io.proprietary_formats import get_proprietary_format
from mdetorch.io.text import fold_case

LABEL_KEYWORD = re.compile("label|annot|selection|weak", re.IGNORECASE)
DOCUMENTATION_STEM = re.compile(r"(read.?me.*|licen[cs]e|notes?|source|config|changelog|credits|todo)", re.IGNORECASE)
LIKELY_LABEL_FILE = re.compile(
    r".*\.(xls[xmb]?|ods|numbers|aup3?|eaf|svl?|jams|trs|cha|srt|vtt|rttm)|.*(label|annot).*\.(?!py$|ipynb$|md$)\w+",
    re.IGNORECASE,
)
# Images, checksums, logs, and the waveform caches and preferences that audio editors store next to a recording.
NON_LABEL_FILE = re.compile(
    r".*\.(png|jpe?g|gif|svg|tiff?|bmp|webp|heic|thm|lrv|md5|sha\d*|log(\.\w+)?|pkf?|peak|reapeaks|sfk|gpk|asd|pfsx?)",
    re.IGNORECASE,
)

NO_LABEL_FILE_REASON = "no label file; an empty label file means all background"
UNEDITED_OUTPUT_REASON = "only unedited detector output; to accept a file, add a `reviewed` label over all of it"


class LabelSearch:
    """Reads label files and assigns their annotations to the recordings in `index`.

    Errors are recorded in `errors` and unused files in `skipped`.

    Attributes:
        label_files: The label files of each recording. Each has only that recording's annotations, under the key "".
        scored_regions: The rows of UEM files for each recording. They restrict its labels, but are not labels.
        format_counts: Number of used label files per format description.
        unreviewed_outputs: Maps each file of unreviewed detector output to the recordings that it covers.
    """

    def __init__(self, index: AudioIndex, options: DataOptions, errors: ErrorCollector, skipped: SkippedFiles) -> None:
        self.index = index
        self.options = options
        self.errors = errors
        self.skipped = skipped
        self.label_files: defaultdict[Path, list[LabelFile]] = defaultdict(list)
        self.scored_regions: defaultdict[Path, list[Annotation]] = defaultdict(list)
        self.format_counts: Counter[str] = Counter()
        self.unreviewed_outputs: defaultdict[Path, set[Path]] = defaultdict(set)
        # Reported only if no labels are found at all, since all audio would then be taken as normal.
        self._errors_if_unlabelled: list[str] = []
        # A recording, and the error of a file that is named after it. Reported only if it has no other label file.
        self._sidecar_errors: list[tuple[Path, str]] = []
        self._has_unreviewed_output_error = False

    def scan_files(self, files: Iterable[Path], root: Path, log_directories: Iterable[Path] = ()) -> None:
        """Read the label files among `files`, which are under `root`.

        The logs that `detect` wrote in `log_directories` identify its unedited output.
        """
        logs = OutputLogs(log_directories)
        for path in files:
            if is_audio(path) or get_proprietary_format(path):
                continue
            with self.errors.catch_errors():
                if not self.options.use_detections and _is_unedited_output(path, logs):
                    self._skip_unedited_output(path, root)
                elif NON_LABEL_FILE.fullmatch(path.name):
                    self.skipped["not a label file"].append(path)
                else:
                    self._read_candidate(path, root)
        for recording, message in self._sidecar_errors:
            if recording not in self.label_files:
                self.errors.add(message)
        if not self.label_files and not self.errors.messages:
            self.errors.messages += self._errors_if_unlabelled

    def add_label_file(self, label_file: LabelFile, named_after: Path | None, is_explicit: bool = False) -> None:
        """Assign the annotations of `label_file` to recordings. `named_after` is the recording that its name matches.

        Predictions become labels with `data.use_detections`, or if the user passed the file (`is_explicit`) and it
        contains nothing else. A `reviewed` label among a recording's predictions also accepts them.
        """
        if label_file.path.suffix.lower() == uem.SUFFIX:
            self._add_scored_regions(label_file, named_after)
            return
        all_annotations = list(chain.from_iterable(label_file.annotations.values()))
        accepts_predictions = self.options.use_detections or (
            is_explicit and all(annotation.is_prediction for annotation in all_annotations)
        )
        description = f"unreviewed detector output in the format {label_file.format}"
        is_empty_result = bool(all_annotations) and all(
            annotation.is_prediction and annotation.kind == "absent" for annotation in all_annotations
        )
        if is_empty_result and named_after is None and not any(label_file.annotations):  # a combined table
            self.unreviewed_outputs.setdefault(label_file.path, set())
            if not accepts_predictions:
                self._add_unreviewed_output_error(label_file.path, description)
            return
        is_used = False
        for recording, annotations in self._group_by_recording(label_file, named_after).items():
            if accepts_predictions or any(item.is_prediction and item.label == REVIEWED for item in annotations):
                annotations = [annotation._replace(is_prediction=False) for annotation in annotations]
            if annotations and all(annotation.is_prediction for annotation in annotations):
                self.unreviewed_outputs[label_file.path].add(recording)
                self._add_unreviewed_output_error(label_file.path, description)
            else:
                present = [annotation for annotation in annotations if annotation.kind != "absent"]
                self.label_files[recording].append(label_file._replace(annotations={"": present}))
                is_used = True
        self.format_counts[label_file.format] += int(is_used)

    def explain_exclusions(self, recordings: Sequence[Path]) -> list[str]:
        """Return the reason why each of `recordings` has no labels.

        Unreviewed output that covers none of them is added to `skipped`, so that every such file is reported once.
        """
        excluded = set(recordings)
        self.skipped["unedited detector output; see data.use_detections"] = [
            path for path, covered in self.unreviewed_outputs.items() if not covered & excluded
        ]
        with_predictions = set[Path]().union(*self.unreviewed_outputs.values())
        return [UNEDITED_OUTPUT_REASON if path in with_predictions else NO_LABEL_FILE_REASON for path in recordings]

    def _add_scored_regions(self, label_file: LabelFile, named_after: Path | None) -> None:
        """Assign the rows of a UEM file. It may list a whole corpus, so rows of other recordings are no error."""
        fallback = named_after if len(label_file.annotations) == 1 else None
        is_used = False
        for cell, regions in label_file.annotations.items():
            if recording := self.index.resolve_cell(cell, label_file.path) or fallback:
                self.scored_regions[recording] += regions
                is_used = True
        if is_used:
            self.format_counts[label_file.format] += 1
        else:
            self.skipped["UEM file that matches no recording"].append(label_file.path)

    def _group_by_recording(self, label_file: LabelFile, named_after: Path | None) -> dict[Path, list[Annotation]]:
        cells = [cell for cell in label_file.annotations if cell]
        if named_after and len(cells) == 1 and cells[0] in (named_after.name, named_after.stem):
            recording_by_cell = {}
        else:
            recording_by_cell = {cell: self.index.resolve_cell(cell, label_file.path) for cell in cells}
        file_name_count = sum(1 for cell in cells if Path(cell).suffix) if named_after else 0
        if named_after and not any(recording_by_cell.values()) and file_name_count <= 1:
            # Both files may have been renamed since the table was written, or its first column is not a file column.
            return {named_after: list(chain.from_iterable(label_file.annotations.values()))}
        if not cells:
            raise UserError(
                f"{label_file.path} matches no recording. Name it after one, as NAME.txt for NAME.wav, or move it."
            )
        return self._group_by_file_cell(label_file, recording_by_cell)

    def _group_by_file_cell(
        self, label_file: LabelFile, recording_by_cell: dict[str, Path | None]
    ) -> dict[Path, list[Annotation]]:
        groups: defaultdict[Path, list[Annotation]] = defaultdict(list)
        directory_names: dict[Path, str] = {}
        errors = ErrorCollector()
        for cell, annotations in label_file.annotations.items():
            location = label_file.format_location(annotations[0].line) if annotations else label_file.path
            if recording := recording_by_cell.get(cell):
                groups[recording] += annotations
                directory_name = fold_case(PureWindowsPath(cell).parent.name)
                if directory_name and directory_names.setdefault(recording, directory_name) != directory_name:
                    errors.add(
                        f"{location}: {cell!r} and a file of the same name in {directory_names[recording]!r} "
                        f"cannot both be {recording}."
                    )
            elif cell:
                errors.add(f"{location}: {cell!r} matches no recording under {self.index.root}.")
            else:
                errors.add(f"{location}: the row names no recording.")
        errors.raise_errors()
        return groups

    def _read_candidate(self, path: Path, root: Path) -> None:
        """Read a file that may contain labels. Its name determines whether a failure to parse it is an error."""
        named_after = self.index.resolve_label_file(path, root)
        if is_recorder_file(path, named_after is not None):
            self.skipped["log, settings or sensor file"].append(path)
            return
        if named_after is None and DOCUMENTATION_STEM.fullmatch(path.stem):
            self.skipped["not a label file"].append(path)
            return
        suffix = path.suffix.lower()
        speculative = named_after is None and not LABEL_KEYWORD.search(path.name)
        try:
            if suffix not in SUPPORTED_SUFFIXES:
                raise build_unsupported_format_error(path)
            self.add_label_file(read_labels(path, self.options, speculative), named_after)
        except NotLabelFileError as error:
            if named_after and suffix in LABEL_SUFFIXES:
                raise
            if named_after:
                hint = f"If it contains no labels, move it or add an empty {named_after.stem}.txt."
                self._sidecar_errors.append((named_after, f"{error} {hint}"))
            elif (
                isinstance(error, UnsupportedLabelFileError)
                or LIKELY_LABEL_FILE.fullmatch(path.name)
                or (not speculative and suffix in SUPPORTED_SUFFIXES)
                or self.index.has_recording_prefix(path)
            ):
                self._errors_if_unlabelled.append(f"{error} If all audio is normal, move the file elsewhere.")
            self.skipped["not in a supported label format"].append(path)

    def _skip_unedited_output(self, path: Path, root: Path) -> None:
        covered_recordings = self.unreviewed_outputs[path]
        with suppress(UserError):
            if recording := self.index.resolve_label_file(path, root):
                covered_recordings.add(recording)
        if self._has_unreviewed_output_error:
            return
        annotations = chain.from_iterable(read_labels(path, DataOptions()).annotations.values())
        if any(annotation.label != IRREGULAR for annotation in annotations):
            self._add_unreviewed_output_error(path, "unedited output of detect")

    def _add_unreviewed_output_error(self, path: Path, description: str) -> None:
        """Record the error for a data set that has only detector output. Only the first such file is named."""
        if not self._has_unreviewed_output_error:
            self._errors_if_unlabelled.append(
                f"The only label files, such as {path}, are {description}. Correct them, accept them unchanged with "
                "data.use_detections=true, or move them elsewhere if all audio is normal."
            )
        self._has_unreviewed_output_error = True


def _is_unedited_output(path: Path, logs: OutputLogs) -> bool:
    """Return whether `detect` produced `path`. A table redirected from stdout has no log entry, only its formatting."""
    if path.suffix.lower() not in LABEL_SUFFIXES:
        return False
    return logs.is_copy(path) or (not logs.get_entries(path) and is_detect_table(path))
