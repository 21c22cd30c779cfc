"""Reading and writing the label files, which are the only persistent record of decisions."""

import os
from collections import defaultdict
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from mdetorch import limits
from mdetorch.errors import UserError
from mdetorch.events import Event
from mdetorch.io.atomic import replace_atomically, write_bytes
from mdetorch.io.error_collector import ErrorCollector
from mdetorch.io.file_identity import FileVersion, get_file_version, hash_bytes
from mdetorch.io.labels import read_labels
from mdetorch.io.labels.annotations import LabelFile
from mdetorch.io.labels.discovery import discover_labels
from mdetorch.io.labels.source import LabelSource
from mdetorch.io.labels.spelling import resolve_spellings
from mdetorch.io.labels.writers import format_events, get_label_file_names
from mdetorch.io.options import DataOptions
from mdetorch.io.paths import SkippedFiles, list_directory
from mdetorch.io.text import format_list
from mdetorch.review.label_document import LabelDocument, extract_events
from mdetorch.review.recordings import AudioSource, require_inside
from mdetorch.review.table_editor import RowKey, TableEditor, UneditableTableError

BACKUP_DIRECTORY = ".mdetorch-review"
LOCK_TIMEOUT_SECONDS = 10


class ConflictError(UserError):
    """The labels have changed since the state that a request was based on."""

    def __init__(self, source: AudioSource) -> None:
        super().__init__(f"The labels of {source.name} were changed elsewhere, so nothing was saved. Check and retry.")


class _Revision(NamedTuple):
    """A file's version and its inode, which reveals an atomic replacement within the resolution of its timestamp."""

    version: FileVersion
    inode: int


