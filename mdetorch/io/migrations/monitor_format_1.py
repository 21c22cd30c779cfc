"""Monitors from format 1 to format 2.

Format 1 compared each distance with its own limit. Here those limits are mapped to one novelty scale, so that decisions
stay nearly the same. Parts that format 1 lacks are created empty. Keys are in the order that format 2 saved them.
"""

import math
import warnings
from typing import Any

import torch
from torch import Tensor

SCORER = "pipeline.scorer."
THRESHOLD = 3.0  # the novelty of a distance at its format 1 limit
NOVELTY_PER_LOG_DISTANCE = 8.0
EVENT_NOVELTY_OFFSET = -0.7  # the sum of the constant terms in format 1's event score
LEVEL_RESOLUTION = 3.4
MIN_POWER = 1e-13

# fmt: off
NOVELTY = {
    "floor": {"block_seconds": 0.5, "past_blocks": 14, "future_blocks": 2, "ahead_blocks": 2, "quantile": 0.2,
              "flux_bands": 8, "least_flux": 0.05, "held_seconds": 0.1},
    "texture": {"hop_seconds": 0.002, "bands": 8, "rates": 12},
    "lasting": {"reach": 3, "sharpness": 0.5, "gain": 1.3, "slack": 1.25, "release": 1.0, "hold_blocks": 32,
                "deepest_dip": 0.7, "tilt": 1.2},
    "moments": {"frames": 4, "reach": 3, "gain": 1.35, "lead": 0.5, "slack": 1.8},
    "decision": {"unknown_weight": 0.1, "unknown_from": -10.0, "unknown_allowance": 2.0, "mixture_allowance": 0.0,
                 "claim_weight": 0.3, "firm_claim": 4.0, "on_top_weight": 0.5, "on_top_frames": 5,
                 "on_top_bonus": 1 - EVENT_NOVELTY_OFFSET, "blip_frames": 6.0, "blip_penalty": 1.5, "cut_frames": 12.0,
                 "cut_penalty": 6.0, "foreground_from": 11.0, "novel_from": 11.0, "fringe_frames": 0,
                 "fringe_from": 2.0, "fringe_boost": 6.0, "claimed_from": -2.0, "claimed_frames": 8,
                 "bridged_frames": 0, "bridged_dip": 0.0, "pooled_frames": 32, "pooled_ahead": 32, "pause_weight": 2.0,
                 "edge_frames": 5, "vote_scale": 3.0, "edge_steepness": 8.0},
    "allowances": {"few": 8.0, "enough": 4.0, "example_seconds": 2.0, "varied_db": 5.0, "per_db": 2.5, "most": 3.0},
    "alarm": {"peak_seconds": 5.0, "tail": 0.6, "usual_threshold": THRESHOLD, "usual_rate": 10.0, "prior_alarms": 2.0},
    "banks": {"examples": 512, "sound_examples": 2048, "augmented_share": 0.3, "shrinkage": 0.2, "quantile": 0.95,
              "least_spread": 0.1, "settled_blocks": 12,
              "resolution": {"peaks": 0.27, "deviation": 0.1, "bursts": 0.14, "crest": 0.07, "flatness": 0.07,
                             "modulation": 0.25, "floor_shape": 0.8, "floor_contrast": 0.5, "floor_flux": 0.5,
                             "level": LEVEL_RESOLUTION, "rise": 0.27, "moment": 0.34, "embedding": 0.01}},
}
# fmt: on


