"""The subcommands of `python -m benchmarks`, and the options that they share.

A subcommand's module defines `add_arguments(parser)` and `run_command(arguments)`. Only the selected one is imported.
"""

import importlib
import sys
from argparse import ArgumentParser, RawDescriptionHelpFormatter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from benchmarks import BenchmarkError
from mdetorch.errors import UserError

EXIT_USER_ERROR = 2


class Subcommand(NamedTuple):
    module: str
    summary: str


SUBCOMMANDS = {
    "build": Subcommand("recipes.build", "build the data sets from clones of their public sources"),
    "accuracy": Subcommand("accuracy", "monitor accuracy, beside the baselines and the published figures"),
    "ablation": Subcommand("ablation", "the contribution of DTW and of the MDE loss"),
    "weak-labels": Subcommand("weak_labels", "accuracy of training on weak labels"),
    "classifier": Subcommand("classifier", "cross-validated accuracy of the clip classifier"),
    "review": Subcommand("review", "cluster purity and latency of the review page"),
    "training-speed": Subcommand("speed.training", "training time against a baseline"),
    "detection-speed": Subcommand("speed.detection", "detection time against the baselines and an FFT"),
    "paper-speed": Subcommand("speed.paper_monitor", "the paper's monitor against a mel spectrogram"),
    "dtw-speed": Subcommand("speed.discriminant", "the DTW discriminant against tslearn"),
    "hmm-speed": Subcommand("speed.hmm", "HMM fitting against hmmlearn and pomegranate"),
    "stream-speed": Subcommand("speed.stream", "throughput and latency of streaming"),
    "listen-speed": Subcommand("speed.listen", "CPU and memory use of the live service"),
    "reading-speed": Subcommand("speed.reading", "label and audio reading against pandas and ffmpeg"),
    "scaling": Subcommand("speed.scaling", "time and peak memory of every interface by input size"),
}


def main(argv: Sequence[str] | None = None) -> int:
    """Run the subcommand in `argv`, and return the exit status."""
    argv = sys.argv[1:] if argv is None else argv
    parser = ArgumentParser(prog="python -m benchmarks", description="Benchmarks of mdetorch; see docs/benchmarks.md.")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, subcommand in SUBCOMMANDS.items():
        subparser = subparsers.add_parser(name, help=subcommand.summary, formatter_class=RawDescriptionHelpFormatter)
        if argv and argv[0] == name:
            module = importlib.import_module(f"benchmarks.{subcommand.module}")
            subparser.description = module.__doc__
            subparser.set_defaults(run_command=module.run_command)
            module.add_arguments(subparser)
    arguments = parser.parse_args(argv)
    try:
        return arguments.run_command(arguments) or 0
    except (BenchmarkError, UserError) as error:
        print(f"error: {error}", file=sys.stderr)
        return EXIT_USER_ERROR


def add_data_argument(parser: ArgumentParser) -> None:
    parser.add_argument("data", metavar="DATA", type=Path, nargs="*", help="directories that contain data sets")


def add_overrides_option(parser: ArgumentParser) -> None:
    parser.add_argument("--overrides", nargs="+", default=[], metavar="KEY=VALUE", help="Hydra overrides for training")


def add_seeds_option(parser: ArgumentParser, seed_count: int) -> None:
    parser.add_argument("--seeds", type=int, nargs="+", default=list(range(seed_count)), help="default: %(default)s")


def add_jobs_option(parser: ArgumentParser) -> None:
    parser.add_argument("--jobs", type=int, default=1, help="worker processes, each on one thread; -1 is one per core")
