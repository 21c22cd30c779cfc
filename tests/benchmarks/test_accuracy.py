"""The accuracy benchmark's averaging, regression check and cache."""

import numpy as np
import pytest
import soundfile

from benchmarks.accuracy import PublishedFigures, average_results, find_regressions
from benchmarks.cache import Cache
from benchmarks.evaluation import Result
from benchmarks.recordings import Recording


def create_result(**metrics):
    return Result("machines", "motor", "motor", "test", "", "mdetorch", 0, metrics)


def test_metric_is_averaged_over_results_that_define_it():
    rows = average_results([create_result(frame_error=1, file_auc=80), create_result(frame_error=3)])
    assert list(rows.values()) == [{"mdetorch": {"frame_error": 2, "file_auc": 80}}]


@pytest.mark.parametrize(("frame_error", "file_auc", "expected_count"), [(10.9, 79, 0), (1, 99, 0), (11.1, 78, 2)])
def test_only_degradation_beyond_tolerance_is_regression(frame_error, file_auc, expected_count):
    published = PublishedFigures("1.0", {"test": {"motor": {"frame_error": 10, "file_auc": 80}}})
    rows = average_results([create_result(frame_error=frame_error, file_auc=file_auc)])
    assert len(list(find_regressions(rows, published))) == expected_count


@pytest.mark.parametrize(("suffix", "subtype"), [("flac", "PCM_16"), ("flac", "PCM_24"), ("ogg", "VORBIS")])
def test_decoded_audio_equals_source_and_follows_its_changes(suffix, subtype, tmp_path):
    path = tmp_path / f"clip.{suffix}"
    cache = Cache(tmp_path / "cache")
    for sample_count in (4000, 6000):
        soundfile.write(path, np.random.default_rng(0).uniform(-0.5, 0.5, sample_count), 8000, subtype)
        (decoded,) = cache.decode_recordings([Recording(path, sample_count / 8000, [])])
        assert decoded.path.name == "clip.wav"
        expected = soundfile.read(path, dtype="float32")[0]
        np.testing.assert_array_equal(soundfile.read(decoded.path, dtype="float32")[0], expected)


def test_cached_value_is_not_recomputed(tmp_path):
    cache = Cache(tmp_path)
    assert cache.get_json("results", "key", lambda: 1) == 1
    assert cache.get_json("results", "key", lambda: 2) == 1
    assert cache.get_json("results", "other key", lambda: 3) == 3
