"""The exception for errors that the user can fix."""


class UserError(ValueError):
    """Invalid input or an invalid setting. The message names the file, line or setting, and the fix."""
