"""Portable float maps: a short header, then raw rows from the bottom up."""

import re

import numpy as np

from ..errors import FormatError
from .image import Image

_GAP = rb"\s+(?:#[^\n]*\n\s*)*"
_NUMBER = rb"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)"
_HEADER = re.compile(_GAP.join([rb"P([Ff])", rb"(\d+)", rb"(\d+)", _NUMBER + rb"[ \t]*\r?\n"]))


def decode(data: bytes) -> Image:
    if not (header := _HEADER.match(data)):
        raise FormatError("its PFM header does not give a width, a height and a scale")
    width, height, scale = int(header[2]), int(header[3]), float(header[4])
    if not (width and height and 0 < abs(scale) < 1e38):
        raise FormatError(f"its PFM header gives the size {width}x{height} and the scale {scale}")
    channels = 3 if header[1] == b"F" else 1
    count, found = height * width * channels, len(data) - header.end()
    if found < 4 * count or data[header.end() + 4 * count :].strip():
        raise FormatError(
            f"it is truncated or damaged: {width}x{height} pixels take {4 * count} bytes, "
            f"and it has {found}"
        )
    values = np.frombuffer(data, "<f4" if scale < 0 else ">f4", count, header.end())
    with np.errstate(over="ignore", invalid="ignore"):
        pixels = values.reshape(height, width, channels)[::-1] * np.float32(abs(scale))
    return Image(pixels, gamma=1)


def encode(image: Image) -> bytes:
    height, width, channels = image.pixels.shape
    header = f"P{'F' if channels == 3 else 'f'}\n{width} {height}\n-1.0\n"
    return header.encode() + image.pixels[::-1].astype("<f4", copy=False).tobytes()
