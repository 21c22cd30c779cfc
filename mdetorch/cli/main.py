"""The `mdetorch` entry point: dispatches to a subcommand, and maps errors to one message and an exit status."""

import atexit
import gc
import importlib
import os
import sys
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from io import TextIOWrapper
from typing import Any

from mdetorch.cli.arguments import parse_arguments
from mdetorch.cli.console import print_message, report_error
from mdetorch.errors import UserError

EXIT_INTERRUPTED = 130  # the shell's status for SIGINT
EXIT_BROKEN_PIPE = 141  # the shell's status for SIGPIPE


def main(argv: Sequence[str] | None = None) -> int:
    """Run the command line `argv` (default: `sys.argv[1:]`) and return its exit status."""
    arguments = parse_arguments(sys.argv[1:] if argv is None else argv)
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")  # the encoding of files written by --out
    try:
        with suspend_garbage_collection():
            command_module = importlib.import_module(f"mdetorch.cli.{arguments.command}")
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            status: int = command_module.run_command(arguments)
        sys.stdout.flush()
        return status
    except BrokenPipeError:
        # Redirect standard output, or the interpreter's flush at exit would raise again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return EXIT_BROKEN_PIPE
    except (UserError, OSError) as error:
        return report_error(error)
    except KeyboardInterrupt:
        print_message("Interrupted. Repeat the command to resume." if arguments.command == "train" else "Interrupted.")
        return EXIT_INTERRUPTED


@contextmanager
def suspend_garbage_collection() -> Iterator[None]:
    """Disable the cycle collector during imports, then exclude the imported modules from later collections.

    Modules are never freed, and scanning torch's for cycles is a large part of a short command's run time.
    """
    module_count = len(sys.modules)
    gc.disable()
    try:
        yield
    finally:
        if len(sys.modules) > module_count:
            gc.freeze()
        gc.enable()


@atexit.register
def _unfreeze_at_exit() -> None:
    """Let the final collection free triton's objects, which it would otherwise report as leaked.

    torch's optimizers import triton. Commands that do not train skip that collection and exit faster.
    """
    if "triton" in sys.modules:
        gc.unfreeze()


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print_message(f"warning: {message}")
