"""The validated config of a training run. The default values and their descriptions are in conf/."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, cast

from omegaconf import DictConfig, OmegaConf
from pydantic import ConfigDict, Field

from mdetorch.config import FrozenConfig, validate_config
from mdetorch.errors import UserError
from mdetorch.io.options import DataOptions
from mdetorch.training.classifier.config import ClassifierTrainingConfig
from mdetorch.training.composition import find_explicit_keys, translate_config_errors
from mdetorch.training.features import FeaturesConfig
from mdetorch.training.monitor.config import MonitorTrainingConfig


class RunConfig(FrozenConfig):
    """All settings of a run. The task fills either `monitor` or `classifier`, and the other is None.

    `explicit_keys` is not a setting: it holds the dotted keys of a monitor's settings that the user set.
    """

    # Hydra parses the value of `data.tier=2` or `data.default_label=7` as a number.
    model_config = ConfigDict(coerce_numbers_to_str=True)

    task: Literal["monitor", "classify"]
    seed: Annotated[int, Field(ge=0, le=2**32 - 1)]
    init: str | None
    freeze: list[str]
    logger: Literal["csv", "tensorboard"]
    data: DataOptions
    features: FeaturesConfig
    trainer: dict[str, Any]  # arguments of Lightning's Trainer, which `trainer.check_trainer_settings` checks
    monitor: MonitorTrainingConfig | None
    classifier: ClassifierTrainingConfig | None
    explicit_keys: frozenset[str] = frozenset()

    def get_monitor_config(self) -> MonitorTrainingConfig:
        """Return `monitor`, in a run with task=monitor."""
        assert self.monitor is not None
        return self.monitor

    def find_explicit_keys(self, section: str) -> list[str]:
        """Return the sorted keys that the user set within `section`, such as "monitor.encoder"."""
        return sorted(key for key in self.explicit_keys if f"{key}.".startswith(f"{section}."))


def validate_run_config(composed_config: DictConfig, overrides: Sequence[str] = ()) -> RunConfig:
    """Validate the config that Hydra composed from `overrides`. A `UserError` names the first invalid key."""
    with translate_config_errors():
        values = cast(dict[str, Any], OmegaConf.to_container(composed_config, resolve=True, throw_on_missing=True))
    task = values.get("task")
    unused_section = "classifier" if task == "monitor" else "monitor"
    if values.get(unused_section) is not None:
        raise UserError(f"The {unused_section}.* settings do not apply to task={task}. Check the task and experiment.")
    if "explicit_keys" in values:
        raise UserError("There is no setting explicit_keys.")
    config = validate_config(RunConfig, values)
    if config.monitor is None:
        return config
    return config.model_copy(update={"explicit_keys": find_explicit_keys(values, overrides, config.monitor.rule)})
