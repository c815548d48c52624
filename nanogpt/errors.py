"""Exceptions. Bad arguments raise ValueError or TypeError; everything else derives from Error."""

import sys
import warnings
from collections.abc import Iterable

from .terminal import printable


class Error(Exception):
    """The base of this library's exceptions."""

    def __str__(self) -> str:
        return printable(super().__str__())  # messages quote files, and end up in terminals


class FormatError(Error):
    """A file is damaged, or is not what it should be."""


class DeviceError(Error):
    """A device is missing, lost, or unable to do what was asked."""


class OutOfMemoryError(Error, MemoryError):
    """The work does not fit in the memory of the host or the device."""


class QueueFullError(Error):
    """Too many requests are waiting for a Generator."""


class DivergedError(Error):
    """The model's numbers are no longer finite."""


class CancelledError(Error):
    """Work was stopped on request."""


class DownloadError(Error, OSError):
    """A URL or a Hugging Face repository could not be fetched."""


class MissingExtraError(Error, ImportError):
    """A feature needs a library that is not installed."""


class UnknownCharacterWarning(UserWarning):
    """Text holds characters that the tokeniser does not know. `characters` has them all."""

    def __init__(self, characters: Iterable[str]) -> None:
        self.characters = "".join(dict.fromkeys(characters))
        super().__init__(self.characters)

    def __str__(self) -> str:
        shown, rest = self.characters[:10], self.characters[10:]
        names = ", ".join(f"{c!r} (U+{ord(c):04X})" for c in shown)
        more = f" and {len(rest)} more" if rest else ""
        return f"the model cannot see characters that its tokeniser does not know: {names}{more}"


class EncodedNormalWarning(UserWarning):
    """Floating-point normals were taken to be stored as n/2 + 1/2."""


def warn(warning: Warning) -> None:
    """Issues a warning from the line that called into this library."""
    if type(warning) is UserWarning:
        warning = UserWarning(printable(str(warning)))
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("nanogpt."):
        frame, level = frame.f_back, level + 1
    warnings.warn(warning, stacklevel=level)
