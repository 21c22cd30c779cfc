"""Errors for files that cannot be parsed as labels. The label search decides whether they are fatal."""

from mdetorch.errors import UserError


class NotLabelFileError(UserError):
    """The file matches no label format. This is expected of unrelated files, such as a README."""


class UnsupportedLabelFileError(NotLabelFileError):
    """The file cannot be parsed, but is likely to contain labels."""
