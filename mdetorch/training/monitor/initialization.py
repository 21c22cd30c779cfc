"""Initial values of a network's input statistics and detectors."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from mdetorch.monitor import KernelDetector
from mdetorch.monitor.network import Network
from mdetorch.training.monitor.data.feature_cache import ROWS_PER_FRAME, FeatureCache
from mdetorch.training.monitor.data.targets import Targets
from mdetorch.training.monitor.kmeans import find_minimum_error_threshold, fit_segmental_kmeans

STATISTICS_CROP_COUNT = 256
STATISTICS_CROP_RADIUS = 16  # frames
MAX_KMEANS_SEGMENTS = 300  # per class
MAX_THRESHOLD_FRAMES = 200_000


def fit_input_statistics(network: Network, cache: FeatureCache, targets: Targets, relative_to_floor: bool) -> None:
    """Set a mean for each input, and one deviation for all, which keeps distances between spectra in proportion."""
    centres = targets.create_sampler().sample_rows(STATISTICS_CROP_COUNT)
    crops = centres[:, None] + ROWS_PER_FRAME * torch.arange(-STATISTICS_CROP_RADIUS, STATISTICS_CROP_RADIUS)
    features = torch.cat([cache.read_features(rows, relative_to_floor) for rows in crops], 1)
    network.mean.copy_(features.mean(1, keepdim=True))
    network.deviation.copy_((features - network.mean).std().clamp_min(0.5))


@torch.no_grad()
def scale_initial_margins(network: Network) -> None:
    """Rescale a new network with kernel detectors, so that its margins start near zero, on the scale of log odds."""
    detector = network.detector
    if isinstance(detector, KernelDetector):
        detector.unit.fill_(detector.kernels.shape[-1] / 4)
        detector.thresholds.fill_(2)
        for parameter in network.projection.parameters():
            parameter.mul_(0.5)


@torch.no_grad()
def initialize_detectors(network: Network, cache: FeatureCache, targets: Targets, class_indices: Sequence[int]) -> None:
    """Fit kernels by segmental k-means, then minimum-error thresholds (Watanabe et al., section 4.2).

    Detectors other than a `KernelDetector` keep their random initialization.
    """
    detector = network.detector
    if not isinstance(detector, KernelDetector) or not class_indices:
        return

    def project_rows(rows: Tensor) -> Tensor:
        return network.projection(network.embed(cache.read_features(rows, relative_to_floor=False)[None]))

    _, state_count, kernel_count, _ = detector.kernels.shape
    block_frames = detector.before + detector.after + 1
    for index in class_indices:
        segment_rows = _sample_segments(targets.get_intervals(index), state_count, block_frames)
        result = fit_segmental_kmeans([project_rows(rows)[0].T for rows in segment_rows], state_count, kernel_count)
        detector.kernels[index] = result.centres
        detector.unit[index] = max(result.mean_distance, 0.01)

    stride = 1 + int(targets.usable_row_count) // (ROWS_PER_FRAME * MAX_THRESHOLD_FRAMES)
    discriminant_parts = []
    label_parts = []
    for segment in cache.iterate_segments():
        labels = targets.get_labels(segment.rows)
        if labels.usable.any() and len(segment.rows) >= state_count:
            discriminant = detector.discriminant(project_rows(segment.rows))[0].T
            discriminant_parts.append(discriminant[labels.usable][::stride].clone())
            label_parts.append(labels.present[labels.usable][::stride].clone())
    discriminants = torch.cat(discriminant_parts)
    present = torch.cat(label_parts)
    for index in class_indices:
        detector.thresholds[index] = find_minimum_error_threshold(discriminants[:, index], present[:, index])


def _sample_segments(intervals: Tensor, state_count: int, block_frames: int) -> list[Tensor]:
    """Return the rows of random segments of `intervals` [interval, 2].

    A long interval is divided to fit in `block_frames`, and a short one is widened to one frame per state.
    """
    segments = []
    for start, stop in intervals.tolist():
        frame_count = max(state_count, round((stop - start) / ROWS_PER_FRAME))
        first_row = round((start + stop) / 2) - frame_count + 1
        part_count = max(1, min(math.ceil(frame_count / block_frames), frame_count // state_count))
        for part in range(part_count):
            part_start = first_row + ROWS_PER_FRAME * (frame_count * part // part_count)
            part_stop = part_start + ROWS_PER_FRAME * (frame_count // part_count)
            segments.append(range(part_start, part_stop, ROWS_PER_FRAME))
    indices = torch.randperm(len(segments))[:MAX_KMEANS_SEGMENTS].tolist()
    return [torch.tensor(segments[index]) for index in indices]
