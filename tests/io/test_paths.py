"""Discovery and naming of audio files."""

import os
from pathlib import Path, PureWindowsPath

import numpy as np
import pytest
import soundfile

from mdetorch.errors import UserError
from mdetorch.io.options import DataOptions
from mdetorch.io.paths import find_audio, find_common_directory, get_relative_name
from mdetorch.io.recordings import find_recordings

AUDIO = None  # for `write_files`


def find_names(*paths):
    return [audio_file.name for audio_file in find_audio(paths)]


def test_linked_recording_is_listed_once_under_its_own_name(write_files, caplog):
    root = write_files({"site/night/a.wav": AUDIO, "site/b.wav": AUDIO})
    links = {"a link": "site/night", "again": "site", "latest.wav": "site/b.wav"}
    for link, target in links.items():
        (root / link).symlink_to(root / target)
    assert find_names(root) == ["site/b.wav", "site/night/a.wav"]
    assert all(link in caplog.text for link in links)
    assert find_names(root / "site", root / "again") == ["b.wav", "night/a.wav"]
    assert [recording.name for recording in find_recordings(root, DataOptions()).recordings] == find_names(root)


def test_colliding_names_become_relative_to_common_directory(tmp_path):
    for name in ("east/night.WAV", "west/night.wav", "west/._night.wav", "west/deep/day.flac"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        soundfile.write(tmp_path / name, np.zeros(8), 16_000)
    (tmp_path / "west/deep/loop").symlink_to(tmp_path / "west")
    all_names = ["east/night.WAV", "west/deep/day.flac", "west/night.wav"]
    assert find_names(tmp_path) == all_names
    assert find_names(tmp_path / "east", tmp_path / "west", tmp_path / "east") == all_names
    assert find_names(tmp_path / "west") == ["deep/day.flac", "night.wav"]


def test_system_directories_are_ignored_and_unreadable_ones_reported(write_files, monkeypatch, caplog):
    system_files = ["lost+found/1.wav", "$RECYCLE.BIN/S-1/$R1.wav", "System Volume Information/x.wav", ".Trashes/y.wav"]
    root = write_files(dict.fromkeys([*system_files, "locked/b.wav", "a.wav"], AUDIO))
    original_scandir = os.scandir

    def scan_with_permissions(path):
        if Path(path).name in ("lost+found", "locked"):
            raise PermissionError(13, "Permission denied", path)
        return original_scandir(path)

    monkeypatch.setattr(os, "scandir", scan_with_permissions)
    assert find_names(root) == ["a.wav"]
    assert "Skipped (unreadable directory: Permission denied): locked." in caplog.text
    assert "locked" in find_recordings(root, DataOptions()).format_summary()
    with pytest.raises(UserError, match="locked: Permission denied"):
        find_names(root / "locked")


def test_skipped_file_with_rare_suffix_is_listed_first(write_files, caplog):
    text_files = {f"{index}.txt": "" for index in range(50)}
    assert find_names(write_files({"a.wav": AUDIO, "z.raw": b"x", **text_files})) == ["a.wav"]
    assert "(not audio): z.raw, 0.txt" in caplog.text
    assert "39 more" in caplog.text


def test_paths_on_different_drives_get_unique_names():
    paths = [PureWindowsPath(path) for path in (r"C:\site\a.wav", r"D:\site\a.wav", r"\\nas\audio\a.wav")]
    directory = find_common_directory(path.parent for path in paths)
    assert [get_relative_name(path, directory) for path in paths] == ["C/site/a.wav", "D/site/a.wav", "nas_audio/a.wav"]
