"""From what users have to a row of tokens, and from that to batches."""

from __future__ import annotations

import os
import reprlib
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from ..errors import FormatError, UnknownCharacterWarning
from ..ids import IGNORED, checked_ids
from ..tensor import Tensor
from ..tokenizers import Message, Tokenizer

Document = str | Sequence[Message]
Data = str | os.PathLike[str] | Iterable[Document | os.PathLike[str]] | NDArray[Any] | Tensor
Batch = tuple[NDArray[np.int32], NDArray[np.int32]]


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


def read_documents(data: Data) -> list[Document] | NDArray[Any]:
    """Texts and conversations, or token ids.

    A lone string is a path. Strings in a list are paths if one of them names a file.
    """
    if isinstance(data, str | os.PathLike):
        return [read_text(data)]
    if isinstance(data, np.ndarray | Tensor):
        return np.asarray(data)
    items: list[Any] = list(data)
    if items and isinstance(items[0], int | np.integer):
        return np.asarray(items)
    paths = (str, os.PathLike) if any(map(_is_file, items)) else os.PathLike
    documents = [read_text(item) if isinstance(item, paths) else item for item in items]
    for document in documents:
        if not isinstance(document, str | list | tuple):
            raise TypeError(
                f"data must hold paths, texts or lists of messages, not {reprlib.repr(document)}"
            )
    return documents


def texts_of(documents: Iterable[Document]) -> Iterable[str]:
    for document in documents:
        yield from [document] if isinstance(document, str) else (m["content"] for m in document)


@dataclass
class Corpus:
    """Tokens, each with the target that follows it."""

    ids: NDArray[np.int32]
    targets: NDArray[np.int32]
    has_conversations: bool = False

    @classmethod
    def of(
        cls, documents: list[Document] | NDArray[Any], tokenizer: Tokenizer | None, vocab_size: int
    ) -> Corpus:
        if isinstance(documents, np.ndarray):
            tokens = checked_ids(documents, vocab_size)
            if tokens.ndim != 1:
                raise ValueError(f"token data must be one row, not shape {tokens.shape}")
            return cls(tokens[:-1], tokens[1:])
        if tokenizer is None:
            raise ValueError("this model has no tokenizer, so it trains on token ids and not text")
        encoded = [_encode(document, tokenizer) for document in documents or [""]]
        tokens, targets = (np.concatenate(column) for column in zip(*encoded, strict=True))
        return cls(tokens[:-1], targets[1:], not all(isinstance(d, str) for d in documents))

    def __len__(self) -> int:
        return len(self.ids)

    def split(self, share: float) -> tuple[Corpus, Corpus]:
        """All but the last share, and that share."""
        cut = len(self) - int(len(self) * share)
        first, last = slice(None, cut), slice(cut, None)
        return (
            Corpus(self.ids[first], self.targets[first], self.has_conversations),
            Corpus(self.ids[last], self.targets[last], self.has_conversations),
        )

    def sample(self, length: int, count: int) -> Batch:
        """At most `count` windows that do not overlap, spread evenly."""
        if len(self) <= length * count:
            return self.ids, self.targets
        at = np.linspace(0, len(self) - length, count, dtype=int)[:, None] + np.arange(length)
        return self.ids[at], self.targets[at]


def _encode(document: Document, tokenizer: Tokenizer) -> Batch:
    """A document's tokens, and the same with IGNORED where they are not to be learnt."""
    if not isinstance(document, str):
        ids, mask = tokenizer.encode_conversation(document)
        return np.array(ids, np.int32), np.where(mask, ids, IGNORED).astype(np.int32)
    start, end = (
        np.array([] if token is None else [token], np.int32)
        for token in (tokenizer.bos_id, tokenizer.eos_id)
    )
    tokens = np.concatenate([start, tokenizer.encode_array(document), end])
    return tokens, tokens


class Batches:
    """Windows at random places.

    Every prompt begins with the start token, which a few long documents hardly show. So where a
    window of plain text begins with a line break, the start token takes that break's place.
    """

    def __init__(
        self,
        corpus: Corpus,
        tokenizer: Tokenizer | None,
        length: int,
        size: int,
        rng: np.random.Generator,
    ) -> None:
        if len(corpus) < length:
            raise ValueError(
                f"the training data has {len(corpus) + 1} tokens, and a context of {length} needs "
                f"at least {length + 1}"
            )
        if corpus.targets.max() == IGNORED:
            raise ValueError(
                "the training data has nothing to learn: no text and no assistant reply"
            )
        self._ids = sliding_window_view(corpus.ids, length)
        self._targets = sliding_window_view(corpus.targets, length)
        self._size, self._rng = size, rng
        self._start = self._break = IGNORED
        if tokenizer and tokenizer.bos_id is not None and not corpus.has_conversations:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", UnknownCharacterWarning)
                self._start, self._break = tokenizer.bos_id, tokenizer.encode("\n")[-1]

    def draw(self) -> Batch:
        while True:
            starts = self._rng.integers(len(self._ids), size=self._size)
            targets = self._targets[starts]
            if targets.max() != IGNORED:
                ids = self._ids[starts]
                ids[ids[:, 0] == self._break, 0] = self._start
                return ids, targets
