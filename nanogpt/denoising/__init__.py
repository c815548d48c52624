"""Denoising renders with the networks of Intel's Open Image Denoise."""

lazy from .frame import Tile
lazy from .unet import UNet, clear_cache, denoise

__all__ = ["Tile", "UNet", "clear_cache", "denoise"]
