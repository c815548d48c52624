"""Borders around a tensor."""

from collections.abc import Sequence
from typing import Literal

import numpy as np

from .. import _core
from ..tensor import Tensor, require_tensor
from .creation import full
from .manipulation import tiled
from .positions import along, resized

Mode = Literal["constant", "edge", "reflect", "symmetric"]

__all__ = ["pad"]


def pad(
    x: Tensor,
    /,
    pad_width: int | Sequence[int] | Sequence[Sequence[int]],
    mode: Mode = "constant",
    *,
    constant_values: complex | Sequence[complex] | Sequence[Sequence[complex]] = 0,
) -> Tensor:
    """x with a border, as from np.pad.

    Args:
        pad_width: One width, a pair (before, after), or a pair for each axis.
        mode: "edge" repeats the outermost elements, "symmetric" mirrors x, and "reflect" mirrors it
            without repeating them.
        constant_values: For "constant", in the same forms as the widths.
    """
    if mode not in ("constant", "edge", "reflect", "symmetric"):
        raise ValueError(f"mode must be constant, edge, reflect or symmetric, not {mode!r}")
    widths = _pairs("pad_width", pad_width, require_tensor(x))
    values = _pairs("constant_values", constant_values, x)
    if not all(isinstance(width, int) and width >= 0 for pair in widths for width in pair):
        raise ValueError(f"pad_width must be whole numbers of at least 0, not {pad_width}")
    axes = [axis for axis in range(x.ndim) if any(widths[axis])]
    if not axes:
        return x.copy()
    if x.requires_grad and _core.grad_enabled():
        for axis in axes:
            before, after = _borders(x, axis, widths[axis], mode, values[axis])
            x = _core.concat((before, x, after), axis)
        return x

    # Without a gradient, x is copied once and the borders grow around it in place.
    shape = [n + sum(pair) for n, pair in zip(x.shape, widths, strict=True)]
    result = _core.empty(x.device, x._dtype_name, shape)
    done = [slice(pair[0], pair[0] + n) for n, pair in zip(x.shape, widths, strict=True)]
    _core.assign(result[tuple(done)], x)
    if mode != "constant":  # then the order is free, and the slow, narrow borders can read x itself
        axes.reverse()
    for axis in axes:
        borders = _borders(x, axis, widths[axis], mode, values[axis])
        places = slice(done[axis].start), slice(done[axis].stop, None)
        done[axis] = slice(None)
        x = result[tuple(done)]
        for place, border in zip(places, borders, strict=True):
            _core.assign(x[along(axis, place)], border)
    return result


def _pairs(name: str, given: object, x: Tensor) -> list[list[int]]:
    if isinstance(given, int):
        return [[given, given]] * x.ndim
    if isinstance(given, Tensor):
        raise TypeError(f"{name} must be plain numbers, not a Tensor")
    try:
        return np.broadcast_to(np.asarray(given), (x.ndim, 2)).tolist()  # type: ignore[no-any-return]
    except ValueError:
        raise ValueError(f"{name}={given} is no pair for each axis of shape {x.shape}") from None


def _borders(
    x: Tensor, axis: int, widths: Sequence[int], mode: Mode, values: Sequence[complex]
) -> list[Tensor]:
    """What comes before x along the axis, and what comes after it."""
    if mode == "constant":
        numbers = (full((), value, dtype=x.dtype, device=x.device) for value in values)
        shapes = (resized(x.shape, axis, width) for width in widths)
        return list(map(_core.broadcast, numbers, shapes, strict=True))
    if not x.shape[axis]:
        raise ValueError(f"mode {mode!r} cannot extend the empty axis {axis} of shape {x.shape}")
    before = _reversed(_sequel(_reversed(x, axis), axis, widths[0], mode), axis)
    return [before, _sequel(x, axis, widths[1], mode)]


def _reversed(x: Tensor, axis: int) -> Tensor:
    return _core.slice(x, axis, x.shape[axis] - 1, x.shape[axis], -1)


def _sequel(x: Tensor, axis: int, width: int, mode: Mode) -> Tensor:
    size, skipped = x.shape[axis], int(mode == "reflect")
    if mode == "edge" or size == 1:
        return _core.broadcast(_core.slice(x, axis, size - 1, 1, 1), resized(x.shape, axis, width))
    mirrored = _core.slice(x, axis, size - 1 - skipped, size - skipped, -1)
    if width > size - skipped:
        period = _core.concat((mirrored, x[along(axis, slice(skipped, None))]), axis)
        mirrored = tiled(period, axis, -(-width // period.shape[axis]))
    return _core.slice(mirrored, axis, 0, width, 1)
