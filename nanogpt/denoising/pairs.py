"""Noisy and clean images as people have them, turned into what the network sees."""

import os
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .. import _core
from ..image_files import Exr, Image, convert, passes, read_file
from ..tensor import Tensor
from . import images
from .frame import Coding, warn_of_encoded_normals
from .images import Images
from .modes import Flags, Mode, Purpose, fixed_scale, is_encoded, mode_for_weights
from .workspace import CHANNELS

# [height, width, channels]: the network's input, and then the three that it should give.
Example = NDArray[np.float16]

UNKNOWN = -1  # in place of a clean value; real ones are never negative after the curve
ROLES: tuple[passes.Kind, ...] = "color", "albedo", "normal"
BAND = 128  # rows that are converted at a time


class Reading(NamedTuple):
    """The arguments of `denoise` that say what an image's values mean."""

    flags: Flags
    input_scale: float | None
    encoded_normal: bool | None


def read_pairs(
    pairs: Iterable[Any], purpose: Purpose, reading: Reading
) -> tuple[list[Example], str]:
    """The examples, and the stem of their mode: that of the weights, or else of the first pair."""
    if _is_path(pairs) or isinstance(pairs, Mapping) or not isinstance(pairs, Iterable):
        raise TypeError(f"pairs must be a list of (noisy, clean), not a {type(pairs).__name__}")
    examples, stem = [], ""
    for index, pair in enumerate(pairs):
        try:
            example, stem = _example(pair, purpose, reading)
        except (TypeError, ValueError) as error:
            kind = TypeError if isinstance(error, TypeError) else ValueError
            raise kind(f"pair {index}: {error}") from None
        examples.append(example)
        purpose = purpose._replace(stem=stem)
    if not examples:
        raise ValueError("pairs is empty: give at least one (noisy, clean)")
    return examples, stem


def _example(pair: Any, purpose: Purpose, reading: Reading) -> tuple[Example, str]:
    given, truth = _split(pair)
    noisy, noisy_file = _load(given, purpose.image_count)
    role, size = noisy.roles[0], noisy.pixels[0].shape[:2]
    clean, clean_file = _load({role: truth}, 1, under=noisy_file)
    if clean.pixels[0].shape[:2] != size:
        raise ValueError(
            f"the noisy image has shape {noisy.pixels[0].shape}, "
            f"and the clean one {clean.pixels[0].shape}"
        )
    if 0 in size:
        raise ValueError(f"an image of shape {noisy.pixels[0].shape} has no pixels")

    mode = _mode(purpose, noisy, reading.flags, noisy_file)
    scale = fixed_scale(mode.curve, reading.input_scale)
    if scale is None:  # by the noisy image, which is all that `denoise` has
        scale = _core.exposure(images.on_device(noisy.pixels[0], "cpu")).item()
    beside_guides = Images(noisy.roles, [*clean.pixels, *noisy.pixels[1:]])
    try:
        curve = _mode(purpose._replace(stem=mode.stem), beside_guides, reading.flags, clean_file)[1]
    except ValueError:
        raise ValueError(
            f"the noisy image is HDR, and the clean one of {clean.pixels[0].dtype} is not"
        ) from None
    inputs = _seen(noisy, mode.curve, scale, reading.encoded_normal)
    target = _seen(clean, curve, scale, reading.encoded_normal)
    _mark_unknown(target, clean.pixels[0], scale)
    return np.concatenate([inputs, target], 2, dtype=np.float16), mode.stem


def _is_path(x: object) -> bool:
    return isinstance(x, str | os.PathLike)


def _split(pair: Any) -> tuple[dict[str, Any], Any]:
    """The noisy images by their roles, and the clean one."""
    is_stack = isinstance(pair, np.ndarray | Tensor) and pair.ndim > 2
    if not (isinstance(pair, tuple | list) or is_stack) or len(pair) != 2:
        length = f" of length {len(pair)}" if isinstance(pair, tuple | list) else ""
        raise TypeError(
            f"it is a {type(pair).__name__}{length}; pairs must be like [(noisy, clean), ...] "
            "or [((color, albedo, normal), clean), ...]"
        )
    noisy, clean = pair
    if clean is None or isinstance(clean, tuple | Mapping):
        raise TypeError(f"clean must be one image, not a {type(clean).__name__}")
    if isinstance(noisy, Mapping):
        if unknown := [key for key in noisy if key not in ROLES]:
            raise ValueError(f"noisy may have the keys {', '.join(ROLES)}, not {unknown[0]!r}")
        return dict(noisy), clean
    if not isinstance(noisy, tuple | list) or any(isinstance(row, list) for row in noisy):
        return {"color": noisy}, clean
    if len(noisy) > len(ROLES):
        raise ValueError(f"noisy has {len(noisy)} images, and is at most ({', '.join(ROLES)})")
    return dict(zip(ROLES, noisy, strict=False)), clean


