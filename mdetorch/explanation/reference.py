"""The profiles of normal audio that a monitor stores for explaining anomalous events."""

from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from mdetorch.explanation.profiles import Profiler
from mdetorch.features import FilterbankConfig
from mdetorch.novelty.memory_bank import ResizableModule


class NormalReference(ResizableModule):
    """Profile vectors of excerpts of the normal training audio, as `profiles` [profile, value]. It holds no audio.

    `directory` is where the model was trained or loaded from. Reports look for audio excerpts there.
    """

    profiles: Tensor

    def __init__(self, filterbank_config: FilterbankConfig) -> None:
        super().__init__()
        self.profiler = Profiler(filterbank_config)
        self.directory: Path | None = None
        self.register_buffer("profiles", torch.zeros(0, self.profiler.vector_size, dtype=torch.float16))

    def add_excerpts(self, excerpts: Iterable[np.ndarray], max_profiles: int) -> None:
        """Append the profile of each excerpt [channel, sample], then subsample evenly to at most `max_profiles`."""
        vectors = [self.profiler.compute_profile(excerpt).to_vector() for excerpt in excerpts]
        profiles = torch.cat([self.profiles, *(torch.from_numpy(vector).half()[None] for vector in vectors)])
        indices = torch.linspace(0, len(profiles) - 1, min(len(profiles), max_profiles)).round().long()
        self.profiles = profiles[indices]

    def get_vectors(self) -> np.ndarray:
        """Return `profiles` as a float32 array."""
        return self.profiles.cpu().float().numpy()
