"""Matrix and tensor products."""

from ..tensor import Tensor, require_tensor

__all__ = ["matmul"]


def matmul(a: Tensor, b: Tensor, /) -> Tensor:
    return require_tensor(a) @ b
