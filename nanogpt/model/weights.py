"""Parameters: their first values, and their layout on a device.

A layer's matrix has the shape [inputs, outputs] but is stored column by column, so that decoding
reads each output's weights in one run. Embeddings are stored row by row for the same reason.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from ..config import GPTConfig
from ..tensor import Tensor, asarray

INITIAL_DEVIATION = 0.02


def is_layer(name: str, shape: Sequence[int]) -> bool:
    return len(shape) == 2 and name.startswith("block_")


def is_matrix(name: str, shape: Sequence[int]) -> bool:
    """Whether products read it, so that it is worth making smaller."""
    return len(shape) == 2 and name != "positional_embedding"


def as_rows(name: str, t: Tensor) -> Tensor:
    """The row-major view of a parameter, or the parameter for such a view."""
    return t.T if is_layer(name, t.shape) else t


def initial_values(config: GPTConfig, seed: int) -> Iterator[tuple[str, NDArray[np.float32]]]:
    rng = np.random.default_rng(seed)
    for name, shape in config.tensor_shapes().items():
        if len(shape) == 1:
            yield name, np.full(shape, not name.endswith("_bias"), np.float32)
            continue
        layer = is_layer(name, shape)
        values = rng.standard_normal(shape[::-1] if layer else shape, np.float32)
        depth = 2 * config.n_layer if name.endswith("mlpOut") else 1
        values *= INITIAL_DEVIATION / math.sqrt(depth)
        yield name, values.T if layer else values


def allocate(name: str, shape: Sequence[int], dtype: str, device: str) -> Tensor:
    if is_layer(name, shape):
        return _core.allocate(device, dtype, shape[::-1]).T
    return _core.allocate(device, dtype, shape)


def place(name: str, values: NDArray[Any], device: str) -> Tensor:
    """A float32 parameter with memory of its own."""
    parameter = allocate(name, values.shape, "float32", device)
    parameter[...] = asarray(values, device="cpu").astype("float32").to(device)
    return parameter


class Derived:
    """Tensors computed from parameters, kept in place for recorded programs to read."""

    def __init__(self) -> None:
        self._entries: dict[str, tuple[Tensor, list[int | None]]] = {}

    def get(
        self, name: str, sources: Sequence[Tensor], dtype: str, compute: Callable[[], Tensor]
    ) -> Tensor:
        """The tensor, computed again if a source may have changed."""
        stamps = [source._stamp for source in sources]
        t, known = self._entries.get(name, (None, []))
        if t is None:
            t = allocate(name, sources[0].shape, dtype, sources[0].device)
        if stamps != known or None in stamps:
            t[...] = compute()
            self._entries[name] = t, stamps
        return t
