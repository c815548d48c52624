"""`t[key]` and `t[key] = value` for keys with integer arrays or masks, by NumPy's rules."""

import math
import numbers
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from .. import _core
from ..autograd import grad_enabled
from ..tensor import Tensor, asarray
from . import elementwise, reductions
from .creation import arange
from .indexing import flattened, values_for
from .positions import checked, integers, is_checked_late, resized, true_positions

Array = Tensor | NDArray[Any]
_ARRAYS = Tensor, np.ndarray


def get_item(t: Tensor, key: Any) -> Tensor:
    if isinstance(key, _ARRAYS) and t.ndim and not _is_mask(key):
        return _core.take(t, checked(key, t.shape[0], t.device), 0)
    chosen = _Selection(t, key)
    if not chosen.arrays:
        return chosen.view
    return _core.take(chosen.table(), chosen.index(), chosen.axis, chosen.is_one_mask)


def set_item(t: Tensor, key: Any, value: ArrayLike | Tensor) -> None:
    """Where a position repeats, the last value stays."""
    values = values_for(t, value)
    if grad_enabled() and (t.requires_grad or values.requires_grad):
        _core.become(t, _with_item(t, key, values))
        return
    chosen = _Selection(t, key)
    _core.assign(chosen.view, chosen.assigned(values, in_place=True))


def _with_item(t: Tensor, key: Any, values: Tensor) -> Tensor:
    """A copy of t after the assignment, with gradients."""
    chosen = _Selection(t, key)
    view = chosen.assigned(values, in_place=False)
    view = _core.permute(view, sorted(chosen.order, key=chosen.order.__getitem__))
    if chosen.arrays and all(entry in (None, ..., slice(None)) for entry in chosen.basic):
        return view.reshape(t.shape)
    places = arange(t.size, dtype="int32", device=t.device).reshape(t.shape)[chosen.basic]
    flat = _core.scatter(t.reshape(-1), places.reshape(-1), 0, view.reshape(-1), "last", True)
    return flat.reshape(t.shape)


