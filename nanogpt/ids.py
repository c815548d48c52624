"""Token ids on their way in. Kernels only clamp them, so they are checked here."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import tracing
from .tensor import Tensor, asarray

IGNORED = -1  # a target that does not count in the loss
Batch = tuple[NDArray[np.int32], NDArray[np.int32]]  # ids and their targets


def checked_ids(
    ids: ArrayLike | Tensor, vocab_size: int, targets: bool = False
) -> NDArray[np.int32]:
    """The ids as a contiguous int32 array."""
    array: NDArray[Any] = np.asarray(ids)
    what = "target" if targets else "token id"
    if array.size:
        if array.dtype.kind not in "iu":
            raise TypeError(f"{what}s must be integers, not {array.dtype}")
        for extreme in int(array.min()), int(array.max()):
            if not (IGNORED if targets else 0) <= extreme < vocab_size:
                also = f", or {IGNORED} to be ignored" if targets else ""
                raise ValueError(f"{what} {extreme} is not from 0 to {vocab_size - 1}{also}")
    return np.require(array, np.int32, ["C", "A"])


def ids_on(device: str, ids: ArrayLike | Tensor, vocab_size: int, targets: bool = False) -> Tensor:
    """The ids as a tensor on the device."""
    if not isinstance(ids, Tensor):
        return asarray(checked_ids(ids, vocab_size, targets).copy(), device=device)

    def check() -> None:
        checked_ids(ids, vocab_size, targets)

    tracing.with_values(ids, check)
    return (
        ids.to(device).astype("int32") if ids._dtype_name in ("int64", "uint8") else ids.to(device)
    )
