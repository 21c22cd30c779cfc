"""Resolving a label file's name, or a file cell of a table, to a recording."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path, PureWindowsPath
from typing import NamedTuple

from mdetorch.errors import UserError
from mdetorch.io.paths import (
    MULTI_DRIVE_ROOT,
    SkippedFiles,
    find_common_directory,
    is_audio,
    list_directory,
    make_absolute,
    select_recordings,
)
from mdetorch.io.text import fold_case, format_list

# Text that tools and users insert between the recording's name and the label file's suffix.
STEM_SUFFIX = re.compile(
    r"(\.Table\.\d+\.selections|\.BirdNET\.(selection\.table|results(\.kaleidoscope)?)|\.(txt|csv|tsv|not|cbin)"
    r"|[-_. ](selections|labels?|annotations?|audacity|raven|events))$",
    re.IGNORECASE,
)
LABEL_STUDIO_UPLOAD = re.compile(r".*/upload/(?:\d+/)?(?P<stored_name>[0-9a-f]{8}-(?P<original_name>[^/]+))")
ANY_DIRECTORY = ""


class AudioIndex:
    """Looks up the recordings under `root` by name. Case, Unicode composition and the suffix only break ties."""

    def __init__(self, root: Path, paths: Iterable[Path]) -> None:
        self.root = root if root == MULTI_DRIVE_ROOT else make_absolute(root)
        # All names are case-folded. Each recording is indexed under its file name and under its stem.
        self._by_upload_name: defaultdict[str, list[Path]] = defaultdict(list)
        self._by_ancestor_and_name: defaultdict[tuple[str, str], list[Path]] = defaultdict(list)
        self._by_directory_and_name: defaultdict[tuple[Path, str], list[Path]] = defaultdict(list)
        self._by_directory_and_suffix: defaultdict[tuple[Path, str], list[Path]] = defaultdict(list)
        self._components_by_directory: dict[Path, set[str]] = {}
        for path in paths:
            self._add_recording(make_absolute(path))
        all_components = set[str]().union(*self._components_by_directory.values())
        self._subdirectory_names = all_components - set(map(fold_case, self.root.parts))

    def resolve_label_file(self, path: Path, label_root: Path) -> Path | None:
        """Return the recording that the label file `path` is named after.

        The subdirectories of `label_root` mirror those of `root`. Raises `UserError` if several recordings match.
        """
        directory = make_absolute(path).parent
        label_root = make_absolute(label_root)
        relative_directory = directory.relative_to(label_root)
        mirrored_directory = self.root / relative_directory
        max_unmatched = 1 if label_root == self.root else 0  # allows a subdirectory such as "labels"
        name = path.stem
        while True:
            matches = self._find_in_directory(directory, name) or self._find_in_directory(mirrored_directory, name)
            if not matches and directory not in self._components_by_directory:
                matches = self._find_by_components(name, relative_directory.parts, max_unmatched)
            if matches or not STEM_SUFFIX.search(name):
                return _select_unique_match(matches, name, str(path))
            name = STEM_SUFFIX.sub("", name)

    def resolve_cell(self, cell: str, table_path: Path) -> Path | None:
        """Return the recording that a table's file cell refers to.

        `cell` may be relative to the table's directory or to `root`, an absolute path on another machine, or a Label
        Studio upload path. Raises `UserError` if several recordings match.
        """
        if upload := LABEL_STUDIO_UPLOAD.fullmatch(cell):
            for upload_name in (upload["stored_name"], upload["original_name"]):
                if matches := self._by_upload_name.get(fold_case(upload_name)):
                    return _select_unique_match(matches, upload["original_name"], repr(cell))
            cell = upload["original_name"]

        path = Path(cell.replace("\\", "/"))
        names = [path.name, path.stem] if is_audio(path) else [path.name]
        directories = [make_absolute(table_path.parent / path).parent, make_absolute(self.root / path).parent]
        for name in names:
            for directory in directories:
                if matches := self._find_in_directory(directory, name):
                    return _select_unique_match(matches, name, repr(cell))

        is_absolute = bool(PureWindowsPath(cell).anchor)
        max_unmatched = len(path.parts) if is_absolute else 0
        for name in names:
            if matches := self._find_by_components(name, path.parent.parts, max_unmatched):
                return _select_unique_match(matches, name, repr(cell))
        return None

    def find_next_recording(self, path: Path) -> Path | None:
        """Return the recording that follows `path` by name among those with its directory and suffix, or None."""
        siblings = self._by_directory_and_suffix[path.parent, path.suffix.lower()]
        sort_key = _get_natural_sort_key(path)
        later_siblings = (sibling for sibling in siblings if _get_natural_sort_key(sibling) > sort_key)
        return min(later_siblings, key=_get_natural_sort_key, default=None)

    def has_recording_prefix(self, path: Path) -> bool:
        """Return whether the name of `path` starts with a recording's name, followed by "-", "_", "." or a space."""
        name = fold_case(path.name)
        prefixes = (name[: delimiter.start()] for delimiter in re.finditer("[-_. ]", name))
        return any((ANY_DIRECTORY, prefix) in self._by_ancestor_and_name for prefix in prefixes)

    def _add_recording(self, path: Path) -> None:
        directory = path.parent
        if directory not in self._components_by_directory:
            self._components_by_directory[directory] = set(map(fold_case, directory.parts))
        self._by_directory_and_suffix[directory, path.suffix.lower()].append(path)
        upload_name = re.sub(r"[^-\w.]", "", path.name.replace(" ", "_"))  # as Label Studio sanitizes it
        self._by_upload_name[fold_case(upload_name)].append(path)
        for name in {fold_case(path.name), fold_case(path.stem)}:
            self._by_directory_and_name[directory, name].append(path)
            for ancestor in {ANY_DIRECTORY, *self._components_by_directory[directory]}:
                self._by_ancestor_and_name[ancestor, name].append(path)

    def _find_in_directory(self, directory: Path, name: str) -> list[Path]:
        return self._by_directory_and_name.get((directory, fold_case(name)), [])

    def _find_by_components(self, name: str, components: Iterable[str], max_unmatched: int) -> list[Path]:
        """Return the recordings called `name` whose path has all but `max_unmatched` of the directory `components`.

        A component that names a directory of recordings must always match, so that the labels of one site are never
        assigned to a recording of the same name from another site.
        """
        expected = set(map(fold_case, components)) - {".."}
        required = expected & self._subdirectory_names
        candidate_lists = (
            self._by_ancestor_and_name.get((ancestor, fold_case(name)), []) for ancestor in {ANY_DIRECTORY, *required}
        )
        matches = []
        for path in min(candidate_lists, key=len):
            unmatched = expected - self._components_by_directory[path.parent]
            if not unmatched & required and (len(unmatched) <= max_unmatched or path.parent == self.root):
                matches.append(path)
        return matches


