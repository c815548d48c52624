"""Random U-Nets, and their results in plain float64 NumPy."""

import struct
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

Array = Any

# Each stage's layers, in the small or base network and in the large one.
STAGES = [
    ("enc_conv0 enc_conv1", "enc_conv1a enc_conv1b"),
    *[(f"enc_conv{i}", f"enc_conv{i}a enc_conv{i}b") for i in (2, 3, 4)],
    ("enc_conv5a enc_conv5b",) * 2,
    *[(f"dec_conv{i}a dec_conv{i}b",) * 2 for i in (4, 3, 2)],
    ("dec_conv1a dec_conv1b dec_conv0", "dec_conv1a dec_conv1b dec_conv1c"),
]


def random_layer(inputs: int, outputs: int, rng: np.random.Generator) -> tuple[Array, ...]:
    """A weight and a bias that keep the size of their input, with values exact in float16."""
    weight = rng.standard_normal((outputs, inputs, 3, 3)) * np.sqrt(2 / (9 * inputs))
    bias = rng.uniform(0.05, 0.3, outputs)
    return tuple(a.astype(np.float16).astype(np.float32) for a in (weight, bias))


def random_network(
    images: int, large: bool = False, width: int = 8, seed: int = 0
) -> dict[str, Array]:
    """Tensors by name, for a narrow network whose results lie within about (0, 1)."""
    rng, channels = np.random.default_rng(seed), 3 * images
    tensors: dict[str, Array] = {}
    for i, stage in enumerate(STAGES):
        channels += 3 * images if i == 8 else width if i > 4 else 0
        for name in stage[large].split():
            last = name in ("dec_conv0", "dec_conv1c")
            weight, bias = random_layer(channels, 3 if last else width, rng)
            if last:
                weight, bias = (weight - weight.mean((2, 3), keepdims=True)) / 16, bias + 0.25
            tensors |= {f"{name}.weight": weight.astype("f2"), f"{name}.bias": bias.astype("f2")}
            channels = width
    return tensors


def tza_bytes(tensors: Mapping[str, Array]) -> bytes:
    data, table = b"", struct.pack("<I", len(tensors))
    for name, t in tensors.items():
        table += struct.pack(
            f"<H{len(name)}sB{t.ndim}I", len(name), name.encode(), t.ndim, *t.shape
        )
        table += (b"x" if t.ndim == 1 else b"oihw") + (b"h" if t.itemsize == 2 else b"f")
        table += struct.pack("<Q", 12 + len(data))
        data += t.tobytes()
    return struct.pack("<HBBQ", 0x41D7, 2, 0, 12 + len(data)) + data + table


def convolve(x: Array, weight: Array, bias: Array) -> Array:
    height, width, _ = x.shape
    x = np.pad(x.astype(np.float64), [(1, 1), (1, 1), (0, 0)])
    taps = [(r, s) for r in range(3) for s in range(3)]
    total = sum(
        np.tensordot(x[r : r + height, s : s + width], weight[:, :, r, s], (2, 1)) for r, s in taps
    )
    return np.maximum(total + bias, 0)


def stage_formula(
    layers: Iterable[tuple[Array, Array]],
    x: Array,
    skip: Array = None,
    upsample: bool = False,
    pool: bool = False,
) -> Array:
    if upsample:
        x = x.repeat(2, 0).repeat(2, 1)
    if skip is not None:
        x = np.concatenate([x, skip], 2)
    for weight, bias in layers:
        x = convolve(x, weight, bias)
    height, width, channels = x.shape
    return x.reshape(height // 2, 2, width // 2, 2, channels).max((1, 3)) if pool else x


def network_formula(tensors: Mapping[str, Array], *images: Array) -> Array:
    """The network's result for images as it sees them."""
    height, width, _ = images[0].shape
    x = np.pad(np.concatenate(images, 2), [(0, -height % 16), (0, -width % 16), (0, 0)])
    inputs = []
    for i, stage in enumerate(STAGES):
        names = stage["enc_conv1b.weight" in tensors].split()
        layers = [(tensors[f"{name}.weight"], tensors[f"{name}.bias"]) for name in names]
        inputs.append(x)
        x = stage_formula(layers, x, inputs[8 - i] if i > 4 else None, i > 4, i < 4)
    return x[:height, :width]
