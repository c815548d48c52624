"""OpenEXR files as named layers, with everything else in them kept as it is."""

import functools
import io
import os
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from typing import Any, BinaryIO

import numpy as np
lazy import OpenEXR  # type: ignore[import-not-found]

from ..errors import FormatError, warn
from .convert import with_type
from .image import Image, Window

COMPRESSIONS = ("none", "rle", "zips", "zip", "piz", "pxr24", "b44", "b44a", "dwaa", "dwab")
UNNAMED = "RGB"  # the layer of channels that have no prefix, in a part that has no name
_SPELLINGS = (("r", "g", "b"), ("red", "green", "blue"), ("x", "y", "z"), ("y",), ("v",))
_ALPHAS = ("a", "alpha")
_LOSSY_AGAIN = ("DWA", "B44", "LJ2K")  # PXR24 loses nothing more the second time
_REC_709 = (0.64, 0.33, 0.3, 0.6, 0.15, 0.06, 0.3127, 0.329)


@functools.cache
def _library() -> Any:
    OpenEXR.set_global_thread_count(os.cpu_count() or 1)
    return OpenEXR


@dataclass(frozen=True)
class Layer:
    """One image in the file. In Blender's terms the group is a view layer, and the name a pass."""

    group: str
    name: str
    view: str
    part: int
    channels: tuple[str, ...]  # grey or three components, and then perhaps alpha

    def __str__(self) -> str:
        return ".".join(filter(None, (self.group, self.name, self.view)))


def _in_order(channels: dict[str, str]) -> tuple[str, ...]:
    """The channels that make up an image, out of {last component in lower case: full name}."""
    alpha = [channels[name] for name in _ALPHAS if name in channels][:1]
    for spelling in _SPELLINGS:
        if channels.keys() >= set(spelling):
            return (*(channels[name] for name in spelling), *alpha)
    return tuple(channels.values()) if len(channels) == 1 else ()


def _layers_of(part: Any, index: int) -> Iterator[Layer]:
    prefixes: dict[str, dict[str, str]] = defaultdict(dict)
    for name, channel in part.channels.items():
        if channel.pixels.dtype.kind == "f":
            prefix, _, component = name.rpartition(".")
            prefixes[prefix][component.lower()] = name
    views = part.header.get("multiView") or [part.header.get("view", "")]
    for prefix, channels in prefixes.items():
        path = (prefix or part.header.get("name", "")).split(".")
        view = path.pop() if path[-1] in views else views[0]
        *group, name = path or [""]
        if ordered := _in_order(channels):
            yield Layer(".".join(group), name or UNNAMED, view, index, ordered)


def _window(header: dict[str, Any]) -> Window:
    (left, top), (right, bottom) = (corner.tolist() for corner in header["displayWindow"])
    x, y = header["dataWindow"][0].tolist()
    return Window(y - top, x - left, bottom - top + 1, right - left + 1)


def _color_space(header: dict[str, Any]) -> str | None:
    """What says that the primaries are not those of sRGB."""
    if not np.allclose(header.get("chromaticities", _REC_709), _REC_709, atol=0.002):
        return "the EXR's chromaticities"
    name = header.get("colorInteropID", "unknown")
    return None if name in ("lin_rec709_scene", "data", "unknown") else f"the EXR's {name}"


def _check_readable(header: dict[str, Any]) -> None:
    if header.get("type") in (_library().deepscanline, _library().deeptile):
        raise FormatError("it is a deep EXR, with many samples to a pixel: flatten it first")
    for channel in header["channels"]:
        if channel.name in ("RY", "BY") or (channel.xSampling, channel.ySampling) != (1, 1):
            raise FormatError(f"its channel {channel.name} is subsampled chroma: save it as RGB")


class Exr:
    """A whole file in memory."""

    def __init__(self, file: Any) -> None:
        self._file = file
        layers = [layer for i, part in enumerate(file.parts) for layer in _layers_of(part, i)]
        uses = Counter(map(str, layers))
        clashing = {layer.part for layer in layers if uses[str(layer)] > 1}
        self.layers = [self._named_by_part(x) if x.part in clashing else x for x in layers]

    def _named_by_part(self, layer: Layer) -> Layer:
        part = self._file.parts[layer.part].name()
        return replace(layer, group=".".join(filter(None, (part, layer.group))))

    @classmethod
    def decode(cls, data: bytes) -> Exr:
        try:
            outline = _library().File(io.BytesIO(data), header_only=True)
            for part in outline.parts:
                _check_readable(part.header)
            file = _library().File(io.BytesIO(data), separate_channels=True)
        except UnicodeDecodeError as error:
            raise FormatError(f"its header has text that is not UTF-8: {error.object!r}") from None
        except RuntimeError, ValueError, _library().error:
            raise FormatError("its EXR header is truncated or damaged") from None
        if len(file.parts) < len(outline.parts):  # the library leaves out parts that it cannot read
            raise FormatError("its EXR pixels are truncated or damaged")
        return cls(file)

    @classmethod
    def from_image(cls, image: Image) -> Exr:
        names = ("Y", "YA", "RGB", "RGBA")[image.pixels.shape[2] - 1]
        planes = {name: image.pixels[..., i].copy() for i, name in enumerate(names)}
        return cls(_library().File({"compression": _library().ZIP_COMPRESSION}, planes))

    def image(self, layer: Layer) -> Image:
        part = self._file.parts[layer.part]
        # Planes, seen with the channels last: interleaving them would take several times as long.
        pixels = np.stack([part.channels[name].pixels for name in layer.channels])
        metadata = {"color_space": _color_space(part.header)}
        return Image(pixels.transpose(1, 2, 0), 1, _window(part.header), metadata)

    def would_degrade(self, stored: Collection[Layer]) -> bool:
        """Whether writing would put other channels through a lossy compression once more."""
        new = {(layer.part, name) for layer in stored for name in layer.channels}
        return any(
            (index, name) not in new
            for index, part in enumerate(self._file.parts)
            if part.compression().name.startswith(_LOSSY_AGAIN)
            for name in part.channels
        )

    def store(self, layer: Layer, image: Image, dtype: Any = None) -> None:
        """Replaces as many of a layer's channels as the image has. By default, types are kept."""
        part = self._file.parts[layer.part]
        channels = part.channels
        outline = Image(channels[layer.channels[0]].pixels[..., None], window=_window(part.header))
        pixels = image.aligned_with(outline).pixels
        for name, plane in zip(layer.channels, np.moveaxis(pixels, 2, 0), strict=False):
            old = channels[name]
            # The library ignores strides.
            new = np.ascontiguousarray(with_type(plane, dtype or old.pixels.dtype))
            channels[name] = _library().Channel(name, new, 1, 1, old.pLinear)

    def set_compression(self, name: str) -> None:
        constant = f"{'NO' if name == 'none' else name.upper()}_COMPRESSION"
        for part in self._file.parts:
            part.header["compression"] = getattr(_library(), constant)

    def write(self, file: BinaryIO) -> None:
        for part in self._file.parts:
            tiles = part.header.get("tiles")
            if tiles and tiles.mode != _library().ONE_LEVEL:
                warn(UserWarning("only the largest level of a mipmapped EXR is written"))
                tiles.mode = _library().ONE_LEVEL
            part.header.pop("chunkCount", None)  # it depends on the levels and the compression
        try:
            self._file.write(file)
        except (RuntimeError, _library().error) as error:
            raise FormatError(str(error)) from None
