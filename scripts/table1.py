"""Print Table 1 of Watanabe et al. for the demo data, and for each directory that has train/ and test/."""

import argparse
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

import mdetorch
from mdetorch.evaluation.monitor import evaluate_monitor
from mdetorch.events import IRREGULAR
from mdetorch.io.options import DataOptions
from mdetorch.io.recordings import find_recordings
from mdetorch.monitor import Monitor
from mdetorch.synthetic.machine_room import write_machine_room

METHODS = {
    "K-means": ["experiment=kmeans", "monitor.epochs=0"],  # takes precedence over a monitor.epochs in --set
    "MDE": ["experiment=mde"],
    "MDE-DMD": ["experiment=mde_dmd"],
}
AVERAGE_ROW = "Av"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", metavar="DIRECTORY", type=Path, nargs="*")
    parser.add_argument("--split", default="test", help="the subdirectory to evaluate on (default: test)")
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE", help="Hydra overrides for all columns")
    parser.add_argument("--no-demo", action="store_true", help="omit the demo data")
    arguments = parser.parse_args()
    if not arguments.no_demo:
        with tempfile.TemporaryDirectory() as name:
            write_machine_room(Path(name))
            print_table("demo", Path(name), "test", arguments.set)
    for directory in arguments.directories:
        print_table(directory.resolve().name, directory, arguments.split, arguments.set)


def print_table(name: str, directory: Path, split: str, overrides: Sequence[str]) -> None:
    """Train each method on all of the training audio, as the paper does, and print its error rates."""
    monitors = {
        method: cast(Monitor, mdetorch.train(directory / "train", "monitor.held_out=0", *overrides, *method_overrides))
        for method, method_overrides in METHODS.items()
    }
    first_monitor = monitors["K-means"]
    columns = {}
    for heading, subdirectory in (("Training", "train"), (split.title(), split)):
        recordings = find_recordings(directory / subdirectory, DataOptions(), first_monitor.labels).recordings
        for method, monitor in monitors.items():
            columns[f"{heading}: {method}"] = get_error_rates(evaluate_monitor(monitor, recordings))

    detector = first_monitor.design.detector
    print(
        f"\n{name}: detection error rates in percent, with {first_monitor.design.bands.count} bands, a hop of "
        f"{1000 * first_monitor.hop_seconds:g} ms, L1 = {detector.before}, L2 = {detector.after}, "
        f"γ = {detector.gamma:g}\n"
    )
    print_row(["Class", *columns])
    print("|---" * (1 + len(columns)) + "|")
    for row in columns["Training: K-means"]:
        print_row([row, *(f"{rates[row]:.2f}" if row in rates else "" for rates in columns.values())])
    kmeans_rates = columns[f"{split.title()}: K-means"]
    dmd_rates = columns[f"{split.title()}: MDE-DMD"]
    ratios = [
        f"{row} {dmd_rates[row] / kmeans_rates[row]:.2f}" for row in (AVERAGE_ROW, IRREGULAR) if kmeans_rates[row]
    ]
    print(f"\nMDE-DMD over K-means, on {split}: {', '.join(ratios)}", flush=True)


def get_error_rates(metrics: dict[str, Any]) -> dict[str, float]:
    """Return the paper's equation 5 for each regular class, for their average, and for `irregular`."""
    rates = {label: values["error"] for label, values in metrics["classes"].items() if label != IRREGULAR}
    return rates | {AVERAGE_ROW: metrics["class_error"], IRREGULAR: metrics["irregular_error"]}


def print_row(cells: Sequence[str]) -> None:
    print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
