"""Migration of classifier model files between format versions, on plain dicts and tensors."""

from typing import Any

import torch
from torch import Tensor

type Config = dict[str, Any]
type State = dict[str, Tensor]

# The filterbank fields that format 2 added, with the values that format 1 implied.
FORMAT_2_FILTERBANK_DEFAULTS = {"low_hz": 0.0, "bass_count": 0, "bass_hz": 0.0, "bass_stride": 0, "fine_window": 0}
FORMAT_3_FILTERBANK_DEFAULTS = {"min_power": 1e-13, "bass_taps": 4, "bass_bin_hz": 87.5}
CEPSTRAL_FEATURE_COUNTS = (13, 5, 8)  # cepstra, slopes and flutter, each limited to the number of bands

# Substrings of state dict keys, from format 2 to format 3. The order of the keys is the same in both formats.
FORMAT_3_KEY_RENAMES = {
    "joint": "joint_weights",
    "front_end.log_bands.": "front_end.filterbank.",
    ".frames.": ".observations.",
    ".along_time": ".time_filter",
    ".along_bands": ".band_filters",
    "novelty.usual": "novelty.score_median",
    "novelty.spread": "novelty.score_std",
    "novelty.held_out": "novelty.validation_novelty",
    "novelty.bank.filled": "novelty.bank.is_fitted",
    "novelty.bank.spread": "novelty.bank.scale",
}


def upgrade_to_format_2(config: Config, state: State) -> tuple[Config, State]:
    """Upgrade from format 1, whose HMMs all use cepstral frames, and which has no joint system or novelty calibration.

    Key order and types are those that format 2 saved, because job fingerprints hash the serialised model.
    """
    filterbank = config["bands"] | {
        key: value for key, value in FORMAT_2_FILTERBANK_DEFAULTS.items() if key not in config["bands"]
    }
    feature_count = sum(min(filterbank["count"], count) for count in CEPSTRAL_FEATURE_COUNTS)
    hmms = [
        ["frames", frames_per_step, feature_count, tuple(topology), per_frame]
        for frames_per_step, topology, per_frame in config["hmms"]
    ]
    system_count = len(hmms) + len(config["kernels"])
    upgraded_state = {
        "joint": torch.zeros(0, len(config["labels"])),
        **state,
        "novelty.usual": torch.zeros(system_count),
        "novelty.spread": torch.ones(system_count),
        "novelty.held_out": torch.zeros(0),
        "novelty.bank.examples": torch.zeros(1, system_count),
        "novelty.bank.whitening": torch.eye(system_count),
        "novelty.bank.filled": torch.tensor(False),
        "novelty.bank.resolution": torch.zeros(()),
        "novelty.bank.support": torch.ones(()),
        "novelty.bank.centre": torch.zeros(()),
        "novelty.bank.spread": torch.ones(()),
    }
    return config | {"bands": filterbank, "hmms": hmms}, upgraded_state


def upgrade_to_format_3(config: Config, state: State) -> tuple[Config, State]:
    """Upgrade from format 2: positional lists become named fields, and some state dict keys are renamed."""
    hmm_systems = [
        {
            "features": features,
            "frames_per_step": frames_per_step,
            "feature_count": feature_count,
            "topology": {"kind": kind, "states": states, "mixtures": mixtures},
            "per_frame": per_frame,
        }
        for features, frames_per_step, feature_count, (kind, states, mixtures), per_frame in config["hmms"]
    ]
    mixture = config["mixture"]
    upgraded_config = {
        "labels": config["labels"],
        "filterbank": config["bands"] | FORMAT_3_FILTERBANK_DEFAULTS,
        "hmm_systems": hmm_systems,
        "kernel_systems": [{"summary": summary, "exemplar_count": count} for summary, count in config["kernels"]],
        "has_joint_system": len(state["joint"]) > 0,
        "mixture": {
            "groups": mixture["groups"],
            "hidden_size": mixture["hidden"],
            "shared": mixture["shared"],
            "direct": mixture["direct"],
            "soft_gate": mixture["soft"],
            "learn_temperature": mixture["tempered"],
        },
        "selected_system_index": config["picked"],
    }
    return upgraded_config, _rename_keys(state, FORMAT_3_KEY_RENAMES)


def restore_format_2_state(state: State) -> State:
    """Return a format 3 state dict under its format 2 keys, to recognise fingerprints that were computed from those."""
    return _rename_keys(state, {new: old for old, new in FORMAT_3_KEY_RENAMES.items()})


def _rename_keys(state: State, renames: dict[str, str]) -> State:
    renamed_state = {}
    for key, tensor in state.items():
        for old, new in renames.items():
            key = key.replace(old, new)
        renamed_state[key] = tensor
    return renamed_state
