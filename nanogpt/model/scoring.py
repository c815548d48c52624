"""Running a network over many sequences, without gradients."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from ..config import GPTConfig
from ..ids import IGNORED
from ..tensor import asarray
from .network import Network

TOKENS_PER_PASS = {True: 2048, False: 16384}  # on the CPU, where caches matter, and elsewhere


def windows(tokens: NDArray[np.int32], length: int, padding: int) -> NDArray[np.int32]:
    """Rows of `length` tokens, the last one padded."""
    flat = tokens.reshape(-1)
    return np.pad(flat, (0, -len(flat) % length), constant_values=padding).reshape(-1, length)


def _rows_per_pass(device: str, length: int) -> int:
    return max(TOKENS_PER_PASS[device == "cpu"] // length, 1)


def mean_loss(
    network: Network, device: str, ids: NDArray[np.int32], targets: NDArray[np.int32]
) -> float:
    total = asarray(0.0, device=device)
    step = _rows_per_pass(device, ids.shape[1])
    for first in range(0, len(ids), step):
        x, y = ids[first : first + step], targets[first : first + step]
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
        count = _rows_per_pass(device, length)
        chosen, waiting = waiting[:count], waiting[count:]
        ids = np.zeros((len(chosen), length), np.int32)
        shares = np.zeros((len(chosen), 1, length), np.float32)
        for row, i in enumerate(chosen):
            ids[row, : len(sentences[i])] = sentences[i]
            shares[row, 0, : len(sentences[i])] = 1 / len(sentences[i])
        features = network.features(network.blocks(asarray(ids, device=device)))
        result[chosen] = (asarray(shares, device=device) @ features).numpy()[:, 0]
    return result
