"""Running sums and products along an axis, and differences."""

import operator

from numpy.typing import ArrayLike, DTypeLike

from .. import _core
from ..dtypes import dtype_name
from ..tensor import Tensor, asarray, require_tensor
from .positions import along, axis_of, resized

__all__ = ["cumulative_prod", "cumulative_sum", "diff"]


def cumulative_sum(
    x: Tensor,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Tensor:
    """The running sums, in the type of `sum`. Only a vector needs no axis."""
    return _running(x, "sum", axis, dtype, include_initial)


def cumulative_prod(
    x: Tensor,
    /,
    *,
    axis: int | None = None,
    dtype: DTypeLike | None = None,
    include_initial: bool = False,
) -> Tensor:
    """The running products, in the type of `prod`. Only a vector needs no axis."""
    return _running(x, "prod", axis, dtype, include_initial)


def diff(
    x: Tensor,
    /,
    *,
    axis: int = -1,
    n: int = 1,
    prepend: ArrayLike | Tensor | None = None,
    append: ArrayLike | Tensor | None = None,
) -> Tensor:
    """Each element less the one before, `n` times over. For bool, whether they differ."""
    axis = axis_of(x, axis)
    if operator.index(n) < 0:
        raise ValueError(f"n must be at least 0, not {n}")
    if n and (prepend is not None or append is not None):
        parts = (_edge(part, x, axis) for part in (prepend, x, append) if part is not None)
        x = _core.concat(tuple(parts), axis)
    for _ in range(n):
        later, earlier = x[along(axis, slice(1, None))], x[along(axis, slice(-1))]
        x = later != earlier if x._dtype_name == "bool" else later - earlier
    return x


def accumulated_as(x: Tensor, dtype: DTypeLike | None) -> tuple[Tensor, str | None]:
    """x converted to `dtype` unless the kernels widen it by themselves, and that type's name."""
    require_tensor(x)
    if dtype is None:
        return x, None
    name, own = dtype_name(dtype), x._dtype_name
    widens = "float" in own if name == "float32" else name == "int64" and own.startswith(_WHOLE)
    return x if widens else x.astype(name), name


_WHOLE = "int", "uint", "bool"


def _running(
    x: Tensor, function: str, axis: int | None, dtype: DTypeLike | None, initial: bool
) -> Tensor:
    x, name = accumulated_as(x, dtype)
    if x.ndim == 0:
        x = x.reshape(1)
    if axis is None and x.ndim > 1:
        raise ValueError(f"cumulative_{function} of shape {x.shape} needs an axis")
    axis = axis_of(x, axis or 0)
    if function == "prod" and x._dtype_name == "complex64":
        result = _complex_products(x, axis)
    else:
        result = _core.scan(x, function, axis, name)
    if not initial:
        return result
    first = _core.full(x.device, result._dtype_name, resized(x.shape, axis, 1), function == "prod")
    return _core.concat((first, result), axis)


def _complex_products(x: Tensor, axis: int) -> Tensor:
    """Each round doubles the number of factors that an element has."""
    x, reach = x.copy(), 1
    while reach < x.shape[axis]:
        later = x[along(axis, slice(reach, None))] * x[along(axis, slice(-reach))]
        x = _core.concat((x[along(axis, slice(reach))], later), axis)
        reach *= 2
    return x


def _edge(part: ArrayLike | Tensor, x: Tensor, axis: int) -> Tensor:
    t = asarray(part, device=x.device)
    return t if t.ndim else _core.broadcast(t, resized(x.shape, axis, 1))
