"""Reductions over axes."""

import builtins
import math
import operator
from collections.abc import Sequence

from .. import _core
from ..tensor import Tensor, require_tensor

Axes = int | Sequence[int] | None

__all__ = ["max", "mean", "sum"]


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
        result
        if keepdims
        else _core.reshape(result, [n for a, n in enumerate(x.shape) if a not in axes])
    )
