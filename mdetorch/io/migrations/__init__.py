"""The chain of migrations between model formats. It works on plain dicts and tensors, and imports no model code.

To change what a model stores, increase `VERSION`, append a step to each kind's `upgrades`, and add a file of the new
format to tests/models.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import Tensor

from mdetorch.io.migrations import classifier, monitor, monitor_format_1

VERSION = 3

type Config = dict[str, Any]
type State = dict[str, Tensor]


class Migrations(NamedTuple):
    """`upgrades[n]` converts format `n + 1` to format `n + 2`."""

    upgrades: list[Callable[[Config, State], tuple[Config, State]]]
    restore_format_2_state: Callable[[State], State]


MIGRATIONS = {
    "monitor": Migrations(
        [monitor_format_1.upgrade_to_format_2, monitor.upgrade_to_format_3], monitor.restore_format_2_state
    ),
    "classifier": Migrations(
        [classifier.upgrade_to_format_2, classifier.upgrade_to_format_3], classifier.restore_format_2_state
    ),
}


def upgrade_model(
    kind: str, config: Config, state: State, version: int, target_version: int = VERSION
) -> tuple[Config, State]:
    """Apply each step from format `version` to `target_version`."""
    for upgrade in MIGRATIONS[kind].upgrades[version - 1 : target_version - 1]:
        config, state = upgrade(config, state)
    return config, state
