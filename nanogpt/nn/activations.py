"""Activations."""

from .. import _core, ops
from ..tensor import Tensor

__all__ = ["gelu", "relu2", "silu", "softmax"]


def gelu(x: Tensor, /) -> Tensor:
    """GELU, in its tanh form."""
    return _core.map("gelu", x)


def silu(x: Tensor, /) -> Tensor:
    return _core.map("silu", x)


def relu2(x: Tensor, /) -> Tensor:
    """max(x, 0) squared."""
    return _core.map("relu2", x)


def softmax(x: Tensor, /, axis: int = -1) -> Tensor:
    weights = ops.exp(x - ops.max(x.detach(), axis=axis, keepdims=True))
    return (weights / ops.sum(weights, axis=axis, dtype="float32", keepdims=True)).astype(x.dtype)
