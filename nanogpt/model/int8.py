"""Matrices as 8-bit levels, with a scale for each group of inputs."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from ..tensor import Tensor, asarray
from .weights import as_rows

QUANT_GROUP = 64  # NG_QUANT_GROUP
QUANT_MULTIPLE = 16  # of an int8 matrix's inputs
LOUD_GAIN = 4  # times the median
LOUD_INPUTS, STRETCHES, MOST_STRETCH = 3, 12, 1.25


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
