"""Texts and conversations, from files or from Python."""

from __future__ import annotations

import os
import reprlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ..errors import FormatError
from ..tensor import Tensor
from ..tokenizers import Message

Document = str | Sequence[Message]
Data: TypeAlias = (
    "str | os.PathLike[str] | Iterable[Document | os.PathLike[str]] | NDArray[Any] | Tensor"
)


def read_text(path: str | os.PathLike[str]) -> str:
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise FormatError(f"{path} is not UTF-8 text (line {line}); save it as UTF-8") from None
    if "\0" in text:
        raise FormatError(f"{path} has NUL bytes, so it is not UTF-8 text; save it as UTF-8")
    if not text.strip():
        raise FormatError(f"{path} is empty")
    return text


def _is_file(item: object) -> bool:
    return isinstance(item, str) and os.path.isfile(item)  # noqa: PTH113, as any text may come here


class Documents:
    """Data that can be read more than once.

    A lone string is a path. Strings in a list are paths if one of them names a file.

    Attributes:
        name: For messages: the files, or "the data".
        ids: The token ids, if that is what the data is.
    """

    def __init__(self, data: Data, *, column: str | None = None) -> None:
        self.ids: NDArray[Any] | None = None
        self._documents: list[Document] = []
        self.name = "the data"
        if isinstance(data, str | os.PathLike):
            data = [Path(data)]
        items: Any = data if isinstance(data, np.ndarray | Tensor) else list(data)
        if not isinstance(items, list) or (items and isinstance(items[0], int | np.integer)):
            self.ids = np.asarray(items)
            return
        paths = (str, os.PathLike) if any(map(_is_file, items)) else os.PathLike
        self.name = ", ".join(str(item) for item in items if isinstance(item, paths)) or self.name
        self._documents = [read_text(item) if isinstance(item, paths) else item for item in items]
        for document in self._documents:
            if not isinstance(document, str | list | tuple):
                raise TypeError(
                    "data must hold paths, texts or lists of messages, "
                    f"not {reprlib.repr(document)}"
                )

    def __iter__(self) -> Iterator[Document]:
        return iter(self._documents)

    @property
    def has_conversations(self) -> bool:
        return not all(isinstance(document, str) for document in self)

    def size(self) -> int:
        """Characters, or token ids."""
        return sum(map(len, self.texts())) if self.ids is None else self.ids.size

    def texts(self) -> Iterator[str]:
        """All the text, in pieces, for training a tokeniser."""
        for document in self:
            yield from [document] if isinstance(document, str) else (m["content"] for m in document)
