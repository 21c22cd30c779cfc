"""Path utilities, and discovery of audio files with a report of the files that were skipped."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath
from typing import NamedTuple

from mdetorch.errors import UserError
from mdetorch.io.proprietary_formats import get_proprietary_format
from mdetorch.io.text import format_list

VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".3gp", ".3g2", ".mkv", ".webm", ".avi", ".wmv", ".asf", ".flv", ".mxf"}
    | {".mpg", ".mpeg", ".mts", ".m2ts", ".ts"}
)
AUDIO_SUFFIXES = VIDEO_SUFFIXES | (
    {".wav", ".wave", ".wavex", ".bwf", ".rf64", ".w64", ".flac", ".ogg", ".oga", ".opus", ".mp3", ".mp2"}
    | {".aif", ".aiff", ".aifc", ".au", ".snd", ".caf", ".sph"}
    | {".m4a", ".m4b", ".aac", ".3ga", ".mka", ".weba", ".wma", ".wv", ".ape", ".amr", ".ac3"}
)
LABEL_SUFFIXES = frozenset({".txt", ".csv", ".tsv", ".tab", ".textgrid", ".ann", ".lab"})  # text formats only
IGNORED_NAME_PATTERN = re.compile(  # hidden files, and those of operating systems and file servers
    r"\..*|~\$.*|__MACOSX|lost\+found|\$RECYCLE\.BIN|RECYCLER|#recycle|@eaDir|System Volume Information"
    r"|Thumbs\.db|desktop\.ini",
    re.IGNORECASE | re.DOTALL,
)
MULTI_DRIVE_ROOT = Path("*")  # placeholder for the common directory of paths on different Windows drives


class SkippedFiles(defaultdict[str, list[Path]]):
    """A map from a reason, such as "not audio", to the files and directories that were skipped for it."""

    def __init__(self) -> None:
        super().__init__(list)

    def format_messages(self) -> list[str]:
        """Return one message for each reason that has any paths."""
        return [f"Skipped ({reason}): {_format_names(paths)}." for reason, paths in self.items() if paths]

    def log_messages(self) -> None:
        from mdetorch.messages import log_info

        for message in self.format_messages():
            log_info(message)


class DirectoryListing(NamedTuple):
    """The sorted files under a root directory, and the directories that were read, including the root."""

    files: list[Path]
    directories: list[Path]


class AudioFile(NamedTuple):
    """A recording's path, and a unique relative name for outputs, such as "site/night.wav"."""

    path: Path
    name: str