class AudioTree(NamedTuple):
    """The `paths` of some recordings, and a directory `root` that contains them all."""

    root: Path
    paths: list[Path]


def find_table_audio(table_path: Path, cells: Iterable[str], skipped: SkippedFiles) -> AudioTree:
    """Return the recordings that the file `cells` of a table refer to, relative to the table's directory.

    Unless every cell is the path of an existing file, all recordings under that directory are included too.
    """
    directory = table_path.parent
    referenced = [make_absolute(directory / cell.replace("\\", "/")) for cell in cells if cell]
    paths = {path for path in referenced if os.path.isfile(path)}  # noqa: PTH113 (a cell may be too long for a path)
    if not paths or not paths.issuperset(referenced):
        files = list_directory(directory, skipped).files
        paths |= set(map(make_absolute, select_recordings(files, skipped)))
    if not paths:
        raise UserError(
            f"{table_path}: no recordings in its directory. Pass their directory as DATA and this file as --labels."
        )
    root = find_common_directory([make_absolute(table_path).parent, *(path.parent for path in paths)])
    return AudioTree(root, sorted(paths))


def _get_natural_sort_key(path: Path) -> str:
    """Return a key by which "take 9" sorts before "take 10"."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), fold_case(path.name))


def _select_unique_match(matches: list[Path], name: str, reference: str) -> Path | None:
    """Return the only match. Within one directory, an exact match of `name` breaks a tie."""
    if len({path.parent for path in matches}) == 1:
        matches = [path for path in matches if name in (path.name, path.stem)] or matches
    if len(matches) > 1:
        alternatives = format_list(list(map(str, matches)), 4, " or ")
        raise UserError(f"{reference} may refer to {alternatives}. Include the recording's subdirectory and suffix.")
    return matches[0] if matches else None
