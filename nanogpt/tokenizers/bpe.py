"""Byte-pair encoding over code points."""

import functools
import os
import re
import reprlib
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from typing import Any
lazy from concurrent.futures import ThreadPoolExecutor

import numpy as np
from numpy.typing import NDArray

from .. import _core
from ..errors import UnknownCharacterWarning, warn
from .genai import SPECIALS, GenaiTokenizer, each_text, spare_tokens

SEPARATING_SPACES = "\t\n\v\f\r\xa0\u1680\u2028\u2029\u202f\u205f\u3000\ufeff" + "".join(
    map(chr, range(0x2000, 0x200B))
)
_EMOJI_BLOCKS = range(0x1F000, 0x1FB00)
_THREAD_CHARACTERS = 1 << 20  # a thread works each word out once, so it needs this many to gain


class BPETokenizer(GenaiTokenizer):
    """Splits text into words, then merges each word's characters into longer tokens.

    Attributes:
        merges: Pairs of tokens. Each is applied once, in this order.
    """

    def __init__(self, vocab: Iterable[str], merges: Iterable[Sequence[str]]) -> None:
        super().__init__(vocab)
        self.merges = tuple(map(_checked_merge, merges))
        self.unknown_id = self._specials.get("", min(1, self.vocab_size - 1))

        # The symbols are the ids, then any strings that only the merges have, then "unknown".
        symbols = {token: i for i, token in enumerate(self.vocab)}
        triples = [part for left, right in self.merges for part in (left, right, left + right)]
        self._known = frozenset(token for token in symbols if len(token) == 1)
        self._first_stray = self.vocab_size
        self._strays = list(dict.fromkeys(part for part in triples if part not in symbols))
        symbols.update((stray, i) for i, stray in enumerate(self._strays, self._first_stray))
        alphabet = [token for token in symbols if len(token) == 1]
        self._tables = (
            "".join(alphabet),
            np.array([symbols[c] for c in alphabet], np.int32),
            self._first_stray + len(self._strays),
            np.array([symbols[part] for part in triples], np.int32),
        )

    @functools.cached_property
    def _encoder(self) -> object:
        return _core.bpe_new(*self._tables)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_encoder"}

    @classmethod
    def train(cls, texts: str | Iterable[str], vocab_size: int = 2000) -> BPETokenizer:
        """Learns merges from some texts, always of the pair that occurs most often.

        Args:
            texts: One text, or any number. Only their distinct words are kept in memory.
            vocab_size: Tokens in all. There are fewer if every word becomes one token first.
        """
        words = _core.words_new()
        alphabet: dict[str, None] = {}
        for text in each_text(texts):
            characters = _core.text_alphabet(text)
            alphabet.update(dict.fromkeys(characters))
            _core.words_count(words, text, _separators(characters))
        tokens = list(alphabet)
        pairs = _core.bpe_train(words, "".join(tokens), spare_tokens(vocab_size, len(tokens)))
        merges = []
        for left, right in pairs.reshape(-1, 2).tolist():
            merges.append((tokens[left], tokens[right]))
            tokens.append(tokens[left] + tokens[right])
        return cls([*SPECIALS, *tokens], merges)

    def encode_array(self, text: str) -> NDArray[np.int32]:
        alphabet = _core.text_alphabet(text)
        ids = self._symbols(text, _separators(alphabet))
        if ids.max(initial=0) >= self._first_stray:
            lost = ids >= self._first_stray
            strays = set((ids[lost] - self._first_stray).tolist()) - {len(self._strays)}
            unknown = [c for c in alphabet if c not in self._known]
            warn(UnknownCharacterWarning([*unknown, *"".join(self._strays[i] for i in strays)]))
            ids[lost] = self.unknown_id
        return ids

    def _symbols(self, text: str, separators: str) -> NDArray[np.int32]:
        encoder = self._encoder
        if len(text) < 2 * _THREAD_CHARACTERS:
            return _core.bpe_encode(encoder, text, separators)
        threads = int(os.environ.get("NANOGPT_THREADS") or _core.processor_count())
        with ThreadPoolExecutor(threads) as pool:
            # Pieces stay short enough for Ctrl-C, which must wait for those that have begun.
            length = min(max(len(text) // threads, _THREAD_CHARACTERS), 4 * _THREAD_CHARACTERS)
            parts = pool.map(
                lambda cut: _core.bpe_encode(encoder, text[cut], separators), _cuts(text, length)
            )
            return np.concatenate(list(parts))


def _cuts(text: str, length: int) -> Iterator[slice]:
    """Pieces of about `length` characters. A run of line breaks always starts a word."""
    start = 0
    while start < len(text):
        match = re.compile("[^\n]\n").search(text, start + length)
        end = match.start() + 1 if match else len(text)
        yield slice(start, end)
        start = end


def _checked_merge(merge: Sequence[str]) -> tuple[str, str]:
    match merge:
        case [str(left), str(right)]:
            return left, right
    raise TypeError(f"a merge must be a pair of str, not {reprlib.repr(merge)}")


def _separators(alphabet: str) -> str:
    """Those of some characters that never share a word with any other."""
    return "".join(filter(_is_separator, alphabet))


@functools.lru_cache(maxsize=1 << 14)
def _is_separator(character: str) -> bool:
    category = unicodedata.category(character)
    # Emoji newer than this Python are symbols all the same, as they are to a browser.
    new_emoji = category == "Cn" and ord(character) in _EMOJI_BLOCKS
    return category[0] in "PS" or character in SEPARATING_SPACES or new_emoji
