"""Arrays that took a pass over large data to make, kept on disk and mapped into memory.

An entry is a folder with a raw file for each array and an index, which is written last: without
one, the entry does not count. Whoever opens, makes or removes an entry holds a lock that the system
releases if the process dies. Files are never rewritten in place, so a mapping outlives its entry.
"""

import contextlib
import hashlib
import json
import os
import re
import shutil
import tempfile
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
lazy import filelock

from ..cache import CACHE_VARIABLE, cache_folder
from ..errors import Error

LARGE = 1 << 23  # bytes or characters, beyond which data is cached
MOST_BYTES = 20 * 10**9
_VERSION = 1  # must change whenever the same files could give other text or other tokens
_INDEX = "index.json"

Arrays = dict[str, NDArray[Any]]


def key_of(*identity: object) -> str:
    text = json.dumps([_VERSION, unicodedata.unidata_version, identity])
    return hashlib.sha256(text.encode()).hexdigest()


def cached(key: str, make: Callable[[], Iterable[Arrays]]) -> Arrays:
    """The arrays under a key. If they are missing, `make` gives them in parts to be joined."""
    entry = _folder() / key
    with _lock(entry):
        arrays = _open(entry)
        if arrays is None:
            _write(entry, make())
            arrays = _map(entry)
        os.utime(entry)
    _evict(entry)
    return arrays


def scratch_file() -> IO[bytes]:
    """A file that goes when it is closed. The system's temporary folder may be in memory."""
    return tempfile.TemporaryFile(dir=_folder())


@contextlib.contextmanager
def _writing(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Error(
            f"cannot keep tokens in {folder}: {error.strerror}. "
            f"Set {CACHE_VARIABLE} to another folder"
        ) from error


def _folder() -> Path:
    """Tokens spell out the user's documents, so nobody else may look in."""
    folder = cache_folder() / "tokens"
    with _writing(folder):
        folder.mkdir(0o700, parents=True, exist_ok=True)
        if hasattr(os, "geteuid") and folder.stat().st_uid != os.geteuid():
            raise PermissionError(0, "it belongs to another user")
        folder.chmod(0o700)
    return folder


def _lock(entry: Path, timeout: float = -1) -> Any:
    """Lock files cannot be removed safely, so entries share a bounded number of them."""
    return filelock.FileLock(entry.with_name(f"{entry.name[:2]}.lock"), timeout)


def _open(entry: Path) -> Arrays | None:
    with contextlib.suppress(FileNotFoundError, ValueError):  # missing, unfinished or damaged
        return _map(entry)
    return None


def _map(entry: Path) -> Arrays:
    index = json.loads((entry / _INDEX).read_bytes())
    for name, (dtype, count) in index.items():  # or Windows would blame a lack of memory
        if (entry / name).stat().st_size < count * np.dtype(dtype).itemsize:
            raise ValueError(f"{entry / name} is cut short")
    return {
        name: np.asarray(np.memmap(entry / name, dtype, "r", shape=(count,)))
        if count
        else np.empty(0, dtype)
        for name, (dtype, count) in index.items()
    }


def _write(entry: Path, parts: Iterable[Arrays]) -> None:
    shutil.rmtree(entry, ignore_errors=True)
    index: dict[str, tuple[str, int]] = {}
    try:
        with _writing(entry.parent):
            entry.mkdir(0o700)
        for part in parts:
            for name, array in part.items():
                index[name] = array.dtype.str, index.get(name, ("", 0))[1] + array.size
                with _writing(entry.parent), (entry / name).open("ab") as file:
                    file.write(array.data)
        with _writing(entry.parent):
            for name in index:
                with (entry / name).open("ab") as file:
                    os.fsync(file.fileno())
            (entry / _INDEX).write_text(json.dumps(index), encoding="ascii")
    except BaseException:
        shutil.rmtree(entry, ignore_errors=True)
        raise


def _evict(newest: Path) -> None:
    """Removes what dead writers left, and the least recently used entries beyond the bound."""
    entries = []
    for entry in newest.parent.iterdir():
        if re.fullmatch("[0-9a-f]{64}", entry.name):
            with contextlib.suppress(OSError):  # another process is removing it
                size = sum(file.stat().st_size for file in entry.iterdir())
                entries.append((entry.stat().st_mtime_ns, size, entry))
    total = sum(size for _, size, _ in entries)
    for _, size, entry in sorted(entries):
        if entry != newest and (total > MOST_BYTES or not (entry / _INDEX).exists()):
            with contextlib.suppress(TimeoutError), _lock(entry, timeout=0):
                if total > MOST_BYTES or not (entry / _INDEX).exists():  # or it has just been made
                    shutil.rmtree(entry, ignore_errors=True)
                    total -= size
