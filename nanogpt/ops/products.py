"""Matrix and tensor products. Kernels multiply floats, and the other types are built on that."""

import math
import operator
from collections.abc import Sequence

from .. import _core
from ..tensor import Operand, Tensor, on_one_device
from .creation import zeros
from .elementwise import conj
from .manipulation import axes_of, broadcast_shapes, moveaxis
from .types import FLOATS

__all__ = ["matmul", "tensordot", "vecdot"]

_EXACT_TERMS = 256  # products of two bytes, whose sum float32 still holds exactly
_SIDE_FOR_BYTES = 48  # from which it pays to multiply integers as float matrices
_TERMS_AT_ONCE = 1 << 20


def matmul(x1: Operand, x2: Operand, /) -> Tensor:
    """`x1 @ x2`. Integers are exact, and wrap around as in other arithmetic."""
    a, b = on_one_device(x1, x2)
    if a._dtype_name in FLOATS and b._dtype_name in FLOATS:
        return _core.matmul(a, b)
    if not (a.ndim and b.ndim) or a.shape[-1] != b.shape[-min(b.ndim, 2)]:
        raise ValueError(f"cannot multiply shapes {a.shape} and {b.shape} as matrices")
    if b.ndim == 1:
        return matmul(a, b[:, None])[..., 0]
    if a.ndim == 1:
        return matmul(a[None], b)[..., 0, :]
    name = _core.promote(a._dtype_name, b._dtype_name)
    if name == "complex64":
        return _complex_product(a, b.astype(name))
    if name == "bool":
        return _core.matmul(a.astype("float32"), b.astype("float32")) > 0
    return (_core.matmul if name in FLOATS else _integer_product)(a.astype(name), b.astype(name))


def tensordot(
    x1: Operand, x2: Operand, /, *, axes: int | Sequence[int | Sequence[int]] = 2
) -> Tensor:
    """Sums over the last `axes` axes of x1 and the first of x2, or over two lists of axes."""
    a, b = on_one_device(x1, x2)
    if not isinstance(axes, Sequence):
        if operator.index(axes) < 0:
            raise ValueError(f"axes must be at least 0, not {axes}")
        axes = range(-axes, 0), range(axes)
    of_a, of_b = (axes_of(x, given) for x, given in zip((a, b), axes, strict=True))
    if [a.shape[i] for i in of_a] != [b.shape[i] for i in of_b]:
        raise ValueError(f"axes {of_a} of shape {a.shape} do not fit {of_b} of shape {b.shape}")
    rows, columns = ([i for i in range(x.ndim) if i not in of] for x, of in ((a, of_a), (b, of_b)))
    product = matmul(merged(a, rows, of_a), merged(b, of_b, columns))
    return _core.reshape(product, [*(a.shape[i] for i in rows), *(b.shape[i] for i in columns)])


def vecdot(x1: Operand, x2: Operand, /, *, axis: int = -1) -> Tensor:
    """The sum of `conj(x1) * x2` along an axis of each. The other axes broadcast."""
    a, b = (moveaxis(x, axis, -1) for x in on_one_device(x1, x2))
    if a.shape[-1] != b.shape[-1]:
        raise ValueError(f"vectors of lengths {a.shape[-1]} and {b.shape[-1]} have no dot product")
    return summed_products(conj(a) if a._dtype_name == "complex64" else a, b)


def summed_products(a: Tensor, b: Tensor) -> Tensor:
    """Along the last axis. As in matmul, the products of 16-bit floats are not rounded."""
    name = _core.promote(a._dtype_name, b._dtype_name)
    return _core.reduce((a.astype("float32") if name in FLOATS else a) * b, "sum", -1, False, name)


def merged(x: Tensor, *groups: Sequence[int]) -> Tensor:
    """x with one axis for each group of its axes."""
    sizes = [math.prod(x.shape[a] for a in group) for group in groups]
    return _core.reshape(_core.permute(x, [a for group in groups for a in group]), sizes)


def _side_by_side(x: Tensor) -> Tensor:
    """Complex rows as real ones of twice the length."""
    return _core.reshape(_core.as_real(x), (*x.shape[:-1], 2 * x.shape[-1]))


def _complex_product(a: Tensor, b: Tensor) -> Tensor:
    """One real product: a's real parts meet the rows of b, and its imaginary ones those of i b."""
    *batch, k, n = b.shape
    if a._dtype_name == "complex64":
        a, b = _side_by_side(a), _core.concat((b, b * 1j), b.ndim - 1).reshape(*batch, 2 * k, n)
    parts = _core.matmul(a.astype("float32"), _side_by_side(b))
    return _core.as_complex(parts.reshape(*parts.shape[:-1], n, 2))


def _integer_product(a: Tensor, b: Tensor) -> Tensor:
    (m, k), n = a.shape[-2:], b.shape[-1]
    shape = (*broadcast_shapes(a.shape[:-2], b.shape[:-2]), m, n)
    total = zeros(shape, dtype=a.dtype, device=a.device)
    by_bytes = min(m, n, k) >= _SIDE_FOR_BYTES
    step = _EXACT_TERMS if by_bytes else max(_TERMS_AT_ONCE // max(total.size, 1), 1)
    for start in range(0, k, step):
        left, right = a[..., start : start + step], b[..., start : start + step, :]
        if by_bytes:
            _add_by_bytes(total, left, right)
        else:
            terms = left[..., None] * right[..., None, :, :]
            total += _core.reduce(terms, "sum", -2, False, total._dtype_name)
    return total


def _add_by_bytes(total: Tensor, a: Tensor, b: Tensor) -> None:
    """Long multiplication in base 256, without the places that overflow."""
    places = range(total.nbytes // max(total.size, 1))
    of_a, of_b = ([((x >> 8 * i) & 255).astype("float32") for i in places] for x in (a, b))
    for place in places:
        sums = (_core.matmul(of_a[i], of_b[place - i]).astype("int32") for i in range(place + 1))
        total += sum(sums, next(sums)).astype(total.dtype) << 8 * place
