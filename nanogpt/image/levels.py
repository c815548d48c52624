"""Grey levels and thresholds."""

import math

import numpy as np

from .. import ops
from ..dtypes import INEXACT
from ..tensor import Operand, Tensor, require_tensor

LUMA = 0.299, 0.587, 0.114  # ITU-R BT.601
LEVELS = 256


def rgb_to_grayscale(image: Tensor) -> Tensor:
    """From [..., 3] or [..., 4] to [..., 1], in the same type. Alpha is dropped."""
    if require_tensor(image).shape[-1:] not in ((3,), (4,)):
        raise ValueError(f"an RGB image has 3 or 4 channels last, not shape {image.shape}")
    red, green, blue = (image[..., i, None].astype("float32") * LUMA[i] for i in range(3))
    grey = red + green + blue
    return (grey if image._dtype_name in INEXACT else ops.round(grey)).astype(image.dtype)


def grayscale_to_rgb(image: Tensor) -> Tensor:
    """From [..., 1] to [..., 3]."""
    if require_tensor(image).shape[-1:] != (1,):
        raise ValueError(f"a grey image has 1 channel last, not shape {image.shape}")
    return ops.broadcast_to(image, (*image.shape[:-1], 3)).copy()


def otsu(image: Tensor) -> Tensor:
    """The level that best parts all the finite values into two classes, by Otsu's method.

    It is the largest value of the lower class. Levels are tried in 256 even steps, and so all of
    them for uint8.
    """
    if not require_tensor(image).size:
        raise ValueError(f"an image of shape {image.shape} has no values to part")
    values = image.detach().astype("float32").ravel()
    finite = ops.isfinite(values)
    low, high = (
        ops.min(ops.where(finite, values, math.inf)),
        ops.max(ops.where(finite, values, -math.inf)),
    )
    step = 1 if image.dtype == np.uint8 else (high - low) / LEVELS
    bins = ops.clip(((values - low) / step).astype("int32"), 0, LEVELS - 1)
    shares = ops.segment_sum(finite.astype("int32"), bins, LEVELS) / ops.sum(finite)
    below = ops.cumulative_sum(shares)
    moment = ops.cumulative_sum(shares * ops.arange(LEVELS, device=image.device))
    spread = (moment[-1] * below - moment * below[-1]) ** 2 / (below * (below[-1] - below))
    best = ops.argmax(ops.where((shares > 0) & (below < below[-1]), spread, -1))
    return ops.max(ops.where(finite & (bins <= best), values, -math.inf))


def threshold(image: Tensor, level: Operand | None = None, *, inverted: bool = False) -> Tensor:
    """Whether each value is above the level, which by default is `otsu(image)`."""
    level = otsu(image) if level is None else level
    return image <= level if inverted else image > level
