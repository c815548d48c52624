"""Simple scenes, with a kind of noise that Intel's weights were not trained on."""

import numpy as np


def scene(height, width, rng):
    """HDR colour, albedo and normals of lit discs in front of a wall."""
    y, x = np.mgrid[:height, :width]
    albedo = np.full((height, width, 3), rng.uniform(0.1, 0.9, 3))
    normal = np.full((height, width, 3), [0.0, 0.0, 1.0])
    for _ in range(3 + height * width // 1000):
        radius = rng.uniform(4, 20)
        u, v = (x - rng.uniform(0, width)) / radius, (y - rng.uniform(0, height)) / radius
        inside = u * u + v * v < 1
        albedo[inside] = rng.uniform(0.05, 0.95, 3)
        normal[inside] = np.dstack([u, v, np.sqrt(np.abs(1 - u * u - v * v))])[inside]
    light = 0.2 + np.maximum(normal @ [*rng.uniform(-0.6, 0.6, 2), 0.7], 0)
    return [image.astype(np.float32) for image in (albedo * light[..., None], albedo, normal)]


def striped_pairs(sizes, seed=0, images=1):
    """Each row of a noisy colour has a gain of its own, as from a bad sensor."""
    rng, pairs = np.random.default_rng(seed), []
    for height, width in sizes:
        clean, *guides = scene(height, width, rng)
        color = clean * np.exp(rng.normal(0, 0.25, (height, 1, 1))).astype(np.float32)
        pairs.append(((color, *guides)[:images], clean))
    return pairs


def psnr(unet, pairs):
    errors = [np.mean((unet.denoise(*noisy) - clean) ** 2) for noisy, clean in pairs]
    return -10 * np.log10(np.mean(errors))
