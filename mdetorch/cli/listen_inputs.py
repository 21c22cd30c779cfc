"""Creating the monitor and the source of each `listen` input. Inputs share both where possible."""

import os
import re
import sys
from argparse import Namespace
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from mdetorch import limits
from mdetorch.cli.models import get_decision_options, load_monitor
from mdetorch.errors import UserError
from mdetorch.io.audio import get_channel_slice
from mdetorch.io.clock_time import Clock
from mdetorch.io.model_file import resolve_model_path
from mdetorch.io.paths import expand_path
from mdetorch.live.clips import ClipDirectory
from mdetorch.live.input import LiveInput
from mdetorch.live.records import RecordHandler
from mdetorch.live.source_reader import SourceReader
from mdetorch.live.sources.devices import DeviceSource
from mdetorch.live.sources.directories import DirectorySource
from mdetorch.live.sources.pipes import NamedPipeSource, PipeSource, StdinSource
from mdetorch.live.sources.source import Source
from mdetorch.monitor import Monitor

SOURCE_OPTIONS = ("rate", "channels", "timeout", "settle", "timezone", "time_format")


class _InputSpec(NamedTuple):
    options: Namespace
    monitor: Monitor


def create_inputs(
    input_options: list[Namespace], report: RecordHandler, clip_directory: ClipDirectory | None
) -> dict[SourceReader, list[LiveInput]]:
    """Return a reader for each distinct source, with the inputs that use it."""
    monitors: dict[tuple[Path, str], Monitor] = {}
    specs_by_source: defaultdict[Path | str | None, list[_InputSpec]] = defaultdict(list)
    for options in input_options:
        monitor_key = (resolve_model_path(options.model).resolve(), repr(get_decision_options(options)))
        if monitor_key not in monitors:
            monitors[monitor_key] = load_monitor(options)
        path = _find_source_path(options)
        source_key = path.resolve() if path else options.source
        specs_by_source[source_key].append(_InputSpec(options, monitors[monitor_key]))

    inputs_by_reader = {}
    for specs in specs_by_source.values():
        source = _create_shared_source(specs)
        if clip_directory:
            _check_clips_outside_source(clip_directory, source)
        inputs_by_reader[SourceReader(source)] = [
            LiveInput(options.name, monitor, _select_channel(options, source), report, clip_directory)
            for options, monitor in specs
        ]
    return inputs_by_reader


def _find_source_path(options: Namespace) -> Path | None:
    """Return the source as a path if it exists. A number is a device index, even if a directory has that name."""
    if options.source in (None, "", "-") or "://" in options.source or options.source.isdecimal():
        return None
    path = options.base_directory / expand_path(options.source)
    return path if os.path.exists(path) else None  # noqa: PTH110 (never raises)


def _create_shared_source(specs: list[_InputSpec]) -> Source:
    first = specs[0].options
    for other, _ in specs[1:]:
        for key in SOURCE_OPTIONS:
            if getattr(other, key) != getattr(first, key):
                raise UserError(f"{first.name} and {other.name} share a source, so they need the same {key}.")
    if first.rate is not None:
        limits.check_sample_rate(first.rate)
    used_channel_count = max(spec.options.channel or 0 for spec in specs) + 1
    model_sample_rate = max(spec.monitor.sample_rate for spec in specs)
    source = _create_source(first, used_channel_count, model_sample_rate)
    source.timeout = first.timeout or source.timeout
    return source


def _create_source(options: Namespace, used_channel_count: int, model_sample_rate: int) -> Source:
    limits.check_channels(options.channels or used_channel_count, options.name or "The input")
    source_text = options.source or ""
    path = _find_source_path(options)
    pipe_sample_rate = options.rate or model_sample_rate
    pipe_channel_count = options.channels or 1
    if source_text == "-":
        return StdinSource(sys.stdin.fileno(), pipe_sample_rate, pipe_channel_count)
    if path and path.is_fifo():
        return NamedPipeSource(path, pipe_sample_rate, pipe_channel_count)
    if path and path.is_dir():
        return DirectorySource(path, options.name, options.settle, Clock(options.timezone, options.time_format))
    if path:
        raise UserError(f"{path} is not a named pipe or a directory. For a recording, use `mdetorch detect`.")
    if re.search(r":/|:\S*@", source_text):  # includes mistyped URLs, whose password must not appear in any message
        from mdetorch.live.sources.network import NetworkSource

        return NetworkSource(source_text, options.name or "the input")
    if source_text.startswith(("/", "./", "../", "~")) or source_text.endswith("/"):
        raise UserError(f"{options.base_directory / expand_path(source_text)}: no such named pipe or directory.")
    device = DeviceSource(options.source, options.rate, options.channels or used_channel_count, model_sample_rate)
    device.can_reconnect = bool(
        options.name
    )  # a single unnamed microphone ends the service, for a supervisor to restart
    return device


def _check_clips_outside_source(clip_directory: ClipDirectory, source: Source) -> None:
    if isinstance(source, DirectorySource) and clip_directory.path.resolve().is_relative_to(source.path.resolve()):
        raise UserError(f"The clips would be processed again in {source.name}. Give --clips a directory outside it.")


def _select_channel(options: Namespace, source: Source) -> int | None:
    """Return the input's channel, or None to process all channels together."""
    if isinstance(source, PipeSource | DeviceSource):
        get_channel_slice(options.channel, source.channel_count, f"{source.name}, by --channels,")  # validates it
    if isinstance(source, DeviceSource) and options.channel is None and not options.channels:
        return 0
    return options.channel
