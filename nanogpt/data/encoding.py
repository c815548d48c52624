"""From a stream of pieces to tokens, the same as if each document were encoded whole."""

import copy
import itertools
import re
import unicodedata
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from ..tokenizers import BPETokenizer, CharTokenizer, Tokenizer
from ..tokenizers.cuts import CUT_CONTEXT, try_cut
from .pieces import Document, Unfinished, grouped, texts_of

Ids = NDArray[np.int32]
_WORD_START = re.compile(r"(?<=\S)(?:\n| (?=\S))|(?<=\w)[.,\u3002\uff0c]")
_CUT_REACH, _MOST_TRIALS = 1 << 16, 200
_SYMBOLS = range(0x2400, 0x2C00)
_FEWEST_JOINED = 16  # texts that repay making a tokeniser to join them with


class Encoded(NamedTuple):
    """Some tokens, whether each is learnt (None for all), and where documents begin among them."""

    tokens: Ids
    mask: NDArray[np.bool_] | None
    starts: NDArray[Any]


class Encoder:
    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._start, self._end = (
            np.array([] if token is None else [token], np.int32)
            for token in (tokenizer.bos_id, tokenizer.eos_id)
        )
        self._joiner: tuple[str, Tokenizer] | None = None

    def encode(self, pieces: Iterable[Document]) -> Iterator[Encoded]:
        long_text: _LongText | None = None
        for group in grouped(pieces):
            if long_text and not isinstance(group[0], Unfinished):
                yield _inside(long_text.finish(str(group.pop(0))), self._end)
                long_text = None
            last = group.pop() if group and isinstance(group[-1], Unfinished) else None
            for are_texts, run in itertools.groupby(group, lambda piece: isinstance(piece, str)):
                alike: list[Any] = list(run)
                yield self._texts(alike) if are_texts else self._conversations(alike)
            if last is not None:
                if not long_text:
                    long_text = _LongText(self._tokenizer)
                    yield Encoded(self._start, None, np.zeros(1, np.int64))
                yield _inside(long_text.add(str(last)))

    def _texts(self, texts: list[str]) -> Encoded:
        if len(texts) >= _FEWEST_JOINED and (encoded := self._joined(texts)):
            return encoded
        ids = list(map(self._tokenizer.encode_array, texts))
        tokens = np.concatenate([part for text in ids for part in (self._start, text, self._end)])
        frame = len(self._start) + len(self._end)
        return Encoded(tokens, None, _starts([len(text) + frame for text in ids]))

    def _joined(self, texts: list[str]) -> Encoded | None:
        """Many texts in one call, with a mark in place of each start and end token."""
        self._joiner = self._joiner or _with_mark(self._tokenizer)
        if not self._joiner:
            return None
        mark, tokenizer = self._joiner
        tokens = tokenizer.encode_array(mark + (2 * mark).join(texts) + mark)
        marks = np.flatnonzero(tokens == tokenizer.vocab_size - 1)
        if len(marks) != 2 * len(texts):  # a text has the mark in it
            return None
        tokens[marks[::2]], tokens[marks[1::2]] = self._start, self._end
        return Encoded(tokens, None, marks[::2])

    def _conversations(self, conversations: list[Any]) -> Encoded:
        tokenizer = self._knowing(texts_of(conversations))
        tokens: list[int] = []
        mask: list[bool] = []
        starts = []
        for ids, learnt in map(tokenizer.encode_conversation, conversations):
            starts.append(len(tokens))
            tokens += ids
            mask += learnt
        return Encoded(np.array(tokens, np.int32), np.array(mask, bool), np.array(starts))

    def _knowing(self, texts: list[str]) -> Tokenizer:
        """A tokeniser that looks these texts up, having encoded them all in one call."""
        if len(texts) < _FEWEST_JOINED or not (joined := self._joined(texts)):
            return self._tokenizer
        ids = dict(zip(texts, np.split(joined.tokens, joined.starts[1:]), strict=True))
        knowing: Any = copy.copy(self._tokenizer)
        knowing.encode_array = lambda text: ids[text][1:-1]
        return cast(Tokenizer, knowing)


def _inside(*parts: Ids) -> Encoded:
    return Encoded(np.concatenate(parts), None, np.empty(0, np.int64))


def _starts(lengths: list[int]) -> NDArray[Any]:
    return np.cumsum([0, *lengths[:-1]])


def _with_mark(tokenizer: Tokenizer) -> tuple[str, Tokenizer] | None:
    """A symbol that the tokeniser lacks, and a copy that has it as a last token of its own.

    A symbol never shares a word with anything else, so the text around it encodes as if it ended.
    """
    if type(tokenizer) is not CharTokenizer and type(tokenizer) is not BPETokenizer:
        return None
    merges = tokenizer.merges if isinstance(tokenizer, BPETokenizer) else ()
    used = set("".join(itertools.chain(tokenizer.vocab, *merges)))
    free = (c for c in map(chr, _SYMBOLS) if c not in used and unicodedata.category(c) == "So")
    if tokenizer.eos_id is None or (mark := next(free, None)) is None:
        return None
    vocab = [*tokenizer.vocab, mark]
    marked = (
        BPETokenizer(vocab, merges) if type(tokenizer) is BPETokenizer else CharTokenizer(vocab)
    )
    marked.unknown_id = tokenizer.unknown_id
    return mark, marked


class _LongText:
    """Encodes a text as it arrives, up to the latest place where a cut changes no token."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self._tokenizer = tokenizer
        self._held: list[str] = []

    def add(self, text: str) -> Ids:
        cut = self._find_cut(text)
        if cut is None:
            self._held.append(text)
            return np.empty(0, np.int32)
        ids = self.finish(text[: cut[0]])
        self._held = [text[cut[1] :]]
        return ids

    def finish(self, text: str) -> Ids:
        return self._tokenizer.encode_array("".join([*self._held, text]))

    def _find_cut(self, text: str) -> tuple[int, int] | None:
        """Where one part ends and the next begins."""
        if type(self._tokenizer) is CharTokenizer:
            return len(text), len(text)
        places = _WORD_START.finditer(
            text, max(len(text) - _CUT_REACH, CUT_CONTEXT), len(text) - CUT_CONTEXT
        )
        for at in (place.start() for place in itertools.islice(places, _MOST_TRIALS)):
            if (after := try_cut(self._tokenizer.encode, text, at)) is not None:
                return at, after
        return None
