"""Axes and indices on their way in. Kernels only make indices harmless; they are checked here."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _core, tracing
from ..errors import Error
from ..tensor import Tensor, asarray, require_tensor

Indices = ArrayLike | Tensor


def axis_of(x: Tensor, axis: int) -> int:
    """The axis, counted from the start."""
    ndim = require_tensor(x).ndim
    if not -ndim <= operator.index(axis) < ndim:
        raise ValueError(f"axis={axis} is not an axis of shape {x.shape}")
    return axis % ndim


def along(axis: int, part: slice) -> tuple[slice, ...]:
    """The key that takes this part of one axis."""
    return (*[slice(None)] * axis, part)


def resized(shape: Sequence[int], axis: int, *sizes: int) -> tuple[int, ...]:
    """The shape with one axis replaced."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def integers(indices: Indices) -> Tensor | NDArray[Any]:
    """A tensor as it is, and anything else as an array."""
    if isinstance(indices, Tensor):
        if "int" not in indices._dtype_name:
            raise TypeError(f"indices must be integers, not {indices.dtype}")
        return indices
    array = np.asarray(indices)
    if array.dtype.kind not in "iu" and array.size:
        raise TypeError(f"indices must be integers, not {array.dtype}")
    return array


def checked(indices: Indices, size: int, device: str, wraps: bool = True) -> Tensor:
    """The indices as a tensor on the device. With `wraps`, negative ones are allowed."""
    index, lowest = integers(indices), -size if wraps else 0
    if not isinstance(index, Tensor):
        if index.size:
            _check(extremes(index), lowest, size)
        return asarray(index.astype(np.int32), device=device)
    if index.size and tracing.current.trace is None:
        _check(_core.extremes(index), lowest, size)
    elif index.size and is_checked_late(index):
        ends = _core.concat(
            tuple(_core.reduce(index, f, None, False)[None] for f in ("min", "max")), 0
        )
        tracing.with_values(ends, lambda: _check(ends.numpy().tolist(), lowest, size))
    elif index.size:
        tracing.with_values(index, lambda: _check(_core.extremes(index), lowest, size))
    return index if index.device == device else index.to(device)


def extremes(index: Tensor | NDArray[Any]) -> tuple[int, int]:
    if isinstance(index, Tensor):
        return _core.extremes(index)
    return int(index.min()), int(index.max())


def _check(ends: Sequence[int], lowest: int, size: int) -> None:
    least, most = ends
    if least < lowest or most >= size:
        allowed = f"from {lowest} to {size - 1}" if size else "in an empty axis"
        raise IndexError(f"index {least if least < lowest else most} is not {allowed}")


def is_checked_late(index: Tensor) -> bool:
    """Whether a compiled function computes these indices, so that it runs before their check."""
    return tracing.current.trace is not None and not index._is_settled


def require_values(what: str, instead: str = "") -> None:
    """For a result whose shape depends on a tensor's values."""
    if _core.is_recording():
        raise Error(f"ng.compile needs fixed shapes, and that of {what} depends on values{instead}")


def true_positions(mask: Tensor, what: str, instead: str = "") -> Tensor:
    """Where the flattened mask is true."""
    require_values(what, instead)
    return _core.nonzero(mask, int(_core.reduce(mask, "sum", None, False)))
