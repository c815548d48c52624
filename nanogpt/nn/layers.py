"""Layers without a window: linear maps, norms and embeddings."""

from numpy.typing import ArrayLike

from .. import _core
from ..ids import ids_on
from ..tensor import Tensor, require_tensor

__all__ = ["embedding", "layer_norm", "linear", "rms_norm"]


def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    activation: str | None = None,
    residual: Tensor | None = None,
) -> Tensor:
    """`activation(x @ weight + bias) + residual`, in one kernel and in x's precision.

    The activation is None, "gelu", "silu" or "relu2".
    """
    dtype = require_tensor(x)._dtype_name
    return _core.layers(x, None, activation, False, residual, dtype, (weight, None, bias))


def rms_norm(x: Tensor, gain: Tensor | None = None, *, epsilon: float = 1e-8) -> Tensor:
    """`x / sqrt(mean(x**2) + epsilon) * gain`, over the last axis."""
    return _core.norm(x, (gain, None, False, epsilon))


def layer_norm(
    x: Tensor, gain: Tensor | None = None, bias: Tensor | None = None, *, epsilon: float = 1e-5
) -> Tensor:
    """`rms_norm(x - mean(x)) * gain + bias`, over the last axis."""
    return _core.norm(x, (gain, bias, True, epsilon))


def embedding(ids: ArrayLike | Tensor, table: Tensor) -> Tensor:
    """`table[ids]`."""
    dtype = require_tensor(table)._dtype_name
    return _core.embed(ids_on(table.device, ids, len(table)), table, dtype)
