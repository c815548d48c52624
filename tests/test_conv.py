"""Stages of convolutions against their float64 formula."""

from typing import NamedTuple

import numpy as np
import pytest
from unet_formulas import random_layer, stage_formula

import nanogpt as ng
from nanogpt import _core
from nanogpt.device import open_device

# The largest error allowed, as a share of the largest entry.
TOLERANCE = {"float32": 2e-5, "float16": 4e-3}


class Case(NamedTuple):
    height: int  # of the convolutions: after upsampling, before pooling
    width: int
    channels: tuple[int, ...]  # of x, and then of each layer's result
    skip: int = 0
    upsample: bool = False
    pool: bool = False

    def __str__(self):
        words = [f"skip{self.skip}"] * bool(self.skip) + ["up"] * self.upsample
        words += ["pool"] * self.pool
        return "-".join([f"{self.height}x{self.width}", *map(str, self.channels), *words])


def down(height, width, *channels):
    return Case(height, width, channels, pool=True)


def up(height, width, skip, *channels):
    return Case(height, width, channels, skip, upsample=True)


CASES = [
    # The small network.
    down(16, 32, 3, 32, 32),
    down(8, 8, 32, 32),
    Case(1, 1, (32, 32, 32)),
    up(2, 2, 32, 32, 64, 64),
    up(8, 24, 32, 64, 64, 32),
    up(16, 16, 6, 32, 32, 32, 3),
    # The base one.
    down(32, 48, 9, 32, 32),
    down(24, 8, 32, 48),
    down(12, 20, 48, 64),
    down(6, 10, 64, 80),
    Case(3, 5, (80, 96, 96)),
    up(6, 10, 64, 96, 112, 112),
    up(12, 4, 48, 112, 96, 96),
    up(8, 24, 32, 96, 64, 64),
    up(32, 48, 9, 64, 64, 32, 3),
    # The large one.
    down(16, 16, 9, 64, 64),
    down(8, 8, 64, 96, 96),
    down(4, 12, 96, 128, 128),
    down(2, 6, 128, 192, 192),
    Case(2, 3, (192, 256, 256)),
    up(4, 2, 128, 256, 192, 192),
    up(4, 8, 96, 192, 128, 128),
    up(8, 8, 64, 128, 96, 96),
    up(16, 16, 3, 96, 64, 64, 3),
    # Odd channel counts, and the other mixtures of options.
    Case(5, 7, (1, 1)),
    Case(6, 9, (17, 4)),
    Case(9, 6, (5, 5)),
    Case(7, 11, (7, 19, 2, 33)),
    Case(10, 13, (13, 21), skip=18),
    Case(6, 14, (20, 9, 3), skip=1, pool=True),
    Case(10, 6, (11, 18), upsample=True),
    Case(14, 18, (3, 35), skip=21, upsample=True, pool=True),
    down(10, 14, 4, 3, 40, 17),
    # Sizes around the edges of tiles.
    *[
        Case(height, width, (16, 16, 16))
        for height, width in [(1, 130), (131, 1), (3, 4), (15, 17), (17, 31), (33, 65), (63, 33)]
    ],
    *[
        case
        for height, width in [(2, 258), (130, 2), (18, 30), (34, 66), (70, 134)]
        for case in (down(height, width, 9, 16, 16), up(height, width, 3, 16, 16, 16, 3))
    ],
]


def pad_channels(image, multiple=16):
    return np.pad(image, [(0, 0), (0, 0), (0, -image.shape[2] % multiple)])


def make_stage(case, dtype, device, rng):
    """The packed stage, and its layers. Weights are exact in float16, like the official ones."""
    inputs = [case.channels[0] + case.skip, *case.channels[1:-1]]
    layers = tuple(random_layer(i, o, rng) for i, o in zip(inputs, case.channels[1:], strict=True))
    return _core.pack_conv(device, dtype, case.skip, case.upsample, case.pool, layers), layers


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("case", CASES, ids=str)
def test_stage(case, dtype, device):
    if dtype == "float16" and not open_device(device).half_activations:
        pytest.skip("the tier has only float32 activations")
    rng = np.random.default_rng(0)
    stage, layers = make_stage(case, dtype, device, rng)
    shrink = 2 if case.upsample else 1
    x = rng.random((case.height // shrink, case.width // shrink, case.channels[0])).astype(dtype)
    skip = rng.random((case.height, case.width, case.skip)).astype(dtype)
    wanted = stage_formula(layers, x, skip, case.upsample, case.pool)
    assert wanted.any()

    inputs = [ng.asarray(pad_channels(a), device=device) if a.size else None for a in (x, skip)]
    ours, again = (_core.conv(stage, *inputs).numpy() for _ in range(2))
    padded = pad_channels(wanted, 4 if case.channels[-1] <= 4 else 16)
    assert (ours.shape, ours.dtype) == (padded.shape, dtype)
    np.testing.assert_allclose(ours, padded, rtol=0, atol=TOLERANCE[dtype] * wanted.max())
    assert not ours[..., case.channels[-1] :].any()
    np.testing.assert_array_equal(ours, again)


@pytest.mark.parametrize("dtype", TOLERANCE)
@pytest.mark.parametrize("size", [(98, 202), (134, 270)], ids=str)
def test_the_tiles_that_fill_a_gpu(size, dtype, device):
    if {d.id: d.kind for d in ng.devices()}[device] in ("cpu", "software"):
        pytest.skip("small images already use this device's largest tiles")
    test_stage(down(*size, 9, 32, 48), dtype, device)
    test_stage(up(*size, 9, 40, 32, 32, 3), dtype, device)


def test_images_that_do_not_fit_a_stage(device):
    case = Case(0, 0, (9, 8), skip=3, pool=True)
    stage, _ = make_stage(case, "float32", device, np.random.default_rng(0))
    for x, skip, message in [
        ((4, 4, 9), (4, 4, 16), r"input must have shape \(4, 4, 16\), not \(4, 4, 9\)"),
        ((4, 4, 16), (4, 6, 16), r"skip connection must have shape \(4, 4, 16\)"),
        ((4, 4, 16), None, "takes a skip connection"),
        ((3, 4, 16), (3, 4, 16), "even height and width"),
    ]:
        with pytest.raises(ValueError, match=message):
            _core.conv(stage, *[shape and ng.zeros(shape, device=device) for shape in (x, skip)])
