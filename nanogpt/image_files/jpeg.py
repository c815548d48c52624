"""JPEG, through Pillow."""

import io
import re
from typing import Any

import numpy as np
lazy import PIL.Image
lazy from PIL.JpegImagePlugin import JpegImageFile

from ..errors import FormatError
from . import tags
from .image import Image

_LARGEST_SIDE = 65500
_XMP_ORIENTATION = re.compile(rb'(tiff:Orientation(?:="|>))\d')


def decode(data: bytes) -> Image:
    try:
        picture = JpegImageFile(io.BytesIO(data))
        if picture.mode == "CMYK":
            profile = picture.info.pop("icc_profile", b"")
            pixels = np.asarray(tags.in_srgb(picture, profile) or picture.convert("RGB"))
        else:
            pixels = np.asarray(picture)
        image = tags.tagged(pixels, picture)
    except tags.DAMAGE as error:
        raise FormatError(f"it is truncated or damaged ({error})") from None
    kept: dict[str, Any] = {
        name: picture.info[name] for name in ("dpi", "comment") if name in picture.info
    }
    xmp = _XMP_ORIENTATION.sub(rb"\g<1>1", picture.info.get("xmp", b""))  # it is upright now
    image.metadata["jpeg"] = dict(kept, xmp=xmp)
    return image


def encode(image: Image) -> bytes:
    height, width, channels = image.pixels.shape
    if max(height, width) > _LARGEST_SIDE:
        raise ValueError(f"a JPEG has at most {_LARGEST_SIDE} pixels a side, not {width}x{height}")
    kept = {
        name: image.metadata[name] for name in ("icc_profile", "exif") if name in image.metadata
    }
    kept |= image.metadata.get("jpeg", {})
    picture = PIL.Image.fromarray(image.pixels if channels == 3 else image.pixels[..., 0])
    picture.save(file := io.BytesIO(), "JPEG", quality=95, subsampling="4:4:4", **kept)
    return file.getvalue()
