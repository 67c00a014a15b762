"""Exceptions and warnings. Messages name keywords in backticks, which the CLI prints as flags."""

import warnings


class GcnkitError(Exception):
    """Base class. The message is written for the user and is complete without a traceback."""


class InputError(GcnkitError, ValueError):
    """A file, table or option cannot be used. The command line exits with status 2."""


class TrainingError(GcnkitError, RuntimeError):
    """Training could not continue. The command line exits with status 1."""


class GcnkitWarning(UserWarning):
    """A result is valid, but rests on less than the user may think. The command line prints it."""


def emit_warning(message: str) -> None:
    warnings.warn(message, GcnkitWarning, stacklevel=2)
