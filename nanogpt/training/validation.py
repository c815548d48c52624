"""The loss on held-out data."""

import numpy as np
from numpy.typing import NDArray

from .. import _core, ops
from ..autograd import no_grad
from ..ids import IGNORED
from ..model import GPT
from ..tensor import Tensor
from .batches import Batch, Span
from .step import Recorded

SAMPLE_TOKENS = 8192


class Validation:
    """Its passes have the shape of the training passes, so that they need no further kernels."""

    def __init__(self, model: GPT, span: Span, rows: int, length: int) -> None:
        self._model, self._span, self._length = model, span, length
        self._starts = span.window_starts(length)
        self._rows = min(rows, len(self._starts))
        self._total = ops.zeros((), device=model.device)
        self._pass: Recorded | None = None

    def __bool__(self) -> bool:
        return self._rows > 0

    def sample(self) -> Batch:
        return self._span.windows(self._sample_starts(), self._length)

    def loss(self, whole: bool) -> float:
        """Over all the data, or over a sample that is always the same."""
        starts, count = self._starts if whole else self._sample_starts(), 0
        if self._pass is None:
            shape = self._rows, self._length
            shapes = {"ids": shape, "targets": shape, "count": ()}
            self._pass = Recorded(self._model.device, shapes, self._record)
        self._total[...] = 0
        for first in range(0, len(starts), self._rows):
            some = np.full(self._rows, self._span.end)  # where a window has no targets
            some[: len(starts) - first] = starts[first : first + self._rows]
            ids, targets = self._span.windows(some, self._length)
            counted = int(np.count_nonzero(targets != IGNORED))
            self._pass.run({"count": counted}, ids=ids, targets=targets)
            count += counted
        return float(self._total) / max(count, 1)

    def _sample_starts(self) -> NDArray[np.int64] | range:
        passes = -(-SAMPLE_TOKENS // (self._rows * self._length))
        return self._starts[:: -(-len(self._starts) // (passes * self._rows))]

    def _record(self, ids: Tensor, targets: Tensor, count: Tensor) -> None:
        with no_grad():
            network = self._model._training_network()
            loss = network.loss(network.blocks(ids), targets)
            self._total += loss * _core.reinterpret(count, "float32")
