"""Resolving the DATA and `data.labels` paths to recordings and their label files."""

import os
import re
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from mdetorch.errors import UserError
from mdetorch.io.error_collector import ErrorCollector
from mdetorch.io.labels import read_labels
from mdetorch.io.labels.formats import SUPPORTED_SUFFIXES, uem
from mdetorch.io.labels.matching import AudioIndex, find_table_audio
from mdetorch.io.labels.search import LabelSearch
from mdetorch.io.options import DataOptions
from mdetorch.io.paths import (
    SkippedFiles,
    expand_path,
    get_relative_name,
    is_audio,
    list_directory,
    make_absolute,
    require_recordings,
    select_recordings,
)
from mdetorch.io.proprietary_formats import get_proprietary_format

MULTI_RECORDING_SUFFIXES = SUPPORTED_SUFFIXES - {".txt", ".textgrid", ".lab"}


class DiscoveryResult(NamedTuple):
    """`recording_names` maps each recording's absolute path to its relative name. `search` has the label files."""

    recording_names: dict[Path, str]
    search: LabelSearch


def discover_labels(data: Path, options: DataOptions, errors: ErrorCollector) -> DiscoveryResult:
    """Find the recordings of `data`, which is a directory, a recording or a label table, and read their labels.

    Labels are read from `options.labels` if it is set, and otherwise from `data`. Errors in individual label files are
    recorded in `errors`. No audio is decoded.
    """
    label_path = expand_path(options.labels) if options.labels else data
    for path in (data, label_path):
        if not path.exists():
            raise UserError(f"{path}: no such file or directory.")
    explicit_file = read_labels(label_path, options) if label_path.is_file() and not is_audio(label_path) else None
    skipped = SkippedFiles()
    listing = list_directory(data, skipped) if data.is_dir() else None

    if explicit_file and label_path == data:
        root, audio_paths = find_table_audio(data, explicit_file.annotations, skipped)
    elif listing:
        root = data
        audio_paths = require_recordings(data, select_recordings(listing.files, skipped), skipped)
    else:
        root = data.parent
        audio_paths = [data]

    # The siblings of a single recording are indexed too, since a table may refer to them.
    is_single_recording = audio_paths == [data]
    siblings = sorted(filter(Path.is_file, root.iterdir())) if is_single_recording else []
    indexed_paths = {data, *select_recordings(siblings, SkippedFiles())} if is_single_recording else audio_paths
    index = AudioIndex(root, indexed_paths)
    search = LabelSearch(index, options, errors, skipped)
    if listing and make_absolute(label_path) != make_absolute(data):
        other_files = [path for path in listing.files if not get_proprietary_format(path)]
        skipped["outside --labels"] = _find_files_outside(other_files, label_path)

    if explicit_file:
        with errors.catch_errors():
            if is_single_recording and not any(explicit_file.annotations):
                # A recording and a label file that are passed together need not have the same name.
                named_after: Path | None = make_absolute(data)
            else:
                named_after = index.resolve_label_file(label_path, label_path.parent)
            search.add_label_file(explicit_file, named_after, is_explicit=True)
            uem_path = label_path.with_suffix(uem.SUFFIX)
            if uem_path != label_path and uem_path.is_file():
                search.add_label_file(read_labels(uem_path, options), named_after)
    elif is_single_recording:
        label_root = label_path if label_path.is_dir() else root
        files = list_directory(label_root, skipped).files if label_path.is_dir() else siblings
        recording = make_absolute(data)
        relevant_files = [file for file in files if _is_relevant_file(file, label_root, index, recording)]
        search.scan_files(relevant_files, label_root)
    else:
        label_listing = listing if listing and label_path == data else list_directory(label_path, skipped)
        search.scan_files(label_listing.files, label_path, label_listing.directories)

    recording_names = {path: get_relative_name(path, index.root) for path in map(make_absolute, audio_paths)}
    expects_labels = options.labels or explicit_file or search.label_files
    # A Raven selection may end in a recording that has no rows of its own.
    annotations = (item for files in search.label_files.values() for file in files for item in file.annotations[""])
    may_continue = is_single_recording and any(PureWindowsPath(item.end_file).name == data.name for item in annotations)
    has_labels = may_continue or not search.label_files.keys().isdisjoint(recording_names)
    if expects_labels and not errors.messages and not has_labels:
        scope = f" in {label_path}" if options.labels else ""
        raise UserError(f"{data}: no labels{scope} refer to it.")
    return DiscoveryResult(recording_names, search)


def _find_files_outside(files: list[Path], label_path: Path) -> list[Path]:
    """Return the non-audio `files` that are neither `label_path` nor under it."""
    label_path = make_absolute(label_path)
    return [path for path in files if not is_audio(path) and not make_absolute(path).is_relative_to(label_path)]


def _is_relevant_file(file: Path, label_root: Path, index: AudioIndex, recording: Path) -> bool:
    """Return whether `file` is named after `recording`, or may be a multi-recording table that includes it."""
    if file.name.startswith((".", "~$")):
        return False
    try:
        named_after = index.resolve_label_file(file, label_root)
    except UserError:
        return file.name.startswith(recording.stem)
    if named_after != recording and _is_raven_table_of(file, recording):
        return True
    if named_after is None:
        return file.suffix.lower() in MULTI_RECORDING_SUFFIXES
    return named_after == recording


def _is_raven_table_of(file: Path, recording: Path) -> bool:
    """Return whether `file` is a Raven table with a cell that names `recording`, as one of a file sequence has."""
    if not file.name.lower().endswith(".selections.txt"):
        return False
    try:
        return re.search(rb"[\t/\\]%b(\s|$)" % re.escape(os.fsencode(recording.name)), file.read_bytes()) is not None
    except OSError:
        return False
