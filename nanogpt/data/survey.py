"""What one pass over the data tells: all that is needed to choose a model and a tokeniser."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from .. import _core
from .cache import Arrays
from .pieces import Document, grouped, texts_of

SNIPPET_CHARACTERS = 1 << 14
MOST_SNIPPETS = 1 << 11


@dataclass
class Survey:
    """
    Attributes:
        size: Characters.
        alphabet: Each of them once.
        snippets: Evenly spaced parts of the text, in UTF-8.
    """

    size: int
    has_conversations: bool
    alphabet: str
    snippets: list[bytes | memoryview]

    @classmethod
    def of(cls, pieces: Iterable[Document]) -> Survey:
        size, has_conversations, sampler = 0, False, _Sampler()
        alphabet: dict[str, None] = {}
        for group in grouped(pieces):
            texts = texts_of(group)
            text = "".join(texts)
            size += len(text)
            has_conversations |= not all(map(isinstance, group, itertools.repeat(str)))
            alphabet.update(dict.fromkeys(_core.text_alphabet(text)))
            sampler.add("\n".join(texts))
        return cls(size, has_conversations, "".join(alphabet), list(sampler.snippets))

    def sample(self) -> Iterator[str]:
        """The snippets, then each character that they lack."""
        missing = dict.fromkeys(self.alphabet)
        for snippet in self.snippets:
            yield (text := _decode(snippet))
            for character in _core.text_alphabet(text):
                missing.pop(character, None)
        yield from missing

    def to_arrays(self) -> Arrays:
        texts = [_encode(self.alphabet), *self.snippets]
        return {
            "counts": np.array([self.size, self.has_conversations, *map(len, texts)], np.int64),
            "texts": np.frombuffer(b"".join(texts), np.uint8),
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Survey:
        size, has_conversations, *lengths = arrays["counts"].tolist()
        alphabet, *snippets = np.split(arrays["texts"], np.cumsum(lengths[:-1], dtype=np.int64))
        return cls(
            size, bool(has_conversations), _decode(alphabet.data), [s.data for s in snippets]
        )


class _Sampler:
    """Keeps every nth snippet of a text of unknown length, doubling n whenever it has too many."""

    def __init__(self) -> None:
        self.snippets: list[bytes] = []
        self._stride, self._seen = 1, 0

    def add(self, text: str) -> None:
        for start in range(0, len(text), SNIPPET_CHARACTERS):
            if self._seen % self._stride == 0:
                self.snippets.append(_encode(text[start : start + SNIPPET_CHARACTERS]))
            self._seen += 1
            if len(self.snippets) > MOST_SNIPPETS:
                self.snippets, self._stride = self.snippets[::2], 2 * self._stride


def _encode(text: str) -> bytes:
    return text.encode("utf-8", "surrogatepass")


def _decode(data: bytes | memoryview) -> str:
    return str(data, "utf-8", "surrogatepass")
