"""The configuration of `listen`, merged from its arguments and its config file."""

import os
import re
from argparse import ArgumentError, ArgumentParser, Namespace
from collections import Counter
from collections.abc import Callable
from copy import copy
from pathlib import Path
from typing import NamedTuple

import yaml

from mdetorch import limits
from mdetorch.cli.arguments import add_input_options, add_receiver_options
from mdetorch.errors import UserError
from mdetorch.io.paths import expand_path

INPUT_NAME_PATTERN = re.compile(r"\w[\w .-]{0,63}")  # safe as an MQTT topic level and in a file name


class ListenConfig(NamedTuple):
    """The options of the service, and those of each input.

    An input's options also have `name`, `source`, `channel` and `base_directory`, against which its path is resolved.
    """

    service_options: Namespace
    input_options: list[Namespace]


def load_listen_config(arguments: Namespace) -> ListenConfig:
    """Merge `arguments` with the `--config` file. Receiver options on the command line take precedence."""
    service_options = copy(arguments)
    input_options = []
    if arguments.config:
        config_file = _ConfigFile(arguments.config)
        for key, value in vars(config_file.parse_receiver_options()).items():
            if getattr(service_options, key) is None:
                setattr(service_options, key, value)
        input_options = config_file.parse_input_options(arguments)

    input_arguments = arguments.input or []
    if not input_arguments and not input_options:
        input_arguments = [None]  # the default microphone
    needs_names = len(input_arguments) + len(input_options) > 1
    for number, argument in enumerate(input_arguments, 1):
        name, source = _split_input_argument(argument)
        if not name and needs_names:
            name = f"input-{number}"
        input_options.append(_create_input_options(arguments, name, source, Path()))

    limits.check_inputs(len(input_options))
    [(name, count)] = Counter(options.name.casefold() for options in input_options).most_common(1)
    if count > 1:
        raise UserError(f"{count} inputs are named {name}. Give each a unique name.")
    return ListenConfig(service_options, input_options)


def _split_input_argument(argument: str | None) -> tuple[str, str | None]:
    """Split `[NAME=]SOURCE`. A URL or an ALSA device can also contain "=", but only after a colon."""
    name, separator, source = (argument or "").partition("=")
    if not separator or ":" in name or os.path.exists(argument or ""):  # noqa: PTH110 (never raises)
        return "", argument
    _check_input_name(name)
    return name, source


def _check_input_name(name: str) -> None:
    if not INPUT_NAME_PATTERN.fullmatch(name):
        raise UserError(
            f"{name!r} is not a valid input name. Use up to 64 letters, digits, spaces and the characters _ - and ."
        )


def _create_input_options(options: Namespace, name: str, source: str | None, base_directory: Path) -> Namespace:
    """Extend `options` for one input. A named input's source may end in `#CHANNEL`."""
    channel = None
    if name and (match := re.fullmatch(r"(.*)#([0-9]{1,9})", source or "")):
        source = match[1]
        channel = int(match[2])
    if name and not source:
        raise UserError(f"The input {name} has no source. Give a device, -, a named pipe, a URL or a directory.")
    return Namespace(**vars(options), name=name, source=source, channel=channel, base_directory=base_directory)


class _ConfigFile:
    """A YAML file whose keys are the command's options. Each value is read as text and parsed as an argument."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with path.open("rb") as file:
                root = yaml.compose(file, yaml.BaseLoader)
        except yaml.YAMLError as error:  # its message can quote a password
            mark = getattr(error, "problem_mark", None)
            location = f"{path}, line {mark.line + 1}" if mark else path
            raise UserError(
                f"{location}: invalid YAML. Check the indentation, and quote values with special characters."
            ) from None
        if root is None:
            raise UserError(f"{path} is empty.")
        self._receiver_nodes = self._read_mapping(root)
        inputs_node = self._receiver_nodes.pop("inputs", None)
        self._input_nodes = {} if inputs_node is None else self._read_mapping(inputs_node)

    def parse_receiver_options(self) -> Namespace:
        return self._parse_options(add_receiver_options, self._receiver_nodes, Namespace(), ["inputs"])

    def parse_input_options(self, defaults: Namespace) -> list[Namespace]:
        input_options = []
        for name, node in self._input_nodes.items():
            nodes = {"source": node} if isinstance(node, yaml.ScalarNode) else self._read_mapping(node)
            source = self._read_scalar(nodes.pop("source")) if "source" in nodes else None
            model = self._read_scalar(nodes.pop("model")) if "model" in nodes else None
            options = self._parse_options(add_input_options, nodes, defaults, ["source", "model"])
            if model:
                options.model = str(self.path.parent / expand_path(model))
            _check_input_name(name)
            input_options.append(_create_input_options(options, name, source, self.path.parent))
        return input_options

    def _parse_options(
        self,
        add_options: Callable[[ArgumentParser], None],
        nodes: dict[str, yaml.Node],
        defaults: Namespace,
        extra_keys: list[str],
    ) -> Namespace:
        """Return a copy of `defaults` updated from `nodes`. The caller handles `extra_keys`, which errors also list."""
        parser = ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
        add_options(parser)
        option_keys = list(vars(parser.parse_args([])))
        options = copy(defaults)
        for key, node in nodes.items():
            if key.replace("-", "_") not in option_keys:
                raise self._create_error(node, f"unknown key. The keys here are {', '.join(extra_keys + option_keys)}")
            for value in self._read_option_values(node):
                try:
                    parser.parse_args([f"--{key.replace('_', '-')}={value}"], options)
                except ArgumentError as error:
                    raise self._create_error(node, f"{key}: {error.message}") from None
        return options

    def _read_option_values(self, node: yaml.Node) -> list[str]:
        """A sequence or a mapping is equivalent to a repeated option."""
        if isinstance(node, yaml.MappingNode):
            return [f"{key}={self._read_scalar(value)}" for key, value in self._read_mapping(node).items()]
        if isinstance(node, yaml.SequenceNode):
            return [self._read_scalar(item) for item in node.value]
        return [self._read_scalar(node)]

    def _read_mapping(self, node: yaml.Node) -> dict[str, yaml.Node]:
        if not isinstance(node, yaml.MappingNode):
            raise self._create_error(node, "lines of the form `key: value` are expected")
        mapping = {}
        for key_node, value_node in node.value:
            key = self._read_scalar(key_node)
            if key in mapping:
                raise self._create_error(key_node, "duplicate key")
            mapping[key] = value_node
        return mapping

    def _read_scalar(self, node: yaml.Node) -> str:
        if not isinstance(node, yaml.ScalarNode):
            raise self._create_error(node, "a single value is expected. Standard input is written '-'")
        return str(node.value)

    def _create_error(self, node: yaml.Node, message: str) -> UserError:
        return UserError(f"{self.path}, line {node.start_mark.line + 1}: {message}.")
