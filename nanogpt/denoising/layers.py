"""The U-Nets of csrc/models/unet.c, made of ops that have gradients."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .. import _core, nn, ops
from ..tensor import Tensor, asarray

Arrays = dict[str, NDArray[Any]]

# The outputs of each layer of Intel's networks, stage by stage.
WIDTHS = {
    "small": "32 32, 32, 32, 32, 32 32, 64 64, 64 64, 64 32, 32 32 3",
    "base": "32 32, 48, 64, 80, 96 96, 112 112, 96 96, 64 64, 64 32 3",
    "large": "64 64, 96 96, 128 128, 192 192, 256 256, 192 192, 128 128, 96 96, 64 64 3",
}
MATRIX_CHANNELS = 8  # a GPU's matrix units take float16 filters with multiples of this


def arrays_in(file: bytes, large: bool) -> Arrays:
    layers = [layer for stage in _core.unet_stages(large) for layer in stage]
    names = [f"{layer}.{part}" for layer in layers for part in ("weight", "bias")]
    return {name: _core.tza_array(file, name) for name in names}


def random_arrays(size: str, image_count: int, rng: np.random.Generator) -> Arrays:
    """He's initialisation, but for a path that hands the image through the last stage.

    Training then starts from the noisy image, and need not first learn to copy it.
    """
    if size not in tuple(WIDTHS):
        raise ValueError(f"size must be {', '.join(WIDTHS)}, not {size!r}")
    stages = _core.unet_stages(size == "large")
    arrays: Arrays = {}
    channels, skips = 3 * image_count, []
    for i, (stage, widths) in enumerate(zip(stages, WIDTHS[size].split(","), strict=True)):
        if i < len(stages) // 2:
            skips.append(channels)
        elif i > len(stages) // 2:
            channels += skips.pop()
        for layer, width in zip(stage, map(int, widths.split()), strict=True):
            spread = np.sqrt(2 / (9 * channels))
            arrays[f"{layer}.weight"] = rng.normal(0, spread, (width, channels, 3, 3))
            arrays[f"{layer}.bias"] = np.zeros(width)
            channels = width
    for layer in stages[-1]:
        weight = arrays[f"{layer}.weight"]
        first = weight.shape[1] - 3 * image_count if layer == stages[-1][0] else 0
        weight[:3] *= 0.01
        weight[:3, first : first + 3, 1, 1] += np.eye(3)
    return arrays


def forward(parameters: Mapping[str, Tensor], large: bool, x: Tensor) -> Tensor:
    """From [batch, channels, height, width] to the result before its last ReLU."""
    stages, skips = _core.unet_stages(large), []
    x = _padded(x, 1, x)  # once, for both layers that read it
    for i, stage in enumerate(stages):
        down, up = i < len(stages) // 2, i > len(stages) // 2
        if down:
            skips.append(x)
        for layer in stage:
            weight, bias = parameters[f"{layer}.weight"], parameters[f"{layer}.bias"]
            if up and layer == stage[0]:
                x = _convolve_upsampled(x, skips.pop(), weight, bias)
            else:
                x = _convolve(x, weight, bias)
            if down and layer == stage[-1]:
                x = nn.max_pool2d(x, 2)  # it commutes with ReLU, which then has a quarter to do
            if layer != stages[-1][-1]:
                x = nn.relu(x)
    return x


def _padded(t: Tensor, axis: int, x: Tensor) -> Tensor:
    """With more channels of zeros, if activations like x are faster for it."""
    shape = list(t.shape)
    shape[axis] = -shape[axis] % MATRIX_CHANNELS if x.dtype == np.float16 else 0
    if not shape[axis]:
        return t
    return ops.concat([t, ops.zeros(tuple(shape), dtype=t.dtype, device=t.device)], axis=axis)


def _convolve(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """x may be padded already; the result is not."""
    filters = _padded(_padded(weight, 1, x), 0, x)
    y = nn.conv2d(_padded(x, 1, x), filters, _padded(bias, 0, x), padding=1)
    return y if y.shape[1] == len(weight) else y[:, : len(weight)]


def _convolve_upsampled(x: Tensor, skip: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """conv2d of x with each pixel doubled and joined by `skip`, without forming either.

    Doubling and a 3x3 filter make one transposed 4x4 filter, which has 4/9 of the work.
    """
    outputs, inputs = len(weight), x.shape[1]
    reach = np.array([[0, 0, 1, 1], [0, 1, 1, 0], [1, 1, 0, 0]], np.float32)  # of each tap
    taps = weight[:, :inputs].transpose(1, 0, 2, 3).reshape(-1, 9)
    wide = taps @ asarray(np.kron(reach, reach), device=x.device)
    doubled = nn.conv_transpose2d(x, wide.reshape(inputs, outputs, 4, 4), stride=2, padding=1)
    return doubled + _convolve(skip, weight[:, inputs:], bias)
