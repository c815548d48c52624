"""The ops in plain NumPy. All are analytic, so a complex step gives their exact derivatives."""

import numpy as np

from nanogpt.checkup.gpt_formulas import activate as activate
from nanogpt.checkup.gpt_formulas import attention as attention
from nanogpt.checkup.gpt_formulas import attention_weights as attention_weights
from nanogpt.checkup.gpt_formulas import cross_entropy as cross_entropy
from nanogpt.checkup.gpt_formulas import gpt as gpt
from nanogpt.checkup.gpt_formulas import layer as layer
from nanogpt.checkup.gpt_formulas import log_softmax as log_softmax
from nanogpt.checkup.gpt_formulas import norm as norm


def maximum(x, axis):
    return np.take_along_axis(x, np.expand_dims(x.real.argmax(axis), axis), axis).squeeze(axis)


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
