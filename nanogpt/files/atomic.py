"""Writing a file so that it is either complete or untouched."""

import contextlib
import errno
import glob
import os
import stat
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


def check_writable(path: Path) -> None:
    """Finds out before the work, rather than after it, that its result cannot be saved."""
    if path.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    if path.exists() and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
    try:
        # On Windows, tempfile would try name after name in a folder that denies access.
        trial = _temporary_beside(path.resolve())
        trial.touch(exist_ok=False)
        trial.unlink(missing_ok=True)
    except OSError as error:
        raise OSError(error.errno, error.strerror, path) from None


def _temporary_prefix(target: Path) -> str:
    return f".{target.name[:40]}.{zlib.crc32(os.fsencode(target.name)):08x}."


def _temporary_beside(target: Path) -> Path:
    return target.with_name(f"{_temporary_prefix(target)}{os.urandom(6).hex()}.tmp")


def remove_leftovers(path: Path) -> None:
    """Deletes what writers of this path left when they were killed. None may be at work."""
    target = path.resolve()
    for leftover in target.parent.glob(f"{glob.escape(_temporary_prefix(target))}*.tmp"):
        leftover.unlink(missing_ok=True)


@contextlib.contextmanager
def atomic_write(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Opens a binary file that takes the place of `path` only if the block ends without an error.

    An existing file keeps its permissions, and a symbolic link keeps pointing at it.
    """
    target = Path(path)
    if target.exists() and not target.is_file():  # a device or a pipe must not be replaced
        with target.open("wb") as file:
            yield file
        return
    target = target.resolve()
    temporary = _temporary_beside(target)
    try:
        with temporary.open("xb") as file:
            if target.exists():
                temporary.chmod(stat.S_IMODE(target.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except BaseException as error:
        with contextlib.suppress(OSError):
            temporary.unlink()
        if isinstance(error, OSError) and error.errno and error.filename in (None, str(temporary)):
            error.filename = os.fspath(path)
        raise
