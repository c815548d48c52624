"""The denoiser in plain float64 NumPy."""

import numpy as np


def random_layer(inputs, outputs, rng):
    """A weight and a bias that keep the size of their input, with values exact in float16."""
    weight = rng.standard_normal((outputs, inputs, 3, 3)) * np.sqrt(2 / (9 * inputs))
    bias = rng.uniform(0.05, 0.3, outputs)
    return tuple(a.astype(np.float16).astype(np.float32) for a in (weight, bias))


def convolve(x, weight, bias):
    height, width, _ = x.shape
    x = np.pad(x.astype(np.float64), [(1, 1), (1, 1), (0, 0)])
    taps = [(r, s) for r in range(3) for s in range(3)]
    total = sum(
        np.tensordot(x[r : r + height, s : s + width], weight[:, :, r, s], (2, 1)) for r, s in taps
    )
    return np.maximum(total + bias, 0)


def stage_formula(layers, x, skip=None, upsample=False, pool=False):
    if upsample:
        x = x.repeat(2, 0).repeat(2, 1)
    if skip is not None:
        x = np.concatenate([x, skip], 2)
    for weight, bias in layers:
        x = convolve(x, weight, bias)
    height, width, channels = x.shape
    return x.reshape(height // 2, 2, width // 2, 2, channels).max((1, 3)) if pool else x
