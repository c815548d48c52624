"""The named parts of a model, in a zip or a folder, read with limits as they are untrusted."""

import contextlib
import io
import json
import os
import zipfile
import zlib
from collections.abc import Callable, Container, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PureWindowsPath
from typing import IO, Any, cast

import numpy as np

from ..errors import FormatError
from .atomic import atomic_write

MODEL_MEMBERS = frozenset(
    {
        "config.json",
        "meta.json",
        "manifest.json",
        "model.safetensors",
        "tokeniser.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "special_tokens_map.json",
        "generation_config.json",
        "chat_template.jinja",
    }
)
SHARD_INDEX = "model.safetensors.index.json"

MAX_JSON_BYTES = 32 << 20
MAX_JSON_VALUES = 1_500_000
MAX_JSON_DEPTH = 64
MAX_MEMBERS = 10_000
MAX_DIRECTORY_BYTES = 2 << 20
MAX_EXPANSION = 4  # weights hardly compress, so a zip that grows more than this is a bomb
FREE_EXPANSION_BYTES = 128 << 20
_TOO_DEEP = f"is nested too deeply, over {MAX_JSON_DEPTH} levels"
_NOT_MARKS = bytes(set(range(256)) - set(b'"[]{}'))
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, OverflowError, ValueError)


@dataclass
class Members:
    """Files by name.

    Attributes:
        fetch: Reads so many bytes of a member at most, or all of it for -1.
        listing: Every name in a zip. A folder gives none, as it may hold files of other owners.
    """

    names: Container[str]
    fetch: Callable[[str, int], bytes]
    listing: tuple[str, ...] = ()

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def read(self, name: str, most: int = -1) -> bytes:
        if name not in self.names:
            raise FormatError(f"{name!r} is missing")
        return self.fetch(name, most)

    def text(self, name: str) -> str:
        data = _check_size(name, self.read(name, MAX_JSON_BYTES + 1))
        with blame(name):
            return io.TextIOWrapper(io.BytesIO(data), "utf-8-sig").read()

    def json(self, name: str, *, optional: bool = False) -> dict[str, Any]:
        """A member that holds a JSON object. An optional one that is missing is empty."""
        if optional and name not in self.names:
            return {}
        return decode_json(name, self.read(name, MAX_JSON_BYTES + 1))


def decode_json(name: str, data: bytes) -> dict[str, Any]:
    _check_size(name, data)
    try:
        text = data.decode(json.detect_encoding(data), "surrogatepass")
        if _is_too_deep(text.encode(errors="replace")):
            raise FormatError(f"{name} {_TOO_DEEP}")
        value = json.loads(text)
    except ValueError as error:
        raise FormatError(f"{name} is not JSON: {error}") from error
    if not isinstance(value, dict):
        raise FormatError(f"{name} must hold an object, not a {type(value).__name__}")
    return value


def _check_size(name: str, data: bytes) -> bytes:
    """Parsing takes time and memory by the value, and each but the first follows one of , [ {."""
    if len(data) > MAX_JSON_BYTES:
        raise ValueError(f"{name} has too many bytes, over the limit of {MAX_JSON_BYTES}")
    if (values := sum(map(data.count, b",[{"))) > MAX_JSON_VALUES:
        raise ValueError(f"{name} has about {values} values, over the limit of {MAX_JSON_VALUES}")
    return data


def _is_too_deep(data: bytes) -> bool:
    """For UTF-8. The parser's own limit depends on the stack, and is reached only slowly."""
    unescaped = data.replace(b"\\\\", b"").replace(b'\\"', b"")
    marks = np.frombuffer(unescaped.translate(bytes.maketrans(b"{}", b"[]"), _NOT_MARKS), "S1")
    brackets = marks[~np.logical_xor.accumulate(marks == b'"') & (marks != b'"')]
    steps = 2 * (brackets[: 2 * MAX_JSON_VALUES] == b"[") - 1
    return bool(np.cumsum(steps).max(initial=0) > MAX_JSON_DEPTH)


@contextlib.contextmanager
def blame(label: str) -> Iterator[None]:
    """Makes a value that a file got wrong a FormatError, and puts the file's name before it."""
    try:
        yield
    except (FormatError, ValueError, TypeError, OverflowError) as error:
        raise FormatError(f"{label}: {error}") from error


