"""The same elements in other arrangements. Results are views unless they join or repeat."""

import itertools
import math
import operator
from collections.abc import Sequence

import numpy as np

from .. import _core
from ..arguments import integer
from ..tensor import Operand, Tensor, on_one_device, require_tensor
from .creation import Shape, diagonal_slice, matrix_shape
from .positions import along, axis_of, resized

Axes = int | Sequence[int]

__all__ = [
    "broadcast_arrays",
    "broadcast_shapes",
    "broadcast_to",
    "concat",
    "expand_dims",
    "flip",
    "matrix_transpose",
    "moveaxis",
    "permute_dims",
    "reshape",
    "roll",
    "split",
    "squeeze",
    "stack",
    "tile",
    "unstack",
]


def reshape(x: Tensor, /, shape: Shape, *, copy: bool | None = None) -> Tensor:
    """A view where the layout allows. copy=True always copies, and False raises rather than."""
    result = _core.reshape(x, shape)
    if copy is None:
        return result
    is_view = _core.may_overlap(x, result)
    if not (copy or is_view):
        raise ValueError(f"this tensor of shape {x.shape} needs a copy to get shape {shape}")
    return result.copy() if copy and is_view else result


def permute_dims(x: Tensor, /, axes: Sequence[int]) -> Tensor:
    return _core.permute(x, axes)


def matrix_transpose(x: Tensor, /) -> Tensor:
    """The last two axes swapped."""
    matrix_shape(x)
    return _core.permute(x, (*range(x.ndim - 2), -1, -2))


def moveaxis(x: Tensor, source: Axes, destination: Axes, /) -> Tensor:
    """Some axes in new places, and the others in their old order."""
    moved, places = axes_of(x, source), axes_of(x, destination)
    if len(moved) != len(places):
        raise ValueError(f"source {source} and destination {destination} differ in length")
    order = [a for a in range(x.ndim) if a not in moved]
    for place, axis in sorted(zip(places, moved, strict=True)):
        order.insert(place, axis)
    return _core.permute(x, order)


def broadcast_to(x: Tensor, /, shape: Shape) -> Tensor:
    return _core.broadcast(x, shape)


def broadcast_shapes(*shapes: Shape) -> tuple[int, ...]:
    return np.broadcast_shapes(*shapes)


def broadcast_arrays(*arrays: Operand) -> list[Tensor]:
    tensors = on_one_device(*arrays) if arrays else ()
    shape = broadcast_shapes(*(x.shape for x in tensors))
    return [_core.broadcast(x, shape) for x in tensors]


def expand_dims(x: Tensor, /, axis: Axes = 0) -> Tensor:
    """New axes of size 1, at these places in the result."""
    shape, asked = list(require_tensor(x).shape), listed(axis)
    ndim = len(shape) + len(asked)
    places = {a % ndim for a in asked if -ndim <= a < ndim}
    if len(places) != len(asked):  # the standard asks for IndexError, and NumPy's is both
        raise np.exceptions.AxisError(f"axis={axis} names no new axes for shape {x.shape}")
    for place in sorted(places):
        shape.insert(place, 1)
    return _core.reshape(x, shape)


def squeeze(x: Tensor, /, axis: Axes | None = None) -> Tensor:
    """Without these axes of size 1, or without all such."""
    shape = require_tensor(x).shape
    axes = [a for a, n in enumerate(shape) if n == 1] if axis is None else axes_of(x, axis)
    if any(shape[a] != 1 for a in axes):
        raise ValueError(f"axis={axis} of shape {shape} does not have size 1")
    return _core.reshape(x, [n for a, n in enumerate(shape) if a not in axes])


def concat(arrays: Sequence[Operand], /, *, axis: int | None = 0) -> Tensor:
    """The tensors joined along an axis. With None they are flattened first."""
    parts = _parts(arrays)
    if axis is None:
        return _core.concat(tuple(_core.reshape(x, -1) for x in parts), 0)
    return _core.concat(tuple(parts), axis_of(parts[0], axis))


def stack(arrays: Sequence[Operand], /, *, axis: int = 0) -> Tensor:
    """Tensors of one shape joined along a new axis."""
    parts = _parts(arrays)
    for x in parts:
        if x.shape != parts[0].shape:
            raise ValueError(f"cannot stack shapes {parts[0].shape} and {x.shape}")
    shape = expand_dims(parts[0], operator.index(axis)).shape
    return _core.concat(tuple(_core.reshape(x, shape) for x in parts), axis % len(shape))


