"""Random networks that stand in for the official ones, and frames for them."""

import functools
import hashlib

import numpy as np
import pytest
from unet_formulas import random_network, tza_bytes

from nanogpt.denoising import clear_cache, weights


@functools.cache
def stand_in(name):
    """The tensors that take the place of an official file's."""
    images = 1 + (("alb" in name) + ("nrm" in name)) * name.startswith(("rt_hdr", "rt_ldr"))
    return random_network(images, name.endswith("large"), seed=list(weights.SHA256).index(name))


@pytest.fixture(scope="module", name="stand_ins")
def stand_ins_fixture(tmp_path_factory):
    """A folder of narrow random networks, which count as official."""
    folder = tmp_path_factory.mktemp("weights")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("NANOGPT_OIDN_WEIGHTS", str(folder))
        for name in weights.SHA256:
            data = tza_bytes(stand_in(name))
            (folder / f"{name}.tza").write_bytes(data)
            patch.setitem(weights.SHA256, name, hashlib.sha256(data).hexdigest())
        yield folder
    clear_cache()


def random_frame(height, width, seed=0):
    """HDR colour over many orders of magnitude, albedo, and unit normals."""
    rng, shape = np.random.default_rng(seed), (height, width, 3)
    normal = rng.standard_normal(shape)
    normal /= np.linalg.norm(normal, axis=2, keepdims=True)
    color = np.exp(rng.uniform(-14, 3, shape)) * np.linspace(0.1, 4, width)[:, None]
    return [image.astype(np.float32) for image in (color, rng.random(shape), normal)]
