"""Feature extraction: waveforms in, frames and block statistics out. Start at `extractor.py`."""

from mdetorch.features.config import MIN_POWER, ExtractorConfig, FilterbankConfig, NoiseFloorConfig, TextureConfig
from mdetorch.features.extractor import BlockFeatures, FeatureExtractor, Features, LocalFeatures
from mdetorch.features.filterbank import LogFilterbank
from mdetorch.features.noise_floor import NoiseFloor, subtract_floor
from mdetorch.features.stream_state import StreamState

__all__ = [
    "MIN_POWER",
    "BlockFeatures",
    "ExtractorConfig",
    "FeatureExtractor",
    "Features",
    "FilterbankConfig",
    "LocalFeatures",
    "LogFilterbank",
    "NoiseFloor",
    "NoiseFloorConfig",
    "StreamState",
    "TextureConfig",
    "subtract_floor",
]
