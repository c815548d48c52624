"""The loss on held-out data."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from ..ids import Batch
from ..model import GPT
from ..model.scoring import MeanLoss
from .batches import Span

SAMPLE_TOKENS = 8192


class Validation:
    """Its passes have the shape of the training passes, so that they need no further kernels."""

    def __init__(self, model: GPT, span: Span, rows: int, length: int) -> None:
        self._span, self._length = span, length
        self._starts = span.window_starts(length)
        self._rows = min(rows, len(self._starts))
        self._mean_loss = MeanLoss(model._training_network, model.device)

    def __bool__(self) -> bool:
        return self._rows > 0

    def sample(self) -> Batch:
        return self._span.windows(self._sample_starts(), self._length)

    def loss(self, whole: bool) -> float:
        """Over all the data, or over a sample that is always the same."""
        return self._mean_loss.over(self._batches(self._starts if whole else self._sample_starts()))

    def _batches(self, starts: NDArray[np.int64] | range) -> Iterator[Batch]:
        for first in range(0, len(starts), self._rows):
            some = np.full(self._rows, self._span.end)  # where a window has no targets
            some[: len(starts) - first] = starts[first : first + self._rows]
            yield self._span.windows(some, self._length)

    def _sample_starts(self) -> NDArray[np.int64] | range:
        passes = -(-SAMPLE_TOKENS // (self._rows * self._length))
        return self._starts[:: -(-len(self._starts) // (passes * self._rows))]
