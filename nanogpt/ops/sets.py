"""Distinct elements, and membership. Distinct values come in sorted order."""

import functools
import math
from typing import NamedTuple

from numpy.typing import ArrayLike

from .. import _core
from ..tensor import Tensor, require_tensor
from . import elementwise, reductions
from .positions import axis_of, require_values, true_positions
from .sorting import alike, sort

__all__ = ["isin", "unique", "unique_all", "unique_counts", "unique_inverse", "unique_values"]


class UniqueAll(NamedTuple):
    values: Tensor
    indices: Tensor
    inverse_indices: Tensor
    counts: Tensor


class UniqueCounts(NamedTuple):
    values: Tensor
    counts: Tensor


class UniqueInverse(NamedTuple):
    values: Tensor
    inverse_indices: Tensor


def unique_values(x: Tensor, /) -> Tensor:
    """The distinct elements. Each NaN is distinct."""
    return _Groups(x).values


def unique_counts(x: Tensor, /) -> UniqueCounts:
    """The distinct elements, and how often each occurs."""
    groups = _Groups(x)
    return UniqueCounts(groups.values, groups.counts)


def unique_inverse(x: Tensor, /) -> UniqueInverse:
    """The distinct elements, and for each element of x its position among them."""
    groups = _Groups(x)
    return UniqueInverse(groups.values, groups.inverse)


def unique_all(x: Tensor, /) -> UniqueAll:
    """All of those, and where each distinct element first occurs in the flattened x."""
    groups = _Groups(x)
    return UniqueAll(groups.values, groups.indices, groups.inverse, groups.counts)


def unique(
    x: Tensor,
    /,
    return_index: bool = False,
    return_inverse: bool = False,
    return_counts: bool = False,
    axis: int | None = None,
    *,
    equal_nan: bool = True,
) -> Tensor | tuple[Tensor, ...]:
    """As NumPy's: the distinct elements, or the distinct slices along an axis."""
    groups = _Groups(x, axis, equal_nan and axis is None)
    asked = {"indices": return_index, "inverse": return_inverse, "counts": return_counts}
    extras = [getattr(groups, name) for name, wanted in asked.items() if wanted]
    return (groups.values, *extras) if extras else groups.values


def isin(x1: ArrayLike | Tensor, x2: ArrayLike | Tensor, /, *, invert: bool = False) -> Tensor:
    """Whether each element of x1 is one of x2."""
    x, members = (t.detach() for t in alike(x1, x2))
    if not members.size:
        return _core.full(x.device, "bool", x.shape, invert)
    if x._dtype_name == "complex64":  # with the members first, its group starts with one of them
        groups = _Groups(_core.concat((members.reshape(-1), x.reshape(-1)), 0))
        first = _core.take(groups.indices, groups.inverse[members.size :].reshape(x.shape), 0)
        return first >= members.size if invert else first < members.size
    members = sort(members.reshape(-1))
    nearest = _core.take(members, _core.search(members[:-1], x, False), 0)
    return nearest != x if invert else nearest == x


class _Groups:
    """The runs of equal items, once the elements or the slices along an axis are sorted."""

    def __init__(self, x: Tensor, axis: int | None = None, equal_nan: bool = False) -> None:
        require_values("unique")
        self.shape = require_tensor(x).shape if axis is None else (x.shape[axis_of(x, axis)],)
        self.x, self.axis = (x.reshape(-1), 0) if axis is None else (x, axis_of(x, axis))
        self.count = math.prod(self.shape)
        items = self._items()
        self.order = _lexical_order(items)
        ordered = _core.take(items, self.order, 0)
        later, earlier = ordered[1:], ordered[:-1]
        differs = later != earlier
        if equal_nan and "float" in items._dtype_name:
            differs &= ~elementwise.isnan(earlier)
        self.bounds = _core.full(x.device, "bool", (self.count + 1,), 1)  # where runs start and end
        self.bounds[1:-1] = reductions.any(differs, axis=1)
        self.starts = true_positions(self.bounds, "unique")

    def _items(self) -> Tensor:
        """A real matrix with a row for each item."""
        x = self.x.detach()
        if x._dtype_name == "complex64":
            x = _core.as_real(x)
        others = [a for a in range(x.ndim) if a != self.axis]
        width = math.prod(x.shape[a] for a in others)
        return _core.permute(x, [self.axis, *others]).reshape(self.count, width)

    @functools.cached_property
    def indices(self) -> Tensor:
        return _core.take(self.order, self.starts[:-1], 0)

    @property
    def values(self) -> Tensor:
        return _core.take(self.x, self.indices, self.axis)

    @property
    def counts(self) -> Tensor:
        return self.starts[1:] - self.starts[:-1]

    @property
    def inverse(self) -> Tensor:
        numbers = _core.scan(self.bounds[:-1], "sum", 0) - 1
        places = _core.full(self.x.device, "int64", (self.count,), 0)
        return _core.scatter_into(places, self.order, 0, numbers, "last", True).reshape(self.shape)


def _lexical_order(rows: Tensor) -> Tensor:
    """Stable sorts by each column, from the last."""
    count, width = rows.shape
    last = rows[:, -1] if width else _core.full(rows.device, "int32", (count,), 0)
    order = _core.argsort(last, 0, False)
    for column in reversed(range(width - 1)):
        keys = _core.take(rows[:, column], order, 0)
        order = _core.take(order, _core.argsort(keys, 0, False), 0)
    return order
