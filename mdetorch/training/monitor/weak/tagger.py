"""Multiple-instance learning: a network that scores each frame, trained on labels of whole intervals."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from lightning.pytorch import LightningModule
from torch import Tensor, nn

from mdetorch.training.monitor.weak.bags import ABSENT, POSSIBLE, PRESENT, BagDataset, Chunk, ChunkData

HIDDEN_CHANNELS = 32
DILATIONS = (2, 4)
CONTEXT_FRAMES = 1 + sum(DILATIONS)  # on each side; more would let an event's score leak to adjacent events
EPOCH_COUNT = 5
BATCH_SIZE = 16
LEARNING_RATE = 0.01
WEIGHT_DECAY = 0.1
MIXED_FRACTION = 0.5  # of the chunks in a batch are mixed with a second chunk
LOG_GAIN_DEVIATION = 0.4  # standard deviation of the log of the random factor on a chunk's contrast


class TaggerBatch(NamedTuple):
    """`contrast` [batch, band, frame] and `states` [batch, class, frame].

    `is_positive` [batch, class] says that at least one `POSSIBLE` or `PRESENT` frame is taken to contain the class.
    """

    contrast: Tensor
    states: Tensor
    is_positive: Tensor


class ChunkPrediction(NamedTuple):
    """`contrast` [band, frame] with `CONTEXT_FRAMES` more on each side; `states` and `probabilities` [class, frame]."""

    contrast: Tensor
    states: Tensor
    probabilities: Tensor


class PooledProbability(NamedTuple):
    """The logarithms of a pooled probability and of its complement."""

    log_present: Tensor
    log_absent: Tensor


class Tagger(LightningModule):
    """A small residual convolutional network that scores each class in each frame."""

    def __init__(self, band_count: int, class_count: int) -> None:
        super().__init__()
        self.input_layer = nn.Conv1d(band_count, HIDDEN_CHANNELS, 3, padding=1)
        self.hidden_layers = nn.ModuleList(
            nn.Conv1d(HIDDEN_CHANNELS, HIDDEN_CHANNELS, 3, padding=dilation, dilation=dilation)
            for dilation in DILATIONS
        )
        self.output_layer = nn.Conv1d(HIDDEN_CHANNELS, class_count, 1)
        nn.init.constant_(self.output_layer.bias, -2)  # type: ignore[arg-type]

    def forward(self, contrast: Tensor) -> Tensor:
        """Map `contrast` [..., band, frame] to logits [..., class, frame]."""
        hidden = self.input_layer(contrast.log1p()).relu()
        for layer in self.hidden_layers:
            hidden = hidden + layer(hidden).relu()
        return self.output_layer(hidden)

    @torch.no_grad()
    def predict_chunk(self, dataset: BagDataset, chunk: Chunk) -> ChunkPrediction:
        """Read and score one chunk. The results are on the CPU."""
        contrast, states = dataset.read_chunk(chunk, CONTEXT_FRAMES)
        logits = self(contrast.to(self.device))[:, CONTEXT_FRAMES:-CONTEXT_FRAMES]
        return ChunkPrediction(contrast, states, logits.float().sigmoid().cpu())

    def training_step(self, batch: TaggerBatch, batch_index: int) -> Tensor:
        loss = compute_weak_loss(self(batch.contrast).float(), batch.states, batch.is_positive)
        self.log("loss", loss, on_step=False, on_epoch=True, batch_size=1)
        return loss

    def configure_optimizers(self) -> Any:
        step_count = max(1, self.trainer.estimated_stepping_batches)

        def compute_rate_factor(step: int) -> float:
            """Warm up over 10 steps, hold until the middle of training, and then decay linearly to zero."""
            return min((step + 1) / 10, 1, 2 * (1 - step / step_count))

        optimizer = torch.optim.AdamW(self.parameters(), LEARNING_RATE, weight_decay=WEIGHT_DECAY)
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, compute_rate_factor)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "interval": "step"}}


def pool_linear_softmax(logits: Tensor, mask: Tensor) -> PooledProbability:
    """Average the probabilities of the frames in `mask` [..., frame], each weighted by itself.

    This is the linear softmax pooling of Wang, Li and Metze (2019). Its gradient raises high frames and lowers low
    ones, which localizes event boundaries.
    """
    log_present = nn.functional.logsigmoid(logits)
    log_absent = nn.functional.logsigmoid(-logits)
    log_weights = log_present.masked_fill(~mask, -1e4).log_softmax(-1)
    return PooledProbability((log_weights + log_present).logsumexp(-1), (log_weights + log_absent).logsumexp(-1))


def compute_weak_loss(logits: Tensor, states: Tensor, is_positive: Tensor) -> Tensor:
    """Sum the cross-entropies of the pooled probabilities and of the frames whose label is known.

    `logits` and `states` are [batch, class, frame], and `is_positive` is [batch, class].
    """
    absent_mask = states == ABSENT
    present_mask = states == PRESENT
    miss_loss = -pool_linear_softmax(logits, states >= POSSIBLE).log_present * is_positive
    false_positive_loss = -pool_linear_softmax(logits, absent_mask).log_absent * absent_mask.any(-1)
    absent_frame_loss = _compute_masked_mean(nn.functional.softplus(logits), absent_mask)
    present_frame_loss = _compute_masked_mean(nn.functional.softplus(-logits), present_mask)
    return (miss_loss + false_positive_loss + (absent_frame_loss + present_frame_loss)).mean()


def _compute_masked_mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum(-1) / mask.sum(-1).clamp_min(1)


class _ChunkAssignment(NamedTuple):
    """The classes that each chunk is taken to contain [chunk, class], and the chunks' sampling weights [chunk]."""

    is_positive: Tensor
    weights: Tensor