class LabelStore:
    """The `documents` of all `sources`, by recording name. The spellings of `known_labels` take precedence."""

    def __init__(
        self, audio_path: Path, sources: Sequence[AudioSource], options: DataOptions, known_labels: Sequence[str]
    ) -> None:
        self.audio_path = audio_path
        self.sources = sources
        self.options = options
        self.known_labels = known_labels
        self.conversion_notices: list[str] = []
        self.skipped_messages: list[str] = []
        self.reload()

    def reload(self) -> None:
        """Read every label file as training would, and collect the faults in `errors`."""
        self.documents: dict[str, LabelDocument] = {}
        directories = {source.listed_path.parent for source in self.sources}
        self._revisions = {directory: _get_revision(directory) for directory in directories}  # None if absent
        self._spellings: dict[str, str] = {}
        self._editors: dict[Path, TableEditor] = {}
        self._time_units: dict[Path, str] = {}
        self._line_numbers: defaultdict[Path, dict[RowKey, list[int]]] = defaultdict(dict)
        self._original_contents: dict[Path, bytes | None] = {}  # of the files written since the last reload
        self._plain_paths: set[Path] = set()  # those of them that contain nothing but their events

        collector = ErrorCollector()
        label_files: dict[Path, list[LabelFile]] = {}
        detector_outputs: set[Path] = set()
        with collector.catch_errors():
            search = discover_labels(self.audio_path, self.options, collector).search
            label_files = search.label_files
            detector_outputs = set(search.unreviewed_outputs)
            self.skipped_messages = search.skipped.format_messages()
            labels = (row.label for files in label_files.values() for file in files for row in file.annotations[""])
            self._spellings = resolve_spellings(labels, self.known_labels, self.options.case_sensitive)
        read_errors = [
            message for message in collector.messages if not any(str(path) in message for path in detector_outputs)
        ]
        read_errors = _redact_external_files(read_errors, self.sources[0].root)

        for source, path in zip(self.sources, self._get_default_paths(), strict=True):
            document = LabelDocument(source, path, source.error)
            self._load_document(document, label_files.get(source.listed_path, []), read_errors, detector_outputs)
            self.documents[source.name] = document
            self._revisions[document.path] = _get_revision(document.path)
        document_errors = [document.error for document in self.documents.values() if document.error]
        self.errors = list(dict.fromkeys([*read_errors, *document_errors]))

    def is_stale(self, source: AudioSource) -> bool:
        """Return whether another program has changed the recording's label file or directory."""
        return self._has_changed(self.documents[source.name].path) or self._has_changed(source.listed_path.parent)

    def save_events(self, source: AudioSource, events: list[Event]) -> None:
        """Replace the recording's label file atomically. Content that this process did not write is backed up first."""
        document = self.documents[source.name]
        if document.error:
            raise UserError(document.error)
        directory = require_inside(source.root, document.path).parent
        backup_directory = require_inside(source.root, directory / BACKUP_DIRECTORY)
        try:
            backup_directory.mkdir(exist_ok=True)
            with FileLock(require_inside(source.root, backup_directory / "lock"), timeout=LOCK_TIMEOUT_SECONDS):
                if self._has_changed(document.path):
                    raise ConflictError(source)
                self._write_document(document, events)
                for path in (document.path, document.path.parent):
                    self._revisions[path] = _get_revision(path)
        except OSError as error:
            cause = error.strerror or "another review process holds its lock"
            raise UserError(f"Nothing was saved, because {directory} cannot be written to: {cause}.") from error

    def _has_changed(self, path: Path) -> bool:
        return path not in self._revisions or self._revisions[path] != _get_revision(path)

    def _get_default_paths(self) -> list[Path]:
        """Return the path of each source's Audacity label file."""
        file_names = get_label_file_names([source.name for source in self.sources], "audacity")
        return [source.root / file_name for source, file_name in zip(self.sources, file_names, strict=True)]

    def _load_document(
        self,
        document: LabelDocument,
        files: list[LabelFile],
        read_errors: list[str],
        detector_outputs: Collection[Path],
    ) -> None:
        """Load the timed labels in `files`, or set `document.error` if saving could destroy or contradict labels."""
        source = document.source
        timed_files = [file for file in files if not _has_only_weak_labels(file)]
        if source.duration and timed_files:
            try:
                self._load_timed_files(document, timed_files)
            except UserError as error:
                document.error = str(error)
        elif label_errors := [message for message in read_errors if _mentions_label_file(message, source)]:
            document.error = source.error or label_errors[0]
        elif source.duration and os.path.lexists(document.path) and document.path not in detector_outputs:
            document.error = f"{document.path} contains no timed labels. Fix the file or move it."

    def _load_timed_files(self, document: LabelDocument, files: list[LabelFile]) -> None:
        source = document.source
        for file in files:
            require_inside(source.root, file.path)
        document.load_files(files, self._spellings)
        if len(files) > 1:
            file_names = format_list([file.path.name for file in files])
            raise UserError(f"{source.name} has several label files: {file_names}. Keep one.")
        (file,) = files
        self._time_units[file.path] = file.unit
        for line, event in extract_events(file.annotations[""], file.unit, source, self._spellings):
            self._line_numbers[file.path].setdefault(RowKey(source.name, event), []).append(line)

    def _write_document(self, document: LabelDocument, events: list[Event]) -> None:
        path = document.path
        rows = document.to_rows(events)
        limits.check_label_lines(len(rows), path)
        if path not in self._original_contents:
            self._original_contents[path] = _back_up_file(path).read_bytes() if path.exists() else None
            if not document.had_labels or self._original_contents[path] == self._format_plain(document, document.rows):
                self._plain_paths.add(path)
        if not document.had_labels and not events:
            self._restore_original(path)  # an empty label file would mean that the whole recording is background
        elif path in self._plain_paths:
            write_bytes(path, self._format_plain(document, rows))
        else:
            try:
                self._edit_table(document, rows)
            except UneditableTableError, UnicodeError:
                rows = self._convert_to_plain(document, events)
        document.rows = rows
        document.events = events

    def _format_plain(self, document: LabelDocument, rows: list[Event]) -> bytes:
        """Format `rows` as an Audacity label file, in the time unit that training will read it in."""
        scale = document.source.get_units_per_second(LabelSource(document.path, self.options).time_unit or "s")
        if scale != 1:
            rows = [Event(row.onset * scale, row.offset * scale, row.label) for row in rows]
        return format_events(rows, "audacity", document.source.name).encode()

    def _restore_original(self, path: Path) -> None:
        content = self._original_contents[path]
        if content is None:
            path.unlink(missing_ok=True)
        else:
            write_bytes(path, content)

    def _edit_table(self, document: LabelDocument, rows: list[Event]) -> None:
        """Edit another tool's table in place. The result replaces the file only if it reads back as intended."""
        path = document.path
        removed = set(document.rows) - set(rows)
        added = set(rows) - set(document.rows)
        revision = self._revisions.pop(path)  # a failure leaves the file stale, which discards the modified editor
        if path not in self._editors:
            self._editors[path] = TableEditor(path, self._time_units[path], self.options, self._line_numbers[path])
        editor = self._editors[path]
        editor.apply_changes(document.source, sorted(removed), sorted(added))
        with replace_atomically(path) as temporary_path:
            temporary_path.write_bytes(editor.to_bytes())
            try:
                old_keys = self._read_row_keys(path, document.source)
                new_keys = self._read_row_keys(temporary_path, document.source)
            except UserError as error:
                raise UneditableTableError from error
            actually_removed = {key.event for key in old_keys - new_keys}
            actually_added = {key.event for key in new_keys - old_keys}
            if actually_removed != removed or actually_added != added:
                raise UneditableTableError
        self._revisions[path] = revision

    def _read_row_keys(self, path: Path, source: AudioSource) -> set[RowKey]:
        file = read_labels(path, self.options)
        return {
            RowKey(recording_name, event)
            for recording_name, annotations in file.annotations.items()
            for _, event in extract_events(annotations, file.unit, source, self._spellings)
        }

    def _convert_to_plain(self, document: LabelDocument, events: list[Event]) -> list[Event]:
        """Replace a label file that cannot be edited with an Audacity file, and return the new file's rows."""
        old_path = document.path
        new_path = self._get_default_paths()[self.sources.index(document.source)]
        is_shared = len(read_labels(old_path, self.options).annotations) > 1
        if is_shared or (new_path != old_path and os.path.lexists(new_path)):
            raise UserError(f"Cannot write this change to {old_path}. Give each recording its own label file.")
        backup_path = _back_up_file(old_path)
        document.implicit_regions = []
        rows = document.to_rows(events)
        write_bytes(new_path, self._format_plain(document, rows))
        if new_path != old_path:
            old_path.unlink()
        document.path = new_path
        self._plain_paths.add(new_path)
        self._original_contents[new_path] = None
        self.conversion_notices.append(
            f"{old_path.name} cannot be edited in place. It was converted to {new_path} and backed up as {backup_path}."
        )
        return rows


def _redact_external_files(messages: list[str], root: Path) -> list[str]:
    """Replace each parse error of a file that links outside `root`, because the message quotes that file."""
    if not messages:
        return messages
    for path in list_directory(root, SkippedFiles()).files:
        try:
            require_inside(root, path)
        except UserError as error:
            messages = [str(error) if str(path) in message else message for message in messages]
    return messages


def _mentions_label_file(message: str, source: AudioSource) -> bool:
    path = source.listed_path
    return f"{path.with_suffix('')}." in message and not message.startswith(f"{path}:")


def _has_only_weak_labels(file: LabelFile) -> bool:
    return {annotation.kind for annotation in file.annotations[""]} == {"weak"}


def _back_up_file(path: Path) -> Path:
    content = path.read_bytes()
    backup_path = path.parent / BACKUP_DIRECTORY / f"{path.stem}.{hash_bytes(content)[:10]}{path.suffix}"
    write_bytes(require_inside(path.parent, backup_path), content)
    return backup_path


def _get_revision(path: Path) -> _Revision | None:
    try:
        return _Revision(get_file_version(path), path.stat().st_ino)
    except OSError:
        return None
