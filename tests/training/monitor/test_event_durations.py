"""The maximum gaps and minimum durations that each class learns from its labels."""

from pathlib import Path

import pytest

from mdetorch.events import Event
from mdetorch.io.corpus import Recording
from mdetorch.training.monitor.config import WholeEventsConfig
from mdetorch.training.monitor.event_durations import fit_duration_rules


def fit_rules(*event_lists, seconds=100):
    """Fit rules to one recording for each list of (onset, offset, label) rows."""
    config = WholeEventsConfig(quantile=0, gap_share=0.5, gap_length_share=0.25, length_share=0.25, always_enough=1)
    recordings = [Recording(Path(), "", seconds, 8000, sorted(Event(*row) for row in rows)) for rows in event_lists]
    return fit_duration_rules(recordings, config)


def test_rules_are_fitted_per_class():
    pips = [(10, 12, "pip"), (12.4, 14.4, "pip"), (30, 31, "pip")]
    rules = fit_rules([*pips, (11, 51, "hum"), (60, 61, "irregular")], [(31, 33, "pip")])
    assert rules.max_gaps == pytest.approx({"pip": 0.2, "hum": 10})
    assert rules.min_durations == pytest.approx({"pip": 0.25, "hum": 1})


def test_truncated_events_do_not_affect_rules():
    truncated = [(0, 0.1, "pip"), (19.9, 20, "pip"), (20, 20.1, "ignore"), (20.1, 20.2, "pip"), (99.9, 100, "pip")]
    rules = fit_rules([*truncated, (50, 52, "pip")], [(0, 100, "hum")])
    assert rules.max_gaps == {"pip": 0.5, "hum": 25}
    assert rules.min_durations == {"pip": 0.5, "hum": 0}


def test_max_gap_of_day_long_event_is_within_configurable_range(monitor):
    rules = fit_rules([(10, 86_410, "hiss")], seconds=90_000)
    monitor.configure(max_gaps=rules.max_gaps, min_durations=rules.min_durations)
    assert monitor.settings["max_gaps"]["hiss"] == 3600
