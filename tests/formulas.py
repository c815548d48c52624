"""The ops in plain NumPy. All are analytic, so a complex step gives their exact derivatives."""

import numpy as np


def activate(u, name):
    if name == "relu2":
        return np.where(u.real > 0, u * u, 0)
    if name == "gelu":
        return 0.5 * u * (1 + np.tanh(0.7978845608028654 * (u + 0.044715 * u * u * u)))
    return 0.5 * u * (1 + np.tanh(u / 2)) if name == "silu" else u


def maximum(x, axis):
    return np.take_along_axis(x, np.expand_dims(x.real.argmax(axis), axis), axis).squeeze(axis)


def norm(x, gain=None, shift=None, center=False, epsilon=1e-8):
    x = x - x.mean(-1, keepdims=True) if center else x
    x = x / np.sqrt((x * x).mean(-1, keepdims=True) + epsilon)
    return x * (1 if gain is None else gain) + (0 if shift is None else shift)


def layer(x, weight, bias=None, activation=None, gated=False, residual=None):
    u = x @ weight + (0 if bias is None else bias)
    gates, values = np.split(u, 2, -1) if gated else (u, 1)
    return activate(gates, activation) * values + (0 if residual is None else residual)


def log_softmax(x):
    x = x - x.real.max(-1, keepdims=True)
    return x - np.log(np.exp(x).sum(-1, keepdims=True))


def cross_entropy(logits, targets, smoothing=0.0):
    log_p = log_softmax(logits)
    chosen = np.take_along_axis(log_p, np.maximum(targets, 0)[..., None], -1)[..., 0]
    losses = -(1 - smoothing) * chosen - smoothing * log_p.mean(-1)
    return (losses * (targets >= 0)).sum() / max((targets >= 0).sum(), 1)


def rope(x, base):
    length, size = x.shape[-2:]
    angle = np.arange(length)[:, None] * base ** (-np.arange(0, size, 2) / size)
    even, odd, cos, sin = x[..., ::2], x[..., 1::2], np.cos(angle), np.sin(angle)
    return np.stack([even * cos - odd * sin, even * sin + odd * cos], -1).reshape(x.shape)


def attention_weights(qkv, heads, kv_heads, base=None, qk_norm=False, window=None, epsilon=1e-8):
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


def attention(qkv, *args, **kwargs):
    weights, v = attention_weights(qkv, *args, **kwargs)
    return (weights @ v).transpose(0, 2, 1, 3).reshape(*qkv.shape[:2], -1)


def _mix(x):
    x = np.array(x, np.uint32, ndmin=1) + np.uint32(0x9E3779B9)
    x = (x ^ x >> 16) * np.uint32(0x85EBCA6B)
    x = (x ^ x >> 13) * np.uint32(0xC2B2AE35)
    return x ^ x >> 16


def uniform(seed, stream, count):
    """The first random numbers of csrc/codes.h."""
    key = _mix(_mix((seed[0] + stream * 0x9E3779B9) % 2**32) ^ np.uint32(seed[1]))
    return (_mix(_mix(np.arange(count)) ^ key) >> 8) / 2**24


def dropout(x, rate, seed, stream):
    keep = uniform(seed, stream, x.size).reshape(x.shape) >= np.float32(rate)
    return x * keep / (1 - rate)


def sampling_distribution(logits, temperature=1.0, top_k=0, top_p=1.0, min_p=0.0):
    p = np.exp(log_softmax(logits / temperature))
    ranked = np.sort(p)[::-1][: top_k or None]
    ranked = ranked[: np.searchsorted(np.cumsum(ranked), top_p * ranked.sum()) + 1]
    p = np.where(p >= max(ranked[-1], min_p * ranked[0]), p, 0)
    return p / p.sum()


def gpt(config, weights, ids, window=None, taps=None):
    """Logits. `taps` gets each block's attention weights and output."""
    arch = config.architecture

    def normed(x, name):
        gain, shift = weights.get(name), weights.get(f"{name}_bias")
        return norm(x, gain, shift, arch.bias, config.epsilon)

    def dense(x, name, *args):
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
