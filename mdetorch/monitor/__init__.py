"""The sound event and anomaly detector, and its parts, as plain torch modules. Start at `pipeline.py`."""

from mdetorch.monitor.config import (
    DetectorConfig,
    EncoderConfig,
    MonitorConfig,
    NormalOnlyConfig,
    OpenSetConfig,
    PaperConfig,
    SurveyConfig,
)
from mdetorch.monitor.detectors import KernelDetector, MlpDetector
from mdetorch.monitor.gpd import GPD
from mdetorch.monitor.label_set import LabelSet
from mdetorch.monitor.losses import detection_errors, logistic_loss, mde_loss
from mdetorch.monitor.monitor import Monitor
from mdetorch.monitor.stream import Stream

__all__ = [
    "GPD",
    "DetectorConfig",
    "EncoderConfig",
    "KernelDetector",
    "LabelSet",
    "MlpDetector",
    "Monitor",
    "MonitorConfig",
    "NormalOnlyConfig",
    "OpenSetConfig",
    "PaperConfig",
    "Stream",
    "SurveyConfig",
    "detection_errors",
    "logistic_loss",
    "mde_loss",
]
