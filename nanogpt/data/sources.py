"""Finding the files that paths stand for, and giving each to its reader."""

import contextlib
import hashlib
import io
import itertools
import os
import stat
import time
import zipfile
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path, PurePath, PurePosixPath
from typing import IO

from ..errors import Error, FormatError, warn
from .json_files import read_json, read_json_lines
from .office import read_docx, read_pdf
from .pieces import Columns, Document
from .tables import read_csv, read_parquet
from .text import BadLine, read_text

READERS: dict[str, Callable[[IO[bytes], Columns], Iterator[Document]]] = {
    **dict.fromkeys([".txt", ".text", ".md", ".markdown", ".rst"], read_text),
    **dict.fromkeys([".csv", ".tsv"], read_csv),
    **dict.fromkeys([".jsonl", ".ndjson"], read_json_lines),
    ".json": read_json,
    ".parquet": read_parquet,
    ".pdf": read_pdf,
    ".docx": read_docx,
}
SUFFIXES = (*READERS, ".zip")
FORMATS = "txt, md, csv, tsv, json, jsonl, parquet, pdf, docx or zip"
_NOT_TEXT = ".doc .odt .rtf .epub .xls .xlsx .ods .pptx .gz .bz2 .xz .zst .tar .7z .rar .npy"
_LITTER = {"__macosx", "__pycache__", "$recycle.bin", "desktop.ini", "thumbs.db", "icon\r"}
_MOST_FAULTS, _SECONDS_FOR_FAULTS = 20, 10
_FINE_TICK, _COARSE_TICK = 0.02, 2.0  # seconds within which a file's times may not tell two writes


class File:
    """A file, or a zip of them, that can be read again and again.

    Args:
        skipped: Gets the names of a zip's members that are passed over.
        named: Whether the user asked for this very file, which then must not be blank.

    Attributes:
        size: Bytes, once unpacked.
    """

    def __init__(self, path: Path, columns: Columns, skipped: list[str], named: bool) -> None:
        self._named = named
        self._name, self._path, self._columns = str(path), path.absolute(), columns
        status = path.stat()
        # A pipe can be read only once.
        self._content = None if stat.S_ISREG(status.st_mode) else path.read_bytes()
        self.size = status.st_size if self._content is None else len(self._content)
        if _suffix(path) == ".zip":
            with self._archive() as archive:
                self.size = sum(member.file_size for member in _members(archive, path, skipped))

    def identity(self) -> object:
        """Changes whenever the content does."""
        if self._content is not None:
            return _suffix(self._path), hashlib.sha256(self._content).hexdigest()
        status = self._path.stat()
        tick = _FINE_TICK if status.st_mtime_ns % 10**9 else _COARSE_TICK
        if 0 <= (age := time.time() - max(status.st_mtime, status.st_ctime)) < tick:
            time.sleep(tick - age)
        return (
            str(self._path),
            status.st_ino,
            status.st_size,
            status.st_mtime_ns,
            status.st_ctime_ns,
        )

    def __iter__(self) -> Iterator[Document]:
        if _suffix(self._path) != ".zip":
            with self._open() as file:
                yield from _read(file, self._name, self._columns, self._named)
            return
        with self._archive() as archive:
            for member in _members(archive, Path(self._name), []):
                with archive.open(member) as file:
                    name = f"{self._name}/{member.filename}"
                    yield from _read(file, name, self._columns, named=False)

    def _open(self) -> IO[bytes]:
        if self._content is None:
            return self._path.open("rb")
        file = io.BytesIO(self._content)
        file.name = self._name
        return file

    @contextlib.contextmanager
    def _archive(self) -> Iterator[zipfile.ZipFile]:
        try:
            with self._open() as file, zipfile.ZipFile(file) as archive:
                yield archive
        except (zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError) as error:
            raise FormatError(f"{self._name}: it cannot be read as a zip: {error}") from error


