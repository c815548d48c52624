"""Diagonals, powers, and products of vectors."""

from numpy.typing import DTypeLike

from .. import _core, ops
from ..arguments import integer
from ..ops.creation import matrix_shape
from ..ops.manipulation import diagonal_of
from ..ops.positions import axis_of
from ..tensor import Operand, Tensor, on_one_device

__all__ = ["cross", "diagonal", "matrix_power", "outer", "trace"]


def diagonal(x: Tensor, /, *, offset: int = 0) -> Tensor:
    """Each matrix's diagonal that is `offset` places above the main one."""
    matrix_shape(x)
    return diagonal_of(x, offset, -2, -1)


def trace(x: Tensor, /, *, offset: int = 0, dtype: DTypeLike | None = None) -> Tensor:
    """The `sum` of each `diagonal`."""
    return ops.sum(diagonal(x, offset=offset), axis=-1, dtype=dtype)


def outer(x1: Operand, x2: Operand, /) -> Tensor:
    """The matrix `x1[i] * x2[j]` of two vectors."""
    a, b = on_one_device(x1, x2)
    if a.ndim != 1 or b.ndim != 1:
        raise ValueError(f"outer needs two vectors, not shapes {a.shape} and {b.shape}")
    return a[:, None] * b


def cross(x1: Operand, x2: Operand, /, *, axis: int = -1) -> Tensor:
    """The cross products along an axis of size 3. The other axes broadcast."""
    a, b = on_one_device(x1, x2)
    if any(x.shape[axis_of(x, axis)] != 3 for x in (a, b)):
        raise ValueError(f"axis {axis} of shapes {a.shape} and {b.shape} must have size 3")
    u, v = ops.unstack(a, axis=axis), ops.unstack(b, axis=axis)
    return ops.stack([u[i - 2] * v[i - 1] - u[i - 1] * v[i - 2] for i in range(3)], axis=axis)


def matrix_power(x: Tensor, n: int, /) -> Tensor:
    """The product of n copies of each square matrix. n is at least 0."""
    rows, columns = matrix_shape(x)
    if rows != columns:
        raise ValueError(f"only square matrices have powers, not shape {x.shape}")
    if integer("n", n) == 0:
        return _core.broadcast(ops.eye(rows, dtype=x.dtype, device=x.device), x.shape).copy()
    power = x
    for digit in f"{n:b}"[1:]:
        power = power @ power @ x if digit == "1" else power @ power
    return x.copy() if n == 1 else power
