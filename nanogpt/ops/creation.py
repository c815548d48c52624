"""New tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .. import _core
from ..dtypes import dtype_name, float32
from ..tensor import Tensor, asarray

Shape = int | Sequence[int]

__all__ = ["arange", "from_dlpack", "full", "ones", "zeros"]


def full(
    shape: Shape, fill_value: float, *, dtype: DTypeLike = float32, device: str | None = None
) -> Tensor:
    return _core.full(device, dtype_name(dtype), shape, fill_value)


def zeros(shape: Shape, *, dtype: DTypeLike = float32, device: str | None = None) -> Tensor:
    return full(shape, 0, dtype=dtype, device=device)


def ones(shape: Shape, *, dtype: DTypeLike = float32, device: str | None = None) -> Tensor:
    return full(shape, 1, dtype=dtype, device=device)


def arange(
    start: float,
    /,
    stop: float | None = None,
    step: float = 1,
    *,
    dtype: DTypeLike | None = None,
    device: str | None = None,
) -> Tensor:
    if step == 0:
        raise ValueError("step must not be 0")
    values = np.arange(*((0, start) if stop is None else (start, stop)), step)
    default = "float32" if values.dtype.kind == "f" else "int64"
    return asarray(values, dtype=default if dtype is None else dtype, device=device)


def from_dlpack(x: Any, /, *, device: str | None = "cpu") -> Tensor:
    """A tensor from another library's CPU array, sharing its memory if it stays on the CPU."""
    return asarray(np.from_dlpack(x), device=device)
