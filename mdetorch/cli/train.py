"""`mdetorch train`: a Hydra application whose path arguments bypass Hydra's override grammar."""

import os
import re
import sys
import zlib
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import hydra
from hydra._internal.utils import get_args_parser
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig

from mdetorch.cli.console import report_error
from mdetorch.cli.main import suspend_garbage_collection
from mdetorch.errors import UserError
from mdetorch.io.paths import expand_path
from mdetorch.training.composition import (
    CONFIG_DIRECTORY,
    quote_override_value,
    translate_config_errors,
    translate_overrides,
)

RUNS_DIRECTORY = Path("runs")
_OVERRIDE_PATTERN = re.compile(r"\+{0,2}[a-zA-Z_][\w./@]*=.*|~[a-zA-Z_][\w./@]*(=.*)?", re.DOTALL)

type HydraFlags = dict[str, str | bool | None]


class _HydraArguments(NamedTuple):
    data: Path | None
    overrides: list[str]
    flags: HydraFlags


# argparse rejects the lazy help object in Hydra 1.3's parser. That help is never shown here.
@patch.object(ArgumentParser, "_check_help", lambda *_: None, create=True)
def run_command(arguments: Namespace) -> int:
    """Train one model, or a sweep with --multirun, and print each run directory."""
    data, overrides, flags = _parse_hydra_arguments(arguments.hydra_arguments)
    overrides = translate_overrides(overrides, sweep=bool(flags["multirun"]))
    if arguments.labels:
        overrides.append(f"data.labels={quote_override_value(arguments.labels)}")
    run_name = re.sub(r"[^\w-]+", "-", data.resolve().stem if data else "demo").strip("-") or "run"
    # The checksum lets a repeated sweep resume in its directory, and gives a different sweep its own.
    checksum = zlib.crc32(ascii((data, overrides)).encode())
    output_directory = arguments.out
    sweep_directory = output_directory or RUNS_DIRECTORY / f"{run_name}-sweep-{checksum:08x}"
    original_argv = sys.argv

    def train(config: DictConfig) -> None:
        _run_job(config, data, output_directory, RUNS_DIRECTORY / run_name, original_argv)

    argv = [sys.argv[0], *_format_flags(flags), f"hydra.sweep.dir={quote_override_value(sweep_directory)}", *overrides]
    # Hydra reads sys.argv. Without HYDRA_FULL_ERROR it prints errors itself and exits with status 1.
    with patch.object(sys, "argv", argv), patch.dict(os.environ, HYDRA_FULL_ERROR="1"), translate_config_errors():
        hydra.main(str(CONFIG_DIRECTORY), "config", version_base="1.3")(train)()
    return 0


def _run_job(
    config: DictConfig,
    data: Path | None,
    output_directory: Path | None,
    default_directory: Path,
    original_argv: list[str],
) -> None:
    with suspend_garbage_collection():
        from mdetorch.training.run import run_training
        from mdetorch.training.trainer import is_rank_zero

    sys.argv = original_argv  # Lightning launches the other DDP processes from sys.argv
    hydra_config = HydraConfig.get()
    is_sweep = hydra_config.mode == RunMode.MULTIRUN
    if is_sweep or (output_directory is None and hydra_config.run.dir != "."):
        output_directory = Path(hydra_config.runtime.output_dir)
    try:
        result = run_training(
            data,
            config,
            output_directory or default_directory,
            auto_number=output_directory is None,
            overrides=list(hydra_config.overrides.task),
        )
    except UserError as error:
        if is_sweep:
            raise
        raise SystemExit(report_error(error)) from None  # bypasses Hydra, which would add a message of its own
    if is_rank_zero():
        print(result.directory)


def _parse_hydra_arguments(argv: list[str]) -> _HydraArguments:
    parser = get_args_parser()
    parser.prog = "mdetorch train"
    parser.usage = "%(prog)s [DATA] [--out RUN] [overrides]; see --help"
    parsed, unknown = parser.parse_known_intermixed_args(argv)
    if unknown:
        raise UserError(f"train has no option {unknown[0]}. Write a setting as KEY=VALUE, such as seed=1; see --help.")
    flags = vars(parsed)
    positionals = flags.pop("overrides")
    data_argument = _find_data_argument(positionals)
    overrides = [argument for argument in positionals if argument != data_argument]
    return _HydraArguments(expand_path(data_argument) if data_argument else None, overrides, flags)


def _find_data_argument(positionals: list[str]) -> str | None:
    """Return the argument that is not an override, or else the first that is an existing path, like `site=north/`."""
    paths = [argument for argument in positionals if not _OVERRIDE_PATTERN.fullmatch(argument)]
    if not paths:
        return next(filter(os.path.exists, positionals), None)
    if len(paths) > 1:
        raise UserError(
            f"train takes one DATA, but got {', '.join(map(repr, paths))}. Put --out before a run directory and "
            "quotes around a path with spaces, and write settings as KEY=VALUE."
        )
    if not paths[0]:
        raise UserError("DATA is an empty path.")
    return paths[0]


def _format_flags(flags: HydraFlags) -> list[str]:
    """Convert the parsed flags that are set back to command-line arguments."""
    argv = []
    for name, value in flags.items():
        option = f"--{name.replace('_', '-')}"
        if value is True:
            argv.append(option)
        elif value:
            argv.append(f"{option}={value}")
    return argv
