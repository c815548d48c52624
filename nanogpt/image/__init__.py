"""Ops on images, which are tensors [..., height, width, channels], or [height, width].

Pixel (0, 0) is at the top left. Blending gives float32 unless the image is of floats already.
"""

from .boxes import non_max_suppression, soft_non_max_suppression
from .geometry import crop_and_resize, resize, rotate, transform
from .levels import grayscale_to_rgb, otsu, rgb_to_grayscale, threshold

__all__ = [
    "crop_and_resize",
    "grayscale_to_rgb",
    "non_max_suppression",
    "otsu",
    "resize",
    "rgb_to_grayscale",
    "rotate",
    "soft_non_max_suppression",
    "threshold",
    "transform",
]
