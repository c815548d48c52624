"""Image files: PNG, JPEG, PFM, Radiance HDR and OpenEXR."""

lazy from .exr import Exr, Layer
lazy from .files import format_of, read_file, read_image, write_file, write_image
lazy from .image import Image

__all__ = [
    "Exr",
    "Image",
    "Layer",
    "format_of",
    "read_file",
    "read_image",
    "write_file",
    "write_image",
]