def folder_members(folder: Path) -> Members:
    names = {path.name for path in folder.iterdir() if path.is_file()}
    return Members(names, partial(read_from, folder))


def read_from(folder: Path, name: str, most: int) -> bytes:
    with (folder / name).open("rb") as file:
        return file.read(min(most, os.fstat(file.fileno()).st_size))


class _DirectoryGuard:
    """A file for zipfile, which reads a directory in one go and parses it all before it can be
    counted."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self.done = file, False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)

    def read(self, count: int = -1) -> bytes:
        if count > MAX_DIRECTORY_BYTES and not self.done:
            raise FormatError(
                f"the zip lists its members in {count} bytes, "
                f"over the limit of {MAX_DIRECTORY_BYTES}"
            )
        return self._file.read(count)


def zip_members(file: IO[bytes]) -> Members:
    """The members of a zip, which are read from `file` on demand."""
    size = file.seek(0, io.SEEK_END)
    try:
        archive = zipfile.ZipFile(cast(IO[bytes], guard := _DirectoryGuard(file)))
        guard.done = True
    except _DAMAGE as error:
        raise FormatError(f"this is not a zip, or not the whole of one ({error})") from error
    _check_archive(archive.infolist(), size)
    entries = _model_entries(archive.infolist())

    def fetch(name: str, most: int) -> bytes:
        stated = entries[name].file_size
        try:
            with archive.open(entries[name]) as member:
                # Without a count, zipfile inflates everything before it looks at the stated size.
                return member.read(stated if most < 0 else min(stated, most))
        except _DAMAGE as error:
            raise FormatError(f"{name!r} is damaged: {error}") from error

    return Members(entries, fetch, tuple(entries))


def _check_archive(entries: list[zipfile.ZipInfo], size: int) -> None:
    if len(entries) > MAX_MEMBERS:
        raise FormatError(f"the zip has {len(entries)} members, over the limit of {MAX_MEMBERS}")
    total, limit = sum(e.file_size for e in entries), FREE_EXPANSION_BYTES + MAX_EXPANSION * size
    if total > limit:
        raise FormatError(f"the zip's {size} bytes expand to {total}, over the limit of {limit}")
    end = 0
    for entry in sorted(entries, key=lambda entry: entry.header_offset):
        name = entry.filename
        check_member_name(name)
        if entry.flag_bits & 1:
            raise FormatError(f"{name!r} is encrypted")
        if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise FormatError(f"{name!r} is compressed with something other than deflate")
        if not end <= entry.header_offset <= size - entry.compress_size:
            raise FormatError(f"{name!r} overlaps another member or the end of the zip")
        end = entry.header_offset + entry.compress_size + 1


def _model_entries(entries: list[zipfile.ZipInfo]) -> dict[str, zipfile.ZipInfo]:
    """A zip made by a file manager has the model in a folder, among that program's own files."""
    files = {
        entry.filename: entry
        for entry in entries
        if not entry.filename.endswith(("/", ".DS_Store"))
        and not entry.filename.startswith("__MACOSX/")
    }
    folder = min(files, key=lambda name: name.count("/"), default="").rpartition("/")[0] + "/"
    if not all(name.startswith(folder) for name in files):
        return files
    return {name.removeprefix(folder): entry for name, entry in files.items()}


def check_member_name(name: str) -> None:
    path = PureWindowsPath(name)  # which knows both kinds of slash
    if not name or "\0" in name or path.anchor or ".." in path.parts:
        raise ValueError(f"the member name {name!r} does not stay inside the zip")


def write_zip(path: str | os.PathLike[str], members: Mapping[str, bytes]) -> None:
    """Writes an uncompressed zip atomically. The same members give the same bytes."""
    for name in members:
        check_member_name(name)
    with atomic_write(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, data in members.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o644 << 16
            archive.writestr(entry, data)


def encode_json(name: str, value: object) -> bytes:
    """JSON that a browser and `Members.json` can parse: NaN and the infinities become null."""
    finite = json.loads(json.dumps(value, default=_plain), parse_constant=lambda _: None)
    data = _check_size(name, json.dumps(finite).encode())
    if _is_too_deep(data):
        raise ValueError(f"{name} {_TOO_DEEP}")
    return data


def _plain(value: Any) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"{value!r} cannot be saved as JSON")
