"""The denoiser's public face."""

import functools
import math
import os
import threading
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ..arguments import integer, number
from ..device import open_device
from ..errors import DeviceError, OutOfMemoryError, warn
from ..files.atomic import atomic_write
from ..tensor import Tensor
from ..training.plan import Schedule
from . import fitting, images, layers, tza, workspace
from .frame import Frame, Progress
from .images import Images
from .modes import Flags, choose_mode, fixed_scale, is_encoded, mode_for_weights, official_name
from .pairs import Reading, read_pairs
from .weights import FOLDER_VARIABLE, Source, Weights, read_weights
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

    @classmethod
    def random(
        cls,
        size: str = "base",
        *,
        albedo: bool = False,
        normal: bool = False,
        seed: int = 0,
        device: str | None = None,
        precision: str = "auto",
    ) -> UNet:
        """An untrained network, for `fit`.

        Args:
            size: "small", "base" or "large".
            albedo, normal: Whether it reads these beside the colour.
        """
        if normal and not albedo:
            raise ValueError("normal needs albedo too: no network takes color and normal alone")
        rng = np.random.default_rng(integer("seed", seed))
        arrays = layers.random_arrays(size, 1 + bool(albedo) + bool(normal), rng)
        return cls(tza.encode(arrays, fitting.UNTRAINED), device, precision)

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
        weights = repr(self.name) if self.name else "..."
        return f"UNet({weights}, device={self.device!r}, precision={self.precision!r})"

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
        """As `ng.denoise`. Official or fitted weights imply `hdr` and `lightmap`."""
        network = self._network
        given = Images.of(color=color, albedo=albedo, normal=normal)
        flags = Flags(hdr, srgb, lightmap)
        curve = mode_for_weights(network.purpose, given, flags).curve
        input_scale = fixed_scale(curve, input_scale)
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
            is_encoded(given, curve, encoded_normal),
            cancel,
        )
        return images.like_given(frame.denoise(limit, progress), main)

    def fit(
        self,
        pairs: Iterable[Any],
        steps: int = 1000,
        *,
        batch_size: int = 8,
        patch_size: int = 128,
        learning_rate: float | None = None,
        schedule: Schedule | None = None,
        loss: str = "absolute",
        flip: bool = True,
        seed: int = 0,
        hdr: bool | None = None,
        srgb: bool | None = None,
        lightmap: str | None = None,
        input_scale: float | None = None,
        encoded_normal: bool | None = None,
        progress: bool = True,
    ) -> NDArray[np.float32]:
        """Trains this network on random patches of the pairs, and returns each step's loss.

        However it ends, also with Ctrl-C or a DivergedError, the last sound weights are kept.
        The arguments from `hdr` to `encoded_normal` are those of `denoise`.

        Args:
            pairs: Each is (noisy, clean). `noisy` is an image, (color, albedo, normal), or a dict
                with those keys. An image is an array, a Tensor or the path of a file.
            patch_size: A multiple of 16. Images may be smaller.
            learning_rate: AdamW's peak rate. The default is lower for trained weights.
            loss: "absolute" or "squared" error, after the transfer curve.
            flip: Whether to mirror patches at random.
            progress: Shows a progress bar.
        """
        network = self._network
        recipe = fitting.Recipe(
            steps,
            batch_size,
            patch_size,
            fitting.default_rate(network) if learning_rate is None else learning_rate,
            Schedule() if schedule is None else schedule,
            loss,
            flip,
            seed,
        )
        reading = Reading(Flags(hdr, srgb, lightmap), input_scale, encoded_normal)
        examples, stem = read_pairs(pairs, network.purpose, reading)
        run = fitting.Run(network, examples, recipe)
        try:
            return run.train(progress)
        finally:
            if run.sound is not None:
                self._adopt(Weights(tza.encode(run.sound, stem), None, "the fitted weights"))

    def _adopt(self, weights: Weights) -> None:
        try:
            self._network = Network(weights, self.device, self.precision)
        except (DeviceError, OutOfMemoryError) as error:
            self._network = Network(weights, "cpu", "auto")
            warn(UserWarning(f"the UNet has moved to the CPU, to keep its training: {error}"))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a .tza file for Intel's library or this one. It is whole, or not there at all."""
        network = self._network
        data = network.file
        if network.name is None:  # official files are known by their hash; others may be float32
            data = tza.encode(layers.arrays_in(data, network.large), tza.note_in(data))
        with atomic_write(path) as file:
            file.write(data)

    def _prefilters(self, count: int) -> tuple[Network, ...]:
        quality = "high" if self._network.large else "balanced"
        names = [official_name(stem, quality) for stem in ("rt_alb", "rt_nrm")[:count]]
        return tuple(map(self._helper, names))

    def _helper(self, name: str) -> Network:
        return _official(name, self.device, self.precision)._network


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
