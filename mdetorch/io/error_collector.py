"""Collection of user errors, so that all errors in a data set are reported in one run."""

import re
from collections import defaultdict
from collections.abc import Generator
from contextlib import contextmanager
from pathlib import Path

from mdetorch.errors import UserError
from mdetorch.io.text import format_list

LEADING_PATH = r"^.*?\.\w+(?=[,: ])"
# The parts that vary between messages of one kind: the leading path, quoted text, other paths and numbers.
VARIABLE_PARTS = re.compile(rf"""{LEADING_PATH}|'.*?'|".*?"|(?<!\S)\S*[/\\]\S*|[-+e.,]*\d[\d.,]*""")
MAX_EXAMPLES = 3
MAX_GROUPS = 50


class MultipleErrors(UserError):
    """Several user errors. Messages that differ only in paths and values are printed as a count with examples."""

    def __init__(self, messages: list[str]) -> None:
        super().__init__(messages)
        self.messages = messages

    def __str__(self) -> str:
        groups: defaultdict[str, list[str]] = defaultdict(list)
        for message in dict.fromkeys(self.messages):
            groups[VARIABLE_PARTS.sub("", message)].append(message)
        return format_list([_format_group(messages) for messages in groups.values()], MAX_GROUPS, "\n")


class ErrorCollector:
    """Accumulates error messages in `messages` until `raise_errors` is called."""

    def __init__(self) -> None:
        self.messages: list[str] = []

    def add(self, message: str) -> None:
        self.messages.append(message)

    @contextmanager
    def catch_errors(self, path: Path | None = None, line: int = 0) -> Generator[None]:
        """Record and suppress a `UserError` raised in the block. A given `path` and `line` prefix its message."""
        try:
            yield
        except MultipleErrors as error:
            self.messages += error.messages
        except UserError as error:
            self.add(f"{path}, line {line}: {error}" if path else str(error))

    def raise_errors(self) -> None:
        """Raise `MultipleErrors` if any message was recorded."""
        if self.messages:
            raise MultipleErrors(self.messages)


def _format_group(messages: list[str]) -> str:
    if len(messages) <= MAX_EXAMPLES:
        return "\n".join(messages)
    paths = {match[0] for message in messages if (match := re.match(LEADING_PATH, message))}
    scope = f" in {len(paths):,} files" if len(paths) > 1 else ""
    heading = f"The same error occurs {len(messages):,} times{scope}, for example:"
    return "\n  ".join([heading, *messages[:MAX_EXAMPLES]])