def unstack(x: Tensor, /, *, axis: int = 0) -> tuple[Tensor, ...]:
    """The tensors that `stack` would join into x."""
    return tuple(moveaxis(x, axis_of(x, axis), 0))


def split(x: Tensor, indices_or_sections: int | Sequence[int], /, axis: int = 0) -> list[Tensor]:
    """That many equal parts, or the parts between those positions."""
    axis = axis_of(x, axis)
    size = x.shape[axis]
    if np.ndim(indices_or_sections):
        cuts = [0, *listed(indices_or_sections), size]
    else:
        count = integer("the number of sections", indices_or_sections, 1)
        if size % count:
            raise ValueError(f"axis {axis} of shape {x.shape} has no {count} equal parts")
        cuts = [i * (size // count) for i in range(count + 1)]
    return [x[along(axis, slice(*ends))] for ends in itertools.pairwise(cuts)]


def tile(x: Tensor, repetitions: Shape, /) -> Tensor:
    """x repeated whole along its last axes, with new first axes if it has too few."""
    counts = [integer("a repetition", count) for count in listed(repetitions)]
    result = require_tensor(x)[(None,) * (len(counts) - x.ndim)]
    for axis, count in enumerate(counts, result.ndim - len(counts)):
        if count != 1:
            result = tiled(result, axis, count)
    return result if any(count != 1 for count in counts) else result.copy()


def flip(x: Tensor, /, *, axis: Axes | None = None) -> Tensor:
    """These axes, or all, in reverse order."""
    every = range(require_tensor(x).ndim)
    axes = every if axis is None else axes_of(x, axis)
    return x[tuple(slice(None, None, -1 if a in axes else 1) for a in every)]


def roll(x: Tensor, /, shift: Axes, *, axis: Axes | None = None) -> Tensor:
    """Elements moved on along these axes, or in the flattened x. The last ones come first."""
    if axis is None:
        return _core.reshape(roll(_core.reshape(x, -1), shift, axis=0), x.shape)
    shifts, axes = listed(shift), [axis_of(x, a) for a in listed(axis)]
    if 1 not in (len(shifts), len(axes)) and len(shifts) != len(axes):
        raise ValueError(f"shift={shift} does not fit axis={axis}")
    if not (shifts and axes):
        return require_tensor(x).copy()
    for i in range(max(len(shifts), len(axes))):
        a = axes[i % len(axes)]
        cut = -shifts[i % len(shifts)] % max(x.shape[a], 1)
        x = _core.concat((x[along(a, slice(cut, None))], x[along(a, slice(cut))]), a)
    return x


def axes_of(x: Tensor, axis: Axes) -> list[int]:
    """Distinct axes, counted from the start."""
    axes = [axis_of(x, a) for a in listed(axis)]
    if len(set(axes)) != len(axes):
        raise ValueError(f"axis={axis} names an axis of shape {x.shape} twice")
    return axes


def diagonal_of(x: Tensor, offset: int, row_axis: int, column_axis: int) -> Tensor:
    """The two axes give way to a last one along their diagonal."""
    x = moveaxis(x, (row_axis, column_axis), (-2, -1))
    if x._strides[-2] < x._strides[-1]:  # then it is the transpose that flattens without a copy
        x, offset = matrix_transpose(x), -offset
    *batch, rows, columns = x.shape
    return _core.reshape(x, (*batch, rows * columns))[..., diagonal_slice(rows, columns, offset)]


def tiled(x: Tensor, axis: int, count: int) -> Tensor:
    """x joined to itself along one axis."""
    outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis:])
    copies = _core.broadcast(_core.reshape(x, (outer, 1, inner)), (outer, count, inner)).copy()
    return _core.reshape(copies, resized(x.shape, axis, count * x.shape[axis]))


def listed(numbers: Axes) -> list[int]:
    if isinstance(numbers, int):
        return [numbers]
    several = isinstance(numbers, tuple | list) or np.ndim(numbers)
    return list(map(operator.index, numbers if several else [numbers]))  # type: ignore[arg-type]


def _parts(arrays: Sequence[Operand]) -> Sequence[Tensor]:
    if not len(arrays):
        raise ValueError("there must be at least one tensor to join")
    return on_one_device(*arrays)
