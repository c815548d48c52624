"""The denoiser's public face."""

import functools
import math
import os
import threading
from typing import Any

from numpy.typing import ArrayLike

from ..arguments import number
from ..device import open_device
from ..tensor import Tensor
from . import images, workspace
from .frame import Frame, Progress
from .images import Images
from .modes import Flags, choose_mode, mode_for_weights, official_name
from .weights import FOLDER_VARIABLE, Source, read_weights
from .workspace import MB, Network

Image = ArrayLike | Tensor | None

MOST_CACHED = 6  # official networks that `denoise` and prefiltering keep


class UNet:
    """One of Open Image Denoise's networks on a device. Several threads may use it at once.

    Args:
        weights: An official name such as "rt_hdr_alb_nrm", the path of a .tza file, or its bytes.
        precision: "fp32"; "fp16" where the device has it; or "auto", fp16 where that is faster.
    """

    def __init__(self, weights: Source, device: str | None = None, precision: str = "auto") -> None:
        self._network = Network(read_weights(weights), open_device(device).id, precision)

    @property
    def name(self) -> str | None:
        """The official name of the weights, however they were given; None if they have none."""
        return self._network.name

    @property
    def device(self) -> str:
        return self._network.device

    @property
    def precision(self) -> str:
        """What it computes in: "fp32" or "fp16"."""
        return "fp16" if self._network.dtype == "float16" else "fp32"

    def __repr__(self) -> str:
        return f"UNet({self.name or ...!r}, device={self.device!r}, precision={self.precision!r})"

    def denoise(
        self,
        color: Image = None,
        albedo: Image = None,
        normal: Image = None,
        *,
        hdr: bool | None = None,
        srgb: bool | None = None,
        lightmap: str | None = None,
        input_scale: float | None = None,
        max_memory_mb: float | None = None,
        progress: Progress = None,
        prefilter: bool = False,
        denoise_alpha: bool = False,
        encoded_normal: bool | None = None,
        cancel: threading.Event | None = None,
    ) -> Any:
        """As `ng.denoise`, with these weights. Official ones imply `hdr` and `lightmap`."""
        network = self._network
        given = Images.of(color=color, albedo=albedo, normal=normal)
        flags = Flags(hdr, srgb, lightmap)
        curve = mode_for_weights(network.name, network.image_count, given, flags).curve
        if input_scale is not None:
            input_scale = number("input_scale", input_scale, "[1e-37, 1e37]")
        elif curve not in ("pu", "log"):
            input_scale = 1
        limit = None
        if max_memory_mb is not None:
            limit = math.ceil(number("max_memory_mb", max_memory_mb, "(0, inf)") * MB)
        if progress is not None and not callable(progress):
            raise TypeError(f"progress must be a function that takes a Tile, not {progress!r}")
        if cancel is not None and not hasattr(cancel, "is_set"):
            raise TypeError(f"cancel must be a threading.Event, not {cancel!r}")

        main = given.pixels[0]
        if 0 in main.shape:
            return main.copy()
        pixels = [images.readable(p, self.device, network.largest_operand) for p in given.pixels]
        frame = Frame(
            network,
            self._prefilters(len(pixels) - 1) if prefilter else (),
            self._helper("rt_alb") if denoise_alpha and images.has_alpha(pixels[0]) else None,
            pixels,
            curve,
            input_scale,
            _is_encoded(given, curve, encoded_normal),
            cancel,
        )
        return images.like_given(frame.denoise(limit, progress), main)

    def _prefilters(self, count: int) -> tuple[Network, ...]:
        quality = "high" if self._network.large else "balanced"
        names = [official_name(stem, quality) for stem in ("rt_alb", "rt_nrm")[:count]]
        return tuple(map(self._helper, names))

    def _helper(self, name: str) -> Network:
        return _official(name, self.device, self.precision)._network


