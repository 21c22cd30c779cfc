"""Batches of crops with speed, frequency and channel perturbation, mixing and synthetic anomalies."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn

from mdetorch.features import subtract_floor
from mdetorch.training.monitor.augmentation.anomalies import CropBatch, SyntheticAnomalies
from mdetorch.training.monitor.augmentation.channel_effects import (
    add_hiss,
    add_reverb,
    apply_gain_control,
    apply_lowpass,
)
from mdetorch.training.monitor.augmentation.random_values import LOG_POWER_PER_DB, sample_curves, sample_integer
from mdetorch.training.monitor.config import AugmentConfig, BatchConfig
from mdetorch.training.monitor.data.class_bands import stack_class_bands
from mdetorch.training.monitor.data.crops import read_crops
from mdetorch.training.monitor.data.feature_cache import ROWS_PER_FRAME, FeatureCache
from mdetorch.training.monitor.data.targets import LabelMasks, Targets
from mdetorch.training.monitor.module import Batch

BALANCED_FRACTION = 0.25  # of the crops are divided equally among the labels, so that rare classes are learned
SPEED_CHANGE_PROBABILITY = 0.7
FLOOR_LAG_PROBABILITY = 0.5
LEVEL_DROP_FRACTION = 0.1  # of the `augment.unknown` anomalies are a sudden drop in level
BOUNDARY_LOSS_WEIGHT = 0.5  # of the event-boundary target; each label has weight 1
MIN_AUDIBLE_SNR = 3.0  # linear power ratio of a mixed event to everything else, in the best of its bands
MIN_BACKGROUND_FRAMES = 17  # with fewer, the augmentations that need real background are skipped


class BackgroundFrames(NamedTuple):
    """Frames without events: log power relative to the floor, and that log floor. Both are [frame, band]."""

    log_noise: Tensor
    log_floor: Tensor


class CropAnchors(NamedTuple):
    """A cache row [crop] that each crop contains, and its position [crop, 1] as a fraction of the crop's length."""

    rows: Tensor
    positions: Tensor


