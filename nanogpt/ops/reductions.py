"""Reductions over axes. Floats are accumulated in float32, and integers exactly in int64."""

import builtins
import math
from collections.abc import Sequence

from numpy.typing import DTypeLike

from .. import _core
from ..tensor import Tensor, require_tensor
from . import elementwise
from .running import accumulated_as, cumulative_prod

Axes = int | Sequence[int] | None

__all__ = [
    "all",
    "any",
    "argmax",
    "argmin",
    "count_nonzero",
    "logsumexp",
    "max",
    "mean",
    "min",
    "prod",
    "std",
    "sum",
    "var",
]


def sum(
    x: Tensor, /, *, axis: Axes = None, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Tensor:
    """The sum. By default floats keep their type, and integers and bool give int64."""
    if dtype is None:
        return _core.reduce(x, "sum", axis, keepdims)
    x, name = accumulated_as(x, dtype)
    return _core.reduce(x, "sum", axis, keepdims, name)


def prod(
    x: Tensor, /, *, axis: Axes = None, dtype: DTypeLike | None = None, keepdims: bool = False
) -> Tensor:
    """The product, in the same type as a sum."""
    x, name = accumulated_as(x, dtype)
    if x._dtype_name != "complex64":
        return _core.reduce(x, "prod", axis, keepdims, name)
    kept = sum(x.detach(), axis=axis, keepdims=True).shape
    for a, (before, after) in enumerate(zip(x.shape, kept, strict=True)):
        if before != after:
            x = _core.slice(cumulative_prod(x, axis=a, include_initial=True), a, before, 1, 1)
    return sum(x, axis=axis, keepdims=keepdims)


def mean(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The mean. That of integers or bool is float32."""
    return _core.reduce(x, "mean", axis, keepdims)


def max(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The largest element, or NaN if there is one. Ties share the gradient."""
    return _core.reduce(x, "max", axis, keepdims)


def min(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The smallest element, or NaN if there is one. Ties share the gradient."""
    return _core.reduce(x, "min", axis, keepdims)


def argmax(x: Tensor, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The position of the first largest element, or of the first NaN."""
    return _core.reduce(x, "argmax", axis, keepdims)


def argmin(x: Tensor, /, *, axis: int | None = None, keepdims: bool = False) -> Tensor:
    """The position of the first smallest element, or of the first NaN."""
    return _core.reduce(x, "argmin", axis, keepdims)


def count_nonzero(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    return _core.reduce(require_tensor(x).astype("bool"), "sum", axis, keepdims)


def any(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    truths = require_tensor(x).astype("bool")
    return _core.reduce(truths, "max" if x.size else "sum", axis, keepdims, "bool")


def all(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    truths = require_tensor(x).astype("bool")
    return _core.reduce(truths, "min" if x.size else "prod", axis, keepdims, "bool")


def var(
    x: Tensor, /, *, axis: Axes = None, correction: float = 0, keepdims: bool = False
) -> Tensor:
    """The sum of squared distances from the mean, over their number less `correction`."""
    return _variance(x, axis, correction, keepdims).astype(_float_type(x))


def std(
    x: Tensor, /, *, axis: Axes = None, correction: float = 0, keepdims: bool = False
) -> Tensor:
    """The square root of `var`. Its gradient is 0 where the elements are all equal."""
    variance = _variance(x, axis, correction, keepdims)
    if variance.requires_grad:
        variance = elementwise.where(variance == 0, 0, variance)
    return elementwise.sqrt(variance).astype(_float_type(x))


def logsumexp(x: Tensor, /, *, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """`log(sum(exp(x)))`, without overflow."""
    top = _core.reduce(
        require_tensor(x).detach(), "max" if x.size else "sum", axis, True, "float32"
    )
    top = elementwise.where(elementwise.isfinite(top), top, 0)
    total = sum(elementwise.exp(x - top), axis=axis, keepdims=keepdims)
    return (elementwise.log(total) + top.reshape(total.shape)).astype(_float_type(x))


def _float_type(x: Tensor) -> str:
    return x._dtype_name if "float" in x._dtype_name else "float32"


def _variance(x: Tensor, axis: Axes, correction: float, keepdims: bool) -> Tensor:
    is_complex = require_tensor(x)._dtype_name == "complex64"
    centre = _core.reduce(x, "mean", axis, True, "complex64" if is_complex else "float32")
    terms = abs(x - centre) ** 2 if is_complex else _core.map("squared_difference", x, centre)
    freedom = x.size // builtins.max(centre.size, 1) - correction
    squares = sum(terms, axis=axis, keepdims=keepdims)
    return squares / (freedom if freedom > 0 else math.nan)
