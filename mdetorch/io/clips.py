"""A classifier's data set: clips with one label each, from a table or from one directory per class."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from mdetorch.errors import UserError
from mdetorch.io.audio import get_channel_slice, read_audio_info
from mdetorch.io.error_collector import ErrorCollector
from mdetorch.io.labels.clip_table import (
    FOLD_PATTERNS,
    GROUP_PATTERNS,
    find_clip_table,
    parse_fold,
    parse_group,
    read_clip_table,
)
from mdetorch.io.labels.column_names import FILE_PATTERNS
from mdetorch.io.labels.matching import AudioIndex, find_table_audio
from mdetorch.io.labels.spelling import resolve_spellings
from mdetorch.io.labels.tables import Table
from mdetorch.io.options import DataOptions
from mdetorch.io.paths import (
    SkippedFiles,
    expand_path,
    find_audio,
    get_relative_name,
    is_audio,
    list_directory,
    make_absolute,
    require_recordings,
    select_recordings,
)
from mdetorch.io.text import format_list, normalize_name
from mdetorch.messages import log_info

SPLIT_NAME = re.compile(r"train(ing)?|test(ing)?|val|valid(ation)?|dev|eval(uation)?|fold.?\d+", re.IGNORECASE)


class Clip(NamedTuple):
    """An audio file with one class label.

    Attributes:
        path: Path of the audio file.
        label: Class name.
        group: Clips of one group are always in the same split. It defaults to the clip's relative path.
        fold: Name of the predefined cross-validation fold, such as "1", or None.
    """

    path: Path
    label: str
    group: str
    fold: str | None


def find_clips(data: Path, options: DataOptions, known_labels: Sequence[str] = ()) -> list[Clip]:
    """Find and validate the clips of `data`, which is a table or a directory.

    A table directly in the directory takes precedence over the subdirectory names, since it may define groups.
    `known_labels` are a model's classes, whose spellings take precedence. The errors of all clips are raised together.
    """
    data = expand_path(data)
    label_path = expand_path(options.labels) if options.labels else data
    table = find_clip_table(label_path, options) if label_path.is_dir() else read_clip_table(label_path, options)
    if table is None and options.labels:
        raise UserError(f"{label_path} has no table with the columns path and label.")

    errors = ErrorCollector()
    clips = _read_table_clips(table, data, options, errors) if table else _find_directory_clips(data, errors)
    for clip in clips:
        with errors.catch_errors():
            get_channel_slice(options.channel, read_audio_info(clip.path).channels, clip.path)  # validates data.channel
    with errors.catch_errors():
        class_names = resolve_spellings((clip.label for clip in clips), known_labels, options.case_sensitive)
        clips = _deduplicate_clips([clip._replace(label=class_names[clip.label]) for clip in clips], errors)
    errors.raise_errors()
    if not clips:
        raise UserError(f"{label_path} lists no clips.")
    return clips


def _find_directory_clips(data: Path, errors: ErrorCollector) -> list[Clip]:
    """Label each audio file with the name of its top-level subdirectory of `data`."""
    audio_files = find_audio([data])
    if top_level_names := [file.name for file in audio_files if "/" not in file.name]:
        errors.add(
            f"{data}: no class for {format_list(top_level_names)}. "
            "Use one directory per class, or a table with the columns path and label."
        )
    clips = [
        Clip(file.path, label=normalize_name(file.name.split("/")[0]), group=file.name, fold=None)
        for file in audio_files
        if "/" in file.name
    ]
    labels = sorted({clip.label for clip in clips})
    if labels and all(map(SPLIT_NAME.fullmatch, labels)):
        errors.add(
            f"{data} has the directories {format_list(labels)}, which are splits, not classes. "
            "Pass one of them as DATA."
        )
    return clips


def _read_table_clips(table: Table, data: Path, options: DataOptions, errors: ErrorCollector) -> list[Clip]:
    file_column = table.find_column(FILE_PATTERNS)
    label_column = table.find_label_column(options.label_column)
    group_column = table.find_column(GROUP_PATTERNS)
    fold_column = table.find_column(FOLD_PATTERNS)
    if label_column is None:
        label_column = table.find_unused_text_column([file_column, group_column, fold_column])
    if label_column is None:
        raise table.build_missing_column_error("label column", "Select one with data.label_column.")
    rows = [row for row in table.rows if not row.is_comment or is_audio(Path(row.get_cell(file_column)))]
    required_columns = {"path": file_column, "label": label_column}
    if any(row.get_cell(fold_column) for row in rows):
        required_columns["fold"] = fold_column

    skipped = SkippedFiles()
    if data.is_dir():
        files = list_directory(data, skipped).files
        index = AudioIndex(data, require_recordings(data, select_recordings(files, skipped), skipped))
    else:
        root, files = find_table_audio(table.path, [row.get_cell(file_column) for row in rows], skipped)
        index = AudioIndex(root, files)

    clips = []
    for row in rows:
        with errors.catch_errors(table.path, row.line):
            table.check_row_width(row)
            missing = [role for role, column in required_columns.items() if not normalize_name(row.get_cell(column))]
            if missing:
                raise UserError(f"the row has no {' or '.join(missing)}.")
            file_cell = row.get_cell(file_column)
            path = index.resolve_cell(file_cell, table.path)
            if path is None:
                raise UserError(f"{file_cell!r} matches no audio file. Paths are relative to the table's directory.")
            label = normalize_name(row.get_cell(label_column))
            group = parse_group(row.get_cell(group_column)) or get_relative_name(path, index.root)
            clips.append(Clip(path, label, group, parse_fold(row.get_cell(fold_column))))

    used_paths = {make_absolute(table.path), *(clip.path for clip in clips)}
    skipped["not in the table"] = [path for path in files if make_absolute(path) not in used_paths]
    columns = table.describe_columns(label=label_column, file=file_column, group=group_column, fold=fold_column)
    log_info(f"Read {table.path} as a table of clips ({columns})")
    skipped.log_messages()
    return clips


def _deduplicate_clips(clips: list[Clip], errors: ErrorCollector) -> list[Clip]:
    """Remove repeated clips, and record an error for conflicting rows and for groups that span several folds."""
    clip_by_path: dict[Path, Clip] = {}
    fold_by_group: dict[str, str | None] = {}
    for clip in clips:
        if clip_by_path.setdefault(make_absolute(clip.path), clip) != clip:
            errors.add(f"{clip.path} is listed twice, with a different label, group or fold. Keep one row.")
        elif fold_by_group.setdefault(clip.group, clip.fold) != clip.fold:
            errors.add(
                f"The group {clip.group!r} is in folds {fold_by_group[clip.group]} and {clip.fold}. "
                "Assign it to one fold."
            )
    return list(clip_by_path.values())
