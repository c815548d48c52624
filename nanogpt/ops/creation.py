"""New tensors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .. import _core
from ..dtypes import dtype_name, float32
from ..tensor import Tensor, asarray

Shape = int | Sequence[int]
EXACT_IN_FLOAT32 = 2**24  # kernels take their constants in that type

__all__ = ["from_dlpack", "full", "ones", "zeros"]


def full(
    shape: Shape, fill_value: float, *, dtype: DTypeLike = float32, device: str | None = None
) -> Tensor:
    name = dtype_name(dtype)
    if name == "int32" and not abs(fill_value) <= EXACT_IN_FLOAT32:
        return _core.broadcast(asarray(fill_value, dtype=name, device=device), shape).copy()
    return _core.full(device, name, shape, fill_value)


def zeros(shape: Shape, *, dtype: DTypeLike = float32, device: str | None = None) -> Tensor:
    return full(shape, 0, dtype=dtype, device=device)


def ones(shape: Shape, *, dtype: DTypeLike = float32, device: str | None = None) -> Tensor:
    return full(shape, 1, dtype=dtype, device=device)


def from_dlpack(x: Any, /, *, device: str | None = "cpu") -> Tensor:
    """A tensor from another library's CPU array, sharing its memory if it stays on the CPU."""
    return asarray(np.from_dlpack(x), device=device)
