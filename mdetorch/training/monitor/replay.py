"""Experience replay, which lets fine-tuning retain the old classes without the old audio."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from mdetorch.monitor.network import Network
from mdetorch.monitor.replay import SNIPPET_COUNT, SNIPPET_FRAMES, ReplayBuffer
from mdetorch.training.monitor.config import LossConfig, OptimiserConfig
from mdetorch.training.monitor.module import Batch, MdeModule

CANDIDATES_PER_SNIPPET = 4
MAX_CANDIDATE_BATCHES = 200
REPLAY_BATCH_SIZE = 128


class ReplayModule(MdeModule):
    """Trains on each new batch and, with equal weight, on a batch from `replay`. The encoder must be frozen."""

    def __init__(
        self,
        network: Network,
        loss: LossConfig,
        optimiser: OptimiserConfig,
        mde_share: float,
        *,
        replay: ReplayBuffer,
        **options: bool,
    ) -> None:
        super().__init__(network, loss, optimiser, mde_share, **options)
        self.replay = replay
        self.compute_replay_margins = network.compute_margins

    def training_step(self, batch: Any, batch_index: int) -> Tensor:
        indices = torch.randint(SNIPPET_COUNT, (REPLAY_BATCH_SIZE,))
        replay_batch = Batch(
            self.replay.embeddings[indices].float(), self.replay.present[indices], phase=self.replay.phases[indices]
        )
        loss = super().training_step(batch, batch_index)
        return loss + self.compute_metrics(self.compute_replay_margins, replay_batch).loss


class _Snippets(NamedTuple):
    """`embeddings` [snippet, width, frame], `present` [snippet, output, frame] and `phases` [snippet]."""

    embeddings: Tensor
    present: Tensor
    phases: Tensor


@torch.no_grad()
def fill_replay_buffer(
    replay: ReplayBuffer, network: Network, sample_batch: Callable[[], Batch], retain_contents: bool
) -> None:
    """Fill `replay` with snippets of augmented crops, oversampling rare classes.

    With `retain_contents`, the snippets that it holds make up about half of the candidates.
    """
    parts = _sample_snippets(network, sample_batch)
    if retain_contents:
        parts = [_Snippets(replay.embeddings, replay.present, replay.phases)] * CANDIDATES_PER_SNIPPET + parts
    if not any(len(part.phases) for part in parts):
        return
    candidates = _Snippets(*map(torch.cat, zip(*parts, strict=True)))
    label_masks = candidates.present[:, :-1].any(2).float()  # of every output but the last, `Margins.boundary`
    weights = (label_masks / label_masks.sum(0).clamp_min(1).sqrt()).amax(1) + 1e-6
    indices = torch.multinomial(weights, SNIPPET_COUNT, replacement=len(weights) < SNIPPET_COUNT)
    replay.embeddings.copy_(candidates.embeddings[indices])
    replay.present.copy_(candidates.present[indices])
    replay.phases.copy_(candidates.phases[indices])


def _sample_snippets(network: Network, sample_batch: Callable[[], Batch]) -> list[_Snippets]:
    """Cut batches into snippets, and keep those in which every frame has a positive weight."""
    parts = []
    snippet_count = 0
    for _ in range(MAX_CANDIDATE_BATCHES):
        batch = sample_batch()
        assert batch.weight is not None and batch.phase is not None
        if snippet_count >= CANDIDATES_PER_SNIPPET * SNIPPET_COUNT or batch.features.shape[2] < SNIPPET_FRAMES:
            break
        embeddings = _cut_snippets(network.embed(batch.features))
        is_usable = (_cut_snippets(batch.weight) > 0).all(2).all(1)
        phases = batch.phase.repeat_interleave(len(is_usable) // len(batch.phase))
        parts.append(
            _Snippets(embeddings[is_usable].half(), _cut_snippets(batch.present)[is_usable], phases[is_usable])
        )
        snippet_count += int(is_usable.sum())
    return parts


def _cut_snippets(crops: Tensor) -> Tensor:
    """Reshape [crop, row, frame] to [snippet, row, SNIPPET_FRAMES], dropping any remainder."""
    return crops.unfold(2, SNIPPET_FRAMES, SNIPPET_FRAMES).transpose(1, 2).flatten(0, 1)
