"""Functions on tensors, named as in the Python array API standard."""

import builtins
import math
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from . import _core
from .dtypes import dtype_name, float32
from .tensor import Tensor, asarray, operands, require_tensor

Shape = int | Sequence[int]
Axes = int | Sequence[int] | None
EXACT_IN_FLOAT32 = 2**24  # kernels take their constants in that type


def full(
    shape: Shape, fill_value: float, *, dtype: DTypeLike = float32, device: str | None = None
) -> Tensor:
    name = dtype_name(dtype)
    if name == "int32" and not abs(fill_value) <= EXACT_IN_FLOAT32:
        return _core.broadcast(asarray(fill_value, dtype=name, device=device), shape).copy()
    return _core.full(device, name, shape, fill_value)


def zeros(shape: Shape, *, dtype: DTypeLike = float32, device: str | None = None) -> Tensor:
    return full(shape, 0, dtype=dtype, device=device)


def ones(shape: Shape, *, dtype: DTypeLike = float32, device: str | None = None) -> Tensor:
    return full(shape, 1, dtype=dtype, device=device)


def from_dlpack(x: Any, /, *, device: str | None = "cpu") -> Tensor:
    """A tensor from another library's CPU array, sharing its memory if it stays on the CPU."""
    return asarray(np.from_dlpack(x), device=device)


def reshape(x: Tensor, /, shape: Shape) -> Tensor:
    return _core.reshape(x, shape)


def permute_dims(x: Tensor, /, axes: Sequence[int]) -> Tensor:
    return _core.permute(x, axes)


def broadcast_to(x: Tensor, /, shape: Sequence[int]) -> Tensor:
    return _core.broadcast(x, shape)


def matmul(a: Tensor, b: Tensor, /) -> Tensor:
    return require_tensor(a) @ b


def exp(x: Tensor, /) -> Tensor:
    return _core.map("exp", x)


def log(x: Tensor, /) -> Tensor:
    return _core.map("log", x)


def sqrt(x: Tensor, /) -> Tensor:
    return _core.map("sqrt", x)


def maximum(a: Tensor, b: Tensor | ArrayLike, /) -> Tensor:
    return _core.map("maximum", *operands(a, b))


def sum(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The sum, in float32."""
    return _reduce(x, "sum", axis, keepdims)


def mean(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The mean, in float32."""
    return _reduce(x, "sum", axis, keepdims, average=True)


def max(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return _reduce(x, "max", axis, keepdims).astype(x.dtype)


def _reduce(x: Tensor, function: str, axis: Axes, keepdims: bool, average: bool = False) -> Tensor:
    require_tensor(x)
    asked = range(x.ndim) if axis is None else axis if isinstance(axis, Sequence) else [axis]
    axes = {a % x.ndim for a in map(operator.index, asked) if -x.ndim <= a < x.ndim}
    if len(axes) != len(asked):
        raise ValueError(f"axis={axis} does not name distinct axes of shape {x.shape}")
    count = math.prod(x.shape[a] for a in axes) if average else 1
    bits = builtins.sum(1 << a for a in axes)
    result = _core.reduce(x, function, bits, 1 / count if count else math.nan)
    return (
        result if keepdims else reshape(result, [n for a, n in enumerate(x.shape) if a not in axes])
    )
