"""Attention, and rotary positions."""

import math

import numpy as np
from numpy.typing import NDArray

from .. import _core, ops
from ..arguments import number
from ..ops.types import require_floats
from ..tensor import Operand, Tensor, asarray, require_tensor

__all__ = ["attention", "rope", "scaled_dot_product_attention"]

LARGEST_FLASH_HEAD = 256  # NG_MAX_HEAD


def rope_turns(head_size: int, base: float) -> NDArray[np.int32]:
    """Each rotary pair's angle per position, in units of 2**-32 turns.

    A position times this wraps exactly, so angles stay accurate however long a text grows.
    """
    radians = number("the rotary base", base, "(0, inf)") ** -(
        np.arange(0, head_size - 1, 2) / head_size
    )
    units = np.rint(radians / (2 * np.pi) % 1 * 2**32)
    return units.astype(np.int64).astype(np.int32)


def rope(x: Tensor, positions: Operand | None = None, *, base: float = 10000.0) -> Tensor:
    """Rotates each adjacent pair of x [..., length, size] by an angle that grows with its position.

    The positions are integers that broadcast to [..., length]; by default 0, 1, 2 and so on.
    """
    if require_floats(x).ndim < 2 or x.shape[-1] % 2:
        raise ValueError(f"x must be [..., length, size] with an even size, not {x.shape}")
    at = asarray(np.arange(x.shape[-2]) if positions is None else positions, device=x.device)
    if at._dtype_name not in ("int32", "int64"):
        raise TypeError(f"positions must be integers, not {at.dtype}")
    turns = asarray(rope_turns(x.shape[-1], base), device=x.device)
    angles = (at.astype("int32")[..., None] * turns) * (2 * math.pi / 2**32)
    pairs = _core.as_complex(x.reshape(*x.shape[:-1], x.shape[-1] // 2, 2))
    rotated = pairs * ops.complex(ops.cos(angles), ops.sin(angles))
    return _core.as_real(rotated).reshape(x.shape).astype(x.dtype)


def scaled_dot_product_attention(
    q: Tensor,
    k: Tensor,
    v: Tensor,
    mask: Operand | None = None,
    *,
    causal: bool = False,
    scale: float | None = None,
) -> Tensor:
    """softmax(q @ k.mT * scale) @ v, on tensors [..., length, size].

    Args:
        mask: Broadcasts to [..., queries, keys]. Booleans say which keys a query sees, and floats
            are added to the scores. A query that sees none gives zeros.
        causal: Query i sees the keys up to i.
        scale: 1 / sqrt(size) by default.
    """
    if min(require_tensor(t).ndim for t in (q, k, v)) < 2:
        raise ValueError(f"q, k and v need two axes or more, not {q.shape}, {k.shape}, {v.shape}")
    length, size = q.shape[-2:]
    alike = q.shape == k.shape == v.shape and q.size and size <= LARGEST_FLASH_HEAD
    if causal and alike and mask is None and scale is None:
        return attention(
            _core.concat((q, k, v), q.ndim - 1).reshape(-1, length, 3 * size), 1
        ).reshape(q.shape)
    scores = (q * (max(size, 1) ** -0.5 if scale is None else scale) @ k.mT).astype("float32")
    if mask is not None:
        given = asarray(mask, device=q.device)
        if not ops.isdtype(given.dtype, ("bool", "real floating")):
            raise TypeError(f"a mask of {given.dtype} is ambiguous; convert it to bool or float")
        scores = ops.where(given, scores, -math.inf) if given.dtype == bool else scores + given
    if causal:
        queries, keys = (ops.arange(n, dtype="int32", device=q.device) for n in scores.shape[-2:])
        scores = ops.where(keys <= queries[:, None], scores, -math.inf)
    if scores.size:
        top = ops.max(scores.detach(), axis=-1, keepdims=True)
        scores = scores - ops.where(top == -math.inf, 0, top)
    weights = ops.exp(scores)
    total = ops.sum(weights, axis=-1, keepdims=True)
    return (weights / ops.where(total == 0, 1, total)).astype(v.dtype) @ v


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
        head_size = qkv.shape[-1] // max(heads + 2 * kv_heads, 1)
        turns = asarray(rope_turns(head_size, rope_base), device=qkv.device)
    return _core.attention(qkv, heads, kv_heads, turns, qk_norm, epsilon)
