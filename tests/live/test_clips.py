from datetime import UTC, datetime

import numpy as np
import soundfile

from mdetorch.live.clips import ClipDirectory, ClipRecorder


def test_long_event_clip_is_saved_before_event_ends(tmp_path):
    recorder = ClipRecorder(ClipDirectory(tmp_path, 1e9), "", 100, max_latency=1)
    saved_clips = []
    for second in range(1000):
        recorder.append_samples(np.full((1, 100), second / 32768, np.float32))
        if second == 501:
            recorder.start_clip(500.0, datetime.now(UTC))
        saved_clips += [(second, clip.fields["path"]) for clip in recorder.save_completed_clips()]
    ((second, path),) = saved_clips
    assert second == 529
    np.testing.assert_array_equal(soundfile.read(path, dtype="int16")[0], np.repeat(np.arange(498, 530), 100))


def test_existing_clip_is_not_overwritten(tmp_path):
    paths = [
        ClipDirectory(tmp_path, 1e9).save_clip("irregular_a", np.zeros((2, size)), 100)["path"] for size in (10, 20)
    ]
    assert [soundfile.info(path).frames for path in paths] == [10, 20]