def _is_encoded(given: Images, curve: str, encoded_normal: bool | None) -> bool | None:
    """Whether the signed image is stored as v/2 + 1/2; None if only its values can tell."""
    if encoded_normal not in (None, False, True):
        raise TypeError(f"encoded_normal must be True, False or None, not {encoded_normal!r}")
    has_normal = given.roles[-1] == "normal"
    if images.is_integer(given.pixels[-1]) and (has_normal or curve == "signed"):
        if has_normal and encoded_normal is not None and not encoded_normal:
            raise ValueError("integer normals can only be encoded; encoded_normal cannot be False")
        return True
    return encoded_normal if has_normal else False


@functools.lru_cache(MOST_CACHED)
def _cached(name: str, device: str, precision: str, _folder: str | None) -> UNet:
    return UNet(name, device, precision)


def _official(name: str, device: str | None, precision: str) -> UNet:
    return _cached(name, open_device(device).id, precision, os.environ.get(FOLDER_VARIABLE))


def clear_cache() -> None:
    """Frees the networks that `ng.denoise` keeps, and every UNet's idle working memory."""
    _cached.cache_clear()
    workspace.trim(None, 0, 0)


def denoise(
    color: Image = None,
    albedo: Image = None,
    normal: Image = None,
    hdr: bool | None = None,
    srgb: bool | None = None,
    clean_aux: bool = False,
    quality: str = "high",
    lightmap: str | None = None,
    input_scale: float | None = None,
    device: str | None = None,
    precision: str = "auto",
    max_memory_mb: float | None = None,
    progress: Progress = None,
    *,
    prefilter: bool = False,
    denoise_alpha: bool = False,
    encoded_normal: bool | None = None,
    cancel: threading.Event | None = None,
) -> Any:
    """Denoises a render with the official weights that fit it.

    Images are (height, width) or (height, width, channels): grey, grey and alpha, RGB or RGBA.
    They are arrays of float16, float32, float64, uint8 or uint16, or floating-point Tensors.

    Args:
        color: The noisy image. Without it, a lone `albedo` or `normal` is denoised.
        albedo: In [0, 1].
        normal: In [-1, 1], or stored as n/2 + 1/2. It needs `albedo`.
        hdr: Whether values may pass 1. By default floating-point images are HDR.
        srgb: Whether an LDR image is sRGB-encoded, not linear. By default integer images are.
        clean_aux: Promises that albedo and normal have no noise, which keeps more detail.
        quality: "high", "balanced" or "fast".
        lightmap: "hdr" or "directional", if `color` is a baked lightmap.
        input_scale: Multiplies the image for the network only. By default HDR is autoexposed.
        device: By default that of a Tensor, and otherwise the best one.
        max_memory_mb: Limits the memory used beyond the images and the result, by tiling.
        progress: Called with each finished `Tile`. An exception from it ends the call.
        prefilter: Denoises albedo and normal first, and then treats them as clean.
        denoise_alpha: Denoises alpha too, with the albedo's network, rather than keeping it.
        encoded_normal: Whether float normals are n/2 + 1/2. By default their values decide.
        cancel: Once it is set, the call raises `CancelledError` in place of starting more work.

    Returns:
        A new image of the main one's shape and type; a Tensor if that was one.
    """
    given = Images.of(color=color, albedo=albedo, normal=normal)
    stem = choose_mode(given, Flags(hdr, srgb, lightmap)).stem
    if device is None:
        device = next((image.device for image in given.pixels if isinstance(image, Tensor)), None)
    unet = _official(official_name(stem, quality, clean_aux or prefilter), device, precision)
    return unet.denoise(
        **dict(zip(given.roles, given.pixels, strict=True)),
        hdr=hdr,
        srgb=srgb,
        lightmap=lightmap,
        input_scale=input_scale,
        max_memory_mb=max_memory_mb,
        progress=progress,
        prefilter=prefilter,
        denoise_alpha=denoise_alpha,
        encoded_normal=encoded_normal,
        cancel=cancel,
    )