class AugmentedCrops:
    """Samples augmented training batches.

    Sounds are mixed as band powers, which add approximately as waveforms do, at a fraction of the cost.

    `class_bands` maps a class to its lowest and highest frequency in Hz. `overlap_mask` [class, class] says which two
    classes may be mixed, and its diagonal which classes may be mixed with any sound. The labels in `favored_indices`
    are sampled more often. The fraction `config.hard` of the crops is anchored at `hard_negative_rows`, once it is set.
    """

    def __init__(
        self,
        cache: FeatureCache,
        targets: Targets,
        batch_config: BatchConfig,
        config: AugmentConfig,
        class_bands: Mapping[str, Sequence[float]],
        overlap_mask: Tensor,
        favored_indices: Sequence[int] = (),
    ) -> None:
        self.cache = cache
        self.config = config
        self.crop_count = batch_config.crops
        self.frame_count = batch_config.frames
        self.overlap_mask = overlap_mask
        self.favored_indices = favored_indices
        self.hard_negative_rows = torch.zeros(0, dtype=torch.long)
        self.set_targets(targets)
        self.background = self._sample_background_frames()
        self.anomalies = SyntheticAnomalies(cache, targets, self.sampler, self.frame_count, self.background.log_noise)

        self.center_frequencies, self.bandwidths = cache.filterbank.get_band_layout()
        low_hz, top_hz = stack_class_bands(targets.label_set.event_classes, class_bands).T
        above_low = self.center_frequencies + self.bandwidths > low_hz[:, None]
        below_top = self.center_frequencies - self.bandwidths < top_hz[:, None]
        self.event_band_mask = (above_low & below_top).float()  # [event class, band]

    def set_targets(self, targets: Targets) -> None:
        """Sample from `targets` from now on. The background frames and the synthetic sounds are kept."""
        self.targets = targets
        self.sampler = targets.create_sampler(BALANCED_FRACTION, self.favored_indices)
        has_examples = targets.class_row_counts > 0
        self.class_pairs = (self.overlap_mask & has_examples & has_examples[:, None]).nonzero().tolist()
        self.mixture_count = int(self.crop_count * self.config.overlap) if self.class_pairs else 0

    def sample_batch(self) -> Batch:
        """Sample a batch. Its targets [crop, label + 1, frame] are the classes, `irregular` and event boundaries."""
        crops = self._sample_crops()
        for crop_index in (torch.rand(self.crop_count) < self.config.swap).nonzero()[:, 0].tolist():
            self.anomalies.replace_event(crops, crop_index)
        if self.mixture_count:
            self._mix_crops(crops)
        if len(self.background.log_noise):
            self._add_backgrounds(crops)
        self._add_anomalies(crops)
        self._apply_channel_effects(crops)
        return self._build_batch(crops)

    def _build_batch(self, crops: CropBatch) -> Batch:
        present = crops.labels.present
        label_changes = nn.functional.pad((present[:, 1:] != present[:, :-1]).any(2), [1, 1])
        at_boundary = label_changes[:, 1:] | label_changes[:, :-1]
        target_weights = torch.tensor([1.0] * present.shape[2] + [BOUNDARY_LOSS_WEIGHT])
        log_floor = crops.floor.log() - self._sample_floor_lag()
        return Batch(
            features=subtract_floor(crops.power.log().mT, log_floor.mT),
            present=torch.cat([present, at_boundary[..., None]], 2).mT,
            weight=crops.labels.usable[:, None] * target_weights[:, None],
            phase=crops.phase,
        )

    def _sample_floor_lag(self) -> Tensor:
        """Sample the log power [crop, 1, band] by which the tracked floor lags a drifting background.

        It is mostly positive, because a low quantile lags a rise more than a fall.
        """
        has_lag = torch.rand(self.crop_count, 1, 1) < FLOOR_LAG_PROBABILITY
        lag = LOG_POWER_PER_DB * self.config.lag_db * has_lag * (1.2 * torch.rand(self.crop_count, 1, 1) - 0.2)
        return lag * (0.7 + 0.3 * sample_curves(self.crop_count, self.cache.band_count, 6))

    def _sample_anchors(self) -> CropAnchors:
        """Sample the anchors. Two crops that will be mixed get their events at the same position."""
        rows = self.sampler.sample_rows(self.crop_count)
        positions = torch.rand(self.crop_count, 1)
        if len(self.hard_negative_rows):
            hard_rows = self.hard_negative_rows[torch.randint(len(self.hard_negative_rows), rows.shape)]
            rows = torch.where(torch.rand(self.crop_count) < self.config.hard, hard_rows, rows)
        for base_index in range(self.mixture_count):
            overlay_index = self.crop_count - self.mixture_count + base_index
            base_class, overlay_class = self.class_pairs[sample_integer(0, len(self.class_pairs) - 1)]
            rows[overlay_index] = self.targets.sample_label_row(overlay_class)
            positions[overlay_index] = positions[base_index]
            if base_class != overlay_class:
                rows[base_index] = self.targets.sample_label_row(base_class)
        return CropAnchors(rows, positions)

    def _sample_crops(self) -> CropBatch:
        """Read crops at random speeds, and apply random event gains, frequency shifts and equalizers."""
        crop_count = self.crop_count
        band_count = self.cache.band_count
        log_speeds = self.config.stretch * (2 * torch.rand(crop_count, 1) - 1)
        changes_speed = torch.rand(crop_count, 1) < SPEED_CHANGE_PROBABILITY
        row_strides = ROWS_PER_FRAME * (log_speeds * changes_speed).exp()
        anchors = self._sample_anchors()
        frame_offsets = torch.arange(self.frame_count + 1) - self.frame_count * anchors.positions
        extended_rows = anchors.rows[:, None] + (row_strides * frame_offsets).round().long()
        rows = extended_rows[:, :-1]
        phase = torch.rand(crop_count)
        labels = self.targets.get_labels(rows.double() + phase[:, None] * extended_rows.diff())

        log_floor = self.cache.get_floor(rows)
        log_power = self._perturb_event_gains(read_crops(self.cache, rows), log_floor, labels)
        shift_matrices = _sample_shift_matrices(crop_count, band_count, self.config.shift)
        equalizers = LOG_POWER_PER_DB * self.config.room_db * sample_curves(crop_count, band_count, 5)
        return CropBatch(
            power=(log_power @ shift_matrices + equalizers).exp(),
            floor=(log_floor @ shift_matrices + equalizers).exp(),
            labels=labels,
            phase=phase,
        )

    def _perturb_event_gains(self, log_power: Tensor, log_floor: Tensor, labels: LabelMasks) -> Tensor:
        """Apply a random gain and equalizer to the events in the fraction `config.remix` of the crops."""
        gain_shapes = 0.6 * torch.randn(self.crop_count, 1, 1) + sample_curves(self.crop_count, log_power.shape[2], 6)
        log_gains = LOG_POWER_PER_DB * self.config.event_db * gain_shapes
        is_perturbed = labels.in_any_event[..., None] & (torch.rand(self.crop_count, 1, 1) < self.config.remix)
        # Only power well above the floor belongs to the event, and attenuation must not take it below the floor.
        log_snr = log_power - log_floor
        event_weights = torch.sigmoid(2 * (log_snr - 2.2))
        min_log_gains = (0.5 - log_snr).clamp_max(0)
        return log_power + torch.maximum(log_gains * is_perturbed * event_weights, min_log_gains)

    def _mix_crops(self, crops: CropBatch) -> None:
        """Add the last `mixture_count` crops to the first ones.

        A frame gets no loss if one event masks the other, or if `overlap_mask` does not allow its pair of classes.
        """
        base = slice(0, self.mixture_count)
        overlay = slice(self.crop_count - self.mixture_count, self.crop_count)
        log_floor_ratio = (crops.floor[base, :1] / crops.floor[overlay, :1]).log().mean(2, keepdim=True)
        log_attenuation = LOG_POWER_PER_DB * self.config.distance_db * torch.rand(self.mixture_count, 1, 1)
        gain = (log_floor_ratio - log_attenuation).exp()
        overlay_floor = gain * crops.floor[overlay]
        base_labels = crops.labels.select(base)
        overlay_labels = crops.labels.select(overlay)

        source_power = torch.stack([crops.power[base], gain * crops.power[overlay]])  # [source, crop, frame, band]
        source_snr = source_power / (source_power.flip(0) + torch.stack([crops.floor[base], overlay_floor]))
        source_events = torch.stack([base_labels.event_classes, overlay_labels.event_classes])
        event_bands = source_events.float() @ self.event_band_mask > 0
        is_masked = event_bands.any(3) & ((source_snr * event_bands).amax(3) < MIN_AUDIBLE_SNR)

        crops.power[base] = source_power.sum(0)
        crops.floor[base] += overlay_floor
        is_background = base_labels.background & overlay_labels.background
        base_labels.present.logical_or_(overlay_labels.present)
        base_labels.background.copy_(is_background)

        exclusive_pairs = ~(self.overlap_mask | torch.eye(len(self.overlap_mask), dtype=torch.bool))
        has_conflict = (base_labels.classes.float() @ exclusive_pairs.float() * base_labels.classes).any(2)
        base_labels.usable.logical_and_(overlay_labels.usable & ~has_conflict & ~is_masked.any(0))

    def _add_backgrounds(self, crops: CropBatch) -> None:
        """Add reshaped real background to the fraction `config.remix` of the crops, -10 to +4 dB from their floor."""
        count = round(self.crop_count * self.config.remix)
        if not count:
            return
        band_count = self.cache.band_count
        available_frames = len(self.background.log_noise)
        indices = (torch.randint(available_frames, (count, 1)) + torch.arange(self.frame_count)) % available_frames
        log_floor = self.background.log_floor[indices[:, :1]] @ _sample_shift_matrices(count, band_count, 1 / 16)
        log_floor += 4 * LOG_POWER_PER_DB * sample_curves(count, band_count, 6)
        log_floor_ratio = (crops.floor[:count, :1].log() - log_floor).mean(2, keepdim=True)
        log_floor += log_floor_ratio + LOG_POWER_PER_DB * (14 * torch.rand(count, 1, 1) - 10)
        crops.power[:count] += (log_floor + self.background.log_noise[indices]).exp()
        crops.floor[:count] += log_floor.exp()

    def _add_anomalies(self, crops: CropBatch) -> None:
        config = self.config
        for crop_index, random_value in enumerate(torch.rand(self.crop_count).tolist()):
            if random_value < LEVEL_DROP_FRACTION * config.unknown:
                self.anomalies.add_level_drop(crops, crop_index)
            elif random_value < config.unknown + config.faint:
                self.anomalies.add_sound(crops, crop_index, is_anomaly=random_value < config.unknown)
            elif random_value < config.unknown + config.faint + config.on_top:
                self.anomalies.overlay_event(crops, crop_index)

    def _apply_channel_effects(self, crops: CropBatch) -> None:
        log_noise = self.background.log_noise
        random_values = torch.rand(self.crop_count, 4).tolist()
        for crop_index, (reverb_value, hiss_value, lowpass_value, gain_value) in enumerate(random_values):
            power = crops.power[crop_index]
            floor = crops.floor[crop_index]
            if reverb_value < self.config.reverb:
                add_reverb(power, floor, self.cache.hop_seconds)
            if hiss_value < self.config.recorder and len(log_noise):
                add_hiss(power, floor, self.bandwidths, log_noise)
            if lowpass_value < self.config.recorder:
                apply_lowpass(power, floor, self.center_frequencies)
            if gain_value < self.config.recorder:
                apply_gain_control(power, floor, self.bandwidths, self.cache.hop_seconds)

    def _sample_background_frames(self) -> BackgroundFrames:
        """Sample background frames whose two neighbors are also background. The result may be empty."""
        rows = self.sampler.sample_rows(64)[:, None] + ROWS_PER_FRAME * torch.arange(-128, 128)
        labels = self.targets.get_labels(rows)
        is_excluded = ~(labels.background & labels.usable)
        is_selected = nn.functional.max_pool1d(is_excluded.float(), 3, stride=1, padding=1) == 0
        if is_selected.sum() < MIN_BACKGROUND_FRAMES:
            is_selected.fill_(False)
        log_floor = self.cache.get_floor(rows)[is_selected]
        return BackgroundFrames(read_crops(self.cache, rows)[is_selected] - log_floor, log_floor)


def _sample_shift_matrices(count: int, band_count: int, deviation: float) -> Tensor:
    """Sample matrices [count, band, band] that shift a spectrum by a fractional number of bands.

    `deviation` is the standard deviation of the shift, as a fraction of `band_count`.
    """
    bands = torch.arange(band_count)
    source_bands = (bands + deviation * band_count * torch.randn(count, 1, 1)).clamp(0, band_count - 1)
    return (1 - (bands[:, None] - source_bands).abs()).clamp_min(0)
