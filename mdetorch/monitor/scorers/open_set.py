"""Detection of known classes, with anomaly detection for all other sound."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mdetorch.features import FeatureExtractor, Features, StreamState, subtract_floor
from mdetorch.features.fast_paths import find_active_range
from mdetorch.features.frame_ops import apply_max_filter, upsample_frames
from mdetorch.features.stream_state import History
from mdetorch.monitor.config import OpenSetConfig
from mdetorch.monitor.network import (
    MIN_MARGIN,
    CustomParts,
    Margins,
    Network,
    build_floor_relative_network,
    split_margins,
)
from mdetorch.monitor.scorers.boundaries import BOUNDARY_RADIUS, BoundaryRefiner
from mdetorch.monitor.scorers.decision import FrameScores
from mdetorch.monitor.scorers.novelty import FrameContext, FrameScorer, NoveltyScorer
from mdetorch.monitor.scorers.pooling import close_gaps, compute_vote_lead, pool_within_events, smooth_frames
from mdetorch.novelty import BankGroup
from mdetorch.novelty.config import OpenSetDecisionConfig
from mdetorch.novelty.memory_bank import MemoryBanks


class FrameInputs(NamedTuple):
    """The aligned results of the network and the memory bank. The last two axes of each tensor are [batch, frame]."""

    margins: Margins
    distance: Tensor  # the novelty of the embedding
    mask: Tensor
    envelope: Tensor  # [4, batch, frame]


class FrameNovelty(NamedTuple):
    """The novelty [batch, frame] of single frames.

    Attributes:
        distance: The embedding's novelty, minus the tolerance of the likely classes.
        combined: `distance`, plus the unknown-sound margin and the detectors' uncertainty.
        local: A mean over a few frames, with more weight on the unknown-sound margin.
    """

    distance: Tensor
    combined: Tensor
    local: Tensor


class OpenSetFrameScorer(FrameScorer):
    """The detectors give a sound's class, and a memory bank of the encoder's embeddings gives its novelty.

    Attributes:
        overlap_mask: [class], true if the class overlaps another in the training labels.
        separation_mask: [class, class], true if the two classes lie in separate frequency bands.
        variety_tolerance: [class], the novelty tolerated because the class's examples vary.
        example_counts: [class], the number of examples over all training runs.
    """

    overlap_mask: Tensor
    separation_mask: Tensor
    variety_tolerance: Tensor
    example_counts: Tensor
    truncation_weights: Tensor

    def __init__(self, config: OpenSetConfig, network: Network, history_length: int) -> None:
        super().__init__()
        self.config = config.novelty.open_set
        self.tolerance_config = config.novelty.tolerance
        self.label_set = config.label_set
        self.network = network
        self.banks = MemoryBanks({"embedding": network.width})
        self.boundary_refiner = BoundaryRefiner(self.config.boundary_slope)
        class_count = len(config.classes)
        self.register_buffer("overlap_mask", torch.zeros(class_count, dtype=torch.bool))
        self.register_buffer("separation_mask", torch.zeros(class_count, class_count, dtype=torch.bool))
        self.register_buffer("variety_tolerance", torch.zeros(class_count))
        self.register_buffer("example_counts", torch.zeros(class_count))

        lag = network.right_context
        radius = round(self.config.truncation_frames)
        relative_frames = torch.arange(-radius, min(radius, lag) + 1)
        weights = 1 - (relative_frames.abs() - 1).clamp_min(0) / self.config.truncation_frames
        self.register_buffer("truncation_weights", weights, persistent=False)
        self.parity = network.encoder_lookahead % 2
        self.distance_delay = History(lag - network.encoder_lookahead + self.parity)
        self.valid_mask_history = History(lag + radius)
        self.feature_delay = History(lag)
        self.input_history = History(history_length)

    def forward(self, features: Features, state: StreamState) -> FrameScores:
        config = self.config
        margins, distance, mask, envelope = self._compute_inputs(features, state)
        event_margins = margins.classes[self.label_set.first_event_index :]
        novelty = self._compute_novelty(distance, margins, mask)
        coarse_activity = torch.where(mask > 0, self._compute_activity(margins, novelty, envelope.mean(0)), MIN_MARGIN)
        activity = torch.where(mask > 0, self.boundary_refiner(coarse_activity, envelope), MIN_MARGIN)

        # A frame that resembles an unknown sound keeps a small vote, so that every event gets a class.
        class_count = event_margins.shape[0]
        posteriors = torch.cat([event_margins, margins.unknown[None]]).softmax(0)[:class_count]
        frame_votes = posteriors + 1e-4 * event_margins.softmax(0)
        pooled = pool_within_events(
            torch.cat([frame_votes, novelty.combined[None]]),
            coarse_activity.sigmoid(),
            margins.boundary.sigmoid(),
            config,
        )
        pooled_votes, pooled_novelty = pooled.means.split([class_count, 1])
        missing_frames = (config.short_event_frames - pooled.frame_count).clamp_min(0)
        event_novelty = pooled_novelty[0] - config.short_event_penalty * missing_frames

        is_active = activity > 0
        transient = torch.where(is_active, torch.maximum(event_novelty, novelty.local), -1e3)
        unpooled = torch.where(is_active, torch.maximum(novelty.combined, novelty.local), -1e3)
        gaps = torch.minimum(
            close_gaps(transient, unpooled, config.max_gap_frames), novelty.local + config.max_gap_depth
        )
        best_margin = torch.cat([event_margins, torch.full_like(transient, MIN_MARGIN)[None]]).amax(0)
        is_known = apply_max_filter(best_margin, config.known_class_frames) > config.known_class_margin
        return FrameScores(
            activity_logit=activity,
            votes=self._compute_votes(event_margins, pooled_votes.clamp_min(1e-6).log()),
            event_novelty=event_novelty,
            transient_novelty=torch.where(is_active, transient, gaps),
            known_class_mask=is_known.float() if self.label_set.has_background else torch.zeros_like(transient),
        )

    def get_bank_groups(self) -> dict[BankGroup, MemoryBanks]:
        return {BankGroup.EMBEDDING: self.banks}

    def compute_tolerances(self) -> Tensor:
        """Return the novelty [class] tolerated in a class whose examples are varied or few."""
        config = self.tolerance_config
        few_shot = config.few_shot_scale * (1 / self.example_counts.clamp_min(1) - 1 / config.few_shot_examples)
        return torch.maximum(self.variety_tolerance, few_shot)

    def _compute_inputs(self, features: Features, state: StreamState) -> FrameInputs:
        """Run the network and the memory bank on the new frames, and prepend the history."""
        active = find_active_range(features.imputed_mask, state, 0, 0)
        network_inputs = active.pad(subtract_floor(active.crop(features.log_bands), active.crop(features.floor)))
        embedding, outputs = self.network.step(network_inputs, features.imputed_mask, state)
        distance = self._score_embedding(embedding, features.imputed_mask, state)

        valid_windows = self.valid_mask_history.prepend(features.valid_mask, state)
        valid_windows = valid_windows.unfold(2, len(self.truncation_weights), 1).narrow(2, 0, distance.shape[2])
        truncation = ((1 - valid_windows) * self.truncation_weights).amax(3)
        distance = distance - self.config.truncation_penalty * truncation

        mask, envelope = self.feature_delay.delay_all(
            [features.imputed_mask, features.envelope * features.imputed_mask], state
        )
        mask = mask * (outputs[:, :1] > -torch.inf)  # a block with too few frames has no event
        history = self.input_history.prepend_all([outputs.clamp_min(MIN_MARGIN), distance, mask, envelope], state)
        outputs, distance, mask, envelope = (rows.transpose(0, 1) for rows in history)
        margins = split_margins(torch.where(mask > 0, outputs, MIN_MARGIN))
        return FrameInputs(margins, torch.where(mask > 0, distance, MIN_MARGIN)[0], mask[0], envelope)

    def _score_embedding(self, embedding: Tensor, mask: Tensor, state: StreamState) -> Tensor:
        """Return novelty [batch, 1, frame]. Adjacent embeddings are nearly equal, so every second one is scored."""
        lookahead = self.network.encoder_lookahead
        active = find_active_range(mask, state, lookahead, lookahead)
        novelty = self.banks["embedding"](active.crop(embedding).mT[:, self.parity :: 2])
        return self.distance_delay.delay(active.pad(upsample_frames(novelty, 2)[:, None]), state)

    def _compute_novelty(self, distance: Tensor, margins: Margins, mask: Tensor) -> FrameNovelty:
        config = self.config
        first = self.label_set.first_event_index
        tolerance = (self.compute_tolerances()[first:, None, None] * margins.classes[first:].softmax(0)).sum(0)
        if self._allows_mixtures():
            tolerance = tolerance + config.mixture_tolerance * self._compute_mixture_probability(margins.classes)
        distance = distance - tolerance
        unknown = (margins.unknown - config.unknown_tolerance * tolerance).clamp_min(config.min_unknown_margin)
        uncertainty = (config.confident_margin - margins.classes.amax(0)).clamp(0.0, 2 * config.confident_margin)
        combined = distance + config.unknown_weight * (unknown - config.min_unknown_margin)
        local = smooth_frames(distance + config.overlap_weight * unknown, mask, config.overlap_frames // 2)
        return FrameNovelty(distance, combined + config.uncertainty_weight * uncertainty, local + config.overlap_bias)

    def _compute_activity(self, margins: Margins, novelty: FrameNovelty, level: Tensor) -> Tensor:
        """Return the lead of any foreground sound over the background, boosted in and around a novel sound."""
        if not self.label_set.has_background:
            return torch.full_like(novelty.distance, -MIN_MARGIN)
        config = self.config
        background, event_margins = margins.classes.split([1, len(self.label_set.event_classes)])
        lead = torch.cat([event_margins, margins.unknown[None]]).amax(0) - background[0]
        novel_logit = lead.maximum(novelty.distance - config.foreground_novelty)
        novel_logit = novel_logit.minimum(novelty.combined - config.extension_novelty)
        near_novel = apply_max_filter(novel_logit, config.extension_frames).sigmoid()
        return lead + config.extension_boost * near_novel * (level / config.extension_level).clamp(0.0, 1.0)

    def _compute_votes(self, event_margins: Tensor, log_votes: Tensor) -> Tensor:
        """Return each class's lead. A mixable class needs its own margin, and competes only with other mixable ones."""
        scale = self.config.vote_scale
        votes = scale * compute_vote_lead(log_votes)
        if not self._allows_mixtures():
            return votes
        first = self.label_set.first_event_index
        is_mixable = self._find_mixable_classes()
        is_compatible = self.separation_mask | (self.overlap_mask & self.overlap_mask[:, None]) | ~is_mixable
        competitors = (~is_compatible).float() * (1 - torch.eye(is_compatible.shape[0], device=votes.device))
        competing_votes = competitors[first:, first:] @ log_votes.exp().flatten(1)
        lead = log_votes - competing_votes.clamp_min(1e-20).log().view_as(event_margins)
        return torch.where(is_mixable[first:, None, None], torch.minimum(event_margins, scale * lead), votes)

    def _compute_mixture_probability(self, class_margins: Tensor) -> Tensor:
        """Return the probability that two classes are active. The bank cannot hold every such mixture."""
        mixable_margins = torch.where(self._find_mixable_classes()[:, None, None], class_margins, MIN_MARGIN)
        padded = nn.functional.pad(mixable_margins, [0, 0, 0, 0, 1, 0], value=MIN_MARGIN)
        _, second_best = padded.topk(2, 0).values.unbind(0)
        return second_best.sigmoid()

    def _find_mixable_classes(self) -> Tensor:
        """Return a mask [class] of the classes that may be active together with another."""
        return self.overlap_mask | self.separation_mask.any(1)

    def _allows_mixtures(self) -> bool:
        """Whether to compute the terms for mixtures. torch.export cannot branch on a buffer, so it always does."""
        return torch.compiler.is_exporting() or bool(self._find_mixable_classes().any())


