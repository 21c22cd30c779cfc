"""Insertion of synthetic anomalies into crops, as training examples for the `irregular` label."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from mdetorch.training.monitor.augmentation.random_values import (
    LOG_POWER_PER_DB,
    sample_curves,
    sample_integer,
    sample_power_gain,
    sample_uniform,
)
from mdetorch.training.monitor.augmentation.synthesis import distort_event, synthesize_sound
from mdetorch.training.monitor.data.feature_cache import ROWS_PER_FRAME, FeatureCache
from mdetorch.training.monitor.data.runs import find_runs
from mdetorch.training.monitor.data.targets import LabelMasks, RowSampler, Targets

POOL_SIZE = 1000  # sounds that are generated once and reused for every batch
DISTORTED_FRACTION = 0.25  # of the pool are distorted real events, where a real event is found
FULL_LENGTH_FRACTION = 0.07  # of the pool last a whole crop
DEFAULT_EVENT_FRAMES = 24  # the typical length if there are no labelled events
ANOMALY_SNR_DB_RANGE = (6, 34)  # a sound's peak power over the crop's, averaged over the bands
FAINT_SNR_DB_RANGE = (-8, 2)  # the same, for a sound that is not labelled `irregular`
OVERLAY_SNR_DB_RANGE = (-4, 6)  # a sound's total power over that of the event that it overlaps
MIN_OVERLAY_CHANGE_DB = 1.5  # RMS over the bands; a frame that an overlay changes by less gets no loss


@dataclass
class CropBatch:
    """Crops during augmentation.

    `power` and `floor` are linear band powers [crop, frame, band], and `labels` are over [crop, frame]. The labels
    apply `phase` [crop] hops after their frames.
    """

    power: Tensor
    floor: Tensor
    labels: LabelMasks
    phase: Tensor

    def get_label_offset(self, crop_index: int) -> int:
        """Return the `phase` of one crop, rounded to 0 or 1 frames."""
        return int(self.phase[crop_index] > 0.5)

    def mark_irregular(self, crop_index: int, frames: slice, keep_events: bool = True) -> None:
        """Label `frames` as `irregular` instead of `background`, and instead of all classes unless `keep_events`."""
        offset = self.get_label_offset(crop_index)
        label_frames = slice(max(0, frames.start - offset), frames.stop - offset)
        if keep_events:
            self.labels.background[crop_index, label_frames] = False
        else:
            self.labels.classes[crop_index, label_frames] = False
        self.labels.irregular[crop_index, label_frames] = True


class SyntheticAnomalies:
    """A pool of synthetic sounds, and methods that each insert one anomaly into one crop of `frame_count` frames.

    `log_noise` [frame, band] is the log power of real background relative to its floor, and may be empty.
    """

    def __init__(
        self, cache: FeatureCache, targets: Targets, sampler: RowSampler, frame_count: int, log_noise: Tensor
    ) -> None:
        self.frame_count = frame_count
        self.log_noise = log_noise
        # A band holds the mean power over its width, so total power is the sum weighted by the bandwidths.
        self.bandwidths = cache.filterbank.get_band_layout().widths
        self.sounds = self._generate_pool(cache, targets, sampler)

    def add_sound(self, crops: CropBatch, crop_index: int, is_anomaly: bool) -> None:
        """Add a sound at a random position. Unless `is_anomaly`, it is faint and does not change the labels."""
        sound = self._sample_sound(crops.floor[crop_index, 0])
        start = sample_integer(0, self.frame_count - len(sound))
        frames = slice(start, start + len(sound))
        snr = (sound.amax(0) / crops.power[crop_index, frames].mean(0)).mean()
        target_snr = sample_power_gain(*(ANOMALY_SNR_DB_RANGE if is_anomaly else FAINT_SNR_DB_RANGE))
        crops.power[crop_index, frames] += sound * (target_snr / snr)
        if is_anomaly:
            crops.mark_irregular(crop_index, frames)

    def overlay_event(self, crops: CropBatch, crop_index: int) -> None:
        """Add an anomaly inside a random event of a known class, at about the same power."""
        event = _sample_run(crops.labels.select(crop_index).in_known_event)
        if event is None:
            return
        sound = self._sample_sound(crops.floor[crop_index, event.start])[: len(event)]
        start = sample_integer(event.start, event.stop - len(sound))
        frames = slice(start, start + len(sound))
        event_power = crops.power[crop_index, frames]
        equalizing_gain = (event_power @ self.bandwidths).sum() / (sound @ self.bandwidths).sum()
        sound *= equalizing_gain * sample_power_gain(*OVERLAY_SNR_DB_RANGE)
        rms_change = (sound / event_power).log1p().square().mean(1).sqrt()
        crops.labels.usable[crop_index, frames] &= rms_change > LOG_POWER_PER_DB * MIN_OVERLAY_CHANGE_DB
        crops.power[crop_index, frames] += sound
        crops.mark_irregular(crop_index, frames)

    def replace_event(self, crops: CropBatch, crop_index: int) -> None:
        """Replace a random event with an anomaly, so that duration and context alone do not identify a class."""
        if not len(self.log_noise):
            return
        event = _sample_run(crops.labels.select(crop_index).in_any_event)
        if event is None:
            return
        offset = crops.get_label_offset(crop_index)
        frames = slice(min(event.start + offset, self.frame_count - 1), event.stop + offset)
        floor = crops.floor[crop_index, frames]
        sound = self._sample_sound(crops.floor[crop_index, event.start])
        sound = sound[torch.linspace(0, len(sound) - 1, len(floor)).round().long()]
        gain = (crops.power[crop_index, frames] / floor).mean() / (sound / floor).mean() * sample_power_gain(-5, 5)

        erased_frames = torch.arange(max(0, frames.start - 1), min(frames.stop + 1, self.frame_count))
        noise_indices = (sample_integer(0, len(self.log_noise)) + erased_frames) % len(self.log_noise)
        noise = self.log_noise[noise_indices].exp()
        crops.power[crop_index, erased_frames] = crops.floor[crop_index, erased_frames] * noise
        crops.power[crop_index, frames] += gain * sound
        crops.labels.classes[crop_index, event.start : event.stop] = False
        crops.labels.irregular[crop_index, event.start : event.stop] = True

    def add_level_drop(self, crops: CropBatch, crop_index: int) -> None:
        """Attenuate a random range of frames by 15 to 50 dB, as when a machine stops."""
        start = sample_integer(0, self.frame_count - 1)
        frames = slice(start, start + sample_integer(min(8, self.frame_count), self.frame_count))
        gain_db = 4 * sample_curves(1, len(self.bandwidths), 5)[0] - sample_uniform(15, 50)
        crops.power[crop_index, frames] *= (LOG_POWER_PER_DB * gain_db).exp()
        crops.mark_irregular(crop_index, frames, keep_events=False)

    def _generate_pool(self, cache: FeatureCache, targets: Targets, sampler: RowSampler) -> list[Tensor]:
        """Generate `POOL_SIZE` sounds [frame, band] with a peak power of 1."""
        if len(self.log_noise):
            noise_deviation = self.log_noise.diff(dim=0).std(0).clamp(0.1, 1.5)
        else:
            noise_deviation = torch.ones(cache.band_count)
        typical_frames = min(targets.compute_median_event_frames() or DEFAULT_EVENT_FRAMES, self.frame_count / 2)
        sounds = []
        for random_value in torch.rand(POOL_SIZE).tolist():
            event = None
            if random_value < DISTORTED_FRACTION:
                event = _sample_real_event(cache, targets, sampler, self.frame_count)
            if event is not None:
                sound = distort_event(event)
            elif random_value > 1 - FULL_LENGTH_FRACTION:
                sound = synthesize_sound(max(3, self.frame_count), noise_deviation)
            else:
                frame_count = round(typical_frames * math.exp(sample_uniform(-2, 0.7)))
                sound = synthesize_sound(max(3, frame_count), noise_deviation)
            sounds.append(sound[: self.frame_count] / sound.amax() + 1e-9)
        return sounds

    def _sample_sound(self, floor: Tensor) -> Tensor:
        """Sample a sound from the pool, partly shaped by the spectrum of `floor` [band] as the room would shape it."""
        sound = self.sounds[sample_integer(0, len(self.sounds) - 1)]
        return sound * (floor / floor.amax()) ** sample_uniform(0, 1)


def _sample_run(mask: Tensor) -> range | None:
    runs = find_runs(mask)
    return runs[sample_integer(0, len(runs) - 1)] if runs else None


def _sample_real_event(cache: FeatureCache, targets: Targets, sampler: RowSampler, max_frames: int) -> Tensor | None:
    """Return the power above the floor [frame, band] of a random labelled event.

    Returns None if four sampled rows hit no event, or if the event has one frame or does not exceed the floor.
    """
    candidate_rows = sampler.sample_rows(4)
    event_rows = candidate_rows[targets.get_labels(candidate_rows).in_known_event]
    if not len(event_rows):
        return None
    interval_index = int(targets.get_interval_indices(event_rows[0]))
    start, stop = targets.boundaries[interval_index : interval_index + 2].long().tolist()
    rows = torch.arange(start, min(stop + 1, start + ROWS_PER_FRAME * max_frames), ROWS_PER_FRAME)
    excess_power = cache.read_features(rows, relative_to_floor=False).T.exp() - 3 * cache.get_floor(rows).exp()
    return excess_power.clamp_min(0) if len(rows) > 1 and excess_power.amax() > 0 else None
