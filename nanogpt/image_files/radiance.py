"""Radiance HDR: three 8-bit mantissas and a shared exponent, in scanlines of any orientation."""

import re

import numpy as np

from ..errors import FormatError
from .image import Image, Pixels

_HEADER = re.compile(
    rb"#\?.*\n((?:.*[^\r\n]\r?\n)*)\r?\n([-+])([XY]) +(\d+) +([-+])(?!\3)[XY] +(\d+) *\r?\n"
)
_FORMAT = b"FORMAT=32-bit_rle_rgbe"
_BIAS = 136  # of the exponent, with the mantissa taken as an integer
_SMALLEST, _LARGEST = 1e-32, 1e38


def _gain(lines: list[bytes]) -> Pixels:
    """What the stored red, green and blue have been multiplied by."""
    gain = np.ones(3)
    for line in lines:
        name, _, value = line.partition(b"=")
        if name in (b"EXPOSURE", b"COLORCORR"):
            try:
                gain = gain * [float(word) for word in value.split()]
            except ValueError:
                raise FormatError(f"its header has the bad line {line!r}") from None
    if not ((gain > _SMALLEST) & (gain < _LARGEST)).all():
        raise FormatError(f"its header gives the exposure {gain}")
    return gain.astype(np.float32)


def _expand_runs(data: bytes, at: int, size: int) -> tuple[bytearray, int]:
    """A count above 128 repeats the next byte; any other says how many follow as they are."""
    line = bytearray()
    while len(line) < size and at < len(data):
        count = data[at]
        if count > 128:
            line += data[at + 1 : at + 2] * (count - 128)
            at += 2
        else:
            line += data[at + 1 : at + 1 + count]
            at += 1 + count
    return line, at


def _scanline(data: bytes, at: int, length: int) -> tuple[Pixels, int]:
    """[length, 4] bytes, and where the next scanline starts."""
    size = 4 * length
    packed = 8 <= length < 2**15 and data[at : at + 4] == b"\2\2" + length.to_bytes(2, "big")
    line, end = _expand_runs(data, at + 4, size) if packed else (data[at : at + size], at + size)
    if len(line) != size:
        raise FormatError("it is truncated or damaged: a scanline has the wrong length")
    if packed:
        return np.frombuffer(line, np.uint8).reshape(4, length).T, end
    pixels = np.frombuffer(line, np.uint8).reshape(length, 4)
    if (pixels[:, :3] == 1).all(axis=1).any():
        raise FormatError("it has the run-length encoding of Radiance 1: save it again")
    return pixels, end


def decode(data: bytes) -> Image:
    if not (header := _HEADER.match(data)) or not (int(header[4]) and int(header[6])):
        raise FormatError("its Radiance header does not end with a size such as -Y 480 +X 640")
    lines = header[1].splitlines()
    for line in lines:
        if line.startswith(b"FORMAT=") and line.split()[-1][-4:] != b"rgbe":
            raise FormatError(f"it has {line.decode('latin-1')}, and only RGBE can be read")
    scanlines, at = [], header.end()
    for _ in range(int(header[4])):
        scanline, at = _scanline(data, at, int(header[6]))
        scanlines.append(scanline)
    rgbe, y_sign, x_sign = np.stack(scanlines), header[2], header[5]
    if header[3] == b"X":
        rgbe, y_sign, x_sign = rgbe.swapaxes(0, 1), x_sign, y_sign
    rgbe = rgbe[:: 1 if y_sign == b"-" else -1, :: 1 if x_sign == b"+" else -1]
    steps = np.ldexp(np.float32(1), np.arange(256, dtype=np.int32) - _BIAS)
    steps[0] = 0
    with np.errstate(over="ignore"):
        pixels = np.multiply(rgbe[..., :3], steps[rgbe[..., 3:]], order="C") / _gain(lines)
    kept = [line for line in lines if not line.startswith(b"FORMAT=")]
    return Image(pixels, gamma=1, metadata={"radiance": kept})


def encode(image: Image) -> bytes:
    lines = image.metadata.get("radiance", [])
    with np.errstate(over="ignore"):
        light = np.fmin(np.fmax(image.pixels * _gain(lines), 0), np.float32(_LARGEST))
    brightest = np.maximum(np.maximum(light[..., :1], light[..., 1:2]), light[..., 2:])
    # The margin takes a mantissa that would round up to 256 to the next exponent.
    exponent = np.frexp(np.maximum(brightest, _SMALLEST) * np.float32(256 / 255.49))[1] - 8
    rgbe = np.concatenate(
        [np.ldexp(light, -exponent) + 0.5, exponent + _BIAS], 2, dtype=np.uint8, casting="unsafe"
    )
    rgbe[brightest[..., 0] < _SMALLEST] = 0
    size = b"-Y %d +X %d" % rgbe.shape[:2]
    return b"\n".join([b"#?RADIANCE", *lines, _FORMAT, b"", size, rgbe.tobytes()])
