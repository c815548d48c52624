"""Tables that ops keep on a device. They may be made inside ng.compile, and outlive it."""

import functools
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core
from ..tensor import Tensor

_RAMP = 4096


def device_id(device: str | None) -> str:
    return _core.open_device(device)[0]


def constant(array: NDArray[Any], device: str) -> Tensor:
    """A tensor that has these values at once, even during a recording."""
    t = _core.allocate(device, array.dtype.name, array.shape)
    _core.write(t, np.ascontiguousarray(array))
    return t


def counting(count: int, device: str, start: Tensor | int = 0) -> Tensor:
    """`count` int32 numbers from `start`, made on the device. They wrap around."""
    ramp = _ramp(device)
    if count <= _RAMP:
        return ramp[:count] + start
    firsts = _core.map("fma", counting(-(-count // _RAMP), device), _RAMP, start)
    return _core.reshape(firsts[:, None] + ramp, -1)[:count]


@functools.cache
def _ramp(device: str) -> Tensor:
    return constant(np.arange(_RAMP, dtype=np.int32), device)
