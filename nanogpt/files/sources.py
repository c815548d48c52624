"""Where models come from: bytes, files, folders, URLs and Hugging Face repositories."""

import contextlib
import errno
import io
import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from ..errors import DownloadError
from ..extras import require
from .members import Members, blame, folder_members, zip_members

Source = str | os.PathLike[str] | bytes | bytearray | memoryview

MAX_DOWNLOAD_BYTES = 16 << 30
TIMEOUT_SECONDS = 30
_FILE_SUFFIXES = (".zip", ".safetensors", ".json", ".bin", ".pt", ".pth", ".gguf", ".txt")


def is_url(name: str) -> bool:
    return name.lower().startswith(("http://", "https://"))


def is_remote_name(name: str) -> bool:
    """Whether a name has the form of a URL, or of a repository: owner/name."""
    is_repository = re.fullmatch(r"\w[\w-]*/\w[\w.-]*", name, re.ASCII) is not None
    return is_url(name) or (is_repository and not name.lower().endswith(_FILE_SUFFIXES))


def remote_name(source: Source) -> str | None:
    """The source, if it is to be downloaded. A path into a folder that is here is never that."""
    if not isinstance(source, str) or not is_remote_name(source):
        return None
    return source if is_url(source) or not Path(source).parent.is_dir() else None


@contextlib.contextmanager
def open_source(source: Source) -> Iterator[Members]:
    """A model's members. A FormatError inside the block gets the source's name."""
    if name := remote_name(source):
        with open_remote(name) as members:
            yield members
    elif isinstance(source, bytes | bytearray | memoryview):
        with blame("the model's bytes"):
            yield zip_members(io.BytesIO(source))
    elif not isinstance(source, str | os.PathLike):
        raise TypeError(f"a model must be a path, a URL, a Hub id or bytes, not {source!r}")
    elif not os.fspath(source) or not (path := Path(source).expanduser()).exists():
        raise FileNotFoundError(errno.ENOENT, "no such file or folder", os.fspath(source))
    elif path.is_dir():
        with blame(str(path)):
            yield folder_members(path)
    else:
        with path.open("rb") as file, blame(str(path)):
            yield zip_members(file if file.seekable() else io.BytesIO(file.read()))


@contextlib.contextmanager
def open_remote(name: str) -> Iterator[Members]:
    """Like `open_source`, but it never takes the name for a local path."""
    import tempfile

    with blame(name):
        if is_url(name):
            with tempfile.TemporaryFile() as file:
                _download(name, file)
                yield zip_members(file)
        else:
            repository = _Repository(name)
            yield Members(repository, repository.read)


def _download(url: str, file: IO[bytes]) -> None:
    import http.client
    import urllib.error
    import urllib.parse
    import urllib.request

    try:
        quoted = urllib.parse.quote(url, safe="%/:?#[]@!$&'()*+,;=")
        with urllib.request.urlopen(quoted, timeout=TIMEOUT_SECONDS) as response:
            while chunk := response.read(1 << 20):
                file.write(chunk)
                if file.tell() + (response.length or 0) > MAX_DOWNLOAD_BYTES:
                    raise OSError(f"it is larger than the limit of {MAX_DOWNLOAD_BYTES} bytes")
            if response.length:
                raise OSError(f"the connection closed with {response.length} bytes to go")
    except (OSError, ValueError, http.client.HTTPException) as error:
        if isinstance(error, urllib.error.HTTPError):
            error.close()
        raise DownloadError(f"cannot download {url}: {error}") from error


class _Repository:
    """Files from the Hub, each downloaded into the Hub's own cache when it is first asked for.

    It never lists the repository, so what has been loaded once also loads offline.
    """

    def __init__(self, name: str) -> None:
        self._hub, self._name = require("huggingface_hub", "hub"), name
        self._paths: dict[str, str | None] = {}

    def __contains__(self, file: object) -> bool:
        if not isinstance(file, str):
            return False
        if file not in self._paths:
            self._paths[file] = self._download(file)
        return self._paths[file] is not None

    def read(self, file: str) -> bytes:
        return Path(str(self._paths[file])).read_bytes()

    def _download(self, file: str) -> str | None:
        try:
            return str(self._hub.hf_hub_download(self._name, file))
        except Exception as error:  # each release's HTTP client has its own exceptions
            if self._is_absent(file, error):
                return None
            raise DownloadError(
                f"{self._name}: no such file here, and {file} cannot be downloaded from a "
                f"Hugging Face repository of that name: {error}"
            ) from error

    def _is_absent(self, file: str, error: Exception) -> bool:
        if isinstance(error, self._hub.errors.LocalEntryNotFoundError):  # the Hub did not answer
            return self._hub.try_to_load_from_cache(self._name, file) is self._hub._CACHED_NO_EXIST
        return isinstance(error, self._hub.errors.EntryNotFoundError)
