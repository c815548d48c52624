"""PNG. Pillow decodes it; writing is a filter and zlib, since Pillow cannot write 16-bit colour."""

import io
import struct
import sys
import zlib
from dataclasses import replace

import numpy as np
lazy import PIL.Image
lazy from PIL.PngImagePlugin import PngImageFile

from ..errors import FormatError
from . import tags
from .image import Image, Pixels

SIGNATURE = b"\x89PNG\r\n\x1a\n"
_HEADER = struct.Struct(">2I5B")  # size, depth, colour type, compression, filter, interlacing
_COLOR_TYPES = (0, 4, 2, 6)  # of images with 1 to 4 channels
_PALETTE = 3
_KEPT = (b"gAMA", b"cHRM", b"sRGB", b"cICP", b"pHYs", b"tEXt", b"zTXt", b"iTXt")
_CICP_SRGB = bytes([1, 13])  # the primaries and the curve
_SUB_FILTER = 1
_IDAT_BYTES = 2**20

Chunk = tuple[bytes, bytes]  # the type and the body


def _chunks(data: bytes) -> list[Chunk]:
    """Like other readers, this passes over a damaged chunk that the image can do without."""
    chunks, start = [], len(SIGNATURE)
    while (kind := data[start + 4 : start + 8]) != b"IEND" and start < len(data):
        end = start + 8 + int.from_bytes(data[start : start + 4], "big")
        body = data[start + 8 : end]
        if _checksum(kind, body) == data[end : end + 4]:
            chunks.append((kind, body))
        elif not kind[:1].islower() or end > len(data):
            raise FormatError(f"it is truncated or damaged, in the chunk at byte {start}")
        start = end + 4
    return chunks


def _checksum(kind: bytes, body: bytes) -> bytes:
    return zlib.crc32(body, zlib.crc32(kind)).to_bytes(4, "big")


def _file(chunks: list[Chunk]) -> bytes:
    pieces = [SIGNATURE]
    for kind, body in [*chunks, (b"IEND", b"")]:
        pieces += [len(body).to_bytes(4, "big"), kind, body, _checksum(kind, body)]
    return b"".join(pieces)