def _read(file: IO[bytes], name: str, columns: Columns, named: bool) -> Iterator[Document]:
    try:
        if not file.read(1):
            raise FormatError("it is empty")
        file.seek(0)
        pieces = READERS.get(_suffix(PurePath(name)), read_text)(file, columns)
        if (first := next(pieces, None)) is not None:
            yield first
            yield from pieces
        elif named:
            raise FormatError("it is empty of text")
        else:
            warn(UserWarning(f"left out, as empty of text: {name}"))
    except FormatError as error:
        joint = ", " if isinstance(error, BadLine) else ": "
        raise FormatError(f"{name}{joint}{error}") from error.__cause__


def read_all(sources: Iterable[Iterable[Document]]) -> Iterator[Document]:
    """An error names the later files that are bad too, so that one round of repairs will do."""
    rest = iter(sources)
    try:
        for source in rest:
            yield from source
    except FormatError as error:
        if others := list(itertools.islice(_faults(rest), _MOST_FAULTS)):
            raise FormatError("\n".join([str(error), *others])) from error.__cause__
        raise


def _faults(sources: Iterable[Iterable[Document]]) -> Iterator[str]:
    """What a short look at the start of each can find."""
    deadline = time.monotonic() + _SECONDS_FOR_FAULTS
    for source in itertools.takewhile(lambda _: time.monotonic() < deadline, sources):
        try:
            next(iter(source), None)
        except (Error, OSError) as error:
            yield str(error)


def find_files(path: Path, columns: Columns, skipped: list[str]) -> list[File]:
    """Adds the names of those that are passed over to `skipped`.

    A file that is named is read as text if its extension says nothing else.
    """
    if not path.is_dir():
        if _suffix(path) in _NOT_TEXT.split() and path.exists():
            raise FormatError(f"{path}: {_suffix(path)} files are not read; save it as {FORMATS}")
        return [File(path, columns, skipped, named=True)]
    passed: list[str] = []
    files = [File(found, columns, passed, named=False) for found in _walk(path, passed, set())]
    if not files:
        raise _nothing_in(path, passed)
    skipped += passed
    return files


def summary(names: list[str]) -> str:
    """Some names, short enough for a message."""
    more = f" and {len(names) - 3:,} more" if len(names) > 3 else ""
    return ", ".join(names[:3]) + more


def _nothing_in(path: Path, passed: list[str]) -> FormatError:
    only = f", only {summary(passed)}" if passed else ""
    return FormatError(f"{path}: it holds no {FORMATS} file with anything in it{only}")


def _walk(folder: Path, skipped: list[str], visited: set[Path]) -> Iterator[Path]:
    if (real := folder.resolve()) in visited:  # by way of a link
        return
    names = sorted(os.listdir(folder))  # noqa: PTH208
    if visited and _is_model(names):
        return
    visited.add(real)
    for path in (folder / name for name in names if not _is_litter(name)):
        if path.is_dir():
            yield from _walk(path, skipped, visited)
        elif _suffix(path) not in SUFFIXES or not path.is_file() or not path.stat().st_size:
            skipped.append(str(path))
        elif not _is_model_zip(path):
            yield path


def _members(archive: zipfile.ZipFile, path: Path, skipped: list[str]) -> list[zipfile.ZipInfo]:
    if _is_model(archive.namelist()):
        raise FormatError(f"{path}: it is a model, not training data")
    members, passed = [], []
    for member in sorted(archive.infolist(), key=lambda member: member.filename.split("/")):
        name = PurePosixPath(member.filename)
        if member.is_dir() or any(map(_is_litter, name.parts)):
            continue
        if member.flag_bits & 1:
            raise FormatError(f"{path}: it needs a password; unpack it first")
        if _suffix(name) in READERS and member.file_size:
            members.append(member)
        else:
            passed.append(f"{path}/{name}")
    if not members:
        raise _nothing_in(path, passed)
    skipped += passed
    return members


def _suffix(path: PurePath) -> str:
    return path.suffix.lower()


def _is_litter(name: str) -> bool:
    hidden = name.startswith((".", "~$")) and name != ".."
    return hidden or name.endswith("~") or name.lower() in _LITTER


def _is_model(names: Collection[str]) -> bool:
    weights = "model.safetensors" in names and "config.json" in names
    return weights or ("manifest.json" in names and "tokeniser.json" in names)


def _is_model_zip(path: Path) -> bool:
    if _suffix(path) != ".zip":
        return False
    with contextlib.suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
        return _is_model(archive.namelist())
    return False
