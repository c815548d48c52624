"""The denoiser in plain float64 NumPy."""

import numpy as np

from nanogpt.checkup.unet_formulas import convolve as convolve
from nanogpt.checkup.unet_formulas import network_formula as network_formula
from nanogpt.checkup.unet_formulas import random_layer as random_layer
from nanogpt.checkup.unet_formulas import random_network as random_network
from nanogpt.checkup.unet_formulas import stage_formula as stage_formula
from nanogpt.checkup.unet_formulas import tza_bytes as tza_bytes


def perceptual(y):
    def p(y):
        power = 1.64593172 * y**0.431384981 - 0.00294139609
        log = 0.192653254 * np.log(y + 0.00626026094) + 0.998620152
        return np.select([y <= 1.5794576e-6, y <= 0.0322087631], [1412.83765 * y, power], log)

    return p(y) / p(np.float64(65504))


def srgb(y):
    return np.where(y <= 0.0031308, 12.92 * y, 1.055 * y ** (1 / 2.4) - 0.055)


# From a scaled value to what the network sees.
CURVES = {
    "pu": perceptual,
    "log": lambda y: np.log1p(y) / np.log(65505),
    "srgb": srgb,
    "none": lambda y: y,
    "signed": lambda y: y / 2 + 0.5,
}


def radiance(image):
    return np.maximum(np.nan_to_num(image.astype(np.float64), posinf=0, neginf=0), 0)


def exposure(color):
    luminance = radiance(color) @ [0.212671, 0.715160, 0.072169]
    edges = [np.arange(1, -(-size // 16)) * size // -(-size // 16) for size in luminance.shape]
    rows = np.split(luminance, edges[0])
    means = np.array([part.mean() for row in rows for part in np.split(row, edges[1], axis=1)])
    lit = means[means > 1e-8]
    return 0.18 / 2 ** np.log2(lit).mean() if lit.size else 1.0


def seen(image, curve, scale=1.0):
    """What the network sees of a floating-point image."""
    if curve in ("pu", "log"):
        scaled = radiance(image) * scale
        return CURVES[curve](np.where(scaled < 1e12, scaled, 0))
    values = np.nan_to_num(image.astype(np.float64) * scale)
    return CURVES[curve](np.clip(values, -1 if curve == "signed" else 0, 1))
