"""Denoising renders with the networks of Intel's Open Image Denoise."""

from .frame import Tile
from .unet import UNet, clear_cache, denoise

__all__ = ["Tile", "UNet", "clear_cache", "denoise"]
