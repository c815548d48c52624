"""Reading a file by its contents, and writing one in the format that its name asks for."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..errors import FormatError, warn
from ..files.atomic import atomic_write
from . import convert, jpeg, passes, pfm, png, radiance
from .exr import Exr
from .image import Image

StrPath = str | os.PathLike[str]


@dataclass(frozen=True, eq=False)
class Format:
    name: str
    suffixes: tuple[str, ...]
    signatures: tuple[bytes, ...]
    decode: Callable[[bytes], Image | Exr]
    encode: Callable[[Image], bytes | Exr]
    types: dict[int, Any]  # by bits to a sample, the default first
    alpha: bool = False

    def sample_type(self, depth: int | None, source: Any = None) -> Any:
        """The type that has `depth` bits; by default the source's, if the format has that."""
        if depth is None:
            return source if source in self.types.values() else next(iter(self.types.values()))
        if depth not in self.types:
            depths = " or ".join(map(str, sorted(self.types)))
            raise ValueError(f"{self.name} takes a depth of {depths} bits, not {depth}")
        return self.types[depth]


_BYTES, _FLOATS = {8: np.uint8}, {32: np.float32}
# fmt: off
PNG = Format("PNG", (".png",), (png.SIGNATURE,),
             png.decode, png.encode, {**_BYTES, 16: np.uint16}, alpha=True)
JPEG = Format("JPEG", (".jpg", ".jpeg"), (b"\xff\xd8\xff",),
              jpeg.decode, jpeg.encode, _BYTES)
PFM = Format("PFM", (".pfm",), (b"PF", b"Pf"), pfm.decode, pfm.encode, _FLOATS)
HDR = Format("Radiance HDR", (".hdr",), (b"#?",), radiance.decode, radiance.encode, _FLOATS)
EXR = Format("EXR", (".exr",), (b"\x76\x2f\x31\x01",),
             Exr.decode, Exr.from_image, {**_FLOATS, 16: np.float16}, alpha=True)
# fmt: on
_FORMATS = (PNG, JPEG, PFM, HDR, EXR)
SUFFIXES = {suffix: format for format in _FORMATS for suffix in format.suffixes}


def format_of(path: StrPath) -> Format:
    """The format in which a file of this name is written."""
    if format := SUFFIXES.get(Path(path).suffix.lower()):
        return format
    raise ValueError(f"{path}: the name of an image ends with one of {', '.join(SUFFIXES)}")


def _decode(data: bytes) -> Image | Exr:
    for format in _FORMATS:
        if data.startswith(format.signatures):
            return format.decode(data)
    names = ", ".join(format.name for format in _FORMATS)
    raise FormatError(f"it begins with {data[:12]!r}, unlike {names}" if data else "it is empty")


def read_file(path: StrPath) -> Image | Exr:
    """An image, or an EXR with all its layers."""
    try:
        return _decode(Path(path).read_bytes())
    except FormatError as error:
        raise FormatError(f"{path}: {error}") from None


def read_image(path: StrPath, layer: str | None = None) -> Image:
    """An image. Of an EXR: the layer named, or else the first colour layer."""
    file = read_file(path)
    if isinstance(file, Image):
        return file
    return file.image(passes.choose(file.layers, "color", [layer] if layer else [])[0].target)


def _warn_of_losses(image: Image, converted: Image, format: Format) -> None:
    if not format.alpha and not convert.is_opaque(image):
        warn(UserWarning(f"{format.name} has no alpha, so the image is shown in front of black"))
    space = image.metadata.get("color_space")
    is_kept = format is PNG and "png" in image.metadata
    is_kept |= format in (PNG, JPEG) and "icc_profile" in converted.metadata
    if space and not is_kept:
        warn(UserWarning(f"the colours are written as sRGB's, without regard to {space}"))


def _converted(image: Image, format: Format, dtype: Any) -> Image:
    if not format.alpha:
        image = convert.without_alpha(image)
    if np.dtype(dtype).kind == "f":
        image = convert.to_float(image)
        return replace(image, pixels=convert.with_type(image.pixels, dtype))
    if format is JPEG and image.gamma is not None:  # only PNG can tell of another curve
        image = convert.to_float(image)
    return convert.to_integer(image, dtype)


def encode(
    image: Image, format: Format, depth: int | None = None, vectors: bool = False
) -> bytes | Exr:
    """What write_file takes to store an image. `vectors` says that it holds directions."""
    dtype, image = format.sample_type(depth, image.pixels.dtype), image.whole()
    if not vectors:
        converted = _converted(image, format, dtype)
        _warn_of_losses(image, converted, format)
        return format.encode(converted)
    image = image if format.alpha else replace(image, pixels=image.color)
    return format.encode(convert.recode_vectors(image, dtype))


def write_file(path: StrPath, contents: bytes | Exr) -> None:
    """Leaves the file either complete or as it was."""
    with atomic_write(path) as file:
        if isinstance(contents, Exr):
            contents.write(file)
        else:
            file.write(contents)


def write_image(path: StrPath, image: Image, depth: int | None = None) -> None:
    """Converts an image as its new format needs. `depth` is in bits to a sample."""
    write_file(path, encode(image, format_of(path), depth))
