"""Digests of the inputs that determine a run's result: its settings, its data and its initial model."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from omegaconf import DictConfig, OmegaConf

from mdetorch.io.clips import Clip
from mdetorch.io.corpus import Corpus
from mdetorch.io.file_identity import get_file_version
from mdetorch.io.migrations.monitor import restore_format_2_novelty
from mdetorch.io.model_file import restore_format_2_state
from mdetorch.training.config import RunConfig

if TYPE_CHECKING:
    from mdetorch.classifier import Classifier
    from mdetorch.monitor import Monitor

type Dataset = Corpus | list[Clip]


@dataclass(frozen=True)
class RunIdentity:
    """Identifies a run, so that repeating its command resumes it or finds it finished.

    `composed_config` is `config` before validation. `dataset` is None for the built-in demo data.
    """

    config: RunConfig
    composed_config: DictConfig
    dataset: Dataset | None
    initial_model: Monitor | Classifier | None

    def compute_digests(self, version: int) -> dict[str, str]:
        """Return a SHA-256 digest for each input, as a run directory of format `version` records it.

        A digest covers the `repr` of its input, so it depends on the names, order and types of the config's fields.
        """
        parts = {
            "settings": self._describe_settings(version),
            "data": self._describe_dataset(),
            "initial model": self._describe_initial_model(version),
        }
        return {name: hashlib.sha256(repr(part).encode()).hexdigest() for name, part in parts.items()}

    def _describe_settings(self, version: int) -> dict[str, Any]:
        # The files that `init` and `data.labels` name count by their content, under the other two digests.
        settings = self.config.model_dump(exclude={"logger", "init", "explicit_keys"})
        del settings["data"]["labels"]
        settings["trainer"].pop("enable_progress_bar", None)
        settings["trainer"] = sorted(settings["trainer"].items())
        if self.config.monitor is None:
            return settings
        if version == 2:  # which hashed the novelty settings under their old names, before type conversion
            novelty = OmegaConf.to_container(self.composed_config.monitor.novelty, resolve=True)
            settings["monitor"]["novelty"] = restore_format_2_novelty(cast(dict[str, Any], novelty))
        elif self.initial_model is not None:  # fine-tuning applies these, and keeps the model's values of the rest
            settings["novelty_keys"] = self.config.find_explicit_keys("monitor.novelty")
        return settings

    def _describe_dataset(self) -> object:
        if self.dataset is None:
            return self.config.task
        if isinstance(self.dataset, Corpus):
            has_labels = self.dataset.has_labels
            return [
                (_describe_file(item.path), has_labels, item.events, item.point_labels, item.weak_labels)
                for item in self.dataset.recordings
            ]
        return [(_describe_file(clip.path), clip.label, clip.group, clip.fold) for clip in self.dataset]

    def _describe_initial_model(self, version: int) -> tuple[list[str], list[bytes]]:
        model = self.initial_model
        if model is None:
            return [], []
        state = model.state_dict()
        if version == 2:  # a model that was not loaded from a file of that time has no such state, and cannot match
            state = restore_format_2_state(model.to_file()) or {}
        return list(model.labels), [hashlib.sha256(tensor.numpy().tobytes()).digest() for tensor in state.values()]


def _describe_file(path: Path) -> tuple[str, int, int]:
    return path.name, *get_file_version(path)
