"""Activations."""

from .. import _core, ops
from ..ops.elementwise import unary
from ..ops.types import require_floats
from ..tensor import Operand, Tensor

__all__ = [
    "elu",
    "gelu",
    "leaky_relu",
    "log_softmax",
    "prelu",
    "relu",
    "relu2",
    "relu6",
    "selu",
    "sigmoid",
    "silu",
    "softmax",
    "softplus",
]

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805

relu = unary("relu", "max(x, 0).")
relu2 = unary("relu2", "max(x, 0) squared.")
gelu = unary("gelu", "GELU, in its tanh form.")
silu = unary("silu", "x * sigmoid(x).")
sigmoid = unary("sigmoid", "1 / (1 + exp(-x)).")
softplus = unary("softplus", "log(1 + exp(x)).")
relu6 = unary("relu6", "min(max(x, 0), 6).")


def leaky_relu(x: Tensor, /, slope: float = 0.01) -> Tensor:
    return _core.map("leaky_relu", x, slope)


def prelu(x: Tensor, slope: Operand, /) -> Tensor:
    """leaky_relu with slopes that can be trained. They broadcast: [C, 1, 1] is one per channel."""
    return _core.map("leaky_relu", x, slope)


def elu(x: Tensor, /, alpha: float = 1.0) -> Tensor:
    """x above 0, and alpha * (exp(x) - 1) below."""
    return _core.map("elu", x, alpha, 1)


def selu(x: Tensor, /) -> Tensor:
    return _core.map("elu", x, _SELU_ALPHA, _SELU_SCALE)


def _below_maximum(x: Tensor, axis: int) -> Tensor:
    wide = require_floats(x).astype("float32")
    return wide - ops.max(wide.detach(), axis=axis, keepdims=True) if x.size else wide


def softmax(x: Tensor, /, axis: int = -1) -> Tensor:
    weights = ops.exp(_below_maximum(x, axis))
    return (weights / ops.sum(weights, axis=axis, keepdims=True)).astype(x.dtype)


def log_softmax(x: Tensor, /, axis: int = -1) -> Tensor:
    shifted = _below_maximum(x, axis)
    return (shifted - ops.log(ops.sum(ops.exp(shifted), axis=axis, keepdims=True))).astype(x.dtype)
