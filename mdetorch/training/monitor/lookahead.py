"""Reduces a monitor's lookahead to meet `monitor.longest_delay`."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch

from mdetorch.errors import UserError
from mdetorch.features import NoiseFloorConfig
from mdetorch.monitor import Monitor, MonitorConfig, OpenSetConfig, SurveyConfig
from mdetorch.training.config import RunConfig

type Reduction = Callable[[Any], MonitorConfig]


def limit_lookahead(design: MonitorConfig, reductions: Sequence[Reduction], max_delay: float) -> MonitorConfig:
    """Apply `reductions` in order until the delay is at most `max_delay` seconds, or all of them if it never is.

    With the default `max_delay`, only long hops need any reduction.
    """
    with torch.random.fork_rng(devices=[]):
        for reduce_lookahead in reductions:
            if Monitor(design).delay <= max_delay:
                break
            design = reduce_lookahead(design)
    return design


def check_delay(monitor: Monitor, config: RunConfig) -> None:
    """Raise a `UserError` if the user set a `monitor.longest_delay` that `monitor` exceeds.

    The default value is only a goal, because long windows, such as those of infrasound, cannot meet it.
    """
    max_delay = config.get_monitor_config().longest_delay
    if monitor.delay > max_delay and config.find_explicit_keys("monitor.longest_delay"):
        min_delay = math.ceil(100 * monitor.delay) / 100
        raise UserError(
            f"monitor.longest_delay={max_delay:g} cannot be met: the least reachable delay of this monitor is "
            f"{min_delay:g} s. Set monitor.longest_delay={min_delay:g} or more."
        )


def _make_encoder_layer_causal(design: SurveyConfig | OpenSetConfig) -> MonitorConfig:
    encoder = design.encoder
    if encoder is None:
        return design
    return design.replace(encoder=encoder.replace(causal=min(encoder.causal + 1, len(encoder.dilations))))


def _halve_pooling_lookahead(design: OpenSetConfig) -> MonitorConfig:
    open_set = design.novelty.open_set
    open_set = open_set.replace(pooling_lookahead=max(1, open_set.pooling_lookahead // 2))
    return design.replace(novelty=design.novelty.replace(open_set=open_set))


def _reduce_open_set_floor(design: OpenSetConfig) -> MonitorConfig:
    return design.replace(novelty=design.novelty.replace(floor=_drop_lookahead_block(design.novelty.floor)))


def _reduce_survey_floor(design: SurveyConfig) -> MonitorConfig:
    return design.replace(floor=_drop_lookahead_block(design.floor))


def _drop_lookahead_block(floor: NoiseFloorConfig) -> NoiseFloorConfig:
    return floor.replace(lookahead_blocks=max(0, floor.lookahead_blocks - 1))


# Each list is in order of increasing loss of accuracy.
OPEN_SET_REDUCTIONS: Sequence[Reduction] = (
    _reduce_open_set_floor,
    _make_encoder_layer_causal,
    _reduce_open_set_floor,
    _halve_pooling_lookahead,
    _make_encoder_layer_causal,
    _halve_pooling_lookahead,
    _make_encoder_layer_causal,
)
SURVEY_REDUCTIONS: Sequence[Reduction] = (
    _reduce_survey_floor,
    _make_encoder_layer_causal,
    _reduce_survey_floor,
    _make_encoder_layer_causal,
    _make_encoder_layer_causal,
)
