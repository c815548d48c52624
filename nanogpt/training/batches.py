"""From a row of tokens to batches."""

import math
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..data import TokenStore
from ..errors import UnknownCharacterWarning
from ..ids import IGNORED, Batch
from ..tokenizers import Tokenizer

ORDER_STREAM = 0  # of the seed's random numbers
FEWEST_TOKENS = 64  # to train on, unless the context is shorter


@dataclass
class Span:
    """The tokens of a store from `begin` up to `end`, each as the input for the one after it."""

    store: TokenStore
    begin: int
    end: int

    @classmethod
    def of(cls, store: TokenStore) -> Span:
        return cls(store, 0, max(len(store.tokens) - 1, 0))

    def __len__(self) -> int:
        return self.end - self.begin

    def split(self, share: float) -> tuple[Span, Span]:
        """All but the last share, and that share. Conversations stay whole."""
        cut, starts = self.end - int(len(self) * share), self.store.starts
        if starts is not None and share:
            nearest = min(max(int(np.searchsorted(starts, cut)), 1), len(starts) - 1)
            cut = int(starts[nearest]) if nearest else self.end
        return Span(self.store, self.begin, cut), Span(self.store, cut, self.end)

    def window_starts(self, length: int) -> NDArray[np.int64] | range:
        """Windows that cover the span. With conversations each begins where one of them does, if
        that is possible, so that a reply comes with its question."""
        starts = self.store.starts
        if starts is None:
            return range(self.begin, self.end, length)
        found, at = [], self.begin
        while at < self.end:
            if self.store.mask is not None and self.store.mask[at + 1 : at + 1 + length].any():
                found.append(at)
            last = int(starts[np.searchsorted(starts, at + length, "right") - 1])
            at = last if last > at and at + length < self.end else at + length
        return np.array(found, np.int64)

    def windows(self, starts: Any, length: int) -> Batch:
        """Beyond the end they are padded with targets that do not count."""
        at = np.asarray(starts, np.int64)[:, None] + np.arange(length + 1)
        inside = at <= self.end
        at = np.minimum(at, self.end)
        tokens = self.store.tokens[at].astype(np.int32)
        counted = inside if self.store.mask is None else inside & self.store.mask[at]
        return tokens[:, :-1].copy(), np.where(counted, tokens, np.int32(IGNORED))[:, 1:]


class Batches:
    """Each epoch cuts the span into windows afresh, and shuffles them.

    Window number n depends only on the seed and n, so the place in the data is one number.

    Every prompt begins with the start token, which a few long documents hardly show. So where a
    window of plain text begins with a line break, the start token takes that break's place.
    """

    def __init__(
        self, span: Span, name: str, tokenizer: Tokenizer | None, context: int, seed: int
    ) -> None:
        if len(span) < min(context, FEWEST_TOKENS):
            raise ValueError(
                f"{name} gives {len(span)} tokens to train on, and at least "
                f"{min(context, FEWEST_TOKENS)} are needed"
            )
        self.length = min(context, len(span))
        self._span, self._seed = span, seed
        self._packed = (
            None if span.store.starts is None else np.asarray(span.window_starts(self.length))
        )
        self.per_epoch = len(span) // self.length if self._packed is None else len(self._packed)
        if not self.per_epoch:
            raise ValueError(f"{name} has nothing to learn: no text and no assistant's reply")
        self._epoch, self._shuffle = -1, (1, 0, 0)
        self._start = self._break = IGNORED
        if tokenizer and tokenizer.bos_id is not None and self._packed is None:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", UnknownCharacterWarning)
                self._start, self._break = tokenizer.bos_id, tokenizer.encode("\n")[-1]

    def take(self, first: int, count: int) -> Batch:
        starts = [self._window_start(n) for n in range(first, first + count)]
        ids, targets = self._span.windows(starts, self.length)
        ids[ids[:, 0] == self._break, 0] = self._start
        return ids, targets

    def _window_start(self, number: int) -> int:
        epoch, index = divmod(number, self.per_epoch)
        if epoch != self._epoch:
            self._epoch, self._shuffle = epoch, self._draw_shuffle(epoch)
        stride, first, shift = self._shuffle
        window = (first + stride * index) % self.per_epoch
        if self._packed is not None:
            return int(self._packed[window])
        last = len(self._span) - self.length
        return self._span.begin + min(max(window * self.length + shift, 0), last)

    def _draw_shuffle(self, epoch: int) -> tuple[int, int, int]:
        """A stride that shares no factor with the count visits every window, with no table."""
        rng = np.random.default_rng([self._seed, ORDER_STREAM, epoch])
        stride = int(rng.integers(self.per_epoch // 4, self.per_epoch * 3 // 4 + 1))
        while math.gcd(stride, self.per_epoch) != 1:
            stride += 1
        spare = len(self._span) % self.length
        shift = int(rng.integers(self.length)) + (spare - self.length) // 2 + 1
        return stride, int(rng.integers(self.per_epoch)), shift
