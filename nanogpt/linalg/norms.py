"""Norms. They are computed in float32, and their gradient at zero is zero."""

import math
from collections.abc import Sequence
from typing import Literal

from .. import ops
from ..arguments import number
from ..ops.creation import matrix_shape
from ..ops.manipulation import axes_of
from ..ops.types import FLOATS
from ..tensor import Tensor, require_tensor

Axes = int | Sequence[int] | None
Order = float | Literal["fro"]

__all__ = ["matrix_norm", "norm", "vector_norm"]

_SQUARINGS = 22  # a singular value that still counts then is within float32's step of the largest


def vector_norm(
    x: Tensor, /, *, axis: Axes = None, keepdims: bool = False, ord: float = 2
) -> Tensor:
    """`sum(abs(x) ** ord) ** (1 / ord)`, or its limit. With ord=0, how many are not zero."""
    ord, wide = number("ord", ord, "[-inf, inf]"), widened(x)
    if ord == 0:
        result = ops.count_nonzero(x, axis=axis, keepdims=keepdims)
    elif ord == 1 or (ord == math.inf and not x.size):
        result = ops.sum(ops.abs(wide), axis=axis, keepdims=keepdims)
    elif math.isinf(ord):
        result = (ops.max if ord > 0 else ops.min)(ops.abs(wide), axis=axis, keepdims=keepdims)
    else:
        powers = squared_sizes(wide) if ord == 2 else _power(ops.abs(wide), ord)
        result = _power(ops.sum(powers, axis=axis, keepdims=keepdims), 1 / ord)
    return result.astype(_real_name(x))


def matrix_norm(x: Tensor, /, *, keepdims: bool = False, ord: Order = "fro") -> Tensor:
    """Each matrix's norm.

    Args:
        ord: "fro"; 1 or -1 for the largest or least sum of a column's sizes; inf or -inf for the
            same of rows; or 2 for the largest singular value.
    """
    matrix_shape(x)
    if ord == "fro" or (ord == 2 and not x.size):
        result = vector_norm(x, axis=(-2, -1))
    elif ord == 2:
        result = _largest_singular_values(widened(x))
    elif ord in (1, -1, math.inf, -math.inf):
        sums = vector_norm(widened(x), axis=-2 if abs(ord) == 1 else -1, ord=1)
        result = vector_norm(sums, axis=-1, ord=math.copysign(math.inf, ord))
    else:
        raise ValueError(f"ord must be 'fro', 1, -1, 2, inf or -inf, not {ord!r}")
    return (result[..., None, None] if keepdims else result).astype(_real_name(x))


def norm(x: Tensor, ord: Order | None = None, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """As np.linalg.norm: `vector_norm` over one axis, and `matrix_norm` over two."""
    if ord is None:
        return vector_norm(x, axis=axis, keepdims=keepdims)
    axes = axes_of(x, range(require_tensor(x).ndim) if axis is None else axis)
    if len(axes) == 1 and ord != "fro":
        return vector_norm(x, axis=axes, keepdims=keepdims, ord=ord)
    if len(axes) != 2:
        raise ValueError(f"there is no norm of order {ord!r} over {len(axes)} axes")
    result = matrix_norm(ops.moveaxis(x, axes, (-2, -1)), ord=ord)
    return ops.expand_dims(result, axes) if keepdims else result


def widened(x: Tensor) -> Tensor:
    return x if require_tensor(x)._dtype_name == "complex64" else x.astype("float32")


def adjoint(x: Tensor) -> Tensor:
    return ops.matrix_transpose(ops.conj(x) if x._dtype_name == "complex64" else x)


def squared_sizes(x: Tensor) -> Tensor:
    if x._dtype_name == "complex64":
        return ops.square(ops.real(x)) + ops.square(ops.imag(x))
    return ops.square(x)


def _real_name(x: Tensor) -> str:
    return x._dtype_name if x._dtype_name in FLOATS else "float32"


def _power(x: Tensor, exponent: float) -> Tensor:
    """Its slope at 0 may be infinite, and is left out."""
    return (ops.where(x == 0, 0, x) if x.requires_grad else x) ** exponent


def _largest_singular_values(x: Tensor) -> Tensor:
    """High powers of x* x project on the directions that x stretches most."""
    x = ops.matrix_transpose(x) if x.shape[-2] < x.shape[-1] else x
    scale = _unless_zero(ops.max(ops.abs(x.detach()), axis=(-2, -1), keepdims=True))
    x = x / scale
    power = x.detach()
    for _ in range(_SQUARINGS + 1):
        power = adjoint(power) @ power
        power = power / _unless_zero(matrix_norm(power, keepdims=True))
    return matrix_norm(x @ power) * scale[..., 0, 0]


def _unless_zero(divisor: Tensor) -> Tensor:
    return ops.where(divisor == 0, 1, divisor)
