"""Sorting and searching. Every sort is stable, and NaN counts as the largest number."""

from typing import Literal, NamedTuple

from numpy.typing import ArrayLike

from .. import _core
from ..tensor import Tensor, on_one_device, require_tensor
from .indexing import take
from .positions import Indices, true_positions

__all__ = ["argsort", "nonzero", "searchsorted", "sort", "top_k"]


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


def argsort(
    x: Tensor, /, *, axis: int = -1, descending: bool = False, stable: bool = True
) -> Tensor:
    """The positions of the elements in sorted order."""
    return _core.argsort(x, axis, descending)


def sort(x: Tensor, /, *, axis: int = -1, descending: bool = False, stable: bool = True) -> Tensor:
    return _core.gather(x, _core.argsort(x, axis, descending), axis, True)


def top_k(
    x: Tensor, k: int, /, *, axis: int = -1, mode: Literal["largest", "smallest"] = "largest"
) -> TopK:
    """The k largest or smallest elements along an axis, in order, and their positions."""
    if mode not in ("largest", "smallest"):
        raise ValueError(f"mode must be 'largest' or 'smallest', not {mode!r}")
    indices = _core.argsort(x, axis, mode == "largest", k)
    return TopK(_core.gather(x, indices, axis, True), indices)


def searchsorted(
    x1: Tensor,
    x2: ArrayLike | Tensor,
    /,
    *,
    side: Literal["left", "right"] = "left",
    sorter: Indices | None = None,
) -> Tensor:
    """Where each of x2 would go in the sorted vector x1: before its equals, or after them."""
    if side not in ("left", "right"):
        raise ValueError(f"side must be 'left' or 'right', not {side!r}")
    ordered = require_tensor(x1) if sorter is None else take(x1, sorter, axis=0)
    return _core.search(*alike(ordered, x2), side == "right")


def nonzero(x: Tensor, /) -> tuple[Tensor, ...]:
    """For each axis, the positions of the elements that are not zero."""
    if not require_tensor(x).ndim:
        raise ValueError("nonzero needs a tensor with at least one axis")
    rest = true_positions(x.astype("bool"), "nonzero")
    found = []
    for size in x.shape[:0:-1]:
        rows = rest // size
        found.append(rest - rows * size)
        rest = rows
    return rest, *found[::-1]


def alike(a: ArrayLike | Tensor, b: ArrayLike | Tensor) -> tuple[Tensor, Tensor]:
    """Both on one device, in the type that they promote to."""
    first, second = on_one_device(a, b)
    dtype = _core.promote(first._dtype_name, second._dtype_name)
    return first.astype(dtype), second.astype(dtype)
