"""Reading and writing at given positions.

Indices are integer tensors, arrays or lists. One that is out of range raises IndexError.
"""

import math
import operator
from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from .. import _core
from ..dtypes import float32
from ..tensor import Tensor, asarray, require_tensor
from .creation import arange
from .positions import Indices, axis_of, checked, extremes, integers, require_values, resized

Reduction = Literal["sum", "max", "min"] | None

__all__ = [
    "bincount",
    "gather",
    "gather_nd",
    "one_hot",
    "repeat",
    "scatter",
    "scatter_along_axis",
    "scatter_nd",
    "segment_sum",
    "take",
    "take_along_axis",
]


def take(x: Tensor, indices: Indices, /, *, axis: int | None = None) -> Tensor:
    """`x[:, ..., indices]` along an axis, or from the flattened x."""
    if axis is None:
        x, axis = require_tensor(x).reshape(-1), 0
    axis = axis_of(x, axis)
    return _core.take(x, checked(indices, x.shape[axis], x.device), axis)


def take_along_axis(x: Tensor, indices: Indices, /, *, axis: int = -1) -> Tensor:
    """For axis 1, `out[i, j] = x[i, indices[i, j]]`. The other axes broadcast."""
    return _core.gather(x, checked(indices, x.shape[axis_of(x, axis)], x.device), axis)


def scatter_along_axis(
    x: Tensor,
    indices: Indices,
    values: ArrayLike | Tensor,
    /,
    *,
    axis: int = -1,
    reduce: Reduction = None,
) -> Tensor:
    """A copy of x with the values where `take_along_axis` would read. See `scatter`."""
    index = checked(indices, x.shape[axis_of(x, axis)], x.device)
    return _core.scatter(x, index, axis, values_for(x, values), _function(reduce))


def gather(x: Tensor, indices: Indices, /, *, axis: int = 0, batch_dims: int = 0) -> Tensor:
    """As `take`, but the first `batch_dims` axes of the indices pair with those of x."""
    axis = axis_of(x, axis)
    index = checked(indices, x.shape[axis], x.device)
    line, picked = _batched(x, index, axis, batch_dims)
    return _core.gather(x, line, axis).reshape(picked)


def scatter(
    x: Tensor,
    indices: Indices,
    values: ArrayLike | Tensor,
    /,
    *,
    axis: int = 0,
    batch_dims: int = 0,
    reduce: Reduction = None,
) -> Tensor:
    """A copy of x with the values where `gather` would read.

    Args:
        reduce: How values combine with x and with each other. With None the last one stays.
    """
    axis = axis_of(x, axis)
    line, picked = _batched(x, checked(indices, x.shape[axis], x.device), axis, batch_dims)
    spread = _core.broadcast(values_for(x, values), picked)
    spread = spread.reshape(resized(x.shape, axis, line.shape[axis]))
    return _core.scatter(x, line, axis, spread, _function(reduce))


def gather_nd(x: Tensor, indices: Indices, /) -> Tensor:
    """Each row of `indices[..., k]` gives positions along the first k axes of x."""
    index, rows = _flat_rows(indices, require_tensor(x).shape, x.device)
    return _core.take(x.reshape(rows), index, 0)


def scatter_nd(indices: Indices, values: Tensor, shape: Sequence[int], /) -> Tensor:
    """Zeros of this shape, plus the values where `gather_nd` would read."""
    index, rows = _flat_rows(indices, tuple(shape), require_tensor(values).device)
    spread = _core.broadcast(values, (*index.shape, *rows[1:]))
    return _summed(spread, index, rows[0]).reshape(shape)


def segment_sum(x: Tensor, segment_ids: Indices, /, num_segments: int | None = None) -> Tensor:
    """`out[k]` is the sum of the `x[i]` whose `segment_ids[i]` is k. Ids come in any order."""
    ids, count = _bins(segment_ids, num_segments, require_tensor(x).device, "num_segments")
    if ids.shape != x.shape[: ids.ndim]:
        raise ValueError(f"segment ids of shape {ids.shape} do not fit shape {x.shape}")
    return _summed(x, ids, count)


def bincount(
    x: Tensor,
    /,
    weights: ArrayLike | Tensor | None = None,
    minlength: int = 0,
    *,
    length: int | None = None,
) -> Tensor:
    """How often each of 0, 1, 2, ... occurs, or the sum of its weights.

    Args:
        length: Fixes the result's length, as ng.compile needs.
    """
    if require_tensor(x).ndim != 1 or operator.index(minlength) < 0:
        raise ValueError(f"bincount needs a vector and minlength >= 0, not {x.shape}, {minlength}")
    ids, count = _bins(x, length, x.device, "length")
    if weights is None:
        amounts = _core.broadcast(_core.full(x.device, "int64", (), 1), x.shape)
    else:
        amounts = asarray(weights, device=x.device)
        if amounts.shape != x.shape:
            raise ValueError(f"weights of shape {amounts.shape} do not fit shape {x.shape}")
    return _summed(amounts, ids, max(count, minlength))


