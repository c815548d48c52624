"""Activations."""

from .. import _core, ops
from ..tensor import Tensor

__all__ = ["gelu", "relu2", "silu", "softmax"]


def gelu(x: Tensor, /) -> Tensor:
    """GELU, in its tanh form."""
    return _core.map("activate", x, 1, 0, "gelu")


def silu(x: Tensor, /) -> Tensor:
    return _core.map("activate", x, 1, 0, "silu")


def relu2(x: Tensor, /) -> Tensor:
    """max(x, 0) squared."""
    return _core.map("activate", x, 1, 0, "relu2")


def softmax(x: Tensor, /, axis: int = -1) -> Tensor:
    weights = ops.exp(x - ops.max(x.detach(), axis=axis, keepdims=True))
    return (weights / ops.sum(weights, axis=axis, keepdims=True)).astype(x.dtype)
