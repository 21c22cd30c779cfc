"""Time the forward and backward pass of the soft DTW discriminant: fused, in plain torch, and with tslearn's soft-DTW.

Soft-DTW fixes both ends of a sequence and returns one sum, so tslearn gets one window per frame and class. It learns
only the kernels, whereas the detector also learns a matrix for each state. Needs the extra `benchmarks`.
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from benchmarks.speed.timing import Task, add_rounds_option, measure_best_seconds
from benchmarks.tables import print_header, print_row
from mdetorch.dtw.fused import compute_discriminant_fused
from mdetorch.dtw.recursion import compute_discriminant_torch
from mdetorch.monitor.detectors import KernelDetector

STATE_COUNT = 3
DIMENSION = 16
RADIUS = 16  # L1 and L2
GAMMA = 1.0


class Workload(NamedTuple):
    crop_count: int
    class_count: int
    frame_count: int


WORKLOADS = [Workload(16, 4, 256), Workload(16, 13, 256), Workload(1, 4, 3750)]  # two batches, and one 30 s recording


def add_arguments(parser: ArgumentParser) -> None:
    add_rounds_option(parser, 9)


def run_command(arguments: Namespace) -> None:
    torch.manual_seed(0)
    print(f"Nanoseconds per frame and class, on {torch.get_num_threads()} threads")
    print_header(
        ["Crops, classes, frames", "Fused", "Plain torch", "Ratio", "Fused, with distances", "tslearn", "Ratio"]
    )
    for workload in WORKLOADS:
        seconds = measure_best_seconds(_create_tasks(workload), arguments.rounds, repeat_count=2)
        cells = [", ".join(map(str, workload))]
        scale = 1e9 / (workload.crop_count * workload.class_count * workload.frame_count)
        for name, reference in (("fused", "torch"), ("detector", "tslearn")):
            ratio = seconds[reference] / seconds[name]
            cells += [f"{scale * seconds[name]:.0f}", f"{scale * seconds[reference]:.0f}", f"{ratio:.1f}"]
        print_row(cells)


def _create_tasks(workload: Workload) -> dict[str, Task]:
    from tslearn.metrics import SoftDTWLossPyTorch

    detector = KernelDetector(workload.class_count, DIMENSION, STATE_COUNT, 1, RADIUS, RADIUS, GAMMA)
    features = torch.randn(workload.crop_count, DIMENSION, workload.frame_count)
    distances = detector.local_distances(features).detach().requires_grad_()
    padded = torch.nn.functional.pad(features, [RADIUS, RADIUS], mode="replicate")
    windows = padded.unfold(2, 2 * RADIUS + 1, 1).permute(0, 2, 3, 1).flatten(0, 1).contiguous()
    soft_dtw = SoftDTWLossPyTorch(GAMMA)

    def compute_soft_dtw() -> Tensor:
        templates = detector.kernels[:, :, 0]
        return torch.stack([soft_dtw(windows, template.expand(len(windows), -1, -1)) for template in templates])

    forward_passes: dict[str, Callable[[], Tensor]] = {
        "fused": lambda: compute_discriminant_fused(distances, RADIUS, RADIUS, GAMMA),
        "torch": lambda: compute_discriminant_torch(distances, RADIUS, RADIUS, GAMMA),
        "detector": lambda: detector.discriminant(features),
        "tslearn": compute_soft_dtw,
    }
    return {name: partial(_run_both_passes, forward) for name, forward in forward_passes.items()}


def _run_both_passes(forward: Callable[[], Tensor]) -> None:
    forward().sum().backward()  # every frame has a gradient, so the fused kernel skips no tile
