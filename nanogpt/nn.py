"""The fused layers that the models are made of, each with its gradient."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from . import _core, ops
from .ids import ids_on
from .tensor import Tensor, asarray, require_tensor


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


def rope_turns(head_size: int, base: float) -> NDArray[np.int32]:
    """Each rotary pair's angle per position, in units of 2**-32 turns.

    A position times this wraps exactly, so angles stay accurate however long a text grows.
    """
    radians = base ** -(np.arange(0, head_size - 1, 2) / head_size)
    units = np.rint(radians / (2 * np.pi) % 1 * 2**32)
    return units.astype(np.int64).astype(np.int32)


def attention(
    qkv: Tensor,
    heads: int,
    *,
    kv_heads: int | None = None,
    rope_base: float | None = None,
    qk_norm: bool = False,
    epsilon: float = 1e-8,
) -> Tensor:
    """Causal flash attention.

    Args:
        qkv: [batch, length, (heads + 2 * kv_heads) * head_size]: queries, keys, then values.
        kv_heads: Fewer than `heads` for grouped-query attention.
        rope_base: Rotates adjacent pairs of the queries and keys by their position.
        qk_norm: Then applies rms_norm to each query and key.

    Returns:
        [batch, length, heads * head_size].
    """
    kv_heads = heads if kv_heads is None else kv_heads
    turns = None
    if rope_base is not None:
        if not rope_base > 0:
            raise ValueError(f"rope_base must be positive, not {rope_base}")
        head_size = qkv.shape[-1] // max(heads + 2 * kv_heads, 1)
        turns = asarray(rope_turns(head_size, rope_base), device=qkv.device)
    return _core.attention(qkv, heads, kv_heads, turns, qk_norm, epsilon)


def cross_entropy(
    logits: Tensor, targets: ArrayLike | Tensor, *, label_smoothing: float = 0.0
) -> Tensor:
    """The mean loss of logits [..., classes] for targets [...]. Targets of -1 do not count."""
    require_tensor(logits)
    classes = logits.shape[-1] if logits.shape else 0
    targets = ids_on(logits.device, targets, classes, targets=True)
    return _core.cross_entropy(logits, targets, label_smoothing)
