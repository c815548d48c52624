"""Running a network over many sequences, without gradients."""

from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from .. import _core, ops
from ..autograd import no_grad
from ..config import GPTConfig
from ..ids import IGNORED, Batch
from ..recorded import Recorded
from ..tensor import Tensor, asarray
from .network import Network

TOKENS_PER_PASS = {True: 2048, False: 16384}  # on the CPU, where caches matter, and elsewhere
PASS_COST = {True: 32, False: 4096}  # of one more pass, in tokens; likewise


def padding_is_cheap(lengths: NDArray[np.int64], device: str) -> bool:
    """Whether rows of these lengths are better padded to the longest than run in two passes."""
    tokens = int(lengths.sum())
    padding = len(lengths) * int(lengths.max()) - tokens
    return padding <= tokens // 8 + PASS_COST[device == "cpu"]


def _rows_per_pass(device: str, length: int) -> int:
    return max(TOKENS_PER_PASS[device == "cpu"] // length, 1)


class MeanLoss:
    """Adds up losses on the device, in a pass that is recorded again when the shape changes.

    Args:
        network: Is called in that pass, so that what it computes from weights stays up to date.
    """

    def __init__(self, network: Callable[[], Network], device: str) -> None:
        self._network, self._total = network, ops.zeros((), device=device)
        self._passes: dict[tuple[int, ...], Recorded] = {}

    def over(self, batches: Iterable[Batch]) -> float:
        """The mean over all the targets that count."""
        self._total[...] = count = 0
        for ids, targets in batches:
            if ids.shape not in self._passes:
                self._passes.clear()
                shapes = {"ids": ids.shape, "targets": ids.shape, "count": ()}
                self._passes[ids.shape] = Recorded(self._total.device, shapes, self._record)
            counted = int(np.count_nonzero(targets != IGNORED))
            self._passes[ids.shape].run({"count": counted}, ids=ids, targets=targets)
            count += counted
        return float(self._total) / max(count, 1)

    def _record(self, ids: Tensor, targets: Tensor, count: Tensor) -> None:
        with no_grad():
            network = self._network()
            loss = network.loss(network.blocks(ids), targets)
            self._total += loss * _core.reinterpret(count, "float32")


def windows(tokens: NDArray[np.int32], context: int, device: str) -> Iterator[Batch]:
    """Each token as the input for the next. A last window that is short runs by itself."""
    count = len(tokens) - 1
    length = min(context, count)
    padding = -count % length
    ids = np.pad(tokens[:-1], (0, padding)).reshape(-1, length)
    targets = np.pad(tokens[1:], (0, padding), constant_values=IGNORED).reshape(-1, length)
    if not padding_is_cheap(np.array([length, length - padding]), device):
        yield ids[-1:, :-padding], targets[-1:, :-padding]
        ids, targets = ids[:-1], targets[:-1]
    rows = _rows_per_pass(device, length)
    for first in range(0, len(ids), rows):
        yield ids[first : first + rows], targets[first : first + rows]


def embeddings(
    network: Network, config: GPTConfig, device: str, sentences: Sequence[NDArray[np.int32]]
) -> NDArray[np.float32]:
    """Sentences of like length share a pass. Padding comes last, where no real token sees it."""
    sentences = [ids[-config.block_size :] for ids in sentences]
    result = np.empty((len(sentences), config.n_embd), np.float32)
    waiting = sorted(range(len(sentences)), key=lambda i: -len(sentences[i]))
    while waiting:
        length = len(sentences[waiting[0]])
        lengths = np.array([len(sentences[i]) for i in waiting[: _rows_per_pass(device, length)]])
        count = next(n for n in range(len(lengths), 0, -1) if padding_is_cheap(lengths[:n], device))
        chosen, waiting = waiting[:count], waiting[count:]
        ids = np.zeros((len(chosen), length), np.int32)
        shares = np.zeros((len(chosen), 1, length), np.float32)
        for row, i in enumerate(chosen):
            ids[row, : len(sentences[i])] = sentences[i]
            shares[row, 0, : len(sentences[i])] = 1 / len(sentences[i])
        features = network.features(network.blocks(asarray(ids, device=device)))
        result[chosen] = (asarray(shares, device=device) @ features).numpy()[:, 0]
    return result
