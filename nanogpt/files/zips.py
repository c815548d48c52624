"""Reading an untrusted zip within limits, and writing one."""

import io
import os
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import PureWindowsPath
from typing import IO, Any, cast

from ..errors import FormatError
from .atomic import atomic_write
from .members import Members

MAX_MEMBERS = 10_000
MAX_DIRECTORY_BYTES = 2 << 20
MAX_EXPANSION = 4  # weights hardly compress, so a zip that grows more than this is a bomb
FREE_EXPANSION_BYTES = 128 << 20
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, OverflowError, ValueError)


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
