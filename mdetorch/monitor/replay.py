"""The replay buffer, which lets fine-tuning retain the old classes without the old audio."""

import torch
from torch import Tensor, nn

SNIPPET_COUNT = 1024
SNIPPET_FRAMES = 8


class ReplayBuffer(nn.Module):
    """Shuffled snippets of the encoder's output, with each detector's target and the crop's phase. It has no audio."""

    embeddings: Tensor
    present: Tensor
    phases: Tensor

    def __init__(self, width: int, output_count: int) -> None:
        super().__init__()
        self.register_buffer("embeddings", torch.zeros(SNIPPET_COUNT, width, SNIPPET_FRAMES, dtype=torch.float16))
        self.register_buffer("present", torch.zeros(SNIPPET_COUNT, output_count, SNIPPET_FRAMES, dtype=torch.bool))
        self.register_buffer("phases", torch.zeros(SNIPPET_COUNT))
