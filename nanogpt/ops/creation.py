"""New tensors. Without a dtype they are float32, and without a device on the best one."""

import operator
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .. import _core
from ..arguments import integer
from ..dtypes import dtype_name
from ..tensor import Tensor, asarray, on_one_device, require_tensor
from .constants import counting
from .types import result_name

Shape = int | Sequence[int]

__all__ = [
    "arange",
    "empty",
    "empty_like",
    "eye",
    "from_dlpack",
    "full",
    "full_like",
    "linspace",
    "meshgrid",
    "ones",
    "ones_like",
    "tril",
    "triu",
    "zeros",
    "zeros_like",
]


def empty(shape: Shape, *, dtype: DTypeLike | None = None, device: str | None = None) -> Tensor:
    """A tensor whose values are whatever its memory held."""
    return _core.empty(device, "float32" if dtype is None else dtype_name(dtype), shape)


def zeros(shape: Shape, *, dtype: DTypeLike | None = None, device: str | None = None) -> Tensor:
    return _core.full(device, "float32" if dtype is None else dtype_name(dtype), shape, 0)


def ones(shape: Shape, *, dtype: DTypeLike | None = None, device: str | None = None) -> Tensor:
    return _core.full(device, "float32" if dtype is None else dtype_name(dtype), shape, 1)


def full(
    shape: Shape,
    fill_value: complex | Tensor,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
) -> Tensor:
    """By default the type is the value's, so an integer gives int64."""
    if isinstance(fill_value, Tensor):
        return _core.broadcast(asarray(fill_value, dtype=dtype, device=device), shape).copy()
    name = result_name(fill_value) if dtype is None else dtype_name(dtype)
    number = fill_value.item() if isinstance(fill_value, np.generic) else fill_value
    if isinstance(number, complex) and name not in ("complex64", "bool"):
        raise TypeError(f"{name} would lose the imaginary part of {number}")
    return _core.full(device, name, shape, number)


def empty_like(
    x: Tensor, /, *, dtype: DTypeLike | None = None, device: str | None = None
) -> Tensor:
    return _core.empty(*_like(x, dtype, device))


def zeros_like(
    x: Tensor, /, *, dtype: DTypeLike | None = None, device: str | None = None
) -> Tensor:
    return _core.full(*_like(x, dtype, device), 0)


def ones_like(x: Tensor, /, *, dtype: DTypeLike | None = None, device: str | None = None) -> Tensor:
    return _core.full(*_like(x, dtype, device), 1)


def full_like(
    x: Tensor,
    /,
    fill_value: complex | Tensor,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
) -> Tensor:
    device, name, shape = _like(x, dtype, device)
    return full(shape, fill_value, dtype=name, device=device)


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
) -> Tensor:
    """Integers give int64."""
    if step == 0:
        raise ValueError("step must not be 0")
    start, stop = (0, start) if stop is None else (start, stop)
    values = np.arange(start, stop, step)
    default = "float32" if values.dtype.kind == "f" else "int64"
    return asarray(values, dtype=default if dtype is None else dtype, device=device)


def linspace(
    start: complex,
    stop: complex,
    /,
    num: int,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
    endpoint: bool = True,
) -> Tensor:
    """`num` evenly spaced numbers, each rounded from double precision."""
    if any(isinstance(end, Tensor) for end in (start, stop)):
        raise TypeError("linspace takes plain numbers; for tensors, scale linspace(0, 1, num)")
    name = result_name(0.0, start, stop) if dtype is None else dtype_name(dtype)
    values: NDArray[Any] = np.linspace(start, stop, integer("num", num), endpoint=endpoint)
    return asarray(np.floor(values) if "int" in name else values, dtype=name, device=device)


def eye(
    n_rows: int,
    n_cols: int | None = None,
    /,
    *,
    k: int = 0,
    dtype: DTypeLike | None = None,
    device: str | None = None,
) -> Tensor:
    """Ones on the diagonal `k` places above the main one, and zeros elsewhere."""
    n_cols = n_rows if n_cols is None else n_cols
    matrix = zeros((n_rows, n_cols), dtype=dtype, device=device)
    _core.reshape(matrix, -1)[diagonal_slice(n_rows, n_cols, k)] = 1
    return matrix


def meshgrid(*arrays: Tensor, indexing: Literal["xy", "ij"] = "xy") -> list[Tensor]:
    """Each vector, spread over the axes of the others. "xy" swaps the first two axes."""
    if indexing not in ("xy", "ij"):
        raise ValueError(f"indexing must be 'xy' or 'ij', not {indexing!r}")
    axes = list(range(len(arrays)))
    if indexing == "xy":
        axes[:2] = axes[1::-1]
    vectors = on_one_device(*arrays) if arrays else ()
    shape = [vectors[a].size for a in axes]
    return [
        _core.broadcast(x.reshape(x.size, *[1] * (len(axes) - 1 - a)), shape).copy()
        for x, a in zip(vectors, axes, strict=True)
    ]


def tril(x: Tensor, /, *, k: int = 0) -> Tensor:
    """Each matrix with zeros above the diagonal that is `k` places above the main one."""
    return _core.map("where", _from_diagonal(x, operator.index(k) + 1), False, x)


def triu(x: Tensor, /, *, k: int = 0) -> Tensor:
    """Each matrix with zeros below the diagonal that is `k` places above the main one."""
    return _core.map("where", _from_diagonal(x, operator.index(k)), x, False)


def from_dlpack(x: Any, /, *, device: str | None = None, copy: bool | None = None) -> Tensor:
    """A tensor from another library's CPU array, sharing its memory if it stays on the CPU."""
    if isinstance(x, Tensor):
        return asarray(x.detach(), device=device, copy=copy)
    return asarray(np.from_dlpack(x), device=device or "cpu", copy=copy)


def diagonal_slice(rows: int, columns: int, offset: int) -> slice:
    """Where a diagonal lies in a flattened matrix."""
    row, column = max(-operator.index(offset), 0), max(offset, 0)
    start, count = row * columns + column, max(min(rows - row, columns - column), 0)
    return slice(start, start + count * (columns + 1), columns + 1)


def matrix_shape(x: Tensor) -> tuple[int, int]:
    if require_tensor(x).ndim < 2:
        raise ValueError(f"expected a matrix or a stack of them, not shape {x.shape}")
    return x.shape[-2], x.shape[-1]


def _like(
    x: Tensor, dtype: DTypeLike | None, device: str | None
) -> tuple[str, str, tuple[int, ...]]:
    shape = require_tensor(x).shape
    return device or x.device, x._dtype_name if dtype is None else dtype_name(dtype), shape


def _from_diagonal(x: Tensor, k: int) -> Tensor:
    """Whether each place in x's matrices is on diagonal k or above it."""
    rows, columns = matrix_shape(x)
    firsts = counting(rows, x.device, min(max(k, -rows), columns))
    return counting(columns, x.device) >= firsts[:, None]
