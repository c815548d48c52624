"""Denoising, beside Intel's library on the CPU and PyTorch on a GPU; and training a denoiser."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
from common import Benchmark, Row, Settings, beside, seconds_per_call
from numpy.typing import NDArray

import nanogpt as ng
from nanogpt.denoising.fitting import Learner

# Our weights, and the quality and cleanAux with which Intel's library picks the same.
NETWORKS = {
    "small": ("rt_hdr_alb_nrm_small", "FAST", False),
    "base": ("rt_hdr_alb_nrm", "HIGH", False),
    "large": ("rt_hdr_calb_cnrm_large", "HIGH", True),
}


def noisy_frame(height: int, width: int) -> list[NDArray[np.float32]]:
    """HDR colour, albedo and normal."""
    rng, shape = np.random.default_rng(0), (height, width, 3)
    albedo, normal = rng.random(shape, np.float32), rng.standard_normal(shape, np.float32)
    normal /= np.linalg.norm(normal, axis=2, keepdims=True)
    return [albedo * rng.standard_exponential(shape, np.float32), albedo, normal]


def intel(network: str, images: list[Any], settings: Settings) -> tuple[str, float | None]:
    """Its filter is set up once, and writes to the same array each time."""
    if settings.peers == "none":
        return "", None
    import pyoidn

    _, quality, clean_aux = NETWORKS[network]
    roles = dict(zip(("COLOR", "ALBEDO", "NORMAL"), images, strict=True))
    roles["OUTPUT"] = np.empty_like(images[0])
    with pyoidn.Device(pyoidn.OIDN_DEVICE_TYPE_CPU) as device:
        device.commit()
        denoiser = pyoidn.Filter(device, pyoidn.OIDN_FILTER_TYPE_RT)
        for role, image in roles.items():
            slot = getattr(pyoidn, f"OIDN_IMAGE_{role}")
            denoiser.set_image(slot, image, pyoidn.OIDN_FORMAT_FLOAT3)
        denoiser.set_bool("hdr", True)
        denoiser.set_bool("cleanAux", clean_aux)
        denoiser.set_quality(getattr(pyoidn, f"OIDN_QUALITY_{quality}"))
        denoiser.commit()
        seconds = seconds_per_call(denoiser.execute, settings)
        denoiser.release()
        if error := device.get_error():
            raise RuntimeError(error)
    return "Open Image Denoise", seconds * 1e3


def pytorch(network: str, images: list[Any], settings: Settings) -> list[tuple[str, float | None]]:
    """Names and milliseconds: on the device, then from NumPy to NumPy."""
    if settings.peers == "none":
        return [("", None)] * 2
    import torch_gpt
    import torch_unet

    compiled = settings.peers == "best"
    name = "PyTorch compiled, one CUDA graph" if compiled else "PyTorch eager"
    calls = torch_unet.denoising(network, images, compiled)
    times = [seconds_per_call(call, settings, torch_gpt.wait) * 1e3 for call in calls]
    return [(f"{name}, network only", times[0]), (f"{name}, network and copies", times[1])]


def frame(network: str, height: int, width: int, settings: Settings) -> Iterator[Row]:
    work, images = f"{network}, {width}x{height}", noisy_frame(height, width)
    unet = ng.UNet(NETWORKS[network][0], settings.device)
    from_numpy = seconds_per_call(partial(unet.denoise, *images), settings) * 1e3
    if not settings.gpu:
        yield Row(f"frame, {work}", "ms", from_numpy, *intel(network, images, settings))
        return
    call = partial(unet.denoise, *(ng.asarray(image, device=settings.device) for image in images))
    on_device = seconds_per_call(call, settings, partial(ng.synchronize, settings.device)) * 1e3
    peers = pytorch(network, images, settings)
    yield Row(f"on the device, {work}", "ms", on_device, *peers[0])
    yield Row(f"NumPy to NumPy, {work}", "ms", from_numpy, *peers[1])


def fit_step(network: str, batch: int, patch: int, settings: Settings) -> Iterator[Row]:
    """The compiled step of `UNet.fit`, on a batch that is on the device already."""
    unet = ng.UNet.random(network, albedo=True, normal=True, device=settings.device)
    patches = np.random.default_rng(0).random((batch, patch, patch, 12)).astype(np.float16)
    learner = Learner(unet._network, "absolute")
    step = partial(learner.step, ng.asarray(patches, device=settings.device))
    ours = seconds_per_call(step, settings, partial(ng.synchronize, settings.device)) * 1e3
    peers = {}
    if settings.has_peer("torch"):
        import torch_gpt
        import torch_unet

        theirs = torch_unet.training_step(network, batch, patch, settings.gpu)
        peers["PyTorch eager"] = seconds_per_call(theirs, settings, torch_gpt.wait) * 1e3
    yield from beside(f"training step, {network}, {batch} of {patch}x{patch}", "ms", ours, peers)


BENCHMARKS: dict[str, Benchmark] = {
    **{f"denoise/{network}": partial(frame, network, 1080, 1920) for network in NETWORKS},
    "denoise/base-256": partial(frame, "base", 256, 256),
    "denoise/base-odd": partial(frame, "base", 731, 1013),
    "denoise/fit": partial(fit_step, "base", 8, 128),
}
