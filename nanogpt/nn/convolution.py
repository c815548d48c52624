"""Convolution and its transpose, with PyTorch's arguments.

An input is [batch, channels, *axes] or [channels, *axes], with any strides. A result has the
input's dtype, and its channels lie last in memory, where the next layer reads them fastest.
"""

from typing import Literal

from .. import _core
from ..tensor import Tensor

__all__ = [
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
]

type PerAxis = int | tuple[int, ...] | list[int]
type Padding = PerAxis | Literal["same", "valid"]


def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """Cross-correlates with a weight [outputs, inputs / groups, length]."""
    return _convolve(1, input, weight, bias, stride, padding, dilation, groups)


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """Cross-correlates with a weight [outputs, inputs / groups, height, width]."""
    return _convolve(2, input, weight, bias, stride, padding, dilation, groups)


def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Tensor:
    """Cross-correlates with a weight [outputs, inputs / groups, depth, height, width]."""
    return _convolve(3, input, weight, bias, stride, padding, dilation, groups)


def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Tensor:
    """The transpose of `conv1d`, with a weight [inputs, outputs / groups, length]."""
    return _core.filter_transposed(
        1, input, weight, bias, stride, padding, dilation, groups, output_padding
    )


def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Tensor:
    """The transpose of `conv2d`, with a weight [inputs, outputs / groups, height, width]."""
    return _core.filter_transposed(
        2, input, weight, bias, stride, padding, dilation, groups, output_padding
    )


def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: PerAxis = 1,
    padding: PerAxis = 0,
    output_padding: PerAxis = 0,
    groups: int = 1,
    dilation: PerAxis = 1,
) -> Tensor:
    """The transpose of `conv3d`, with a weight [inputs, outputs / groups, depth, height, width]."""
    return _core.filter_transposed(
        3, input, weight, bias, stride, padding, dilation, groups, output_padding
    )


def _convolve(
    rank: int,
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: PerAxis,
    padding: Padding,
    dilation: PerAxis,
    groups: int,
) -> Tensor:
    if not isinstance(padding, str):
        return _core.filter(rank, x, weight, bias, stride, padding, dilation, groups, False)
    if padding not in ("same", "valid"):
        raise ValueError(f"padding must be numbers, 'same' or 'valid', not {padding!r}")
    return _core.filter(rank, x, weight, bias, stride, 0, dilation, groups, padding == "same")