def _with_whole_pixels(chunks: list[Chunk]) -> list[Chunk]:
    """With one IDAT, last and uncompressed. Pillow would fill missing rows with black."""
    width, height, depth, color_type, *_ = _HEADER.unpack(dict(chunks).get(b"IHDR", b""))
    channels = 1 if color_type == _PALETTE else _COLOR_TYPES.index(color_type) + 1
    size = height * (1 + (width * channels * depth + 7) // 8)  # interlacing adds a little
    compressed = b"".join(body for kind, body in chunks if kind == b"IDAT")
    rows = zlib.decompressobj().decompress(compressed, min(4 * size + 64, sys.maxsize))
    if len(rows) < size:
        raise ValueError(f"{width}x{height} pixels take {size} bytes, and it has {len(rows)}")
    return [*(chunk for chunk in chunks if chunk[0] != b"IDAT"), (b"IDAT", zlib.compress(rows, 0))]


def _deep_pixels(header: bytes, compressed: bytes) -> Pixels:
    """Pillow has no mode for 16-bit colour, but can unpack either byte of each sample."""
    width, height, _, color_type, _, _, interlaced = _HEADER.unpack(header)

    def unpack(mode: str, layout: str) -> Pixels:
        size = width, height
        return np.asarray(PIL.Image.frombytes(mode, size, compressed, "zip", layout, interlaced))

    channels = _COLOR_TYPES.index(color_type) + 1
    if channels < 3:
        mode = "LA" if channels == 1 else "RGBA"  # as many bytes to a pixel
        return unpack(mode, mode).view(">u2").astype(np.uint16)
    mode = "RGBA"[:channels]
    return np.asarray(unpack(mode, f"{mode};16B") * np.uint16(256) + unpack(mode, f"{mode};16L"))


def _pixels(picture: PIL.Image.Image, bodies: dict[bytes, bytes]) -> Pixels:
    depth, clear = _HEADER.unpack(bodies[b"IHDR"])[2], bodies.get(b"tRNS")
    if picture.mode == "P":
        return np.asarray(picture.convert("RGBA" if clear else "RGB"))
    if depth == 16:
        pixels = _deep_pixels(bodies[b"IHDR"], bodies[b"IDAT"])
    else:
        pixels = np.atleast_3d(np.asarray(picture.convert("L") if depth == 1 else picture))
    if not clear or pixels.shape[2] % 2 == 0:
        return pixels
    white = np.iinfo(pixels.dtype).max
    color = np.frombuffer(clear, ">u2") * (white // (2**depth - 1))
    alpha = (pixels != color).any(axis=2) * pixels.dtype.type(white)
    return np.dstack([pixels, alpha])


def _gamma(bodies: dict[bytes, bytes]) -> float | None:
    if bodies.keys() & {b"sRGB", b"iCCP"}:
        return None
    gamma = int.from_bytes(bodies.get(b"gAMA", b"")[:4], "big") / 100_000
    return None if gamma == 0 or abs(gamma - 1 / 2.2) < 0.01 else gamma  # 1/2.2 stands for sRGB


def decode(data: bytes) -> Image:
    chunks = _chunks(data)
    bodies = dict(chunks)
    if b"acTL" in bodies:
        raise FormatError("it is an animated PNG: save each frame as a file")
    try:
        # Pillow is not shown the text, whose size it limits.
        needed = _with_whole_pixels([chunk for chunk in chunks if chunk[0] not in _KEPT])
        picture = PngImageFile(io.BytesIO(_file(needed)))
        image = tags.tagged(_pixels(picture, dict(needed)), picture)
    except (*tags.DAMAGE, zlib.error) as error:
        raise FormatError(f"it is truncated or damaged ({error})") from None
    image.metadata["png"] = [chunk for chunk in chunks if chunk[0] in _KEPT]
    if bodies.get(b"cICP", _CICP_SRGB)[:2] != _CICP_SRGB:
        image.metadata["color_space"] = "the PNG's cICP chunk"
    return replace(image, gamma=_gamma(bodies))


def _compressed(pixels: Pixels) -> bytes:
    """Each byte less the one a pixel to its left."""
    height, _, channels = pixels.shape
    rows = (
        np.ascontiguousarray(pixels, pixels.dtype.newbyteorder(">")).reshape(height, -1).view("u1")
    )
    step = channels * pixels.itemsize
    filtered = np.empty((height, 1 + rows.shape[1]), np.uint8)
    filtered[:, 0], filtered[:, 1 : 1 + step] = _SUB_FILTER, rows[:, :step]
    np.subtract(rows[:, step:], rows[:, :-step], out=filtered[:, 1 + step :])
    # On denoised renders, looking for runs alone is both faster and smaller than zlib's level 1.
    compressor = zlib.compressobj(strategy=zlib.Z_RLE)
    return compressor.compress(filtered.data) + compressor.flush()


def encode(image: Image) -> bytes:
    height, width, channels = image.pixels.shape
    depth, color_type = 8 * image.pixels.itemsize, _COLOR_TYPES[channels - 1]
    chunks = [(b"IHDR", _HEADER.pack(width, height, depth, color_type, 0, 0, 0))]
    if profile := image.metadata.get("icc_profile"):
        chunks.append((b"iCCP", b"ICC profile\0\0" + zlib.compress(profile)))
    if exif := image.metadata.get("exif"):
        chunks.append((b"eXIf", exif.removeprefix(b"Exif\0\0")))
    chunks += image.metadata.get("png", [])
    data = _compressed(image.pixels)
    chunks += [(b"IDAT", data[i : i + _IDAT_BYTES]) for i in range(0, len(data), _IDAT_BYTES)]
    return _file(chunks)
