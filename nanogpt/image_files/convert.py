"""Between display images (integers, curved, straight alpha) and linear, premultiplied floats."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .image import Image, Pixels


def unit(pixels: Pixels) -> Pixels:
    """As float32, with the largest integer standing for 1."""
    if pixels.dtype.kind == "f":
        return pixels.astype(np.float32, copy=False)
    return np.divide(pixels, np.iinfo(pixels.dtype).max, dtype=np.float32)


def with_type(pixels: Pixels, dtype: DTypeLike) -> Pixels:
    """The nearest values that another type has."""
    target: np.dtype[Any] = np.dtype(dtype)
    if pixels.dtype == target:
        return pixels
    if target.kind == "f":
        largest = float(np.finfo(target).max)
        return np.asarray(unit(pixels).clip(-largest, largest), target)
    return np.asarray(_clamped(unit(pixels)) * float(np.iinfo(target).max) + 0.5, target)


def _clamped(values: Pixels) -> Pixels:
    return np.asarray(np.fmin(np.fmax(values, 0), 1))  # unlike clip, these turn NaN into 0


def _decode(values: Pixels, gamma: float | None) -> Pixels:
    if gamma is not None:
        return values ** (1 / gamma)
    return np.where(values <= 0.04045, values / 12.92, ((values + 0.055) / 1.055) ** 2.4)


def _encode_srgb(light: Pixels) -> Pixels:
    return np.where(light <= 0.0031308, light * 12.92, 1.055 * light ** (1 / 2.4) - 0.055)


def _joined(color: Pixels, alpha: Pixels | None) -> Pixels:
    return color if alpha is None else np.concatenate([color, alpha], axis=2)


def linear_color(image: Image) -> Pixels:
    """The light that an image's colours stand for, without regard to alpha."""
    if image.is_float:
        return image.color
    color = image.color
    levels = unit(np.arange(np.iinfo(color.dtype).max + 1, dtype=color.dtype))
    return np.asarray(_decode(levels, image.gamma)[color])


def to_float(image: Image) -> Image:
    if image.is_float:
        return image
    color = linear_color(image)
    if image.alpha is not None:
        color = _joined(color * unit(image.alpha), unit(image.alpha))
    return Image(color, gamma=1)


def to_integer(image: Image, dtype: DTypeLike) -> Image:
    """Light above 1 is clipped: there is no tone mapping."""
    if not image.is_float:
        return replace(image, pixels=with_type(image.pixels, dtype))
    color, alpha = unit(image.color), None if image.alpha is None else unit(image.alpha)
    if alpha is not None:
        with np.errstate(over="ignore", invalid="ignore"):
            color = color / np.where(alpha > 0, alpha, np.float32(1))
    if image.gamma is not None:
        color = _encode_srgb(_clamped(color))
    return Image(with_type(_joined(color, alpha), dtype))


def without_alpha(image: Image) -> Image:
    """The image in front of black."""
    if image.alpha is not None and not is_opaque(image):
        image = to_float(image)
    return replace(image, pixels=image.color)


def is_opaque(image: Image) -> bool:
    return image.alpha is None or bool((unit(image.alpha) >= 1).all())


def recode_vectors(image: Image, dtype: DTypeLike) -> Image:
    """Directions take no curve, and an integer type stores them as v/2 + 1/2."""
    if image.is_float == (np.dtype(dtype).kind == "f"):
        return replace(image, pixels=with_type(image.pixels, dtype))
    vectors, alpha = unit(image.color), None if image.alpha is None else unit(image.alpha)
    vectors = vectors / 2 + 0.5 if image.is_float else vectors * 2 - 1
    return Image(with_type(_joined(vectors, alpha), dtype), None if image.is_float else 1)
