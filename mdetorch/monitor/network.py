"""The trainable part of a monitor: input normalisation, encoder, projection and detectors."""

from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from mdetorch.features.fast_paths import find_active_range
from mdetorch.features.frame_ops import slice_at_lag
from mdetorch.features.stream_state import History, StreamState
from mdetorch.monitor.config import BaseMonitorConfig
from mdetorch.monitor.detectors import KernelDetector, build_detector
from mdetorch.monitor.encoder import ConvEncoder

AUXILIARY_OUTPUT_COUNT = 2  # `Margins.unknown` and `Margins.boundary`
MIN_MARGIN = -30.0  # sentinel for "certainly inactive"; its sigmoid is about 1e-13


class CustomParts(NamedTuple):
    """A user's modules, which replace the configured ones.

    An encoder maps [batch, inputs, frame] to [batch, width, frame], and its `reach` is the number of frames that it
    reads on either side. A detector declares its context by `before` and `after`.
    """

    encoder: nn.Module | None = None
    detector: nn.Module | None = None


class Margins(NamedTuple):
    """The outputs of a network that was trained on augmented crops.

    Attributes:
        classes: One row per class, with any background first.
        unknown: The margin of a detector that was trained on synthetic anomalies.
        boundary: The margin of a detector of event boundaries.
    """

    classes: Tensor
    unknown: Tensor
    boundary: Tensor


def split_margins(outputs: Tensor) -> Margins:
    """Name the rows on the first axis of `outputs`."""
    return Margins(outputs[:-AUXILIARY_OUTPUT_COUNT], *outputs[-AUXILIARY_OUTPUT_COUNT:].unbind(0))


class NetworkOutput(NamedTuple):
    """`embedding` [batch, width, frame] and `margins` [batch, output, frame], which are -inf without enough frames."""

    embedding: Tensor
    margins: Tensor


class Projection(nn.Conv1d):
    """A pointwise convolution that keeps the channels last in memory, in the encoder's gradients too."""

    def forward(self, embedding: Tensor) -> Tensor:
        return nn.functional.linear(embedding.mT, self.weight.squeeze(2), self.bias).mT


class Network(nn.Module):
    """Maps features [batch, input, frame] to margins [batch, output, frame].

    A margin depends on `left_context` past and `right_context` future frames. The embedding alone depends on
    `encoder_lookahead` future frames.
    """

    mean: Tensor
    deviation: Tensor

    def __init__(self, input_count: int, output_count: int, config: BaseMonitorConfig, custom: CustomParts) -> None:
        super().__init__()
        self.output_count = output_count
        self.register_buffer("mean", torch.zeros(input_count, 1))
        self.register_buffer("deviation", torch.ones(()))
        self.width = config.encoder.width if config.encoder else input_count
        dimension = config.encoder.output if config.encoder else input_count
        encoder, detector = custom
        if encoder is None:
            encoder = ConvEncoder(input_count, config.encoder) if config.encoder else nn.Identity()
        self.encoder = encoder
        self.projection = Projection(self.width, dimension, 1) if config.encoder else nn.Identity()
        self.detector = build_detector(output_count, dimension, config.detector) if detector is None else detector

        reach = 0 if isinstance(encoder, nn.Identity) else cast(int, encoder.reach)
        self.encoder_lookahead = encoder.lookahead if isinstance(encoder, ConvEncoder) else reach
        self.detector_lookahead = cast(int, self.detector.after)
        self.left_context = reach + cast(int, self.detector.before)
        self.right_context = self.encoder_lookahead + self.detector_lookahead
        self.mask_history = History(self.encoder_lookahead)
        self.encoder_input_history = History(2 * reach)
        self.detector_input_history = History(cast(int, self.detector.before) + self.detector_lookahead)

    def forward(self, features: Tensor) -> Tensor:
        return self.compute_margins(self.embed(features))

    def embed(self, features: Tensor) -> Tensor:
        """Return the encoder's output [batch, width, frame]."""
        return self.encoder((features - self.mean) / self.deviation)

    def compute_margins(self, embedding: Tensor) -> Tensor:
        return self.detector(self.projection(embedding))

    def step(self, features: Tensor, mask: Tensor, state: StreamState) -> NetworkOutput:
        """Run on a stream. The embedding lags by `encoder_lookahead` frames, and the margins by `right_context`.

        A module without a `step` of its own recomputes its context in each step.
        """
        active = find_active_range(mask, state, 0, self.right_context)
        mask = active.crop(mask)
        features = (active.crop(features) - self.mean) / self.deviation * mask
        mask = self.mask_history.prepend(mask, state)
        if isinstance(self.encoder, ConvEncoder):
            embedding = self.encoder.step(features, mask, state)
        else:
            embedding = self.encoder(self.encoder_input_history.prepend(features, state))
            embedding = slice_at_lag(embedding, self.encoder_lookahead, active.length)

        projected = self.projection(embedding)
        mask = slice_at_lag(mask, self.encoder_lookahead, active.length)
        if isinstance(self.detector, KernelDetector):
            margins = self.detector.step(projected, mask, state)
        else:
            projected, mask = self.detector_input_history.prepend_all([projected, mask], state)
            margins = self.detector(_replicate_edges(projected, mask))
            margins = slice_at_lag(margins, self.detector_lookahead, active.length)
        return NetworkOutput(active.pad(embedding), active.pad(margins, -torch.inf))


def build_floor_relative_network(config: BaseMonitorConfig, custom: CustomParts) -> Network:
    """Return a network that takes the output of `subtract_floor`, and whose outputs `split_margins` names."""
    return Network(2 * config.bands.count + 1, len(config.classes) + AUXILIARY_OUTPUT_COUNT, config, custom)


def _replicate_edges(features: Tensor, mask: Tensor) -> Tensor:
    """Replace the frames before the first and after the last unmasked frame by that frame."""
    indices = torch.arange(features.shape[2], device=features.device)
    first = torch.where(mask > 0, indices, indices[-1]).amin(2, True)
    last = (indices * mask.long()).amax(2, True)
    return features.gather(2, torch.minimum(torch.maximum(indices, first), last).expand_as(features))