class _Selection:
    """A key, split into a basic one and the arrays that index the view which that gives.

    The view's indexed axes are side by side from `axis` on, where the result has the arrays' shape.
    """

    def __init__(self, t: Tensor, key: Any) -> None:
        entries = [_entry(entry) for entry in (key if isinstance(key, tuple) else (key,))]
        spare = t.ndim - sum(map(_axes_used, entries))
        if spare < 0 or sum(entry is ... for entry in entries) > 1:
            raise IndexError(f"the index has too many entries for shape {t.shape}")
        self.t = t
        self.arrays: list[Array] = []
        self.axes: list[int] = []
        basic: list[Any] = []
        picking: list[int] = []  # integers count as arrays in placing the result's axes
        at = self.axis = 0
        for number, entry in enumerate(entries):
            if isinstance(entry, int | Tensor | np.ndarray):
                self.axis = self.axis if picking else at
                picking.append(number)
            if isinstance(entry, _ARRAYS):
                used = _axes_used(entry)
                basic += [slice(None)] * used or [None]
                self.arrays.append(entry if used else entry.reshape(1))
                self.axes += range(at, at := at + max(used, 1))
            else:
                basic.append(entry)
                at += spare if entry is ... else not isinstance(entry, int)
        self.basic = tuple(basic)
        self.view = t[self.basic]
        self.order = list(range(self.view.ndim))
        if self.arrays and picking[-1] - picking[0] >= len(picking):
            self.axis, self.order = 0, self.axes + [a for a in self.order if a not in self.axes]
            self.view = _core.permute(self.view, self.order)
        self.is_one_mask = len(self.arrays) == 1 and _is_mask(self.arrays[0])
        self.sizes = self._sizes()

    def _sizes(self) -> list[int]:
        """How many positions each array chooses among."""
        sizes, rest = [], self.view.shape[self.axis :]
        for array in self.arrays:
            covered, rest = rest[: _axes_used(array)], rest[_axes_used(array) :]
            if _is_mask(array) and array.shape != covered:
                raise IndexError(f"a mask of shape {array.shape} does not fit axes of {covered}")
            sizes.append(math.prod(covered))
        return sizes

    def table(self) -> Tensor:
        """The view with its indexed axes as one. A copy, unless their strides allow it."""
        shape, end = self.view.shape, self.axis + len(self.axes)
        return self.view.reshape((*shape[: self.axis], math.prod(self.sizes), *shape[end:]))

    def index(self, writing: bool = False) -> Tensor:
        """Positions along that axis."""
        device, pairs = self.t.device, list(zip(self.arrays, self.sizes, strict=True))
        indices = [_positions(array, size, device) for array, size in pairs]
        if len(indices) > 1:
            try:
                np.broadcast_shapes(*(index.shape for index in indices))
            except ValueError:
                shapes = ", ".join(str(index.shape) for index in indices)
                raise IndexError(f"indices of shapes {shapes} do not broadcast") from None
        flat = flattened(indices, self.sizes)
        for array, size in pairs if writing else []:
            if isinstance(array, Tensor) and is_checked_late(array):
                # One bad index puts them all out of range, and so nothing is written.
                wide = array.to(device).astype("int64")
                fits = reductions.all((wide >= -size) & (wide < size))
                flat = elementwise.where(fits, flat.astype("int32"), math.prod(self.sizes))
        return flat

    def assigned(self, values: Tensor, in_place: bool) -> Tensor:
        """What the view becomes. With `in_place` it may be changed itself, and is then returned."""
        view, axis = self.view, self.axis
        if not self.arrays:
            return _spread(values, view.shape)
        after = view.shape[axis + len(self.axes) :]
        if self.is_one_mask and (values.ndim <= len(after) or values.shape[-len(after) - 1] == 1):
            return self._filled(values, view.shape[:axis], after)
        table, index = self.table(), self.index(writing=True)
        values = _spread(values, resized(table.shape, axis, *index.shape))
        values = values.reshape(resized(table.shape, axis, index.size))
        line = index.reshape(resized([1] * table.ndim, axis, index.size))
        scatter = _core.scatter_into if in_place else _core.scatter
        table = scatter(table, line, axis, values, "last", self.is_one_mask)
        return view if _core.same_storage(table, view) else table.reshape(view.shape)

    def _filled(self, values: Tensor, before: Sequence[int], after: Sequence[int]) -> Tensor:
        """The same values wherever the one mask is true, which needs no positions."""
        mask = asarray(self.arrays[0], device=self.t.device)
        values = _spread(values, (*before, 1, *after)).reshape((*before, *[1] * mask.ndim, *after))
        return elementwise.where(mask.reshape((*mask.shape, *[1] * len(after))), values, self.view)


def _entry(entry: Any) -> Any:
    """None, ..., a slice, an int, or an array of integers or bool."""
    if entry is None or entry is ... or isinstance(entry, slice):
        return entry
    if isinstance(entry, numbers.Integral) and not isinstance(entry, bool):
        return operator.index(entry)
    array = entry if isinstance(entry, Tensor) else np.asarray(entry)
    return array if _is_mask(array) else integers(array)


def _is_mask(array: Array) -> bool:
    return array._dtype_name == "bool" if isinstance(array, Tensor) else array.dtype.kind == "b"


def _axes_used(entry: Any) -> int:
    if isinstance(entry, _ARRAYS) and _is_mask(entry):
        return entry.ndim
    return entry is not None and entry is not ...


def _positions(array: Array, size: int, device: str) -> Tensor:
    if not _is_mask(array):
        return checked(array, size, device)
    if isinstance(array, Tensor):
        return true_positions(array, "t[mask]", "; use ng.where").to(device)
    return asarray(np.flatnonzero(array), device=device)


def _spread(values: Tensor, shape: tuple[int, ...]) -> Tensor:
    """As NumPy assigns: spare leading axes of size 1 do no harm."""
    spare = max(values.ndim - len(shape), 0)
    if spare and math.prod(values.shape[:spare]) == 1:
        values = values.reshape(values.shape[spare:])
    return _core.broadcast(values, shape)
