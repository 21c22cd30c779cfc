"""The argument parsers of all commands. This module imports no heavy library, so that --help is fast."""

import re
from argparse import ArgumentParser, BooleanOptionalAction, Namespace, RawDescriptionHelpFormatter
from collections.abc import Callable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple, NoReturn

from mdetorch import __version__
from mdetorch.cli.argument_types import (
    create_integer_parser,
    parse_label_value,
    parse_number,
    parse_optional_label_value,
    parse_path,
    parse_positive_number,
)
from mdetorch.io.labels.writers import OUTPUT_SUFFIXES
from mdetorch.limits import MAX_CHANNELS

DESCRIPTION = "Sound event detection and acoustic anomaly detection."
TRAIN_EPILOG = """\
overrides:
  experiment=kmeans|mde|mde_dmd   the MDE paper's three systems
  features=auto|paper             a filterbank fitted to the data, or the paper's
  task=classify                   a clip classifier; experiment=moe_a|moe_b are its paper's two systems
  init=MODEL                      fine-tune that model on DATA
  seed=N  logger=tensorboard  data.KEY=VALUE  trainer.ARGUMENT=VALUE

Hydra's flags work too: --cfg job lists every setting, --multirun sweeps, --config-dir adds your own configs.
To resume an interrupted run, repeat its command."""


class _Command(NamedTuple):
    name: str
    description: str
    add_arguments: Callable[[ArgumentParser], None]


class _RedactingParser(ArgumentParser):
    """Removes URLs from error messages, because a URL can contain a password."""

    def error(self, message: str) -> NoReturn:
        super().error(re.sub(r"://\S+", "://...", message))


def parse_arguments(argv: Sequence[str]) -> Namespace:
    """Parse a command line, given without the program name.

    The result's `command` is the subcommand's name. For `train`, `hydra_arguments` holds DATA, the overrides and
    Hydra's flags.
    """
    root_parser = _RedactingParser(prog="mdetorch", description=DESCRIPTION)
    root_parser.add_argument("--version", action="version", version=f"mdetorch {__version__}")
    subparsers = root_parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, description, add_arguments in _COMMANDS:
        add_arguments(subparsers.add_parser(name, help=description, description=description, allow_abbrev=False))

    command, *command_argv = argv or ["--help"]
    if command not in subparsers.choices:
        return root_parser.parse_args([command, *command_argv])
    parser = subparsers.choices[command]
    if command == "train":
        arguments, hydra_arguments = parser.parse_known_args(command_argv, Namespace(command=command))
        return Namespace(**vars(arguments), hydra_arguments=hydra_arguments)
    _reject_override_syntax(parser, argv)
    return parser.parse_intermixed_args(command_argv, Namespace(command=command))


def _reject_override_syntax(parser: ArgumentParser, argv: Sequence[str]) -> None:
    """Exit with a hint if an option is written like a training override: `min_duration=1` for `--min-duration 1`."""
    for previous, argument in pairwise(argv):
        key, separator, value = argument.partition("=")
        if not separator or previous.startswith("--"):
            continue
        option = f"--{key.replace('_', '-')}"
        is_option = re.search(rf"[\[ ]{re.escape(option)}\s", parser.format_usage())
        if is_option and not Path(argument).exists():
            parser.error(f"instead of {argument}, write {option} {value}")


