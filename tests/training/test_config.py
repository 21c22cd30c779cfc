"""Validation of the composed config."""

import re
from dataclasses import asdict

import pytest

from mdetorch import UserError
from mdetorch.io.options import DataOptions
from mdetorch.training.composition import load_run_config


@pytest.mark.parametrize(
    ("task", "key"),
    [
        ("monitor", "monitor.encoder._target_"),
        ("monitor", "monitor.stepz"),
        ("monitor", "monitor.weak.stepz"),
        ("monitor", "monitor.optimiser.scales.kernel"),
        ("monitor", "monitor.novelty.long_term.raduis"),
        ("monitor", "monitor.novelty.banks.resolution.peak"),
        ("monitor", "features.hop"),
        ("monitor", "data.chanel"),
        ("monitor", "sead"),
        ("monitor", "explicit_keys"),
        ("classify", "classifier.job"),
        ("classify", "classifier.hmm.state"),
    ],
)
def test_unknown_added_key_is_rejected_by_name(task, key):
    with pytest.raises(UserError, match=rf"no setting {re.escape(key)}\b"):
        load_run_config([f"task={task}", f"+{key}=1"])


def test_trainer_arguments_can_be_added():
    config = load_run_config(["+trainer.max_steps=3", "trainer.max_epochs=2"])
    assert (config.trainer["max_steps"], config.trainer["max_epochs"]) == (3, 2)


@pytest.mark.parametrize(
    ("task", "key"),
    [
        ("monitor", "monitor.novelty.long_term.radius"),
        ("monitor", "monitor.steps"),
        ("monitor", "features.bands"),
        ("monitor", "data.channel"),
        ("classify", "classifier.inner_folds"),
    ],
)
def test_fractional_value_of_integer_setting_is_rejected(task, key):
    with pytest.raises(UserError, match=rf"{re.escape(key)} is 2\.9"):
        load_run_config([f"task={task}", f"{key}=2.9"])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("seed=-1", "seed is -1"),
        ("monitor.held_out=1", "monitor.held_out is 1"),
        ("monitor.alarms_per_hour=0", "monitor.alarms_per_hour is 0"),
        ("monitor.optimiser.rate=nan", "monitor.optimiser.rate is nan"),
        ("monitor.encoder.dilations=[1,0]", "monitor.encoder.dilations.1 is 0"),
        ("monitor.rule=other", "'familiarity', 'survey' or 'paper'"),
        ("monitor.augment.unknown=0.9", "sum of unknown, faint and on_top"),
    ],
)
def test_out_of_range_value_is_rejected_by_name(override, message):
    with pytest.raises(UserError, match=re.escape(message)):
        load_run_config([override])


def test_data_defaults_in_yaml_match_data_options():
    assert list(asdict(load_run_config().data).items()) == list(asdict(DataOptions()).items())


def test_numeric_value_of_string_setting_is_converted():
    data = load_run_config(["data.tier=2", "data.label_column=3", "data.default_label=7"]).data
    assert (data.tier, data.label_column, data.default_label) == ("2", "3", "7")


@pytest.mark.parametrize(
    ("overrides", "is_explicit"),
    [
        ([], False),
        (["experiment=survey"], False),
        (["monitor.rule=survey"], False),
        (["monitor.longest_delay=2.46"], True),
        (["monitor={longest_delay:3}"], True),
    ],
)
def test_key_is_explicit_if_overridden_or_different_from_default(overrides, is_explicit):
    assert bool(load_run_config(overrides).find_explicit_keys("monitor.longest_delay")) == is_explicit