def upgrade_to_format_2(config: dict[str, Any], state: dict[str, Tensor]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    bands = config["bands"]
    class_count = len(config["classes"])
    is_paper = config["rule"] == "paper"
    upgraded = {"pipeline.offsets": state["pipeline.offsets"]}
    upgraded |= _add_prefix("pipeline.front_end.", _select_prefix("pipeline.front_end.", state))
    scorer = _select_prefix(SCORER, state)
    upgraded |= _add_prefix(SCORER, scorer if is_paper else _upgrade_scorer(scorer, bands, class_count))
    upgraded["pipeline.decoder.min_duration"] = state["pipeline.decoder.min_duration"]
    upgraded["pipeline.decoder.min_durations"] = torch.zeros(class_count + 1)
    upgraded["pipeline.decoder.max_gaps"] = torch.zeros(class_count + 1)
    upgraded |= _add_prefix("replay.", _select_prefix("rehearsal.", state))
    upgraded |= _create_empty_records(bands, class_count)
    return _upgrade_config(config, scorer), upgraded


def _upgrade_config(config: dict[str, Any], scorer: dict[str, Tensor]) -> dict[str, Any]:
    is_paper = config["rule"] == "paper"
    # Digital silence was normal if the range of normal levels included it.
    silent_level = math.log(MIN_POWER * config["bands"]["count"])
    bands = {key: config["bands"][key] for key in ("sample_rate", "window", "hop", "count", "scale", "top_hz")}
    detector_keys = ("kind", "states", "kernels", "before", "after", "gamma", "hidden")
    return {
        "bands": bands | {"low_hz": 0.0, "bass_count": 0, "bass_hz": 0.0, "bass_stride": 0, "fine_window": 0},
        "classes": config["classes"],
        "rule": config["rule"],
        "encoder": config["encoder"] and config["encoder"] | {"causal": 0},
        "detector": {key: config["detector"][key] for key in detector_keys},
        "novelty": None if is_paper else NOVELTY,
        "has_network": True,
        "gated": not is_paper and float(scorer["steady.levels"][0]) < silent_level,
        "sound_bands": {},
        "boxed": False,
        "floor": None,
        "own_parts": config.get("own_parts", []),
    }


def _upgrade_scorer(scorer: dict[str, Tensor], bands: dict[str, Any], class_count: int) -> dict[str, Tensor]:
    state = {
        "sounds.overlapping": scorer["decision.overlapping"],
        "sounds.apart": torch.zeros(class_count, class_count, dtype=torch.bool),
    }
    state |= _recover_example_counts(scorer["decision.allowances"])
    state |= _add_prefix("sounds.network.", _select_prefix("network.", scorer))
    limit = scorer["sounds.limit"] * torch.tensor(-EVENT_NOVELTY_OFFSET / NOVELTY_PER_LOG_DISTANCE).exp()
    state |= _add_prefix("sounds.embedding.", _create_bank(scorer["sounds.examples"], scorer["whitening"].T, limit))
    state |= _add_prefix("sounds.snap.", _select_prefix("snap.", scorer))
    state["alarm.peaks"] = torch.zeros(0)
    state["alarm.per_hour"] = torch.tensor(10.0, dtype=torch.float64)
    state["alarm.threshold"] = torch.tensor(THRESHOLD)
    state |= _add_prefix("lasting.statistics.texture.envelopes.", _create_texture_filterbank(bands))

    count = bands["count"]
    dimensions = {"peaks": count, "deviation": count, "crest": 8, "flatness": 8, "modulation": 96, "bursts": count}
    for group in ("whole", "parts"):
        for name, dimension in dimensions.items():
            state |= _add_prefix(f"lasting.{group}.{name}.", _create_empty_bank(dimension))

    examples = [scorer[f"steady.memories.{index}.examples"] for index in range(3)]
    weights = scorer["steady.weights"][:, 0].split([points.shape[1] for points in examples])
    support = float(scorer["steady.settling"].clamp_min(1))
    for index, name in enumerate(["floor_shape", "floor_contrast", "floor_flux"]):
        bank = _create_bank(examples[index], weights[index].diag(), scorer[f"steady.memories.{index}.limit"], support)
        state |= _add_prefix(f"lasting.floor.{name}.", bank)

    # The range of levels had a margin of 10.5 dB at each end, and flagged a change of about 16 dB.
    low, high = scorer["steady.levels"].tolist()
    levels = torch.linspace(low + 2.42, high - 2.42, 32)[:, None]
    limit = torch.tensor(LEVEL_RESOLUTION).hypot(torch.tensor(3.6))
    return state | _add_prefix("lasting.level.", _create_bank(levels, torch.eye(1), limit, resolution=LEVEL_RESOLUTION))


def _create_bank(
    examples: Tensor, whitening: Tensor, limit: Tensor, support: float = 1.0, resolution: float = 0.0
) -> dict[str, Tensor]:
    """Return a bank in which a distance of `limit` has the novelty `THRESHOLD`."""
    return {
        "examples": examples,
        "whitening": whitening.contiguous(),
        "filled": torch.tensor(True),
        "resolution": torch.tensor(resolution),
        "support": torch.tensor(support),
        "centre": limit.log() - THRESHOLD / NOVELTY_PER_LOG_DISTANCE,
        "spread": torch.tensor(1 / NOVELTY_PER_LOG_DISTANCE),
    }


def _create_empty_bank(dimension: int) -> dict[str, Tensor]:
    bank = _create_bank(torch.zeros(1, dimension), torch.eye(dimension), torch.ones(()))
    return bank | {"filled": torch.tensor(False), "centre": torch.zeros(()), "spread": torch.ones(())}


def _recover_example_counts(tolerances: Tensor) -> dict[str, Tensor]:
    """Format 1 stored only each class's tolerance, whose value identifies a count of one, two or three examples."""
    counts = torch.tensor([1.0, 2.0, 3.0])
    matches = torch.isclose(tolerances[:, None], 8 * (1 / counts - 1 / 4))
    is_few_shot = matches.any(1)
    return {
        "sounds.variety": tolerances * ~is_few_shot,
        "sounds.examples": torch.where(is_few_shot, matches.float() @ counts, 4.0),
    }


def _create_texture_filterbank(bands: dict[str, Any]) -> dict[str, Tensor]:
    """Return the taper and the filters that format 2 derived from `NOVELTY`."""
    from torchaudio.functional import linear_fbanks, melscale_fbanks

    rate = bands["sample_rate"]
    block_samples = 4 * max(1, round(0.5 / (bands["hop"] / rate) / 4)) * bands["hop"]
    hop = max(1, min(round(0.002 * rate), block_samples // 8))
    window = min(max(64, 1 << (2 * hop - 1).bit_length()), block_samples // 2)
    filters = []
    for create_filters in (melscale_fbanks, linear_fbanks):
        with warnings.catch_warnings(action="ignore"):  # at the lowest sample rates some bands are empty
            weights = create_filters(window // 2 + 1, rate / window, bands["top_hz"], 8, rate).T
        filters.append((weights / weights.sum(1, keepdim=True).clamp_min(1e-6)).repeat_interleave(2, 1))
    taper = torch.hamming_window(window)
    return {"taper": taper / taper.norm(), "filters": torch.cat(filters)}


def _create_empty_records(bands: dict[str, Any], class_count: int) -> dict[str, Tensor]:
    """Return format 2's reference profiles, training fingerprints and precision-recall curves, without entries."""
    profile_window = min(max(2 ** round(math.log2(bands["sample_rate"] / 16)), 128), 4096)
    profile_size = round(bands["top_hz"] / bands["sample_rate"] * profile_window) - 2 + 8
    thresholds = (0.5 * (torch.arange(-24, 25) / 24 * torch.tensor(64.0).asinh()).sinh()).round(decimals=2)
    return {
        "normal.profiles": torch.zeros(0, profile_size, dtype=torch.float16),
        "normal.fingerprints": torch.zeros(0, dtype=torch.int64),
        "curves.thresholds": thresholds,
        "curves.counts": torch.zeros(class_count, len(thresholds), 3, dtype=torch.int32),
    }


def _select_prefix(prefix: str, state: dict[str, Tensor]) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): tensor for key, tensor in state.items() if key.startswith(prefix)}


def _add_prefix(prefix: str, state: dict[str, Tensor]) -> dict[str, Tensor]:
    return {prefix + key: tensor for key, tensor in state.items()}