def one_hot(indices: Indices, num_classes: int, /, *, dtype: DTypeLike = float32) -> Tensor:
    """A new last axis, with a one at each index. An index is from 0 to `num_classes` - 1."""
    device = indices.device if isinstance(indices, Tensor) else _core.open_device(None)[0]
    if operator.index(num_classes) < 0:
        raise ValueError(f"num_classes must be at least 0, not {num_classes}")
    index = checked(indices, num_classes, device, wraps=False).astype("int32")
    return (index[..., None] == arange(num_classes, dtype="int32", device=device)).astype(dtype)


def repeat(x: Tensor, repeats: Indices, /, *, axis: int | None = None) -> Tensor:
    """Each element along an axis, or of the flattened x, repeated in place."""
    if axis is None:
        x, axis = require_tensor(x).reshape(-1), 0
    axis = axis_of(x, axis)
    size, counts = x.shape[axis], integers(repeats)
    if counts.shape not in ((), (1,), (size,)):
        raise ValueError(f"repeats of shape {counts.shape} do not fit an axis of {size}")
    if isinstance(counts, Tensor):
        require_values("repeat", "; give the repeats as numbers")
    if counts.size and (least := extremes(counts)[0]) < 0:
        raise ValueError(f"repeats must be at least 0, not {least}")
    if counts.size == 1:
        times = int(counts.item())
        column = x.reshape(resized(x.shape, axis, size, 1))
        spread = _core.broadcast(column, resized(x.shape, axis, size, times))
        return (spread.copy() if times == 1 or size == 1 else spread).reshape(
            resized(x.shape, axis, size * times)
        )
    if not isinstance(counts, Tensor):
        return take(x, np.repeat(np.arange(size), counts.astype(np.int64)), axis=axis)
    ends = _core.scan(counts.to(x.device), "sum", 0)
    places = arange(int(ends[-1]) if size else 0, dtype="int64", device=x.device)
    return _core.take(x, _core.search(ends, places, True), axis)


def values_for(x: Tensor, values: ArrayLike | Tensor) -> Tensor:
    return asarray(values, dtype=x.dtype, device=x.device)


def flattened(indices: Sequence[Tensor], sizes: Sequence[int]) -> Tensor:
    """One index for several adjacent axes. Each of them has been checked."""
    if len(indices) == 1:
        return indices[0]
    flat = indices[0].astype("int32")  # a negative one stays negative, and wraps as a whole
    for index, size in zip(indices[1:], sizes[1:], strict=True):
        flat = flat * size + index.astype("int32") % max(size, 1)
    return flat


def _function(reduce: Reduction) -> str:
    if reduce not in (None, "sum", "max", "min"):
        raise ValueError(f"reduce must be None, 'sum', 'max' or 'min', not {reduce!r}")
    return reduce or "last"


def _batched(
    x: Tensor, index: Tensor, axis: int, batch_dims: int
) -> tuple[Tensor, tuple[int, ...]]:
    """The index with as many axes as x, and the shape of what it picks."""
    batch, own = index.shape[:batch_dims], index.shape[batch_dims:]
    if not 0 <= batch_dims <= axis or batch != x.shape[:batch_dims]:
        raise ValueError(
            f"batch_dims={batch_dims} does not fit indices of shape {index.shape} "
            f"and axis {axis} of shape {x.shape}"
        )
    line = resized([*batch, *[1] * (x.ndim - batch_dims)], axis, math.prod(own))
    return index.reshape(line), resized(x.shape, axis, *own)


def _flat_rows(
    indices: Indices, shape: tuple[int, ...], device: str
) -> tuple[Tensor, tuple[int, ...]]:
    """One index for the axes that `indices[..., k]` covers, and the shape with them merged."""
    table = integers(indices)
    if not table.ndim or not 1 <= table.shape[-1] <= len(shape):
        raise ValueError(f"indices of shape {table.shape} do not name positions in shape {shape}")
    sizes = shape[: table.shape[-1]]
    columns = [checked(table[..., a], size, device) for a, size in enumerate(sizes)]
    return flattened(columns, sizes), (math.prod(sizes), *shape[len(sizes) :])


def _bins(ids: Indices, count: int | None, device: str, argument: str) -> tuple[Tensor, int]:
    """The checked ids, and the number of bins: by default as many as they need."""
    ids = integers(ids)
    if count is None:
        if isinstance(ids, Tensor):
            require_values("this result", f"; give {argument}=")
        count = max(extremes(ids)[1], 0) + 1 if ids.size else 0
    return checked(ids, operator.index(count), device, wraps=False), count


def _summed(values: Tensor, ids: Tensor, count: int) -> Tensor:
    """`count` rows of zeros, plus the values at their ids. Its type is that of a sum."""
    row = values.shape[ids.ndim :]
    dtype = "int64" if values._dtype_name in ("bool", "uint8", "int32") else values._dtype_name
    zeros = _core.broadcast(_core.full(values.device, dtype, (), 0), (count, *row))
    line = ids.reshape(ids.size, *[1] * len(row))
    return _core.scatter(zeros, line, 0, values.reshape(ids.size, *row), "sum")
