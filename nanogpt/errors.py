"""Exceptions. Bad arguments raise ValueError or TypeError; everything else derives from Error."""


class Error(Exception):
    """The base of this library's exceptions."""


class FormatError(Error):
    """A file is damaged, or is not what it should be."""


class DeviceError(Error):
    """A device is missing, lost, or unable to do what was asked."""


class OutOfMemoryError(Error, MemoryError):
    """The work does not fit in the memory of the host or the device."""


class DivergedError(Error):
    """The model's numbers are no longer finite."""
