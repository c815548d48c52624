"""A GPT in plain NumPy. It is analytic, so a complex step gives its exact derivatives."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from ..config import GPTConfig

Array = Any  # of float64 or complex128


def activate(u: Array, name: str | None) -> Array:
    if name == "relu2":
        return np.where(u.real > 0, u * u, 0)
    if name == "gelu":
        return 0.5 * u * (1 + np.tanh(0.7978845608028654 * (u + 0.044715 * u * u * u)))
    return 0.5 * u * (1 + np.tanh(u / 2)) if name == "silu" else u


def norm(
    x: Array, gain: Array = None, shift: Array = None, center: bool = False, epsilon: float = 1e-8
) -> Array:
    x = x - x.mean(-1, keepdims=True) if center else x
    x = x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon)
    return x * (1 if gain is None else gain) + (0 if shift is None else shift)


def layer(
    x: Array,
    weight: Array,
    bias: Array = None,
    activation: str | None = None,
    gated: bool = False,
    residual: Array = None,
) -> Array:
    u = x @ weight + (0 if bias is None else bias)
    gates, values = np.split(u, 2, -1) if gated else (u, 1)
    return activate(gates, activation) * values + (0 if residual is None else residual)


def log_softmax(x: Array) -> Array:
    x = x - x.real.max(-1, keepdims=True)
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


def cross_entropy(logits: Array, targets: Array, smoothing: float = 0.0) -> Array:
    log_p = log_softmax(logits)
    chosen = np.take_along_axis(log_p, np.maximum(targets, 0)[..., None], -1)[..., 0]
    losses = -(1 - smoothing) * chosen - smoothing * log_p.mean(-1)
    return (losses * (targets >= 0)).sum() / max((targets >= 0).sum(), 1)


def rope(x: Array, base: float) -> Array:
    length, size = x.shape[-2:]
    angle = np.arange(length)[:, None] * base ** (-np.arange(0, size, 2) / size)
    even, odd, cos, sin = x[..., ::2], x[..., 1::2], np.cos(angle), np.sin(angle)
    return np.stack([even * cos - odd * sin, even * sin + odd * cos], -1).reshape(x.shape)


def attention_weights(
    qkv: Array,
    heads: int,
    kv_heads: int,
    base: float | None = None,
    qk_norm: bool = False,
    window: int | None = None,
    epsilon: float = 1e-8,
) -> tuple[Array, Array]:
    """The weights [batch, heads, query, key], and the values."""
    batch, length, _ = qkv.shape
    parts = qkv.reshape(batch, length, heads + 2 * kv_heads, -1).transpose(0, 2, 1, 3)
    q, k, v = np.split(parts, [heads, heads + kv_heads], 1)
    if base:
        q, k = rope(q, base), rope(k, base)
    if qk_norm:
        q, k = norm(q, epsilon=epsilon), norm(k, epsilon=epsilon)
    k, v = (np.repeat(t, heads // kv_heads, 1) for t in (k, v))
    age = np.arange(length)[:, None] - np.arange(length)
    scores = q @ k.swapaxes(-1, -2) / np.sqrt(q.shape[-1])
    return np.exp(log_softmax(np.where((age >= 0) & (age < (window or length)), scores, -1e4))), v


def attention(qkv: Array, *args: Any, **kwargs: Any) -> Array:
    weights, v = attention_weights(qkv, *args, **kwargs)
    return (weights @ v).transpose(0, 2, 1, 3).reshape(*qkv.shape[:2], -1)


def gpt(
    config: GPTConfig,
    weights: Mapping[str, Array],
    ids: Array,
    window: int | None = None,
    taps: list[tuple[Array, Array]] | None = None,
) -> Array:
    """Logits. `taps` gets each block's attention weights and output."""
    arch = config.architecture

    def normed(x: Array, name: str) -> Array:
        gain, shift = weights.get(name), weights.get(f"{name}_bias")
        return norm(x, gain, shift, arch.bias, config.epsilon)

    def dense(x: Array, name: str, *args: Any) -> Array:
        return layer(x, weights[name], weights.get(f"{name}_bias"), *args)

    x = weights["token_embedding"][ids]
    if not config.rotary:
        x = x + weights["positional_embedding"][: ids.shape[1]]
    base = config.rope_base if config.rotary else None
    settings = config.n_head, config.kv_heads, base, arch.qk_norm, window, config.epsilon
    for i in range(config.n_layer):
        qkv = dense(normed(x, f"block_{i}_rms1"), f"block_{i}_cAttn")
        x = x + dense(attention(qkv, *settings), f"block_{i}_cProj")
        h = dense(normed(x, f"block_{i}_rms2"), f"block_{i}_mlpHidden", arch.activation, arch.gated)
        x = x + dense(h, f"block_{i}_mlpOut")
        if taps is not None:
            taps.append((attention_weights(qkv, *settings)[0], x))
    table = weights.get("output_embedding", weights["token_embedding"])
    return normed(x, "final_rms_norm") @ table.T
