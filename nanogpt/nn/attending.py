"""Attention, and rotary positions."""

import numpy as np
from numpy.typing import NDArray

from .. import _core
from ..tensor import Tensor, asarray

__all__ = ["attention", "rope_turns"]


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
