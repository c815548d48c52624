"""What PNG and JPEG have in common beside their pixels: ICC profiles and EXIF."""

import io
import struct
from typing import Any

import numpy as np
lazy import PIL.Image
lazy from PIL import ImageCms

from .image import Image, Pixels

DAMAGE = (OSError, SyntaxError, ValueError, EOFError, struct.error)  # as Pillow reports it
_ORIENTATION = 0x0112


def in_srgb(picture: PIL.Image.Image, profile: bytes) -> PIL.Image.Image | None:
    """None if the profile is unusable."""
    srgb = ImageCms.createProfile("sRGB")
    try:
        return ImageCms.profileToProfile(picture, io.BytesIO(profile), srgb, outputMode="RGB")
    except ImageCms.PyCMSError:
        return None


def _is_srgb(profile: bytes, grey: bool) -> bool:
    """Such profiles go by many names, so this asks what one does to some colours."""
    levels = np.arange(30, 256, 45, dtype=np.uint8)
    colors = np.stack([levels] * 3 if grey else np.meshgrid(levels, levels, levels), -1)
    colors = colors.reshape(1, -1, 3)
    result = in_srgb(PIL.Image.fromarray(colors[..., 0] if grey else colors), profile)
    return result is not None and np.allclose(np.asarray(result, int), colors, atol=4)


def tagged(pixels: Pixels, picture: PIL.Image.Image) -> Image:
    """Turns the pixels upright, so that they line up with images in other formats."""
    pixels, exif = np.atleast_3d(pixels), PIL.Image.Exif()
    metadata: dict[str, Any] = {}
    if profile := picture.info.get("icc_profile"):
        metadata["icc_profile"] = profile
        if not _is_srgb(profile, grey=pixels.shape[2] < 3):
            metadata["color_space"] = "the ICC profile"
    if data := picture.info.get("exif"):
        exif.load(data)
        metadata["exif"] = data
    if (turn := exif.get(_ORIENTATION, 1)) in range(2, 9):
        pixels = pixels.swapaxes(0, 1) if turn > 4 else pixels
        pixels = pixels[:: -1 if turn in (3, 4, 7, 8) else 1, :: -1 if turn in (2, 3, 6, 7) else 1]
        exif[_ORIENTATION] = 1
        metadata["exif"] = exif.tobytes()
    return Image(pixels, metadata=metadata)
