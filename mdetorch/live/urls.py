"""Parsing and redacting URLs, which may hold a secret in the user information, the path or the query."""

import re
from collections.abc import Sequence
from contextlib import suppress
from urllib.parse import SplitResult, urlsplit

from mdetorch.errors import UserError


def parse_url(text: str, schemes: Sequence[str], description: str) -> SplitResult:
    """Parse a URL with one of `schemes`, or raise a `UserError` that names `description` and does not quote `text`."""
    with suppress(ValueError):
        url = urlsplit(text)
        if url.scheme in schemes and url.hostname and url.port != 0 and not re.search(r"\s", text):
            return url
    raise UserError(
        f"The URL of {description} must be of the form {schemes[0]}://[USER:PASSWORD@]HOST[:PORT]/PATH, and begin with "
        f"{' or '.join(schemes)}. In a password, write / as %2F, ? as %3F, # as %23 and a space as %20."
    )


def redact_url(url: SplitResult) -> str:
    """Return only the scheme, host and port, for use in messages."""
    if "@" in url.path + url.query + url.fragment:  # part of a password with a "/" may have been parsed as the host
        return f"{url.scheme}://..."
    return f"{url.scheme}://{url.netloc.rpartition('@')[2]}"
