"""Sound event detection and acoustic anomaly detection in PyTorch."""

# Each entry point imports what it needs when it is called, so detection loads no Lightning, and --help no torch.
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mdetorch.errors import UserError
from mdetorch.events import Event

if TYPE_CHECKING:
    from mdetorch.classifier import Classifier
    from mdetorch.monitor import Monitor

__version__ = "0.3.0"
__all__ = ["Event", "UserError", "finetune", "load", "train"]


def train(data: str | Path | None = None, *overrides: str, out: str | Path | None = None) -> Monitor | Classifier:
    """Train on `data`, or on the built-in synthetic audio, with the Hydra `overrides` of `mdetorch train`.

    The run directory `out` receives the model, logs and report, and lets the same call resume after an interruption.
    Without it, nothing is left on disk.
    """
    from mdetorch.training.composition import compose_config
    from mdetorch.training.run import run_training

    return run_training(data, compose_config(overrides), out, overrides=overrides).model


def finetune(
    model: Monitor | Classifier | str | Path, data: str | Path, *overrides: str, out: str | Path | None = None
) -> Monitor | Classifier:
    """Return a copy of `model` adapted to `data`, with any new classes. `model` may be a file or a run directory."""
    from copy import deepcopy

    from mdetorch.training.composition import compose_config, get_finetuning_overrides
    from mdetorch.training.run import run_training

    if isinstance(model, str | Path):
        return train(data, f"init={model}", *overrides, out=out)
    config = compose_config([*get_finetuning_overrides(model, overrides), *overrides])
    return run_training(data, config, out, initial_model=deepcopy(model).cpu(), overrides=overrides).model


def load(path: str | Path, **options: Any) -> Monitor | Classifier:
    """Load a model file of any released format, or a run directory's model. `options` go to its class's `from_file`."""
    from mdetorch.io.model_file import read_model

    file = read_model(path)
    if file.kind == "monitor":
        from mdetorch.monitor import Monitor

        return Monitor.from_file(file, **options)
    from mdetorch.classifier import Classifier

    return Classifier.from_file(file, **options)
