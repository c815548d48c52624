"""PNG and JPEG, through libvips."""

import functools
import zlib
from dataclasses import replace
from typing import Any

import numpy as np

from ..errors import FormatError
from .image import Image, Pixels

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_PNG_HEADER_END = len(PNG_SIGNATURE) + 25
# Copied as they are: libvips drops the first four, and cannot take text that is not ASCII.
_KEPT_CHUNKS = (b"gAMA", b"cHRM", b"sRGB", b"cICP", b"tEXt", b"zTXt", b"iTXt")
_XMP_KEYWORD = b"XML:com.adobe.xmp"  # of the one text that libvips looks after
_CICP_SRGB = bytes([1, 13])  # the primaries and the curve
_PROFILE = "icc-profile-data"
_KEPT_FIELDS = (_PROFILE, "exif-", "xmp-data", "iptc-data", "resolution-unit")


@functools.cache
def _vips() -> Any:
    import pyvips  # type: ignore[import-untyped]

    pyvips.cache_set_max(0)  # or it would hold on to the frames of a long sequence
    return pyvips


def _cause(error: Any) -> str:
    return "; ".join(dict.fromkeys(error.detail.strip().splitlines())) or str(error.message)


def _decode(loader: str, data: bytes, fail_on: str) -> Image:
    """Turns the picture upright, so that it lines up with images in other formats."""
    vips = _vips()
    try:
        picture = getattr(vips.Image, loader)(data, fail_on=fail_on).autorot()
        if picture.interpretation == "cmyk":
            picture = picture.icc_transform("srgb", embedded=True, input_profile="cmyk").copy()
            picture.remove(_PROFILE)
        pixels = _pixels(picture)
    except vips.Error as error:
        raise FormatError(f"it is truncated or damaged ({_cause(error)})") from None
    names = [name for name in picture.get_fields() if name.startswith(_KEPT_FIELDS)]
    fields = {name: (picture.get_typeof(name), picture.get(name)) for name in names}
    return Image(pixels, metadata={"vips": fields, "resolution": (picture.xres, picture.yres)})


def _pixels(picture: Any) -> Pixels:
    dtype = np.uint16 if picture.format == "ushort" else np.uint8
    pixels = np.frombuffer(picture.write_to_memory(), dtype)
    return pixels.reshape(picture.height, picture.width, picture.bands)


def _picture(image: Image) -> Any:
    grey, deep = image.pixels.shape[2] < 3, image.pixels.dtype == np.uint16
    space = ("grey16" if grey else "rgb16") if deep else ("b-w" if grey else "srgb")
    xres, yres = image.metadata.get("resolution", (72 / 25.4, 72 / 25.4))
    picture = _vips().Image.new_from_array(image.pixels)
    picture = picture.copy(interpretation=space, xres=xres, yres=yres)
    for name, (kind, value) in image.metadata.get("vips", {}).items():
        picture.set_type(kind, name, value)
    picture.set_type(_vips().GValue.gint_type, "orientation", 1)
    return picture


def _encode(saver: str, image: Image, **options: Any) -> bytes:
    vips, keep = _vips(), _vips().ForeignKeep
    has_exif = "exif-data" in image.metadata.get("vips", {})  # libvips would make some up
    kept = keep.ALL if has_exif else keep.ALL & ~keep.EXIF
    try:
        return bytes(getattr(_picture(image), saver)(keep=kept, **options))
    except vips.Error as error:
        raise FormatError(_cause(error)) from None


def in_srgb(image: Image) -> Pixels:
    """An integer image's colours, taken out of its ICC profile if it has one."""
    if _PROFILE not in image.metadata.get("vips", {}):
        return image.color
    vips, picture = _vips(), _picture(replace(image, pixels=image.color))
    try:
        pixels = _pixels(picture.icc_transform("srgb", embedded=True, depth=16))
    except vips.Error as error:
        raise FormatError(f"the ICC profile cannot be used ({_cause(error)})") from None
    return pixels[..., : image.color.shape[2]]


def _split_png(data: bytes) -> tuple[bytes, list[bytes]]:
    """The file without the chunks that are kept as they are, and those of them that are sound."""
    rest, kept, start = [PNG_SIGNATURE], [], len(PNG_SIGNATURE)
    while (kind := data[start + 4 : start + 8]) not in (b"IEND", b""):
        chunk = data[start : start + 12 + int.from_bytes(data[start : start + 4], "big")]
        start += len(chunk)
        if kind == b"acTL":
            raise FormatError("it is an animated PNG: save each frame as a file")
        if kind not in _KEPT_CHUNKS or chunk.startswith(_XMP_KEYWORD, 8):
            rest.append(chunk)
        elif zlib.crc32(chunk[4:-4]).to_bytes(4, "big") == chunk[-4:]:
            kept.append(chunk)
    return b"".join([*rest, data[start:]]), kept


def _gamma(bodies: dict[bytes, bytes]) -> float | None:
    if len(bodies.get(b"gAMA", b"")) != 4 or b"sRGB" in bodies:
        return None
    gamma = int.from_bytes(bodies[b"gAMA"], "big") / 100_000
    return None if gamma == 0 or abs(gamma - 1 / 2.2) < 0.01 else gamma  # 1/2.2 stands for sRGB


def decode_png(data: bytes) -> Image:
    rest, kept = _split_png(data)
    image = _decode("pngload_buffer", rest, fail_on="error")
    bodies = {chunk[4:8]: chunk[8:-4] for chunk in kept}
    metadata = {**image.metadata, "png": kept}
    if bodies.get(b"cICP", _CICP_SRGB)[:2] != _CICP_SRGB:
        metadata["color_space"] = "the PNG's cICP chunk"
    gamma = None if _PROFILE in metadata["vips"] else _gamma(bodies)
    return replace(image, gamma=gamma, metadata=metadata)


def encode_png(image: Image) -> bytes:
    # On denoised renders this is within a few percent of the smallest size, in half the time.
    data = _encode("pngsave_buffer", image, compression=3, filter="sub")
    chunks = image.metadata.get("png", [])
    return b"".join([data[:_PNG_HEADER_END], *chunks, data[_PNG_HEADER_END:]])


def decode_jpeg(data: bytes) -> Image:
    return _decode("jpegload_buffer", data, fail_on="warning")  # libjpeg only warns of lost pixels


def encode_jpeg(image: Image) -> bytes:
    return _encode("jpegsave_buffer", image, Q=95, subsample_mode="off")