class OpenSetScorer(NoveltyScorer):
    """Classifies each event, and flags events and windows whose novelty exceeds the calibrated threshold."""

    frame_scorer: OpenSetFrameScorer
    uses_replay = True

    def __init__(self, config: OpenSetConfig, extractor: FeatureExtractor, custom: CustomParts) -> None:
        network = build_floor_relative_network(config, custom)
        decision = config.novelty.open_set
        context = FrameContext(
            left=_compute_radius(decision, decision.pooling_frames) + decision.max_gap_frames,
            right=_compute_radius(decision, min(decision.pooling_lookahead, decision.pooling_frames)),
            lag=network.right_context,
            network_left=network.left_context,
            known_class_radius=decision.known_class_frames,
        )
        super().__init__(config, extractor, context, partial(OpenSetFrameScorer, config, network))

    def get_network(self) -> Network:
        return self.frame_scorer.network


def _compute_radius(config: OpenSetDecisionConfig, pooling_frames: int) -> int:
    """Return the frames on one side that `OpenSetFrameScorer` reads, beyond its network's context."""
    pooling = pooling_frames - 1 + config.boundary_frames // 2
    refinement = BOUNDARY_RADIUS + config.max_gap_frames
    smoothing = config.overlap_frames // 2 + config.max_gap_frames
    return max(config.extension_frames + max(pooling, refinement), smoothing, config.known_class_frames)
