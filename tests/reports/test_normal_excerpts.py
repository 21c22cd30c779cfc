"""The excerpts of training audio in a run directory."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import mdetorch
from mdetorch.evaluation.tracks import EventTracks
from mdetorch.reports.normal_excerpts import NormalExcerptPool

FORMAT_2_MODEL = Path(__file__).parents[1] / "models" / "normal-2.ckpt"


@pytest.mark.parametrize(("fingerprint_offset", "expected_sources"), [(0, ["training audio"]), (1, [])])
def test_format_2_excerpts_are_used_only_if_fingerprints_match(tmp_path, fingerprint_offset, expected_sources):
    monitor = mdetorch.load(shutil.copy(FORMAT_2_MODEL, tmp_path))
    fingerprints = monitor.training_files.format_2_fingerprints.numpy() + fingerprint_offset
    np.savez(
        tmp_path / "normal.npz", samples=np.ones((1, 800), np.int16), steps=np.ones((1, 1)), fingerprints=fingerprints
    )
    pool = NormalExcerptPool(monitor, EventTracks([], []), channel=None)
    assert [excerpt.source for excerpt in pool.excerpts] == expected_sources