def _load(
    given: Mapping[str, Any], image_count: int, under: Image | None = None
) -> tuple[Images, Image | None]:
    """The images on the host; and the main one as a file has it, if it came from one."""
    found = {role: given[role] for role in ROLES if given.get(role) is not None}
    main = None
    if found and _is_path(found[role := next(iter(found))]):
        main, beside = _read_main(found[role], role, ROLES[1:image_count])
        main = main.aligned_with(under) if under and (main.window or under.window) else main
        found = {**beside, **found, role: main.pixels}
    pixels = {role: _pixels(found[role], role, main) for role in ROLES if role in found}
    checked = Images.of(**pixels)
    on_host = [p.numpy() if isinstance(p, Tensor) else p for p in checked.pixels]
    readable = [images.readable(p, "cpu", 0) if p.size else p for p in on_host]
    return Images(checked.roles, readable), main


def _read_main(
    path: Any, role: passes.Kind, guides: Iterable[passes.Kind]
) -> tuple[Image, dict[passes.Kind, Image]]:
    """A file's image, and those of the guides that an EXR holds beside it."""
    file = read_file(path)
    if isinstance(file, Image):
        return file, {}
    layer = passes.choose(file.layers, role)[0].source
    layers = {kind: passes.guide_beside(file.layers, layer, kind) for kind in guides}
    return file.image(layer), {kind: file.image(found) for kind, found in layers.items() if found}


def _pixels(source: Any, role: passes.Kind, main: Image | None) -> Any:
    """Guides from files are read as `nanogpt denoise` reads them."""
    if _is_path(source):
        source = read_file(source)
    if isinstance(source, Exr):
        source = source.image(passes.guide_in(source.layers, None, role, None))
    if not isinstance(source, Image):
        return source
    guide = source.aligned_with(main) if main else source
    is_light = role == "albedo" and main is not None and main.gamma == 1
    return convert.linear_color(guide) if is_light else guide.color


def _mode(purpose: Purpose, given: Images, flags: Flags, file: Image | None) -> Mode:
    if flags.srgb is None and file is not None and file.gamma == 1:
        flags = flags._replace(srgb=False)
    return mode_for_weights(purpose, given, flags)


def _seen(given: Images, curve: str, scale: float, encoded_normal: bool | None) -> Example:
    encoded = is_encoded(given, curve, encoded_normal)
    if encoded is None:
        encoded = bool(_core.looks_encoded(images.on_device(given.pixels[-1], "cpu")).item())
        if encoded:
            warn_of_encoded_normals()
    height, width, _ = given.pixels[0].shape
    seen = np.empty((height, width, 3 * len(given.pixels)), np.float16)
    band = _core.allocate("cpu", "float32", (min(BAND, height), width, CHANNELS))
    for top in range(0, height, BAND):
        rows = slice(top, top + BAND)
        windows = [images.on_device(image[rows], "cpu") for image in given.pixels]
        _core.from_images(band, Coding(curve, scale, encoded), *windows)
        seen[rows] = band.astype("float16").numpy()[: height - top, :, : seen.shape[2]]
    return seen


def _mark_unknown(target: Example, clean: Any, scale: float) -> None:
    """Values that are not finite, or absurdly bright, are seen as black, which is not the truth."""
    color = clean[..., : 3 if clean.shape[2] >= 3 else 1]
    lost = ~np.isfinite(color)
    if color.dtype.kind == "f":
        with np.errstate(over="ignore"):
            lost = lost | ((target == 0) & (color > 1 / scale))
    if lost.all():
        raise ValueError("the clean image has no finite values")
    np.copyto(target, UNKNOWN, where=lost)
