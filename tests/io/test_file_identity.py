import os
import shutil

import numpy as np
import soundfile

from mdetorch.io.file_identity import compute_fingerprint, compute_format_2_fingerprint, format_file_version


def test_files_of_equal_size_with_silent_middle_have_different_fingerprints(tmp_path):
    paths = [tmp_path / "a.wav", tmp_path / "b.wav"]
    for path, amplitude in zip(paths, (0.25, 0.5), strict=True):
        soundfile.write(path, np.r_[np.full(8000, amplitude), np.zeros(80_000)], 8000)
    assert compute_format_2_fingerprint(paths[0]) == compute_format_2_fingerprint(paths[1])
    assert compute_fingerprint(paths[0]) != compute_fingerprint(paths[1])


def test_copy_has_same_56_bit_fingerprint(tmp_path):
    path = tmp_path / "a.wav"
    path.write_bytes(b"audio")
    assert compute_fingerprint(path) == compute_fingerprint(shutil.copy(path, tmp_path / "b.wav"))
    assert 0 <= compute_fingerprint(path) < 2**56


def test_format_2_fingerprint_is_stable(tmp_path):
    path = tmp_path / "a.wav"
    path.write_bytes(bytes(range(256)) * 1000)
    assert compute_format_2_fingerprint(path) == 2840066261662078


def test_version_string_is_stable(tmp_path):
    path = tmp_path / "a.wav"
    assert format_file_version(path) == "unreadable"
    path.write_bytes(b"audio")
    os.utime(path, (1_700_000_000, 1_700_000_000))
    assert format_file_version(path) == "5 bytes at 1700000000000000000"
