"""Digital silence in the training audio, which is neither normal sound nor an anomaly to learn."""

import math
from collections.abc import Sequence

import torch

from mdetorch.features import ExtractorConfig, FilterbankConfig
from mdetorch.features.silence import DigitalSilenceMask
from mdetorch.intervals import Interval
from mdetorch.io.corpus import Recording
from mdetorch.training.monitor.data.excerpts import read_normal_excerpts
from mdetorch.training.monitor.data.feature_cache import FeatureCache
from mdetorch.training.monitor.data.prepared import PreparedRecordings
from mdetorch.training.monitor.data.runs import find_runs
from mdetorch.training.monitor.data.split import ignore_intervals

EXCERPT_COUNT = 64
EXCERPT_SECONDS = 0.5
MIN_GATED_FRACTION = 0.5  # if more of the excerpts contain digital silence, it is part of the normal sound
MIN_IGNORED_BLOCKS = 3  # a shorter silence is a dropout, which the feature extractor masks


def is_noise_gated(recordings: Sequence[Recording], filterbank_config: FilterbankConfig, channel: int | None) -> bool:
    """Return whether most excerpts of the normal audio contain digital silence, as they do behind a noise gate."""
    silence_mask = DigitalSilenceMask(ExtractorConfig(filterbank=filterbank_config))
    excerpts = read_normal_excerpts(recordings, EXCERPT_SECONDS, EXCERPT_COUNT, filterbank_config.sample_rate, channel)
    has_silence = [
        bool(silence_mask.find_dropouts(torch.from_numpy(excerpt)[:, None]).any())
        for excerpt in excerpts
        if excerpt.shape[1] >= filterbank_config.window
    ]
    return sum(has_silence) > MIN_GATED_FRACTION * len(has_silence)


def ignore_digital_silence(recordings: Sequence[Recording], cache: FeatureCache) -> PreparedRecordings:
    """Label each long run of blocks with digital silence as `ignore`, unless the extractor treats silence as signal."""
    if not cache.extractor.silence_mask.is_enabled:
        return PreparedRecordings(list(recordings), notes=[])
    block_seconds = cache.rows_per_block * cache.row_seconds
    result = PreparedRecordings(recordings=[], notes=[])
    silent_seconds = 0.0
    for recording, rows in zip(recordings, cache.recording_rows, strict=True):
        blocks = slice(rows.start // cache.rows_per_block, math.ceil(rows.stop / cache.rows_per_block))
        intervals = [
            Interval(run.start * block_seconds, min(recording.duration, (run.stop + 1) * block_seconds))
            for run in find_runs(cache.silent_block_mask[blocks])
            if len(run) >= MIN_IGNORED_BLOCKS
        ]
        silent_seconds += sum(interval.stop - interval.start for interval in intervals)
        result.recordings.append(ignore_intervals(recording, intervals) if intervals else recording)
    if silent_seconds:
        result.notes.append(f"About {silent_seconds:.0f} s of the audio is digitally silent and is excluded.")
    return result
