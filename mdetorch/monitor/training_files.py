"""Fingerprints of the recordings that a monitor was trained on."""

from collections.abc import Iterable
from pathlib import Path

import torch
from torch import Tensor

from mdetorch.io.file_identity import compute_fingerprint, compute_format_2_fingerprint
from mdetorch.novelty.memory_bank import ResizableModule


class TrainingFiles(ResizableModule):
    """Recognises a training recording under any name, so that calibration and validation can exclude it.

    `format_2_fingerprints` come from model formats 1 and 2, which hashed only a part of each file.
    """

    fingerprints: Tensor
    format_2_fingerprints: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("fingerprints", torch.zeros(0, dtype=torch.int64))
        self.register_buffer("format_2_fingerprints", torch.zeros(0, dtype=torch.int64))

    def add(self, paths: Iterable[Path]) -> None:
        added = self.fingerprints.new_tensor([compute_fingerprint(path) for path in paths])
        self.fingerprints = torch.cat([self.fingerprints, added]).unique()

    def contains(self, path: Path) -> bool:
        if len(self.fingerprints) and compute_fingerprint(path) in self.fingerprints:
            return True
        return compute_format_2_fingerprint(path) in self.format_2_fingerprints
