"""Where models come from: bytes, files, folders, URLs and Hugging Face repositories."""

import contextlib
import errno
import io
import os
import re
from collections.abc import Iterator
from functools import partialmethod
from pathlib import Path
from typing import IO
lazy import http.client
lazy import tempfile
lazy import urllib.error
lazy import urllib.parse
lazy import urllib.request

from ..errors import DownloadError
from ..extras import require
from .members import MODEL_MEMBERS, SHARD_INDEX, Members, blame, folder_members, read_from
from .zips import zip_members

Source = str | os.PathLike[str] | bytes | bytearray | memoryview

MAX_DOWNLOAD_BYTES = 16 << 30
TIMEOUT_SECONDS = 30
_SMALL_FILES = sorted({*MODEL_MEMBERS, SHARD_INDEX} - {"model.safetensors"})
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
    elif not os.fspath(source) or not (path := Path(source)).exists():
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
    with blame(name):
        if is_url(name):
            with tempfile.TemporaryFile() as file:
                _download(name, file)
                yield zip_members(file)
        else:
            repository = _Repository(name)
            yield Members(repository, repository.read)


def _download(url: str, file: IO[bytes]) -> None:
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
    """One revision of a repository, in the Hub's own cache, where it can also be read offline.

    Weights are downloaded only when asked for, which is after the configuration is accepted.
    """

    def __init__(self, name: str) -> None:
        self._name = name
        self._hub = require("huggingface_hub", "hub")
        bar = require("huggingface_hub.utils", "hub").tqdm
        no_bar = type("NoBar", (bar,), {"__init__": partialmethod(bar.__init__, disable=True)})
        self._folder = self._download(_SMALL_FILES, tqdm_class=no_bar)

    def __contains__(self, file: object) -> bool:
        path = self._folder / str(file)
        if path.suffix == ".safetensors" and not path.exists():
            self._download([path.name], revision=self._folder.name)
        return path.exists()

    def read(self, file: str, most: int) -> bytes:
        return read_from(self._folder, file, most)

    def _download(self, files: list[str], **options: object) -> Path:
        try:
            return Path(self._hub.snapshot_download(self._name, allow_patterns=files, **options))
        except Exception as error:  # each release's HTTP client has its own exceptions
            raise DownloadError(
                f"{self._name}: no such file here, and no Hugging Face repository of that name "
                f"can be downloaded: {error}"
            ) from error
