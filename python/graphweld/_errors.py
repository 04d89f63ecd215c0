"""The package's exception and its warning."""

import sys
import warnings
from typing import Any

# The command's exit statuses.
CHECK_FAILED, WRONG_USAGE, BAD_INPUT = 1, 2, 3


class Error(Exception):
    """A failure, with the message that the command would print.

    Attributes:
        status: The command's exit status: 1 for a failed check, 2 for wrong usage, 3 for an input that cannot be used,
            4 for a file that cannot be written or an internal error.
        report: The report of a job whose check failed, otherwise None.
    """

    __module__ = "graphweld"

    def __init__(self, message: str, status: int = WRONG_USAGE, report: dict[str, Any] | None = None) -> None:
        super().__init__(message)
        self.status = status
        self.report = report


class Note(UserWarning):
    """What the command would print on stderr without failing, such as a rewrite that it left out."""

    __module__ = "graphweld"


def note(text: str) -> None:
    """Warns, at the line that called the package."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame, level = frame.f_back, level + 1
    warnings.warn(text, Note, stacklevel=level)
