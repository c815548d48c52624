"""Which frequency is where in a transform."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .. import ops
from ..arguments import integer
from ..ops.manipulation import axes_of
from ..tensor import Tensor, asarray, require_tensor

Axes = int | Sequence[int] | None

__all__ = ["fftfreq", "fftshift", "ifftshift", "rfftfreq"]


def fftfreq(
    n: int, /, *, d: float = 1.0, dtype: DTypeLike | None = None, device: str | None = None
) -> Tensor:
    """The frequencies in the `fft` of n samples that are d apart."""
    return _per_unit(np.fft.fftfreq(integer("n", n, 1)), d, dtype, device)


def rfftfreq(
    n: int, /, *, d: float = 1.0, dtype: DTypeLike | None = None, device: str | None = None
) -> Tensor:
    """The frequencies in the `rfft` of n samples that are d apart."""
    return _per_unit(np.fft.rfftfreq(integer("n", n, 1)), d, dtype, device)


def fftshift(x: Tensor, /, *, axes: Axes = None) -> Tensor:
    """Frequency zero moved to the middle of these axes, or of all."""
    return _rolled_by_half(x, axes, 1)


def ifftshift(x: Tensor, /, *, axes: Axes = None) -> Tensor:
    return _rolled_by_half(x, axes, -1)


def _per_unit(
    per_sample: NDArray[Any], d: float, dtype: DTypeLike | None, device: str | None
) -> Tensor:
    if d == 0:
        raise ValueError("d, the distance between samples, must not be 0")
    return asarray(per_sample / d, dtype="float32" if dtype is None else dtype, device=device)


def _rolled_by_half(x: Tensor, axes: Axes, direction: int) -> Tensor:
    found = axes_of(x, range(require_tensor(x).ndim) if axes is None else axes)
    return ops.roll(x, [direction * (x.shape[a] // 2) for a in found], axis=found)
