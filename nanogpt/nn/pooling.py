"""Maxima and means over sliding windows, with PyTorch's arguments.

Inputs and results are as in convolution. The stride is the kernel's size unless it is given.
"""

from .. import _core
from ..arguments import integer
from ..tensor import Tensor
from .convolution import PerAxis

__all__ = [
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
]


def max_pool1d(
    input: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The maximum of each window over [length], or NaN if it holds one."""
    return _core.max_pool(1, input, kernel_size, stride, padding, dilation, ceil_mode, False)[0]


def max_pool2d(
    input: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The maximum of each window over [height, width], or NaN if it holds one."""
    return _core.max_pool(2, input, kernel_size, stride, padding, dilation, ceil_mode, False)[0]


def max_pool3d(
    input: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    dilation: PerAxis = 1,
    ceil_mode: bool = False,
) -> Tensor:
    """The maximum of each window over [depth, height, width], or NaN if it holds one."""
    return _core.max_pool(3, input, kernel_size, stride, padding, dilation, ceil_mode, False)[0]


def avg_pool1d(
    input: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window over [length]."""
    divisor = _divisor(divisor_override)
    return _core.mean_pool(
        1, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor
    )


def avg_pool2d(
    input: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window over [height, width]."""
    divisor = _divisor(divisor_override)
    return _core.mean_pool(
        2, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor
    )


def avg_pool3d(
    input: Tensor,
    kernel_size: PerAxis,
    stride: PerAxis | None = None,
    padding: PerAxis = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window over [depth, height, width]."""
    divisor = _divisor(divisor_override)
    return _core.mean_pool(
        3, input, kernel_size, stride, padding, ceil_mode, count_include_pad, divisor
    )


def _divisor(override: int | None) -> int:
    return 0 if override is None else integer("divisor_override", override, 1, 2**31 - 1)
