"""QR by Householder reflections.

The columns are halved recursively, so that nearly all the work is in matrix products. Nothing is
changed in place or decided on the host, which gives it a gradient and lets it be compiled.
"""

from typing import Literal, NamedTuple

from .. import _core, ops
from ..ops.creation import matrix_shape
from ..ops.types import FLOATS
from ..tensor import Tensor
from .norms import adjoint, squared_sizes, widened

__all__ = ["qr"]

_NEGLIGIBLE = 1e-37  # devices may take numbers not far below this for 0


class QR(NamedTuple):
    Q: Tensor
    R: Tensor


class _Reflections(NamedTuple):
    """For m by n matrices, which are `(I - v t v*)[:, :n] r`."""

    v: Tensor  # [m, n], zero above the diagonal
    t: Tensor  # [n, n], zero below it
    r: Tensor  # likewise
    idle: Tensor  # [1, n]: whether a column had nothing to clear, so that only its sign changed

    def undo(self, x: Tensor) -> Tensor:
        return x - self.v @ (adjoint(self.t) @ (adjoint(self.v) @ x))


def qr(x: Tensor, /, *, mode: Literal["reduced", "complete"] = "reduced") -> QR:
    """Q with orthonormal columns and an upper triangular R, whose product is x.

    The signs are NumPy's. Any rank will do, but the gradient needs full rank.

    Args:
        mode: With "complete" Q is square. Otherwise it has at most as many columns as x.
    """
    if mode not in ("reduced", "complete"):
        raise ValueError(f"mode must be 'reduced' or 'complete', not {mode!r}")
    (m, n), a = matrix_shape(x), widened(x)
    k = min(m, n)
    width, dtype = m if mode == "complete" else k, x.dtype if x._dtype_name in FLOATS else a.dtype
    q = ops.eye(m, width, dtype=a.dtype, device=a.device)
    if not x.size:
        q, r = _core.broadcast(q, (*x.shape[:-1], width)), a.reshape(*x.shape[:-2], width, n)
        return QR(ops.astype(q, dtype), ops.astype(r, dtype))
    found = _reflect(a[..., :k])
    q = q - found.v @ (found.t @ adjoint(found.v[..., :width, :]))
    r = _beside(found.r, found.undo(a[..., k:])[..., :k, :])
    r = _stacked(r, _zeros(r, width - k, n))
    signs = ops.where(_beside(found.idle, _zeros(found.idle, 1, width - k)), -1.0, 1.0)
    return QR((q * signs).astype(dtype), ops.triu(r * ops.matrix_transpose(signs)).astype(dtype))


def _reflect(a: Tensor) -> _Reflections:
    half = a.shape[-1] // 2
    if not half:
        return _reflect_column(a)
    first = _reflect(a[..., :half])
    rest = first.undo(a[..., half:])
    second = _reflect(rest[..., half:, :])
    corner = first.t @ (adjoint(first.v[..., half:, :]) @ second.v) @ second.t
    below = _zeros(a, rest.shape[-1], half)
    return _Reflections(
        _beside(first.v, _stacked(ops.matrix_transpose(below), second.v)),
        _beside(_stacked(first.t, below), _stacked(-corner, second.t)),
        _beside(_stacked(first.r, below), _stacked(rest[..., :half, :], second.r)),
        _beside(first.idle, second.idle),
    )


def _reflect_column(x: Tensor) -> _Reflections:
    """It is scaled first: what a dependent column leaves may be too small to square."""
    size = _core.reduce(ops.abs(x.detach()), "max", -2, True)
    nothing = size < _NEGLIGIBLE
    x = x / (size + nothing)
    head, tail = x[..., :1, :] + nothing, x[..., 1:, :]
    below = _core.reduce(squared_sizes(tail), "sum", -2, True)
    real = x._dtype_name != "complex64"
    length = ops.sqrt(below + squared_sizes(head))
    length = ops.copysign(length, (head if real else ops.real(head)).detach())
    pivot = head + length
    idle = below == 0 if real else (below == 0) & (ops.imag(head) == 0)
    return _Reflections(_stacked(pivot, tail) / pivot, pivot / length, length * -size, idle)


def _zeros(like: Tensor, rows: int, columns: int) -> Tensor:
    return _core.full(like.device, like._dtype_name, (*like.shape[:-2], rows, columns), 0)


def _beside(left: Tensor, right: Tensor) -> Tensor:
    return _core.concat((left, right), left.ndim - 1)


def _stacked(top: Tensor, bottom: Tensor) -> Tensor:
    return _core.concat((top, bottom), top.ndim - 2)
