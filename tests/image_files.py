"""Image files made without the code under test."""

import struct
import zlib

import numpy as np
import OpenEXR

HEIGHT, WIDTH = 12, 20


def noise(channels=3, dtype="f4", seed=0, size=(HEIGHT, WIDTH)):
    values = np.random.default_rng(seed).random((*size, channels))
    return (values * (np.iinfo(dtype).max if np.dtype(dtype).kind == "u" else 1)).astype(dtype)


def directions(seed=0):
    vectors = noise(seed=seed) - 0.5
    return vectors / np.linalg.norm(vectors, axis=2, keepdims=True)


def from_srgb(x):
    return np.where(x <= 0.04045, x / 12.92, ((x + 0.055) / 1.055) ** 2.4)


def chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def png(pixels, *chunks, interlaced=False, palette=False):
    height, width, channels = pixels.shape
    adam7 = [(0, 0, 8, 8), (0, 4, 8, 8), (4, 0, 8, 4), (0, 2, 4, 4), (2, 0, 4, 2), (0, 1, 2, 2)]
    passes = [*adam7, (1, 0, 2, 1)] if interlaced else [(0, 0, 1, 1)]
    stored = pixels.astype(pixels.dtype.newbyteorder(">"))
    rows = [b"\0" + row.tobytes() for y, x, dy, dx in passes for row in stored[y::dy, x::dx]]
    color_type = 3 if palette else (0, 4, 2, 6)[channels - 1]
    header = struct.pack(">2I5B", width, height, 8 * pixels.itemsize, color_type, 0, 0, interlaced)
    body = chunk(b"IDAT", zlib.compress(b"".join(rows)))
    return b"".join(
        [b"\x89PNG\r\n\x1a\n", chunk(b"IHDR", header), *chunks, body, chunk(b"IEND", b"")]
    )


def pfm(pixels, scale=-1.0):
    height, width, channels = pixels.shape
    header = f"P{'fFF'[channels - 1]}\n{width} {height}\n{scale}\n".encode()
    return header + pixels[::-1].astype("<f4" if scale < 0 else ">f4").tobytes()


def planes(layer, pixels, components="RGBA"):
    prefix = f"{layer}." if layer else ""
    return {prefix + components[i]: pixels[..., i].copy() for i in range(pixels.shape[2])}


def write_exr(path, channels, **header):
    OpenEXR.File(header, dict(channels)).write(str(path))


def write_parts(path, parts):
    """From {name: channels or (channels, header)}."""
    pairs = {name: x if isinstance(x, tuple) else (x, {}) for name, x in parts.items()}
    made = [OpenEXR.Part(dict(header), dict(c), name) for name, (c, header) in pairs.items()]
    OpenEXR.File(made).write(str(path))


def read_exr(path):
    """The (header, {name: pixels}) of each part."""
    parts = OpenEXR.File(str(path), separate_channels=True).parts
    return [(p.header, {name: c.pixels for name, c in p.channels.items()}) for p in parts]


def box(left, top, width, height):
    return np.int32([left, top]), np.int32([left + width - 1, top + height - 1])
