"""Texts and conversations, from files or from Python."""

import itertools
import os
import reprlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import Error, warn
from ..tensor import Tensor
from . import cache
from .given import Given
from .pieces import Columns, Document, grouped, texts_of, whole
from .records import BadRecord, Records, is_blank
from .sources import FORMATS, SUFFIXES, File, find_files, read_all, summary
from .survey import Survey

type Item = Document | Mapping[str, Any] | os.PathLike[str]
type Data = str | os.PathLike[str] | Iterable[Item] | NDArray[Any] | Tensor

_ITEMS_TO_JUDGE_BY = 100
_MANY_TEXTS = 1000  # in a group: a tokeniser learns faster from them joined


class Documents:
    """Data that can be read more than once. Iterating gives each text or conversation whole.

    Args:
        data: A path of a file or a folder, an array of token ids, or an iterable of paths, texts,
            conversations or records. Its strings are paths if one of the first names a file.
        column: The column or field that holds the text, where that is not plain. Of several,
            each file or record is read by the first that it has.

    Attributes:
        name: For messages: the files, or "the data".
        ids: The token ids, if that is what the data is.

    Raises:
        FormatError: A file cannot be read as training data.
    """

    def __init__(self, data: Data, *, column: str | Sequence[str] | None = None) -> None:
        columns = [] if column is None else [column] if isinstance(column, str) else column
        if not isinstance(columns, Sequence) or not all(isinstance(c, str) for c in columns):
            raise TypeError(f"column must be a name or a list of names, not {column!r}")
        self.ids: NDArray[Any] | None = None
        self.name, self._columns = "the data", tuple(columns)
        self._sources: list[File | Given] = []
        if isinstance(data, Tensor) or (
            isinstance(data, np.ndarray) and data.dtype.kind not in "OUT"
        ):
            self.ids = np.asarray(data)
        else:
            self._gather(_items(data))
        self._held = self._read_if_small()
        self._key = ""
        self._survey = Survey.of(self._held or [])
        self._surveyed()

    def __iter__(self) -> Iterator[Document]:
        return whole(self._pieces())

    @property
    def has_conversations(self) -> bool:
        return self._surveyed().has_conversations

    def size(self) -> int:
        """Characters, or token ids."""
        return self._surveyed().size if self.ids is None else self.ids.size

    def texts(self) -> Iterator[str]:
        """Text for training a tokeniser: all of it or, of large data, an evenly spread sample
        that has every character."""
        if self._held is None:
            yield from self._surveyed().sample()
            return
        for texts in map(texts_of, grouped(self._held)):
            yield from ["\n".join(texts)] if len(texts) > _MANY_TEXTS else texts

    def _gather(self, items: Iterator[Any]) -> None:
        first = list(itertools.islice(items, _ITEMS_TO_JUDGE_BY))
        items = itertools.chain(first, items)
        if first and isinstance(first[0], int | np.integer):
            self.ids = np.asarray(list(items))
            return
        strings_are_paths = _are_paths([item for item in first if isinstance(item, str)])

        def is_path(item: object) -> bool:
            return strings_are_paths if isinstance(item, str) else isinstance(item, os.PathLike)

        names: list[str] = []
        skipped: list[str] = []
        for are_paths, run in itertools.groupby(items, is_path):
            if not are_paths:
                self._sources.append(Given(_documents(run, self._columns)))
                continue
            for path in map(Path, run):
                names.append(str(path))
                self._sources += find_files(path, self._columns, skipped)
        self.name = summary(names) or self.name
        if skipped:
            warn(UserWarning(f"left out, as empty or not {FORMATS}: {summary(skipped)}"))

    def _read_if_small(self) -> list[Document] | None:
        if sum(source.size for source in self._sources) > cache.LARGE:
            return None
        held, size = [], 0
        for group in grouped(read_all(self._sources)):
            held += group
            size += sum(map(len, texts_of(group)))
            if size > cache.LARGE:  # it was compressed
                return None
        return list(whole(held))

    def _pieces(self) -> Iterator[Document]:
        return read_all(self._sources) if self._held is None else iter(self._held)

    def _present_key(self) -> str:
        return cache.key_of(self._columns, [source.identity() for source in self._sources])

    def _check_unchanged(self, key: str) -> None:
        if self._present_key() != key:
            raise Error(f"{self.name} changed while it was being read; try again")

    def _surveyed(self) -> Survey:
        """Large data is read from its files each time, so its survey follows their changes."""
        if self._held is None and (key := self._present_key()) != self._key:

            def make() -> Iterator[cache.Arrays]:
                yield Survey.of(self._pieces()).to_arrays()
                self._check_unchanged(key)

            self._survey, self._key = Survey.from_arrays(cache.cached(key, make)), key
        return self._survey


def as_documents(data: Data) -> Documents:
    return data if isinstance(data, Documents) else Documents(data)


def _items(data: Any) -> Iterator[Any]:
    if isinstance(data, str | os.PathLike):
        if data == "":
            raise ValueError("the path of the data is empty")
        if isinstance(data, str) and "\n" in data:
            raise ValueError(f"a lone string is a path; put {reprlib.repr(data)} in a list")
        return iter([Path(data)])
    if hasattr(data, "columns"):  # iterating over a data frame would give its column names
        raise TypeError(f"data must be one column of a {type(data).__name__}, not all of it")
    if isinstance(data, bytes | bytearray | Mapping) or not isinstance(data, Iterable):
        raise TypeError(f"data must be paths, documents or token ids, not {reprlib.repr(data)}")
    if isinstance(data, set | frozenset):  # whose order differs from one process to the next
        return iter(sorted(data, key=str))
    return iter(data)


def _are_paths(strings: list[str]) -> bool:
    """Names of missing files count too, so that they give an error and are not learnt."""

    def is_like_a_path(text: str) -> bool:
        return os.path.isdir(text) or ("\n" not in text and text.lower().endswith(SUFFIXES))  # noqa: PTH112

    return any(map(os.path.isfile, strings)) or (
        bool(strings) and all(map(is_like_a_path, strings))
    )


def _documents(items: Iterable[object], columns: Columns) -> Iterator[Document]:
    """Strings stay exactly as they were given."""
    read = Records(columns).read
    for number, item in enumerate(items):
        if not isinstance(item, str | list | tuple | Mapping):
            raise TypeError(
                f"data must hold paths, texts or lists of messages, not {reprlib.repr(item)}"
            )
        try:
            document = item if isinstance(item, str) else read(item)
        except BadRecord as error:
            raise ValueError(f"item {number} of the data: {error}") from None
        if not is_blank(document):
            yield document
