"""`mdetorch calibrate`: write a copy of a monitor with its anomaly threshold set for a target false-alarm rate."""

from argparse import Namespace
from pathlib import Path

from mdetorch.cli.console import print_message
from mdetorch.cli.models import load_monitor
from mdetorch.errors import UserError
from mdetorch.io.model_file import read_model, resolve_model_path
from mdetorch.monitor import Monitor


def run_command(arguments: Namespace) -> int:
    """Calibrate MODEL on AUDIO. An existing --out is replaced only if it is another calibration of MODEL."""
    monitor = load_monitor(arguments)
    output_path = arguments.out
    if output_path.exists():
        if output_path.samefile(resolve_model_path(arguments.model)):
            raise UserError(f"{output_path} is the model itself, which is never replaced. Choose a new --out.")
        if not _is_calibration_of(output_path, monitor):
            raise UserError(f"{output_path} exists, and is not a calibration of this monitor. Choose a new --out.")
    calibrated = monitor.calibrate(arguments.audio, arguments.alarms_per_hour, arguments.channel)
    calibrated.save(output_path)
    print_message(
        f"Wrote {output_path}. For about {arguments.alarms_per_hour:g} false alarms per hour, its threshold is "
        f"{calibrated.threshold:.2f}; it was {monitor.threshold:.2f}."
    )
    return 0


def _is_calibration_of(path: Path, monitor: Monitor) -> bool:
    """Return whether the file at `path` has the tensors of `monitor`, apart from those that calibration changes."""
    if not path.is_file():
        return False
    try:
        saved_state = read_model(path).state
    except UserError:
        return False
    calibrated_modules = [monitor.anomaly_threshold, monitor.pipeline.offsets, monitor.operating_curves]
    calibrated_prefixes = tuple(f"{name}." for name, module in monitor.named_modules() if module in calibrated_modules)
    return all(
        name in saved_state and saved_state[name].equal(tensor.cpu())
        for name, tensor in monitor.state_dict().items()
        if not name.startswith(calibrated_prefixes)
    )
