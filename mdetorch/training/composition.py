"""Composes the config of a training run from conf/ with Hydra. Importing this module does not import torch."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import hydra
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, OverrideParseException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import ConfigAttributeError, ConfigKeyError, OmegaConfBaseException
from yaml import YAMLError

from mdetorch.errors import UserError

if TYPE_CHECKING:
    from mdetorch.training.config import RunConfig

_PACKAGE_DIRECTORY = Path(__file__).parents[1]
# conf/ is inside the package in a wheel, and beside the package in a checkout.
CONFIG_DIRECTORY = _PACKAGE_DIRECTORY / "conf"
if not CONFIG_DIRECTORY.is_dir():
    CONFIG_DIRECTORY = _PACKAGE_DIRECTORY.parent / "conf"

_PATH_KEYS = ("init", "data.labels")
_FALSE_ALARM_RATE_KEY = "monitor.alarms_per_hour"
# The experiment that holds the default settings of each `monitor.rule` other than the default one.
_RULE_EXPERIMENTS = {"survey": "experiment=survey", "paper": "experiment=mde_dmd"}


def load_run_config(overrides: Sequence[str] = ()) -> RunConfig:
    """Compose and validate the config that `mdetorch train` would use with `overrides`."""
    from mdetorch.training.config import validate_run_config

    return validate_run_config(compose_config(overrides), overrides)


def compose_config(overrides: Sequence[str] = ()) -> DictConfig:
    """Compose the config for `overrides`, without validating its values."""
    for override in overrides:
        if not (isinstance(override, str) and re.match(r".*=|~\w", override)):
            raise UserError(
                f"{override} is not a setting of the form KEY=VALUE. For a run directory, write out='{override}'."
            )
    # The caller may itself be a Hydra application, and Hydra allows only one instance at a time.
    global_hydra = GlobalHydra.instance()
    caller_instance = global_hydra.hydra
    global_hydra.hydra = None
    try:
        with translate_config_errors(), hydra.initialize_config_dir(str(CONFIG_DIRECTORY), version_base="1.3"):
            return hydra.compose("config", translate_overrides(overrides))
    finally:
        GlobalHydra.instance().hydra = caller_instance


def translate_overrides(overrides: Sequence[str], sweep: bool = False) -> list[str]:
    """Convert the user's `overrides` to Hydra's grammar.

    Paths are quoted, `trainer.*` keys are added if absent, and `init=MODEL` selects the model's task or experiment.
    In a `sweep`, a comma separates paths.
    """
    translated = []
    for override in overrides:
        key, separator, value = override.partition("=")
        if key.startswith("trainer."):
            translated.append(f"++{override}")
        elif key in _PATH_KEYS and separator and _is_literal_path(value, sweep):
            if key == "init":
                from mdetorch import load

                translated += get_finetuning_overrides(load(value), overrides)
            translated.append(f"{key}={quote_override_value(value)}")
        else:
            translated.append(override)
    return translated


def get_finetuning_overrides(model: Any, overrides: Sequence[str]) -> list[str]:
    """Return the task or experiment of `model` and its target false-alarm rate, except those that `overrides` set."""
    task = get_task(model)
    selects_task = any(override.startswith(("task=", "experiment=")) for override in overrides)
    if task == "monitor" and model.design.rule in _RULE_EXPERIMENTS:
        return [] if selects_task else [_RULE_EXPERIMENTS[model.design.rule]]
    implied = [] if selects_task else [f"task={task}"]
    rate_prefixes = (f"{_FALSE_ALARM_RATE_KEY}=", "task=classify", "experiment=")
    if task == "monitor" and not any(override.lstrip("+").startswith(rate_prefixes) for override in overrides):
        implied.append(f"{_FALSE_ALARM_RATE_KEY}={float(model.anomaly_threshold.alarms_per_hour)}")
    return implied


def get_task(model: object) -> str:
    """Return the value of `task` that trains `model`."""
    from mdetorch.monitor import Monitor

    return "monitor" if isinstance(model, Monitor) else "classify"


def quote_override_value(value: str | Path) -> str:
    """Quote `value` so that Hydra reads it literally, without interpolation."""
    return QuotedString(str(value).replace("${", r"\${"), Quote.single).with_quotes()


def find_explicit_keys(values: Mapping[str, Any], overrides: Sequence[str], rule: str) -> frozenset[str]:
    """Return the dotted keys of a monitor's config `values` that the user set.

    These are the keys that `overrides` name, and those whose values are not the defaults for `rule`. The latter may
    come from the user's own YAML files.
    """
    override_keys = {override.partition("=")[0].lstrip("+") for override in overrides}
    defaults = [_load_default_values("task=monitor"), _load_default_values(_RULE_EXPERIMENTS.get(rule, "task=monitor"))]
    return frozenset(
        key
        for key, value in flatten_values(values).items()
        if key in override_keys or not any(key in default and default[key] == value for default in defaults)
    )


def flatten_values(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Return the leaves of the nested `values` by dotted key, each key beginning with `prefix`."""
    leaves = {}
    for name, value in values.items():
        if isinstance(value, Mapping):
            leaves.update(flatten_values(value, f"{prefix}{name}."))
        else:
            leaves[f"{prefix}{name}"] = value
    return leaves


@contextmanager
def translate_config_errors() -> Iterator[None]:
    """Convert errors of Hydra and OmegaConf to a `UserError` that names the setting."""
    try:
        yield
    except OverrideParseException as error:
        raise UserError(
            f"Cannot read the setting {error.override}. Write KEY=VALUE, and give a value that has spaces, commas or "
            """accents two kinds of quotes: "KEY='a, b'"."""
        ) from error
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        cause = error.__cause__ if isinstance(error.__cause__, OmegaConfBaseException) else error
        if isinstance(cause, ConfigAttributeError | ConfigKeyError):
            message = f"There is no setting {cause.full_key}. `mdetorch train --cfg job` lists them."
        elif isinstance(cause, OmegaConfBaseException):
            message = f"{cause.full_key or error}: {str(cause).splitlines()[0]}"
        else:
            message = str(error).partition("Config search path")[0].strip()
        raise UserError(message) from error


@cache
def _load_default_values(selection: str) -> dict[str, Any]:
    return flatten_values(cast(dict[str, Any], OmegaConf.to_container(compose_config([selection]))))


def _is_literal_path(value: str, sweep: bool) -> bool:
    uses_hydra_grammar = value == "null" or value.startswith(("'", '"', "${")) or (sweep and "," in value)
    return not uses_hydra_grammar or Path(value).exists()
