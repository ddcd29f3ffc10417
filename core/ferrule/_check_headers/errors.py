"""The one exception that reaches the user."""


class InputError(Exception):
    """The arguments or a file cannot be used. The message names the cause; the exit code is 2."""
