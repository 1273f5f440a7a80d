"""Errors that end a command with one line."""


class RunError(Exception):
    """The command could not do its work. The message names the thing, the cause and the next step."""

    exit_code = 1


class UsageError(RunError):
    """A flag, path or file that the user gave is wrong."""

    exit_code = 2
