"""Parameters: their first values, their layout on a device, and their smaller forms.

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
QUANT_GROUP = 64  # NG_QUANT_GROUP
QUANT_MULTIPLE = 16  # of an int8 matrix's inputs
LOUD_GAIN = 4  # times the median
LOUD_INPUTS, STRETCHES, MOST_STRETCH = 3, 12, 1.25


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


def quantize(name: str, t: Tensor, gain: Tensor | None = None) -> tuple[Tensor, Tensor]:
    """int8 levels, and a scale for each group of them. `gain` is that of the inputs' norm."""
    rows = np.asarray(as_rows(name, t).numpy(), np.float32)
    starts = np.arange(0, rows.shape[1], QUANT_GROUP)
    scales = np.maximum.reduceat(np.abs(rows), starts, axis=1) / np.float32(127)
    if not np.isfinite(scales).all():
        raise ValueError(f"{name} cannot be quantised, as it is not all finite")
    if gain is not None:
        _spare_loud_inputs(rows, scales, np.abs(gain.numpy()))
    steps = np.repeat(np.where(scales > 0, scales, 1), QUANT_GROUP, axis=1)[:, : rows.shape[1]]
    levels = asarray(np.rint(rows / steps).astype(np.int8), dtype="int8", device=t.device)
    return as_rows(name, levels), asarray(scales, device=t.device)


def _spare_loud_inputs(rows: NDArray[Any], scales: NDArray[Any], gain: NDArray[Any]) -> None:
    """Stretches each scale until the weight of its group's loudest input lies on a level, and
    those of the next loudest lie near one.

    A few of GPT-2's 768 final features have nearly all of the energy, and so of the rounding error.
    """
    for group, start in enumerate(range(0, len(gain), QUANT_GROUP)):
        loud = start + np.argsort(-gain[start : start + QUANT_GROUP], kind="stable")[:LOUD_INPUTS]
        if gain[loud[0]] <= LOUD_GAIN * np.median(gain):
            continue
        values = np.abs(rows[:, loud].T)
        plain = np.where(scales[:, group] > 0, scales[:, group], 1)
        levels = np.maximum(values[0] // plain - np.arange(STRETCHES, dtype="f4")[:, None], 1)
        stretched = values[0] / levels
        tried = np.where(
            (plain <= stretched) & (stretched <= MOST_STRETCH * plain), stretched, plain
        )
        errors = sum(
            (g * (np.rint(v / tried) * tried - v)) ** 2
            for g, v in zip(gain[loud], values, strict=True)
        )
        scales[:, group] = np.take_along_axis(tried, np.argmin(errors, 0)[None], 0)[0]


def widen(name: str, t: Tensor, scales: Tensor | None) -> Tensor:
    """A parameter of any form in float32."""
    if scales is None:
        return t.astype("float32")
    return as_rows(name, _core.embed(None, as_rows(name, t), "float32", scales))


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