def expand_path(path: str | Path) -> Path:
    """Expand "~" to the home directory. Unlike `Path.expanduser`, it accepts a file name such as "~draft.wav"."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def make_absolute(path: Path) -> Path:
    """Return an absolute path without "..". Symbolic links are not resolved, as users know a link by its own name."""
    return Path(os.path.abspath(path))  # noqa: PTH100


def is_audio(path: PurePath) -> bool:
    """Return whether `path` has the suffix of an audio or video format."""
    return path.suffix.lower() in AUDIO_SUFFIXES


def find_audio(paths: Iterable[str | Path]) -> list[AudioFile]:
    """Return each recording in the given files and directories once, and log the files that were skipped.

    A name is relative to the directory that was given. If two names from different arguments would differ only in
    case or suffix, all names are relative to the common directory of the arguments instead.
    """
    root_by_file: dict[Path, Path] = {}
    skipped = SkippedFiles()
    for path in map(expand_path, paths):
        if not path.exists():
            raise UserError(f"{path}: no such file or directory.")
        if path.is_dir():
            root = make_absolute(path)
            for file in require_recordings(path, list_recordings(path, skipped), skipped):
                root_by_file.setdefault(file, root)
        else:
            root_by_file.setdefault(path, make_absolute(path).parent)
    files = deduplicate_files(root_by_file, skipped)
    skipped.log_messages()

    audio_files = []
    root_by_stem: dict[str, Path] = {}
    for file in files:
        root = root_by_file[file]
        name = make_absolute(file).relative_to(root)
        if root_by_stem.setdefault(str(name.with_suffix("")).casefold(), root) != root:
            common_directory = find_common_directory(root_by_file.values())
            return [AudioFile(path, get_relative_name(make_absolute(path), common_directory)) for path in files]
        audio_files.append(AudioFile(file, name.as_posix()))
    return audio_files


def list_directory(root: Path, skipped: SkippedFiles) -> DirectoryListing:
    """List `root` recursively, without hidden and system files.

    Each directory is listed once. Symbolic links are followed last, so a directory's own path takes precedence.
    """
    listing = DirectoryListing(files=[], directories=[])
    visited_directories = set()
    pending_directories = [root]
    pending_links: list[Path] = []
    while pending_directories or pending_links:
        directory = (pending_directories or pending_links).pop()
        resolved_directory = directory.resolve()
        if resolved_directory in visited_directories:
            skipped["link to a directory that is already listed"].append(directory)
            continue
        visited_directories.add(resolved_directory)
        try:
            with os.scandir(directory) as scan:
                entries = sorted(scan, key=lambda entry: entry.name, reverse=True)
        except OSError as error:
            if directory == root:
                raise UserError(f"{directory}: {error.strerror}.") from error
            skipped[f"unreadable directory: {error.strerror}"].append(directory)
            continue
        listing.directories.append(directory)
        for entry in entries:
            if IGNORED_NAME_PATTERN.fullmatch(entry.name):
                continue
            path = directory / entry.name
            if entry.is_dir(follow_symlinks=False):
                pending_directories.append(path)
            elif entry.is_symlink() and os.path.isdir(entry):  # noqa: PTH112 (never raises)
                pending_links.append(path)
            else:
                listing.files.append(path)
    listing.files.sort()
    return listing


def list_recordings(directory: Path, skipped: SkippedFiles) -> list[Path]:
    """Return the recordings under `directory`, and add all other files to `skipped`."""
    files = list_directory(directory, skipped).files
    skipped["not audio"] += [path for path in files if not is_audio(path) and not get_proprietary_format(path)]
    return select_recordings(files, skipped)


def select_recordings(files: Sequence[Path], skipped: SkippedFiles) -> list[Path]:
    """Return the audio and video files. A video next to an audio file with the same stem is its source, and skipped.

    Recordings in a proprietary format are added to `skipped` too, with the name of their converter.
    """
    for path in files:
        if format := get_proprietary_format(path):
            skipped[format.skip_reason].append(path)
    audio_stems = {(path.parent, path.stem) for path in files if is_audio(path) and not _is_video(path)}
    source_videos = dict.fromkeys(path for path in files if _is_video(path) and (path.parent, path.stem) in audio_stems)
    skipped["video with an audio file of the same name"] += source_videos
    return [path for path in files if is_audio(path) and path not in source_videos]


def require_recordings(directory: Path, recordings: list[Path], skipped: SkippedFiles) -> list[Path]:
    """Return `recordings`, or raise a `UserError` that lists the skipped files if there are none."""
    if not recordings:
        message = f"{directory} has no audio files (WAV, FLAC, Ogg, MP3, M4A, videos and the like)."
        raise UserError(" ".join([message, *skipped.format_messages()]))
    return recordings


def deduplicate_files(files: Iterable[Path], skipped: SkippedFiles) -> list[Path]:
    """Remove symbolic links whose target is also in `files`, and all but the first path to each directory entry."""
    files = list(files)
    resolved_parents = {parent: parent.resolve() for parent in {file.parent for file in files}}
    locations = [resolved_parents[file.parent] / file.name for file in files]
    known_locations = set(locations)
    file_by_location: dict[Path, Path] = {}
    for file, location in zip(files, locations, strict=True):
        target = Path(os.path.realpath(file)) if file.is_symlink() else location
        if target != location and target in known_locations:
            is_duplicate = True
        else:
            first_file = file_by_location.setdefault(location, file)
            is_duplicate = make_absolute(first_file) != make_absolute(file)
        if is_duplicate:
            skipped["link to a recording that is already listed"].append(file)
    return list(file_by_location.values())


def find_common_directory(directories: Iterable[PurePath]) -> Path:
    """Return the deepest directory that contains all of `directories`, or `MULTI_DRIVE_ROOT` if none does."""
    common_parts = []
    for parts in zip(*{directory.parts for directory in directories}, strict=False):
        if len({os.path.normcase(part) for part in parts}) > 1:
            break
        common_parts.append(parts[0])
    return Path(*common_parts) if common_parts else MULTI_DRIVE_ROOT


def get_relative_name(path: PurePath, directory: PurePath) -> str:
    """Return `path` relative to `directory`, with slashes. Under `MULTI_DRIVE_ROOT` it starts with the drive's name."""
    parts = list(path.parts[len(directory.parts) :])
    if directory == MULTI_DRIVE_ROOT:
        parts.insert(0, re.sub(r"\W+", "_", path.drive).strip("_"))
    return "/".join(parts)


def _is_video(path: Path) -> bool:
    return path.suffix.lower() in VIDEO_SUFFIXES


def _format_names(paths: Sequence[Path]) -> str:
    """List the rarest suffix first, so that truncation does not hide one file among thousands of another type."""
    suffix_counts = Counter(path.suffix.lower() for path in paths)
    return format_list([path.name for path in sorted(paths, key=lambda path: suffix_counts[path.suffix.lower()])])
