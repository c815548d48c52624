"""The same elements in other arrangements."""

from collections.abc import Sequence

from .. import _core
from ..tensor import Tensor

Shape = int | Sequence[int]

__all__ = ["broadcast_to", "permute_dims", "reshape"]


def reshape(x: Tensor, /, shape: Shape) -> Tensor:
    return _core.reshape(x, shape)


def permute_dims(x: Tensor, /, axes: Sequence[int]) -> Tensor:
    return _core.permute(x, axes)


def broadcast_to(x: Tensor, /, shape: Sequence[int]) -> Tensor:
    return _core.broadcast(x, shape)