class TaggerLoader:
    """A loader of `step_count` batches per epoch, in which each class is present about as often as it is absent.

    Before each epoch, the current `tagger` determines which chunks of a long bag are positive. At first all are, and
    from the third epoch only the bag's best chunk and those above `confident_score`. Chunks with false positives are
    sampled more often.
    """

    def __init__(self, dataset: BagDataset, tagger: Tagger, step_count: int, confident_score: float) -> None:
        self.dataset = dataset
        self.tagger = tagger
        self.step_count = step_count
        self.confident_score = confident_score
        self.frame_count = max(chunk.stop - chunk.start for chunk in dataset.chunks)

    def __len__(self) -> int:
        return self.step_count

    def __iter__(self) -> Iterator[TaggerBatch]:
        assignment = self._assign_chunks()
        for _ in range(self.step_count):
            yield self._sample_batch(assignment)

    def _sample_batch(self, assignment: _ChunkAssignment) -> TaggerBatch:
        base_indices = torch.multinomial(assignment.weights, BATCH_SIZE, replacement=True)
        overlay_indices = torch.randint(len(assignment.weights), [BATCH_SIZE]).tolist()
        chunks = [self._read_augmented_chunk(index) for index in base_indices.tolist()]
        batch = TaggerBatch(
            contrast=torch.stack([chunk.contrast for chunk in chunks]),
            states=torch.stack([chunk.states for chunk in chunks]),
            is_positive=assignment.is_positive[base_indices],
        )
        for row, overlay_index in enumerate(overlay_indices[: round(MIXED_FRACTION * BATCH_SIZE)]):
            overlay = self._read_augmented_chunk(overlay_index)
            batch.contrast[row] = batch.contrast[row].maximum(overlay.contrast)
            batch.states[row] = batch.states[row].maximum(overlay.states)
            batch.is_positive[row] |= assignment.is_positive[overlay_index]
        return batch

    def _assign_chunks(self) -> _ChunkAssignment:
        shape = (len(self.dataset.chunks), len(self.dataset.classes))
        candidate_scores = torch.zeros(shape)  # -1 where the labels do not allow the class in any frame
        false_positive_scores = torch.zeros(shape)
        has_present_frames = torch.zeros(shape)
        has_absent_frames = torch.zeros(shape)
        for index, chunk in enumerate(self.dataset.chunks):
            _, states, probabilities = self.tagger.predict_chunk(self.dataset, chunk)
            candidate_scores[index] = torch.where(states >= POSSIBLE, probabilities, -1).amax(1)
            false_positive_scores[index] = (probabilities * (states == ABSENT)).amax(1)
            has_present_frames[index] = (states == PRESENT).any(1)
            has_absent_frames[index] = (states == ABSENT).any(1)

        is_positive = candidate_scores > self.confident_score
        top_count_exponent = max(0, 1 - self.tagger.current_epoch / 2)
        for class_index, chunk_indices in self.dataset.bags:
            bag_scores = candidate_scores[chunk_indices.start : chunk_indices.stop, class_index]
            top_indices = bag_scores.topk(math.ceil(len(chunk_indices) ** top_count_exponent)).indices
            is_positive[chunk_indices.start + top_indices, class_index] = True
        is_positive &= candidate_scores >= 0

        strata = [
            is_positive.float(),
            is_positive.logical_or(has_present_frames).float(),
            has_absent_frames,
            false_positive_scores.square(),
        ]
        weights = sum((stratum / stratum.sum(0).clamp_min(1)).sum(1) for stratum in strata) + torch.tensor(1e-9)
        return _ChunkAssignment(is_positive, weights)

    def _read_augmented_chunk(self, index: int) -> ChunkData:
        """Read a chunk with a random gain and a shift of up to one band, padded with silence and rotated in time."""
        contrast, states = self.dataset.read_chunk(self.dataset.chunks[index])
        band_shift = int(torch.randint(-1, 2, []))
        contrast = contrast.roll(band_shift, 0) * (LOG_GAIN_DEVIATION * torch.randn([])).exp()
        values = nn.functional.pad(torch.cat([contrast, states]), [0, self.frame_count - states.shape[1]])
        values = values.roll(int(torch.randint(self.frame_count, [])), 1)
        return ChunkData(*values.split([len(contrast), len(states)]))
