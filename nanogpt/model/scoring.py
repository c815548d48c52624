"""Running a network over many sequences, without gradients."""

from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from ..config import GPTConfig
from ..ids import IGNORED
from ..tensor import asarray
from .network import Network

TOKENS_PER_PASS = {True: 2048, False: 16384}  # on the CPU, where caches matter, and elsewhere
PASS_COST = {True: 32, False: 4096}  # of one more pass, in tokens; likewise


def padding_is_cheap(lengths: NDArray[np.int64], device: str) -> bool:
    """Whether rows of these lengths are better padded to the longest than run in two passes."""
    tokens = int(lengths.sum())
    padding = len(lengths) * int(lengths.max()) - tokens
    return padding <= tokens // 8 + PASS_COST[device == "cpu"]


def windows(tokens: NDArray[np.int32], length: int, padding: int) -> NDArray[np.int32]:
    """Rows of `length` tokens, the last one padded."""
    return np.pad(tokens, (0, -len(tokens) % length), constant_values=padding).reshape(-1, length)


def _rows_per_pass(device: str, length: int) -> int:
    return max(TOKENS_PER_PASS[device == "cpu"] // length, 1)


def _passes(targets: NDArray[np.int32], device: str) -> Iterator[tuple[slice, slice]]:
    """Rows and columns. A last row that is mostly padding runs by itself, without that."""
    rows, length = targets.shape
    step = _rows_per_pass(device, length)
    used = max(len(np.trim_zeros(targets[-1] != IGNORED, "b")), 1)
    if not padding_is_cheap(np.array([length, used]), device):
        rows -= 1
        yield np.s_[-1:, :used]
    for first in range(0, rows, step):
        yield np.s_[first : min(first + step, rows), :]


def mean_loss(
    network: Network, device: str, ids: NDArray[np.int32], targets: NDArray[np.int32]
) -> float:
    total = asarray(0.0, device=device)
    for part in _passes(targets, device):
        x, y = ids[part], targets[part]
        loss = network.loss(network.blocks(asarray(x, device=device)), asarray(y, device=device))
        total = total + loss * int(np.count_nonzero(y != IGNORED))
    return float(total) / max(int(np.count_nonzero(targets != IGNORED)), 1)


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
