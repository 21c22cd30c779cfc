"""Monitors from format 2 to format 3. Only names change, and constants of format 2 become stored settings."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

# For each section of `monitor.novelty` in format 2: its new name, and the new names of its keys.
NOVELTY_NAMES: dict[str, tuple[str, dict[str, str]]] = {
    "floor": (
        "floor",
        {"ahead_blocks": "lookahead_blocks", "least_flux": "min_flux", "held_seconds": "max_imputed_seconds"},
    ),
    "texture": ("texture", {"rates": "modulation_bins"}),
    "lasting": (
        "long_term",
        {
            "reach": "radius",
            "slack": "max_excess",
            "release": "hysteresis",
            "deepest_dip": "max_notch_depth",
            "tilt": "tilt_removal",
        },
    ),
    "moments": ("transient", {"reach": "radius", "lead": "max_rise_excess", "slack": "max_excess"}),
    "decision": (
        "open_set",
        {
            "unknown_from": "min_unknown_margin",
            "unknown_allowance": "unknown_tolerance",
            "mixture_allowance": "mixture_tolerance",
            "claim_weight": "uncertainty_weight",
            "firm_claim": "confident_margin",
            "on_top_weight": "overlap_weight",
            "on_top_frames": "overlap_frames",
            "on_top_bonus": "overlap_bias",
            "blip_frames": "short_event_frames",
            "blip_penalty": "short_event_penalty",
            "cut_frames": "truncation_frames",
            "cut_penalty": "truncation_penalty",
            "foreground_from": "foreground_novelty",
            "novel_from": "extension_novelty",
            "fringe_frames": "extension_frames",
            "fringe_from": "extension_level",
            "fringe_boost": "extension_boost",
            "claimed_from": "known_class_margin",
            "claimed_frames": "known_class_frames",
            "bridged_frames": "max_gap_frames",
            "bridged_dip": "max_gap_depth",
            "pooled_frames": "pooling_frames",
            "pooled_ahead": "pooling_lookahead",
            "edge_frames": "boundary_frames",
            "edge_steepness": "boundary_slope",
        },
    ),
    "allowances": (
        "tolerance",
        {
            "few": "few_shot_scale",
            "enough": "few_shot_examples",
            "varied_db": "min_deviation_db",
            "most": "max_tolerance",
        },
    ),
    "alarm": ("threshold", {"tail": "tail_scale", "usual_threshold": "prior_threshold", "usual_rate": "prior_rate"}),
    "banks": (
        "banks",
        {
            "examples": "long_term_size",
            "sound_examples": "frame_size",
            "augmented_share": "augmented_fraction",
            "least_spread": "min_scale",
            "settled_blocks": "floor_support_blocks",
            "moment": "spectrum",
        },
    ),
}

_SCORER = "pipeline.scorer."
_FRAME_SCORER = "pipeline.scorer.frame_scorer."

# State dict keys are renamed by the first prefix that matches, and then by their suffix.
KEY_PREFIXES = {
    "pipeline.front_end.bass.0.bands.": "pipeline.extractor.filterbank.bass.filterbank.",
    "pipeline.front_end.bass.0.": "pipeline.extractor.filterbank.bass.",
    "pipeline.front_end.": "pipeline.extractor.filterbank.",
    f"{_SCORER}lasting.statistics.texture.envelopes.": "pipeline.extractor.block_statistics.texture.filterbank.",
    f"{_SCORER}lasting.whole.": f"{_SCORER}long_term.window_banks.",
    f"{_SCORER}lasting.parts.": f"{_SCORER}long_term.subwindow_banks.",
    f"{_SCORER}lasting.floor.": f"{_SCORER}long_term.floor_banks.",
    f"{_SCORER}lasting.level.": f"{_SCORER}long_term.level_banks.level.",
    f"{_SCORER}sounds.moments.rise.": f"{_FRAME_SCORER}transient.banks.rise.",
    f"{_SCORER}sounds.moments.moment.": f"{_FRAME_SCORER}transient.banks.spectrum.",
    f"{_SCORER}sounds.embedding.": f"{_FRAME_SCORER}banks.embedding.",
    f"{_SCORER}sounds.network.": f"{_FRAME_SCORER}network.",
    f"{_SCORER}sounds.snap.": f"{_FRAME_SCORER}boundary_refiner.",
    f"{_SCORER}sounds.overlapping": f"{_FRAME_SCORER}overlap_mask",
    f"{_SCORER}sounds.apart": f"{_FRAME_SCORER}separation_mask",
    f"{_SCORER}sounds.variety": f"{_FRAME_SCORER}variety_tolerance",
    f"{_SCORER}sounds.examples": f"{_FRAME_SCORER}example_counts",
    f"{_SCORER}alarm.per_hour": f"{_SCORER}threshold.alarms_per_hour",
    f"{_SCORER}alarm.threshold": f"{_SCORER}threshold.value",
    f"{_SCORER}alarm.": f"{_SCORER}threshold.",
    "pipeline.decoder.": "pipeline.event_decoder.",
    "normal.fingerprints": "training_files.format_2_fingerprints",
    "normal.": "normal_reference.",
    "curves.": "operating_curves.",
}
BANK_SUFFIXES = {"filled": "is_fitted", "spread": "scale"}

FILTERBANK_CONSTANTS = {"min_power": 1e-13, "bass_taps": 4, "bass_bin_hz": 87.5}


def upgrade_to_format_3(config: dict[str, Any], state: dict[str, Tensor]) -> tuple[dict[str, Any], dict[str, Tensor]]:
    design = {
        "bands": config["bands"] | FILTERBANK_CONSTANTS,
        "classes": config["classes"],
        "encoder": config["encoder"],
        "detector": config["detector"],
        "silence_is_signal": config["gated"],
        "class_bands": config["sound_bands"],
        "has_labelled_bands": config["boxed"],
        "dropout": {"min_seconds": 0.002, "min_samples": 16},
        "context": {"warmup_seconds": 60.0, "warmup_steps": 120, "overrun_seconds": 10.0},
    }
    if config["rule"] == "paper":
        design |= {"kind": "paper", "step_seconds": 0.125}
    elif config["rule"] == "survey":
        design |= {"kind": "survey", "floor": _rename_keys(config["floor"], NOVELTY_NAMES["floor"][1])}
    else:
        novelty = {name: _rename_keys(config["novelty"][old], keys) for old, (name, keys) in NOVELTY_NAMES.items()}
        design |= {"kind": "open_set" if config["has_network"] else "normal_only", "novelty": novelty}

    renamed = {_rename_state_key(key, KEY_PREFIXES, BANK_SUFFIXES): tensor for key, tensor in state.items()}
    offsets = renamed.pop("pipeline.offsets")
    renamed["pipeline.offsets.classes"] = offsets[:-1]
    renamed["pipeline.offsets.irregular"] = offsets[-1]
    renamed["training_files.fingerprints"] = torch.zeros(0, dtype=torch.int64)
    return {"design": design, "custom_parts": config.get("own_parts", [])}, renamed


def restore_format_2_state(state: dict[str, Tensor]) -> dict[str, Tensor]:
    """Return `state` under the keys of format 2, in no particular order."""
    restored = {_rename_state_key(key, _invert(KEY_PREFIXES), _invert(BANK_SUFFIXES)): state[key] for key in state}
    offsets = [state["pipeline.offsets.classes"], state["pipeline.offsets.irregular"][None]]
    return restored | {"pipeline.offsets": torch.cat(offsets)}


def restore_format_2_novelty(novelty: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings `monitor.novelty` under the keys of format 2, in their order."""
    return {old: _rename_keys(novelty[name], _invert(keys)) for old, (name, keys) in NOVELTY_NAMES.items()}


def _rename_keys(values: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    return {
        names.get(key, key): _rename_keys(value, names) if isinstance(value, Mapping) else value
        for key, value in values.items()
    }


def _rename_state_key(key: str, prefixes: Mapping[str, str], bank_suffixes: Mapping[str, str]) -> str:
    prefix = next((prefix for prefix in prefixes if key.startswith(prefix)), None)
    if prefix is None:
        return key
    key = prefixes[prefix] + key.removeprefix(prefix)
    if ".network." in key:  # a custom module may use any name
        return key
    module_path, _, name = key.rpartition(".")
    return f"{module_path}.{bank_suffixes.get(name, name)}"


def _invert(names: Mapping[str, str]) -> dict[str, str]:
    return {new: old for old, new in names.items()}