def _add_train_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [DATA] [--out RUN] [--labels DIR] [overrides] [Hydra's flags]"
    parser.epilog = TRAIN_EPILOG
    parser.formatter_class = RawDescriptionHelpFormatter
    parser.add_argument("--out", metavar="RUN", type=parse_path, help="the run directory (default: a new one in runs/)")
    _add_labels_option(parser)


def _add_detect_arguments(parser: ArgumentParser) -> None:
    _add_model_argument(parser)
    _add_audio_argument(parser)
    add = parser.add_argument
    add(
        "--out",
        metavar="DIR",
        type=parse_path,
        help="write label files here; up-to-date files are skipped, and edited files are kept",
    )
    add("--format", choices=OUTPUT_SUFFIXES, help="default: csv when printing, audacity with --out")
    add("--classifier", metavar="MODEL", help="add this classifier's prediction to each irregular event")
    add("--reasons", action="store_true", help="add a column that explains why each irregular event was flagged")
    add("--time", action="store_true", help="add a column with each event's onset as a clock time")
    add("--bands", action=BooleanOptionalAction, help="whether to write each event's lowest and highest frequency")
    _add_report_option(parser)
    _add_batch_options(parser)
    _add_decision_options(parser)
    _add_channel_option(parser)
    _add_device_option(parser)


def _add_summary_arguments(parser: ArgumentParser) -> None:
    _add_model_argument(parser)
    _add_audio_argument(parser)
    add = parser.add_argument
    add("--every", metavar="SECONDS", type=parse_positive_number, help="write a row for each period of this length")
    add("--out", metavar="DIR", type=parse_path, help="write summary.csv here; a second run resumes")
    _add_report_option(parser)
    _add_batch_options(parser)
    _add_decision_options(parser)
    _add_channel_option(parser)
    _add_device_option(parser)


def _add_listen_arguments(parser: ArgumentParser) -> None:
    _add_model_argument(parser)
    add = parser.add_argument
    add(
        "--input",
        metavar="[NAME=]SOURCE",
        action="append",
        help="a microphone's index or name, - or a named pipe of 16-bit PCM, an RTSP or HTTP URL, or a directory. "
        "NAME=SOURCE#N selects channel N; repeatable",
    )
    add("--config", metavar="YAML", type=parse_path, help="more inputs, with their own models and options, and alerts")
    add(
        "--heartbeat",
        metavar="S",
        type=parse_positive_number,
        default=60.0,
        help="seconds between heartbeats (default: %(default)g)",
    )
    add("--clips", metavar="DIR", type=parse_path, help="save the audio around each irregular event here")
    add(
        "--clips-mb",
        metavar="MB",
        type=parse_positive_number,
        default=500.0,
        help="stop saving clips at this total size (default: %(default)g)",
    )
    add_input_options(parser)
    add_receiver_options(parser)


def add_input_options(parser: ArgumentParser) -> None:
    """Add the options of `listen` that its config file can set per input."""
    add = parser.add_argument
    add(
        "--rate",
        metavar="HZ",
        type=int,
        help="the sample rate of a pipe or microphone (default: the microphone's, else the model's)",
    )
    add(
        "--channels",
        metavar="N",
        type=create_integer_parser(1, MAX_CHANNELS),
        help="the channel count of a pipe or microphone (default: 1)",
    )
    add(
        "--timeout",
        metavar="S",
        type=parse_positive_number,
        help="report signal loss after this many seconds without audio (default: 10; for a directory 7200)",
    )
    add(
        "--settle",
        metavar="S",
        type=parse_positive_number,
        default=10.0,
        help="treat a file as complete once it is unchanged for this many seconds (default: %(default)g)",
    )
    _add_clock_options(add)
    _add_decision_options(parser)


def add_receiver_options(parser: ArgumentParser) -> None:
    """Add the options of `listen` that its config file can set for the whole service."""
    add = parser.add_argument_group("alerts").add_argument
    add("--mqtt", metavar="URL", help="publish each line to mqtt[s]://[USER:PASSWORD@]HOST[:PORT][/TOPIC]")
    add("--webhook", metavar="URL", help="POST each line except heartbeats to this URL")
    add("--alert-on", metavar="LABEL", action="append", help="send only events with these labels (default: all)")
    add("--metrics-port", metavar="N", type=create_integer_parser(0, 65535), help="serve Prometheus metrics here")
    add("--metrics-host", metavar="HOST", help="bind the metrics server to this address (default: 127.0.0.1)")


def _add_calibrate_arguments(parser: ArgumentParser) -> None:
    _add_model_argument(parser)
    _add_audio_argument(parser)
    add = parser.add_argument
    add("--alarms-per-hour", metavar="X", type=parse_positive_number, required=True, help="the target false-alarm rate")
    add("--out", metavar="FILE", type=parse_path, required=True, help="the new model file")
    _add_channel_option(parser)
    _add_device_option(parser)


def _add_review_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("audio", metavar="AUDIO", type=parse_path, help="a file or a directory; decisions are saved to its label files")
    add("settings", metavar="KEY=VALUE", nargs="*", default=[], help="overrides, as for train")
    add("--model", metavar="MODEL", help="a model file or a run directory (default: label without a model)")
    add("--port", metavar="N", type=int, default=0, help="the port on 127.0.0.1 (default: any free port)")
    add("--no-browser", action="store_true", help="print the URL without opening a browser")
    add(
        "--runs",
        metavar="DIR",
        type=parse_path,
        default="runs",
        help="where retraining creates run directories (default: %(default)s)",
    )
    _add_device_option(parser)


def _add_classify_arguments(parser: ArgumentParser) -> None:
    _add_model_argument(parser)
    _add_audio_argument(parser)
    parser.add_argument(
        "--irregular",
        metavar="FRACTION",
        type=parse_number,
        help="label clips that match no class as irregular, at about this false-positive rate, such as 0.05",
    )
    _add_channel_option(parser)
    _add_device_option(parser)


def _add_evaluate_arguments(parser: ArgumentParser) -> None:
    _add_model_argument(parser)
    add = parser.add_argument
    add("data", metavar="DATA", type=parse_path, help="labelled data, in the same layout as for train")
    add("settings", metavar="data.KEY=VALUE", nargs="*", default=[], help="data overrides, as for train")
    add("--out", metavar="DIR", type=parse_path, help="write metrics.json and report.html here")
    _add_labels_option(parser)
    _add_decision_options(parser)
    _add_channel_option(parser)
    _add_device_option(parser)


def _add_export_arguments(parser: ArgumentParser) -> None:
    _add_model_argument(parser)
    add = parser.add_argument
    add(
        "file",
        metavar="FILE",
        type=parse_path,
        help=".pt (TorchScript), .pt2 (torch.export) or .onnx; each works for monitors and classifiers",
    )
    add("--streaming", action="store_true", help="for a monitor's .onnx: export one streaming step, with its state")
    _add_decision_options(parser)


def _add_model_argument(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a model file or a run directory")


def _add_audio_argument(parser: ArgumentParser) -> None:
    parser.add_argument("audio", metavar="AUDIO", nargs="+", type=parse_path, help="a file, or a directory to search")


def _add_report_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--report",
        metavar="HTML",
        nargs="?",
        const=True,
        type=parse_path,
        help="also write an HTML report (default: report.html)",
    )


def _add_batch_options(parser: ArgumentParser) -> None:
    parser.add_argument("--jobs", metavar="N", type=int, help="the number of parallel jobs; -1 is one per core")
    parser.add_argument("--dask", metavar="ADDRESS", help="run the jobs on the Dask cluster of this scheduler")
    add = parser.add_argument_group("clock times and consecutive files").add_argument
    _add_clock_options(add)
    add(
        "--join-within",
        metavar="S",
        type=parse_number,
        help="join a recorder's files that are less than this many seconds apart (default: 1)",
    )
    add("--no-join", dest="join_within", action="store_const", const=0.0, help="process each file separately")


def _add_clock_options(add: Callable[..., object]) -> None:
    add("--timezone", metavar="ZONE", help="the time zone of timestamps that have none, such as Europe/Berlin or UTC-5")
    add("--time-format", metavar="FORMAT", help="the timestamp format in file names, such as %%y%%m%%d-%%H%%M%%S")


def _add_labels_option(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--labels", metavar="DIR", type=parse_path, help="the directory of the label files (default: beside the audio)"
    )


def _add_channel_option(parser: ArgumentParser) -> None:
    parser.add_argument("--channel", metavar="N", type=int, help="use only this channel, counted from 0")


def _add_device_option(parser: ArgumentParser) -> None:
    parser.add_argument("--device", help="a torch device, such as cuda (default: cpu)")


def _add_decision_options(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("decision settings of a monitor").add_argument
    add("--sensitivity", metavar="X", type=parse_number, help="0 is as calibrated; above 0 flags more as irregular")
    add(
        "--threshold",
        metavar="LABEL=X",
        type=parse_label_value,
        action="append",
        help="the threshold of a class; above 0 detects fewer of its events",
    )
    for option, metavar, description in [
        ("--precision", "P", "set the threshold that gave this precision on validation data, such as 0.9"),
        ("--recall", "R", "set the threshold that gave this recall on validation data"),
        ("--min-duration", "S", "drop events shorter than this many seconds; with LABEL, replaces the learned value"),
        ("--max-gap", "S", "merge events less than this many seconds apart; replaces the learned value"),
    ]:
        add(option, metavar=f"[LABEL=]{metavar}", type=parse_optional_label_value, action="append", help=description)


_COMMANDS = (
    _Command("train", "Train a monitor or a classifier on DATA, or on built-in synthetic audio.", _add_train_arguments),
    _Command("detect", "Detect events in recordings. Prints CSV, or writes label files.", _add_detect_arguments),
    _Command("summary", "Print the anomaly score and event counts of each recording as CSV.", _add_summary_arguments),
    _Command("listen", "Monitor live audio. Prints a JSON line when an event starts or ends.", _add_listen_arguments),
    _Command(
        "calibrate",
        "Set a monitor's anomaly threshold for a target false-alarm rate, on normal audio that it was not trained on.",
        _add_calibrate_arguments,
    ),
    _Command("review", "Review detections, label recordings and retrain in the browser.", _add_review_arguments),
    _Command("classify", "Classify each clip. Prints CSV.", _add_classify_arguments),
    _Command("evaluate", "Evaluate a model on labelled data.", _add_evaluate_arguments),
    _Command("export", "Export a monitor or a classifier to run without mdetorch.", _add_export_arguments),
)
