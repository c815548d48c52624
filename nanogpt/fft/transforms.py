"""The transforms along one axis or several.

The input is cut or padded with zeros to fit `n`, or the sizes `s`. `norm` names the direction that
divides by the length; with "ortho" both divide by its root.
"""

import math
from collections.abc import Sequence
from typing import Literal

from .. import ops
from ..arguments import integer
from ..ops.constants import counting
from ..ops.manipulation import axes_of
from ..ops.positions import axis_of
from ..tensor import Tensor, require_tensor
from .steps import transform

Norm = Literal["backward", "ortho", "forward"]
Numbers = Sequence[int] | None

__all__ = ["fft", "fftn", "hfft", "ifft", "ifftn", "ihfft", "irfft", "irfftn", "rfft", "rfftn"]

_FORWARD, _BACKWARD = -1, 1  # the exponent's sign


def fft(x: Tensor, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    return _along(x, n, axis, _FORWARD, norm, "complex")


def ifft(x: Tensor, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    return _along(x, n, axis, _BACKWARD, norm, "complex")


def rfft(x: Tensor, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The first `n // 2 + 1` frequencies of real numbers. The others are their conjugates."""
    return _along(x, n, axis, _FORWARD, norm, "from real")


def irfft(x: Tensor, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The n real numbers whose `rfft` is x. By default n is even."""
    return _along(x, n, axis, _BACKWARD, norm, "to real")


def hfft(x: Tensor, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    """The real spectrum of a signal that goes on as the conjugate mirror image of x."""
    return _along(x, n, axis, _FORWARD, norm, "to real")


def ihfft(x: Tensor, /, *, n: int | None = None, axis: int = -1, norm: Norm = "backward") -> Tensor:
    return _along(x, n, axis, _BACKWARD, norm, "from real")


def fftn(
    x: Tensor, /, *, s: Numbers = None, axes: Numbers = None, norm: Norm = "backward"
) -> Tensor:
    return _over(x, _lengths(x, s, axes), _FORWARD, norm)


def ifftn(
    x: Tensor, /, *, s: Numbers = None, axes: Numbers = None, norm: Norm = "backward"
) -> Tensor:
    return _over(x, _lengths(x, s, axes), _BACKWARD, norm)


def rfftn(
    x: Tensor, /, *, s: Numbers = None, axes: Numbers = None, norm: Norm = "backward"
) -> Tensor:
    """`rfft` along the last of the axes, and `fft` along the others."""
    *others, (n, axis) = _lengths(x, s, axes)
    return _over(rfft(x, n=n, axis=axis, norm=norm), others, _FORWARD, norm)


def irfftn(
    x: Tensor, /, *, s: Numbers = None, axes: Numbers = None, norm: Norm = "backward"
) -> Tensor:
    *others, (n, axis) = _lengths(x, s, axes)
    return irfft(_over(x, others, _BACKWARD, norm), n=n, axis=axis, norm=norm)


def _lengths(x: Tensor, s: Numbers, axes: Numbers) -> list[tuple[int | None, int]]:
    """Each axis with its n."""
    if axes is None:
        axes = range(require_tensor(x).ndim) if s is None else range(-len(s), 0)
    found = axes_of(x, axes)
    if not found:
        raise ValueError(f"there is no axis to transform in {tuple(axes)} of shape {x.shape}")
    if s is None:
        return [(None, a) for a in found]
    if len(s) != len(found):
        raise ValueError(f"s={s} and axes={axes} differ in length")
    return [(x.shape[a] if n == -1 else n, a) for n, a in zip(s, found, strict=True)]


def _over(x: Tensor, lengths: list[tuple[int | None, int]], sign: int, norm: Norm) -> Tensor:
    for n, axis in reversed(lengths):
        x = _along(x, n, axis, sign, norm, "complex")
    return x


def _along(
    x: Tensor,
    n: int | None,
    axis: int,
    sign: int,
    norm: Norm,
    form: Literal["complex", "from real", "to real"],
) -> Tensor:
    x = ops.moveaxis(x, axis_of(x, axis), -1)
    *batch, size = x.shape
    if x._dtype_name != "complex64":
        x = x.astype("float32")
    elif form == "from real":
        raise TypeError("this transform is of real numbers, not of complex64; use fft or ifft")
    if n is None:
        n = 2 * (size - 1) if form == "to real" else size
    n = integer("the length of a transform", n, 1)
    half = n // 2 + 1
    rows = x.reshape(math.prod(batch), size)[:, : half if form == "to real" else n]
    if not size:
        rows = ops.pad(rows, ((0, 0), (0, 1)))
    if form == "to real":  # a frequency also stands for its mirror image, unless that is itself
        rows = rows * ops.where(counting(rows.shape[1], x.device) * 2 % n == 0, 1.0, 2.0)
    count = half if form == "from real" else n
    result = transform(rows, n, sign, _scale(n, sign, norm), count, form == "to real")
    return ops.moveaxis(result.reshape(*batch, count), -1, axis)


def _scale(n: int, sign: int, norm: Norm) -> float:
    if norm not in ("backward", "ortho", "forward"):
        raise ValueError(f"norm must be 'backward', 'ortho' or 'forward', not {norm!r}")
    if norm == "ortho":
        return 1 / math.sqrt(n)
    return 1 / n if (norm == "forward") == (sign == _FORWARD) else 1
